"""pyarrow tables, batches and arrays, as `tables` describes. Chunks are joined."""

import itertools
from collections.abc import Callable
from importlib import import_module
from typing import Any

from legionpy_sandbox.wire import _limits, tables
from legionpy_sandbox.wire._numpy import library
from legionpy_sandbox.wire.tables import Parts, all_of, expect

_ITEMS = {"null": type(None), "bool": bool}
_ITEMS |= dict.fromkeys(("string", "large_string", "string_view"), str)
_ITEMS |= dict.fromkeys(("binary", "large_binary", "binary_view"), bytes)
_DECIMALS = ("decimal32", "decimal64", "decimal128", "decimal256")


def split(value: Any) -> Parts | None:
    arrow = library("pyarrow")
    if isinstance(value, arrow.Table | arrow.RecordBatch):
        head = [type(value).__name__, [*map(_field, value.schema)], value.schema.metadata]
        return "table", [head, [_joined(arrow, column) for column in value.columns]]
    if isinstance(value, arrow.ChunkedArray):
        return "table", [["ChunkedArray", [], None], [_joined(arrow, value)]]
    return _split_array(arrow, value) if isinstance(value, arrow.Array) else None


def _field(field: Any) -> list[Any]:
    return [field.name, field.nullable, field.metadata]


def _joined(arrow: Any, column: Any) -> Any:
    return column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column


def _split_array(arrow: Any, value: Any) -> Parts:
    kind, types = value.type, arrow.types
    if str(kind) in _ITEMS:
        return "values", [str(kind), value.to_pylist()]
    if types.is_union(kind) or isinstance(kind, arrow.BaseExtensionType):
        raise tables.refusal("pyarrow", kind)
    if types.is_dictionary(kind):
        head = [str(kind.index_type), kind.ordered]
        return "coded", [head, value.dictionary, value.indices.to_pylist()]
    if value.null_count:  # also keeps back whatever memory lies under the nulls
        return "nulls", [value.drop_null(), bytes(value.is_valid().to_pylist())]
    if types.is_struct(kind) and kind.num_fields:
        return "structs", [[*map(_field, kind)], value.flatten()]
    if types.is_fixed_size_list(kind) and kind.list_size:
        return "arrays", [_field(kind.value_field), value.flatten(), kind.list_size]
    if types.is_map(kind):
        pairs = arrow.list_(arrow.field("entries", kind.field(0).type, nullable=False))
        head, value = ["map", [kind.keys_sorted]], value.view(pairs)
        return "lists", [head, value.flatten(), value.value_lengths().to_pylist()]
    if types.is_list(kind) or types.is_large_list(kind):
        head = ["list" if types.is_list(kind) else "large_list", _field(kind.value_field)]
        return "lists", [head, value.flatten(), value.value_lengths().to_pylist()]
    head, width = _spelling(arrow, kind), kind.bit_width // 8
    data = value.buffers()[1].slice(value.offset * width, len(value) * width) if len(value) else b""
    return "numbers", [head, width, bytes(data)]


def _spelling(arrow: Any, kind: Any) -> list[Any]:
    types = arrow.types
    if types.is_timestamp(kind):
        return ["timestamp", kind.unit, kind.tz]
    if types.is_decimal(kind):
        return [f"decimal{kind.bit_width}", kind.precision, kind.scale]
    if types.is_fixed_size_binary(kind) and kind.byte_width:
        return ["binary", kind.byte_width]
    if types.is_primitive(kind):
        return [str(kind)]
    raise tables.refusal("pyarrow", kind)


def build(kind: str, parts: list[Any]) -> object:
    arrow = library("pyarrow")
    value: Any = _BUILDERS[kind](arrow, *parts)
    value.validate(full=kind in ("numbers", "coded"))  # the others hold what is checked already
    return value


def _values(arrow: Any, kind: str, items: list[Any]) -> Any:
    return arrow.array(all_of(items, _ITEMS[kind], type(None)), arrow.type_for_alias(kind))


