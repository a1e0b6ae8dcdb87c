"""SQL on SQLite or PostgreSQL."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from legionpy import Tool, override
from legionpy_tools._databases import Postgres, Sqlite, connect

_MAX_COLUMNS = 1_000_000


class Sql(Tool):
    """An SQL database. Look at schema() first, and pass values as parameters."""

    read_only = ("schema", "query")

    def __init__(
        self,
        database: str | Path,
        *,
        write: bool = False,
        max_rows: int = 1000,
        max_bytes: int = 10_000_000,
        seconds: float = 30,
    ):
        self._database = connect(database, seconds, max_bytes)
        self._write, self._max_rows, self._max_bytes = write, max_rows, max_bytes
        if not write:
            self.exclude = ("execute",)
        self.echoes = write  # a statement can store any value, however it is spelled

    @override
    def description(self) -> str:
        return f"{super().description()}\n{self._database.dialect}"

    def schema(self, table: str | None = None) -> dict[str, list[str]]:
        """The columns of every table and view, or of one: {"orders": ["id integer", ...]}."""
        return _schema(self._database, table)

    def query(self, sql: str, params: Sequence[Any] = ()) -> dict[str, Any]:
        """Run one SELECT. Returns {"rows": [{column: value}, ...], "truncated": bool}.

        Parameters are ? in SQLite, and $1, $2 in PostgreSQL.
        If truncated is true, rows were left out: aggregate or filter in SQL instead.
        """
        with self._database.select(sql, params, self._max_rows + 1) as (names, rows):
            return _collect(names, rows, self._max_rows, self._max_bytes)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run and commit one statement that changes data. Returns how many rows it changed."""
        if not self._write:
            raise PermissionError("This database is read-only.")
        return self._database.change(sql, params)


def _collect(
    names: list[str], rows: Iterable[Sequence[Any]], max_rows: int, max_bytes: int
) -> dict[str, Any]:
    keys: list[str] = []
    for name in names:  # a join may repeat a name, and a dict would keep only the last
        key, count = name, 1
        while key in keys or (count > 1 and key in names):
            count += 1
            key = f"{name}_{count}"
        keys.append(key)
    kept: list[dict[str, Any]] = []
    for row in rows:
        max_bytes -= sum(len(v) if isinstance(v, str | bytes) else len(str(v)) for v in row)
        if len(kept) == max_rows or max_bytes < 0:
            return {"rows": kept, "truncated": True}
        kept.append(dict(zip(keys, row, strict=True)))
    return {"rows": kept, "truncated": False}


def _schema(database: Sqlite | Postgres, wanted: str | None) -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    with database.select(database.columns, (), _MAX_COLUMNS) as (_, rows):
        for table, column, kind, required, is_key, target in rows:
            rule = "primary key" if is_key else required and "not null"
            words = (column, kind.lower(), rule, target and f"references {target}")
            tables.setdefault(table, []).append(" ".join(filter(None, words)))
    if wanted is None:
        return tables
    found = {t: c for t, c in tables.items() if t.strip('"').lower() == wanted.strip('"').lower()}
    if not found:
        raise LookupError(f"There is no table {wanted!r}. There are: {', '.join(tables)}.")
    return found
