"""What files cost the host: memory for a 200 MB input, and time for a step that touches none.

python benchmarks/files.py [POSTGRESQL_URL]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from legionpy import Agent, File, Limits, Runs, Sandbox
from legionpy.testing import ScriptedModel

MB = 200
COPY = """```python
with open('in.bin', 'rb') as source, open('out.bin', 'wb') as copy:
    copy.write(b'!')
    while piece := source.read(2**20):
        copy.write(piece)
final_answer(0)
```"""


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def turn(folder: Path, store: str, id: str, give: str) -> None:
    """In a process of its own: takes the file in, and saves a changed copy of it."""
    reply = COPY if give else "```python\nfinal_answer(open('out.bin', 'rb').seek(0, 2))\n```"
    with Agent(ScriptedModel([reply]), store=store or None) as agent:
        before, started = peak_mb(), time.process_time()
        result = agent.conversation(id).send("Go.", files=[folder / "in.bin"] if give else [])
        if give:
            assert result.files["out.bin"].save(folder).stat().st_size == MB * 2**20 + 1
        else:
            assert result.output == MB * 2**20 + 1
    grown = peak_mb() - before
    print(f"{grown:.0f} | {grown / MB:.2f} | {time.process_time() - started:.1f} |")


def memory(postgres: list[str]) -> None:
    print(f"| A {MB} MB input and output | Host MB | Times the input | Host CPU seconds |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/in.bin", "wb") as file:
            file.writelines(os.urandom(2**20) for _ in range(MB))
        stores = {"no store": "", "SQLite": f"{folder}/runs.db"}
        for name, store in (stores | dict(zip(["PostgreSQL"], postgres, strict=False))).items():
            id = os.urandom(8).hex()
            for give in ("yes", "") if store else ("yes",):
                print(f"| {name}{'' if give else ', after a restart'} | ", end="", flush=True)
                command = [sys.executable, __file__, "--turn", folder, store, id, give]
                subprocess.run(command, check=True)
            if store:
                with Runs(store) as runs:
                    runs.delete(id)


def steps() -> None:
    boxes = {"no folder": Sandbox(limits=Limits(disk_mb=0))}
    for name, count, size in [
        ("an empty folder", 0, 0),
        (f"one file of {MB} MB", 1, MB * 2**20),
        ("10 files", 10, 100),
        ("1,000 files", 1000, 100),
    ]:
        boxes[name] = Sandbox()
        boxes[name].run("1", files=[File(f"{n}.bin", bytes(size)) for n in range(count)])
    times: dict[str, list[float]] = {name: [] for name in boxes}
    for _ in range(30):
        for name, box in boxes.items():
            for _ in range(20):
                started = time.perf_counter()
                box.run("1")
                times[name].append(time.perf_counter() - started)
    print("\n| A trivial step, with | Microseconds | Times no folder |\n|---|---|---|")
    for name, box in boxes.items():
        median = statistics.median(times[name])
        ratio = median / statistics.median(times["no folder"])
        print(f"| {name} | {median * 1e6:,.0f} | {ratio:.2f} |")
        box.close()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--turn"]:
        turn(Path(sys.argv[2]), *sys.argv[3:])
    else:
        memory(sys.argv[1:])
        steps()
