"""Records what people decide about a waiting turn, for it and for its sub-agents."""

import contextlib
import time
from dataclasses import dataclass
from typing import Literal

from legionpy._base.errors import ConfigError, LegionError, NotFoundError
from legionpy._base.runtime import Stop
from legionpy._base.text import storable
from legionpy._engine.endings import end_turn
from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import Decided, TurnReopened
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord
from legionpy._journal.stored import StoredJournal
from legionpy._store.protocol import Store


@dataclass(frozen=True, slots=True)
class Decision:
    verb: Literal["approve", "deny", "answer"]
    id: str
    text: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str):
            raise ConfigError(f"{self.verb} takes a pending call's id: result.pending[0].id.")
        if not isinstance(self.text, str):
            raise ConfigError(f"{self.verb} takes text, not a {type(self.text).__name__}.")

    def check(self, turn: TurnRecord) -> None:
        hold = next((hold for hold in turn.holds if hold.id == self.id), None)
        if hold is None and self.id in turn.decisions:
            advice = " Call resume() to go on." if turn.status in ("running", "failed") else ""
            raise NotFoundError(f"The call {self.id!r} has already been decided.{advice}")
        if hold is None:
            waiting = ", ".join(hold.id for hold in turn.holds) or "none"
            raise NotFoundError(f"No call {self.id!r} is pending. Pending now: {waiting}.")
        fitting = "answer" if hold.kind == "question" else "approve"
        if self.verb not in (fitting, "deny"):
            raise ConfigError(f"{hold.name} waits for {fitting}() or deny(), not {self.verb}().")

    def entry(self) -> Decided:
        return Decided(self.id, self.verb != "deny", storable(self.text), time.time())


def record_decisions(
    journal: Journal, decision: Decision | None, parent: RunningTurn | None
) -> None:
    """Stored at once, so that a decision outlasts whatever happens next."""
    if decision:
        journal.stage(decision.entry())
    if parent:
        for hold in journal.turn.holds:
            if decided := parent.journal.turn.decisions.get(hold.id):
                journal.stage(decided)
    journal.flush()


def cancel_children(turn: TurnRecord, store: Store | None) -> None:
    """Ends the stored turns of sub-agents that nobody will come back to."""
    if store is None:
        return
    for call in (call for step in turn.steps for call in step.calls.values() if call.children):
        if call.finished and call.finished.how == "returned":
            continue
        for child in call.children:
            # Only their listed status is at stake, so a failure here isn't worth an error.
            with contextlib.suppress(LegionError):
                _cancel_stored(store, child)


def _cancel_stored(store: Store, id: str) -> None:
    info = store.info(id)
    if info is None or info.status not in ("running", "paused"):
        return
    stored = StoredJournal(id, info.agent, info.identity, store, info.parent)
    cancel_turn(stored, "Its parent's turn has ended.", take_over=True)


def cancel_turn(
    stored: StoredJournal, reason: str, *, only: TurnRecord | None = None, take_over: bool = False
) -> None:
    """Ends an unfinished turn that isn't running here, and those of its sub-agents."""
    with stored.writing(Stop(), take_over=take_over) as journal:
        if only and not (journal.turns and journal.turn is only):
            return
        if only and only.status == "failed":
            journal.stage(TurnReopened())
        if journal.turns and not journal.turn.ended:
            end_turn(journal, "cancelled", reason)
            cancel_children(journal.turn, stored.store)
