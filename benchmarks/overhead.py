"""The framework's own time for a step of an agent, and for importing it, beside smolagents'.

The model answers at once. Each step calls one tool and prints its result.
"""

import statistics
import subprocess
import sys
from time import perf_counter

import click
import smolagents

import legionpy
from legionpy.models import Reply

IMPORTS = [
    ("import legionpy", "import smolagents"),
    ("from legionpy import Agent", "from smolagents import CodeAgent"),
]


def add(a: int, b: int) -> int:
    """Adds two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


def snippets(steps):
    return [*(f"x = add({n}, 1)\nprint(x)" for n in range(steps - 1)), "final_answer(x)"]


class Ours:
    name = "instant"

    def __init__(self, steps):
        self.steps = steps
        self.agent = legionpy.Agent(self, tools=[add], max_steps=steps)

    async def complete(self, request):
        return Reply(f"```python\n{next(self.script)}\n```", usage=legionpy.Usage(100, 10))

    def answer(self):
        self.script = iter(snippets(self.steps))
        return self.agent.run("Add.").output


class Theirs(smolagents.Model):
    def __init__(self, steps):
        super().__init__(model_id="instant")
        self.steps = steps
        quiet = smolagents.LogLevel.OFF
        tools = [smolagents.tool(add)]
        self.agent = smolagents.CodeAgent(tools, self, max_steps=steps, verbosity_level=quiet)

    def generate(self, messages, **settings):
        text, usage = f"<code>\n{next(self.script)}\n</code>", smolagents.TokenUsage(100, 10)
        return smolagents.ChatMessage("assistant", text, token_usage=usage)

    def answer(self):
        self.script = iter(snippets(self.steps))
        return self.agent.run("Add.")


def seconds_for_a_step(contestant):
    started = perf_counter()
    answer = contestant.answer()
    elapsed = perf_counter() - started
    if answer != contestant.steps - 1:
        raise RuntimeError(f"{type(contestant).__name__} answered {answer!r}")
    return elapsed / contestant.steps


def seconds_to_import(statement):
    program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def row(label, measure, ours, theirs, rounds):
    pairs = [(measure(ours), measure(theirs)) for _ in range(rounds + 1)][1:]  # one warms up
    mine, other = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    print(f"| {label} | {mine:,.2f} ms | {other:,.2f} ms | {mine / other:.2f} |")


@click.command()
@click.option("--rounds", default=15, show_default=True)
def main(rounds):
    print("| | legionpy | smolagents | Ratio |\n|---|---|---|---|")
    for steps in (3, 10, 50):
        label = f"A step, in a run of {steps}"
        row(label, seconds_for_a_step, Ours(steps), Theirs(steps), rounds)
    for ours, theirs in IMPORTS:
        row(f"`{ours}`", seconds_to_import, ours, theirs, 1 + rounds // 2)


if __name__ == "__main__":
    main()
