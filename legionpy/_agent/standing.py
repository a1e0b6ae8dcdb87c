"""Tells a turn that is running from one that has lost its process."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from legionpy._engine.tray import name_of
from legionpy._journal.effects import stored_turns
from legionpy._store.protocol import ConversationInfo, Status, Store
from legionpy._store.sql_store import SqlStore

# Nobody is running either. A Temporal worker will take up one that is queued.
Standing = Status | Literal["interrupted", "queued"]
UNHELD = ("interrupted", "queued")
_MOST_UNFINISHED = 10_000


def standings(store: Store, found: Sequence[ConversationInfo]) -> dict[str, Standing]:
    """By id. A store of the user's own can't say who is alive, so there it is the status."""
    known: dict[str, Standing] = {info.id: info.status for info in found}
    unfinished = [info.id for info in found if info.status in ("running", "paused")]
    if not (unfinished and isinstance(store, SqlStore)):
        return known
    parents = {info.id: info.parent for info in found}
    for id, unheld in store.unheld(unfinished).items():
        if (parent_id := parents[id]) and (parent := store.info(parent_id)):
            # A sub-agent goes on when its parent does.
            is_queued = standings(store, [parent])[parent_id] in ("queued", "running")
        else:
            is_queued = unheld.is_for_workers or _is_resubmitted(store, id, unheld.messages)
        known[id] = "queued" if is_queued else "interrupted"
    return known


def find_listed(
    store: Store, status: Any, limit: int, offset: int, **filters: Any
) -> list[ConversationInfo]:
    """As the store's `find`, but the status may also be "interrupted"."""
    find = partial(store.find, **filters)
    if status != "interrupted":
        return find(status=status, limit=limit, offset=offset)
    found = [
        *find(status="running", limit=_MOST_UNFINISHED),
        *find(status="paused", limit=_MOST_UNFINISHED),
    ]
    known = standings(store, found)
    found = [info for info in found if known[info.id] == "interrupted"]
    return sorted(found, key=lambda info: -info.updated)[offset : offset + limit]


def _is_resubmitted(store: Store, id: str, messages: set[str]) -> bool:
    """A message that only waits behind the turn doesn't make a worker continue that."""
    if not messages:
        return False
    turns = stored_turns(store, id)
    return not turns or name_of(turns[-1]) in messages
