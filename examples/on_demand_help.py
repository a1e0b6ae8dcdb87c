"""The prompt has one line for each tool, and the model reads the rest with help().

python on_demand_help.py                      # a scripted model; the sandbox is real
python on_demand_help.py openai:gpt-6-luna    # a real one
"""

import sys

import shop

from legionpy import Agent, Tool
from legionpy.testing import ScriptedModel


class Rates(Tool):
    """Exchange rates. The shop's prices are in euros."""

    def convert(self, euros: float, currency: str) -> float:
        """An amount in another currency: "USD" or "JPY"."""
        return round(euros * {"USD": 1.1, "JPY": 160}[currency], 2)


SCRIPT = [
    '```python\nhelp("product prices")\nhelp(Rates)\n```',
    """```python
dearest = max(product["price"] for product in shop.products())
final_answer(Rates.convert(dearest, "USD"))
```""",
]

if len(sys.argv) < 2:
    print("The model is scripted. Name a real one as the first argument.\n")
model = sys.argv[1] if len(sys.argv) > 1 else ScriptedModel(SCRIPT)
with Agent(model, tools=[shop, Rates], tool_docs="on_demand") as agent:
    result = agent.run("What does the most expensive product cost in dollars?")

for step in result.steps:
    print(f"Step {step.number}:\n{step.code or step.reply}\n\n{step.observation}\n")
print("Answer:", result.output)
