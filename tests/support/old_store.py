"""The store that release 0.1.0 left, in its own format, on either database."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from legionpy._store import schema
from support.stores import connect

ORIGINAL = Path(__file__).parents[1] / "cases" / "release-0.1.0.db"


def restore(url):
    """Into an empty database. Opening it then upgrades it."""
    if url.startswith("sqlite:///"):
        shutil.copyfile(ORIGINAL, url.removeprefix("sqlite:///"))
        return url
    source = sqlite3.connect(f"{ORIGINAL.as_uri()}?immutable=1", uri=True)
    with contextlib.closing(source), connect(url) as target:
        for statement in (*schema.MIGRATIONS[0], "UPDATE legionpy_format SET version = 1"):
            target.execute(statement)
        for table in ("legionpy_conversations", "legionpy_entries", "legionpy_usage"):
            rows = source.execute(f"SELECT * FROM {table}")
            columns = [column[0] for column in rows.description]
            marks = ", ".join(["%s"] * len(columns))
            insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
            target.cursor().executemany(insert, rows.fetchall())
    return url
