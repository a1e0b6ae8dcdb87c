"""Gets a person's decision: from the record, from the approver, or not yet."""

import time
from functools import partial

from legionpy._base.runtime import Runtime
from legionpy._base.text import storable
from legionpy._engine.settings import Approver
from legionpy._engine.state import RunningTurn
from legionpy._engine.tracing import logger
from legionpy._journal.entries import Decided, Hold
from legionpy._journal.views import Pending, pending_of


def decide(turn: RunningTurn, hold: Hold) -> Decided | None:
    """None means that the turn should pause."""
    if recorded := turn.journal.turn.decisions.get(hold.id):
        return recorded
    verdict = None
    if (approver := turn.approver) is not None:
        # The lock is taken on the caller's thread, whose own tool may be about to ask as well.
        pending = pending_of(hold, turn.journal.contents)
        verdict = turn.runtime.on_caller(partial(_ask_approver, approver, pending, turn.runtime))
    if verdict is None:
        if turn.can_pause:
            return None
        approved, text = False, "No person can be asked here."
    elif isinstance(verdict, str):
        approved, text = hold.kind == "question", storable(verdict)
    else:
        approved, text = verdict is True and hold.kind == "approval", ""
    decision = Decided(hold.id, approved, text, time.time())
    turn.journal.append(decision)
    return decision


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
