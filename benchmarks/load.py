"""Many turns at once, and what a step costs late in a long conversation."""

import asyncio
import os
import resource
import tempfile
import threading
from pathlib import Path
from time import perf_counter

import click

import legionpy
from legionpy.models import Reply

SNIPPETS = ["a = add(1, 2)", "b = add(a, 3)", "final_answer(a + b)"]


def add(a: int, b: int) -> int:
    return a + b


def as_reply(code):
    return Reply(f"```python\n{code}\n```", usage=legionpy.Usage(100, 10))


class SlowModel:
    name = "slow"

    def __init__(self, seconds):
        self.seconds = seconds
        self.waiting = self.most_waiting = 0

    async def complete(self, request):
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        await asyncio.sleep(self.seconds)
        self.waiting -= 1
        return as_reply(SNIPPETS[sum(each.role == "assistant" for each in request.messages)])


def busy_seconds():
    """Of the whole machine, since workers are no children of this process."""
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def many_turns(turns, seconds, store):
    model, threads = SlowModel(0), 0
    async with legionpy.Agent(model, tools=[add], store=store) as agent:
        await agent.arun("Warm up.")
        model.seconds, memory, busy, started = seconds, megabytes(), busy_seconds(), perf_counter()
        running = asyncio.gather(*(agent.arun("Add.") for _ in range(turns)))
        while not running.done():
            threads = max(threads, threading.active_count())
            await asyncio.wait([running], timeout=0.02)
        elapsed, busy = perf_counter() - started, busy_seconds() - busy
    if {result.output for result in running.result()} != {9}:
        raise RuntimeError("A turn gave a wrong answer.")
    ratio = elapsed / (len(SNIPPETS) * seconds + busy)
    print(f"Waiting for the model at once: {model.most_waiting:,} of {turns:,}")
    print(f"Most threads: {threads}")
    print(f"Memory added: {megabytes() - memory:,.0f} MB")
    print(f"Time: {elapsed:.1f} s with {busy:.1f} s of CPU, or {ratio:.2f} of that and the model's")


class Instant:
    name = "instant"

    def __init__(self, snippets):
        self.snippets, self.times = iter(snippets), []

    async def complete(self, request):
        self.times.append(perf_counter())
        return as_reply(next(self.snippets))


def seconds_for_steps(steps, store, first="x = 0"):
    """The first step is left out, with the start of the worker."""
    model = Instant([first, *(f"x = add({n}, 1)" for n in range(steps)), "final_answer(x)"])
    with legionpy.Agent(model, tools=[add], max_steps=steps + 2, store=store) as agent:
        if agent.run("Add.").output != steps:
            raise RuntimeError("The turn gave a wrong answer.")
    return model.times[-1] - model.times[1]


def seconds_in_a_sandbox(first):
    with legionpy.Sandbox([add]) as box:
        box.run(first)
        started = perf_counter()
        for n in range(300):
            box.run(f"x = add({n}, 1)")
        return perf_counter() - started


def ratio(measure, large, small):
    pairs = [(measure(large), measure(small)) for _ in range(5)]
    return min(first for first, _ in pairs) / min(second for _, second in pairs)


def long_conversations(store):
    many = "\n".join(f"v{n}=0" for n in range(10_000))
    by_length = ratio(lambda steps: seconds_for_steps(steps, store), 1000, 100)
    by_variables = ratio(lambda first: seconds_for_steps(300, store, first), many, "x = 0")
    print(f"1,000 steps against 100: {by_length:.1f}")
    print(f"A step among 10,000 variables against one: {by_variables:.2f}")
    print(f"The same in a bare Sandbox: {ratio(seconds_in_a_sandbox, many, 'x = 0'):.2f}")


@click.command()
@click.argument("part", type=click.Choice(["turns", "steps"]))
@click.option("--turns", default=2000, show_default=True)
@click.option("--seconds", default=5.0, show_default=True, help="That each reply takes.")
@click.option("--stored", is_flag=True, help="Keep the conversations in SQLite.")
def main(part, turns, seconds, stored):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.db") if stored else None
        if part == "turns":
            asyncio.run(many_turns(turns, seconds, store))
        else:
            long_conversations(store)


if __name__ == "__main__":
    main()
