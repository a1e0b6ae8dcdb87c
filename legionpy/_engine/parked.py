"""Keeps the host's objects of paused turns, so that an approval here finds them alive."""

import threading

from legionpy._journal.stored import StoredJournal
from legionpy._tools import Crossing

_MOST_TURNS = 256  # beyond these, the oldest goes on as it would in another process


class Parked:
    def __init__(self) -> None:
        self._crossings: dict[tuple[str, str | None], Crossing] = {}
        self._lock = threading.Lock()

    def find(self, owner: StoredJournal) -> Crossing | None:
        return self._crossings.get((owner.id, owner.identity))

    def add(self, owner: StoredJournal, crossing: Crossing) -> None:
        with self._lock:
            if crossing.holds_objects:
                self._crossings[owner.id, owner.identity] = crossing
            if len(self._crossings) <= _MOST_TURNS:
                return
            oldest = self._crossings.pop(next(iter(self._crossings)))
        oldest.contexts.abort("Too many turns are waiting for a person.")

    def remove(self, owner: StoredJournal) -> Crossing | None:
        with self._lock:
            return self._crossings.pop((owner.id, owner.identity), None)

    def release(self, owner: StoredJournal, reason: str) -> None:
        if crossing := self.remove(owner):
            crossing.contexts.abort(reason)

    def close(self) -> None:
        with self._lock:
            crossings, self._crossings = self._crossings, {}
        for crossing in crossings.values():
            crossing.contexts.abort("The agent was closed.")
