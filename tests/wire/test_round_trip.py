import enum
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings

from legionpy_sandbox.wire import Handle, Member, Record, WireError, decode, encode
from support.values import exactly, values


@settings(
    derandomize=True, max_examples=100, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(values)
@pytest.mark.slow
def test_every_value_comes_back_exactly_and_encodes_the_same_again(value):
    data = encode(value)
    assert exactly(decode(data)) == exactly(value)
    assert encode(decode(data)) == data


@pytest.mark.parametrize(
    "odd",
    [(1,), {1: 2}, {"k": b""}, 2**64, -(2**63) - 1, "\ud800", {"\ud800": 1}, [[[[[1]]]]], date.max],
    ids=ascii,
)
@pytest.mark.parametrize("position", [0, 600, 1999])
@pytest.mark.slow
def test_one_odd_value_among_plain_rows_keeps_its_type(odd, position):
    rows = [{"id": n, "tags": ["a"]} for n in range(2000)]
    rows[position]["tags"] = odd
    assert exactly(decode(encode(rows))) == exactly(rows)


def test_rows_keep_their_own_order_of_keys():
    rows = [{"a": (1,), "b": 2}] * 20 + [{"b": 2, "a": (1,)}]
    assert exactly(decode(encode(rows))) == exactly(rows)


# Journals hold these bytes, so a change here is a new format, not a fix to the test.
STORED = {
    "81a1619401cb4004000000000000c0c3": ({"a": [1, 2.5, None, True]}),
    ("c19ac70005c7000004d40278c7000ad40279c70008c70902010000000000000000c70009c70302eda080"): (
        (b"x", bytearray(b"y"), 2**64, "\ud800")
    ),
    (
        "c1dc0010c7000005c7000491019102c700069103c7000790c7000bcb0000000000000000cb3ff000"
        "0000000000c7000c000301"
    ): ([{1: 2}, {3}, frozenset(), 1j, range(3)]),
    ("c19ec7000003c7000dce000b4ed7c7000ea830333a30303a3030c7001100c000c70010010000"): (
        [date(2030, 1, 2), time(3, tzinfo=UTC), timedelta(1)]
    ),
    ("c195c7000fb3323033302d30312d30325430303a30303a3030c70012a355544300"): (
        datetime(2030, 1, 2, tzinfo=ZoneInfo("UTC"))
    ),
    "c197c7000002c70013a4312e3530c700140103": ([Decimal("1.50"), Fraction(1, 3)]),
    ("c192c70015d9203030303030303030303030303030303030303030303030303030303030303031"): (
        UUID(int=1)
    ),
    "c19bc7000003c7001691a1619101c7001791a1619101c70018910102": (
        [Counter("a"), OrderedDict(a=1), deque([1], 2)]
    ),
    "c19ac70019a36d2e52c7000491a161c7000001c7001aa36d2e48a137c2": (
        Record("m.R", {"a": Handle("m.H", "7")})
    ),
    "c194c7001ba36d2e45a14101": (Member("m.E", "A", 1)),
    ("c197c7000391a161c7000001c700010ddc001001010101010101010101010101010101"): (
        [{"a": date.min}] * 16
    ),
}


@pytest.mark.parametrize("data", STORED)
def test_the_stored_format_does_not_change(data):
    assert exactly(decode(bytes.fromhex(data))) == exactly(STORED[data])
    assert encode(STORED[data]).hex() == data


def test_equal_sets_give_equal_bytes():
    items = [8, 0, (16, "a"), None, "b", frozenset({24, 32})]
    assert encode(set(items)) == encode({*items[::-1]})


def test_a_defaultdict_arrives_as_a_dict():
    assert exactly(decode(encode(defaultdict(list, a=[1])))) == exactly({"a": [1]})


def test_another_librarys_zone_arrives_as_its_offset():
    class Other(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=2)

    moment = datetime(2030, 1, 1, tzinfo=Other())
    assert decode(encode(moment)).isoformat() == "2030-01-01T00:00:00+02:00"


@pytest.mark.parametrize("count", [1, 40])
def test_subclasses_go_to_convert_even_as_keys(count):
    class Size(enum.StrEnum):
        BIG = "big"

    data = encode([{Size.BIG: Size.BIG}] * count, lambda m: Member("m.Size", m.name, m.value))
    member = Member("m.Size", "BIG", "big")
    assert decode(data) == [{member: member}] * count


def test_carriers_are_revived_innermost_first():
    seen = []

    def revive(carrier):
        seen.append(carrier)
        return carrier.key

    assert decode(encode(Record("outer", {"x": Handle("inner", "1")})), revive) == "outer"
    assert seen == [Handle("inner", "1"), Record("outer", {"x": "inner"})]


def test_an_unknown_type_is_named():
    with pytest.raises(WireError, match="type object can't cross"):
        encode({"a": [object()]})


def test_an_error_from_convert_comes_out_as_it_is():
    def refuse(value):
        raise TypeError("no")

    with pytest.raises(TypeError, match="no"):
        encode([object()], refuse)


@pytest.mark.parametrize("width", [1, 2, 1000])
def test_a_cycle_is_a_clear_error(width):
    items, mapping = [], {}
    items += [items] * width
    mapping["rows"] = [mapping] * width
    for value in (items, mapping):
        with pytest.raises(WireError, match="contains itself"):
            encode(value)


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: Record("r", {"k": v})]
)
def test_whatever_depth_is_encoded_can_be_decoded(wrap):
    value, depth = (), 0
    with pytest.raises(WireError, match="nested too deeply"):
        while True:
            data = encode(value := wrap(value))
            assert encode(decode(data)) == data
            depth += 1
    assert depth >= 60


@pytest.mark.parametrize(
    "make",
    [
        lambda: 2**2**21,
        lambda: Decimal("1e999999"),
        lambda: Fraction(1, 3**20_000),
        lambda: range(10**9),
    ],
)
def test_a_sender_is_told_of_numbers_that_no_receiver_would_take(make):
    with pytest.raises(WireError, match="can't cross"):
        encode(make())
