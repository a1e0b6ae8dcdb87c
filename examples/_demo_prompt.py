"""A CPU is slow to read a prompt, so the demo gives the local model a third of the usual one.

These are two of legionpy's own worked examples. Their tools are made up.
"""

from typing import Any

RULES = (
    "You solve tasks by writing Python. Reply with one ```python block that calls "
    "final_answer(value). The tools are already imported."
)
SCHOOL = '''### school
```python
def pupils() -> list[dict]:
    """Keys: id, name, house."""


def awards(term: str | None = None) -> list[dict]:
    """Keys: pupil_id, subject, points."""
```

Functions: school.pupils, school.awards
'''
JOIN = """# Find the pupils whose house is red, then count their awards.
ids = {p["id"] for p in school.pupils() if p["house"] == "red"}
final_answer(len([a for a in school.awards() if a["pupil_id"] in ids]))"""
GROUP = """# Find the pupil_id with the largest total points, then that pupil's name.
totals = {}
for a in school.awards():
    totals[a["pupil_id"]] = totals.get(a["pupil_id"], 0) + a["points"]
best = max(totals, key=totals.get)
final_answer(next(p["name"] for p in school.pupils() if p["id"] == best))"""

SHORT_PROMPT: dict[str, Any] = {
    "system_prompt": RULES,
    "examples": [
        (f"{SCHOOL}\nHow many awards went to pupils in the red house?", JOIN),
        ("What is the name of the pupil who won the most points?", GROUP),
    ],
}
