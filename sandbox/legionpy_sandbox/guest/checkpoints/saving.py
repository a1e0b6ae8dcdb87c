"""Decides, for each variable that steps have touched, whether to store it or leave it to replay.

Small ones are always stored. Large ones are stored as time allows. One that isn't stored gets a
fingerprint wherever a replay can't be trusted.
"""

import math
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128

from legionpy_sandbox.guest.checkpoints import ambient, pickling, references, tool_objects
from legionpy_sandbox.guest.checkpoints.credit import ADVANCE_SECONDS, MOST_SECONDS, Credit
from legionpy_sandbox.guest.checkpoints.fingerprints import Fingerprint
from legionpy_sandbox.guest.checkpoints.footprint import ANY_NAME, CODE
from legionpy_sandbox.guest.checkpoints.ledger import Ledger
from legionpy_sandbox.guest.checkpoints.pickling import Part, TooCostly
from legionpy_sandbox.guest.checkpoints.references import ATOMS, Unsavable
from legionpy_sandbox.guest.checkpoints.sharing import leaders_of
from legionpy_sandbox.guest.checkpoints.span import Held, Span
from legionpy_sandbox.guest.checkpoints.survey import Survey, survey
from legionpy_sandbox.guest.language.names import is_dunder
from legionpy_sandbox.guest.language.scope import NAMESPACE
from legionpy_sandbox.guest.outgoing_paths import mentions_folder
from legionpy_sandbox.wire.checkpoint import Group, is_variable
from legionpy_sandbox.wire.protocol import Saved

_STORED_PER_SECOND = 100e6  # bytes
_HASHED_PER_SECOND = 5e9  # bytes
_OBJECTS_PER_SECOND = 2e6
_FREE_OBJECTS, _FREE_BYTES, _FREE_SECONDS = 5_000, 2**17, 0.05  # what counts as small
_FREE_LOOK_SECONDS = 0.005  # to see whether a value that was only read is still the same
_IN_LINE_BYTES, _MOST_IN_LINE_BYTES = 2**14, 2**19  # for a group, and for a checkpoint


@dataclass(slots=True, eq=False)
class _Cluster:
    names: list[str]
    found: Survey
    olds: set[Held] = field(default_factory=set)
    is_resting: bool = False  # a part of it is large, and was not looked at

    def add(self, other: "_Cluster") -> None:
        self.names += other.names
        self.found.add(other.found)
        self.olds |= other.olds
        self.is_resting |= other.is_resting


