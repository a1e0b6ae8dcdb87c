"""The agent has a second model read a thousand reviews, and never reads one itself.

python model_as_a_function.py                      # scripted models; the sandbox is real
python model_as_a_function.py openai:gpt-6-luna    # a real one
"""

import json
import sys

from legionpy import Agent, Budget
from legionpy.models import Request
from legionpy.testing import ScriptedModel
from legionpy_tools import LLM

OPINIONS = ["Lovely, thanks.", "It came broken.", "Two weeks late!", "The lid was broken."]
REVIEWS = [f"#{number}: {OPINIONS[number % 4]}" for number in range(1000)]

SCRIPT = """```python
from collections import Counter
from dataclasses import dataclass
from typing import Literal

@dataclass
class Complaint:
    review: int
    about: Literal["broken", "late", "price"]

def read(start):
    batch = "\\n".join(reviews[start : start + 50])
    return LLM.ask(f"List the complaints in these reviews.\\n{batch}", output=list[Complaint])

found = [each for batch in parallel(read, range(0, len(reviews), 50)) for each in batch]
final_answer(dict(Counter(each.about for each in found)))
```"""


def scripted_reader(request: Request) -> str:
    lines = request.messages[0].text.splitlines()[1:]
    found = [(line, word) for line in lines for word in ("broken", "late") if word in line]
    return json.dumps([{"review": int(line[1:].split(":")[0]), "about": w} for line, w in found])


if len(sys.argv) < 2:
    print("The models are scripted. Name a real one as the first argument.\n")
writer = sys.argv[1] if len(sys.argv) > 1 else ScriptedModel([SCRIPT])
reader = sys.argv[1] if len(sys.argv) > 1 else ScriptedModel(scripted_reader)
with Agent(writer, tools=[LLM(reader)], budget=Budget(tokens=200_000)) as agent:
    result = agent.run("Count the complaints in `reviews` by kind.", inputs={"reviews": REVIEWS})

calls = sum(len(step.tool_calls) for step in result.steps)
print(f"{calls} calls, and {result.usage.total_tokens:,} tokens in all")
print("Answer:", result.output)
