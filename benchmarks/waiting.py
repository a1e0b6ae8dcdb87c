"""What a user of pandas waits for: a program's first answer, and a large frame's way in and out."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter

import click
import numpy as np
import pandas as pd

import legionpy

SNIPPET = """import pandas as pd
sales = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "amount": [1, 2, 4]})
final_answer(int(sales.groupby("city")["amount"].sum().max()))"""
# Each is a whole program, which prints the answer.
PROGRAMS = {
    "legionpy": """
import asyncio
from legionpy import Agent
from legionpy.models import Reply

class Model:
    name = "slow"
    async def complete(self, request):
        await asyncio.sleep({seconds})
        return Reply("```python\\n" + {snippet!r} + "\\n```")

print(Agent(Model(), allow=["pandas"]).run("Go.").output, flush=True)
""",
    "smolagents": """
import time
from smolagents import ChatMessage, CodeAgent, LogLevel, Model

class Slow(Model):
    def generate(self, messages, **settings):
        time.sleep({seconds})
        return ChatMessage("assistant", "<code>\\n" + {snippet!r} + "\\n</code>")

quiet = LogLevel.OFF
agent = CodeAgent([], Slow(), additional_authorized_imports=["pandas"], verbosity_level=quiet)
print(agent.run("Go."), flush=True)
""",
    "Plain Python": """
import time
time.sleep({seconds})
final_answer = lambda answer: print(answer, flush=True)
exec({snippet!r})
""",
}


def seconds_to_answer(program):
    started = perf_counter()
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        answer, elapsed = process.stdout.readline(), perf_counter() - started
    if answer.strip() != b"5":
        raise RuntimeError(f"The answer was {answer!r}.")
    return elapsed


def first_answers(rounds):
    print(f"| From start to first answer | {' | '.join(PROGRAMS)} |\n|---|---|---|---|")
    for seconds in (0, 2):
        programs = [each.format(seconds=seconds, snippet=SNIPPET) for each in PROGRAMS.values()]
        runs = [[*map(seconds_to_answer, programs)] for _ in range(rounds + 1)][1:]  # one warms up
        cells = " | ".join(f"{median(times):.2f} s" for times in zip(*runs, strict=True))
        print(f"| The model takes {seconds} s | {cells} |", flush=True)


def frames():
    random = np.random.default_rng(0)
    yield "numbers", pd.DataFrame(random.random((1_250_000, 10))).add_prefix("c")
    rows = 2_000_000
    orders = {
        "id": np.arange(rows),
        "city": pd.Series(random.integers(0, 5000, rows)).astype(str).radd("City number "),
        "date": pd.to_datetime(random.integers(0, 10**9, rows), unit="s"),
        "amount": random.random(rows),
    }
    yield "text, dates and numbers", pd.DataFrame(orders)


def same(frame):
    return frame


def in_and_out(frame):
    def sales() -> pd.DataFrame:
        return frame

    with legionpy.Sandbox([sales], allow=["pandas"]) as box:
        box.run("1")
        started = perf_counter()
        rows = box.run("frame = sales()\nlen(frame)").value
        arrived = perf_counter()
        back = box.run("frame").value
        returned = perf_counter()
    if rows != len(frame) or not frame.equals(back):
        raise RuntimeError("The frame changed on its way.")
    return arrived - started, returned - arrived


def large_frames(rounds):
    print("| A frame of | In | Out | Both ways to a plain process | Ratio |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1) as plain:
        plain.submit(same, 0).result()

        def by_pickle(frame):
            started = perf_counter()
            plain.submit(same, frame).result()
            return perf_counter() - started

        for kind, frame in frames():
            runs = [(*in_and_out(frame), by_pickle(frame)) for _ in range(rounds)]
            into, out, other = (median(times) for times in zip(*runs, strict=True))
            label = f"{frame.memory_usage(deep=True).sum() / 1e6:.0f} MB, {kind}"
            times = " | ".join(f"{each:.2f} s" for each in (into, out, other))
            print(f"| {label} | {times} | {(into + out) / other:.1f} |", flush=True)


@click.command()
@click.argument("part", type=click.Choice(["start", "frame"]))
@click.option("--rounds", default=5, show_default=True)
def main(part, rounds):
    (first_answers if part == "start" else large_frames)(rounds)


if __name__ == "__main__":
    main()
