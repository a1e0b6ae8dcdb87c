"""polars frames and series, as `tables` describes. A column's `type` starts with its name."""

import array
import itertools
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from legionpy_sandbox.wire import _limits, tables
from legionpy_sandbox.wire._numpy import library
from legionpy_sandbox.wire.tables import Parts, all_of, expect

_SIGNED = {"Int8": "b", "Int16": "h", "Int32": "i", "Int64": "q"}
_CODES = {
    **_SIGNED,
    **{f"U{name}": code.upper() for name, code in _SIGNED.items()},
    "Float16": "f",
    "Float32": "f",
    "Float64": "d",
    "Boolean": "B",
    "Date": "i",
    "Datetime": "q",
    "Duration": "q",
    "Time": "q",
}
_STORED_AS = {code: name for name, code in reversed(_CODES.items()) if name != "Float16"}
_ITEMS = {"String": str, "Categorical": str, "Binary": bytes, "Decimal": Decimal}
_ITEMS |= {"Int128": int, "UInt128": int, "Null": type(None)}
# Past some 260,000 years, polars panics when it shows a date or hands it to Python.
_DAYS = 90_000_000
_RANGES = {"Date": _DAYS, "ms": _DAYS * 86_400_000, "us": _DAYS * 86_400_000_000}


def split(value: Any) -> Parts | None:
    polars = library("polars")
    if isinstance(value, polars.DataFrame):
        return "table", [None, value.get_columns()]
    if not isinstance(value, polars.Series):
        return None
    dtype = value.dtype
    head = [value.name, kind := dtype.base_type().__name__]
    if kind in _ITEMS:
        details = [dtype.precision, dtype.scale] if kind == "Decimal" else []
        return "values", [head + details, value.to_list()]
    if value.null_count():
        return "nulls", [value.drop_nulls(), bytes(value.is_not_null().to_list())]
    if kind in _CODES:
        details = [
            getattr(dtype, name) for name in ("time_unit", "time_zone") if hasattr(dtype, name)
        ]
        packed = array.array(_CODES[kind])
        for part in value.to_physical().to_frame().iter_slices(2**16):
            packed.extend(part.to_series().to_list())
        return "numbers", [head + details, packed.itemsize, _little_endian(packed).tobytes()]
    if kind == "Enum":
        return "coded", [head, dtype.categories, value.to_physical().to_list()]
    if kind == "List":
        lengths = value.list.len()
        return "lists", [head, _items(polars, value.filter(lengths > 0)), lengths.to_list()]
    if kind == "Array" and dtype.size:
        return "arrays", [head, _items(polars, value.arr.to_list()), dtype.size]
    if kind == "Struct" and dtype.fields:
        return "structs", [head, value.struct.unnest().get_columns()]
    raise tables.refusal("polars", dtype)


def _items(polars: Any, lists: Any) -> Any:
    """Of lists that are all there and not empty."""
    return lists.explode() if len(lists) else polars.Series(dtype=lists.dtype.inner)


def _little_endian(packed: "array.array[Any]") -> "array.array[Any]":
    if sys.byteorder == "big":
        packed.byteswap()
    return packed


def build(kind: str, parts: list[Any]) -> object:
    polars = library("polars")
    try:
        return _BUILDERS[kind](polars, *parts)
    except polars.exceptions.PanicException as error:  # not an Exception
        raise ValueError(str(error)) from None


def _values(polars: Any, head: list[Any], items: list[Any]) -> Any:
    name, kind, *details = head
    all_of(items, _ITEMS[kind], type(None))
    return polars.Series(expect(name, str), items, getattr(polars, kind)(*all_of(details, int)))


def _numbers(polars: Any, head: list[Any], width: int, data: bytes) -> Any:
    name, kind, *details = head
    packed = _little_endian(array.array(_CODES[kind], expect(data, bytes)))
    if width != packed.itemsize:
        raise ValueError("the width doesn't match the type")
    stored_as = getattr(polars, _STORED_AS[packed.typecode])
    starts = range(0, max(len(packed), 1), 2**16)  # in parts, as Python's numbers are large
    parts = [
        polars.Series(expect(name, str), packed[n : n + 2**16].tolist(), stored_as) for n in starts
    ]
    column = polars.concat(parts, rechunk=True)
    unit, zone = [*all_of(details, str, type(None)), None, None][:2]
    most = _RANGES.get(str(unit) if kind == "Datetime" else kind)
    if most and packed and max(column.max(), -column.min()) > most:
        raise ValueError("a date is out of range")
    if zone is not None:
        _limits.zone_key(zone)
    return column.cast(getattr(polars, kind)(*details))


def _nulls(polars: Any, column: Any, flags: bytes) -> Any:
    tables.check_flags(flags, len(expect(column, polars.Series)))
    is_there = polars.Series(list(flags), dtype=polars.Int64)
    positions = polars.select(polars.when(is_there == 1).then(is_there.cum_sum() - 1)).to_series()
    if not len(column):
        return column.clear(len(flags))
    return column.gather(positions)


def _lists(polars: Any, head: list[Any], items: Any, lengths: list[int]) -> Any:
    tables.check_lengths(lengths, len(expect(items, polars.Series)))
    starts = itertools.accumulate(lengths, initial=0)
    rows = list(map(items.slice, starts, lengths))
    return polars.Series(expect(head[0], str), rows, polars.List(items.dtype))


def _arrays(polars: Any, head: list[Any], items: Any, size: int) -> Any:
    rows = tables.count_of(len(expect(items, polars.Series)), size)
    inner = items.dtype.shape if items.dtype == polars.Array else ()
    if not rows:
        return polars.Series(expect(head[0], str), dtype=polars.Array(items.dtype, (size,)))
    return items.reshape((rows, size, *inner)).alias(expect(head[0], str))


def _coded(polars: Any, head: list[Any], names: Any, codes: list[int]) -> Any:
    if (
        expect(names, polars.Series).dtype != polars.String
        or min(all_of(codes, int), default=0) < 0
    ):
        raise TypeError("expected names and their positions")
    texts = names.gather(polars.Series(codes, dtype=polars.Int64))
    return texts.cast(polars.Enum(names)).alias(expect(head[0], str))


def _table(polars: Any, _: object, columns: list[Any]) -> Any:
    if len(set(map(len, all_of(columns, polars.Series)))) > 1:  # it would repeat a single row
        raise ValueError("columns differ in length")
    if len(named := {column.name: column for column in columns}) < len(columns):
        raise ValueError("columns share a name")
    return polars.DataFrame(named)


def _structs(polars: Any, head: list[Any], columns: list[Any]) -> Any:
    return _table(polars, None, columns).to_struct(expect(head[0], str))


_BUILDERS: dict[str, Callable[..., object]] = {
    "values": _values,
    "numbers": _numbers,
    "nulls": _nulls,
    "lists": _lists,
    "arrays": _arrays,
    "structs": _structs,
    "coded": _coded,
    "table": _table,
}
