"""Keeps the host's objects of paused turns, so that an approval here finds them alive."""

import threading
from weakref import WeakKeyDictionary

from legionpy._engine.state import RunningTurn
from legionpy._journal.log import Journal
from legionpy._journal.stored import StoredJournal
from legionpy._tools import Crossing
from legionpy_sandbox.per_process import PerProcess

_MOST_TURNS = 256  # beyond these, the oldest goes on as it would in another process

# The `with` blocks that wait in this process, each for its own step and those of its parents.
# No agent owns this, since any agent on the store, and any parent, can end such a step.
_waiting = PerProcess(lambda: (threading.Lock(), WeakKeyDictionary[Crossing, set[str]]()))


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


def leave_open(turn: RunningTurn) -> None:
    """Notes the blocks of a turn that has paused."""
    crossing, steps = turn.conversation.crossing, {turn.journal.turn.steps[-1].id}
    while turn.parent:
        turn = turn.parent
        steps.add(turn.journal.turn.steps[-1].id)
    if crossing.contexts.open:
        lock, waiting = _waiting.get()
        with lock:
            waiting[crossing] = steps


def take_up(turn: RunningTurn) -> None:
    """Before a step runs: ends the blocks of earlier ones, and leaves its own to it."""
    lock, waiting = _waiting.get()
    if waiting:
        end_blocks(turn.journal)
        with lock:
            waiting.pop(turn.conversation.crossing, None)


def end_blocks(
    journal: Journal, reason: str = "The step was stopped.", *, even_if_waiting: bool = False
) -> None:
    """Ends those that wait for a step of this conversation which is over, whoever ended it."""
    lock, waiting = _waiting.get()
    if not waiting:
        return
    steps = (step for turn in list(journal.turns) for step in list(turn.steps))
    over = {step.id for step in steps if even_if_waiting or step.finished or not step.is_open}
    with lock:
        ended = [crossing for crossing, ids in waiting.items() if not over.isdisjoint(ids)]
        for crossing in ended:
            del waiting[crossing]
    for crossing in ended:
        crossing.contexts.abort(reason)
