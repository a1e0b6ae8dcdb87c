"""SQLite: a private file in write-ahead mode, shared by the processes of one machine."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from legionpy._base.errors import StoreError
from legionpy._store import schema
from legionpy._store.database import Cursor, Database, Parameters, Row

WAIT_SECONDS = 15.0
REWRITE_BYTES = 128 * 2**20  # rewriting a larger file would hold up running turns

_SETTINGS = (
    "PRAGMA fullfsync = ON",  # on macOS a plain fsync doesn't survive a power cut
    "PRAGMA secure_delete = ON",
    "PRAGMA journal_size_limit = 16777216",  # or the log stays as large as the largest entry
)
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_FENCED = "fenced AS (SELECT * FROM legionpy_conversations WHERE id = :id)"
_BATCH = "batch (number, body) AS (SELECT :number, :body)"

_no_fork = threading.Lock()  # while it is held, no thread forks or opens another store
_databases: "weakref.WeakSet[Sqlite]" = weakref.WeakSet()
_forking: "list[Sqlite]" = []


class _Cursor:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def rows(self, query: str, parameters: Parameters | None = None) -> list[Row]:
        return self._execute(query, parameters).fetchall()

    def change(self, query: str, parameters: Parameters | None = None) -> int:
        return self._execute(query, parameters).rowcount

    def _execute(self, query: str, parameters: Parameters | None) -> sqlite3.Cursor:
        return self.connection.execute(query, {"now": time.time(), **(parameters or {})})


class _Slot:
    """A connection that is opened on demand and used by one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: sqlite3.Connection | None = None
        self.inode = 0

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()


