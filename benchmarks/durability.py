"""What durability costs: many conversations on few workers, resuming, store size, and a tool call.

    python benchmarks/durability.py [many] [resume] [call] [--conversations 10000] ...

The model answers at once, so every figure is legionpy's own time. Stores are made in --folder,
whose disk decides what a commit costs.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

import psutil

from legionpy import Agent, Limits, Sandbox
from legionpy.models import Reply, Request
from legionpy.stores import Progress

MEGABYTE = 2**20


class Writes:
    """A model that, unlike ScriptedModel, doesn't keep its requests."""

    name = "benchmark"

    def __init__(self, code: Callable[[Request], str]) -> None:
        self._code = code

    async def complete(self, request: Request) -> Reply:
        return Reply(f"```python\n{self._code(request)}\n```")


def obedient() -> Writes:
    """Runs each task as code."""
    return Writes(lambda request: request.messages[-1].text)


def add(a: int, b: int) -> int:
    return a + b


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = perf_counter()
    work(*arguments)
    return perf_counter() - started


def many(folder: Path, conversations: int, workers: int) -> None:
    """Each stored conversation is opened, rebuilt in a new worker and given one more turn."""
    print(f"\n{conversations:,} stored conversations, {workers} workers, {4 * workers} at a time")
    with Agent(obedient(), tools=[add], store=folder / "many.db", max_workers=workers) as agent:
        _fill(agent, conversations)
        print(f"{'served':>8} {'host MB':>8} {'workers MB':>11} {'processes':>10} {'turns/s':>8}")
        for part in range(5):
            ids = range(conversations * part // 5, conversations * (part + 1) // 5)
            with _peaks() as peaks:
                seconds = timed(asyncio.run, _serve(agent, iter(ids), 4 * workers))
            host, children, processes = peaks
            print(
                f"{ids.stop:>8,} {host / MEGABYTE:>8.0f} {children / MEGABYTE:>11.0f} "
                f"{processes:>10} {len(ids) / seconds:>8.0f}"
            )
    print("Peaks within each fifth. Processes include the template and its spare workers.")


def _fill(agent: Agent, conversations: int) -> None:
    """With copies of one real conversation."""
    assert agent.store
    with agent.conversation("first") as chat:
        chat.send("totals = [add(n, n) for n in range(3)]\nfinal_answer(0)")
    entries = agent.store.read("first")
    for id in range(conversations):
        writer = agent.store.acquire(str(id), agent=agent.name, identity=None)
        with contextlib.closing(writer):
            writer.append(entries, Progress("done"))


async def _serve(agent: Agent, ids: Iterator[int], clients: int) -> None:
    async def client() -> None:
        for id in ids:
            result = await agent.conversation(str(id)).asend(f"final_answer(sum(totals) + {id})")
            assert result.output == 6 + id

    await asyncio.gather(*(client() for _ in range(clients)))


@contextlib.contextmanager
def _peaks() -> Iterator[list[int]]:
    """The host's resident memory, its descendants' share of memory, and their number."""
    peaks, done, host = [0, 0, 0], threading.Event(), psutil.Process()

    def sample() -> None:
        sizes = []
        for child in host.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory = child.memory_full_info()
                sizes.append(getattr(memory, "pss", memory.uss))
        now = host.memory_info().rss, sum(sizes), sum(map(bool, sizes))
        peaks[:] = map(max, peaks, now)

    def watch() -> None:
        while not done.wait(2):
            sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
    sample()


def resume(folder: Path, sizes: list[int]) -> None:
    """Resuming is all that a new agent does to answer one more message: read, replay and run."""
    print("\nLight steps, each with one tool call, on SQLite")
    print(
        f"{'steps':>6} {'run ms':>8} {'in a Sandbox':>13} {'resume ms':>10} {'per step':>9} "
        f"{'resume/run':>11} {'store KB':>9} {'bytes/step':>11}"
    )
    for steps in sizes:
        path = folder / f"resume-{steps}.db"
        code = ["total = 0", *(f"total = add(total, {n})" for n in range(1, steps))]
        with Sandbox([add]) as box:
            bare = sum(timed(box.run, snippet) for snippet in code)
        Agent(obedient(), store=path).close()
        empty = path.stat().st_size
        script = iter([*code[:-1], f"{code[-1]}\nfinal_answer(0)"])
        model = Writes(lambda _, script=script: next(script))
        with Agent(model, tools=[add], store=path, max_steps=steps) as agent:
            ran = timed(agent.conversation("c").send, "Count.")
        size = path.stat().st_size - empty
        resumed = statistics.median(_resume_once(path, sum(range(steps))) for _ in range(3))
        print(
            f"{steps:>6,} {ran * 1e3:>8.0f} {bare * 1e3:>13.0f} {resumed * 1e3:>10.0f} "
            f"{resumed * 1e3 / steps:>9.2f} {resumed / ran:>11.2f} {size / 1024:>9,.0f} "
            f"{size / steps:>11,.0f}"
        )


def _resume_once(path: Path, total: int) -> float:
    with Agent(obedient(), tools=[add], store=path) as agent:
        started = perf_counter()
        assert agent.conversation("c").send("final_answer(total)").output == total
        return perf_counter() - started


def call(folder: Path, calls: int, postgres: str | None) -> None:
    print(f"\nOne tool call, which is two commits: the median of 3 loops of {calls:,}")
    print(f"{'two bare writes with fsync':<28} {_fsyncs(folder, calls) * 1e6:>8,.0f} µs")
    with _postgres(postgres) as url:
        stores = {"no store": None, "SQLite": folder / "call.db"}
        for name, store in (stores | ({"PostgreSQL": url} if url else {})).items():
            limits = Limits(tool_calls=calls)
            with Agent(obedient(), tools=[add], store=store, limits=limits) as agent:
                task = f"final_answer(sum(add(n, 1) for n in range({calls})))"
                runs = [agent.run(task) for _ in range(4)][1:]
            assert all(run.output == sum(range(calls + 1)) for run in runs)
            seconds = statistics.median(run.steps[0].seconds for run in runs)
            print(f"{name:<28} {seconds / calls * 1e6:>8,.0f} µs")


def _fsyncs(folder: Path, calls: int) -> float:
    with (folder / "floor").open("wb", buffering=0) as file:
        started = perf_counter()
        for _ in range(2 * calls):
            file.write(bytes(200))
            os.fsync(file.fileno())
        return (perf_counter() - started) / calls


@contextlib.contextmanager
def _postgres(url: str | None) -> Iterator[str | None]:
    if url:
        yield url
        return
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.postgres import PostgresMissing, PostgresServer

    try:
        server = PostgresServer(fsync=True)
    except PostgresMissing as missing:
        print(missing)
        yield None
        return
    with server:
        yield server.create_database()


def main() -> None:
    known = ["many", "resume", "call"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--conversations", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=50)
    parser.add_argument("--steps", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--postgres", help="a database to write to; by default a throwaway server")
    parser.add_argument("--folder", help="where to make the stores")
    options = parser.parse_args()
    parts = options.parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"unknown part {min(unknown)!r}: choose from {', '.join(known)}")
    Agent(obedient(), tools=[add]).run("final_answer(add(1, 1))")  # starts the template
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        if "many" in parts:
            many(Path(name), options.conversations, options.workers)
        if "resume" in parts:
            resume(Path(name), options.steps)
        if "call" in parts:
            call(Path(name), options.calls, options.postgres)


if __name__ == "__main__":
    main()
