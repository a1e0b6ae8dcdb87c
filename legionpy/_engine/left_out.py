"""The effects of the turns that a fork leaves out. They stand, and mustn't be doubled."""

from msgspec.structs import replace

from legionpy._journal.entries import CallFinished, CallMade, LeftOut
from legionpy._journal.large import size_of
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, TurnRecord

_LARGEST_RESULT = 2**20


def left_out_of(journal: Journal, kept: int) -> LeftOut | None:
    """Results can stand in for the calls only if nothing has happened since their turn."""
    later = [_effects(turn) for turn in journal.turns[kept:]]
    # Those that an earlier fork left out here are in the part of the log that is copied.
    inherited = [call for at, calls in journal.left_out.items() if at > kept for call in calls]
    if not (any(later) or inherited):
        return None
    is_latest = not (any(later[1:]) or inherited)
    calls = [*(call for calls in later for call in calls), *inherited]
    return LeftOut(tuple((_intent(c), _result(c, journal.turns[kept], is_latest)) for c in calls))


def _effects(turn: TurnRecord) -> list[CallRecord]:
    """A delegation is no effect in itself, but its sub-agents' calls are."""
    calls = (
        call
        for step in turn.steps
        for call in (*step.calls.values(), *step.delegated, *step.in_doubt)
        if not (call.made.read_only or call.children or call.enters or call.exits)
    )
    return [
        call
        for call in dict.fromkeys(calls)
        if (call.finished.how in ("returned", "unknown") if call.finished else call.started)
    ]


def _intent(call: CallRecord) -> CallMade:
    return replace(call.made, key=call.key)


def _result(call: CallRecord, turn: TurnRecord, is_latest: bool) -> CallFinished | None:
    was = call.finished
    # A sub-agent's call is on record without its `raw` and its result.
    if not (is_latest and was and was.how == "returned" and call.made.raw) or was.files:
        return None
    calls = (each for step in turn.steps for each in step.calls.values())
    if size_of(was, "value") > _LARGEST_RESULT or any(each.enters for each in calls):
        return None  # a `with` may have undone it
    kept = CallFinished(was.index, "returned", was.value, was.failure)
    kept.changes, kept.origins = was.changes, was.origins
    return kept


def standing(journal: Journal) -> list[CallRecord]:
    """Those that bear on the latest turn: none once the fork has given an answer of its own."""
    if not journal.left_out:
        return []
    since = max(journal.left_out)
    is_settled = any(turn.status == "done" for turn in journal.turns[since:-1])
    return [] if is_settled else journal.left_out[since]


def calls_since(journal: Journal) -> list[CallRecord]:
    """Those that the fork has made itself."""
    steps = (step for turn in journal.turns[max(journal.left_out) :] for step in turn.steps)
    return [call for step in steps for call in list(step.calls.values())]
