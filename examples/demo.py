"""A real model answers a question about shop.py by writing Python: python examples/demo.py [MODEL]

The answer is checked against plain Python, and the exit status is 1 if they differ.
"""

import re
import sys

import shop

from legionpy import Agent, LegionError, Result, events, tool
from legionpy.models import Model

QUESTION = "How many orders have a total of more than 500?"


def by_plain_python() -> int:
    return sum(order["total"] > 500 for order in shop.orders())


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


def main(model: str | Model = "local") -> int:
    try:
        # A small model may call any function that it is shown, so it isn't shown `refund`.
        reading = tool(shop, only=["customers", "products", "orders"])
        with Agent(model, tools=[reading], max_steps=5) as agent:
            show(f"Model: {agent.model.name}")
            if str(model).partition(":")[0] == "local":
                show("On a slow CPU, reading the prompt takes a few minutes.")
            answer = ask(agent, QUESTION).output
    except LegionError as error:
        show(str(error))
        return 1
    expected = by_plain_python()
    show(f"\nThe agent's answer: {answer}\nPlain Python gives: {expected}")
    # A model may answer in a sentence, which may repeat the question's number.
    return 0 if numbers_in(str(answer)) - numbers_in(QUESTION) == {str(expected)} else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
