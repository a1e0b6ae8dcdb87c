"""The host's objects as values on the wire, and back."""

import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

from legionpy._tools.call import queries
from legionpy._tools.call.arrivals import Arrivals
from legionpy._tools.call.contexts import Contexts
from legionpy._tools.call.files import revive_path
from legionpy._tools.call.handles import PLACED, Handles
from legionpy._tools.call.instances import BadRecord
from legionpy._tools.call.iteration import Rest
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.originals import Originals, Parcel
from legionpy._tools.call.sending import Offered, Sender
from legionpy._tools.call.streams import Streams
from legionpy._tools.define import records
from legionpy._tools.define.provenance import imported_by
from legionpy_sandbox import wire
from legionpy_sandbox.folder import FILE_KEY
from legionpy_sandbox.wire import Carrier, Handle, Member, Record, WireError, special


class _DeadHandle(LookupError):
    pass


class Crossing:
    """Holds the host's objects that one sandbox has been given."""

    def __init__(self, most_bytes: int = 0) -> None:
        """`most_bytes` of records are remembered, beyond those that the journal has."""
        self.originals = Originals(most_bytes)
        self.contexts = Contexts()
        self.handles = Handles()
        self.streams = Streams()

    @property
    def holds_objects(self) -> bool:
        """Whether it has what the journal can't bring back."""
        return bool(self.handles.objects or self.handles.classes or self.originals.has_batches)

    @property
    def holds_live_objects(self) -> bool:
        """Such as a connection, a cursor or an ORM's row, which may be tied to a thread."""
        return bool(self.handles.objects or self.streams.open or self.originals.has_rows)

    def inherit(self, source: "Crossing") -> None:
        """For a fork. An iterator stays behind, since each side would take the other's items."""
        self.handles.classes |= source.handles.classes
        for item in list(source.handles.objects.values()):
            if not isinstance(item, Rest | Iterator | AsyncIterator):
                self.handles.inherit(item, source.handles)
        self.originals.inherit(source.originals)

    def encode(
        self,
        value: Any,
        offering: Offered,
        operation: Operation | None = None,
        parcel: Parcel | None = None,
    ) -> bytes:
        """Raises TypeError for a value that can't cross. Its records go on the `parcel`."""
        sender: Sender | None = None

        def convert(item: Any) -> Any:
            nonlocal sender  # most messages are plain data, and need none
            sender = sender or Sender(self.handles, offering, operation, parcel)
            return sender.convert(item)

        try:
            return wire.encode(value, convert)
        except WireError as error:
            raise TypeError(str(error)) from None

    def encode_inputs(self, inputs: dict[str, Any], offering: Offered) -> tuple[bytes, bytes]:
        """Gives them with their origins. They are copies, except for an ORM's rows."""
        parcel = self.originals.parcel()
        data = self.encode(inputs, offering, None, parcel)
        return data, self.originals.seal(parcel, self.originals.lend(parcel), [], data, b"")

    def decode(self, data: bytes, offering: Offered) -> Any:
        """For the caller, who gets copies. Raises as `receive` does."""
        return self.receive(data, offering)[0]

    def receive(
        self,
        data: bytes,
        offering: Offered,
        receiver: str | None = None,
        context: Mapping[str, Any] | None = None,
        *,
        trusted: bool = False,
    ) -> tuple[Any, Arrivals | None]:
        """The arguments of a call of `receiver`, or without one a value for the caller.

        Raises LookupError for a dead handle, and ValueError for a bad record or no value.
        """
        if data[:1] != wire.TAGGED:
            return wire.decode(data), None

        def as_sent(value: Any) -> Any:
            return wire.decode(self.encode(value, offering))

        holders = partial(_holders, offering, context or {})
        arrivals = Arrivals(self.originals, as_sent, holders, copies=not receiver, trusted=trusted)
        try:
            return wire.decode(data, partial(self._revive, offering, arrivals, receiver)), arrivals
        except WireError as error:
            if isinstance(error.__cause__, _DeadHandle | BadRecord):
                raise error.__cause__ from None
            raise

    def _revive(
        self, offering: Offered, arrivals: Arrivals, receiver: str | None, carrier: Carrier
    ) -> Any:
        if isinstance(carrier, Handle):
            found = self._object(offering, carrier)
            if receiver and callable(found):
                path = carrier.id.removeprefix(PLACED) if carrier.id.startswith(PLACED) else ""
                arrivals.callables.append((found, path))
            return found
        if isinstance(carrier, Member) and carrier.key == special.SPECIAL:
            return self._special(offering, arrivals, receiver, carrier)
        if isinstance(carrier, Member) and carrier.key == FILE_KEY:
            return revive_path(carrier)
        cls = self._class(offering, carrier.key)
        arrivals.has_strangers |= cls is None
        if isinstance(carrier, Member):
            return _member(cls, carrier)
        if cls is not None and records.kind_of(cls) == "record":
            return arrivals.revive(cls, carrier)
        row = queries.row_from(carrier) if receiver else None
        return _record_as_data(carrier) if row is None else row

    def _object(self, offering: Offered, handle: Handle) -> Any:
        if handle.id not in self.handles.objects and handle.id.startswith(PLACED):
            path = handle.id.removeprefix(PLACED)
            with suppress(BadRecord):
                found = offering.passable("object", path, path)
                return self.handles.objects[self.handles.add(handle.key, found, path).id]
        if handle.id not in self.handles.objects:
            raise _DeadHandle(
                f"This {handle.key[:100]} no longer exists: it lived in a process that has "
                "ended, or in another branch. Nothing was done. Get a new one from the tool."
            )
        return self.handles.objects[handle.id]

    def _special(
        self, offering: Offered, arrivals: Arrivals, receiver: str | None, carrier: Member
    ) -> Any:
        kind, value = carrier.name, carrier.value
        if kind == special.ELLIPSIS:
            return ...
        if kind == special.SAME and receiver:
            arrivals.has_repeats = True
            return carrier
        if kind == special.SLICE and type(value) is list:
            return slice(*value)
        if kind == special.BAG and type(value) is dict:
            return SimpleNamespace(**value)
        if kind == special.STREAM and type(value) is list:
            arrivals.streams.append(value[0])
            return (self.streams if receiver else Streams()).receive(*value)
        if kind not in (special.FUNCTION, special.CLASS) or type(value) is not str:
            return value
        if kind == special.CLASS and value in special.STANDARD_CLASSES:
            return special.STANDARD_CLASSES[value]
        passed = offering.passable(kind, value, receiver or value)
        self.handles.passed[id(passed)] = value, passed
        return passed

    def _class(self, offering: Offered, key: str) -> type | None:
        """One that a tool offers, or that this conversation was sent, by any process."""
        known = self.handles.classes
        if cls := known.get(key) or offering.class_at(key):
            return cls
        if key not in known and ":" in key and self.originals.has_sent_class(key):
            module, _, path = key.rpartition("|")[2].partition(":")
            known[key] = None
            for name in (module, module.partition(".")[2]):  # a tool's name may come first
                with suppress(KeyError, AttributeError):
                    found = reduce(getattr, path.split("."), sys.modules[name])
                    known[key] = known[key] or (found if isinstance(found, type) else None)
        return known.get(key)


def _holders(offering: Offered, context: Mapping[str, Any]) -> Iterator[Any]:
    """Whatever the tools keep or are given, among which may be an ORM's session."""
    yield from context.values()
    for tool in offering.tools:
        yield from tool.surface.bound_values
        modules = map(sys.modules.get, imported_by(tool.surface.home.module))
        for owner in (tool.target, getattr(tool.target, "__self__", None), *modules):
            yield from list(getattr(owner, "__dict__", {}).values())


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
