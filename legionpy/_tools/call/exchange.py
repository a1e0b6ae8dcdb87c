"""The values of one tool call: its arguments in, and its result and what it changed out."""

from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet
from typing import Any

from msgspec import msgpack

from legionpy._tools.call.arrivals import Arrival, Arrivals
from legionpy._tools.call.contract import SELF
from legionpy._tools.call.credentials import Sieve, Veil, texts_in
from legionpy._tools.call.crossing import Crossing
from legionpy._tools.call.imprint import Imprint
from legionpy._tools.call.instances import FLAT, BadRecord
from legionpy._tools.call.layouts import layout
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.originals import Original, Parcel, other_references
from legionpy._tools.call.sending import Offered, Sender
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Changes, Failure
from legionpy_sandbox.wire.snapshot import MAX_WATCHED, Snapshot, View, is_changeable
from legionpy_sandbox.wire.special import EXITS


class NotCarriedBack(Exception):
    """What a call changed did not end up where it would in Python."""


class Exchange:
    """Who else holds an object is told by counting references, so this class lets go with care."""

    arrivals: Arrivals | None = None
    positional: int | None = None  # how many arguments came by position; None for a JSON call
    withheld: frozenset[str] = frozenset()  # arguments that a hook changed
    _received = b""
    _arguments: dict[str, Any] | None = None
    _places: tuple[View, Imprint] | None = None
    _given: list[tuple[Arrival, Snapshot, int]] | None = None

    _streams: list[int] = []  # noqa: RUF012 (replaced, never changed)

    def __init__(
        self, crossing: Crossing, offering: Offered, context: Mapping[str, Any] | None
    ) -> None:
        self._crossing = crossing
        self._offering = offering
        self._context = context

    def decode(self, data: bytes, receiver: str, *, trusted: bool = False) -> Any:
        self._received = data
        value, self.arrivals = self._crossing.receive(
            data, self._offering, receiver, self._context, trusted=trusted
        )
        if self.arrivals:
            self._streams = self.arrivals.streams
            return _with_repeats(*value) if self.arrivals.has_repeats else value
        return value

    def holds_originals(self) -> bool:
        return bool(self.arrivals and any(each.held for each in self.arrivals.by_id.values()))

    def begin(self, operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
        """Gives the arguments for the tool, and notes how they are before it runs."""
        if operation.member in EXITS:
            return self._leaving(arguments)
        if FLAT.issuperset(map(type, arguments.values())):
            return arguments
        for item, path in self.arrivals.callables if self.arrivals else ():
            if not (operation.takes_instance and item is arguments[SELF]):
                self._offering.require_passable(item, path)  # no gate sees the tool call it
        if self.arrivals and self.arrivals.by_id:
            self._put_originals(operation, arguments, self.arrivals)
        if self.positional is not None and not operation.is_passive:
            view = operation.places(self.positional, arguments, self.withheld)
            if view := {place: value for place, value in view.items() if type(value) not in FLAT}:
                self._places = view, Imprint(view)
        self._arguments = arguments
        if self.arrivals and self.arrivals.by_id:
            self._note_records(self.arrivals)
        return arguments

    def _leaving(self, arguments: dict[str, Any]) -> dict[str, Any]:
        contexts = self._crossing.contexts
        contexts.leave(arguments[SELF])
        flat = [item for each in arguments.values() for item in _listed(each)]
        told = next((each for each in flat if type(each) is dict), None)
        return {
            SELF: arguments[SELF],
            "error": told and contexts.error(told, self._offering.class_at),
        }

    def _put_originals(
        self, operation: Operation, arguments: dict[str, Any], arrivals: Arrivals
    ) -> None:
        """A snippet's edits reach the host's own object only here, in a call that was admitted.

        Under rules they never do, or `order.status = "refunded"` would get around the rules.
        """
        edited = [each for each in arrivals.by_id.values() if each.edits and each.held]
        if any(each.held and each.held.is_withheld for each in edited):
            raise BadRecord(
                "It was not run: a record that you changed is out of date. Get it again."
            )
        if operation.read_only or any(tool.surface.is_guarded for tool in self._offering.tools):
            for arrival in edited:
                if layout(type(arrival.value)).is_managed:
                    raise BadRecord(
                        f"It was not run: this {type(arrival.value).__name__} can't be changed "
                        "by assigning to it here. Use its methods or the tool's functions."
                    )
            return
        swaps: dict[int, Any] = {}
        for arrival in edited:  # innermost first
            assert arrival.held
            draft, original = arrival.value, arrival.held.value
            for name, value in arrival.edits.items():
                # A class that validates assignments is about to, so it gets the value as written.
                shape = layout(type(draft))
                value = value if shape.checks_assignment else shape.assigned(draft, name)
                setattr(original, name, _swapped(value, swaps))
            swaps[id(draft)] = original
        arguments.update(_swapped(arguments, swaps) if swaps else {})
        for arrival in edited:
            arrival.value = swaps[id(arrival.value)]

    def _note_records(self, arrivals: Arrivals) -> None:
        given = list(arrivals.by_id.values())
        snapshots = [Snapshot(layout(type(each.value)).state(each.value)) for each in given]
        for arrival in given:
            arrival.edits = dict.fromkeys(arrival.edits)
        self._given = list(zip(given, snapshots, map(_references, given), strict=True))
        self.arrivals = None

    def failure(self, operation: Operation, error: Exception) -> Failure:
        failure = operation.failure(error, self._context)
        sender = Sender(self._crossing.handles, self._offering, operation, None)
        failure.attributes = sender.carried_by(error, failure.attributes)
        return failure

    def withhold(self) -> None:
        """What a call changed must not follow with a later one, when a hook has kept it back."""
        originals = self._crossing.originals
        with originals.lock:
            for held in originals.outdated():
                originals.unwatch(held)
                held.is_withheld = True

    def end(self, operation: Operation, result: list[Any]) -> tuple[bytes, bytes, bytes]:
        """Gives the value, the changes and their origins. Takes the result out of its list.

        The list is empty if there is no result to send.
        """
        crossing, originals = self._crossing, self._crossing.originals
        may_have_changed = originals.watched and not operation.read_only
        veil = Veil.of(operation) if operation.tool.surface.home.is_library else None
        if not (self._given or self._places or may_have_changed or crossing.streams.open) and (
            not result or type(result[0]) in FLAT
        ):
            value = crossing.encode(result[0], self._offering) if result else b""
            return veil.over(value) if veil else value, b"", b""
        parcel, changes = originals.parcel(), Changes()
        with originals.lock:
            changed = self._changed_records(operation, parcel, changes)
            arguments = self._changed_arguments(changes)
            stale = self._outdated() if may_have_changed else []
        self._arguments = self._places = self._given = self.arrivals = None
        value = crossing.encode(result[0], self._offering, operation, parcel) if result else b""
        if veil:
            value = veil.over(value)
            _hide(parcel, veil.fields)
        made = id(result[0]) if result and operation.kind == "constructor" else 0
        with originals.lock:
            for at in parcel.refs:
                if held := originals.by_id.get(at):
                    held.is_withheld = False
            if result and operation.reads_attribute and is_changeable(result[0]):
                stale += self._attribute(result, changes)
            elif result and operation.reads_attribute and self._is_copied_container(result[0]):
                changes.attribute = originals.new_identity()  # so that an edit to it is noticed
            result.clear()
            self._encode_changes(operation, parcel, changes, changed, arguments, stale)
            del changed, arguments
            if changes.values:
                self._keep_credentials(operation, parcel, changes, value)
            changes.streams = crossing.streams.changes(self._streams)
            kept, shared = originals.sort_out(parcel, made if operation.is_passive else 0)
            self._keep_current(parcel, changes, kept, shared)
            data = msgpack.encode(changes) if changes != _NOTHING else b""
            return value, data, originals.seal(parcel, kept, shared, value, data)

    def _outdated(self) -> list[Original]:
        originals = self._crossing.originals
        found = originals.outdated()
        # A commit expires every row of its session, and each would take a query to read again.
        expired = [each for each in found if _is_expired(each)]
        for held in expired[:-_MOST_RELOADED]:
            originals.unwatch(held)
        return [each for each in found if each.snapshot]

    def _changed_records(self, operation: Operation, parcel: Parcel, changes: Changes) -> list[Any]:
        """The records among the arguments that the worker has to hear of again."""
        changed = []
        self._slots: dict[int, tuple[int, Any]] = {}  # by id(), with the moves of its containers
        for arrival, before, references in self._given or ():
            now = _references(arrival)
            value, held = arrival.value, arrival.held
            view = layout(type(value)).state(value)
            is_changed = not before.matches(view)
            is_stand_in = arrival.is_shared and not (held and held.value is value)
            if is_stand_in and not (held and now < references):  # that is, unless it took its place
                if is_changed:
                    raise NotCarriedBack(_on_a_copy(type(value).__name__, has_original=bool(held)))
                if not operation.read_only:
                    changes.drafts.append(arrival.slot)
            elif is_changed or arrival.edits or now > references or self._is_stale(arrival):
                changed.append(value)
            if not is_stand_in or (changed and changed[-1] is value):
                parcel.objects[id(value)] = value
                self._slots[id(value)] = (
                    arrival.slot,
                    before.moves(view) if is_changed or arrival.edits else None,
                )
        return changed

    def _is_stale(self, arrival: Arrival) -> bool:
        """Whether the snippet's view may be old, as it is after a rollback."""
        held, sent = arrival.held, arrival.sent
        if not (held and sent):
            return False
        return held.ref != sent.ref or self._crossing.originals.is_outdated(held)

    def _changed_arguments(self, changes: Changes) -> View:
        if self._places is None:
            return {}
        view, before = self._places
        if view := {place: view[place] for place in before.changed(view)}:
            changes.moves[0] = before.moves(view)
        return view

    def _is_copied_container(self, value: Any) -> bool:
        is_container = isinstance(value, MutableMapping | MutableSequence | MutableSet)
        return is_container and not self._crossing.handles.of(value)

    def _attribute(self, result: list[Any], changes: Changes) -> list[Original]:
        """Watches a container that an object goes on using. Gives it if the worker's is old."""
        if not other_references(result, 0):
            return []
        originals = self._crossing.originals
        held = originals.hold(result[0], originals.new_identity())
        changes.attribute = held.identity
        if held.snapshot:
            return [held] if originals.is_outdated(held) else []
        originals.watch(held)
        return []

    def _encode_changes(
        self,
        operation: Operation,
        parcel: Parcel,
        changes: Changes,
        changed: list[Any],
        arguments: View,
        stale: list[Original],
    ) -> None:
        attributes = {}
        for held in stale:
            if not is_changeable(held.value):
                changed.append(held.value)
            elif held.snapshot:
                attributes[held.identity] = held.value
                changes.moves[held.identity] = held.snapshot.moves(held.view())
                self._crossing.originals.watch(held)
        known = self._crossing.originals.by_id
        readable = [
            each
            for at, each in {id(each): each for each in changed}.items()
            if not (at in known and known[at].is_withheld) and _can_be_read(each)
        ]
        if readable or arguments or attributes:
            values = [readable, arguments, attributes]
            try:
                changes.values = self._crossing.encode(values, self._offering, operation, parcel)
            except TypeError as error:
                for held in stale:
                    self._crossing.originals.unwatch(held)
                raise NotCarriedBack(f"what it changed can't be sent back. {error}") from None

    def _keep_credentials(
        self, operation: Operation, parcel: Parcel, changes: Changes, result: bytes
    ) -> None:
        values: Any = wire.decode(changes.values)
        changed, arguments, attributes = values
        if attributes and any(tool.surface.home.is_library for tool in self._offering.tools):
            attributes = Veil([], by_name=True).cover(attributes)
            changes.values = wire.encode([changed, arguments, attributes])
        if not (new := texts_in([changed, arguments])):
            return
        originals = self._crossing.originals
        new -= texts_in(wire.decode(data) for data in (self._received, result) if data)
        held = filter(None, map(originals.by_id.get, parcel.refs))
        new -= texts_in(map(originals.as_last_sent, held))
        sieve = Sieve(operation, new)
        sifted = sieve.sift([changed, arguments]) if new else None
        if sifted is None or (sifted[0] is changed and sifted[1] is arguments):
            return
        changes.values = wire.encode([*sifted, attributes])
        for moves in changes.moves.values() if sieve.has_shifted else ():
            moves[:] = [move for move in moves if len(move[0]) == 1]
        _hide(parcel, sieve.fields)

    def _keep_current(
        self, parcel: Parcel, changes: Changes, kept: dict[int, Original], shared: list[int]
    ) -> None:
        room = MAX_WATCHED
        for ref in shared:
            held = kept[ref]
            if room > 0 or held.snapshot or id(held.value) in self._slots:
                if held.snapshot and not held.snapshot.matches(held.view()):
                    changes.moves[ref] = held.snapshot.moves(held.view())
                changes.shared[ref], held.ref = held.identity, ref
                room -= self._crossing.originals.watch(held) + 1
        for ref in kept.keys() - shared:
            self._crossing.originals.unwatch(kept[ref])
        for at, (slot, moves) in self._slots.items():
            if slot and at in parcel.refs:
                changes.slots[parcel.refs[at]] = slot
                if moves is not None:
                    changes.moves[parcel.refs[at]] = moves


_NOTHING = Changes()
_MOST_RELOADED = 20


def _hide(parcel: Parcel, fields: list[tuple[Any, str]]) -> None:
    objects = {ref: parcel.objects[at] for at, ref in parcel.refs.items()} if fields else {}
    for record, name in fields:
        if type(record) is wire.Tracked:
            parcel.hide(objects[record.ref], name)


def _is_expired(held: Original) -> bool:
    is_row = not is_changeable(held.value) and layout(type(held.value)).is_managed
    return is_row and not held.view().keys() >= {*layout(type(held.value)).shown}


def _references(arrival: Arrival) -> int:
    """To the original if there is one: fewer after a call mean that the tool has replaced it."""
    return other_references([arrival.held.value if arrival.held else arrival.value], 0)


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _can_be_read(record: Any) -> bool:
    try:
        layout(type(record)).fields(record)
    except Exception:  # such as an ORM's row once its session has closed
        return False
    return True


def _swapped(value: Any, swaps: dict[int, Any]) -> Any:
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_swapped(item, swaps) for item in value)
    if type(value) is dict:
        return {key: _swapped(item, swaps) for key, item in value.items()}
    return swaps.get(id(value), value)


def _on_a_copy(title: str, *, has_original: bool) -> str:
    why = "you had assigned to it" if has_original else "it came from a process that has ended"
    return (
        f"on a copy of the {title}, because {why}. The tool's own {title} may be unchanged: get "
        "it again and look, before you repeat anything."
    )


def _with_repeats(args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    places: dict[Any, Any] = dict(enumerate(args)) | kwargs

    def meant(value: Any) -> Any:
        return places[value.value] if type(value) is wire.Member else value

    return [list(map(meant, args)), {name: meant(value) for name, value in kwargs.items()}]
