"""A turn's result, as text or JSON for stdout."""

import base64
import dataclasses
import datetime
import enum
import math
import sys
from collections.abc import Mapping
from typing import Any

from legionpy import Result, Step
from legionpy._cli.terminal import clean, to_json


def answer_text(answer: Any) -> str:
    """Text as it is, a DataFrame as CSV, and other data as JSON."""
    if hasattr(answer, "to_csv"):
        return clean(answer.to_csv(index=_has_labels(answer))).removesuffix("\n")
    if isinstance(answer, float):
        return str(answer)
    data = jsonable(answer)
    return clean(data).removesuffix("\n") if isinstance(data, str) else to_json(data)


def result_json(result: Result, figures: list[str]) -> str:
    document = {
        "status": result.status,
        "output": result.output if result.status == "done" else None,
        "guess": result.guess,
        "reason": result.reason,
        "conversation_id": result.conversation_id,
        "pending": result.pending,
        "usage": jsonable(result.usage) | {"total_tokens": result.usage.total_tokens},
        "figures": figures,
        "steps": [_step(step) for step in result.steps],
    }
    return to_json(jsonable(document))


def _step(step: Step) -> dict[str, Any]:
    calls = [
        {"name": c.name, "arguments": c.arguments, "outcome": c.outcome, "error": c.error}
        for c in step.tool_calls
    ]
    shown = ("number", "code", "stdout", "text", "error", "seconds")
    return {name: getattr(step, name) for name in shown} | {"tool_calls": calls}


def jsonable(value: Any) -> Any:
    match value:
        case enum.Enum():
            return jsonable(value.value)
        case None | bool() | str():
            return value
        case int():
            if value.bit_length() > 10_000:
                sys.set_int_max_str_digits(0)  # it is the answer, so it is printed in full
            return value
        case float():
            return value if math.isfinite(value) else None
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case Mapping():
            return {_key(key): jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [jsonable(item) for item in value]
        case set() | frozenset():
            return sorted((jsonable(item) for item in value), key=repr)
    return _object(value)


def _object(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: jsonable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if fields := getattr(value, "__struct_fields__", None):
        return {name: jsonable(getattr(value, name)) for name in fields}
    if hasattr(value, "model_dump"):
        return jsonable(value.model_dump(by_alias=True))
    if hasattr(value, "to_csv"):
        if not hasattr(value, "columns"):
            return jsonable(value.to_dict())
        return jsonable((value.reset_index() if _has_labels(value) else value).to_dict("records"))
    return jsonable(value.tolist()) if hasattr(value, "tolist") else str(value)


def _has_labels(frame: Any) -> bool:
    return any(frame.index.names) or frame.index.dtype.kind != "i"


def _key(key: Any) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else str(key)
