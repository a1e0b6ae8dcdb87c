"""polars and pyarrow values."""

import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from msgspec import msgpack
from polars.testing import assert_frame_equal

from legionpy_sandbox.wire import TAGGED, Handle, WireError, decode, encode, weigh
from legionpy_sandbox.wire._encode import _ArrowParts, _PolarsParts

pytestmark = pytest.mark.slow
MOMENT = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)

# Two items, and their type in polars and in pyarrow.
KINDS = [
    ([1, -2], pl.Int8, pa.int8()),
    ([1, 2**64 - 1], pl.UInt64, pa.uint64()),
    ([0.5, float("inf")], pl.Float32, pa.float32()),
    ([0.5, 2.0], pl.Float16, pa.float64()),
    ([True, False], pl.Boolean, pa.bool_()),
    (["é" * 40, ""], pl.String, pa.large_string()),
    ([b"ab", b"\0\xff"], pl.Binary, pa.binary(2)),
    ([None, None], pl.Null, pa.null()),
    ([date.min, date.max], pl.Date, pa.date32()),
    ([time(1, 2), time.max], pl.Time, pa.time64("us")),
    ([timedelta(1), timedelta(-1)], pl.Duration("ms"), pa.duration("s")),
    ([MOMENT, MOMENT], pl.Datetime("ns", "Asia/Tokyo"), pa.timestamp("ns", "+09:00")),
    ([datetime.min, datetime(2030, 1, 1)], pl.Datetime("us"), pa.timestamp("ms")),
    ([Decimal("1.50"), Decimal("-0.01")], pl.Decimal(9, 2), pa.decimal128(9, 2)),
    (["b", "a"], pl.Categorical, pa.dictionary(pa.int8(), pa.string())),
    (["b", "a"], pl.Enum(["b", "z", "a"]), pa.string()),
    ([[1, None], []], pl.List(pl.Int32), pa.list_(pa.int32())),
    ([[["a"], None], [[]]], pl.List(pl.List(pl.String)), pa.large_list(pa.list_(pa.string()))),
    ([[1, 2], [None, 4]], pl.Array(pl.Int16, 2), pa.list_(pa.int16(), 2)),
    ([[[1], [2]], [[3], [4]]], pl.Array(pl.Int8, (2, 1)), pa.list_(pa.list_(pa.int8(), 1), 2)),
    (
        [{"a": 1, "b": ["x"]}, {"a": None, "b": None}],
        pl.Struct({"a": pl.Int64, "b": pl.List(pl.String)}),
        pa.struct({"a": pa.int64(), "b": pa.list_(pa.string())}),
    ),
    (
        [[{"key": "k", "value": 1}], []],
        pl.List(pl.Struct({"key": pl.String, "value": pl.Int8})),
        pa.map_(pa.string(), pa.int8()),
    ),
]
FRAME = pl.DataFrame(
    pl.Series(f"c{n}", [a, None, b, a], kind) for n, ([a, b], kind, _) in enumerate(KINDS)
)
TABLE = pa.table(
    {f"c{n}": pa.array([a, None, b, a], kind) for n, ([a, b], _, kind) in enumerate(KINDS)},
    metadata={"made by": "a test"},
)
ROWS = [(0, 4), (0, 0), (1, 1), (2, 2), (1, 3)]


def crossed(value):
    weigh(data := encode(value), 2**30)
    return decode(data)


@pytest.mark.parametrize("rows", ROWS, ids=str)
def test_a_polars_frame_keeps_its_types_and_nulls(rows):
    frame = pl.concat([FRAME.slice(*rows)] * 2, rechunk=False)
    assert_frame_equal(crossed(frame), frame)


@pytest.mark.parametrize("rows", ROWS, ids=str)
def test_an_arrow_table_keeps_its_schema_and_nulls(rows):
    table = pa.concat_tables([TABLE.slice(*rows)] * 2)
    assert crossed(table).equals(table, check_metadata=True)


def test_columns_and_batches_keep_their_classes():
    values = [FRAME["c0"], pl.DataFrame(), TABLE["c0"], TABLE["c0"].chunk(0), *TABLE.to_batches()]
    for value in [*values, pl.Series("n", [2**100], pl.Int128)]:
        for copy in (crossed(value), *crossed([value] * 16)):
            assert (type(copy), copy.equals(value)) == (type(value), True)


def test_memory_under_a_null_stays_behind():
    secret = pa.py_buffer(b"a secret")
    hidden = pa.Array.from_buffers(pa.int64(), 1, [pa.py_buffer(b"\0"), secret])
    assert b"secret" not in encode(hidden)


def test_a_class_that_a_tool_offers_still_crosses_as_an_object():
    def convert(value):
        if isinstance(value, pl.DataFrame):
            raise TypeError("not offered")
        return Handle("Series", "1")

    series, frame = decode(encode([FRAME["c0"], FRAME], convert))
    assert series == Handle("Series", "1")
    assert_frame_equal(frame, FRAME)


def test_a_column_of_objects_is_refused_with_the_fix():
    with pytest.raises(WireError, match="cast it"):
        encode(pl.Series([object()], dtype=pl.Object))


@pytest.mark.parametrize("parts", [_PolarsParts, _ArrowParts])
def test_a_few_bytes_that_stand_for_much_weigh_much(parts):
    is_polars = parts is _PolarsParts
    none = parts(("numbers", [["", "Int64"] if is_polars else ["int64"], 8, b""]))
    wide = parts(("arrays", [["", True, None], none, 10**6]))
    long = parts(("values", [["", "String"] if is_polars else "string", ["x" * 10**5]]))
    for bomb in (("nulls", [wide, bytes(10**4)]), ("coded", [["int8", False], long, [0] * 10**5])):
        assert weigh(encode(parts(bomb)), 2**30) > 2**30


def test_a_large_table_weighs_about_what_it_takes():
    frame = pl.select(n=pl.int_range(10**5)).with_columns(text=pl.col("n").cast(pl.String))
    for value in (frame, frame.to_arrow()):
        assert frame.estimated_size() < weigh(encode(value), 2**30) < 12 * frame.estimated_size()


@pytest.mark.parametrize("table", [FRAME, TABLE], ids=["polars", "pyarrow"])
def test_a_damaged_column_is_refused_or_sound(table):
    rng, refused = random.Random(1), 0
    messages = [msgpack.decode(encode(column)[1:]) for column in table]
    tokens = [token for message in messages for token in message]
    tokens += [-1, 0, 2**31, 2**62, [], [-1], [2**40], msgpack.Ext(2, b"\xff" * 24)]
    for _ in range(6000):
        message = list(rng.choice(messages))
        message[rng.randrange(len(message))] = rng.choice(tokens)
        data = TAGGED + msgpack.encode(message)
        try:
            value = decode(data) if weigh(data, 2**24) <= 2**24 else None
        except WireError:
            refused += 1
        else:
            repr(value)
            if isinstance(value, pa.Array):
                value.validate(full=True)
    assert 3000 < refused < 6000