def _numbers(arrow: Any, head: list[Any], width: int, data: bytes) -> Any:
    name, *details = head
    if name == "timestamp":
        unit, zone = all_of(details, str, type(None))
        is_named = zone is not None and not (len(zone) == 6 and zone[0] in "+-")
        kind = arrow.timestamp(unit, _limits.zone_key(zone) if is_named else zone)
    elif name in (*_DECIMALS, "binary"):
        kind = getattr(arrow, name)(*all_of(details, int))
        if abs(getattr(kind, "scale", 0)) > 100:
            raise ValueError("the scale is out of range")
    else:
        kind = arrow.type_for_alias(expect(name, str))
    rows = tables.count_of(len(expect(data, bytes)), width)
    if kind.bit_width != 8 * width:
        raise ValueError("the width doesn't match the type")
    return arrow.Array.from_buffers(kind, rows, [None, arrow.py_buffer(data)])


def _nulls(arrow: Any, column: Any, flags: bytes) -> Any:
    tables.check_flags(flags, len(expect(column, arrow.Array)))
    compute = import_module("pyarrow.compute")
    is_there = _numbers(arrow, ["uint8"], 1, flags)
    positions = compute.subtract(compute.cumulative_sum(is_there.cast("int64")), 1)
    return column.take(compute.if_else(is_there.cast("bool"), positions, None))


def _as_field(arrow: Any, head: list[Any], column: Any) -> Any:
    name, nullable, metadata = head
    kind = expect(column, arrow.Array).type
    return arrow.field(expect(name, str), kind, expect(nullable, bool), _metadata(metadata))


def _metadata(metadata: Any) -> Any:
    if metadata is not None:
        all_of([*expect(metadata, dict), *metadata.values()], bytes)
    return metadata


def _fields(arrow: Any, heads: list[Any], columns: list[Any]) -> list[Any]:
    pairs = zip(expect(heads, list), expect(columns, list), strict=True)
    return [_as_field(arrow, head, column) for head, column in pairs]


def _lists(arrow: Any, head: list[Any], items: Any, lengths: list[int]) -> Any:
    tables.check_lengths(lengths, len(expect(items, arrow.Array)))
    offsets = list(itertools.accumulate(lengths, initial=0))
    name, details = head
    if name == "map":
        keys, values = expect(items, arrow.StructArray).flatten()
        kind = arrow.map_(*items.type, keys_sorted=expect(details[0], bool))
        return arrow.MapArray.from_arrays(offsets, keys, values, kind)
    field = _as_field(arrow, details, items)
    if name == "list":
        return arrow.ListArray.from_arrays(offsets, items, arrow.list_(field))
    return arrow.LargeListArray.from_arrays(offsets, items, arrow.large_list(field))


def _arrays(arrow: Any, head: list[Any], items: Any, size: int) -> Any:
    tables.count_of(len(expect(items, arrow.Array)), size)
    kind = arrow.list_(_as_field(arrow, head, items), size)
    return arrow.FixedSizeListArray.from_arrays(items, type=kind)


def _structs(arrow: Any, heads: list[Any], columns: list[Any]) -> Any:
    return arrow.StructArray.from_arrays(columns, fields=_fields(arrow, heads, columns))


def _coded(arrow: Any, head: list[Any], values: Any, codes: list[Any]) -> Any:
    kind, ordered = head
    positions = arrow.array(all_of(codes, int, type(None)), arrow.type_for_alias(expect(kind, str)))
    values, ordered = expect(values, arrow.Array), expect(ordered, bool)
    return arrow.DictionaryArray.from_arrays(positions, values, ordered=ordered)


def _table(arrow: Any, head: list[Any], columns: list[Any]) -> Any:
    name, fields, metadata = head
    if name == "ChunkedArray":
        [column] = expect(columns, list)
        return arrow.chunked_array([expect(column, arrow.Array)])
    schema = arrow.schema(_fields(arrow, fields, columns), _metadata(metadata))
    kind = arrow.RecordBatch if name == "RecordBatch" else arrow.Table
    return kind.from_arrays(columns, schema=schema)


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
