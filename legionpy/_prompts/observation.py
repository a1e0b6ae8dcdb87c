"""What a model is told of the code it ran, and of the inputs it was given."""

import re
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import groupby
from typing import Any

from legionpy._base.binary import without_binary, without_bytes
from legionpy._base.json import to_json
from legionpy._base.text import clip, one_line, safe_repr, storable
from legionpy._journal.entries import CallFinished, Decided
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.values import plain
from legionpy._journal.views import arguments_of, call_of, error_of
from legionpy._prompts import notice
from legionpy._prompts.files import describe_changes
from legionpy._prompts.marking import as_data
from legionpy_sandbox.wire import Member, Record, encode
from legionpy_sandbox.wire.protocol import HELP, Variable

BRIEF_CHARS = 2000
_MOST_VARIABLES = 40
_MOST_CALLS = 20
_MOST_KEYS = 40
_NO_REPLY = re.compile("Timeout|Connection")  # in the names of an exception's classes


def describe_snippet(step: StepRecord, limit: int | None = None) -> str:
    """`limit` cuts output that would crowd a small context window."""
    ran = step.finished
    assert ran
    # A caller's own loop gets all this as one tool's result, which marks it well enough.
    mark = as_data if step.replied else str
    calls = [call for _, call in sorted(step.calls.items())]
    # A page of help is wanted whole, and the worker has bounded it.
    if limit is None or any(call.made.name == HELP for call in calls):
        limit = len(ran.stdout) + len(ran.text or "")
    output = describe_output(step, limit)
    data = [output, describe_variables(ran.variables) if ran.variables else ""]
    parts = [] if output else [notice("no_output")]
    if any(data):
        parts.append(mark("\n".join(filter(None, data))))
    if ran.rolled_back and not (ran.problem and ran.problem.type == "VariablesLost"):
        parts.append(notice("rolled_back"))
    # After a failure the model tends to send the whole step again.
    if ran.problem and any(_may_have_acted(call, ran.rolled_back) for call in calls):
        # A call that is missing from the list would be taken to have done nothing.
        effects = [c for c in calls if _may_have_acted(c, ran.rolled_back) or _lost_touch(c)]
        parts.append(notice("calls_happened", calls=mark(describe_calls(effects))))
    if ran.rolled_back and (decided := [call for call in calls if call.was_held]):
        outcomes = (f"- {describe_call(call)}: {_outcome(call, limit)}" for call in decided)
        parts.append(notice("calls_decided", calls=mark("\n".join(outcomes))))
    if reused := [call for call in calls if call.finished and call.finished.how == "reused"]:
        parts.append(notice("calls_reused", calls=mark(describe_calls(reused))))
    return "\n".join(parts)


def describe_output(step: StepRecord, limit: int = sys.maxsize) -> str:
    """What came out of the worker. A tool or a file may have written any of it."""
    ran = step.finished
    assert ran
    parts = []
    if ran.stdout.strip():
        parts.append(f"Output:\n{clip(without_binary(ran.stdout.rstrip()), limit)}")
    if ran.text is not None:
        text = clip(without_binary(ran.text), limit)
        parts.append(f"{'Answer' if ran.finished else 'Value'}: {text}")
    if ran.images:
        parts.append(f"Figures drawn: {len(ran.images)}.")
    if ran.files or ran.removed or ran.not_kept:
        parts += describe_changes(ran)
    if ran.problem:
        parts.append(without_binary(str(error_of(ran.problem))))
    return "\n".join(parts)


def describe_replies(turn: TurnRecord, step: StepRecord) -> list[str]:
    """A person's words, which in a step's output would count as mere data.

    Only those that the snippet got: an answer that a tool kept to itself may be a secret.
    """
    if not turn.decisions:
        return []
    outcomes = [call.finished for call in step.calls.values() if call.finished]
    failures = [each.failure for each in outcomes if each.failure]
    denials = [each.message for each in failures if each.name == "PermissionError"]

    def was_passed_on(decision: Decided) -> bool:
        if decision.approved:
            return encode(decision.text) in (each.value for each in outcomes)
        return any(message.endswith(decision.text) for message in denials)

    texts = (each.text for each in turn.decisions.values() if each.text and was_passed_on(each))
    return [notice("person_replied", text=text) for text in dict.fromkeys(texts)]


