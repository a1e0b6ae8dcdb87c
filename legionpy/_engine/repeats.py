"""Recognises a call that repeats, or may repeat, one whose effect has or may have happened."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from legionpy._engine.likeness import Evidence, Marks, differ
from legionpy._engine.state import Scope
from legionpy._journal.entries import CallMade
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._journal.values import canonical
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_call
from legionpy._tools import Operation
from legionpy_sandbox import wire

_STEPS_OF_SUSPICION = 10  # in a REPL, which has no end of turn


@dataclass(frozen=True, slots=True)
class Repeat:
    """What to do with a call. With neither field set, it is made under the earlier one's key."""

    key: str = ""
    reuse: CallRecord | None = None  # answer it from this record
    warning: str = ""  # hold it for a person


class Retries:
    """For one step."""

    def __init__(self, scope: Scope, step: StepRecord) -> None:
        self._scope = scope
        self._step = step
        self._forms: dict[CallRecord, tuple[Any, Any]] = {}
        self._marks: dict[CallRecord, Marks] = {}
        self._salvaged: dict[str, dict[Any, list[CallRecord]]] = {}
        self._evidence: Evidence | None = None
        # Three identical calls on record answer three of this step's; a fourth is new work.
        self._used = {call.made.key for call in step.calls.values()}

    def judge(self, operation: Operation, made: CallMade) -> Repeat | None:
        """None for new work."""
        if operation.entry.partner:  # a `with` is opened and closed anew; what is in it counts
            return None
        journal, forms = self._scope.journal, self._forms_of(operation, made)
        if operation.name not in self._salvaged:
            self._salvaged[operation.name] = self._index(operation, journal.salvaged)
        if done := self._take(_find(self._salvaged[operation.name], forms)):
            return Repeat(done.key, reuse=done)

        doubtful = _of(operation, self._scope.in_doubt())
        matches = _find(self._index(operation, doubtful), forms)
        first = self._take(matches)
        if operation.idempotent and matches:
            # Further calls under the same key would be dropped as its repeats.
            return Repeat(first.key) if first else None
        if matches:
            return Repeat((first or matches[0]).key, warning=notice("may_repeat_unknown"))

        unused = (call for call in _of(operation, journal.salvaged) if call.key not in self._used)
        earlier = [*doubtful, *unused, *_of(operation, journal.suspect)]
        if self._step.replied is None:
            oldest = self._step.number - _STEPS_OF_SUSPICION
            earlier = [call for call in earlier if call.step_number >= oldest]
        if like := earlier and self._most_like(operation, made, earlier):
            return Repeat(warning=notice("may_repeat", call=describe_call(like)))
        return None

    def _most_like(
        self, operation: Operation, made: CallMade, earlier: list[CallRecord]
    ) -> CallRecord | None:
        since = min(call.step_number for call in earlier)
        evidence = self._evidence = self._evidence or Evidence(
            self._scope.journal, self._step, since
        )
        evidence.catch_up()
        names = [each.name for each in operation.parameters]
        names = ["self", *names] if operation.takes_instance else names
        for call in earlier:
            if call not in self._marks:
                self._marks[call] = evidence.marks(call.made.arguments, names)
        new = evidence.marks(made.arguments, names)
        if like := next((call for call in earlier if not differ(new, self._marks[call])), None):
            return like
        # Where each call had a first value of its own, a call with the same one is about the same.
        lead = next(iter(new))
        leads = {self._marks[call].get(lead): call for call in earlier}
        return leads.get(new[lead]) if len(leads) == len(earlier) > 1 else None

    def _forms_of(self, operation: Operation, made: CallMade) -> tuple[Any, Any]:
        """A call is identical by what the snippet sent, or by what the tool would get."""
        given: Any = wire.decode(made.arguments)
        data = self._scope.crossing.encode(operation.identity(given), self._scope.offering)
        return made.raw, canonical(wire.decode(data))

    def _index(
        self, operation: Operation, calls: Iterable[CallRecord]
    ) -> dict[Any, list[CallRecord]]:
        index = defaultdict(list)
        for call in _of(operation, calls):
            if call not in self._forms:
                self._forms[call] = self._forms_of(operation, call.made)
            for form in self._forms[call]:
                index[form].append(call)
        return index

    def _take(self, matches: list[CallRecord]) -> CallRecord | None:
        call = next((call for call in matches if call.key not in self._used), None)
        if call:
            self._used.add(call.key)
        return call


def _of(operation: Operation, calls: Iterable[CallRecord]) -> list[CallRecord]:
    return [call for call in calls if call.made.name == operation.name]


def _find(index: dict[Any, list[CallRecord]], forms: tuple[Any, Any]) -> list[CallRecord]:
    return [call for form in forms for call in index.get(form, ())]
