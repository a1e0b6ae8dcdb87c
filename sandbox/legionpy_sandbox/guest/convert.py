"""What crosses to the host in place of an object that the wire doesn't know."""

import dataclasses
import enum
import sys
from collections import Counter, OrderedDict, UserString, deque
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MappingView,
    Sequence,
    Set,
)
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from io import BytesIO, IOBase, StringIO
from itertools import islice
from types import BuiltinFunctionType, CoroutineType, FunctionType, SimpleNamespace
from typing import Any

from legionpy_sandbox import wire
from legionpy_sandbox.guest import streams
from legionpy_sandbox.guest.language.attributes import get_attribute
from legionpy_sandbox.guest.language.ownership import is_own_class
from legionpy_sandbox.guest.namespace import hinted
from legionpy_sandbox.guest.records import Fields, Remote, Row, origin_of
from legionpy_sandbox.guest.results import Items, Rows
from legionpy_sandbox.guest.tasks import Future
from legionpy_sandbox.wire import special
from legionpy_sandbox.wire.special import SPECIAL

_MAX_ITEMS = 5_000_000  # from one iterator, which may well be endless
_MOST_SHOWN = 100_000  # of a tool's iterator, as a step's value
_COLLECTIONS = (Iterator, Sequence, Set, Mapping, MappingView)

# Subclasses cross as their base. The order matters: datetime is a date, and Counter a dict.
_BASES: dict[type, Callable[[Any], object]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    complex: complex.__complex__,
    bytes: lambda data: bytes(memoryview(data)),
    bytearray: bytearray,
    memoryview: bytes,
    list: list.copy,
    tuple: lambda items: tuple(tuple.__iter__(items)),
    set: set,
    frozenset: frozenset,
    deque: lambda items: deque(deque.__iter__(items), items.maxlen),
    Counter: lambda counts: Counter(dict(dict.items(counts))),
    OrderedDict: lambda mapping: OrderedDict(OrderedDict.items(mapping)),
    dict: lambda mapping: dict(dict.items(mapping)),
    datetime: lambda moment: datetime.combine(datetime.date(moment), datetime.timetz(moment)),
    date: lambda day: date.fromordinal(date.toordinal(day)),
    time: lambda moment: datetime.combine(date.min, moment).timetz(),
    timedelta: lambda span: timedelta(span.days, span.seconds, span.microseconds),
    Decimal: Decimal,
    Fraction: lambda ratio: Fraction(ratio.numerator, ratio.denominator),
    UserString: str,
    SimpleNamespace: lambda bag: dict(vars(bag)),
    type({}.keys()): list,
    KeysView: list,
    type({}.values()): list,
    type({}.items()): list,
}


def convert_data(value: Any) -> object:
    """Leaves iterators alone, so that looking at a step's value doesn't use it up."""
    kind: Any = type(value)
    if issubclass(kind, Row):
        return wire.Record(kind._legionpy_key, value._asdict(), True)
    if issubclass(kind, Remote):
        return wire.Handle(kind._legionpy_key, value._id)
    if kind is Items and value._fill(_MOST_SHOWN) is not None and not value._more:
        return list(value._ready)
    if issubclass(kind, enum.Enum):
        key = vars(kind).get("_legionpy_key")
        return value.value if key is None else wire.Member(key, value.name or "", value.value)
    if dataclasses.is_dataclass(kind):
        fields = {
            field.name: get_attribute(value, field.name) for field in dataclasses.fields(kind)
        }
        return wire.Record(f".{type(value).__name__}", fields)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return wire.Record(f".{kind.__name__}", dict(zip(kind._fields, value, strict=True)), True)
    for base, simplify in _BASES.items():
        if issubclass(kind, base):
            return simplify(value)
    raise _refusal(value)


