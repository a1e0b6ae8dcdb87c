"""Questions from a tool that isn't safe to start again, and so goes on from where it asked."""

from legionpy._base.text import storable
from legionpy._engine.approvals import decide
from legionpy._engine.state import RunningCall, Waiting
from legionpy._journal.entries import CallHeld, Hold
from legionpy._journal.records import hold_id


class Questioner:
    """The gate lets such a call in again only while its question is the last thing on record."""

    def __init__(self, call: RunningCall) -> None:
        self._turn, self._record = call.turn, call.record
        self.key = call.record.key
        self.bookmark = next((hold.bookmark for hold in call.record.holds), "")

    def ask(self, place: str, question: str, bookmark: str) -> str | None:
        """None if it is denied. The same question at the same `place` is asked only once."""
        made = self._record.made
        hold = Hold(
            id=hold_id(self.key, place, question),
            kind="question",
            name=made.name,
            arguments=made.arguments,
            question=storable(question),
            conversation_id=self._turn.conversation.stored.id,
            bookmark=bookmark,
        )
        decision = decide(self._turn, hold)
        if decision is None:
            raise Waiting((hold,))
        return decision.text if decision.approved else None

    def go_on(self) -> None:
        """To call before any effect. After this, a crash leaves the call's outcome unknown."""
        if self._record.holds:
            self._turn.journal.append(CallHeld(self._record.made.index, ()))