class Saver:
    def __init__(self, ledger: Ledger, send: Callable[[str, Part], None], most_bytes: int) -> None:
        self.kinds: dict[str, ambient.Kind] = {}
        self.last_seen: dict[str, Any] = {}  # by kind
        self._ledger, self._send, self._most_bytes = ledger, send, most_bytes
        self._credit = Credit(ledger.born)
        self._sent: set[str] = set()
        self._in_line = 0

    def save(self) -> Saved:
        """Ends the span."""
        ledger, span = self._ledger, self._ledger.span
        self._begin()
        old = {name: held for held in span.read for name in ledger.names_of(held)}
        touched = NAMESPACE.keys() if ANY_NAME in span.used else {*span.used, *span.fresh, *old}
        names = [n for n in touched if n in NAMESPACE and n.isidentifier() and not is_dunder(n)]
        removed = [n for n in (*old, *span.fresh) if n not in NAMESPACE and is_variable(n)]
        reads = [name for held in span.read for name in held.group.names if name[0] != "<"]
        saved = Saved([], reads, removed)
        debt = span.seconds + max((held.debt for held in span.read), default=0.0)
        if span.has_result and "_" in NAMESPACE and "_" not in names:
            if type(NAMESPACE["_"]) in ATOMS:
                names.append("_")
            else:  # seldom wanted, and a replay checks how it prints
                self._keep(Held(Group(("_",)), debt=debt, can_be_saved=False), saved, None)
        others = [name for name in sorted(names) if not self._save_atom(name, old, saved)]
        for cluster in self._clusters(others, old, span, debt) if others else ():
            was = next(iter(cluster.olds)) if len(cluster.olds) == 1 else None
            self._keep(self._examine(cluster, span, debt), saved, was)
        self._save_ambient(span, debt, saved)
        for name in removed:
            ledger.held.pop(name, None)
        ledger.span = Span()
        return saved

    def add_data(self, *, whatever_it_takes: bool) -> Saved:
        """Stores what was left to replay, where that is slower or in doubt. The span goes on."""
        ledger, saved = self._ledger, Saved([], [], [])
        self._begin()
        for held in dict.fromkeys(ledger.held.values()):
            names = ledger.names_of(held)
            seconds = max(held.debt, MOST_SECONDS * held.is_in_doubt)
            seconds = math.inf if whatever_it_takes else seconds
            is_due = not held.group.has_data and held.is_present and held.can_be_saved
            if not (is_due and held.cost < seconds and all(name in NAMESPACE for name in names)):
                continue
            values = {name: NAMESPACE[name] for name in names}
            if held in ledger.span.read and not self._is_unchanged(held.group, values):
                continue
            found = survey(list(values.values()), math.inf)
            new = Held(replace(held.group, names=tuple(names)), keys=held.keys, size=held.size)
            if self._store(new, values, found, seconds):
                held.group, held.keys, held.size, held.debt = new.group, new.keys, new.size, 0.0
                saved.groups.append(new.group)
        return saved

    def _is_unchanged(self, group: Group, values: dict[str, Any]) -> bool:
        if not group.fingerprint or group.is_partial:
            return False
        return fingerprint_of(values).digest == group.fingerprint

    def _begin(self) -> None:
        self._credit.earn()
        self._in_line = 0
        self._sent.clear()

    def _keep(self, held: Held, saved: Saved, was: Held | None) -> None:
        if was and held.group.is_whole and _has_same_data(held.group, was.group):
            was.ids, was.cost = held.ids, held.cost
            return
        self._ledger.hold(held, held.group.names)
        saved.groups.append(held.group)

    def _save_atom(self, name: str, old: dict[str, Held], saved: Saved) -> bool:
        value = NAMESPACE[name]
        # A metaclass can make its class equal to int, and a NaN has to keep its identity.
        is_atom = type(type(value)) is type and type(value) in ATOMS and value == value
        if not is_atom or value.__sizeof__() > 1024:
            return False
        data = pickle.dumps((pickling.FORMAT, {name: value}, None), 5)
        if mentions_folder(data):
            return False
        self._keep(Held(Group((name,), data, is_plain=True)), saved, old.get(name))
        return True

    def _allowance(self, span: Span, debt: float, is_in_doubt: bool) -> float:
        return self._credit.allowance(
            debt, is_repeatable=span.is_repeatable, is_in_doubt=is_in_doubt
        )

    def _is_in_doubt(self, names: list[str], span: Span) -> bool:
        """Whether a replay might make something else of these."""
        if span.is_repeatable:
            return False
        is_known = all(n in span.given or (n in self._ledger.held) for n in names)
        return not is_known or _seem_changed(names, span)

    def _clusters(
        self, names: list[str], old: dict[str, Held], span: Span, debt: float
    ) -> Iterator[_Cluster]:
        references.note_singletons()
        spare, resting, examined = self._allowance(span, debt, False), {}, []
        for name in names:
            held = old.get(name)
            together = self._ledger.names_of(held) if held else [name]
            is_in_doubt = self._is_in_doubt(together, span)
            is_slow = held and held.is_costly and held.cost > max(spare, _FREE_LOOK_SECONDS)
            if held and is_slow and not is_in_doubt:
                if held not in resting:
                    is_known = held.ids is not None and not _seem_changed(together, span)
                    found = Survey(held.ids or set(), uses={*held.group.uses}, is_complete=is_known)
                    resting[held] = _Cluster([], found, {held}, is_resting=True)
                resting[held].names.append(name)
            else:
                most = math.inf if is_in_doubt else _FREE_OBJECTS + spare * _OBJECTS_PER_SECOND
                found = survey(NAMESPACE[name], most)
                examined.append(_Cluster([name], found, {held} if held else set()))
        if watches := tool_objects.Tools.mirror._watched.values():
            # A tool changes a list through the record that holds it, which no variable may name.
            holders = {place: watch.view for watch in watches for place in watch.base.places}
            for found in (cluster.found for cluster in examined):
                views = (holders[place] for place in holders.keys() & found.ids)
                if unnamed := [view for view in views if id(view) not in found.ids]:
                    found.add(survey(unnamed, math.inf))
        return _joined(examined, list(resting.values()))

    def _examine(self, cluster: _Cluster, span: Span, debt: float) -> Held:
        started, found, olds = time.process_time(), cluster.found, cluster.olds
        names = tuple(sorted(cluster.names))
        values = {name: NAMESPACE[name] for name in names}
        if not found.is_complete and (CODE in span.used or span.used & _DEFINERS):
            found.uses |= span.used
        ties = tool_objects.ties_of(found.ids)
        is_tied = any(ties) or (not found.is_complete and tool_objects.has_ties())
        group = Group(names, uses=tuple(sorted(found.uses)), is_eager=is_tied)
        group.is_plain = span.is_repeatable
        held = Held(group, ids=found.ids if found.is_complete else None, debt=debt)
        held.keys = tuple(key for each in olds for key in each.keys)
        held.size = sum(each.size for each in olds)
        is_in_doubt = self._is_in_doubt(cluster.names, span)
        held.is_in_doubt = is_in_doubt or any(o.is_in_doubt and not o.group.has_data for o in olds)
        if cluster.is_resting or not found.is_complete:
            held.cost = sum(each.cost for each in olds) if cluster.is_resting else 0.0
            held.cost = max(held.cost, 2 * found.count / _OBJECTS_PER_SECOND)
            held.can_be_saved = all(each.can_be_saved for each in olds)
            if len(olds) == 1 and (was := next(iter(olds)).group).names == names:
                group.fingerprint, group.is_partial = was.fingerprint, was.is_partial
            group.is_stale = True
            if is_in_doubt:
                _take_fingerprint(group, values)
            return held
        seconds = self._allowance(span, debt, is_in_doubt)
        if is_in_doubt:  # a fingerprint would take as long
            seconds = max(seconds, found.count / _OBJECTS_PER_SECOND)
        if not self._store(held, values, found, seconds):
            if not held.can_be_saved and len(names) > 1:
                self._store_the_rest(held, values, seconds)
            _take_fingerprint(group, values)
        elapsed = time.process_time() - started + found.count / _OBJECTS_PER_SECOND / 2
        if not group.data:
            self._credit.seconds -= elapsed * held.can_be_saved
            held.cost += elapsed * (elapsed > 1e-3)
        return held

    def _store(self, held: Held, values: dict[str, Any], found: Survey, seconds: float) -> bool:
        """Gives the group its data, or else notes why not."""
        room = min(_FREE_BYTES + seconds * _STORED_PER_SECOND, self._most_bytes)
        try:
            if not found.is_savable:
                raise Unsavable
            if found.size > room + held.size:
                raise TooCostly
            parts = pickling.save(values, found, room + held.size, _FREE_SECONDS + seconds)
        except Unsavable:
            held.can_be_saved = False
            return False
        except TooCostly:
            held.cost = max(found.size / _STORED_PER_SECOND, min(2 * seconds, 1e9), 1e-3)
            return False
        sizes, group = [sum(map(len, part)) for part in parts], held.group
        if len(parts) == 1 and sizes[0] <= _IN_LINE_BYTES and self._in_line < _MOST_IN_LINE_BYTES:
            group.data, held.keys, held.size = b"".join(parts[0]), (), 0
            self._in_line += sizes[0]
        else:
            keys = [_key_of(part) for part in parts]
            new = {key: at for at, key in enumerate(keys) if key not in {*held.keys, *self._sent}}
            if (size := sum(sizes[at] for at in new.values())) > room:
                held.cost = size / _STORED_PER_SECOND
                return False
            for key, at in new.items():
                self._send(key, parts[at])
            self._sent.update(new)
            self._credit.seconds -= size / _STORED_PER_SECOND
            group.blobs = held.keys = tuple(keys)
            held.size = sum(sizes)
            held.cost = held.size / _HASHED_PER_SECOND
        group.fingerprint, group.is_stale, group.is_partial, held.debt = b"", False, False, 0.0
        return True

    def _store_the_rest(self, held: Held, values: dict[str, Any], seconds: float) -> None:
        """So that these needn't be lost with a generator that holds them, say."""
        debt, cost = held.debt, held.cost
        surveys = {name: survey(value, math.inf) for name, value in values.items()}
        rest = {name: values[name] for name in values if surveys[name].is_savable}

        def store(some: dict[str, Any]) -> bool:
            found = survey(list(some.values()), math.inf)
            if is_stored := bool(some) and self._store(held, some, found, seconds):
                held.group.left_out, held.debt = tuple(n for n in values if n not in some), debt
            return is_stored

        # Most often the surveys have told which are at fault. If not, each has to be tried.
        if len(rest) == len(values) or not store(rest):
            fewer = {n: v for n, v in rest.items() if _may_be_saved(n, v, surveys[n])}
            if len(fewer) < len(rest) or len(rest) == len(values):
                held.cost = cost
                store(fewer)

    def _save_ambient(self, span: Span, debt: float, saved: Saved) -> None:
        for name, kind in ambient.to_look_at(self.kinds, span.used):
            was, held = self._ledger.held.get(name), Held(Group((name,), is_eager=True), debt=debt)
            held.can_be_saved = False  # later, that is
            try:
                seen = (kind.glance or kind.read)()
                if seen == self.last_seen.get(name):
                    continue
                self.last_seen[name] = seen
                references.note_singletons()
                value = kind.read() if kind.glance else seen
                found = survey(value, math.inf)
                if CODE not in found.uses:  # or it would come back apart from its variables
                    seconds = max(self._credit.seconds, ADVANCE_SECONDS)
                    self._store(held, {name: value}, found, seconds)
            except Exception:  # a later version of the library keeps it otherwise
                self.last_seen.pop(name, None)
            self._keep(held, saved, was)
        for name in ambient.hidden_state_changed_by(span.used):
            self._keep(Held(Group((name,)), debt=debt, can_be_saved=False), saved, None)


