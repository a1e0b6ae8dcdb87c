"""Finds the conversations that have work to do and no living writer, for a whole list at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from legionpy._store.database import Cursor
from legionpy._store.lease import Lease

_AT_ONCE = 500
_GRACE = 5  # seconds between storing a decision and taking the conversation to apply it

# One statement, or a turn that ends between two would seem to have lost its writer.
_UNFINISHED = """
    SELECT id, status, lease, writer, message, item, state, inbox.created < :now - {grace}
    FROM legionpy_conversations LEFT JOIN legionpy_inbox AS inbox
        ON conversation = id AND state IN ('waiting', 'taken', 'kept')
    WHERE id IN ({ids}) AND status IN ('running', 'paused')"""


@dataclass(slots=True)
class Unheld:
    is_for_workers: bool = False  # Temporal's have begun its turn, or been told to go on with it
    messages: set[str] = field(default_factory=set)  # that wait for them; one may be that turn's


def among(ids: Sequence[str], lease: Lease, cursor: Cursor) -> dict[str, Unheld]:
    found: dict[str, Unheld] = {}
    for start in range(0, len(ids), _AT_ONCE):
        names = {f"id{number}": id for number, id in enumerate(ids[start : start + _AT_ONCE])}
        query = _UNFINISHED.format(grace=_GRACE, ids=", ".join(f":{name}" for name in names))
        rows = cursor.rows(query, names)
        claimed = list({(row[2], row[3]) for row in rows if row[3]})
        lives = dict(zip(claimed, lease.which_live(cursor, claimed), strict=True))
        for id, status, holder, token, message, item, state, is_old in rows:
            is_decided = item not in (None, "message") and (state == "waiting" or is_old)
            if lives.get((holder, token)) or (status == "paused" and not is_decided):
                continue
            unheld = found.setdefault(id, Unheld())
            if item == "message" and state == "waiting":
                unheld.messages.add(message)
            elif state in ("waiting", "taken"):
                unheld.is_for_workers = True
    return found
