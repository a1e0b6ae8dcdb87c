"""The rule against repeats: which calls an interruption protects, and what a retry of one gets."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile
from typing import Any

from legionpy._engine import left_out
from legionpy._engine.likeness import Earlier, Evidence
from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import CallFinished, CallMade
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.values import canonical
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_call
from legionpy._tools import Operation
from legionpy_sandbox import wire

# The calls of one function: by their exact forms, and by their marks once those are needed.
Known = tuple[dict[Any, list[CallRecord]], Callable[[], Earlier]]
_STEPS_OF_SUSPICION = 10  # of a caller's, for whom no answer ends the matter


class Protected:
    """The calls that a retry must not double, as a view of one conversation's journal."""

    def __init__(self) -> None:
        self._follow(None)

    def _follow(self, journal: Journal | None) -> None:
        self.salvaged: list[CallRecord] = []  # done in a step that was cut short
        self.suspect: list[CallRecord] = []  # the same, but their records can't answer a retry
        self.in_doubt: list[CallRecord] = []
        self.acted: dict[str, StepRecord] = {}  # this turn's steps with an effect, by their code
        self._journal = journal
        self._turn: TurnRecord | None = None
        self._steps = 0  # how many of that turn's it has seen

    @property
    def calls(self) -> list[CallRecord]:
        return [*self.in_doubt, *self.salvaged, *self.suspect]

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
                    if step.calls or step.problem:
                        self._note(turn, step)

    def _begin(self, turn: TurnRecord, *, is_new_task: bool) -> None:
        if is_new_task:
            # "Try again" may follow, and only a person knows if that is meant to repeat anything.
            was_cut_short = self._turn and self._turn.status != "done"
            self.salvaged, self.in_doubt, self.suspect = [], [], self.calls if was_cut_short else []
        self._turn, self._steps, self.acted = turn, 0, {}

    def _note(self, turn: TurnRecord, step: StepRecord) -> None:
        problem, calls = step.problem, step.calls.values()
        self.in_doubt += step.in_doubt
        # The gate answers the calls of an undone step from the record.
        is_standing = step.replied and step.finished and not step.finished.rolled_back
        if is_standing and any(call.had_effect for call in calls):
            self.acted[without_plan(step.code or "")] = step
        if any(call.spent and call.spent.was_interrupted for call in calls):
            self.suspect += step.delegated
        if step.was_interrupted and problem and problem.type == "VariablesLost":
            # To get its variables back, the model may write any step of this turn again.
            self._protect(turn.steps[: self._steps])
        elif step.was_interrupted:
            self._protect([step])
        elif calls and (protected := self.calls):
            names = {call.made.name for call in _recent(protected, step)}
            if problem and any(call.made.key or call.made.name in names for call in calls):
                self._protect([step])  # a retry that failed will be written yet again
            elif step.replied is None and not problem:
                used = {call.made.key for call in calls}
                self.salvaged = [call for call in self.salvaged if call.key not in used]

    def _protect(self, steps: list[StepRecord]) -> None:
        salvaged, suspect = dict.fromkeys(self.salvaged), dict.fromkeys(self.suspect)
        for step in steps:
            suspect |= dict.fromkeys(step.delegated)
            for call, is_sure in _effects(step):
                (salvaged if is_sure else suspect)[call] = None
        self.salvaged, self.suspect = list(salvaged), list(suspect)


