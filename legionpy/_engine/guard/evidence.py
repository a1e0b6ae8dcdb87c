"""Who vouches for a value, and where else it was seen: a view of one conversation's trail.

Each event is read once, and only when a guarded call asks.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from legionpy._base.content import MissingContent
from legionpy._base.text import storable
from legionpy._base.untrusted import FILE, INPUT
from legionpy._engine.guard import whole
from legionpy._engine.guard.echoes import Given, Likeness, Stored, skeleton_of
from legionpy._engine.guard.values import Parts, parts_of
from legionpy._journal.contents import Contents
from legionpy._journal.entries import CallFinished, CallMade, FileVersion, Marked, Passed
from legionpy._journal.records import CallRecord, TurnRecord
from legionpy._journal.trail import Event, Trail, Verdict
from legionpy._tools import SELF
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import QUESTIONS

_LARGEST_FILE = 4_000_000  # that is searched for a value
_LONGEST_KEY = 300  # a longer argument is prose, which isn't worth looking up
_MOST_PLACES = 3


@dataclass(slots=True, eq=False)
class Witness:
    """A message of the user's, or a trusted tool's result."""

    function: str = ""
    given: Given | None = None  # none before anything untrusted was touched
    stored: int = 0  # how much may have been stored by the time that it returned
    size: int = 0  # of what it says beyond what it was given
    sentences: list[str] = field(default_factory=list)  # its texts that aren't one word


@dataclass(eq=False)
class Hearsay:
    """What vouches for nothing. It is kept to tell a person where a value was seen."""

    place: str
    is_untrusted: bool
    content: Any  # a value, an outcome, or a file's content

    @cached_property
    def text(self) -> str:
        content = self.content
        if isinstance(content, CallFinished):
            content = _told(content)
        parts = parts_of(content)
        return "\n".join([*parts.texts, *parts.keys]).casefold()


class Evidence:
    def __init__(self, contents: Contents) -> None:
        self.lock = threading.RLock()  # sub-agents ask their parent's, each on its own thread
        self._contents = contents
        self._read = 0  # how many of the trail's events
        self._is_touched = False  # as of the event that is being read
        self._instructions = ""
        self._elders: Sequence[Evidence] = ()
        self._open: dict[int, Given | None] = {}  # by id() of the call
        self._unsettled: dict[int, tuple[CallRecord, Passed]] = {}
        self._stored = Stored()
        self._collected: list[Passed] | None = None
        self._stored_unreadable: dict[str, int] = {}  # by tool: when it was given such a file
        self._strangers: set[str] = set()  # handles' ids, and the keys of records' classes
        self._made_from: dict[str, Given | None] = {}  # by handle
        self._sound_handles: set[str] = set()
        self._forget()

    def _forget(self) -> None:
        self._witnesses: dict[str, list[Witness]] = {}  # by the key of each value that they hold
        self._hearsay: list[Hearsay] = []
        self._vouched: set[str] = set()
        self._size = 0

    # Questions

    def vouches(self, value: str) -> bool:
        value = value.strip()
        if not value or self._vouches_for_one(value):
            return True
        several = whole.recipients_in(value)
        return several not in ([], [value]) and all(map(self._vouches_for_one, several))

    def vouches_for_object(self, handle: wire.Handle, function: str) -> bool:
        """It can't be looked into, so no other function may have been given anything doubtful."""
        family = (self, *self._elders)
        is_spoiled = any(each._stored.functions - {function} for each in family)  # noqa: SLF001
        return handle.id in self._sound_handles and not is_spoiled

    def places_of(self, value: str | wire.Handle) -> list[str]:
        """Where a value that nobody vouches for was seen, strangers' text first."""
        if isinstance(value, wire.Handle):
            return []
        found = sorted(self._hearsay_of(value), key=lambda each: not each.is_untrusted)
        places = [f"{each.place} ({_STANDING[each.is_untrusted]})" for each in found]
        echoes = self._witnesses.get(whole.key_of(value.strip()), ())
        places += (f"the result of {each.function} (which may only echo it)" for each in echoes)
        return [*dict.fromkeys(places)][:_MOST_PLACES]

    def passed(self, made: CallMade) -> Passed | None:
        """What a call that is about to start could keep for later."""
        return self._passed(made, self._given(made))

    def _hearsay_of(self, value: str) -> Iterator[Hearsay]:
        wanted = value.strip().casefold()
        family = (self, *self._elders)
        heard = (each for member in family for each in [*member._hearsay])  # noqa: SLF001
        return (each for each in heard if wanted in each.text)

    def _vouches_for_one(self, value: str) -> bool:
        if value in self._vouched:
            return True
        if self._has_witness(value) or any(each.asked_by_child(value) for each in self._elders):
            self._vouched.add(value)
        return value in self._vouched

    def asked_by_child(self, value: str) -> bool:
        with self.lock:
            return value in self._vouched or self._has_witness(value)

    def _has_witness(self, value: str) -> bool:
        like = None
        for witness in self._holding(value):
            if not witness.function or not (witness.given or witness.stored or self._elders):
                return True
            if not self._is_echo(witness, like := like or Likeness(value)):
                return True
        return False

    def _holding(self, value: str) -> Iterator[Witness]:
        yield from self._witnesses.get(whole.key_of(value), ())
        if (words := whole.words_in(value)) and words != [value]:
            holders = (self._witnesses.get(whole.key_of(word), []) for word in words[:8])
            for witness in min(holders, key=len):
                if any(whole.holds_run(text, value, words) for text in witness.sentences):
                    yield witness

    def _is_echo(self, witness: Witness, like: Likeness) -> bool:
        if self._may_give_back(witness.function, like, witness.stored):
            return True
        # What the rest of the family has stored has no place in this conversation's order.
        if any(each._may_give_back(witness.function, like) for each in self._elders):  # noqa: SLF001
            return True
        if (given := witness.given) is None:
            return False
        return given.could_make(like, witness.size) or (
            given.overlaps(like) and any(each.is_untrusted for each in self._hearsay_of(like.value))
        )

    def _may_give_back(self, function: str, like: Likeness, until: int | None = None) -> bool:
        until = self._stored.size if until is None else until
        has_file = self._stored_unreadable.get(_tool_of(function), until) < until
        return has_file or self._stored.could_make(like, until)

    # Reading the trail

    def catch_up(self, trail: Trail, elders: Sequence["Evidence"]) -> None:
        """The `elders` are those of the conversations that this one works for."""
        self._elders = elders
        while self._read < len(trail.events):
            self._note(trail.events[self._read], trail)
            self._read += 1

    def stored_since(self, trail: Trail, turn: TurnRecord) -> list[Passed]:
        """Reads a whole trail, for what calls may have kept from this turn on."""
        for event in trail.events:
            if event is turn:
                self._collected = []
            self._note(event, trail)
        self._settle()
        return self._collected or []

    def take_over(self, trail: Trail, most: int) -> None:
        """Empties a trail that may go on for ever. To forget a witness only means more asking."""
        del trail.events[: self._read]
        self._read = 0
        if self._size > most:
            self._forget()

    def _note(self, event: Event, trail: Trail) -> None:
        if isinstance(event, CallRecord):
            self._call_started(event, trail.mark_of(event))
        elif isinstance(event, Verdict):
            self._decided(event)
        elif isinstance(event, tuple):
            self._call_finished(*event, trail.mark_of(event[0]))
        elif isinstance(event, TurnRecord):
            self._turn_started(event, is_users=event.started.id not in trail.relayed)
        elif isinstance(event, Marked):
            self._is_touched |= event.kind == "untrusted"
        elif isinstance(event, Passed):
            self._store(event)
        else:
            self._believe(Parts([event]))

    def _turn_started(self, turn: TurnRecord, *, is_users: bool) -> None:
        started = turn.started
        if turn.instructions != self._instructions:
            self._instructions = turn.instructions
            self._believe(Parts([turn.instructions]))
        for said in turn.history:
            if said.role == "user" and is_users:
                self._believe(Parts([said.text]))
            elif said.role == "tool":
                self._is_touched = True
                self._hear("a tool's result in the given history", True, said.text)
        if is_users and started.mode != "repl":  # there, the task is a snippet
            self._believe(Parts([started.task]))
        self._is_touched |= bool(started.untrusted)
        inputs: Any = wire.decode(data) if (data := started.inputs) else {}
        self._size += len(data)
        for name, value in inputs.items():
            if INPUT + name in started.untrusted:
                self._estrange(parts_of(value))
                self._hear(INPUT + name, True, value)
            elif is_users:
                self._believe(parts := parts_of(value))
                self._sound_handles.update(each.id for each in parts.handles)
        for file in turn.given:
            is_marked = not {FILE + file.name, FILE + file.name.partition("/")[0]}.isdisjoint(
                started.untrusted
            )
            if is_marked:
                self._hear(FILE + file.name, True, self._text_of(file))

    def _decided(self, verdict: Verdict) -> None:
        """What a person wrote counts. A yes is about one call, and a denial may name anything."""
        decided, hold = verdict
        if decided.approved and decided.text:
            self._believe(Parts([decided.text]))
        if hold and decided.arguments:
            before, after = (parts_of(wire.decode(e)) for e in (hold.arguments, decided.arguments))
            shown = {word for text in (*before.texts, *before.keys) for word in _keys_of(text)}
            for text in (*after.texts, *after.keys):
                for key in {*_keys_of(text)} - shown:
                    self._witnesses.setdefault(key, []).append(Witness())

    def _call_started(self, call: CallRecord, mark: Marked | None) -> None:
        given = self._open[id(call)] = self._given(call.made) if self._is_touched else None
        if given and (passed := self._passed(call.made, given)):
            if mark and mark.kind == "echo" and call.made.idempotent:
                self._unsettled[id(call)] = call, passed  # it may be a sub-agent's task
            else:
                self._store(passed)
        self._is_touched |= bool(mark and mark.kind == "untrusted")

    def _settle(self) -> None:
        for each, passed in self._unsettled.values():
            if not each.children:  # a sub-agent tells of what it stores itself
                self._store(passed)
        self._unsettled.clear()

    def _call_finished(self, call: CallRecord, finished: CallFinished, mark: Marked | None) -> None:
        self._settle()
        given, name = self._open.pop(id(call), None), call.made.name
        if name in QUESTIONS:
            return
        self._size += 1000 + len(finished.value)
        place = f"the result of {name}"
        if (mark and mark.kind == "untrusted") or self._is_on_a_stranger(call.made):
            if self._has_objects(finished):
                self._estrange(parts_of(_told(finished)))
            if call.made.arguments[:1] == wire.TAGGED:  # it may have filled them
                named = _named(call.made)
                filled = parts_of([value for key, value in named.items() if key != SELF]).handles
                self._strangers.update(each.id for each in filled)
            self._hear(mark.source if mark and mark.source else place, True, finished)
        elif mark or call.children:
            if self._has_objects(finished):
                self._strangers.update(each.id for each in parts_of(_told(finished)).handles)
            self._hear(place, False, finished)
        elif finished.how != "returned" or finished.failure:
            if self._has_objects(finished):
                for handle in parts_of(_told(finished)).handles:
                    self._made_from.setdefault(handle.id, given)
            self._hear(f"an error of {name}", False, finished)
        elif finished.value:
            self._returned(name, parts_of(wire.decode(finished.value)), given)

    def _returned(self, function: str, parts: Parts, given: Given | None) -> None:
        for handle in parts.handles:
            if handle.id not in self._made_from:
                self._made_from[handle.id] = given
                is_sound = given is None or not (given.doubtful or given.has_files)
                if is_sound and handle.id not in self._strangers:
                    self._sound_handles.add(handle.id)
        witness = Witness(function, given, self._stored.size)
        if given and given.doubtful:
            known = {*given.texts}
            witness.size = sum(len(skeleton_of(text)) for text in {*parts.texts} - known)
        self._believe(parts, witness)

    def _believe(self, parts: Parts, witness: Witness | None = None) -> None:
        witness, keys = witness or Witness(), set[str]()
        for text in {*parts.texts, *parts.keys}:
            if (words := whole.words_in(text)) != [text]:
                witness.sentences.append(text)
            keys.update(whole.keys_in(text, words))
        for key in keys:
            self._witnesses.setdefault(key, []).append(witness)

    def _hear(self, place: str, is_untrusted: bool, content: Any) -> None:
        self._hearsay.append(Hearsay(place, is_untrusted, content))

    def _estrange(self, parts: Parts) -> None:
        self._strangers.update((each.id for each in parts.handles), parts.records)

    @staticmethod
    def _has_objects(finished: CallFinished) -> bool:
        data = finished.failure.attributes if finished.failure else finished.value
        return data[:1] == wire.TAGGED

    def _is_on_a_stranger(self, made: CallMade) -> bool:
        """What is read from an object is as untrusted as the call that gave the object."""
        if not self._strangers or made.arguments[:1] != wire.TAGGED:
            return False
        named = _named(made)
        if isinstance(own := named.get(SELF), wire.Record) and own.key in self._strangers:
            return True
        return any(each.id in self._strangers for each in parts_of(named).handles)

    def _given(self, made: CallMade) -> Given:
        named = _named(made)
        parts = parts_of([*named.values()])
        texts = [*parts.texts, *parts.keys, *(name for name in named if not name.isidentifier())]
        is_a_sum = sum(map(whole.is_number, texts)) > 1
        doubtful = [text for text in texts if self._is_doubtful(text, is_a_sum)]
        has_files = bool(made.files)
        for earlier in filter(None, (self._made_from.get(each.id) for each in parts.handles)):
            texts += dict.fromkeys(earlier.texts)
            doubtful += dict.fromkeys(earlier.doubtful)
            has_files |= earlier.has_files
        return Given([*texts, *named], doubtful, has_files)

    def _is_doubtful(self, text: str, is_a_sum: bool) -> bool:
        """Any value can be built from letters or numbers, so it is no help that they are known."""
        is_a_brick = 0 < len(text) <= 2 or (is_a_sum and whole.is_number(text))
        return is_a_brick or len(text) > _LONGEST_KEY or not self.vouches(text)

    def _passed(self, made: CallMade, given: Given) -> Passed | None:
        if made.read_only or not (given.doubtful or given.has_files):
            return None
        files = [self._text_of(file) for file in made.files]
        is_unreadable = given.has_files and not (files and all(files))
        return Passed(made.name, (*map(storable, given.doubtful), *files), is_unreadable)

    def _store(self, passed: Passed) -> None:
        if passed.has_unreadable_file:
            self._stored_unreadable.setdefault(_tool_of(passed.function), self._stored.size)
        self._stored.add(passed.function, passed.texts)
        if self._collected is not None:
            self._collected.append(passed)

    def _text_of(self, file: FileVersion) -> str:
        """Empty if it is no text, is too large or is gone."""
        if file.size > _LARGEST_FILE:
            return ""
        try:
            return self._contents.get(file.hash, file.size).read().decode()
        except (UnicodeDecodeError, MissingContent):
            return ""


_STANDING = {True: "untrusted", False: "which vouches for nothing"}


def _named(made: CallMade) -> dict[str, Any]:
    named: Any = wire.decode(made.arguments) if made.arguments else {}
    return dict(named)


def _told(finished: CallFinished) -> list[Any]:
    failure = finished.failure
    data = (finished.value, failure.attributes if failure else b"")
    return [failure and failure.message, *(wire.decode(each) for each in data if each)]


def _keys_of(text: str) -> Iterator[str]:
    return whole.keys_in(text, whole.words_in(text))


def _tool_of(function: str) -> str:
    return function.partition(".")[0]
