"""Any value that can leave a sandbox, as JSON."""

import base64
import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Literal

from legionpy._base.terminal import clean_json
from legionpy._base.text import clip, safe_repr, storable

# Python neither writes nor reads a longer integer in JSON, so its digits are given as text.
_TOO_LONG = 10**4300
_Check = Callable[[object], None] | None


class JsonForm:
    """A class of ours that says what it is as JSON."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def __pydantic_serializer__(self) -> Any:
        """What pydantic asks of a value whose type it wasn't told, as in a route's `dict`."""
        return _serializer()


@functools.cache
def _serializer() -> Any:
    from pydantic_core import SchemaSerializer, core_schema

    def dump(value: Any, info: Any) -> Any:
        if info.mode_is_json() or not dataclasses.is_dataclass(value):
            return value.to_dict()
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    by_dump = core_schema.plain_serializer_function_ser_schema(dump, info_arg=True)
    return SchemaSerializer(core_schema.any_schema(serialization=by_dump))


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


def jsonable(value: Any, check: _Check = None) -> Any:
    """The value as data that JSON can hold.

    `check` is for a typed answer. It sees each object that would become its text, and with it a
    pydantic model takes its own JSON form, which may mask a field.
    """
    match value:
        case enum.Enum():
            return jsonable(value.value)
        case None | bool():
            return value
        case str():
            return storable(str.__str__(value))
        case int():
            return int(value) if abs(value) < _TOO_LONG else str(Decimal(value))
        case float():
            return float(value) if math.isfinite(value) else None
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case datetime.date() | datetime.time():
            return value.isoformat() if value == value else None  # pandas' NaT is a date
        case Mapping():
            return _mapping(value.items(), check)
        case JsonForm():
            return value.to_dict()
        case list() | tuple() | collections.deque():
            return [jsonable(item, check) for item in value]
        case set() | frozenset():
            return sorted((jsonable(item, check) for item in value), key=repr)
    return _object(value, check)


def _object(value: Any, check: _Check) -> Any:
    if isinstance(value, type):
        return _text(value)
    if (names := _field_names(value)) is not None:
        return {name: jsonable(getattr(value, name), check) for name in names}
    if hasattr(value, "model_dump"):
        if check:
            with contextlib.suppress(ValueError, TypeError):  # it holds a DataFrame, say
                return jsonable(value.model_dump(mode="json", by_alias=True))
        return jsonable(value.model_dump(by_alias=True), check)
    if hasattr(value, "to_csv"):
        return _rows(value) if hasattr(type(value), "columns") else _mapping(value.items())
    if type(value).__name__ == "NAType":
        return None
    if getattr(getattr(value, "dtype", None), "kind", "") == "M" and hasattr(value, "ndim"):
        return _times(value.astype(str).tolist())  # NumPy gives nanoseconds as bare integers
    for as_list in ("to_dicts", "to_pylist", "tolist", "to_list"):  # polars, Arrow and NumPy
        if hasattr(value, as_list):
            return jsonable(getattr(value, as_list)())
    if check:
        check(value)
    return _text(value)


def _field_names(value: Any) -> Iterable[str] | None:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if fields := getattr(value, "__attrs_attrs__", None):
        return [field.name for field in fields]
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return getattr(value, "__struct_fields__", None)


def _rows(frame: Any) -> list[dict[str, Any]]:
    if has_labels(frame):
        frame = frame.reset_index(allow_duplicates=True)
    rows = frame.itertuples(index=False, name=None)
    names = list(_mapping((name, None) for name in frame.columns))
    return [dict(zip(names, map(jsonable, row), strict=True)) for row in rows]


def _times(texts: Any) -> Any:
    if isinstance(texts, list):
        return [_times(each) for each in texts]
    return None if texts == "NaT" else texts


def _mapping(pairs: Iterable[tuple[Any, Any]], check: _Check = None) -> dict[str, Any]:
    """Keys that read the same as text, such as 1 and "1", are numbered so that no value is lost."""
    found: dict[str, Any] = {}
    repeats = collections.Counter[str]()
    for key, item in pairs:
        name = first = _key(key)
        while name in found:
            repeats[first] += 1
            name = f"{first} ({repeats[first] + 1})"
        found[name] = jsonable(item, check)
    return found


def _text(value: Any) -> str:
    try:
        return storable(str(value))
    except ValueError:  # it holds an integer that is too long
        return safe_repr(value)


def has_labels(frame: Any) -> bool:
    return any(frame.index.names) or frame.index.dtype.kind != "i"


def _key(key: Any) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else _text(key)
