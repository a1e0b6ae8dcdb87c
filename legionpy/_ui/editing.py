"""A held call's arguments as boxes of text, and back. An edited value keeps its type."""

import ast
import datetime
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from legionpy._base.errors import ConfigError
from legionpy._base.terminal import clean
from legionpy._tools import SELF
from legionpy._ui import values

PREFIX = "argument."
_MOST_CHARS = 100_000
_UNREADABLE = (ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError, MemoryError)


def _decimal(text: str) -> Decimal:
    if not (number := Decimal(text)).is_finite():
        raise ValueError(text)
    return number


_FROM_TEXT: dict[type, tuple[Callable[[str], Any], str]] = {
    Decimal: (_decimal, "a number, such as 12.50"),
    UUID: (UUID, "a UUID"),
    datetime.date: (datetime.date.fromisoformat, "a date, such as 2030-01-31"),
    datetime.time: (datetime.time.fromisoformat, "a time, such as 14:30"),
    datetime.datetime: (datetime.datetime.fromisoformat, "a time, such as 2030-01-31 14:30"),
}
_HINTS = {int: "a number, such as 12", float: "a number, such as 12.5", bool: "True or False"}
_NAMES = {"true": True, "false": False, "null": None, "datetime.timezone.utc": datetime.UTC}
_TYPES: dict[str, Callable[..., Any]] = {
    "Decimal": _decimal,
    "UUID": UUID,
    **{f"datetime.{n}": getattr(datetime, n) for n in ("date", "time", "datetime", "timedelta")},
}


@dataclass(frozen=True, slots=True)
class Box:
    name: str
    text: str
    hint: str
    read: Callable[[str], Any]


def boxes(arguments: Mapping[str, Any]) -> list[Box]:
    """For those that can be written as text and read back the same."""
    found = []
    for name, value in arguments.items():
        with suppress(*_UNREADABLE):
            box = _box(name, value)
            is_faithful = len(box.text) <= _MOST_CHARS and (box.read(box.text) == value) is True
            found += [box] * (is_faithful and name != SELF and clean(name) == name)
    return found


def _box(name: str, value: Any) -> Box:
    if isinstance(value, str) and clean(value) == value:
        return Box(name, value, "text", str)
    if known := _FROM_TEXT.get(type(value)):
        return Box(name, str(value), known[1], known[0])
    text = values.excerpt(
        values.text([value] if isinstance(value, str) else value), _MOST_CHARS, ""
    )
    hint = _HINTS.get(type(value), "a Python value, with text in quotes")
    if type(value) in _HINTS:
        return Box(name, text.text, hint, _scalar)
    return Box(name, repr(value) if isinstance(value, str) else text.text, hint, _literal)


def changes(arguments: Mapping[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    changed = {}
    for box in boxes(arguments):
        typed = fields.get(PREFIX + box.name, box.text).replace("\r\n", "\n")
        try:
            if typed != box.text:
                changed[box.name] = box.read(typed if box.read is str else typed.strip())
        except _UNREADABLE:
            raise ConfigError(
                f"{box.name} must be {box.hint}, not {typed[:100]!r}. Nothing was approved."
            ) from None
    return changed


def _scalar(text: str) -> Any:
    if not isinstance(value := _literal(text), int | float | None):  # "1,50" would be a tuple
        raise ValueError(text)
    return value


def _literal(text: str) -> Any:
    return _value(ast.parse(text, mode="eval").body)


def _value(node: ast.expr | None) -> Any:
    """As `ast.literal_eval`, and also JSON's names and the types in `_TYPES`."""
    match node:
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Dict(keys, items):
            return dict(zip(map(_value, keys), map(_value, items), strict=True))
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _NAMES:
            return _NAMES[ast.unparse(node)]
        case ast.Call(function, given, named) if ast.unparse(function) in _TYPES:
            options = {str(each.arg): _value(each.value) for each in named}
            return _TYPES[ast.unparse(function)](*map(_value, given), **options)
        case None:
            raise ValueError("** in a dict")
    return ast.literal_eval(node)
