"""Strategies for everything that the wire carries, and a comparison that minds types."""

import math
from collections import Counter, OrderedDict, deque
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

from legionpy_sandbox.wire import Handle, Member, Record

texts = st.text(st.characters(exclude_categories=()), max_size=8)
offsets = st.timedeltas(timedelta(hours=-23), timedelta(hours=23))
zones = st.one_of(
    st.builds(timezone, offsets),
    st.builds(timezone, offsets, st.just("Named")),
    st.sampled_from(["Europe/Paris", "America/Argentina/Salta", "Etc/GMT+3"]).map(ZoneInfo),
)
small = st.integers(-1000, 1000)
keys = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(-(2**200), 2**200),
        st.floats(allow_nan=False),
        texts,
        st.binary(max_size=8),
        st.dates(),
        st.uuids(),
        st.fractions(),
        st.decimals(allow_nan=False),
        st.builds(Handle, texts, texts),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
leaves = st.one_of(
    keys,
    zones,
    st.floats(),
    st.decimals(),
    st.complex_numbers(),
    st.timedeltas(),
    st.binary(max_size=8).map(bytearray),
    st.builds(range, small, small, small.filter(bool)),
    st.datetimes(timezones=st.none() | zones),
    st.times(timezones=st.none() | zones),
    st.sets(keys, max_size=4),
)


def _containers(inner):
    lists = st.lists(inner, max_size=4)
    fields = st.dictionaries(texts, inner, max_size=4)
    mappings = st.dictionaries(keys, inner, max_size=4)
    return st.one_of(
        lists,
        fields,
        mappings,
        lists.map(tuple),
        st.builds(deque, lists, st.none() | st.integers(0, 9)),
        mappings.map(OrderedDict),
        mappings.map(Counter),
        st.builds(Record, texts, fields, st.booleans()),
        st.builds(Member, texts, texts, inner),
        # Long lists take other paths than short ones, and one odd item must not go unnoticed.
        st.builds(lambda usual, rest: [usual] * 17 + rest, inner, st.lists(inner, max_size=1)),
    )


values = st.recursive(leaves, _containers, max_leaves=8)


def exactly(value):
    """Equal for two values only if their types, order and hidden details agree too."""
    kind = type(value)
    if kind in (list, tuple, deque):
        return kind, getattr(value, "maxlen", None), [exactly(item) for item in value]
    if kind in (set, frozenset):
        return kind, sorted(repr(exactly(item)) for item in value)
    if isinstance(value, dict):
        return kind, [(exactly(key), exactly(item)) for key, item in value.items()]
    if kind in (Record, Handle, Member):
        return kind, [exactly(getattr(value, name)) for name in kind.__struct_fields__]
    if kind is float and math.isnan(value):
        return kind, "nan"
    if kind in (datetime, time):
        return kind, value.isoformat(), value.fold, exactly(value.tzinfo)
    if kind is timezone:
        return kind, value.utcoffset(None), value.tzname(None)
    return kind, str(value) if kind is Decimal else repr(value)
