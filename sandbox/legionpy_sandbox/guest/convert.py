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
from itertools import islice
from types import CoroutineType, SimpleNamespace
from typing import Any

from legionpy_sandbox import wire
from legionpy_sandbox.guest.language.attributes import get_attribute
from legionpy_sandbox.guest.namespace import hinted
from legionpy_sandbox.guest.records import Fields, Remote, Row, origin_of
from legionpy_sandbox.guest.tasks import Future

_MAX_ITEMS = 5_000_000  # from one iterator, which may well be endless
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
        model: Any = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
        if self._rules < 2 or not issubclass(kind, model):
            return convert_data(value)
        if kind.__pydantic_root_model__:
            return value.root
        return wire.Record(f".{kind.__name__}", dict(model.__iter__(value)))

    def argument(self, value: Any) -> object:
        """A tool may as well be given the items of whatever can be iterated."""
        return self._convert(value, Iterable)

    def answer(self, value: Any) -> object:
        """An object is more than its items, unless it is a collection and nothing else."""
        return self._convert(value, Iterable if self._rules < 2 else _COLLECTIONS)

    def _convert(self, value: Any, collections: Any) -> object:
        try:
            return self.data(value)
        except _Refusal:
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
        if self._rules < 2 and not ref:
            return wire.Record(key, fields)
        if id(record) not in self._slots:
            self.records.append(record)
            self._slots[id(record)] = len(self.records)
        return wire.Tracked(key, fields, False, ref, unset, self._slots[id(record)])


def drain(iterator: Iterator[Any]) -> list[Any]:
    items = list(islice(iterator, _MAX_ITEMS + 1))
    if len(items) > _MAX_ITEMS:
        raise ValueError(f"an iterator of over {_MAX_ITEMS:,} items can't leave the sandbox")
    return items


class _Refusal(TypeError):
    pass


_Refusal.__name__ = _Refusal.__qualname__ = "TypeError"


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
    error = _Refusal(f"a value of type {name} can't leave the sandbox: {fix}")
    return hinted(error, "Only data crosses to tools and to final_answer(), by copy.")
