"""The memory that a message will take once it is decoded, told before anything is built.

The figures are those of 64-bit CPython, rounded. They are fixed, so that every host gives one
value the same weight.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.msgpack import Ext

from legionpy_sandbox.wire import _limits, _numpy, tables
from legionpy_sandbox.wire._decode import BUILDERS, undecodable, unpack_tokens
from legionpy_sandbox.wire._format import MAX_DEPTH, TAGGED, Tag, WireError

_BATCH = 1024
_IMPLIED_ITEM = 40  # an int, and its place in a list

# For the first bytes of MessagePack items: the item's length, and its object's size with the
# pointer to it. A dict's table is covered by its keys, since those that repeat are shared.
_FIXED = (
    (range(0x80), 1, 8),  # ints that Python keeps ready
    (range(0xE0, 0x100), 1, 40),
    ((0xC0, 0xC2, 0xC3), 1, 8),
    ((0xCC,), 2, 8),
    ((0xD0,), 2, 40),
    ((0xCD, 0xD1), 3, 40),
    ((0xCA, 0xCE, 0xD2), 5, 40),
    ((0xCB, 0xCF, 0xD3), 9, 40),
    ((0x80, 0x90), 1, 72),  # an empty dict or list
    (range(0x81, 0x90), 1, 136),
    (range(0x91, 0xA0), 1, 80),
    ((0xDC,), 3, 80),
    ((0xDD,), 5, 80),
    ((0xDE,), 3, 136),
    ((0xDF,), 5, 136),
    ((0xA0,), 1, 8),
    ((0xA1,), 2, 8),
    *(((0xA0 + size,), 1 + size, 64 + size // 8 * 8) for size in range(2, 32)),
    *(((0xD4 + power,), 2 + 2**power, 112) for power in range(5)),
)
_STEPS, _WORDS = bytearray(256), bytearray(256)  # a step of 0: the length follows
for _heads, _step, _size in _FIXED:
    for _head in _heads:
        _STEPS[_head], _WORDS[_head] = _step, _size // 8
# Binary, extensions and text: the bytes that spell the length, and those of the whole header.
_SIZED = {
    first + n: (2**n, 1 + 2**n + (first == 0xC7)) for first in (0xC4, 0xC7, 0xD9) for n in range(3)
}

# What a tag builds, and each item of its first operand, on top of the operands themselves.
_OTHER = (100, 0)
_SIZES: dict[int, tuple[int, int]] = {
    Tag.DICT: (220, 50),
    Tag.COUNTER: (260, 50),
    Tag.CASELESS: (260, 50),
    Tag.ORDERED_DICT: (400, 110),
    Tag.TUPLE: (0, 0),  # takes the place of its list
    Tag.SET: (220, 60),
    Tag.FROZENSET: (220, 60),
    Tag.DEQUE: (760, 8),
    Tag.BYTEARRAY: (64, 1),
    Tag.STR: (80, 3),
    Tag.RECORD: (300, 0),
    Tag.TRACKED: (300, 0),
    Tag.ZONEINFO: (1000, 0),
}


class _TooHeavy(Exception):
    pass


def weigh(data: bytes, most: int) -> int:
    """In bytes. It stops counting past `most`, and takes no more than that. Raises WireError."""
    is_tagged = data[:1] == TAGGED
    weight = sum(scan(data, most, start=is_tagged))
    if weight > most or not is_tagged:
        return weight
    try:
        scale = _Scale(iter(unpack_tokens(memoryview(data)[1:])), weight, most)
        scale.read(0)
    except _TooHeavy:
        return scale.weight
    except WireError:
        raise
    except Exception as error:
        raise undecodable(error) from error
    return scale.weight + scale.implied


def scan(data: bytes | memoryview, most: int, start: int = 0) -> tuple[int, int]:
    """The size of the objects in MessagePack, and that of their long texts and bytes."""
    steps, costs = _STEPS, _WORDS
    at, end, words, contents = start, len(data), 0, 0
    while at < end and words * 8 <= most:
        # A run of items of one length, as in a list of numbers, is counted all at once.
        step = steps[data[at]]
        heads = bytes(data[at : at + step * _BATCH : step]) if step else b""
        if heads and heads.translate(steps).count(step) == len(heads):
            words += sum(heads.translate(costs))
            at += step * len(heads)
            continue
        stop = min(at + 8 * _BATCH, end)
        while at < stop:
            head = data[at]
            if step := steps[head]:
                words += costs[head]
                at += step
                continue
            if head not in _SIZED:
                raise WireError("the value can't be decoded (it isn't MessagePack)")
            digits, header = _SIZED[head]
            size = int.from_bytes(data[at + 1 : at + 1 + digits])
            at += header + size
            # One wide character makes Python keep four bytes for each of the others too.
            is_wide = head >= 0xD9 and not bytes(data[at - size : at]).isascii()
            contents += 4 * size if is_wide else size
            words += 8
    return words * 8, contents


class _Scale:
    """Follows the tokens as the decoder will. Of what a tag builds it keeps only a length."""

    def __init__(self, tokens: Iterator[Any], weight: int, most: int) -> None:
        self.tokens = tokens
        self.weight = weight
        self.most = most
        self.implied = 0  # kept apart, because a frame takes that of its index back

    def add(self, size: int) -> None:
        self.weight += size
        if self.weight > self.most:
            raise _TooHeavy

    def read(self, depth: int) -> Any:
        token = next(self.tokens)
        if type(token) is not Ext:
            return token
        tag = token.code
        if tag == Tag.BYTES:
            return token.data
        depth += 1
        if depth > MAX_DEPTH:
            raise WireError("the value is nested too deeply")
        if tag == Tag.LIST:
            return [self.read(depth) for _ in range(next(self.tokens))]
        is_each = tag == Tag.EACH
        tag = next(self.tokens) if is_each else tag
        operands = [self.read(depth) for _ in BUILDERS[tag][1]]
        if special := _SPECIAL.get(tag):
            if is_each:
                return [special(self, *each) for each in zip(*operands, strict=True)]
            return special(self, *operands)
        base, per_item = _SIZES.get(tag, _OTHER)
        firsts = operands[0] if is_each else operands[:1]
        self.add(base * len(firsts) + (per_item and per_item * sum(map(len, firsts))))
        return firsts if is_each else operands[0]  # of the same length, where there is one

    def table(self, names: list[str], columns: list[Any]) -> Any:
        # The rows share their keys only until they are encoded again.
        self.add(len(columns[0]) * (max(192, 40 * len(names)) + sum(map(len, names))))
        return columns[0]

    def numbers(self, start: int | bytes, stop: int | bytes, step: int | bytes) -> range:
        bounds = (
            int.from_bytes(n, signed=True) if isinstance(n, bytes) else n
            for n in (start, stop, step)
        )
        numbers = range(*bounds)
        self.add(100)
        self.implied += _IMPLIED_ITEM * _limits.range_length(numbers)
        return numbers

    def numpy(self, kind: str, parts: list[Any]) -> None:
        self.add(32 if kind == "item" else 200)
        if kind not in ("item", "scalar"):
            self.implied += (
                2 * _IMPLIED_ITEM * _numpy.implied_items(_numpy.checked_shape(parts[-2]))
            )

    def pandas(self, kind: str, parts: list[Any]) -> Any:
        columns = len(parts[2]) if kind == "frame" else int(kind == "series")
        self.add(200 if kind in _PANDAS_SCALARS else 3000 * (1 + columns))
        if columns and type(parts[0]) is range:  # the decoder checks that these rows are real
            self.implied -= _IMPLIED_ITEM * _limits.range_length(parts[0])
        return parts[0] if kind == "range index" else None

    def column(self, kind: str, parts: list[Any]) -> tables.Shape:
        weight, shape = tables.weigh(kind, parts)
        self.add(weight)
        return shape


_PANDAS_SCALARS = ("NA", "NaT", "timestamp", "timedelta", "period", "interval")
_SPECIAL: dict[int, Any] = {
    Tag.TABLE: _Scale.table,
    Tag.RANGE: _Scale.numbers,
    Tag.NUMPY: _Scale.numpy,
    Tag.PANDAS: _Scale.pandas,
    Tag.POLARS: _Scale.column,
    Tag.ARROW: _Scale.column,
}
