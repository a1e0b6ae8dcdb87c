"""A record that a snippet sends becomes the object that left, or else a faithful copy of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from legionpy._journal.values import canonical
from legionpy._tools.call.instances import BadRecord, Layout
from legionpy._tools.call.layouts import WHEREABOUTS, RowLayout, layout
from legionpy._tools.call.originals import Batch, Original, Originals
from legionpy._tools.define import records
from legionpy._tools.define.masking import MASKED
from legionpy_sandbox import wire
from legionpy_sandbox.wire import Record, Tracked

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})


@dataclass(slots=True)
class Arrival:
    slot: int
    value: Any  # the original, unless it was edited or has been let go
    sent: Tracked | None
    edits: dict[str, Any]
    held: Original | None = None
    is_shared: bool = False


class Arrivals:
    """The records in one message."""

    def __init__(
        self,
        originals: Originals,
        as_sent: Callable[[Any], Any],
        holders: Callable[[], Iterable[Any]],
        *,
        copies: bool,
        trusted: bool,
    ) -> None:
        self.streams: list[int] = []
        self.callables: list[tuple[Any, str]] = []  # objects, each with its path if it has one
        self._holders = holders
        self.by_id: dict[int, Arrival] = {}
        self.has_repeats = False  # an argument that stands for an earlier one
        self.has_strangers = False  # values whose class isn't known here, and which came as data
        self._originals = originals
        self._as_sent = as_sent
        self._copies = copies  # the values go to the caller, as they were at that moment
        self._trusted = trusted  # the host itself wrote the message
        self._by_slot: dict[int, Arrival] = {}

    def revive(self, cls: type, record: Record) -> Any:
        if records.is_named_tuple(cls):
            return tuple.__new__(cls, self._tuple_items(layout(cls), record))
        if type(record) is not Tracked:
            record = Tracked(record.key, record.fields)
        if record.slot in self._by_slot:
            return self._by_slot[record.slot].value
        arrival = self._known(layout(cls), record) if record.ref else self._new(layout(cls), record)
        self.by_id[id(arrival.value)] = arrival
        if record.slot:
            self._by_slot[record.slot] = arrival
        return arrival.value

    def _tuple_items(self, shape: Layout, record: Record) -> list[Any]:
        items = []
        for name in shape.shown:
            known = record.fields if name in record.fields else shape.cls._field_defaults
            if name not in known:  # the class has gained it since, and without a default
                raise BadRecord(f"This {shape.cls.__name__} has no {name!r}. Get or make it again.")
            value = known[name]
            if type(value) is str and value == MASKED:
                raise BadRecord(f"The secret {name!r} of this {shape.cls.__name__} can't return.")
            try:
                items.append(value if type(value) in _ATOMS - {str} else shape.coerced(name, value))
            except BadRecord:
                items.append(value)  # as in Python, a named tuple holds what it was given
        return items

    def _new(self, shape: Layout, record: Tracked) -> Arrival:
        """One from another host's inputs, or from a step of stored format 1."""
        # A mask must never be taken for the secret, or a tool might save it as one.
        if any(type(value) is str and value == MASKED for value in record.fields.values()):
            raise _gone(shape, "its secret")
        fields = {name: shape.coerced(name, value) for name, value in record.fields.items()}
        if not self._trusted:
            shape.require_same(shape.fields(shape.validate(fields)), fields)
        return Arrival(record.slot, shape.build(fields, record.unset), None, {})

    def _known(self, shape: Layout, record: Tracked) -> Arrival:
        ref, title = abs(record.ref), shape.cls.__name__
        batch = self._originals.batch(ref)
        sent = batch and batch.sent.get(ref)
        if not (batch and sent and sent.key == record.key):
            raise _gone(shape, "the object behind it")
        held = batch.held.get(ref)
        edits = self._edits(shape, sent, record)
        if held is None and isinstance(shape, RowLayout):
            held = batch.held[ref] = self._reloaded(shape, batch, sent, record, edits)
        if held and "=" in record.unset:
            edits |= self._assigned_again(shape, batch, record, held)
        for name, value in edits.items():
            # What the snippet has of such a field is not the whole of it.
            is_partial = name in shape.shown and batch.keeps_back(ref, name)
            if is_partial and (sent.fields[name] != MASKED or value == MASKED):
                raise BadRecord(
                    f"The {name!r} of this {title} holds a secret. Have a tool change it."
                )
        is_sealed = shape.is_frozen or batch.is_lent
        is_copy = self._copies or record.ref < 0 or (bool(edits) and is_sealed)
        if held and not edits and (shape.is_managed or not is_copy):
            return Arrival(record.slot, held.value, sent, edits, held, ref in batch.shared)
        if shape.is_managed and is_copy:
            raise BadRecord(f"A changed copy of a {title} can't be passed on. Use its methods.")

        state = dict(record.fields)
        for name in edits:
            del state[name]
        if self.has_strangers:
            state = {name: shape.coerced(name, value) for name, value in state.items()}
        state |= _extras(shape, batch, ref, state, edits)
        if held and not is_copy and not shape.is_managed:
            state |= self._news(shape.state(held.value), sent, edits)
        if held and isinstance(shape, RowLayout):
            state = dict(vars(held.value))
        if not edits:
            value = shape.build(state, sent.unset)
        elif shape.could_leak_a_secret(state, edits):
            raise BadRecord(
                f"This {title} holds a secret, so it can be passed back only as it came. "
                "Have a tool change it."
            )
        else:
            value = shape.edited(state, edits, sent.unset)
        if is_copy:
            return Arrival(record.slot, value, sent, edits)
        return Arrival(record.slot, value, sent, edits, held, ref in batch.shared)

    def _reloaded(
        self, shape: RowLayout, batch: Batch, sent: Tracked, record: Tracked, edits: dict[str, Any]
    ) -> Original:
        """A row that an earlier process sent, if the database still has it as it was then."""
        stored = batch.origins.extras.get(sent.ref, {}).get(WHEREABOUTS)
        whereabouts = wire.decode(stored) if isinstance(stored, bytes) else None
        if self._copies or not isinstance(whereabouts, str) or (edits and not whereabouts):
            raise _gone(shape, "the row")
        row = (
            shape.reload(sent.fields, whereabouts, self._holders())
            if whereabouts
            else shape.detached(record.fields)
        )
        if row is None:
            raise BadRecord(
                f"This {shape.cls.__name__} came from a process that has ended, and can't be "
                "found as it was: it may have changed. Nothing was done. Get it again."
            )
        # Equal values may be spelt otherwise, and an annotation isn't in the table at all.
        relations = {*shape.table.to_one, *shape.table.to_many, *edits}
        vars(row).update({k: v for k, v in record.fields.items() if k not in relations})
        return self._originals.hold(row, sent.ref)

    def _edits(self, shape: Layout, sent: Tracked, record: Tracked) -> dict[str, Any]:
        old, new = sent.fields, record.fields
        if isinstance(shape, RowLayout):  # a worker keeps a row's collections to itself
            old = {k: v for k, v in old.items() if k in new or k not in shape.table.to_many}
        kinds = [*map(type, old.values())]
        is_flat = _ATOMS.issuperset(kinds) and kinds == [*map(type, new.values())]
        if is_flat and old == new and sent.unset == record.unset:
            return {}
        if missing := old.keys() - new.keys():
            title = shape.cls.__name__
            raise BadRecord(f"The field {min(missing)!r} was removed from this {title}.")
        assigned = {*sent.unset.split()} - {*record.unset.split()}
        return {
            name: value
            for name, value in new.items()
            if name not in shape.computed
            if name in assigned or name not in old or not self._same(old[name], value)
        }

    def _assigned_again(
        self, shape: Layout, batch: Batch, record: Tracked, held: Original
    ) -> dict[str, Any]:
        """Assignments of the value that was sent, from which the object has since moved on."""
        sent = batch.sent[abs(record.ref)].fields
        names = {name[1:] for name in record.unset.split() if name[0] == "="}
        return {
            name: record.fields[name]
            for name in shape.shown
            if name in names and name in sent and not batch.keeps_back(record.ref, name)
            if not self._same(sent[name], getattr(held.value, name, None), of_host=True)
        }

    def _news(self, now: dict[str, Any], sent: Tracked, edits: dict[str, Any]) -> dict[str, Any]:
        """What the host has changed since it sent a record, and saving a draft must not undo."""
        return {
            name: value
            for name, value in now.items()
            if name not in edits
            if name not in sent.fields or not self._same(sent.fields[name], value, of_host=True)
        }

    def _same(self, sent: Any, value: Any, of_host: bool = False) -> bool:
        """Whether a field that has arrived, or the host's own, is the one that was sent."""
        kind = type(sent)
        if kind in _ATOMS:
            return type(value) is kind and (sent == value or (sent != sent and value != value))
        if kind is list or kind is tuple or kind is dict:
            if type(value) is not kind or len(value) != len(sent):
                return False
            if kind is dict:
                sent, value = [*sent, *sent.values()], [*value, *value.values()]
            return all(map(self._same, sent, value, repeat(of_host)))
        if kind is Tracked and not of_host and (arrival := self.by_id.get(id(value))):
            batch = self._originals.batch(sent.ref)
            held = batch.held.get(sent.ref) if batch else None
            if arrival.edits or held or arrival.held:
                return not arrival.edits and (arrival.held is held or arrival.sent is sent)
            return bool(canonical(arrival.sent) == canonical(sent))
        return bool(canonical(sent) == canonical(self._as_sent(value)))


def _extras(
    shape: Layout, batch: Batch, ref: int, state: dict[str, Any], edits: dict[str, Any]
) -> dict[str, Any]:
    if batch.extras is not None:
        return batch.extras.get(ref, {})
    extras = {}
    for name, form in batch.origins.extras.get(ref, {}).items():
        if name in edits and name in shape.shown:
            continue
        if isinstance(form, bytes):
            extras[name] = wire.decode(form)
        elif form and type(value := shape.coerced(name, state[name])).__name__ == form:
            extras[name] = value
        else:
            raise _gone(shape, f"its {name!r}")
    return extras


def _gone(shape: Layout, part: str) -> BadRecord:
    return BadRecord(
        f"This {shape.cls.__name__} can't be used any more: {part} was kept by a process that has "
        "ended, or has since been let go. Nothing was done. Get a new one from the tool."
    )