def _effects(step: StepRecord) -> Iterator[tuple[CallRecord, bool]]:
    """Each with whether its record can answer a retry: a `with` may have undone it."""
    calls = list(step.calls.values())
    entered = [call.made.raw for call in calls if call.enters]
    blocks: list[list[CallRecord]] = [[]]
    for call in calls:
        if call.enters:
            blocks += [[]] * call.had_effect
        elif call.exits:
            inside = blocks.pop() if len(blocks) > 1 else []
            sent: Any = wire.decode(call.made.raw)
            if call.had_effect and not any(sent[0][1:]):  # it was given no exception
                blocks[-1] += inside
            else:
                yield from ((each, False) for each in inside)
        elif call.had_effect and entered and _gave_one_of(call, entered):
            # A retry needs a new object for its `with`, and making one may be an effect too.
            yield from [(call, False)] * (not call.made.idempotent)
        elif call.had_effect:
            blocks[-1].append(call)
    yield from ((call, not depth) for depth, block in enumerate(blocks) for call in block)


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
    """For one step. A parent's calls count too, or it could have a sub-agent make them again."""

    def __init__(self, turn: RunningTurn, step: StepRecord, protected: Protected) -> None:
        self._turn, self._step, self._salvaged = turn, step, set(protected.salvaged)
        self._is_calm = not (turn.parent or protected.calls)  # no earlier step bears on this one
        # Three identical calls on record answer three of this step's; a fourth is new work.
        self._used = {call.made.key for call in step.calls.values()}
        self._lineage = [(turn.journal, step, protected)]
        while parent := turn.parent:
            turn, step = parent, parent.journal.turn.steps[-1]
            self._lineage.append((turn.journal, step, turn.conversation.protected))
        self._functions: dict[tuple[str, int], Known | None] = {}
        self._left_out = left_out.standing(turn.journal)  # the outermost is the one that forks
        self._left_out_forms: dict[str, dict[Any, list[CallRecord]]] = {}  # by function

    def judge(self, operation: Operation, made: CallMade) -> Repeat | None:
        """None for new work."""
        if self._is_calm and not (self._step.in_doubt or self._left_out):
            return None
        if made.read_only or operation.is_block_edge:  # a `with` is opened and closed anew
            return None
        state = operation.name, sum(len(step.in_doubt) for _, step, _ in self._lineage)
        try:
            if state not in self._functions:
                self._functions[state] = self._gather(operation)
            known = self._functions[state]
            repeat = self._compare(operation, made, known) if known else None
            return repeat or self._compare_with_left_out(operation, made)
        except Exception:  # what can't be compared is for a person to judge
            return Repeat(warning=notice("may_repeat", call=f"a call of {operation.name}"))

    def _gather(self, operation: Operation) -> Known | None:
        by_form, recent, sources = defaultdict(list), [], []
        for depth, (journal, step, protected) in enumerate(self._lineage):
            calls = [c for c in step.in_doubt + protected.calls if c.made.name == operation.name]
            calls = [c for c in calls if not (depth and c.children)]  # only what those did counts
            exact = {*self._salvaged, *step.in_doubt, *protected.in_doubt}
            for call in filter(exact.__contains__, calls):
                for form in self._forms(operation, call.made):
                    by_form[form].append(call)
            recent += (calls := _recent(calls, step))
            sources.append((journal, min((call.step_number for call in calls), default=0)))
        order = ["self", *(each.name for each in operation.parameters)]
        earlier = cache(lambda: Earlier(recent, order, Evidence(sources)))
        return (by_form, earlier) if by_form or recent else None

    def _compare(self, operation: Operation, made: CallMade, known: Known) -> Repeat | None:
        by_form, earlier = known
        same = [call for form in self._forms(operation, made) for call in by_form.get(form, ())]
        if done := self._take([call for call in same if call in self._salvaged]):
            return Repeat(done.key, outcome=done.finished)
        if doubtful := [call for call in same if call not in self._salvaged]:
            first = self._take(doubtful)
            if operation.idempotent:  # further calls under the same key would be dropped
                return Repeat(first.key) if first else None
            return Repeat((first or doubtful[0]).key, warning=notice("may_repeat_unknown"))
        for call in earlier().like(made):
            if not (call in self._salvaged and call.key in self._used):
                return Repeat(warning=notice("may_repeat", call=describe_call(call)))
        return None

    def _compare_with_left_out(self, operation: Operation, made: CallMade) -> Repeat | None:
        """A fork that does just what its original did gets the same results. Else a person says."""
        if (by_form := self._left_out_forms.get(operation.name)) is None:
            by_form = defaultdict(list)
            for call in (call for call in self._left_out if call.made.name == operation.name):
                for form in self._forms(operation, call.made):
                    by_form[form].append(call)
            self._left_out_forms[operation.name] = by_form
        forms = self._forms(operation, made) if by_form else ()
        if not (same := [call for form in forms for call in by_form.get(form, ())]):
            return None
        steps = left_out.steps_since(self._lineage[-1][0])
        if (first := left_out.unclaimed(same, steps)) is None:
            return None
        since = (call for step in steps for call in list(step.calls.values()))
        has_acted = any(call.started and not call.made.read_only for call in since)
        if first.finished and not (has_acted or self._turn.parent):
            return Repeat(first.key, outcome=first.finished)
        return Repeat(warning=notice("left_out", call=describe_call(first)))

    def _forms(self, operation: Operation, made: CallMade) -> tuple[Any, Any]:
        """A call is identical by what the snippet sent, or by what the tool would get."""
        given: Any = wire.decode(made.arguments)
        turn, identity = self._turn, operation.identity(given)
        data = turn.conversation.crossing.encode(identity, turn.offering)
        return (made.raw, *sorted(file.hash for file in made.files)), canonical(wire.decode(data))

    def _take(self, matches: list[CallRecord]) -> CallRecord | None:
        if call := next((call for call in matches if call.key not in self._used), None):
            self._used.add(call.key)
        return call


def repeated_step(turn: RunningTurn, step: StepRecord) -> StepRecord | None:
    """Small models often send their last reply again, and tools must not act twice for that."""
    code, protected = without_plan(step.code or ""), turn.conversation.protected
    last = next((each for each in reversed(turn.journal.turn.steps) if each.finished), None)
    # Code that failed before it did anything may well work now.
    if last and last.problem is None and without_plan(last.code or "") == code:
        return last
    protected.catch_up(turn.journal)
    earlier: StepRecord | None = protected.acted.get(code)
    return earlier


def without_plan(code: str) -> str:
    """The examples open with a comment, and a model may reword its own without meaning to."""
    lines = dropwhile(lambda line: line.strip()[:1] in ("", "#"), code.splitlines())
    return "\n".join(lines).strip()
