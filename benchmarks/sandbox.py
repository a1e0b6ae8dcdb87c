"""Times legionpy's sandbox beside plain CPython, pydantic-monty and smolagents.

    python benchmarks/sandbox.py                    every row but `leaks`
    python benchmarks/sandbox.py call step          only these rows
    python benchmarks/sandbox.py leaks              counts what 5,000 sandboxes leave behind

The contestants take turns, and each time is the least of its rounds, so a busy moment on the
machine spoils no ratio. legionpy runs as users get it: with both walls up and the journal on.
"""

import argparse
import contextlib
import gc
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from statistics import geometric_mean, median
from typing import Any

import psutil
from pydantic_monty import Monty
from smolagents import LocalPythonExecutor

from legionpy import Limits, Sandbox

PROGRAMS = {
    "loop": "t=0\nfor i in range(200000):\n    t+=i*i%7\nt",
    "records": (
        "rows=[{'id':i,'city':'c'+str(i%50),'amt':i*37%1000} for i in range(30000)]\n"
        "tot={}\nfor r in rows:\n    tot[r['city']]=tot.get(r['city'],0)+r['amt']\n"
        "sorted(tot.items(),key=lambda kv:-kv[1])[:3]"
    ),
    "text": (
        "words=('alpha beta gamma delta epsilon '*12000).split()\nout=[]\nfor w in words:\n"
        "    if w.startswith('a') or w.endswith('a'):\n        out.append(w.upper().strip())\n"
        "len(out)"
    ),
    "calls": "def fib(n):\n    return n if n<2 else fib(n-1)+fib(n-2)\nfib(21)",
}
CALLS = 500
NAMES = ("legionpy", "CPython", "Monty", "smolagents")
ROOMY = Limits(seconds=600, memory_mb=4096, journal_mb=4096)

Run = Callable[[str], Any]
_table: list[dict[str, Any]] = []


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def fetch(count: int) -> list[dict[str, Any]]:
    """Rows that were made beforehand, so that only their crossing is timed."""
    return _table[:count]


TOOLS = {"add": add, "fetch": fetch}


class Contestants:
    """Each method opens a session and yields a function from source to its last value."""

    def __init__(self, pool: Monty) -> None:
        self._pool = pool

    @contextlib.contextmanager
    def legionpy(self, tools: dict[str, Any]) -> Iterator[Run]:
        with Sandbox(tools.values(), limits=ROOMY) as box:

            def run(code: str) -> Any:
                step = box.run(code)
                if step.error:
                    raise RuntimeError(str(step.error))
                return step.value

            yield run

    @contextlib.contextmanager
    def cpython(self, tools: dict[str, Any]) -> Iterator[Run]:
        variables = dict(tools)

        def run(code: str) -> Any:
            body, _, last = code.rpartition("\n")
            exec(body, variables)
            return eval(last, variables)

        yield run

    @contextlib.contextmanager
    def monty(self, tools: dict[str, Any]) -> Iterator[Run]:
        with self._pool.checkout(limits={"max_suspensions": 10**9}) as session:
            yield lambda code: session.feed_run(code, external_lookup=tools or None)

    @contextlib.contextmanager
    def smolagents(self, tools: dict[str, Any]) -> Iterator[Run]:
        executor = LocalPythonExecutor([], timeout_seconds=600)
        executor.send_tools(tools)
        yield lambda code: executor(code).output

    def open(self, name: str, tools: dict[str, Any]) -> contextlib.AbstractContextManager[Run]:
        return getattr(self, name.lower())(tools)

    def race(
        self,
        code: str,
        rounds: int,
        *,
        tools: dict[str, Any],
        repeat: int = 1,
        names: tuple[str, ...] = NAMES,
    ) -> dict[str, float]:
        """The least seconds that each takes for `code`, which must give all the same value."""
        best: dict[str, float] = {}
        values = {}
        with contextlib.ExitStack() as stack:
            runs = {name: stack.enter_context(self.open(name, tools)) for name in names}
            for _ in range(rounds):
                for name, run in runs.items():
                    if best.get(name, 0) > 20 * best.get("legionpy", 0) and best[name] > 0.5:
                        continue  # further rounds would take minutes, and change no verdict
                    started = time.perf_counter()
                    for _ in range(repeat):
                        values[name] = run(code)
                    seconds = (time.perf_counter() - started) / repeat
                    best[name] = min(seconds, best.get(name, seconds))
        if any(value != values["legionpy"] for value in values.values()):
            raise RuntimeError(f"The contestants disagree: {values}")
        return best


@dataclass
class Row:
    work: str
    cells: dict[str, str]
    result: str

    def __str__(self) -> str:
        cells = [self.cells.get(name, "") for name in NAMES]
        return f"| {' | '.join([self.work, *cells, self.result])} |"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def against(peer: str, work: str, seconds: dict[str, float]) -> Row:
    ratio = seconds["legionpy"] / seconds[peer]
    cells = {name: duration(each) for name, each in seconds.items()}
    return Row(work, cells, f"{ratio:.2f}x {peer}")


