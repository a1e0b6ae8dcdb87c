"""One lease covers all of a store's writers, so a heartbeat costs the same for one or thousands.

A lease only decides when another process may take a conversation. What keeps the old writer out
afterwards is its token, so a wrong guess about who is alive can't corrupt anything.
"""

import secrets
import threading
import time
import weakref
from contextlib import suppress

from legionpy._base.errors import StoreError
from legionpy._store import processes, usage
from legionpy._store.database import Cursor, Database

_RENEW = """
    INSERT INTO legionpy_leases (id, expires, process, connection)
    VALUES (:lease, :now + :seconds, :process, :connection)
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, connection = excluded.connection"""
_HOLDER = "SELECT process, connection FROM legionpy_leases WHERE id = :lease AND expires > :now"
_HELD = "SELECT id, writer FROM legionpy_conversations WHERE lease = :lease"
_FREE = "UPDATE legionpy_conversations SET writer = NULL, lease = NULL, account = NULL"
_PRUNE = "DELETE FROM legionpy_leases WHERE expires < :now"


class Lease:
    """One process's. It lives as long as its store, its writers or its heartbeat."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self._seconds = float(seconds)
        self._ended = False
        self.id = secrets.token_hex(16)
        # Weak, so that a writer that was dropped without being closed frees its conversation.
        self._writers: weakref.WeakValueDictionary[str, object] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._heart: threading.Thread | None = None
        self._renewed = 0.0
        self._connection: str | None = None
        self._unreleased: set[str] = set()  # tokens that the database may still have
        # This also runs at exit, which leaves a SQLite store as a single file.
        weakref.finalize(self, database.disconnect)

    def add(self, token: str, writer: object) -> None:
        """Keeps the lease alive for a writer that is about to claim a conversation."""
        with self._lock:
            self._writers[token] = writer
            self._unreleased.add(token)
            if self._heart is None:
                heart = threading.Thread(target=self._beat, name="legionpy-lease", daemon=True)
                heart.start()
                self._heart = heart
        self._renew_if_due()

    def covers(self, token: str) -> bool:
        return not self._ended and token in self._writers

    def discard(self, token: str, *, released: bool) -> None:
        """Unless `released`, the heartbeat frees its conversation as soon as it can."""
        with self._lock:
            self._writers.pop(token, None)
            if released:
                self._unreleased.discard(token)

    def release(self, id: str, token: str) -> None:
        with self._database.writing(durable=False) as cursor:
            cursor.change(f"{_FREE} WHERE id = :id AND writer = :token", {"id": id, "token": token})

    def count_living(self, cursor: Cursor, holders: list[tuple[str, str]]) -> int:
        """How many of these (lease, writer token) pairs still hold their conversations."""
        return sum(self.which_live(cursor, holders))

    def which_live(self, cursor: Cursor, holders: list[tuple[str, str]]) -> list[bool]:
        others = {lease for lease, _ in holders if lease != self.id}
        living = {lease for lease in others if self._is_living(cursor, lease)}
        return [lease in living or self.covers(token) for lease, token in holders]

    def end(self) -> None:
        self._ended = True
        self._wake.set()
        if heart := self._heart:
            heart.join()
        if self._renewed:
            with suppress(StoreError), self._database.writing(durable=False) as cursor:
                cursor.change(f"{_FREE} WHERE lease = :lease", {"lease": self.id})
                cursor.change("DELETE FROM legionpy_leases WHERE id = :lease", {"lease": self.id})

    def _is_living(self, cursor: Cursor, lease: str) -> bool:
        for process, connection in cursor.rows(_HOLDER, {"lease": lease}):
            alive = processes.is_alive(process)
            if alive is not None:
                return alive
            return connection is None or not self._database.connection_closed(cursor, connection)
        return False

    def _beat(self) -> None:
        while not self._wake.wait(min(self._seconds / 6, 1.0)):
            with self._lock:
                if not self._unreleased:
                    self._heart = None
                    return
                abandoned = {token for token in self._unreleased if token not in self._writers}
            with suppress(StoreError):  # tried again at the next beat
                self._renew_if_due()
                if abandoned:
                    self._release_abandoned(abandoned)

    def _renew_if_due(self) -> None:
        connection = self._database.connection_mark()
        # The wall clock, because the monotonic one stands still while a laptop sleeps.
        now = time.time()
        if connection == self._connection and 0 <= now - self._renewed < self._seconds / 3:
            return
        lease = {"lease": self.id, "seconds": self._seconds, "process": processes.own_mark()}
        with self._database.writing(durable=False, urgent=True) as cursor:
            cursor.change(_RENEW, {**lease, "connection": connection})
        self._renewed, self._connection = now, connection
        with suppress(StoreError), self._database.writing(durable=False, urgent=True) as cursor:
            cursor.change(_PRUNE)
            cursor.change(usage.PRUNE)

    def _release_abandoned(self, tokens: set[str]) -> None:
        with self._database.reading() as cursor:
            held = cursor.rows(_HELD, {"lease": self.id})
        for id, token in held:
            if token not in self._writers and not self._ended:
                self.release(id, token)
        with self._lock:
            self._unreleased -= tokens
