"""What a conversation has heard, and from whom, in the order of the log. The guard reads it."""

from typing import NamedTuple

from legionpy._journal import entries
from legionpy._journal.records import CallRecord, TurnRecord


class Verdict(NamedTuple):
    decided: entries.Decided
    hold: entries.Hold | None


# A call stands alone where it starts, and with its outcome where it ends. Text is the user's.
Event = (
    TurnRecord
    | CallRecord
    | tuple[CallRecord, entries.CallFinished]
    | Verdict
    | entries.Marked
    | entries.Passed
    | str
)


class Trail:
    """Only references are kept here, so that it costs next to nothing until a guard needs it."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.called: set[str] = set()
        self.sources: dict[str, None] = {}  # what untrusted things it has touched, for a person
        # By a function's name, or by one call's step and index.
        self.marks: dict[str | tuple[int, int], entries.Marked] = {}
        self.relayed: set[str] = set()  # the ids of the turns whose task a model wrote

    def turn_started(self, turn: TurnRecord) -> None:
        self.events.append(turn)
        self.sources.update(dict.fromkeys(turn.started.untrusted))
        if any(each.role == "tool" for each in turn.history):
            self.sources["a tool's result in the given history"] = None

    def call_started(self, call: CallRecord) -> None:
        self.events.append(call)
        self.called.add(call.made.name)

    def marked(self, entry: entries.Marked, turn: TurnRecord, step: int) -> None:
        self.events.append(entry)
        if entry.kind == "relayed":
            self.relayed.add(turn.started.id)
        elif entry.kind == "untrusted":
            self.sources[entry.source] = None
        key = entry.function if entry.index is None else (step, entry.index)
        if key and (entry.kind == "untrusted" or key not in self.marks):
            self.marks[key] = entry

    def mark_of(self, call: CallRecord) -> entries.Marked | None:
        """The graver of its own and its function's."""
        own = self.marks.get((call.step_number, call.made.index))
        shared = self.marks.get(call.made.name)
        return shared if own is None or (shared and shared.kind == "untrusted") else own
