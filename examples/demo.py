"""A real model answers a question about shop.py by writing Python: python examples/demo.py [MODEL]

The answer is checked against plain Python, and the exit status is 1 if they differ.
"""

import json
import os
import re
import sys
from pathlib import Path

import shop
from _demo_prompt import SHORT_PROMPT

from legionpy import Agent, LegionError, Result, events, models, tool

# It joins two tables. JSON tool calls would have to put both in the model's prompt.
QUESTION = "How many orders were placed by customers from Japan?"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "legionpy-demo")


def by_plain_python() -> int:
    ids = {customer["id"] for customer in shop.customers() if customer["country"] == "Japan"}
    return sum(order["customer_id"] in ids for order in shop.orders())


def numbers_in(text: str) -> set[str]:
    return set(re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", "")))


def show(text: str, end: str = "\n") -> None:
    """A model's text is not to be trusted with a terminal's control characters."""
    print("".join(c for c in text if c.isprintable() or c in "\n\t"), end=end, flush=True)


def ask(agent: Agent, question: str) -> Result:
    show(f"Question: {question}")
    for event in agent.stream(question):
        match event:
            case events.ModelStarted(step=number):
                show(f"\nStep {number}")
            case events.TextDelta(text=text):
                show(text, end="")
            case events.ModelFinished():
                show("")
            case events.CallFinished(call=call):
                rows = f": {len(call.result):,} rows" if isinstance(call.result, list) else ""
                show(f"Called {call.name}{rows}")
            case events.StepFinished(step=step) if not step.finished:
                show(step.observation)
            case events.TurnFinished(result=finished):
                result = finished
    return result


def make_agent(model: str | models.Model) -> Agent:
    # A small model may call any function that it is shown, so it isn't shown `refund`.
    tools = [tool(shop, only=["customers", "products", "orders"], show="signatures")]
    if isinstance(model, str) and model.partition(":")[0] == "local":
        local = models.model(model, prompt_cache=CACHE)
        return Agent(local, tools=tools, max_steps=5, **SHORT_PROMPT)
    return Agent(model, tools=tools, max_steps=5)


def main(model: str | models.Model = "local") -> int:
    try:
        with make_agent(model) as agent:
            show(f"Model: {agent.model.name}")
            result = ask(agent, QUESTION)
    except LegionError as error:
        show(str(error))
        return 1
    tables = len(json.dumps([shop.customers(), shop.orders()])) // 4
    show(f"\nThe model read {result.usage.prompt_tokens:,} tokens.", end=" ")
    show(f"With JSON tool calls, the two tables alone would be about {round(tables, -3):,}.")
    expected = by_plain_python()
    show(f"The agent's answer: {result.output}\nPlain Python gives: {expected}")
    return 0 if numbers_in(str(result.output)) == {str(expected)} else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
