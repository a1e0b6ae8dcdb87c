"""The host's objects as values on the wire, and back."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from typing import Any, Protocol

from legionpy._journal.values import PlainRecord
from legionpy._tools.call.arrivals import Arrivals
from legionpy._tools.call.contexts import Contexts
from legionpy._tools.call.credentials import MASKED
from legionpy._tools.call.instances import AS_TEXT, COPIES, BadRecord, enum_traits, layout
from legionpy._tools.call.operation import Operation, drain, is_plain_iterator
from legionpy._tools.call.originals import Originals, Parcel
from legionpy._tools.define import records
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.masking import is_secret_object
from legionpy_sandbox import wire
from legionpy_sandbox.wire import Carrier, Handle, Member, Record, Tracked, WireError

_UNKNOWN = 1  # the ref of a record that nobody keeps, and whose fields aren't the whole of it


class Offered(Protocol):
    """The tools on offer, and by key those of their classes that cross as data."""

    @property
    def tools(self) -> Sequence[DefinedTool]: ...
    @property
    def classes(self) -> Mapping[str, type]: ...


class _DeadHandle(LookupError):
    pass


class Crossing:
    """Holds the host's objects that one sandbox has been given."""

    def __init__(self, most_bytes: int = 0) -> None:
        """`most_bytes` of records are remembered, beyond those that the journal has."""
        self.originals = Originals(most_bytes)
        self.contexts = Contexts()
        self._lock = threading.Lock()
        self._objects: dict[str, object] = {}
        self._handles: dict[int, Handle] = {}  # by id(), which is safe while _objects holds them
        self._classes: dict[str, type | None] = {}  # of records and enums that no tool offers

    @property
    def holds_objects(self) -> bool:
        """Whether it has what the journal can't bring back."""
        return bool(self._objects or self._classes or self.originals.has_batches)

    def encode(
        self,
        value: Any,
        offering: Offered,
        operation: Operation | None = None,
        parcel: Parcel | None = None,
    ) -> bytes:
        """Raises TypeError for a value that can't cross. Its records go on the `parcel`."""
        converters: dict[type, Callable[[Any], Any]] = {}

        def convert(item: Any) -> Any:
            kind = type(item)
            if kind not in converters:
                converters[kind] = self._converter(item, offering, operation, parcel)
            return converters[kind](item)

        try:
            return wire.encode(value, convert)
        except WireError as error:
            raise TypeError(str(error)) from None

    def encode_inputs(self, inputs: dict[str, Any], offering: Offered) -> tuple[bytes, bytes]:
        """Gives them with their origins. They are copies, except for an ORM's rows."""
        parcel = self.originals.parcel()
        data = self.encode(inputs, offering, None, parcel)
        return data, self.originals.seal(parcel, self.originals.lend(parcel), [], data, b"")

    def _converter(
        self, item: Any, offering: Offered, operation: Operation | None, parcel: Parcel | None
    ) -> Callable[[Any], Any]:
        cls = type(item)
        if is_secret_object(item):
            return lambda _: MASKED
        if cls is PlainRecord:
            return dict
        tools = [operation.tool] if operation else list(offering.tools)
        key, kind = _classify(cls, tools)
        if key and kind == "handle":
            # A library's own kind of dict, such as HTTP headers, is of more use as a dict.
            is_data = isinstance(item, Mapping) and tools[0].surface.home.is_library and operation
            return _as_dict if is_data else partial(self._handle, key)
        if kind in ("record", "enum"):
            # Another tool's methods would get around the rules of this one.
            is_guarded = kind == "record" and operation and operation.tool.surface.is_guarded
            if key is None and not is_guarded:
                key = _classify(cls, offering.tools)[0]
            name = key or f"{cls.__module__}:{cls.__qualname__}"
            if key is None and kind == "enum":
                name = f"{','.join(enum_traits(cls))}|{name}"
            if key is None or offering.classes.get(key) is not cls:
                self._classes[name] = self._classes.get(name) or cls
                if parcel:
                    parcel.classes.append(name)
            if kind == "enum":
                return lambda member: Member(name, member.name or "", records.enum_value(member))
            return partial(_row if records.is_named_tuple(cls) else _record, name, parcel)
        for kinds, copy in COPIES:
            if isinstance(item, kinds):
                return copy
        if isinstance(item, Mapping) and item is not os.environ:
            return _as_dict
        if is_plain_iterator(item):
            return drain
        if cls.__module__ in AS_TEXT and not isinstance(item, BaseException):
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
            f"be listed: tool({operation.tool.name}, handles=[{cls.__name__}]). That offers all "
            "its public methods, or under rules such as only=[...] the ones that they list."
        )

    def _handle(self, key: str, item: object) -> Handle:
        with self._lock:
            if (handle := self._handles.get(id(item))) is None:
                handle = self._handles[id(item)] = Handle(key, os.urandom(12).hex())
                self._objects[handle.id] = item
        return handle

    def decode(self, data: bytes, offering: Offered) -> Any:
        """For the caller, who gets copies. Raises as `receive` does."""
        return self.receive(data, offering, copies=True)[0]

    def receive(
        self, data: bytes, offering: Offered, *, copies: bool = False, trusted: bool = False
    ) -> tuple[Any, Arrivals | None]:
        """Raises LookupError for a dead handle, and ValueError for a bad record or no value."""
        if data[:1] != wire.TAGGED:
            return wire.decode(data), None

        def as_sent(value: Any) -> Any:
            return wire.decode(self.encode(value, offering))

        arrivals = Arrivals(self.originals, as_sent, copies=copies, trusted=trusted)
        try:
            return wire.decode(data, partial(self._revive, offering, arrivals)), arrivals
        except WireError as error:
            if isinstance(error.__cause__, _DeadHandle | BadRecord):
                raise error.__cause__ from None
            raise

    def _revive(self, offering: Offered, arrivals: Arrivals, carrier: Carrier) -> Any:
        if isinstance(carrier, Handle):
            if carrier.id not in self._objects:
                raise _DeadHandle(
                    f"This {carrier.key[:100]} no longer exists: it lived in a process that has "
                    "ended. Nothing was done. Get a new one from the tool."
                )
            return self._objects[carrier.id]
        cls = offering.classes.get(carrier.key) or self._unoffered_class(carrier.key)
        arrivals.has_strangers |= cls is None
        if isinstance(carrier, Member):
            return _member(cls, carrier)
        if cls is None or records.kind_of(cls) != "record":
            return _record_as_data(carrier)
        return arrivals.revive(cls, carrier)

    def _unoffered_class(self, key: str) -> type | None:
        """One that this conversation was sent, by this process or an earlier one."""
        if key not in self._classes and ":" in key and self.originals.has_sent_class(key):
            module, _, path = key.rpartition("|")[2].partition(":")
            self._classes[key] = None
            with suppress(KeyError, AttributeError):
                found = reduce(getattr, path.split("."), sys.modules[module])
                self._classes[key] = found if isinstance(found, type) else None
        return self._classes.get(key)


def _classify(cls: type, tools: Iterable[DefinedTool]) -> tuple[str | None, str]:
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


def _record(key: str, parcel: Parcel | None, item: Any) -> Tracked:
    shape = layout(type(item))
    fields = shape.fields(item)
    extras = shape.extras(item, fields)
    ref = parcel.add(item, extras) if parcel else _UNKNOWN * bool(extras.keys() - fields.keys())
    return Tracked(key, fields, False, ref, shape.unset(item))


def _row(key: str, _: Parcel | None, item: Any) -> Record:
    return Record(key, dict(zip(item._fields, item, strict=True)), True)


def _as_dict(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Asks the mapping how it finds its keys, since many libraries have a class for headers."""
    plain = dict(mapping)

    def finds(spell: Callable[[str], str]) -> bool:
        others = (spell(key) for key in plain if isinstance(key, str))
        other = next((key for key in others if key not in plain), None)
        return other is not None and other in mapping

    if finds(str.swapcase):
        return wire.CaselessDict(plain, joins=finds(lambda key: key.replace("-", "_")))
    return plain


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
