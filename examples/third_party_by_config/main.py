"""An installed package as a tool, by configuration alone. Needs `pip install humanize`.

python main.py                      # a scripted model; the sandbox and the package are real
python main.py openai:gpt-6-luna    # a real one
"""

import sys
from pathlib import Path

from legionpy import Agent
from legionpy.testing import ScriptedModel

SCRIPT = [
    "```python\nhelp(humanize.naturalsize)\n```",
    """```python
size = humanize.naturalsize(sum(backup["bytes"] for backup in backups))
time = humanize.naturaldelta(sum(backup["seconds"] for backup in backups))
final_answer(f"{size} over {time}")
```""",
]
BACKUPS = [{"bytes": 1_250_000_000, "seconds": 81_000}, {"bytes": 1_950_000_000, "seconds": 97_000}]

if len(sys.argv) < 2:
    print("The model is scripted. Name a real one as the first argument.\n")
model = sys.argv[1] if len(sys.argv) > 1 else ScriptedModel(SCRIPT)
with Agent.from_config(Path(__file__).with_name("legionpy.toml"), model=model) as agent:
    result = agent.run("How much was backed up, and over how long?", inputs={"backups": BACKUPS})

for step in result.steps:
    print(f"Step {step.number}:\n{step.code or step.reply}\n\n{step.observation}\n")
print("Answer:", result.output)
