"""Takes a recorded value apart into its texts, its keys and its objects."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from legionpy_sandbox import wire
from legionpy_sandbox.wire.special import CLASS, FUNCTION, ITEMS, SPECIAL

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_TABLES = ("pandas", "numpy", "polars", "pyarrow")
_MOST_DIGITS = 100


@dataclass(slots=True)
class Parts:
    texts: list[str] = field(default_factory=list)  # numbers too, written out
    keys: list[str] = field(default_factory=list)  # of dicts and tables, which may be data as well
    handles: list[wire.Handle] = field(default_factory=list)
    records: set[str] = field(default_factory=set)  # the keys of their classes


def parts_of(value: Any) -> Parts:
    parts = Parts()
    _gather(value, parts, parts.texts)
    return parts


def _gather(value: Any, parts: Parts, texts: list[str]) -> None:
    if isinstance(value, str):
        texts.append(value)
    elif isinstance(value, _COLLECTIONS):
        for item in value:
            _gather(item, parts, texts)
    elif isinstance(value, Mapping):
        _gather([*value], parts, parts.keys)
        _gather([*value.values()], parts, texts)
    elif isinstance(value, wire.Record):
        parts.records.add(value.key)
        _gather([*value.fields.values()], parts, texts)
    elif isinstance(value, wire.Handle):
        parts.handles.append(value)
    elif isinstance(value, wire.Member):
        kind, *rest = value.name.split() if value.key == SPECIAL else [""]
        if kind == ITEMS and rest:
            parts.handles.append(wire.Handle(*rest))
        _gather(value.value, parts, texts)
    elif type(value).__module__.partition(".")[0] in _TABLES:
        _gather(_cells(value), parts, texts)
    elif value is not None and not isinstance(value, bool):
        texts.append(_text(value))


def _cells(table: Any) -> Any:
    """A frame, a column or an array as plain data."""
    if hasattr(table, "iloc"):
        labels = [] if type(table.index).__name__ == "RangeIndex" else table.index.tolist()
        columns = table.items() if table.ndim > 1 else [(None, table)]
        return [dict.fromkeys(labels), *({name: each.dropna().tolist()} for name, each in columns)]
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):
        if hasattr(table, method):
            return getattr(table, method)()
    return str(table)


def _text(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, int) and value.bit_length() > 4 * _MOST_DIGITS:
        return hex(value)  # its decimal digits take quadratic time
    if isinstance(value, int | float | Decimal):
        return number_text(Decimal(repr(value) if isinstance(value, float) else value))
    return str(value)


def number_text(number: Decimal) -> str:
    """The same for 50, 50.0 and 50.00."""
    if abs(number.adjusted()) > _MOST_DIGITS:
        return str(number)  # or a list of 1e9999 would grow a thousandfold
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def callables_in(data: bytes) -> list[str]:
    """The names at the gate of the functions, classes and objects that a tool could call."""
    names = []

    def note(carrier: wire.Carrier) -> wire.Carrier:
        if isinstance(carrier, wire.Handle):
            names.append(f"{carrier.key}.__call__")
        elif isinstance(carrier, wire.Member) and carrier.key == SPECIAL:
            names.extend([str(carrier.value)] if carrier.name in (FUNCTION, CLASS) else [])
        return carrier

    wire.decode(data, note)
    return names


def fields_at(value: Any, path: list[str]) -> Iterator[Any]:
    """What a path such as message.to leads to, through lists. What has no fields counts whole."""
    if isinstance(value, wire.Member):
        value = value.value
    fields = value.fields if isinstance(value, wire.Record) else value
    if path and isinstance(fields, Mapping):
        # A header may be "Reply-To" as well as "reply_to".
        alike = (v for k, v in fields.items() if _folded(k) == _folded(path[0]))
        yield from (found for each in alike for found in fields_at(each, path[1:]))
    elif path and isinstance(value, _COLLECTIONS):
        yield from (found for item in value for found in fields_at(item, path))
    else:
        yield value


def _folded(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).casefold()))
