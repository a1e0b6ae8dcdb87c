"""An agent that reads a module's source, and answers by writing Python that calls it.

python code_acting_agent.py                      # a scripted model; the sandbox is real
python code_acting_agent.py openai:gpt-6-luna    # a real one
"""

import sys

import shop

from legionpy import Agent, tool
from legionpy.testing import ScriptedModel

SCRIPT = [
    """```python
from collections import Counter
spent = Counter()
for order in shop.orders(status="delivered"):
    spent[order["customer_id"]] += order["total"]
spent.most_common(3)
```""",
    """```python
names = {customer["id"]: customer["name"] for customer in shop.customers()}
final_answer(names[max(spent, key=spent.get)])
```""",
]

if len(sys.argv) < 2:
    print("The model is scripted. Name a real one as the first argument.\n")
model = sys.argv[1] if len(sys.argv) > 1 else ScriptedModel(SCRIPT)
with Agent(model, tools=[tool(shop, exclude=["refund"])]) as agent:
    result = agent.run("Which customer spent most on delivered orders?")

for step in result.steps:
    print(f"Step {step.number}:\n{step.code or step.reply}\n\n{step.observation}\n")
print("Answer:", result.output)
