"""A pool of connections to PostgreSQL that never wait without bound."""

import os
import selectors
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus

from legionpy._store.database import Row

SILENCE_SECONDS = 20.0

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_T = TypeVar("_T")


class Silence(psycopg.OperationalError):
    """A wait reached its bound."""


class TimedConnection(psycopg.Connection[Row]):
    extra_seconds = 0.0  # for a statement that the server needs longer for

    def wait(self, gen: PQGen[_T], *args: Any, **kwargs: Any) -> _T:
        # No setting covers a server that is frozen: its kernel still answers keepalives.
        return super().wait(self._until_silent(gen), *args, **kwargs)

    def _until_silent(self, operation: PQGen[_T]) -> PQGen[_T]:
        allowed = SILENCE_SECONDS + self.extra_seconds
        try:
            wanted = next(operation)
            silent_since = None
            while True:
                ready = yield wanted
                if ready:
                    silent_since = None
                elif silent_since is None:
                    silent_since = time.monotonic()
                elif time.monotonic() - silent_since > allowed:
                    raise Silence(f"no answer for {allowed:.0f} s")
                wanted = operation.send(ready)
        except StopIteration as finished:
            result: _T = finished.value
            return result

    def is_reusable(self) -> bool:
        """Costs no round trip: an idle connection has something to read only if it was ended."""
        if self.closed or self.pgconn.transaction_status != TransactionStatus.IDLE:
            return False
        with _Selector() as selector:
            selector.register(self.fileno(), selectors.EVENT_READ)
            return not selector.select(0)


class Pool:
    """Connects in the caller's thread.

    psycopg_pool 3.3 connects in background threads. So it reports a wrong database name or a
    server that is down only as a timeout, and still backs off when the server has returned. It
    also needs a round trip at each use to notice a restart.
    """

    def __init__(self, connect: Callable[[], TimedConnection], size: int) -> None:
        self._connect = connect
        self._places = threading.Semaphore(size)
        self._idle: list[TimedConnection] = []
        self._open: set[TimedConnection] = set()

    @contextmanager
    def connection(self) -> Iterator[TimedConnection]:
        if not self._places.acquire(timeout=SILENCE_SECONDS):
            raise Silence(f"every connection was busy for {SILENCE_SECONDS:.0f} s")
        try:
            connection = self._take()
            try:
                yield connection
            finally:
                if connection in self._open and connection.is_reusable():
                    self._idle.append(connection)
                else:
                    self._drop(connection)
        finally:
            self._places.release()

    def _take(self) -> TimedConnection:
        while connection := self._pop_idle():
            if connection.is_reusable():
                return connection
            self._drop(connection)
        connection = self._connect()
        self._open.add(connection)
        return connection

    def _pop_idle(self) -> TimedConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _drop(self, connection: TimedConnection) -> None:
        self._open.discard(connection)
        connection.close()

    def close(self) -> None:
        """Those in use are closed when they are given back."""
        self._open.clear()
        while connection := self._pop_idle():
            connection.close()

    def disown(self) -> None:
        """In a forked child, lets go of the parent's sockets without saying goodbye on them."""
        with open(os.devnull, "wb") as nowhere:
            for connection in self._open:
                if not connection.closed:
                    os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
                    connection.close()
