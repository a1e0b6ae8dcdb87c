"""Replies that tools paid for in a step that was cut short, kept for its retry."""

from legionpy._journal.entries import ModelAsked
from legionpy._journal.records import StepRecord
from legionpy._models.protocol import Reply

_KEPT_STEPS = 20


class SpareReplies:
    """A view of the log. Each reply answers one identical request."""

    def __init__(self) -> None:
        self._by_request: dict[str, list[tuple[int, Reply]]] = {}  # each with its step's number

    def find(self, request: str) -> Reply | None:
        kept = self._by_request.get(request)
        return kept[0][1] if kept else None

    def note(self, asked: ModelAsked) -> None:
        if asked.is_reused and (kept := self._by_request.get(asked.request)):
            del kept[0]

    def leave(self, step: StepRecord) -> None:
        """As the next step opens."""
        if self._by_request:
            oldest = step.number - _KEPT_STEPS
            self._by_request = {
                request: recent
                for request, kept in self._by_request.items()
                if (recent := [each for each in kept if each[0] > oldest])
            }
        if not step.asked:
            return
        was_interrupted = step.was_interrupted
        for asked in step.asked:
            finished = (call := step.calls.get(asked.index)) and call.finished
            # A retry that failed will be written yet again, unless it failed on this very reply.
            is_wanted = asked.is_reused and step.problem and finished and not finished.failure
            if asked.reply and (was_interrupted or is_wanted):
                self._by_request.setdefault(asked.request, []).append((step.number, asked.reply))