_DEFINERS = frozenset({"def", "lambda", "class", "for"})


@dataclass(frozen=True, slots=True)
class Print:
    digest: bytes
    is_whole: bool


def fingerprint_of(values: dict[str, Any]) -> Print:
    taken = Fingerprint()
    # A cursor that is left in `_` mustn't make its connection harder to bring back.
    names = sorted(values.keys() - {"_"} or values)
    return Print(taken.of([values[name] for name in names]), taken.is_whole)


def _take_fingerprint(group: Group, values: dict[str, Any]) -> None:
    try:
        taken = fingerprint_of(values)
    except (MemoryError, RecursionError):
        return
    group.fingerprint, group.is_partial, group.is_stale = taken.digest, not taken.is_whole, False


def _may_be_saved(name: str, value: Any, found: Survey) -> bool:
    try:
        with suppress(TooCostly):
            pickling.save({name: value}, found, _FREE_BYTES, _FREE_SECONDS)
    except Unsavable:
        return False
    return True


def _seem_changed(names: list[str], span: Span) -> bool:
    return ANY_NAME in span.changed or not span.changed.isdisjoint(names)


def _has_same_data(new: Group, old: Group) -> bool:
    same = (new.names, new.data, new.blobs, new.is_eager) == (
        old.names,
        old.data,
        old.blobs,
        old.is_eager,
    )
    return same and old.is_whole


def _key_of(part: Part) -> str:
    digest = xxh3_128()
    for chunk in part:
        digest.update(chunk)
    return digest.hexdigest()


def _joined(examined: list[_Cluster], resting: list[_Cluster]) -> Iterator[_Cluster]:
    """Those that share an object become one."""
    everything = [*examined, *resting]
    leaders = leaders_of([each.found for each in examined], [each.found for each in resting])
    for at, leader in enumerate(leaders):
        if leader != at:
            everything[leader].add(everything[at])
    return (everything[at] for at, leader in enumerate(leaders) if leader == at)
