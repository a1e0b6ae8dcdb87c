"""Where conversations are kept. The database drivers are imported when a store is opened."""

import os
import re
from typing import TYPE_CHECKING

from legionpy._base.errors import ConfigError, missing_extra
from legionpy._base.limits import require_number
from legionpy._store.protocol import Store

if TYPE_CHECKING:
    from legionpy._store.database import Database

_FORMS = 'Use a path, "sqlite:///runs.db", "sqlite:////abs/runs.db" or "postgresql://host/name".'
_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+_-]+):")  # a single letter is a Windows drive
_CREDENTIALS = re.compile(r"(^|\s)(host|dbname|user|password)\s*=|://")


def open_store(
    url_or_path: str | os.PathLike[str], *, lease_seconds: float = 30, create: bool = True
) -> Store:
    """Opens a store. Without `create`, one that doesn't exist yet is a `StoreError`."""
    from legionpy._store.sql_store import SqlStore

    require_number("lease_seconds", lease_seconds, whole=False)
    database = _database(url_or_path)
    try:
        database.prepare(create=create)
    except BaseException:
        database.disconnect()
        raise
    return SqlStore(database, lease_seconds)


def _database(location: object) -> "Database":
    if isinstance(location, os.PathLike):
        location = os.fspath(location)
    if not isinstance(location, str):
        raise ConfigError(f"A store is named by text, not {type(location).__name__}. {_FORMS}")
    if location.startswith(("postgresql://", "postgres://")):
        try:
            from legionpy._store.postgres import Postgres
        except ImportError as error:
            raise missing_extra("postgres", "A PostgreSQL store") from error
        return Postgres(location)

    from legionpy._store.sqlite import Sqlite

    return Sqlite(_sqlite_path(location))


def _sqlite_path(location: str) -> str:
    # No message repeats the location, which may hold a password.
    if location.startswith("sqlite:///"):
        location = location.removeprefix("sqlite:///")
        if "?" in location:
            raise ConfigError(f"A SQLite URL takes no options after '?'. {_FORMS}")
    elif scheme := _SCHEME.match(location):
        raise ConfigError(f"Can't open this '{scheme[1]}:' URL as a store. {_FORMS}")
    elif _CREDENTIALS.search(location):
        raise ConfigError(f"Can't open this connection string as a store. {_FORMS}")
    if not location.strip() or "\0" in location:
        raise ConfigError(f"The store's path is empty or holds a NUL character. {_FORMS}")
    return location