class Sqlite(Database):
    def __init__(self, path: str) -> None:
        self._in_memory = path == ":memory:"
        self.name = path if self._in_memory else os.path.realpath(os.path.expanduser(path))
        # Reads have their own connection, so that they never wait for a commit.
        self._writer = _Slot()
        self._reader = self._writer if self._in_memory else _Slot()
        self._slots = {self._writer, self._reader}
        self._rewrite_owed = False
        self._next_rewrite = 0.0
        with _no_fork:
            _databases.add(self)

    def prepare(self, *, create: bool) -> None:
        if not self._in_memory:
            # Closing any descriptor of a file drops all this process's locks on it, so the one
            # that creates it must be closed before another thread connects.
            with self._translated(), _no_fork:
                self._make_file(create)
            with self._translated(), self._reader.lock:
                pending = self._inspect(create)
            if not pending:
                return
            if pending == schema.MIGRATIONS:
                with suppress(OSError):  # it was there, empty, and may be another user's
                    os.chmod(self.name, 0o600)
        with self.writing() as cursor:
            schema.apply(cursor, self._pending(cursor, create))

    def _make_file(self, create: bool) -> None:
        path = Path(self.name)
        if create:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)  # SQLite copies this to -wal and -shm
        if not path.exists():
            raise schema.no_store(self.name)
        if not path.is_file():
            raise StoreError(f"{self.name} is not a file. Name one, such as runs.db.")
        if 0 < path.stat().st_size < 512:  # SQLite would take a one-byte file for an empty one
            raise self._not_ours()

    def _inspect(self, create: bool) -> list[schema.Migration]:
        """The migrations that it lacks. Leaves a file that we refuse exactly as it was."""
        # On closing, a writable connection would fold a leftover log into the file, while a
        # read-only one would leave behind a log that it had created.
        mode = "ro" if os.path.exists(f"{self.name}-wal") else "rw"
        with closing(self._connect(mode)) as connection:
            connection.execute("BEGIN")
            return self._pending(_Cursor(connection), create)

    def _pending(self, cursor: Cursor, create: bool) -> list[schema.Migration]:
        names = {name for (name,) in cursor.rows("SELECT name FROM sqlite_master")}
        if names and "legionpy_format" not in names:
            raise self._not_ours()
        return schema.pending(cursor, self.name, exists=bool(names), create=create)

    def _not_ours(self) -> StoreError:
        return StoreError(
            f"{self.name} is not a legionpy store, and was left as it is. Name another file."
        )

    def _connect(self, mode: str = "rw") -> sqlite3.Connection:
        return sqlite3.connect(
            self.name if self._in_memory else f"{Path(self.name).as_uri()}?mode={mode}",
            uri=True,
            timeout=WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, OverflowError, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._not_ours() from error
            advice = {
                sqlite3.SQLITE_BUSY: " Another process is holding it: is one suspended?",
                sqlite3.SQLITE_FULL: " Free some space, then resume.",
                sqlite3.SQLITE_IOERR: " Check that the disk has space, then resume.",
            }.get(code, "")
            raise StoreError(f"Can't use the store {self.name}: {error}.{advice}") from error

    @contextmanager
    def _using(self, slot: _Slot) -> Iterator[_Cursor]:
        if not slot.lock.acquire(timeout=2 * WAIT_SECONDS):
            raise StoreError(f"Timed out waiting for other threads to finish with {self.name}.")
        try:
            with self._translated():
                # SQLite would go on committing to a file that has been deleted.
                inode = 0 if self._in_memory else os.stat(self.name).st_ino
                if inode != slot.inode:
                    slot.close()
                    slot.inode = inode
                if slot.connection is None:
                    slot.connection = self._open(for_writing=slot is self._writer)
                yield _Cursor(slot.connection)
        finally:
            slot.lock.release()

    def _open(self, *, for_writing: bool) -> sqlite3.Connection:
        connection = self._connect()
        try:
            for setting in _SETTINGS:
                connection.execute(setting)
            if for_writing:
                _use_write_ahead_log(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def reading(self) -> AbstractContextManager[Cursor]:
        return self._using(self._reader)

    @contextmanager
    def writing(
        self, *, lock: str | None = None, durable: bool = True, urgent: bool = False
    ) -> Iterator[Cursor]:
        # SQLite has one write lock, which stands for every named one.
        with self._using(self._writer) as cursor:
            connection = cursor.connection
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            try:
                connection.execute("BEGIN IMMEDIATE")
                yield cursor
                connection.commit()
            finally:
                connection.rollback()

    def append(
        self, fence: str, inserts: Sequence[str], parameters: Parameters, bodies: Sequence[str]
    ) -> bool:
        with self.writing() as cursor:
            if not cursor.change(fence, parameters):
                return False
            for insert in inserts:
                if "batch" not in insert:
                    cursor.change(f"WITH {_FENCED} {insert}", parameters)
                    continue
                for number, body in enumerate(bodies, 1):
                    row = {**parameters, "number": number, "body": body}
                    cursor.change(f"WITH {_FENCED}, {_BATCH} {insert}", row)
        return True

    def connection_mark(self) -> None:
        return None

    def connection_closed(self, cursor: Cursor, mark: str) -> bool:
        return False

    def erase_deleted(self) -> None:
        # The rows are zeroed, but SQLite leaves stray copies when it moves rows between pages,
        # and only a rewrite removes those. A run of deletes would take quadratic time, so after
        # the first second rewrites get a tenth of the time, and the last is left for closing.
        self._rewrite_owed = not self._in_memory
        started = time.monotonic()
        if started >= self._next_rewrite:
            self._rewrite()
            spent = time.monotonic() - started
            self._next_rewrite = max(self._next_rewrite, started - 10) + 10 * spent
        self._empty_log()

    def _rewrite(self) -> None:
        with suppress(StoreError), self._using(self._writer) as cursor:
            if self._rewrite_owed and cursor.rows(_BYTES_IN_USE)[0][0] <= REWRITE_BYTES:
                cursor.rows("PRAGMA synchronous = FULL")
                cursor.rows("VACUUM")
            self._rewrite_owed = False

    def _empty_log(self) -> None:
        # It has older copies of pages. This blocks writers while it waits for readers, so it
        # doesn't wait long.
        with suppress(StoreError), self._using(self._writer) as cursor:
            cursor.rows("PRAGMA busy_timeout = 2000")
            try:
                cursor.rows("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                cursor.rows(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000:.0f}")

    def disconnect(self) -> None:
        if self._rewrite_owed:
            self._rewrite()
            self._empty_log()
        for slot in self._slots:
            if slot.lock.acquire(timeout=WAIT_SECONDS):
                try:
                    slot.close()
                finally:
                    slot.lock.release()

    def before_fork(self) -> None:
        for slot in self._slots:
            slot.lock.acquire()
            if not self._in_memory:
                slot.close()

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._rewrite_owed = False
        for slot in self._slots:
            slot.lock.release()


def _before_fork() -> None:
    # A child inherits SQLite's record of the locks but not the locks. Even its new connections
    # would trust that record and lose commits, so nothing may be open during a fork. `PerProcess`
    # would act too late, after it.
    _no_fork.acquire()
    for database in list(_databases):
        database.before_fork()
        _forking.append(database)


def _after_fork(*, child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(child=child)
    _no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # This pragma doesn't wait its turn when several processes create the file at once.
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
