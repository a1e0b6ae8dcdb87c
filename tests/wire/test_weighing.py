import tracemalloc
from collections import Counter, OrderedDict, deque
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from legionpy_sandbox.wire import Record, Tracked, WireError, decode, encode, weigh
from support.tables import ARRAYS, COLUMNS, INDEXES, SCALARS

ROOM = 2**40
ITEMS = [
    *(None, 7, -100, 10**6, 2**70, 0.5, 1j, "ab", "x" * 40, "x" * 999 + "😀", "\ud800" * 9, b"ab"),
    *({}, [], (), set(), deque(), Counter(), OrderedDict(), bytearray(9), [1], (1, 2), {1, 2}),
    *(
        {"a": 1},
        {"a": (1,)},
        {1: 2},
        {f"field {n}": n / 2 for n in range(20)},
        set(range(999, 1099)),
    ),
    *(Decimal(1), UUID(int=1), datetime(2030, 1, 1), Record("r", {}), Tracked("r", {"a": 1})),
    *(np.ones(1), np.array([{}, {}]), pd.Series([1]), pd.DataFrame({"a": [1], "b": [2.0]})),
]


@pytest.mark.parametrize("spoiler", [[], [b""]], ids=["alike", "mixed"])
@pytest.mark.parametrize("item", ITEMS, ids=lambda item: ascii(item)[:20])
@pytest.mark.slow
def test_the_weight_is_close_to_the_memory_that_the_value_takes(item, spoiler):
    data = encode([item] * 100 + spoiler)
    decode(data)  # for what a library loads on first use
    tracemalloc.start()
    try:
        value = decode(data)
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(value) >= 100
    assert taken / 2 < weigh(data, ROOM) < taken * 8


def test_every_kind_of_library_value_can_be_weighed():
    for value in (*ARRAYS, *SCALARS, *INDEXES, *map(pd.Series, COLUMNS.values())):
        assert weigh(encode([value] * 20), ROOM) > weigh(encode(value), ROOM) > 0


def test_implied_items_count_unless_they_number_real_rows():
    rows = pd.RangeIndex(10**6)
    for value in (range(10**6), range(2**70, 2**70 + 10**6), rows, np.empty((10**6, 0))):
        assert weigh(encode(value), ROOM) > 30e6
    assert weigh(encode(pd.DataFrame(index=rows)), ROOM) > 30e6
    assert weigh(encode(pd.DataFrame({"a": np.zeros(10**6, "i1")})), ROOM) < 2e6


@pytest.mark.parametrize("data", [b"\x91\xc1", b"\xc1", b"\xc1\x91\xc7\x00\x7f", b"\xc1\x01"])
def test_what_is_no_value_is_a_wire_error(data):
    with pytest.raises(WireError):
        weigh(data, ROOM)
