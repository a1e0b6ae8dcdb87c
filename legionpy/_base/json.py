"""Any value that can leave a sandbox, as data that JSON can hold."""

import base64
import dataclasses
import datetime
import enum
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from legionpy._base.text import safe_repr

# Python neither writes nor reads a longer integer in JSON, so its digits are given as text.
_TOO_LONG = 10**4300


def jsonable(value: Any) -> Any:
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
