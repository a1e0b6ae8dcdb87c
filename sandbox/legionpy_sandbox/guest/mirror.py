"""Keeps the snippet's records and containers level with the host's objects that they stand for."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.msgpack import Decoder

from legionpy_sandbox import wire
from legionpy_sandbox.guest import streams
from legionpy_sandbox.guest.namespace import hinted
from legionpy_sandbox.guest.records import Fields, origin_of, set_origin
from legionpy_sandbox.wire.protocol import REFS_IN_BATCH, Changes, Outcome
from legionpy_sandbox.wire.snapshot import MAX_WATCHED, Moves, Snapshot, View, graft, is_changeable

_read_changes = Decoder(Changes).decode
_OVERTAKEN = 4096 * REFS_IN_BATCH  # calls overlap, so an older state can come after a newer one

_HOW_TO_CHANGE = (
    "To change that, call a method or function of the tool. To work on a copy, make one first: "
    "list(x), dict(x) or copy.deepcopy(x)."
)


class _Watch:
    __slots__ = ("base", "title", "view")

    def __init__(self, view: View, base: Snapshot, title: str) -> None:
        self.view = view  # a record, or {"": a container}
        self.base = base  # as the host has it
        self.title = title


class Mirror:
    def __init__(self, decode: Callable[..., Any]) -> None:
        self._decode = decode
        self._watched: dict[int, _Watch] = {}  # by identity, oldest first
        self._attributes: dict[int, None] = {}  # those of them that are containers
        self._identities: dict[int, int] = {}  # by the id() of the view
        self._weight = 0
        self._astray: str | None = None  # an edit to something that is no longer watched

    def receive(self, outcome: Outcome, name: str, arguments: View, records: list[Fields]) -> Any:
        """Applies what a call changed, and gives its result."""
        changes = _read_changes(outcome.changes)
        streams.update(changes.streams)
        seen: dict[int, Fields] = {}

        def adopt(record: Fields, carrier: wire.Tracked) -> Fields:
            if carrier.ref not in seen:
                seen[carrier.ref] = self._adopt(record, carrier.ref, changes, records)
            return seen[carrier.ref]

        for slot in filter(None, changes.drafts):
            self._unwatch(self._identities.get(id(records[slot - 1]), 0))
        if changes.values:
            _, changed, attributes = self._decode(changes.values, adopt)
            graft(arguments, changed, changes.moves.get(0, []))
            for identity, contents in attributes.items():
                if watch := self._watched.get(identity):
                    self._update(identity, watch, {"": contents}, changes.moves[identity])
        result = self._decode(outcome.value, adopt) if outcome.value else None
        if not changes.attribute:
            return result
        if changes.attribute not in self._watched:
            view, title = {"": result}, name.partition(".")[2].replace(".__getitem__", "[...]")
            self._watch(changes.attribute, _Watch(view, Snapshot(view), title))
        return self._watched[changes.attribute].view[""]

    def _adopt(self, fresh: Fields, ref: int, changes: Changes, records: list[Fields]) -> Fields:
        """The record that the snippet already has for this object, if any, brought up to date."""
        identity, slot = changes.shared.get(ref, 0), changes.slots.get(ref)
        watch = self._watched.get(identity)
        if slot:  # the host has seen its edits
            self._unwatch(self._identities.get(id(records[slot - 1]), 0))
            watch = _Watch(records[slot - 1], Snapshot(records[slot - 1]), type(fresh).__name__)
        if watch is None:
            if identity:
                self._watch(identity, _Watch(fresh, Snapshot(fresh), type(fresh).__name__))
            return fresh
        record: Any = watch.view
        if not 0 < origin_of(record)[0] - ref < _OVERTAKEN:
            self._update(identity, watch, fresh, changes.moves.get(ref))
            set_origin(record, origin_of(fresh))
        return record  # type: ignore[no-any-return]

    def _update(self, identity: int, watch: _Watch, view: View, moves: Moves | None) -> None:
        """Takes what the host has changed, and leaves the snippet's other edits as they are."""
        changed = {name: view[name] for name in watch.base.changed(view)}
        if moves is not None:  # a container that hasn't stayed has been replaced
            stayed = {new[0] for new, old in moves if len(new) == 1 and new == old}
            changed |= {k: v for k, v in dict.items(view) if is_changeable(v) and k not in stayed}
        base = Snapshot(view)
        graft(watch.view, changed, [move for move in moves or () if move[0][0] in changed])
        dict.update(watch.view, changed)
        for name in watch.base.values.keys() - dict.keys(view):
            dict.pop(watch.view, name, None)
        if identity:
            self._watch(identity, _Watch(watch.view, base, watch.title))

    def _watch(self, identity: int, watch: _Watch) -> None:
        self._unwatch(identity)
        while self._watched and self._weight + watch.base.weight > 2 * MAX_WATCHED:
            oldest = next(iter(self._watched))
            self._astray = self._astray or _edit_of(self._watched[oldest])
            self._unwatch(oldest)
        self._watched[identity], self._identities[id(watch.view)] = watch, identity
        self._weight += watch.base.weight
        if type(watch.view) is dict:
            self._attributes[identity] = None

    def _unwatch(self, identity: int) -> None:
        if watch := self._watched.pop(identity, None):
            self._weight -= watch.base.weight
            self._attributes.pop(identity, None)
            self._identities.pop(id(watch.view), None)

    def require_no_edits(self, *, of_records: bool = True) -> None:
        """Python would have changed the tool's own object, and only the tool's code may do that.

        An edited record may yet be handed to the tool, so it is looked at when the step ends.
        """
        identities = self._watched if of_records else self._attributes
        if identities and (edit := self.take_edit(identities)):
            raise hinted(RuntimeError(edit), _HOW_TO_CHANGE)

    def take_edit(self, identities: Iterable[int] | None = None) -> str | None:
        """Tells of an edit once, after which the copy is the snippet's own."""
        among = self._watched if identities is None else identities
        edits = {key: edit for key in among if (edit := _edit_of(self._watched[key]))}
        edit, self._astray = self._astray or next(iter(edits.values()), None), None
        for identity in edits:
            self._unwatch(identity)
        return edit and f"{edit} was changed only in the sandbox. The tool's own is as it was."


def _edit_of(watch: _Watch) -> str | None:
    if watch.base.matches(watch.view):
        return None
    known = watch.base.values
    members = {*known, *vars(type(watch.view))}  # a field of the snippet's own is no edit
    names = [name for name in watch.base.changed(watch.view) if name in members]
    names += [name for name in known if name not in watch.view]
    return f"{watch.title}.{names[0]}".removesuffix(".") if names else None