class Outgoing:
    """Converts what one message holds, by the rules that its step runs under."""

    def __init__(self, rules: int) -> None:
        self.records: list[Fields] = []  # each one's slot is its position here, from 1
        self._slots: dict[int, int] = {}
        self._rules = rules

    def data(self, value: Any) -> object:
        kind = type(value)
        if issubclass(kind, Fields):
            return self._record(value)
        if value is ... and self._rules > 1:
            return wire.Member(SPECIAL, special.ELLIPSIS, "...")
        model: Any = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
        if self._rules < 2 or not issubclass(kind, model):
            return convert_data(value)
        if kind.__pydantic_root_model__:
            return value.root
        return wire.Record(f".{kind.__name__}", dict(model.__iter__(value)))

    def argument(self, value: Any) -> object:
        """A tool may as well be given the items of whatever can be iterated."""
        if self._rules > 1 and (found := _special(value)):
            return found
        return self._convert(value, Iterable)

    def answer(self, value: Any) -> object:
        """An object is more than its items, unless it is a collection and nothing else."""
        return self._convert(value, Iterable if self._rules < 2 else _COLLECTIONS)

    def _convert(self, value: Any, collections: Any) -> object:
        if type(value) is Items:
            return drain(value)
        try:
            return self.data(value)
        except Refusal:
            if isinstance(value, type) or not isinstance(value, collections):
                raise
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Set) and not isinstance(value, MappingView):
            return set(value)
        return drain(iter(value))

    def _record(self, record: Fields) -> wire.Record:
        key, fields = type(record)._legionpy_key, dict(dict.items(record))
        ref, unset = origin_of(record)
        if ref and Rows in map(type, fields.values()):
            fields = {k: v for k, v in fields.items() if not _is_a_relation(record, k, v)}
        if self._rules < 2 and not ref:
            return wire.Record(key, fields)
        if id(record) not in self._slots:
            self.records.append(record)
            self._slots[id(record)] = len(self.records)
        return wire.Tracked(key, fields, False, ref, unset, self._slots[id(record)])


def _is_a_relation(row: Fields, name: str, value: Any) -> bool:
    """One that came with an ORM's row can't have been changed, and the host has it."""
    return type(value) is Rows and bool(row._read) and f"={name}" not in origin_of(row)[1].split()


def _special(value: Any) -> wire.Member | None:
    """What can be an argument, though it is no data."""
    kind = type(value)
    if kind is slice:
        return wire.Member(SPECIAL, special.SLICE, [value.start, value.stop, value.step])
    if kind is SimpleNamespace:
        return wire.Member(SPECIAL, special.BAG, dict(vars(value)))
    if kind is BytesIO or kind is StringIO:
        return wire.Member(SPECIAL, special.STREAM, streams.parts_of(value))
    if issubclass(kind, IOBase):
        error = Refusal("an open file can't leave the sandbox: pass its contents")
        raise hinted(
            error,
            "For a File, pass its path. For a file object, pass an io.BytesIO or io.StringIO.",
        )
    if kind is FunctionType and "_spec" in vars(value):
        return wire.Member(SPECIAL, special.FUNCTION, vars(value)["_spec"].call)
    if kind is BuiltinFunctionType and value in special.STANDARD_FUNCTIONS.values():
        return wire.Member(SPECIAL, special.FUNCTION, f".{value.__name__}")
    if not issubclass(kind, type):
        return None
    key = vars(value).get("_legionpy_key")
    if key is None and special.STANDARD_CLASSES.get(value.__name__) in value.__mro__[:2]:
        key = None if is_own_class(value) else value.__name__
    return wire.Member(SPECIAL, special.CLASS, key) if type(key) is str else None


def drain(iterator: Iterator[Any]) -> list[Any]:
    items = list(islice(iterator, _MAX_ITEMS + 1))
    if len(items) > _MAX_ITEMS:
        raise ValueError(f"an iterator of over {_MAX_ITEMS:,} items can't leave the sandbox")
    return items


class Refusal(TypeError):
    """A value can't leave the sandbox."""

    is_code = False

    def about_code(self, call: str, library: str | None) -> None:
        """Says why a function can't be an argument of `call`, and what can be done."""
        message = (
            f"{call} runs outside the sandbox, so a function or a class of yours, such as a "
            "lambda, can't be its argument. Do that part of the work in your own code, or pass "
            "one of the tool's functions or classes"
        )
        if library:
            root = library.partition(".")[0]
            message += f'. If {root} only computes, allow=["{root}"] lets the user run it in here'
        self.args = (message,)
        hinted(self, "")


Refusal.__name__ = Refusal.__qualname__ = "TypeError"


def _refusal(value: object) -> TypeError:
    name = type(value).__name__
    if isinstance(value, CoroutineType | Future):
        fix = "await it, and pass its result"
    elif isinstance(value, BaseException):
        fix = "pass str(error) instead"
    elif name in ("Figure", "Axes"):
        fix = "open figures are attached to the step as images, so pass text instead"
    elif isinstance(value, Iterable) and not isinstance(value, type):
        fix = "pass list(value) for its items, or other plain data (str, numbers, dict)"
    elif callable(value):
        fix = "call it, and pass its result"
    else:
        fix = "pass plain data (str, numbers, list, dict) or make its class a dataclass"
    error = Refusal(f"a value of type {name} can't leave the sandbox: {fix}")
    error.is_code = callable(value)
    return hinted(error, "Only data crosses to tools and to final_answer(), by copy.")
