"""The rule against repeats: which calls an interruption protects, and what a retry of one gets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from legionpy._engine.likeness import Evidence, Marks, differ
from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import CallFinished, CallMade
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.values import canonical
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_call
from legionpy._tools import Operation
from legionpy_sandbox import wire

_STEPS_OF_SUSPICION = 10  # of a caller's, for whom no answer ends the matter


class Protected:
    """The calls that a retry must not double, as a view of one conversation's journal."""

    def __init__(self) -> None:
        self._follow(None)

    def _follow(self, journal: Journal | None) -> None:
        self.salvaged: list[CallRecord] = []  # done in a step that was cut short
        self.suspect: list[CallRecord] = []  # the same, but their records can't answer a retry
        self.in_doubt: list[CallRecord] = []
        self._journal = journal
        self._turn: TurnRecord | None = None
        self._steps = 0  # how many of that turn's it has seen

    def catch_up(self, journal: Journal) -> None:
        if journal is not self._journal:
            self._follow(journal)
        turns, first = journal.turns, len(journal.turns) - 1
        while first > 0 and turns[first] is not self._turn:
            first -= 1
        for turn in turns[first:]:
            if turn is not self._turn:
                self._begin(turn, is_new_task=not journal.has_caller)
            for step in turn.steps[self._steps :]:
                if not step.is_open:
                    self._steps += 1
                    self._note(turn, step)

    def _begin(self, turn: TurnRecord, *, is_new_task: bool) -> None:
        if is_new_task:
            # "Try again" may follow, and only a person knows if that is meant to repeat anything.
            was_cut_short = self._turn and self._turn.status != "done"
            left = [*self.salvaged, *self.in_doubt, *self.suspect] if was_cut_short else []
            self.salvaged, self.in_doubt, self.suspect = [], [], left
        self._turn, self._steps = turn, 0

    def _note(self, turn: TurnRecord, step: StepRecord) -> None:
        ran, calls = step.finished, step.calls.values()
        problem = ran.problem if ran else step.observed and step.observed.problem
        self.in_doubt += step.in_doubt
        if ran and ran.rolled_back and problem and problem.type == "VariablesLost":
            # To get its variables back, the model may write any step of this turn again.
            self._protect(turn.steps[: self._steps])
        elif not calls:
            return
        elif (ran.rolled_back if ran else problem and problem.type == "Cancelled") or any(
            call.finished and call.finished.how == "unknown" for call in calls
        ):
            self._protect([step])
        elif protected := [*self.salvaged, *self.in_doubt, *self.suspect]:
            names = {call.made.name for call in _recent(protected, step)}
            if problem and any(call.made.key or call.made.name in names for call in calls):
                self._protect([step])  # a retry that failed will be written yet again
            elif step.replied is None and not problem:
                used = {call.made.key for call in calls}
                self.salvaged = [call for call in self.salvaged if call.key not in used]

    def _protect(self, steps: list[StepRecord]) -> None:
        salvaged, suspect = dict.fromkeys(self.salvaged), dict.fromkeys(self.suspect)
        for step in steps:
            for call, is_sure in _effects(step):
                (salvaged if is_sure else suspect)[call] = None
        self.salvaged, self.suspect = list(salvaged), list(suspect)


def _effects(step: StepRecord) -> Iterator[tuple[CallRecord, bool]]:
    """Each with whether its record can answer a retry: a `with` may have undone it."""
    calls = list(step.calls.values())
    entered = [call.made.raw for call in calls if call.made.name.endswith(".__enter__")]
    blocks: list[list[CallRecord]] = [[]]
    for call in calls:
        if call.made.name.endswith(".__enter__"):
            blocks += [[]] * call.had_effect
        elif call.made.name.endswith(".__exit__"):
            inside = blocks.pop() if len(blocks) > 1 else []
            if call.had_effect and _leaves_cleanly(call):
                blocks[-1] += inside
            else:
                yield from ((each, False) for each in inside)
        elif call.had_effect and entered and _gave_one_of(call, entered):
            # A retry needs a new object for its `with`, and making one may be an effect too.
            yield from [(call, False)] * (not call.made.idempotent)
        elif call.had_effect:
            blocks[-1].append(call)
    yield from ((call, not depth) for depth, block in enumerate(blocks) for call in block)


def _leaves_cleanly(call: CallRecord) -> bool:
    given: Any = wire.decode(call.made.raw)
    return not any(given[0][1:])


def _gave_one_of(call: CallRecord, entered: list[bytes]) -> bool:
    result = wire.decode(call.finished.value) if call.finished and call.finished.value else None
    return isinstance(result, wire.Handle) and any(result.id.encode() in raw for raw in entered)


