"""What a model is told of the calls whose arguments a person changed."""

from legionpy._base.text import one_line, safe_repr, storable
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._journal.values import plain
from legionpy._prompts import notice
from legionpy._prompts.marking import as_data

_MOST_CALLS = 20


def describe_edits(step: StepRecord) -> str:
    edited = [call for call in step.calls.values() if call.proposed]
    lines = [f"- {call.made.name}: {_changes(call)}" for call in edited[:_MOST_CALLS]]
    if len(edited) > _MOST_CALLS:
        lines.append(f"- ({len(edited) - _MOST_CALLS:,} more calls)")
    return storable(notice("calls_edited", calls=as_data("\n".join(lines)))) if lines else ""


def _changes(call: CallRecord) -> str:
    def texts(data: bytes) -> dict[str, str]:
        return {name: safe_repr(value) for name, value in plain(data, call.contents).items()}

    before, after = texts(call.proposed), texts(call.made.arguments)
    changes = (
        f"{name}={one_line(text, 500)} in place of {one_line(before.get(name, 'the default'), 200)}"
        for name, text in after.items()
        if text != before.get(name)
    )
    return "; ".join(changes)
