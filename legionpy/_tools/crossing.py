"""The host's objects as values on the wire, and back."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, MappingView, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

from legionpy._tools import records
from legionpy._tools.canonical import canonical
from legionpy._tools.discovery import enum_value
from legionpy._tools.masking import is_secret_object
from legionpy._tools.operation import Operation, drain, is_plain_iterator
from legionpy._tools.syntax import is_same
from legionpy_sandbox import wire
from legionpy_sandbox.wire import Carrier, Handle, Member, Record, WireError

if TYPE_CHECKING:
    from legionpy._tools.definition import ToolDefinition
    from legionpy._tools.offering import Offering

MASKED = "**********"  # as pydantic prints a secret
_AMBIGUOUS: dict[str, Any] = {}

# For subclasses and close relatives of what crosses by copy. The first match is used.
_COPIES: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (bytes | memoryview, bytes),
    (tuple, tuple),
    (list | MappingView, list),
    (Set, set),
    (datetime, lambda moment: datetime.combine(moment.date(), moment.timetz())),
    (date, lambda day: date(day.year, day.month, day.day)),
    (time, lambda moment: time.fromisoformat(time.isoformat(moment))),
    (timedelta, lambda span: timedelta(span.days, span.seconds, span.microseconds)),
    (Decimal, Decimal),
    (os.PathLike, os.fspath),
    (re.Pattern, lambda pattern: pattern.pattern),
)
_AS_TEXT = ("ipaddress", "pydantic.networks", "pydantic_core", "pydantic_core._pydantic_core")


class _DeadHandle(WireError):
    """A WireError only so that it comes through the decoder as it is."""


class _Fields(dict[str, Any]):
    """A record as a dict that can be in a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


class Crossing:
    """Holds the objects that one sandbox has handles to."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._objects: dict[str, object] = {}
        self._handles: dict[int, Handle] = {}  # by id(), which is safe while _objects holds them
        self._classes: dict[str, type] = {}  # of records and enums that no tool offers
        # The secret fields of the records that have crossed, to put back when they return.
        self._withheld: dict[type, dict[object, dict[str, Any]]] = {}

    def encode(
        self,
        value: Any,
        offering: "Offering",
        operation: Operation | None = None,
        *,
        keeps_secrets: bool = True,
    ) -> bytes:
        """Raises TypeError for a value that can't cross."""
        converters: dict[type, Callable[[Any], Any]] = {}

        def convert(item: Any) -> Any:
            kind = type(item)
            if kind not in converters:
                converters[kind] = self._converter(item, offering, operation, keeps_secrets)
            return converters[kind](item)

        try:
            return wire.encode(value, convert)
        except WireError as error:
            raise TypeError(str(error)) from None

    def _converter(
        self, item: Any, offering: "Offering", operation: Operation | None, keeps_secrets: bool
    ) -> Callable[[Any], Any]:
        cls = type(item)
        if is_secret_object(item):
            return lambda _: MASKED
        if cls is _Fields:
            return dict
        tools = [operation.tool] if operation else list(offering.tools)
        key, kind = _classify(cls, tools)
        if key and kind == "handle":
            # A library's own kind of dict, such as HTTP headers, is of more use as a dict.
            is_data = isinstance(item, Mapping) and tools[0].surface.home.is_library and operation
            return dict if is_data else partial(self._handle, key)
        if kind in ("record", "enum"):
            key = key or _classify(cls, offering.tools)[0]
            name = key or f"{cls.__module__}:{cls.__qualname__}"
            if key is None or offering.classes.get(key) is not cls:
                self._classes.setdefault(name, cls)
            if kind == "enum":
                return lambda member: Member(name, member.name or "", enum_value(member))
            keep = partial(self._withhold, cls, offering, operation) if keeps_secrets else None
            return _record_converter(name, cls, keep)
        for kinds, copy in _COPIES:
            if isinstance(item, kinds):
                return copy
        if isinstance(item, Mapping) and item is not os.environ:
            return dict
        if is_plain_iterator(item):
            return drain
        if cls.__module__ in _AS_TEXT and not isinstance(item, BaseException):
            return str
        return lambda each: self._foreign(each, operation)

    def _foreign(self, item: Any, operation: Operation | None) -> Handle:
        if operation is None and (handle := self._handles.get(id(item))):
            return handle
        cls = type(item)
        name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
        if operation is None:
            raise TypeError(
                f"A value of type {name} can't enter the sandbox. Pass plain data, a dataclass "
                "or a pydantic model instead, or offer the object as a tool."
            )
        raise TypeError(
            f"{operation.name} ran, but its result holds a {name}, which can't enter the sandbox. "
            "It has to return plain data, a dataclass or a pydantic model, or the class has to "
            f"be listed: tool({operation.tool.name}, handles=[{cls.__name__}])."
        )

    def _handle(self, key: str, item: object) -> Handle:
        with self._lock:
            if (handle := self._handles.get(id(item))) is None:
                handle = self._handles[id(item)] = Handle(key, os.urandom(12).hex())
                self._objects[handle.id] = item
        return handle

    def _withhold(
        self,
        cls: type,
        offering: "Offering",
        operation: Operation | None,
        fields: dict[str, Any],
        withheld: dict[str, Any],
    ) -> None:
        # They are about to be read twice.
        fields.update({name: drain(v) for name, v in fields.items() if is_plain_iterator(v)})
        mark = self._fingerprint(fields, offering, operation)
        with self._lock:
            of_class = self._withheld.setdefault(cls, {})
            known = of_class.setdefault(mark, withheld)
            if known is not withheld and not is_same(known, withheld):
                of_class[mark] = _AMBIGUOUS  # better none than another record's

    def _fingerprint(
        self, fields: dict[str, Any], offering: "Offering", operation: Operation | None = None
    ) -> object:
        """Covers every value, so that a snippet can't pair a secret with an address of its own."""
        return canonical(wire.decode(self.encode(fields, offering, operation, keeps_secrets=False)))

    def decode(self, data: bytes, offering: "Offering") -> Any:
        """Raises LookupError for a dead handle, and WireError for what isn't a value."""
        try:
            return wire.decode(data, lambda carrier: self._revive(carrier, offering))
        except _DeadHandle as error:
            raise LookupError(str(error)) from None

    def _revive(self, carrier: Carrier, offering: "Offering") -> Any:
        if isinstance(carrier, Handle):
            if carrier.id not in self._objects:
                raise _DeadHandle(
                    f"This {carrier.key[:100]} no longer exists: it lived in a process that has "
                    "ended. Nothing was done. Get a new one from the tool."
                )
            return self._objects[carrier.id]
        cls = offering.classes.get(carrier.key) or self._classes.get(carrier.key)
        if isinstance(carrier, Member):
            return _member(cls, carrier)
        if cls is None or records.kind_of(cls) != "record":
            return _record_as_data(carrier)
        of_class = self._withheld.get(cls)
        withheld = of_class.get(self._fingerprint(carrier.fields, offering), {}) if of_class else {}
        # A mask must never be taken for the secret, or a tool might save it as one.
        fields = {
            name: value
            for name, value in carrier.fields.items()
            if not (type(value) is str and value == MASKED)
        }
        try:
            return records.rebuild(cls, fields, withheld)
        except Exception:  # validating the call will say what is wrong with it
            return _record_as_data(Record(carrier.key, fields, carrier.is_tuple))


