"""PostgreSQL: shared by any number of machines. An append is one statement and one round trip."""

import functools
import hashlib
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from legionpy._base.errors import ConfigError, StoreError
from legionpy._store import schema
from legionpy._store.database import Cursor, Database, Parameters, Row, T
from legionpy._store.outage import Outage, Unreachable
from legionpy._store.postgres_pool import SILENCE_SECONDS, Pool, Silence, TimedConnection
from legionpy_sandbox.per_process import PerProcess

POOL_SIZE = 8
FROZEN_SECONDS = 5.0  # the server ends a transaction whose client has stalled this long

_QUEUES = 64
_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "fallback_application_name": "legionpy",
    "keepalives_idle": "30",
}
# An application's database may have defaults that would break our promises.
_SETTINGS = """
    SET lock_timeout = '12s';
    SET default_transaction_isolation = 'read committed';
    SET extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""
_NOW = "date_part('epoch', statement_timestamp())"
_SERVER_START = "date_part('epoch', pg_postmaster_start_time())"
_BATCH = (
    "batch (body, number) AS (SELECT * FROM unnest(CAST(%(bodies)b AS text[])) WITH ORDINALITY)"
)
# Not to_regclass, whose cache can miss a table made while this transaction waited for its lock.
_HAS_TABLES = """
    SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = 'legionpy_format' AND nspname = ANY (current_schemas(false))"""


class _Cursor:
    def __init__(self, connection: TimedConnection) -> None:
        self.connection = connection

    def rows(self, query: str, parameters: Parameters | None = None) -> list[Row]:
        return self.connection.execute(_translate(query), parameters).fetchall()

    def change(self, query: str, parameters: Parameters | None = None) -> int:
        return self.connection.execute(_translate(query), parameters).rowcount


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self._options = _parse(url)
        user, host, port, database = (
            self._options.get(key, "") for key in ("user", "host", "port", "dbname")
        )
        self.name = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}"
        self._pool = PerProcess(lambda: Pool(self._connect, POOL_SIZE), Pool.disown)
        # The heartbeat's own connection, which also shows others that this process is alive.
        self._lifeline = PerProcess(lambda: Pool(self._connect_lifeline, 1), Pool.disown)
        self._mark: str | None = None
        self._outage = Outage()
        self._queues = PerProcess(lambda: [threading.Lock() for _ in range(_QUEUES)])

    def prepare(self, *, create: bool) -> None:
        with self.reading() as cursor:
            if not self._pending(cursor, create):
                return
        with self.writing(lock="migrate") as cursor:
            schema.apply(cursor, self._pending(cursor, create))

    def _pending(self, cursor: Cursor, create: bool) -> list[schema.Migration]:
        [(encoding,)] = cursor.rows("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"{self.name} has the encoding {encoding}, which can't hold all text. "
                "Use a database created with ENCODING 'UTF8'."
            )
        exists = bool(cursor.rows(_HAS_TABLES))
        return schema.pending(cursor, self.name, exists=exists, create=create)

    def _connect(self) -> TimedConnection:
        options: dict[str, Any] = {**_CONNECTION_DEFAULTS, **self._options}
        options["client_encoding"] = "utf8"
        connection = TimedConnection.connect(autocommit=True, **options)
        with _closed_on_error(connection):
            connection.execute(_SETTINGS, prepare=False)
        return connection

    def _connect_lifeline(self) -> TimedConnection:
        connection = self._connect()
        with _closed_on_error(connection):
            # Behind a pooler the server's session isn't ours, and its end would mean nothing.
            key = secrets.randbits(63)
            rows = _Cursor(connection).rows(
                f"SELECT {_SERVER_START}, pg_advisory_lock(:key) WHERE pg_backend_pid() = :pid",
                {"key": key, "pid": connection.info.backend_pid},
            )
        self._mark = f"{key} {rows[0][0]!r}" if rows else None
        return connection

    @contextmanager
    def _using(self, pool: PerProcess[Pool]) -> Iterator[_Cursor]:
        try:
            with pool.get().connection() as connection:
                yield _Cursor(connection)
            self._outage.end()
        except psycopg.Error as error:
            # Only the first line: the details can quote a row. Nor is the error chained, since
            # it carries the connection's settings.
            reason = str(error).strip().partition("\n")[0]
            for password in (self._options.get("password"), os.environ.get("PGPASSWORD")):
                if password and password not in self.name:
                    reason = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", reason)
            kind = Unreachable if _is_away(error) else StoreError
            raise kind(f"Can't use the store {self.name}: {reason}") from None

    def persist(self, work: Callable[[], T]) -> T:
        return self._outage.ride_out(work)

    def reading(self) -> AbstractContextManager[Cursor]:
        return self._using(self._pool)

    @contextmanager
    def writing(
        self, *, lock: str | None = None, durable: bool = True, urgent: bool = False
    ) -> Iterator[Cursor]:
        # Always durable: writers outlive a crash of the server, and their claims must too.
        pool = self._lifeline if urgent else self._pool
        if lock is None:
            with self._using(pool) as cursor:
                yield cursor
            return
        key = int.from_bytes(hashlib.sha256(f"legionpy {lock}".encode()).digest()[:7])
        # Threads queue here rather than in the server, where each of a frozen process's would be
        # given the lock in turn and hold it until timed out.
        queue = self._queues.get()[key % _QUEUES]
        if not queue.acquire(timeout=SILENCE_SECONDS):
            raise StoreError(f"Timed out waiting for other threads to finish with {self.name}.")
        try:
            with self._using(pool) as cursor, _transaction(cursor.connection, key):
                yield cursor
        finally:
            queue.release()

    def append(
        self, fence: str, inserts: Sequence[str], parameters: Parameters, bodies: Sequence[str]
    ) -> bool:
        # The server starts a statement only once it has all of it, so a client that freezes
        # while sending holds no row lock.
        parts = [f"fenced AS ({fence} RETURNING *)", _BATCH]
        parts += [f"insert_{number} AS ({insert})" for number, insert in enumerate(inserts)]
        query = f"WITH {', '.join(parts)} SELECT 1 FROM fenced"
        with self._using(self._pool) as cursor:
            cursor.connection.extra_seconds = sum(map(len, bodies)) / 4e6
            try:
                return bool(cursor.rows(query, {**parameters, "bodies": list(bodies)}))
            finally:
                cursor.connection.extra_seconds = 0.0

    def connection_mark(self) -> str | None:
        with self._using(self._lifeline):
            return self._mark

    def connection_closed(self, cursor: Cursor, mark: str) -> bool:
        key, started = mark.split()
        # A restart closes the connections of the living too, so it proves nothing.
        query = f"SELECT {_SERVER_START} = :started AND pg_try_advisory_xact_lock_shared(:key)"
        return bool(cursor.rows(query, {"key": int(key), "started": float(started)})[0][0])

    def erase_deleted(self) -> None:
        """Left to the server's vacuum."""

    def disconnect(self) -> None:
        self._pool.get().close()
        self._lifeline.get().close()


