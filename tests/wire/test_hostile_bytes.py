import contextlib
import random
import sys
import tracemalloc
import warnings
from collections import Counter, deque
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import pandas as pd
import pytest
from msgspec import msgpack

from legionpy_sandbox.wire import Handle, Member, Record, WireError, decode, encode, weigh
from legionpy_sandbox.wire._format import TAGGED, Tag
from support.tables import ARRAYS, COLUMNS, INDEXES, SCALARS

SAMPLES = [
    {"a": [1, 2.5, None, {"b": "c"}]},
    [(1, b"x"), {2}, frozenset({3}), {4: 2**70}, bytearray(1), 1j, range(5), "\ud800"],
    [datetime(2030, 1, 1, tzinfo=UTC), time(1), timedelta(1), Decimal(1), Fraction(1, 2)],
    [UUID(int=1), Counter("ab"), deque([1], 2), Member("e", "A", 1), Handle("h", "1")],
    [Record("r", {"a": (n,)}) for n in range(16)],
    *ARRAYS,
    *SCALARS,
    *INDEXES,
    *map(pd.Series, COLUMNS.values()),
    pd.DataFrame({"a": [1]}),
]


def tagged(*tokens):
    def spell(token):
        if isinstance(token, Tag):
            return msgpack.Ext(int(token), b"")
        return msgpack.Ext(int(Tag.BYTES), token) if isinstance(token, bytes) else token

    return TAGGED + msgpack.encode([spell(token) for token in tokens])


def mutate_bytes(rng, data, other):
    start = rng.randrange(len(data))
    patch = rng.choice([rng.randbytes(1), b"", b"\xff", other[rng.randrange(len(other)) :][:12]])
    return data[:start] + patch + data[start + rng.choice([0, 1, 1, 1, 4]) :]


def mutate_tokens(rng, data, other):
    """Keeps the MessagePack valid, to get past the parser."""
    tokens, spare = (msgpack.decode(each.removeprefix(TAGGED)) for each in (data, other))
    if not isinstance(tokens, list):
        return data
    odd = [None, -1, 2**63, 1e308, "", [], [10**9], {}, msgpack.Ext(rng.randrange(32), b""), *spare]
    tokens[rng.randrange(len(tokens))] = rng.choice(odd)
    return TAGGED + msgpack.encode(tokens)


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_tokens])
@pytest.mark.slow
def test_damaged_messages_give_a_value_or_a_wire_error(mutate):
    rng, corpus, accepted = random.Random(0), [encode(sample) for sample in SAMPLES], 0
    for _ in range(4000):
        data = mutate(rng, rng.choice(corpus), rng.choice(corpus))
        with contextlib.suppress(WireError):
            weigh(data, 10**6)
        with contextlib.suppress(WireError), warnings.catch_warnings(action="ignore"):
            decode(data)
            accepted += 1
    assert 100 < accepted < 3900  # the mutations reach both ends


HOSTILE = {
    "nothing": b"",
    "trailing bytes": b"\x01\x01",
    "trailing tokens": tagged(1, 2),
    "a length that lies": b"\xdd\x7f\xff\xff\xff",
    "nested lengths that lie": (b"\xdd\x00\x01\x00\x00" * 5000).ljust(70_000, b"\x00"),
    "a count that lies": tagged(Tag.LIST, 2**60),
    "deep plain lists": b"\x91" * 100_000 + b"\x00",
    "deep tags": tagged(*[Tag.LIST, 1] * 1000, 0),
    "keys that skip the pacing": msgpack.encode({(1, 2): 3}),
    "a size in place of bytes": tagged(Tag.BYTEARRAY, 10**9),
    "a range in place of items": tagged(Tag.TUPLE, Tag.RANGE, 0, 10**7, 1),
    "an endless range": tagged(Tag.RANGE, 0, 2**62, 1),
    "many long ranges": tagged(Tag.LIST, 2, *[Tag.RANGE, 0, 10**7, 1] * 2),
    "a giant exponent": tagged(Tag.DECIMAL, "1e999999999"),
    "a giant int": tagged(Tag.INT, b"\x7f" * 200_000),
    "a giant fraction": tagged(Tag.FRACTION, Tag.INT, b"\x7f" * 5000, 3),
    "a Decimal to compare with a long int": encode({Decimal(1), 2**5000}),
    "a path for a zone": tagged(Tag.ZONEINFO, "../../etc/passwd"),
    "one long name for many rows": tagged(Tag.TABLE, ["n" * 1000], [[0] * 1000]),
    "pointers from bytes": tagged(Tag.NUMPY, "array", Tag.LIST, 3, "|O8", [1], b"A" * 8),
    "rows of no width": tagged(Tag.NUMPY, "array", Tag.LIST, 3, "<i8", [10**12, 0], b""),
    "no such character": tagged(Tag.NUMPY, "array", Tag.LIST, 3, "<U1", [1], b"\xff" * 4),
    "a scalar to broadcast": tagged(
        *(Tag.PANDAS, "series", Tag.LIST, 3),
        *(Tag.PANDAS, "range index", Tag.LIST, 2, Tag.RANGE, 0, 10**7, 1, None),
        *(None, 1.5),
    ),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_message_is_refused_without_taking_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(WireError):
            decode(HOSTILE[name])
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("tag", [Tag.SET, Tag.DICT])
def test_colliding_keys_are_given_up_on(tag):
    keys = [n * sys.hash_info.modulus for n in range(40_000)]
    operands = msgpack.decode(encode(keys)[1:]) + [[0] * len(keys)] * (tag is Tag.DICT)
    with pytest.raises(WireError, match="collide"):
        decode(tagged(tag, *operands))


@pytest.mark.slow
def test_many_ordinary_keys_are_not_mistaken_for_collisions():
    mapping = {(n, n % 7): n for n in range(100_000)}
    assert decode(encode(mapping)) == mapping


def test_a_failure_in_revive_is_a_wire_error_with_its_cause():
    with pytest.raises(WireError) as caught:
        decode(encode(Handle("h", "1")), lambda handle: {}[handle.id])
    assert isinstance(caught.value.__cause__, KeyError)
