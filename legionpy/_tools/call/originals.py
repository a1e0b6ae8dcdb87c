"""What the host remembers of the records that it has sent, so that it knows them on their return.

An object that the host's own code still holds is *shared*: it is kept, and comes back as itself.
Any other is let go, since nobody could tell it from a faithful copy.
"""

import copy
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress, count
from operator import call, ne
from typing import Any

from msgspec import Struct, msgpack

from legionpy._tools.call.instances import is_lossy
from legionpy._tools.call.layouts import layout
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import REFS_IN_BATCH, Changes
from legionpy_sandbox.wire.snapshot import MAX_WATCHED, Snapshot, View, is_changeable

# Each stored `origins`, with the value and the changes that went with it.
Recall = Callable[[], Iterable[tuple[bytes, bytes, bytes]]]
_LARGEST_EXTRA = 100_000
_BY_ITS_ORIGINAL = 2  # references: its `value` and its `view`


class Origins(Struct, omit_defaults=True):
    """What another process needs of a batch. It is stored, so fields may only be added."""

    batch: int
    classes: list[str] = []  # the keys of those that no tool offers
    shared: list[int] = []
    # By ref and name: hidden state in the wire format, or the name of the type that a field had,
    # or None for what can't or mustn't be stored.
    extras: dict[int, dict[str, Any]] = {}


class Original:
    """A shared record, or a container inside a shared object."""

    __slots__ = ("__weakref__", "identity", "is_withheld", "ref", "snapshot", "value", "view")

    def __init__(self, value: Any, identity: int) -> None:
        self.value = value
        self.identity = identity
        self.ref = identity  # of its latest sending
        self.snapshot: Snapshot | None = None  # as the worker last heard, while it is watched
        self.is_withheld = False  # by a hook, until it is a result that the hooks let through
        self.view: Callable[[], View] = (
            {"": value}.copy if is_changeable(value) else partial(layout(type(value)).state, value)
        )


