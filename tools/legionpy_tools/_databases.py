"""SQLite and PostgreSQL behind one small interface.

Each call has a connection of its own: any thread may call, and no setting outlives a statement.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from legionpy import ConfigError

Rows = Iterator[tuple[list[str], Iterable[Sequence[Any]]]]

_HARMLESS_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list"}
_HARMLESS_PRAGMAS |= {"index_list", "index_info", "index_xinfo", "data_version"}


def connect(database: str | Path, seconds: float, max_bytes: int) -> "Sqlite | Postgres":
    scheme, is_url, rest = str(database).partition("://")
    if not is_url:
        return Sqlite(Path(database), seconds, max_bytes)
    if scheme == "sqlite":
        return Sqlite(Path(rest.removeprefix("/")), seconds, max_bytes)
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        return Postgres(f"postgresql://{rest}", seconds)
    raise ConfigError(f"Sql takes an SQLite file or a postgresql:// URL, not {scheme}://.")


def _too_slow(seconds: float) -> TimeoutError:
    return TimeoutError(f"The statement was stopped after {seconds:g} seconds. Ask for less.")


class Sqlite:
    dialect = "The database is SQLite."
    columns = """
        SELECT t.name, c.name, c.type, c."notnull", c.pk > 0,
               (SELECT f."table" || coalesce('(' || f."to" || ')', '')
                FROM pragma_foreign_key_list(t.name) f WHERE f."from" = c.name)
        FROM sqlite_master t, pragma_table_xinfo(t.name) c
        WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' AND c.hidden != 1
        ORDER BY t.name, c.cid"""

    def __init__(self, path: Path, seconds: float, max_bytes: int) -> None:
        self._path, self._seconds, self._max_bytes = path.expanduser().resolve(), seconds, max_bytes
        if not self._path.is_file():
            raise ConfigError(f"Sql needs a database that exists, and {self._path} is no file.")

    @contextmanager
    def select(self, sql: str, params: Sequence[Any], most: int) -> Rows:
        with self._connection("ro") as connection:
            cursor = connection.execute(sql, params)
            yield [column[0] for column in cursor.description or ()], cursor

    def change(self, sql: str, params: Sequence[Any]) -> int:
        with self._connection("rw") as connection:
            cursor = connection.execute(sql, params)
            for _ in cursor:  # RETURNING: the statement commits once its rows are read
                pass
            return int(connection.execute("SELECT changes()").fetchone()[0])

    @contextmanager
    def _connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        deadline = time.monotonic() + self._seconds
        uri = f"{self._path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=self._seconds)) as connection:
                connection.isolation_level = None
                connection.text_factory = lambda data: data.decode(errors="replace")
                connection.execute(f"PRAGMA {'query_only' if mode == 'ro' else 'foreign_keys'}=ON")
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max(self._max_bytes, 1_000_000))
                connection.set_authorizer(_authorize)
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                yield connection
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                raise _too_slow(self._seconds) from None
            code = getattr(error, "sqlite_errorcode", None)
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_AUTH):
                raise PermissionError(f"That statement is not allowed here: {error}") from None
            raise ValueError(f"SQLite: {error}") from None


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    # ATTACH and VACUUM INTO reach other files, and some pragmas change the whole process.
    # A transaction would end, uncommitted, with its call.
    if action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT):
        return sqlite3.SQLITE_DENY
    if action == sqlite3.SQLITE_PRAGMA and str(subject).lower() not in _HARMLESS_PRAGMAS:
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


class Postgres:
    dialect = "The database is PostgreSQL."
    columns = """
        SELECT t.oid::regclass::text, c.attname, format_type(c.atttypid, c.atttypmod), c.attnotnull,
               EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = t.oid AND k.contype = 'p'
                       AND c.attnum = ANY (k.conkey)),
               (SELECT min(k.confrelid::regclass::text || '(' || f.attname || ')')
                FROM pg_constraint k JOIN pg_attribute f ON f.attrelid = k.confrelid
                     AND f.attnum = k.confkey[array_position(k.conkey, c.attnum)]
                WHERE k.conrelid = t.oid AND k.contype = 'f')
        FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
             JOIN pg_attribute c ON c.attrelid = t.oid AND c.attnum > 0 AND NOT c.attisdropped
        WHERE t.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT t.relispartition
              AND n.nspname !~ '^(pg_|information_schema$)'
              AND has_column_privilege(t.oid, c.attnum, 'SELECT')
        ORDER BY 1, c.attnum"""

    def __init__(self, url: str, seconds: float) -> None:
        try:
            import psycopg
        except ImportError:
            raise ConfigError(
                "Sql on PostgreSQL needs the 'postgres' extra. "
                'Install it with: pip install ".[postgres]" (in the legionpy checkout)'
            ) from None
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its text would quote the password
            raise ConfigError(
                "Sql's URL should look like postgresql://user:password@host/database, "
                "with special characters percent-encoded."
            ) from None
        self._url, self._seconds = url, seconds

    @contextmanager
    def select(self, sql: str, params: Sequence[Any], most: int) -> Rows:
        import psycopg

        with self._connection(read_only=True) as connection:
            # A cursor can be declared for exactly one query: no COMMIT, SET, COPY or DO gets in.
            with psycopg.RawServerCursor(connection, "answer") as declared:
                declared.execute(sql, params or None)
                names = [column.name for column in declared.description or ()]
                with closing(connection.cursor().stream(f"FETCH {most:d} FROM answer")) as rows:
                    yield names, rows
            connection.rollback()

    def change(self, sql: str, params: Sequence[Any]) -> int:
        import psycopg

        with self._connection(read_only=False) as connection:
            # Preparing it admits one statement only, as SQLite does.
            cursor = psycopg.RawCursor(connection).execute(sql, params or None, prepare=True)
            connection.commit()
            return max(cursor.rowcount, 0)

    @contextmanager
    def _connection(self, *, read_only: bool) -> Iterator[Any]:
        import psycopg

        try:
            wait = max(2, round(self._seconds))
            with closing(psycopg.connect(self._url, connect_timeout=wait)) as connection:
                connection.read_only = read_only
                milliseconds = max(1, round(self._seconds * 1000))
                connection.execute(f"SET LOCAL statement_timeout = {milliseconds:d}")
                yield connection
        except psycopg.errors.QueryCanceled:
            raise _too_slow(self._seconds) from None
        except psycopg.Error as error:
            if error.sqlstate is None and isinstance(error, psycopg.OperationalError):
                raise ConnectionError(f"PostgreSQL can't be reached: {error}") from None
            parts = (error.diag.message_primary or str(error), error.diag.message_hint)
            message = "PostgreSQL: " + ". ".join(filter(None, parts))
            if read_only and error.sqlstate in ("42601", "0A000"):
                message += ". query() takes one SELECT statement."
            refused = error.sqlstate in ("25006", "42501")
            raise (PermissionError if refused else ValueError)(message) from None
