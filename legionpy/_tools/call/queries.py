"""The results of database queries, as the rows that they hold."""

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from legionpy._tools.call.iteration import drain
from legionpy._tools.define.masking import MASKED, is_secret_name
from legionpy._tools.define.names import distinct
from legionpy._tools.define.orms import loaded
from legionpy_sandbox.wire import Member, Record
from legionpy_sandbox.wire.special import ROWS, SPECIAL

_SQLITE_ROW = "sqlite3.Row"
_SQLALCHEMY_ROW = "sqlalchemy.Row"


def converter_for(cls: type, *, is_attribute: bool) -> Callable[[Any], Any] | None:
    if issubclass(cls, loaded("sqlite3", "Row")):
        return lambda row: _tuple(_SQLITE_ROW, row.keys(), row)
    if issubclass(cls, loaded("sqlalchemy.engine", "Row")):
        return lambda row: _tuple(_SQLALCHEMY_ROW, row._fields, row)
    if issubclass(cls, loaded("sqlalchemy.engine", "RowMapping")):
        return lambda row: _masked({str(key): value for key, value in row.items()})
    if issubclass(cls, loaded("django.db.models.manager", "BaseManager")):
        return lambda manager: _rows(manager.all())
    results = (
        loaded("django.db.models.query", "QuerySet"),
        loaded("django.db.models.query", "RawQuerySet"),
        loaded("sqlalchemy.engine", "Result"),
        loaded("sqlalchemy.engine", "FilterResult"),
        loaded("sqlalchemy.orm", "Query"),
        loaded("sqlite3", "Cursor"),
        loaded("django.core.paginator", "Page"),
        loaded("sqlalchemy.ext.associationproxy", "_AssociationList"),
        loaded("sqlalchemy.orm.collections", "InstrumentedList") if is_attribute else (),
    )
    return _rows if issubclass(cls, results) else None


def _rows(query: Any) -> Any:
    is_a_write = getattr(query, "returns_rows", True) is False
    if is_a_write or (isinstance(query, loaded("sqlite3", "Cursor")) and not query.description):
        return SimpleNamespace(rowcount=query.rowcount, lastrowid=getattr(query, "lastrowid", None))
    rows = [_masked(row) if type(row) is dict else row for row in drain(iter(query))]
    return Member(SPECIAL, ROWS, rows)


def _masked(row: dict[str, Any]) -> dict[str, Any]:
    return {
        name: MASKED if isinstance(value, str | bytes) and is_secret_name(name) else value
        for name, value in row.items()
    }


def _tuple(key: str, names: Sequence[str], values: Sequence[Any]) -> Record:
    fields: dict[str, Any] = {}
    for name, value in zip(names, values, strict=True):
        fields[distinct(name, fields) if name in fields else name] = value  # as a join has them
    return Record(key, _masked(fields), True)


def row_from(record: Record) -> Any:
    """The driver's own kind of row, for one that a snippet passes back. Else None."""
    names, values = list(record.fields), tuple(record.fields.values())
    if record.key not in (_SQLITE_ROW, _SQLALCHEMY_ROW) or not record.is_tuple:
        return None
    if any(type(value) is str and value == MASKED for value in values):
        raise ValueError("a row with a masked credential can't be passed back; pass its id")
    if record.key == _SQLALCHEMY_ROW and "sqlalchemy" in sys.modules:
        return sys.modules["sqlalchemy"].result_tuple(names)(values)
    import sqlite3
    from contextlib import closing

    # A Row takes its names from a cursor, and from nothing else.
    columns = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in names)
    with closing(sqlite3.connect(":memory:")) as database:
        return sqlite3.Row(database.execute(f"SELECT {columns}"), values)