def _classify(cls: type, tools: "Iterable[ToolDefinition]") -> tuple[str | None, str]:
    """The key under which one of these tools offers a class, and how its instances cross."""
    kind = records.kind_of(cls)
    for tool in tools:
        offered = tool.surface.nearest(cls)
        if offered and (offered.cls is cls or offered.kind == kind == "handle"):
            return tool.key(offered), offered.kind
    for tool in tools if kind == "handle" else ():
        is_container = issubclass(cls, str | int | float | bytes | tuple | list | dict | set)
        if tool.surface.home.owns(cls) and not is_container and cls.__module__ != "builtins":
            return f"{tool.name}.{cls.__qualname__}", kind  # it can be held and handed back
    return None, kind


def _record_converter(
    key: str, cls: Any, keep: Callable[..., None] | None
) -> Callable[[Any], Record]:
    shown, hidden = records.field_names(cls)
    is_tuple, is_model = records.is_named_tuple(cls), records.is_model(cls)
    computed = tuple(cls.model_computed_fields) if is_model else ()
    names = (*shown, *computed)
    harmless: set[type] = set()

    def convert(item: Any) -> Record:
        fields = {name: getattr(item, name, None) for name in names}
        if is_model and item.model_extra:
            fields.update(item.model_extra)
        if hidden or not harmless.issuperset(map(type, fields.values())):
            withheld = {name: getattr(item, name, None) for name in hidden}
            for name, value in fields.items():
                if is_secret_object(value):
                    withheld[name], fields[name] = value, MASKED
                else:
                    harmless.add(type(value))
            if withheld and keep:
                keep(fields, withheld)
        return Record(key, fields, is_tuple)

    return convert


def _member(cls: type | None, carrier: Member) -> Any:
    if cls is None or not issubclass(cls, Enum):
        return carrier.value
    if carrier.name in cls.__members__:
        return cls[carrier.name]
    try:
        return cls(carrier.value)  # a combination of flags
    except (ValueError, TypeError):
        return carrier.value


def _record_as_data(record: Record) -> Any:
    if record.is_tuple:
        return tuple(record.fields.values())
    return dict(record.fields)


def plain(data: bytes) -> Any:
    """Decodes with no tools at hand, and runs no user code."""

    def revive(carrier: Carrier, record: Callable[[Any], Any]) -> Any:
        if isinstance(carrier, Handle):
            return f"<{carrier.key}>"
        return carrier.value if isinstance(carrier, Member) else record(carrier.fields)

    try:
        return wire.decode(data, lambda carrier: revive(carrier, dict))
    except WireError:  # records in a set, or as keys, need a dict that can be hashed
        return wire.decode(data, lambda carrier: revive(carrier, _Fields))
