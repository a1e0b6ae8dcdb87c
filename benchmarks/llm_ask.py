"""How well a model answers `LLM.ask`: python benchmarks/llm_ask.py [MODEL]

Five messages are each asked about three times: for a choice, a number and a dataclass. The snippet
is fixed, so only the model that reads is measured. The expected answers are model-labelled. The
model is `local` unless one is named, and gets 100 seconds once it has loaded.
"""

import asyncio
import sys
import time

from legionpy import Budget, Limits, Sandbox, models
from legionpy_tools import LLM

SECONDS = 100
LIMITS = Limits(parallel_calls=2)  # few, since a local model shares one CPU among them
MESSAGES = [  # each with its complaint, its order and its writer
    ("Order 412 arrived with a cracked lid. Regards, Ana", "broken", 412, "Ana"),
    ("This is Omar. Three weeks on, I am still waiting for order 77.", "late", 77, "Omar"),
    ("You charged my card twice for order 1903. Mei", "payment", 1903, "Mei"),
    ("Tom here. The 2 cups in order 58 came in pieces.", "broken", 58, "Tom"),
    ("Order 640 was due on Monday and has not come. Thanks, Ida", "late", 640, "Ida"),
]
QUESTIONS = [
    ("What is this complaint about?", "['broken', 'late', 'payment']", [m[1] for m in MESSAGES]),
    ("What is the number of the order?", "int", [m[2] for m in MESSAGES]),
    (
        "Who wrote this, and about which order?",
        "Sender",
        [f"Sender(name={name!r}, order={order})" for _, _, order, name in MESSAGES],
    ),
]
SNIPPET = """from dataclasses import dataclass

@dataclass
class Sender:
    name: str
    order: int

[str(each) for each in parallel(lambda text: LLM.ask(question + "\\n" + text, {output}), texts)]"""


def measure(model: models.Model) -> None:
    started = time.monotonic()
    asyncio.run(model.complete(models.Request("", [models.Message("user", "Hi")], max_tokens=1)))
    print(f"{model.name} gave its first reply after {time.monotonic() - started:.0f} s.\n")
    print("| `output` | Right | Wrong | Exceptions | Tokens | Seconds |\n|---|---|---|---|---|---|")
    deadline, misses = time.monotonic() + SECONDS, []
    for question, output, expected in QUESTIONS:
        started = time.monotonic()
        budget = Budget(seconds=max(round(deadline - started), 1))
        with Sandbox([LLM(model, max_tokens=60, retries=1)], budget=budget, limits=LIMITS) as box:
            inputs = {"question": question, "texts": [message[0] for message in MESSAGES]}
            step = box.run(SNIPPET.format(output=output), inputs=inputs)
        if step.error:
            misses.append(f"{output} was not finished: {step.error.message}")
            break
        pairs = zip(map(str, expected), step.value, strict=True)
        missed = [f"Expected {want}, and got: {got}" for want, got in pairs if got != want]
        failed = sum(call.error is not None for call in step.tool_calls)
        counts = len(expected) - len(missed), len(missed) - failed, failed, step.usage.total_tokens
        seconds = f"{time.monotonic() - started:.0f}"
        print("| " + " | ".join([f"`{output}`", *map(str, counts), seconds]) + " |", flush=True)
        misses += missed
    print("", *misses, sep="\n")


if __name__ == "__main__":
    measure(models.model(sys.argv[1] if len(sys.argv) > 1 else "local"))
