"""Any value that can leave a sandbox, as JSON."""

import base64
import dataclasses
import datetime
import enum
import json
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

from legionpy._base.terminal import clean_json
from legionpy._base.text import clip, safe_repr

# Python neither writes nor reads a longer integer in JSON, so its digits are given as text.
_TOO_LONG = 10**4300


def to_json(
    value: Any, reader: Literal["person", "model", "log"] = "person", *, limit: int = sys.maxsize
) -> str:
    """The value as JSON, in the form that suits its reader, clipped to `limit` characters.

    - `to_json(value)` is indented, strictly valid and safe to print on a terminal.
    - `to_json(value, "model")` spends few tokens: no spaces, and frames as CSV.
    - `to_json(value, "log", limit=1000)` is one line of ASCII, with objects as their `str`.

    Where JSON can't hold the value, a model gets its `repr`, and a log gets that in quotes.
    """
    if reader == "person":
        return clip(clean_json(json.dumps(jsonable(value), indent=2, ensure_ascii=False)), limit)
    try:
        if reader == "model":
            text = json.dumps(value, default=_brief, ensure_ascii=False, separators=(",", ":"))
        else:
            text = json.dumps(value, default=str)
    except (TypeError, ValueError):
        text = clip(safe_repr(value), limit)
        return text if reader == "model" else json.dumps(text)
    return clip(text, limit)


def _brief(value: Any) -> Any:
    if hasattr(value, "to_csv"):
        return value.to_csv()
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, set | frozenset) else str(value)


def jsonable(value: Any) -> Any:
    """The value as data that JSON can hold."""
    match value:
        case enum.Enum():
            return jsonable(value.value)
        case None | bool() | str():
            return value
        case int():
            return value if abs(value) < _TOO_LONG else str(Decimal(value))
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
        return jsonable((value.reset_index() if has_labels(value) else value).to_dict("records"))
    return jsonable(value.tolist()) if hasattr(value, "tolist") else _text(value)


def _text(value: Any) -> str:
    try:
        return str(value)
    except ValueError:  # it holds an integer that is too long
        return safe_repr(value)


def has_labels(frame: Any) -> bool:
    return any(frame.index.names) or frame.index.dtype.kind != "i"


def _key(key: Any) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else _text(key)
