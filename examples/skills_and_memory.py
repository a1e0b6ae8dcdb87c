"""An agent follows a skill and keeps a function, and its next conversation calls that.

python skills_and_memory.py    # a scripted model; the sandbox and the store are real
"""

import tempfile
from pathlib import Path

from legionpy import Agent
from legionpy.testing import ScriptedModel
from legionpy_tools import Memory, Skills

SNIPPETS = [
    'help("Skills.vat")',
    '''
def quote(hours):
    """The price of some hours of Ana's work, with tax."""
    return Skills.load("vat", "scripts/vat.py").gross(hours * 80, "NO")

Memory.save(quote)
final_answer(quote(2))
''',
    'help("price of work")',
    'final_answer(Memory.load("quote")(10))',
]

model = ScriptedModel([f"```python\n{code}\n```" for code in SNIPPETS])
tools = [Skills(Path(__file__).with_name("skills")), Memory()]
with (
    tempfile.TemporaryDirectory() as folder,
    Agent(model, tools=tools, store=f"{folder}/runs.db") as agent,
):
    print(agent.run("I charge 80 an hour, in Norway. Quote 2 hours.", identity="ana").output)
    print(agent.run("Quote 10 hours.", identity="ana").output)