class Batch:
    """The records of one outcome, or of one turn's inputs."""

    def __init__(self, origins: Origins, value: bytes, changes: bytes) -> None:
        self.origins = origins
        self.shared = frozenset(origins.shared)
        self.held: dict[int, Original] = {}
        self.extras: dict[int, dict[str, Any]] | None = None  # only where it was sent from
        self.is_lent = False  # inputs, which no snippet's edit may reach
        self.size = len(value) + len(changes) + 500
        self._messages = value, changes

    def keeps_back(self, ref: int, name: str) -> bool:
        """Whether a record has something under this name that can't or mustn't be stored."""
        return self.origins.extras.get(ref, {}).get(name, "") is None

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
        self.unstored: set[tuple[int, str]] = set()  # the extras that hold a credential
        self.is_lent = False

    def add(self, record: Any, extras: dict[str, Any]) -> int:
        if (ref := self.refs.get(id(record))) is None:
            ref = self.refs[id(record)] = self.number * REFS_IN_BATCH + len(self.refs)
            self.objects[id(record)] = record
        if extras:
            self.extras[ref] = type(record), extras
        return ref

    def hide(self, record: Any, name: str) -> None:
        """Keeps a field that the snippet won't see whole, and out of the store too."""
        ref = self.refs[id(record)]
        self.extras.setdefault(ref, (type(record), {}))[1][name] = getattr(record, name)
        self.unstored.add((ref, name))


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
        self.watched: dict[int, Original] = {}  # by identity, oldest first
        # In the same order, so that the check after each call runs in C.
        self._views: dict[int, Callable[[], View]] = {}
        self._heard: dict[int, object] = {}
        self._with_containers: dict[int, Original] = {}
        self.by_id = weakref.WeakValueDictionary[int, Original]()
        self._numbers = count(int.from_bytes(os.urandom(4)) * 64 + 1)
        self._batches: dict[int, Batch] = {}
        self._room = most_bytes
        self._weight = 0
        self.has_rows = False  # of an ORM

    @property
    def has_batches(self) -> bool:
        return any(batch.held or batch.extras for batch in self._batches.values())

    def inherit(self, source: "Originals") -> None:
        """For a fork. A record that is a snippet's own is not shared: each side has its copy."""
        with source.lock:
            for batch in source._batches.values():  # noqa: SLF001
                self._keep(twin := copy.copy(batch))
                twin.held = {}
                for ref, theirs in batch.held.items():
                    if ref in batch.shared or batch.is_lent:
                        held = twin.held[ref] = self.hold(theirs.value, theirs.identity)
                        held.ref, held.is_withheld = theirs.ref, theirs.is_withheld
                        if theirs.snapshot:
                            self.watch(held)
        self.doubt()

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

    def as_last_sent(self, held: Original) -> wire.Tracked | None:
        batch = self._batches.get(held.ref // REFS_IN_BATCH)
        return batch.sent.get(held.ref) if batch else None

    def has_sent_class(self, key: str) -> bool:
        return any(key in origins.classes for origins, _, _ in self._stored())

    def _stored(self) -> Iterable[tuple[Origins, bytes, bytes]]:
        return ((msgpack.decode(data, type=Origins), *rest) for data, *rest in self.recall())  # type: ignore[misc]

    def lend(self, parcel: Parcel) -> dict[int, Original]:
        """Keeps only the records that can't be copied."""
        parcel.is_lent = True
        managed = (each for each in parcel.objects.values() if layout(type(each)).is_managed)
        return {(ref := parcel.refs[id(each)]): self.hold(each, ref) for each in managed}

    def sort_out(self, parcel: Parcel, made: int = 0) -> tuple[dict[int, Original], list[int]]:
        """Lets go of what nobody else holds. Gives what is kept by ref, and the shared refs.

        `made` is the id() of a record that the snippet has just made, and so is its own.
        """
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
            # An ORM's session refers to its rows weakly, and goes on using them all the same.
            is_managed = layout(type(objects[at])).is_managed
            self.has_rows |= is_managed
            if at != made and (is_managed or other_references(objects, at) > _BY_ITS_ORIGINAL):
                shared.append(ref)
        return held, shared

    def hold(self, value: Any, identity: int) -> Original:
        return self.by_id.get(id(value)) or self.by_id.setdefault(
            id(value), Original(value, identity)
        )

    def outdated(self) -> list[Original]:
        """The watched objects that have changed since the worker heard of them."""
        try:
            differ = map(ne, self._heard.values(), map(call, self._views.values()))
            found = list(compress(self.watched.values(), differ))
        except Exception:  # such as an array that has taken a number's place
            return [each for each in self.watched.values() if self.is_outdated(each)]
        loose = (
            each
            for each in self._with_containers.values()
            if each.snapshot and not each.snapshot.has_same_containers(each.view())
        )
        return list(dict.fromkeys([*found, *loose]))

    def is_outdated(self, held: Original) -> bool:
        is_heard = self._heard.get(held.identity) is not None
        return not (is_heard and held.snapshot and held.snapshot.matches(held.view()))

    def doubt(self) -> None:
        """After a rollback, the worker has forgotten some of what it heard."""
        with self.lock:
            self._heard = dict.fromkeys(self._heard)

    def watch(self, held: Original) -> int:
        """From now on, a change to it is sent to the worker. Returns its weight."""
        self.unwatch(held)
        held.snapshot = snapshot = Snapshot(held.view())
        while self.watched and self._weight + snapshot.weight > MAX_WATCHED:
            self.unwatch(next(iter(self.watched.values())))
        self.watched[held.identity] = held
        self._views[held.identity], self._heard[held.identity] = held.view, snapshot.values
        if snapshot.places:
            self._with_containers[held.identity] = held
        self._weight += snapshot.weight
        return snapshot.weight

    def unwatch(self, held: Original) -> None:
        if self.watched.pop(held.identity, None) and held.snapshot:
            self._weight -= held.snapshot.weight
            for index in (self._views, self._heard, self._with_containers):
                index.pop(held.identity, None)
        held.snapshot = None

    def seal(
        self,
        parcel: Parcel,
        held: dict[int, Original],
        shared: list[int],
        value: bytes,
        changes: bytes,
    ) -> bytes:
        """Remembers the batch, and gives its `Origins` to be stored."""
        if not (parcel.refs or parcel.classes):
            return b""
        stored = {
            ref: {name: _stored_form(cls, name, item) for name, item in extras.items()}
            for ref, (cls, extras) in parcel.extras.items()
        }
        for ref, name in parcel.unstored:
            stored[ref][name] = None
        origins = Origins(parcel.number, parcel.classes, shared, stored)
        batch = Batch(origins, value, changes)
        batch.held, batch.is_lent = held, parcel.is_lent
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
    if layout(cls).is_secret(name, value) or layout(cls).is_excluded(name, value):
        return None
    if name in layout(cls).shown:
        return type(value).__name__
    with suppress(wire.WireError, RecursionError):
        if not is_lossy(value) and len(data := wire.encode(value)) <= _LARGEST_EXTRA:
            return data
    return None