def _is_away(error: psycopg.Error) -> bool:
    """Whether the connection was refused or ended. A silent server has had its time already."""
    if not isinstance(error, psycopg.OperationalError) or isinstance(error, Silence):
        return False
    return error.sqlstate is None or error.sqlstate.startswith(("08", "57P"))


@contextmanager
def _transaction(connection: TimedConnection, key: int) -> Iterator[None]:
    try:
        connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL idle_in_transaction_session_timeout = {FROZEN_SECONDS * 1000:.0f};"
            f"SELECT pg_advisory_xact_lock({key})",
            prepare=False,
        )
        yield
        connection.commit()
    finally:
        status = connection.pgconn.transaction_status
        if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):  # the pool then closes it, which also rolls back
                connection.rollback()


@contextmanager
def _closed_on_error(connection: TimedConnection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


@functools.lru_cache(maxsize=256)
def _translate(query: str) -> str:
    return re.sub(r":(\w+)", lambda name: _NOW if name[1] == "now" else f"%({name[1]})s", query)


def _parse(url: str) -> dict[str, str]:
    # libpq's complaints quote the URL, and it takes the rest of a password with an unescaped
    # '@' or '/' for the host or the database, which errors do show.
    with suppress(psycopg.Error, UnicodeError):
        options = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        misread = "@" in options.get("host", "")[1:] + options.get("dbname", "")
        misread |= url.partition("?")[0].count("@") > 1 or "\0" in url
        if not misread and re.fullmatch(r"[\d,]*", options.get("port", "")):
            return options
    raise ConfigError(
        "This PostgreSQL URL is not valid. The form is postgresql://user:password@host:5432/name, "
        "with any of @ / % ? and spaces in the password percent-encoded (@ is %40)."
    )