def describe_result(outcome: CallFinished | None, limit: int) -> str:
    """Of a JSON call."""
    if outcome is None:
        return notice("call_not_run")
    if outcome.failure:
        return clip(without_binary(f"{outcome.failure.name}: {outcome.failure.message}"), limit)
    value = without_bytes(plain(outcome.value))
    text = value if isinstance(value, str) else to_json(value, "model")
    return clip(storable(notice("reused", result=text) if outcome.how == "reused" else text), limit)


def _outcome(call: CallRecord, limit: int) -> str:
    done = call_of(call)
    told = without_binary(done.error or f"it returned {safe_repr(done.result)}")
    return clip(told, max(limit, BRIEF_CHARS))


def _may_have_acted(call: CallRecord, rolled_back: bool) -> bool:
    if call.finished is None or call.made.read_only:
        return False
    return call.finished.how == "unknown" or (call.started if rolled_back else call.had_effect)


def _lost_touch(call: CallRecord) -> bool:
    failure = call.finished and call.finished.how == "raised" and call.finished.failure
    return bool(failure and not call.made.read_only and _NO_REPLY.search(str(failure.bases)))


def describe_calls(calls: Sequence[CallRecord]) -> str:
    runs = [list(same) for _, same in groupby(calls, _identity)]
    lines = [
        f"- {describe_call(run[0])}" + (f", {len(run):,} times" if len(run) > 1 else "")
        for run in runs[-_MOST_CALLS:]
    ]
    if earlier := sum(map(len, runs[:-_MOST_CALLS])):
        lines.insert(0, f"- ({earlier:,} earlier calls)")
    return "\n".join(lines)


def _identity(call: CallRecord) -> object:
    return call.made.name, call.made.raw, call.made.arguments, call.finished and call.finished.how


def describe_call(call: CallRecord) -> str:
    arguments = ", ".join(
        f"{k}={_brief(v)}" for k, v in arguments_of(call.made, call.contents).items()
    )
    how = call.finished.how if call.finished else "unknown"
    note = {"unknown": ": outcome unknown", "raised": ": it raised"}.get(how, "")
    return f"{call.made.name}({one_line(arguments, 200)}){note}"


def _brief(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with too many digits to print
        return "..."


def describe_variables(variables: Sequence[Variable]) -> str:
    shown = [
        f"{v.name} ({v.type}, {v.size})" if v.size else f"{v.name} ({v.type})"
        for v in variables[-_MOST_VARIABLES:]
    ]
    if len(variables) > _MOST_VARIABLES:
        shown.append(f"and {len(variables) - _MOST_VARIABLES:,} more")
    return notice("variables", variables=", ".join(shown))


def describe_inputs(inputs: Mapping[str, Any]) -> str:
    """Their shape, and none of their values."""
    lines = (f"- {name}: {_shape(value)}" for name, value in inputs.items())
    return notice("inputs", variables=as_data("\n".join(lines))) if inputs else ""


def _shape(value: Any) -> str:
    kind = _kind(value)
    if hasattr(type(value), "columns") and hasattr(value, "dtypes"):
        columns = (f"{name} ({dtype})" for name, dtype in value.dtypes.items())
        return f"{kind} of {len(value):,} rows with columns {_listed(columns)}"
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{kind} of {value.dtype} with shape {value.shape}"
    if fields := _fields(value):
        return f"{kind} with fields {_listed(fields)}"
    if isinstance(value, str | bytes):
        return f"{kind} of length {len(value):,}"
    if isinstance(value, list | tuple) and value:
        # A row's keys are its schema. A lone dict's keys may be data, so they aren't shown.
        first = value[0]
        keys = list(first) if isinstance(first, Mapping) else _fields(first)
        schema = f", with keys {_listed(keys)}" if keys else ""
        return f"{kind} of {len(value):,} items (the first is a {_kind(first)}{schema})"
    return f"{kind} of {len(value):,} items" if isinstance(value, Sized) else kind


def _kind(value: object) -> str:
    """An input that came from another process arrives without its class."""
    if isinstance(value, Record | Member):
        return re.split(r"[.:]", value.key)[-1]
    return type(value).__name__


def _fields(value: object) -> list[str]:
    if isinstance(value, Record):
        return list(value.fields)
    for attribute in ("model_fields", "__dataclass_fields__", "_fields"):
        if names := getattr(type(value), attribute, None):
            return list(names)
    return []


def _listed(names: Iterable[object]) -> str:
    listed = [one_line(str(name), 60) for name in names]
    more = f" and {len(listed) - _MOST_KEYS:,} more" if len(listed) > _MOST_KEYS else ""
    return ", ".join(listed[:_MOST_KEYS]) + more
