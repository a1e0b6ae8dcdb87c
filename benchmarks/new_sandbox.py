"""What a new sandbox costs, beside another checkout of legionpy.

    git worktree add ../before COMMIT
    python benchmarks/new_sandbox.py ../before

Both run on this Python and take turns. Memory is the private memory of a live worker, and needs
root. Processor time is that of the host and all its helpers together.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import psutil

_MOST = 1.25
_UNITS = {"Time to the first result": "ms", "Processor time": "ms", "Memory": "MB"}


def measure(libraries: list[str], count: int) -> list[float]:
    from legionpy import Sandbox

    def open_and_run() -> Sandbox:
        box = Sandbox(allow=libraries)
        if box.run("1 + 1").value != 2:
            raise RuntimeError("A sandbox gave a wrong answer.")
        return box

    def processor_seconds() -> float:
        time.sleep(0.1)  # for the template to reap workers and replace spares
        return time.process_time() + sum(sum(each.cpu_times()[:4]) for each in helpers)

    open_and_run().close()
    (template,) = psutil.Process().children()
    twins = (p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == template.cmdline())
    helpers = [p for p in twins if p.ppid() != template.pid]  # the template and its steward
    waits, before = [], processor_seconds()
    for _ in range(count):
        time.sleep(0.02)  # for a spare to be made ready
        started = time.perf_counter()
        with open_and_run():
            waits.append(time.perf_counter() - started)
    spent = (processor_seconds() - before) / count
    live = [open_and_run() for _ in range(30)]
    memory = median(worker.memory_full_info().uss for worker in template.children())
    for box in live:
        box.close()
    return [median(waits) * 1e3, spent * 1e3, memory / 2**20]


def in_checkout(folder: Path) -> list[float]:
    path = os.pathsep.join(str(folder.resolve() / part) for part in (".", "sandbox", "tools"))
    command = [sys.executable, "-P", __file__, *sys.argv[1:], "--measure"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--allow", action="append", default=[], help="a library; repeatable")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--count", type=int, default=100, help="sandboxes in a round")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.allow, options.count)))
        return
    here = Path(__file__).parents[1]
    rounds = [(in_checkout(here), in_checkout(options.other)) for _ in range(options.rounds)]
    print("| A new sandbox | Here | The other | Ratio | Target | |\n" + "|---" * 6 + "|")
    for position, (name, unit) in enumerate(_UNITS.items()):
        ours, theirs = (min(each[side][position] for each in rounds) for side in (0, 1))
        verdict = "met" if ours <= _MOST * theirs else "**missed**"
        cells = f"{ours:.2f} {unit} | {theirs:.2f} {unit} | {ours / theirs:.2f}"
        print(f"| {name} | {cells} | ≤ {_MOST} | {verdict} |")


if __name__ == "__main__":
    main()
