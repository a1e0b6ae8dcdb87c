"""What checkpoints save and what they cost, each as a ratio from one run.

    python benchmarks/checkpoints.py [resume] [approvals] [turns] [heavy] [light]

The model answers at once, and the store is SQLite. A run "without checkpoints" is the same code
with the host asking for none.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from unittest import mock

from legionpy import Agent, Limits, tool
from legionpy._engine.replay import Replica
from legionpy.models import Reply, Request

LIMITS = Limits(seconds=300, memory_mb=2048)
IMPORTS = "import numpy as np, pandas as pd\nrng = np.random.default_rng(0)\n"
FRAME = """df = pd.DataFrame({{
    "shop": rng.integers(0, 50_000, {rows}), "day": rng.integers(0, 365, {rows}),
    "price": rng.random({rows}), "count": rng.random({rows}),
}})"""  # 32 bytes a row
ROUND = """
df["share"] = df.price / df.groupby(["shop", "day"]).price.transform("sum")
df["rank"] = df.groupby("shop").share.rank() + {n}
best = df.sort_values("share").groupby("day").tail(3)"""

TURN = "total += len([n * n for n in range(50)])\nfinal_answer(total)"


class Writes:
    """Gives its snippets in order, and after them runs each task as code."""

    name = "benchmark"

    def __init__(self, *snippets: str) -> None:
        self._snippets = iter(snippets)

    async def complete(self, request: Request) -> Reply:
        return Reply(f"```python\n{next(self._snippets, None) or request.messages[-1].text}\n```")


def pay(amount: float) -> float:
    return amount


def agent_on(store: Path, *snippets: str, allow: tuple[str, ...] = ("pandas", "numpy")) -> Agent:
    tools = [tool(pay, needs_approval=True)]
    steps = len(snippets) + 5
    return Agent(
        Writes(*snippets), tools=tools, allow=allow, store=store, limits=LIMITS, max_steps=steps
    )


def report(what: str, value: float, detail: str) -> None:
    print(f"{what:<58} {value:>6.3f}  ({detail})")


def resume(folder: Path, _: int) -> None:
    """The work is in earlier steps, or in the very step that waits."""
    work = IMPORTS + FRAME.format(rows=1_000_000)
    work += "\nimport time\nend = time.time() + 10\nwhile time.time() < end:"
    work += ROUND.format(n=0).replace("\n", "\n    ")
    ending = "paid = pay(best.share.max())\nfinal_answer(paid + len(df))"
    for where, snippets in {"earlier": [work, ending], "same": [f"{work}\n{ending}"]}.items():
        store = folder / f"resume-{where}.db"
        with agent_on(store, *snippets) as agent:
            steps = agent.conversation("c").send("Go.").steps
            worked = sum(step.seconds for step in steps) if where == "earlier" else 10.0
        command = [sys.executable, __file__, "--approve", str(store)]
        start, seconds = map(float, subprocess.check_output(command).split())
        detail = f"{seconds:.2f} s after {worked:.1f} s, and {start:.2f} s to start pandas"
        report(f"Resuming in a new process, work in the {where} step", seconds / worked, detail)
        report("  with the start of pandas", (start + seconds) / worked, "once a process")


def approve_in_this_process(store: Path) -> None:
    with agent_on(store) as agent:
        started = perf_counter()
        agent.run("final_answer(1)")
        ready = perf_counter()
        chat = agent.conversation("c")
        assert chat.approve(chat.pending[0].id).output > 1_000_000
        print(ready - started, perf_counter() - ready)


def approvals(folder: Path, repeats: int) -> None:
    def loop(count: int, run: int) -> float:
        with agent_on(folder / f"approvals-{count}-{run}.db", allow=()) as agent:
            chat, started = agent.conversation("c"), perf_counter()
            result = chat.send(f"final_answer(sum([pay(n) for n in range({count})]))")
            while result.pending:
                result = chat.approve(result.pending[0].id)
            assert result.output == sum(range(count))
            return perf_counter() - started

    loop(3, 0)
    runs = [(loop(30, run), loop(300, run)) for run in range(repeats)]
    few, many = map(statistics.median, zip(*runs, strict=True))
    report("300 approvals in a loop, against 30", many / few, f"{many:.2f} s and {few:.2f} s")


def turns(folder: Path, repeats: int) -> None:
    """A new agent opens the conversation, and takes one more turn in a new worker."""
    seconds, in_new_process = {}, {}
    for count in (100, 1000):
        store = folder / f"turns-{count}.db"
        with agent_on(store, allow=()) as agent:
            chat = agent.conversation("c")
            for code in ["total = 0\nfinal_answer(0)", *[TURN] * (count - 2)]:
                chat.send(code)
        times = []
        for more in range(2 * repeats):
            with agent_on(store, allow=()) as agent:
                started = perf_counter()
                assert agent.conversation("c").send(TURN).output == 50 * (count - 1 + more)
                times.append(perf_counter() - started)
        seconds[count] = statistics.median(times)
        command = [sys.executable, __file__, "--send", str(store)]
        runs = [float(subprocess.check_output(command)) for _ in range(repeats)]
        in_new_process[count] = statistics.median(runs)
    for where, each in {"a new process": in_new_process, "a warm one": seconds}.items():
        detail = f"{each[1000] * 1e3:.0f} ms and {each[100] * 1e3:.0f} ms"
        report(f"Opening turn 1,000 against turn 100, in {where}", each[1000] / each[100], detail)


def send_in_this_process(store: Path) -> None:
    with agent_on(store, allow=()) as agent:
        started = perf_counter()
        assert agent.conversation("c").send(TURN).output >= 5000
        print(perf_counter() - started)


@contextlib.contextmanager
def no_checkpoints() -> Iterator[None]:
    with mock.patch.object(Replica, "_keeping", lambda *_: "off"):
        yield


def overhead(what: str, folder: Path, repeats: int, snippets: list[str]) -> None:
    def run(name: str) -> float:
        with agent_on(folder / f"{name}.db", *snippets, "final_answer(0)") as agent:
            started = perf_counter()
            result = agent.run("Go.")
            seconds = perf_counter() - started
        assert not any(step.error for step in result.steps)
        return seconds

    with agent_on(folder / "warm.db") as agent:
        agent.run("final_answer(0)")
    runs = []
    for number in range(repeats):
        with no_checkpoints():
            without = run(f"{what[:5]}-without-{number}")
        runs.append((without, run(f"{what[:5]}-with-{number}")))
    without, both = map(min, zip(*runs, strict=True))
    report(f"Checkpoints add, to {what}", both / without - 1, f"{without:.2f} s without")


def heavy(folder: Path, repeats: int) -> None:
    rounds = [ROUND.format(n=n) for n in range(10)]
    overhead("heavy steps", folder, repeats, [IMPORTS + FRAME.format(rows=1_000_000), *rounds])


def light(folder: Path, repeats: int) -> None:
    frame = IMPORTS + FRAME.format(rows=3_300_000) + "\ntotal = 0"
    apart = [f"total += {n}\nprint(total)" for n in range(300)]
    overhead("light steps beside a 100 MB frame", folder, repeats, [frame, *apart])
    reading = [f"total += float(df.price.iloc[{n}])\nprint(total)" for n in range(300)]
    overhead("such steps that read the frame", folder, repeats, [frame, *reading])


def main() -> None:
    known = {part.__name__: part for part in (resume, approvals, turns, heavy, light)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--approve", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--send", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.send:
        send_in_this_process(options.send)
        return
    if options.approve:
        approve_in_this_process(options.approve)
        return
    if unknown := set(options.parts) - set(known):
        parser.error(f"unknown part {min(unknown)!r}: choose from {', '.join(known)}")
    with tempfile.TemporaryDirectory() as name:
        for part in options.parts or known:
            known[part](Path(name), options.repeats)


if __name__ == "__main__":
    main()