def _recent(calls: list[CallRecord], step: StepRecord) -> list[CallRecord]:
    oldest = 0 if step.replied else step.number - _STEPS_OF_SUSPICION
    return [call for call in calls if call.step_number >= oldest]


@dataclass(frozen=True, slots=True)
class Repeat:
    """What to do with a call. With neither field set, it is made under the earlier one's key."""

    key: str = ""
    outcome: CallFinished | None = None  # answer it with this
    warning: str = ""  # hold it for a person


class Repeats:
    """For one step."""

    def __init__(self, turn: RunningTurn, step: StepRecord, protected: Protected) -> None:
        self._turn = turn
        self._protected = protected
        self._step = step
        self._forms: dict[CallRecord, tuple[Any, Any]] = {}
        self._marks: dict[CallRecord, Marks] = {}
        self._salvaged: dict[str, dict[Any, list[CallRecord]]] = {}
        self._evidence: Evidence | None = None
        # Three identical calls on record answer three of this step's; a fourth is new work.
        self._used = {call.made.key for call in step.calls.values()}

    def judge(self, operation: Operation, made: CallMade) -> Repeat | None:
        """None for new work."""
        protected, turn = self._protected, self._turn
        in_doubt = protected.in_doubt
        if turn.parent or self._step.in_doubt:
            in_doubt = [*in_doubt, *self._step.in_doubt, *_inherited(turn.parent)]
        if not (in_doubt or protected.salvaged or protected.suspect):
            return None
        if made.read_only or operation.is_block_edge:  # a `with` is opened and closed anew
            return None
        forms = self._forms_of(operation, made)
        if operation.name not in self._salvaged:
            self._salvaged[operation.name] = self._index(operation, protected.salvaged)
        if done := self._take(_find(self._salvaged[operation.name], forms)):
            return Repeat(done.key, outcome=done.finished)

        doubtful = _of(operation, in_doubt)
        matches = _find(self._index(operation, doubtful), forms)
        first = self._take(matches)
        if operation.idempotent and matches:
            # Further calls under the same key would be dropped as its repeats.
            return Repeat(first.key) if first else None
        if matches:
            return Repeat((first or matches[0]).key, warning=notice("may_repeat_unknown"))

        unused = (call for call in _of(operation, protected.salvaged) if call.key not in self._used)
        earlier = [*doubtful, *unused, *_of(operation, protected.suspect)]
        earlier = _recent(earlier, self._step)
        if like := earlier and self._most_like(operation, made, earlier):
            return Repeat(warning=notice("may_repeat", call=describe_call(like)))
        return None

    def _most_like(
        self, operation: Operation, made: CallMade, earlier: list[CallRecord]
    ) -> CallRecord | None:
        since = min(call.step_number for call in earlier)
        evidence = self._evidence = self._evidence or Evidence(
            self._turn.journal, self._step, since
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
        data = self._turn.conversation.crossing.encode(
            operation.identity(given), self._turn.offering
        )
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


def _inherited(parent: RunningTurn | None) -> list[CallRecord]:
    """A parent's calls in doubt count too, or it could have a sub-agent make them again."""
    if parent is None:
        return []
    own = [*parent.in_doubt, *parent.journal.turn.steps[-1].in_doubt]
    return [*(call for call in own if not call.made.idempotent), *_inherited(parent.parent)]


def repeated_step(turn: TurnRecord, step: StepRecord) -> StepRecord | None:
    """Small models often send their last reply again, and tools must not act twice for that."""
    code = without_plan(step.code or "")
    ran = [each for each in turn.steps if each.snippet and each.finished]
    for earlier in reversed(ran):
        assert earlier.snippet and earlier.finished
        # The gate answers the calls of an undone step from the record.
        if without_plan(earlier.snippet.code) != code or earlier.finished.rolled_back:
            continue
        acted = any(call.had_effect for call in earlier.calls.values())
        # Code that failed before it did anything may well work now.
        if acted or (earlier is ran[-1] and earlier.finished.problem is None):
            return earlier
    return None


def without_plan(code: str) -> str:
    """The examples open with a comment, and a model may reword its own without meaning to."""
    lines = dropwhile(lambda line: line.strip()[:1] in ("", "#"), code.splitlines())
    return "\n".join(lines).strip()


def _of(operation: Operation, calls: Iterable[CallRecord]) -> list[CallRecord]:
    return [call for call in calls if call.made.name == operation.name]


def _find(index: dict[Any, list[CallRecord]], forms: tuple[Any, Any]) -> list[CallRecord]:
    return [call for form in forms for call in index.get(form, ())]
