"""Gets a person's decision: from the record, from the approver, or not yet."""

import time
from functools import partial

from legionpy._base.runtime import Runtime
from legionpy._base.text import storable
from legionpy._engine.results import pending_of
from legionpy._engine.state import Approver, Scope
from legionpy._engine.tracing import logger
from legionpy._journal.entries import Decided, Hold
from legionpy._journal.records import derive_id


def hold_id(*parts: object) -> str:
    return derive_id(*parts).replace("-", "")[:16]


def decide(scope: Scope, hold: Hold) -> Decided | None:
    """None means that the turn should pause."""
    if recorded := scope.journal.turn.decisions.get(hold.id):
        return recorded
    verdict = None
    if (approver := scope.approver) is not None:
        # The lock is taken on the caller's thread, whose own tool may be about to ask as well.
        verdict = scope.runtime.on_caller(partial(_ask_approver, approver, hold, scope.runtime))
    if verdict is None:
        if scope.can_pause:
            return None
        approved, text = False, "No person can be asked here."
    elif isinstance(verdict, str):
        approved, text = hold.kind == "question", storable(verdict)
    else:
        approved, text = verdict is True and hold.kind == "approval", ""
    decision = Decided(hold.id, approved, text, time.time())
    scope.journal.append(decision)
    return decision


def _ask_approver(approver: Approver, hold: Hold, runtime: Runtime) -> object:
    with runtime.root.prompt_lock:
        runtime.stop.check()
        runtime.root.prompting = True
        try:
            return runtime.call(approver, pending_of(hold))
        except Exception:
            logger.exception("The approver raised, so %s is denied.", hold.name)
            return False
        except KeyboardInterrupt:
            runtime.stop.trip(reason="The turn was interrupted.")
            runtime.stop.check()
            raise
        finally:
            runtime.root.prompting = False
