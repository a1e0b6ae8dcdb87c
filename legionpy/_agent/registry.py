"""An agent's conversations in this process. Front ends get their `Turns` here."""

import threading
import weakref

from legionpy._agent.forks import fork
from legionpy._agent.setup import Setup
from legionpy._agent.turns import Turns
from legionpy._base.errors import ConfigError, optional, other_identity
from legionpy._engine.pool import Closer
from legionpy._journal.records import random_id
from legionpy._journal.stored import StoredJournal
from legionpy._store import open_store
from legionpy._store.protocol import Store


class Registry:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        given = setup.store
        self.store = given if given is None or isinstance(given, Store) else open_store(given)
        self._open = weakref.WeakValueDictionary[str, Turns]()
        self._unstored: dict[str, Turns] = {}  # named conversations that only we can remember
        self._lock = threading.Lock()
        self._closed = False
        self._closer = Closer(setup.pool)

    def open(self, id: str | None, identity: str | None, *, can_pause: bool = True) -> Turns:
        """Starts a conversation, or gives the one with this id, which must be this identity's."""
        turns = self.open_unshared(id, identity, can_pause=can_pause)
        with self._lock:
            known = self._open.setdefault(turns.stored.id, turns)
            if known.stored.identity != identity:
                if self.store is None:
                    raise other_identity(turns.stored.id, identity)
                known = self._open[turns.stored.id] = turns  # the store has the last word
            if id and self.store is None:
                self._unstored[id] = known
        return known

    def open_unshared(
        self, id: str | None, identity: str | None, *, can_pause: bool = True
    ) -> Turns:
        """As `open`, but it shares nothing with this process's own, as if it were another's."""
        self.check_open()
        optional("identity", identity, str)
        if optional("id", id, str) == "":
            raise ConfigError("A conversation's id can't be empty. Leave it out to get a new one.")
        stored = StoredJournal(id or random_id(), self.setup.name, identity, self.store)
        if id:
            stored.check_stored_owner()
        return Turns(self.setup, stored, can_pause=can_pause)

    def fork(self, source: Turns, count: int | None, id: str | None = None) -> Turns:
        """A new conversation with the first turns of this one."""
        branch = self.open(id, source.stored.identity)
        fork(source, branch, count)
        return branch

    def replace(self, id: str, identity: str | None, setup: Setup) -> Turns:
        """New turns under this id, which are closed with the agent."""
        turns = self._open[id] = Turns(setup, StoredJournal(id, setup.name, identity, self.store))
        return turns

    def for_take_over(self, turns: Turns) -> Turns:
        """Turns that can take the conversation over from a turn of this very process."""
        stored = turns.stored
        if stored.running is None or self.store is None:
            return turns
        return self.replace(stored.id, stored.identity, self.setup)

    def forget(self, turns: Turns) -> None:
        with self._lock:
            if self._open.get(turns.stored.id) is turns:
                del self._open[turns.stored.id]
                self._unstored.pop(turns.stored.id, None)
        turns.close()

    def close(self) -> None:
        self._closed = True
        every = list(self._open.values())
        for turns in every:
            turns.close()
        self._unstored.clear()
        self.setup.pool.close()
        # A tool that is still running needs the store for its outcome. It then closes by itself.
        is_ours = self.store is not self.setup.store
        if self.store and is_ours and not any(turns.stored.running for turns in every):
            self.store.close()

    def check_open(self) -> None:
        if self._closed:
            raise ConfigError(f"The agent {self.setup.name!r} is closed. Create a new one.")
