"""Frames, series and lists of records, as rows: the first few for a page, and all for a file."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Number
from typing import Any

from markupsafe import Markup

from legionpy._base.json import has_labels
from legionpy._ui import values
from legionpy._ui.rendering import render

_COLUMNS = 40
_CELL_CHARS = 200
_ROWS_AT_ONCE = 1000
_MOST_ZEROS = 6
_FRACTION = re.compile(r"-?\d+\.(\d+)")
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.,]*%?$)")


@dataclass(frozen=True, slots=True)
class Table:
    names: list[str]
    length: int
    column: Callable[[int], Iterable[Any]]
    labels: int = 0  # how many of the first columns name the rows

    def rows(self, width: int | None = None) -> Iterator[tuple[Any, ...]]:
        return zip(*map(self.column, range(len(self.names[:width]))), strict=True)


def table_of(value: Any) -> Table | None:
    match type(value).__module__.partition(".")[0], type(value).__name__:
        case "pandas", "Series":
            return _of_pandas(value.to_frame("value" if value.name is None else value.name))
        case "pandas", "DataFrame":
            return _of_pandas(value)
        case "polars", "Series":
            return Table([value.name], len(value), lambda _: value)
        case "polars", "DataFrame":
            return Table(value.columns, len(value), value.to_series)
        case "pyarrow", "Table" | "RecordBatch":
            return Table(value.schema.names, len(value), lambda n: (c.as_py() for c in value[n]))
    if isinstance(value, list | tuple) and all(isinstance(row, dict) for row in value):
        keys = list(dict.fromkeys(chain.from_iterable(value)))
        if keys:
            names = list(map(_name, keys))
            return Table(names, len(value), lambda n: (row.get(keys[n], "") for row in value))
    return None


def _of_pandas(frame: Any) -> Table:
    index = frame.index
    # A sorted or filtered frame's numbers may be ids, so only 0, 1, 2... are left out.
    is_plain = not has_labels(frame) and index.tolist() == [*range(len(frame))]
    labels = 0 if is_plain else index.nlevels
    names = ["" if name is None else name for name in index.names[:labels]]

    def column(number: int) -> Iterable[Any]:
        cells = (
            index.get_level_values(number) if number < labels else frame.iloc[:, number - labels]
        )
        if str(cells.dtype).startswith("datetime64") and not hasattr(cells.dtype, "tz"):
            times = cells.array.dropna()
            if (times == times.normalize()).all():
                return cells.array.date  # type: ignore[no-any-return]
        return cells.array  # type: ignore[no-any-return]

    return Table([*map(_name, (*names, *frame.columns))], len(frame), column, labels)


def _name(name: Any) -> str:
    return " / ".join(filter(None, map(cell, name))) if isinstance(name, tuple) else cell(name)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return _without_noise(float(value))
    return values.excerpt(_pieces(value), _CELL_CHARS, "").text


def _without_noise(number: float) -> str:
    """0.1 + 0.2 is 0.3, but a long id or a time in microseconds keeps every digit."""
    short = float(f"{number:.15g}")
    is_noise = abs(number) < 1e9 and short == float(f"{number:.11g}")
    return repr(short if is_noise else number)


def _pieces(value: Any) -> Iterable[str]:
    if isinstance(value, int) or (hasattr(value, "__len__") and not isinstance(value, str)):
        return values.literal(value)
    try:
        return [str(value)]
    except ValueError:  # a fraction of thousands of digits
        return values.literal(value)


def drawn(table: Table, most_rows: int, download: str) -> Markup:
    rows = list(islice(table.rows(_COLUMNS), most_rows))
    names = table.names[:_COLUMNS]
    are_numbers = [
        any(isinstance(row[n], Number) for row in rows)
        and not any(isinstance(row[n], str | bool) and row[n] != "" for row in rows)
        for n in range(len(names))
    ]
    return render(
        "table.html",
        table=table,
        names=names,
        styles=["right" * (each and n >= table.labels) for n, each in enumerate(are_numbers)],
        rows=list(zip(*map(_aligned, zip(*rows, strict=True)), strict=True)),
        download=download,
    )


def _aligned(column: tuple[Any, ...]) -> list[str]:
    """Floats get zeros up to the longest fraction, so that their points line up."""
    cells = list(map(cell, column))
    fractions = {
        position: len(found[1])
        for position, text in enumerate(cells)
        if isinstance(column[position], float) and (found := _FRACTION.fullmatch(text))
    }
    if (longest := max(fractions.values(), default=0)) <= _MOST_ZEROS:
        for position, digits in fractions.items():
            cells[position] += "0" * (longest - digits)
    return cells


def as_csv(table: Table) -> Iterator[bytes]:
    yield "\ufeff".encode()  # by which a spreadsheet knows UTF-8
    rows = chain([table.names], table.rows())
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        csv.writer(text := io.StringIO()).writerows(map(_csv_cell, row) for row in some)
        yield text.getvalue().encode(errors="backslashreplace")


def _csv_cell(value: Any) -> str:
    text = "".join(_pieces(value))
    if text in ("None", "nan", "NaT", "<NA>") and not isinstance(value, str):
        return ""
    is_formula = _FORMULA.match(text) and not isinstance(value, Number)
    return f"'{text}" if is_formula else text  # or a spreadsheet would run it
