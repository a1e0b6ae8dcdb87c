"""What the host remembers of the records that it has sent, so that it knows them on their return.

An object that the host's own code still holds is *shared*: it is kept, and comes back as itself.
Any other is let go, since nobody could tell it from a faithful copy.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

from msgspec import Struct, msgpack

from legionpy._tools.call.instances import is_lossy, layout
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import REFS_IN_BATCH, Changes
from legionpy_sandbox.wire.snapshot import MAX_WATCHED, Snapshot, View, is_changeable

# Each stored `origins`, with the value and the changes that went with it.
Recall = Callable[[], Iterable[tuple[bytes, bytes, bytes]]]
_LARGEST_EXTRA = 100_000


class Origins(Struct, omit_defaults=True):
    """What another process needs of a batch. It is stored, so fields may only be added."""

    batch: int
    classes: list[str] = []  # the keys of those that no tool offers
    shared: list[int] = []
    # By ref and name: hidden state in the wire format, or the name of the type that a field had,
    # or None for what can't or mustn't be stored.
    extras: dict[int, dict[str, Any]] = {}


class Held:
    """A shared record, or a container inside a shared object."""

    __slots__ = ("__weakref__", "identity", "ref", "snapshot", "value")

    def __init__(self, value: Any, identity: int) -> None:
        self.value = value
        self.identity = identity
        self.ref = identity  # of its latest sending
        self.snapshot: Snapshot | None = None  # as the worker last heard, while it is watched

    def view(self) -> View:
        value = self.value
        return {"": value} if is_changeable(value) else layout(type(value)).state(value)


class Batch:
    """The records of one outcome, or of one turn's inputs."""

    def __init__(self, origins: Origins, value: bytes, changes: bytes) -> None:
        self.origins = origins
        self.shared = frozenset(origins.shared)
        self.held: dict[int, Held] = {}
        self.extras: dict[int, dict[str, Any]] | None = None  # only where it was sent from
        self.size = len(value) + len(changes) + 500
        self._messages = value, changes

    @cached_property
    def sent(self) -> dict[int, wire.Tracked]:
        found = {}

        def note(carrier: wire.Carrier) -> wire.Carrier:
            if type(carrier) is wire.Tracked:
                found[carrier.ref] = carrier
            return carrier

        value, changes = self._messages
        for data in (value, changes and msgpack.decode(changes, type=Changes).values):
            if data:
                wire.decode(data, note)
        return found


class Parcel:
    """A batch while it is being encoded. Only `objects` may refer to its records."""

    def __init__(self, numbers: "count[int]") -> None:
        self.number = next(numbers)
        self.objects: dict[int, Any] = {}  # by id(), as are `refs`
        self.refs: dict[int, int] = {}
        self.extras: dict[int, tuple[type, dict[str, Any]]] = {}  # by ref
        self.classes: list[str] = []

    def add(self, record: Any, extras: dict[str, Any]) -> int:
        if (ref := self.refs.get(id(record))) is None:
            ref = self.refs[id(record)] = self.number * REFS_IN_BATCH + len(self.refs)
            self.objects[id(record)] = record
        if extras:
            self.extras[ref] = type(record), extras
        return ref


def _references(holder: Any, key: int) -> int:
    return sys.getrefcount(holder[key])


_ALONE = _references([object()], 0)


def other_references(holder: Any, key: int) -> int:
    """How many refer to `holder[key]`, besides `holder`."""
    return _references(holder, key) - _ALONE


class Originals:
    def __init__(self, most_bytes: int) -> None:
        self.recall: Recall = tuple
        self.lock = threading.RLock()
        self.watched: dict[int, Held] = {}  # by identity, oldest first
        self.by_id = weakref.WeakValueDictionary[int, Held]()
        self._numbers = count(int.from_bytes(os.urandom(4)) * 64 + 1)
        self._batches: dict[int, Batch] = {}
        self._room = most_bytes
        self._weight = 0

    @property
    def has_batches(self) -> bool:
        return any(batch.held or batch.extras for batch in self._batches.values())

    def parcel(self) -> Parcel:
        return Parcel(self._numbers)

    def new_identity(self) -> int:
        return next(self._numbers) * REFS_IN_BATCH

    def batch(self, ref: int) -> Batch | None:
        number = ref // REFS_IN_BATCH
        with self.lock:
            if number not in self._batches:
                for origins, value, changes in self._stored():
                    if origins.batch == number:
                        self._keep(Batch(origins, value, changes))
            return self._batches.get(number)

    def has_sent_class(self, key: str) -> bool:
        return any(key in origins.classes for origins, _, _ in self._stored())

    def _stored(self) -> Iterable[tuple[Origins, bytes, bytes]]:
        return ((msgpack.decode(data, type=Origins), *rest) for data, *rest in self.recall())  # type: ignore[misc]

    def sort_out(self, parcel: Parcel) -> tuple[dict[int, Held], list[int]]:
        """Lets go of what nobody else holds. Gives what is kept by ref, and the shared refs."""
        objects, before = parcel.objects, -1
        for at in objects.keys() - parcel.refs.keys():
            del objects[at]
        while len(objects) != before:  # letting go of a record frees those inside it
            before = len(objects)
            for at in list(objects):
                if not other_references(objects, at) and not layout(type(objects[at])).is_managed:
                    del objects[at]
        held, shared = {}, []
        for at in objects:
            ref = parcel.refs[at]
            held[ref] = self.hold(objects[at], ref)
            if other_references(objects, at) > 1:
                shared.append(ref)
        return held, shared

    def hold(self, value: Any, identity: int) -> Held:
        return self.by_id.setdefault(id(value), Held(value, identity))

    def watch(self, held: Held) -> int:
        """From now on, a change to it is sent to the worker. Returns its weight."""
        self.unwatch(held)
        held.snapshot = snapshot = Snapshot(held.view())
        while self.watched and self._weight + snapshot.weight > MAX_WATCHED:
            self.unwatch(next(iter(self.watched.values())))
        self.watched[held.identity] = held
        self._weight += snapshot.weight
        return snapshot.weight

    def unwatch(self, held: Held) -> None:
        if self.watched.pop(held.identity, None) and held.snapshot:
            self._weight -= held.snapshot.weight
        held.snapshot = None

    def seal(
        self, parcel: Parcel, held: dict[int, Held], shared: list[int], value: bytes, changes: bytes
    ) -> bytes:
        """Remembers the batch, and gives its `Origins` to be stored."""
        if not (parcel.refs or parcel.classes):
            return b""
        stored = {
            ref: {name: _stored_form(cls, name, item) for name, item in extras.items()}
            for ref, (cls, extras) in parcel.extras.items()
        }
        origins = Origins(parcel.number, parcel.classes, shared, stored)
        batch = Batch(origins, value, changes)
        batch.held = held
        batch.extras = {ref: extras for ref, (_, extras) in parcel.extras.items()}
        with self.lock:
            self._keep(batch)
        return msgpack.encode(origins)

    def _keep(self, batch: Batch) -> None:
        self._room -= batch.size
        while self._room < 0 and self._batches:
            self._room += self._batches.pop(next(iter(self._batches))).size
        self._batches[batch.origins.batch] = batch


def _stored_form(cls: type, name: str, value: Any) -> bytes | str | None:
    if layout(cls).is_secret(name, value):
        return None
    if name in layout(cls).shown:
        return type(value).__name__
    with suppress(wire.WireError, RecursionError):
        if not is_lossy(value) and len(data := wire.encode(value)) <= _LARGEST_EXTRA:
            return data
    return None
