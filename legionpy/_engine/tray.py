"""Where every decision about a waiting call is put first, whoever is running the turn.

The turn takes them from here into its journal. A row is removed only once the journal has it, so
whoever adds one and then reads the journal can't miss an earlier decision.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from legionpy._journal.entries import Decided
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord
from legionpy._journal.stored import StoredJournal
from legionpy._store import decisions
from legionpy._store.decisions import Decisions, Row, StoredDecision


class Tray:
    """One conversation's. Its sub-agents use it too."""

    def __init__(self, stored: StoredJournal) -> None:
        self._stored = stored
        # Only the gate can check an edit, so until it has, the journal hears nothing of one.
        self.edits: dict[str, Row] = {}
        self.wants_second_look = False  # at the calls that were held before an edit covered them
        self.is_second_look = False

    @cached_property
    def _rows(self) -> Decisions:
        of_store = getattr(self._stored.store, "decisions", None)
        return of_store(self._stored.id) if of_store else decisions.InMemory()

    @property
    def is_shared(self) -> bool:
        return self._rows.is_shared

    def rows(self) -> dict[str, Row]:
        return self._rows.rows()

    def add(self, ids: Collection[str], row: Row) -> dict[str, Row]:
        """Adds all, or else none, and then gives those that were there first."""
        return self._rows.add(ids, row)

    def withdraw(self, id: str, row: Row) -> None:
        self._rows.replace(id, row, None)

    def has_news(self, turn: TurnRecord) -> bool:
        return self.wants_second_look or any(
            row.state != "failed" and row.message == name_of(turn) and id not in turn.decisions
            for id, row in self.rows().items()
        )

    def take(self, journal: Journal) -> None:
        """For the journal's writer. Stored at once, so that they outlast whatever happens next."""
        turn, rows, self.edits = journal.turn, self.rows(), {}
        self.is_second_look, self.wants_second_look = self.wants_second_look, False
        batches, void = defaultdict(list), set()
        for id, row in rows.items():
            if row.state != "failed" and row.message == name_of(turn):
                batches[row.decision.batch or id].append(id)
        for ids in batches.values():
            if any(id in turn.decisions for id in ids):
                void |= {id for id in ids if id not in turn.decisions}
            elif rows[ids[0]].decision.changes:
                self.edits[ids[0]] = rows[ids[0]]
            else:
                journal.stage(*(entry_of(id, rows[id].decision) for id in ids))
        journal.flush()
        for id, row in rows.items():
            is_past = id in turn.decisions or row.message != name_of(turn)
            if id in void or (is_past and row.state != "waiting"):
                self.withdraw(id, row)

    def accept(self, id: str) -> None:
        """Once the journal has the edit."""
        row = self.edits.pop(id)
        self.wants_second_look |= row.decision.rest
        if row.state == "kept":
            self.withdraw(id, row)

    def refuse(self, id: str, reason: str) -> None:
        """The call of this edit goes on waiting."""
        row = self.edits.pop(id)
        self._rows.replace(id, row, row._replace(state="failed", error=reason))

    def leave_to_any_process(self) -> None:
        """For those that waited for Temporal's workers, which have given up."""
        for id, row in self.rows().items():
            if row.state == "waiting":
                self._rows.replace(id, row, row._replace(state="kept"))


def entry_of(id: str, decision: StoredDecision, arguments: bytes = b"") -> Decided:
    approved = decision.verb != "deny"
    return Decided(
        id, approved, decision.text, decision.time, decision.by, arguments, decision.rest
    )


def name_of(turn: TurnRecord) -> str:
    return message_id(turn.started.key or turn.started.id)


def message_id(key: str) -> str:
    """A digest, because callers build keys from whatever they have at hand."""
    return hashlib.sha256(key.encode()).hexdigest()[:32]
