"""Gets a person's decision: from the record, from an earlier one, from the approver, or not yet."""

import time
from collections.abc import Iterator
from functools import partial

from legionpy._base.runtime import Runtime
from legionpy._base.stop import Stopped
from legionpy._base.text import storable
from legionpy._engine.settings import Approver
from legionpy._engine.state import RunningTurn
from legionpy._engine.tracing import logger
from legionpy._engine.tray import Tray, entry_of, name_of
from legionpy._journal.entries import Decided, Hold
from legionpy._journal.records import StepRecord, random_id
from legionpy._journal.views import Pending, pending_of
from legionpy._store.decisions import Row, StoredDecision, Verb


def decide(turn: RunningTurn, hold: Hold) -> Decided | None:
    """None means that the turn should pause."""
    if recorded := turn.journal.turn.decisions.get(hold.id):
        return recorded
    step = turn.journal.turn.steps[-1]
    if (decision := covering(step, hold) or _verdict(turn, hold)) is None:
        return None
    if hold.kind == "question" and turn.runtime.stop.kind in ("limit", "cancelled"):
        raise Stopped  # its tool may have been given up on, and must not act on a late answer
    decided = entry_of(hold.id, decision)
    if hold.id not in step.held:
        turn.journal.append(decided)
        return decided
    # It has been pending, so someone else may have decided it just now.
    top = next(_outermost_first(turn))
    tray, row = top.conversation.tray, Row(name_of(top.journal.turn), "kept", decision)
    if tray.add([hold.id], row):
        return None
    record(turn, decided)
    tray.withdraw(hold.id, row)
    return decided


def covering(step: StepRecord, hold: Hold) -> StoredDecision | None:
    """An approval of the step's further calls, which no call that comes with a warning is among."""
    rest = step.approved_rest.get(hold.name)
    if rest is None or hold.kind != "approval" or hold.question:
        return None
    return StoredDecision("approve", by=rest.by, time=rest.time, rest=True, batch=random_id())


def record(turn: RunningTurn, decided: Decided) -> None:
    """In each journal that shows the call as pending. After a crash, parents hand it down."""
    for each in _outermost_first(turn):
        each.journal.append(decided)


def tray_of(turn: RunningTurn) -> Tray:
    return next(_outermost_first(turn)).conversation.tray


def _outermost_first(turn: RunningTurn) -> Iterator[RunningTurn]:
    if turn.parent:
        yield from _outermost_first(turn.parent)
    yield turn


def _verdict(turn: RunningTurn, hold: Hold) -> StoredDecision | None:
    verdict = None
    if (approver := turn.approver) is not None:
        # The lock is taken on the caller's thread, whose own tool may be about to ask as well.
        pending = pending_of(hold, turn.journal.contents)
        verdict = turn.runtime.on_caller(partial(_ask_approver, approver, pending, turn.runtime))
    verb: Verb = "deny"
    text = ""
    if verdict is None:
        if turn.can_pause:
            return None
        text = "No person can be asked here."
    elif isinstance(verdict, str):
        verb, text = "answer" if hold.kind == "question" else "deny", storable(verdict)
    elif verdict is True and hold.kind == "approval":
        verb = "approve"
    return StoredDecision(verb, text, time=time.time(), batch=random_id())


def _ask_approver(approver: Approver, pending: Pending, runtime: Runtime) -> object:
    with runtime.root.prompt_lock:
        runtime.stop.check()
        runtime.root.prompting = True
        try:
            return runtime.call(approver, pending)
        except Exception:
            logger.exception("The approver raised, so %s is denied.", pending.name)
            return False
        except KeyboardInterrupt:
            runtime.stop.trip(reason="The turn was interrupted.")
            runtime.stop.check()
            raise
        finally:
            runtime.root.prompting = False
