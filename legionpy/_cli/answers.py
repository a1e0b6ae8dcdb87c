"""A turn's result, as text or JSON for stdout."""

from typing import Any

from legionpy._base.json import has_labels, jsonable, to_json
from legionpy._base.terminal import clean
from legionpy._engine.results import Result, Step, answer_to_show


def answer_text(answer: Any) -> str:
    """Text as it is, a DataFrame as CSV, and other data as JSON."""
    if hasattr(answer, "to_csv"):
        return clean(answer.to_csv(index=has_labels(answer))).removesuffix("\n")
    if isinstance(answer, float):
        return str(answer)
    data = jsonable(answer)
    return clean(data).removesuffix("\n") if isinstance(data, str) else to_json(data)


def result_json(result: Result, figures: list[str], saved: dict[str, str]) -> str:
    document = {
        "status": result.status,
        "output": answer_to_show(result) if result.status == "done" else None,
        "guess": answer_to_show(result) if result.status == "limit" else None,
        "reason": result.reason,
        "conversation_id": result.conversation_id,
        "pending": result.pending,
        "usage": jsonable(result.usage) | {"total_tokens": result.usage.total_tokens},
        "figures": figures,
        "files": [
            {"name": name, "size": file.size, "path": saved.get(name)}
            for name, file in result.files.items()
        ],
        "steps": [_step(step) for step in result.steps],
    }
    return to_json(document)


def _step(step: Step) -> dict[str, Any]:
    calls = [
        {"name": c.name, "arguments": c.arguments, "outcome": c.outcome, "error": c.error}
        | {"decisions": c.decisions}
        for c in step.tool_calls
    ]
    shown = ("number", "code", "stdout", "text", "error", "seconds")
    return {name: getattr(step, name) for name in shown} | {"tool_calls": calls}