def programs(field: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    results = []
    for name, code in PROGRAMS.items():
        results.append(field.race(code, options.rounds, tools={}, names=options.names))
        yield against("CPython", f"Program: {name}", results[-1])
    means = {name: geometric_mean([each[name] for each in results]) for name in options.names}
    yield against("Monty", "Programs, geometric mean", means)


def call(field: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    code = f"t = 0\nfor i in range({CALLS}):\n    t = add(t, i)\nt"
    seconds = field.race(code, 3 * options.rounds, tools=TOOLS, names=options.names)
    yield against("Monty", "Tool call", {name: s / CALLS for name, s in seconds.items()})


def step(field: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    seconds = field.race("1 + 1", 2 * options.rounds, tools={}, repeat=100, names=options.names)
    yield against("Monty", "Trivial step", seconds)


def rows(field: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    few, many = options.rows, 10 * options.rows
    _table[:] = ({"id": n, "city": f"c{n % 50}", "amount": n * 0.37} for n in range(many))
    gc.freeze()  # or the host's collector would walk this table during everyone's turn
    small = field.race(f"len(fetch({few}))", 3, tools=TOOLS, names=("legionpy", "Monty"))
    yield against("Monty", f"{few:,} rows from a tool", small)
    large = field.race(f"len(fetch({many}))", 2, tools=TOOLS, names=("legionpy",))["legionpy"]
    growth = large / small["legionpy"] / 10
    cells = {"legionpy": duration(large)}
    yield Row(f"{many:,} rows", cells, f"{growth:.2f}x the time a row")
    _table.clear()


def start(field: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    times: dict[str, list[float]] = {name: [] for name in options.names if name != "CPython"}
    for _ in range(5 * options.rounds):
        for name, seen in times.items():
            time.sleep(0.05)  # for a spare to be made ready
            started = time.perf_counter()
            with field.open(name, {}) as run:
                run("1 + 1")
                seen.append(time.perf_counter() - started)
    medians = {name: median(seen) for name, seen in times.items()}
    yield against("Monty", "New sandbox and first step (median)", medians)

    started = time.perf_counter()
    for _ in range(count := 40 * options.rounds):
        with field.open("legionpy", {}) as run:
            run("1 + 1")
    rate = count / (time.perf_counter() - started)
    cells = {"legionpy": duration(1 / rate)}
    yield Row("New sandboxes, sustained", cells, f"{rate:.0f} a second")


def memory(_: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        for number in range(options.live):
            box = stack.enter_context(Sandbox([add]))
            if box.run(f"x = add({number}, 1)\nx").value != number + 1:
                raise RuntimeError("A sandbox gave a wrong answer.")
        try:
            sizes = [worker.memory_full_info().uss / 2**20 for worker in _template().children()]
        except psutil.AccessDenied:
            sys.exit("Workers hide their memory from other processes, so this row needs root.")
    each = sum(sizes) / len(sizes)
    cells = {"legionpy": f"{each:.2f} MB"}
    yield Row(f"{options.live:,} live sandboxes", cells, "private, each")


def leaks(_: Contestants, options: argparse.Namespace) -> Iterator[Row]:
    def census() -> dict[str, int]:
        gc.collect()
        time.sleep(1)  # for the template to reap workers and replace spares
        host = psutil.Process()
        return {
            "processes": len(host.children(recursive=True)),
            "descriptors": host.num_fds(),
            "threads": host.num_threads(),
        }

    def use(count: int) -> None:
        for number in range(count):
            box = Sandbox([add], limits=Limits(memory_mb=64))
            box.run("bytes(2**30)" if number % 50 == 0 else "parallel(lambda n: add(n, 1), [1, 2])")
            if number % 10:  # the others are only dropped
                box.close()

    use(5)
    before = census()
    use(options.sandboxes)
    growth = {name: count - before[name] for name, count in census().items()}
    result = ", ".join(f"{count} {name}" for name, count in growth.items())
    yield Row(f"Left by {options.sandboxes:,} sandboxes", {}, result)


def _template() -> psutil.Process:
    children = psutil.Process().children()
    return next(child for child in children if "legionpy_sandbox" in " ".join(child.cmdline()))


ROWS = {row.__name__: row for row in (programs, call, step, start, rows, memory, leaks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chosen", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rows", type=int, default=100_000, help="and ten times as many")
    parser.add_argument("--live", type=int, default=1000, help="sandboxes for `memory`")
    parser.add_argument("--sandboxes", type=int, default=5000, help="for `leaks`")
    parser.add_argument("--no-smolagents", action="store_true", help="it takes most of the time")
    options = parser.parse_args()
    if unknown := set(options.chosen) - set(ROWS):
        parser.error(f"no row is named {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    options.names = NAMES[:-1] if options.no_smolagents else NAMES

    Sandbox(require_jail=True).close()
    gc.freeze()  # CPython's turns run here, and shouldn't pay for the peers' imports
    peers = ", ".join(f"{name} {version(name)}" for name in ("pydantic-monty", "smolagents"))
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs, {peers}\n")
    print(f"| Work | {' | '.join(NAMES)} | Result |\n{'|---' * 6}|")
    with Monty() as pool:
        for name in options.chosen or [name for name in ROWS if name != "leaks"]:
            for row in ROWS[name](Contestants(pool), options):
                print(row, flush=True)


if __name__ == "__main__":
    main()
