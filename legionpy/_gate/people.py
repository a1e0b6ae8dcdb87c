"""Gets a person's decision: from the record, from the approver, or not yet."""

import time

from legionpy._gate.scope import Scope
from legionpy._journal.entries import Decided, Hold
from legionpy._journal.records import derive_id
from legionpy._results import pending_of
from legionpy._text import storable
from legionpy._tracing import logger


def hold_id(*parts: object) -> str:
    return derive_id(*parts).replace("-", "")[:16]


def decide(scope: Scope, hold: Hold) -> Decided | None:
    """None means that the turn should pause."""
    if recorded := scope.journal.turn.decisions.get(hold.id):
        return recorded
    verdict = _ask_approver(scope, hold)
    if verdict is None:
        if scope.can_pause:
            return None
        approved, text = False, "No person can be asked here."
    elif isinstance(verdict, str):
        approved, text = hold.kind == "question", storable(verdict)
    else:
        approved, text = verdict is True and hold.kind == "approval", ""
    decision = Decided(hold.id, approved, text, time.time())
    scope.journal.stage(decision)
    return decision


def _ask_approver(scope: Scope, hold: Hold) -> object:
    if scope.approver is None:
        return None
    runtime = scope.runtime
    with runtime.root.prompt_lock:
        runtime.stop.check()
        runtime.root.prompting = True
        try:
            return runtime.call(scope.approver, pending_of(hold))
        except Exception:
            logger.exception("The approver raised, so %s is denied.", hold.name)
            return False
        except KeyboardInterrupt:
            runtime.stop.trip(reason="The turn was interrupted.")
            runtime.stop.check()
            raise
        finally:
            runtime.root.prompting = False
