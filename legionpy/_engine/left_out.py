"""The effects of the turns that a fork leaves out. They stand, and mustn't be doubled."""

from collections.abc import Iterator

from msgspec.structs import replace

from legionpy._journal.effects import TurnsOf
from legionpy._journal.entries import CallFinished, CallMade, LeftOut
from legionpy._journal.large import size_of
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord

_LARGEST_RESULT = 2**20


def left_out_of(journal: Journal, kept: int, turns_of: TurnsOf) -> LeftOut | None:
    """Results can stand in for the calls only if nothing has happened since their turn."""
    later = [_effects(turn, turns_of) for turn in journal.turns[kept:]]
    # Those that an earlier fork left out here are in the part of the log that is copied.
    inherited = [call for at, calls in journal.left_out.items() if at > kept for call in calls]
    if not (any(later) or inherited):
        return None
    is_latest = not (any(later[1:]) or inherited)
    calls = [*(call for calls in later for call in calls), *inherited]
    return LeftOut(tuple((_intent(c), _result(c, journal.turns[kept], is_latest)) for c in calls))


def _effects(turn: TurnRecord, turns_of: TurnsOf) -> list[CallRecord]:
    """A delegation is no effect in itself, but its sub-agents' calls are."""
    by_key: dict[str, CallRecord] = {}
    for call in (call for step in turn.steps for call in _calls(step, turns_of)):
        acts = not (call.made.read_only or call.children or call.enters or call.exits)
        ran = call.finished.how in ("returned", "unknown") if call.finished else call.started
        if acts and ran:
            by_key[call.key] = call
    return list(by_key.values())


def _calls(step: StepRecord, turns_of: TurnsOf) -> Iterator[CallRecord]:
    yield from (*step.in_doubt, *step.calls.values(), *step.delegated)
    # The step isn't told of a sub-agent's calls while that runs or if it died, nor was in format 1.
    for call in step.calls.values():
        for turn in (turn for id in dict.fromkeys(call.children) for turn in turns_of(id)):
            if turn.parent_call == call.key:
                yield from map(_without_result, _effects(turn, turns_of))


def _without_result(call: CallRecord) -> CallRecord:
    return CallRecord(replace(call.made, key=call.key, started=True), "", call.step_number)


def _intent(call: CallRecord) -> CallMade:
    return replace(call.made, key=call.key)


def _result(call: CallRecord, turn: TurnRecord, is_latest: bool) -> CallFinished | None:
    was = call.finished
    # A sub-agent's call is on record without its `raw` and its result.
    if not (is_latest and was and was.how == "returned" and call.made.raw) or was.files:
        return None
    if call.proposed:  # a person changed it, so it isn't the call that a snippet asks for
        return None
    calls = (each for step in turn.steps for each in step.calls.values())
    if size_of(was, "value") > _LARGEST_RESULT or any(each.enters for each in calls):
        return None  # a `with` may have undone it
    kept = CallFinished(was.index, "returned", was.value, was.failure)
    kept.changes, kept.origins = was.changes, was.origins
    return kept


def standing(journal: Journal) -> list[CallRecord]:
    """Those that bear on the latest turn: none once the fork has given an answer of its own."""
    if not (places := _unsettled(journal)):
        return []
    older = (call for at in places[:-1] for call in journal.left_out[at])
    return [*journal.left_out[places[-1]], *map(_without_result, older)]


def steps_since(journal: Journal) -> list[StepRecord]:
    """Those that the fork has taken itself, while calls were `standing`."""
    return [step for turn in journal.turns[_unsettled(journal)[0] :] for step in turn.steps]


def _unsettled(journal: Journal) -> list[int]:
    """Where it, or what it descends from, was forked with no answer since."""
    turns = journal.turns
    return [at for at in sorted(journal.left_out) if all(t.status != "done" for t in turns[at:-1])]


def unclaimed(same: list[CallRecord], steps: list[StepRecord]) -> CallRecord | None:
    """Each stands for one call of the fork's. A step that failed may be written again."""
    claims = [
        (step, {call.made.key for call in list(step.calls.values())})
        for step in steps
        if step.is_open or not step.was_interrupted
    ]
    used = {key for _, keys in claims for key in keys}
    spent = {key for step, keys in claims if not step.problem for key in keys}
    return next((call for taken in (used, spent) for call in same if call.key not in taken), None)
