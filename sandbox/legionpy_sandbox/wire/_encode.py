"""Values to bytes."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from gc import get_referents
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec.msgpack import Encoder, Ext

from legionpy_sandbox.wire import _arrow, _limits, _numpy, _pandas, _polars, tables
from legionpy_sandbox.wire._caseless import CaselessDict
from legionpy_sandbox.wire._format import (
    MAX_DEPTH,
    MAX_TABLE_NAME,
    PLAIN_DEPTH,
    TAGGED,
    Handle,
    Member,
    Record,
    Tag,
    Tracked,
    WireError,
)
from legionpy_sandbox.wire.zones import standard_zone

_pack_into = Encoder().encode_into
_SCALARS = frozenset({type(None), bool, int, float, str})
_PLAIN = _SCALARS | {list, dict}
_TOKENS = {tag: Ext(int(tag), b"") for tag in Tag}
_MANY = 16  # from here on it pays to treat a list as a whole rather than item by item
_BATCH = 512  # few enough items to stay in the processor's cache over several passes
_TOO_DEEP = "the value contains itself or is nested too deeply; flatten it first"
# From packing a giant int or a lone surrogate, which are too rare to look for in the first attempt.
_MISFITS = (OverflowError, UnicodeEncodeError)


def encode(value: object, convert: Callable[[Any], object] | None = None) -> bytes:
    """Encodes `value`. `convert` replaces an object of any other type, or raises."""
    try:
        if type(value) not in _SCALARS and not _is_plain(value, PLAIN_DEPTH):
            return _Writer(convert, careful=False).message(value)
        try:
            return _pack(value)
        except _MISFITS:
            return _Writer(convert, careful=True).message(value)
    except RecursionError:
        raise WireError(_TOO_DEEP) from None


def _pack(value: object, prefix: bytes = b"") -> bytes:
    """Not by `Encoder.encode`, which crashes the process if memory runs out (msgspec 0.23)."""
    data = bytearray(prefix)
    _pack_into(value, data, -1)
    return bytes(data)


def refusal(digest: bytes, reason: str) -> bytes:
    """Bytes that fail to decode, with this reason, which they end in."""
    return _pack([_TOKENS[Tag.REFUSAL], Ext(int(Tag.BYTES), digest), reason], TAGGED)


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind is list:
        items = value
    elif kind is dict:
        for key in value:
            if type(key) is not str:
                return False
        items = value.values()
    else:
        return False
    if len(items) >= _MANY:
        return _are_plain(items, depth - 1)
    for item in items:
        if type(item) not in _SCALARS and not (depth > 1 and _is_plain(item, depth - 1)):
            return False
    return True


def _are_plain(items: Iterable[Any], depth: int) -> bool:
    """Checks many items at a time, so that no Python code runs for each."""
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        kinds = set(map(type, batch))
        if kinds <= _SCALARS:
            continue
        if not depth or not kinds <= _PLAIN:
            return False
        if list in kinds:
            inner = chain.from_iterable(_only(list, batch, kinds))
            if not _are_plain(inner, depth - 1):
                return False
        if dict in kinds and not _are_plain_dicts(_only(dict, batch, kinds), depth - 1):
            return False
    return True


def _are_plain_dicts(dicts: list[dict[Any, Any]], depth: int) -> bool:
    size = sum(map(len, dicts))
    # The collector lists a dict's values, and its keys as well unless all are exactly str.
    if size <= 64 * _BATCH and len(values := get_referents(*dicts)) == size:
        return set(map(type, values)) <= _SCALARS or _are_plain(values, depth)
    are_keys_plain = set(map(type, chain.from_iterable(dicts))) <= {str}
    return are_keys_plain and _are_plain(chain.from_iterable(map(dict.values, dicts)), depth)


def _only(kind: type, items: list[Any], kinds: set[type]) -> list[Any]:
    return items if len(kinds) == 1 else [item for item in items if type(item) is kind]


class _Writer:
    def __init__(self, convert: Callable[[Any], object] | None, careful: bool) -> None:
        self.convert = convert
        self.careful = careful
        self.tokens: list[object] = []
        # What `convert` was given and what it gave, in step.
        self.originals: list[object] = []
        self.replacements: list[object] = []

    def message(self, value: object) -> bytes:
        self.write(value, 0)
        try:
            if len(self.tokens) == 1 and type(self.tokens[0]) is not Ext:
                return _pack(self.tokens[0])
            return _pack(self.tokens, TAGGED)
        except _MISFITS:
            return _Writer(self.second_convert(), careful=True).message(value)

    def second_convert(self) -> Callable[[Any], object] | None:
        """Repeats what `convert` gave, since it may have used an iterator up."""
        if (convert := self.convert) is None:
            return None
        ids = map(id, reversed(self.originals))  # so that an object's first replacement stays
        known = dict(zip(ids, reversed(self.replacements), strict=True))
        return lambda value: known[id(value)] if id(value) in known else convert(value)

    def write(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in _SCALARS and (not self.careful or _fits(value)):
            self.tokens.append(value)
        elif kind is bytes:
            self.tokens.append(Ext(int(Tag.BYTES), value))
        elif kind in _PLAIN and not self.careful and _is_plain(value, PLAIN_DEPTH):
            self.tokens.append(value)
        elif depth >= MAX_DEPTH:
            raise WireError(_TOO_DEEP)
        elif kind is list:
            self.write_list(value, depth + 1)
        elif kind in _SPLITTERS:
            tag, split = _SPLITTERS[kind]
            self.tokens.append(_TOKENS[tag])
            for operand in split(value):
                self.write(operand, depth + 1)
        else:
            self.write(self.replace(value), depth)

    def replace(self, value: Any) -> object:
        """Gives something of a known type for an object of an unknown one."""
        library = _library_of(type(value))
        if library == "numpy" and (parts := _numpy.split(value)):
            return _NumpyParts(parts)
        if library == "pandas" and (parts := _pandas.split(value)):
            return _PandasParts(parts)
        if library in _TABLES and tables.precedence != "never":
            replacement = self.replace_table(value, *_TABLES[library])
        else:
            replacement = value if self.convert is None else self.convert(value)
        if type(replacement) is type(value):
            raise WireError(
                f"a value of type {type(value).__name__} can't cross the sandbox's boundary;"
                " turn it into plain data (str, int, list, dict...) first"
            )
        self.originals.append(value)
        self.replacements.append(replacement)
        return replacement

    def replace_table(self, value: Any, split: Callable[[Any], Any], wrap: type) -> object:
        refusal = None
        if self.convert and tables.precedence == "last":
            try:
                return self.convert(value)
            except TypeError as error:
                refusal = error
        if parts := split(value):
            return _with_columns(parts, split, wrap)
        if refusal:
            raise refusal
        return value if self.convert is None else self.convert(value)

    def replace_all(self, items: list[Any], kinds: set[type]) -> list[Any]:
        if self.convert is None or not _LIBRARIES.isdisjoint(map(_library_of, kinds)):
            return list(map(self.replace, items))
        # Whatever `convert` gives back unchanged is refused when it is written.
        replacements = list(map(self.convert, items))
        self.originals += items
        self.replacements += replacements
        return replacements

    def write_list(self, items: list[Any], depth: int) -> None:
        if len(items) >= _MANY and depth < MAX_DEPTH // 4:
            kinds = set(map(type, items))
            if kinds.isdisjoint(_KNOWN):
                items = self.replace_all(items, kinds)
                kinds = set(map(type, items))
            if len(kinds) == 1 and self.write_columns(items, kinds.pop(), depth):
                return
        self.tokens += _TOKENS[Tag.LIST], len(items)
        for item in items:
            self.write(item, depth)

    def write_columns(self, items: list[Any], kind: type, depth: int) -> bool:
        """Writes items of one type column by column, as most columns are plain."""
        if kind is dict:
            names = list(items[0])
            if not _is_table(names, items):
                return False
            self.tokens.append(_TOKENS[Tag.TABLE])
            self.write(names, depth)
            self.write([list(map(itemgetter(name), items)) for name in names], depth)
            return True
        if kind in _SCALARS or kind not in _SPLITTERS:
            return False
        tag, split = _SPLITTERS[kind]
        self.tokens += _TOKENS[Tag.EACH], int(tag)
        if kind in _OPERANDS:
            for operand in _OPERANDS[kind]:
                self.write(list(map(attrgetter(operand), items)), depth)
            return True
        # One flat list rather than a tuple per item, which would keep the collector busy.
        operands = list(chain.from_iterable(map(split, items)))
        count = len(operands) // len(items)
        for position in range(count):
            self.write(operands[position::count], depth)
        return True


def _with_columns(parts: tables.Parts, split: Callable[[Any], Any], wrap: type) -> object:
    """Splits the columns inside as well, which `convert` must not be asked about."""

    def inner(part: Any) -> Any:
        is_column = _library_of(type(part)) in _TABLES
        return _with_columns(split(part), split, wrap) if is_column else part

    kind, operands = parts
    if kind in ("table", "structs"):
        return wrap((kind, [operands[0], list(map(inner, operands[1]))]))
    return wrap((kind, list(map(inner, operands))))


def _library_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_table(names: list[Any], rows: list[dict[Any, Any]]) -> bool:
    return (
        set(map(len, rows)) == {len(names)}
        and set(map(type, keys := list(chain.from_iterable(rows)))) == {str}
        and max(map(len, names)) <= MAX_TABLE_NAME
        and keys == names * len(rows)
    )


def _fits(scalar: object) -> bool:
    try:
        _pack(scalar)
    except _MISFITS:
        return False
    return True


def _split_int(number: int) -> tuple[bytes]:
    return (_limits.integer(number).to_bytes(number.bit_length() // 8 + 1, signed=True),)


def _split_mapping(mapping: dict[Any, Any]) -> tuple[list[Any], list[Any]]:
    return list(mapping), list(mapping.values())


def _split_set(items: Collection[Any]) -> tuple[list[Any]]:
    """Sorts, so that equal sets give equal bytes whatever the hash seed."""
    if len(items) < 2 or set(map(type, items)) in ({str}, {int}):
        return (sorted(items),)
    try:
        return (sorted(items, key=encode),)
    except WireError:  # some need converting, which may have effects, so it isn't done for this
        return (list(items),)


def _split_moment(moment: datetime | time) -> tuple[str, tzinfo | None, int]:
    if moment.tzinfo is None:
        return moment.isoformat(), None, moment.fold
    return moment.replace(tzinfo=None).isoformat(), standard_zone(moment), moment.fold


def _split_timezone(zone: timezone) -> tuple[int, str | None]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    is_default = name == timezone(offset).tzname(None)
    return offset // timedelta(microseconds=1), None if is_default else name


def _split_range(numbers: range) -> tuple[int, int, int]:
    _limits.implied(_limits.range_length(numbers))
    return numbers.start, numbers.stop, numbers.step


class _NumpyParts(tuple[str, list[Any]]):
    pass


class _PandasParts(tuple[str, list[Any]]):
    pass


class _PolarsParts(tuple[str, list[Any]]):
    pass


class _ArrowParts(tuple[str, list[Any]]):
    pass


_TABLES = {"polars": (_polars.split, _PolarsParts), "pyarrow": (_arrow.split, _ArrowParts)}
_LIBRARIES = {"numpy", "pandas", *_TABLES}
_OPERANDS: dict[type, tuple[str, ...]] = {
    Record: ("key", "fields", "is_tuple"),
    Tracked: ("key", "fields", "ref", "unset", "slot"),
}
_SPLITTERS: dict[type, tuple[Tag, Callable[[Any], tuple[Any, ...]]]] = {
    dict: (Tag.DICT, _split_mapping),
    defaultdict: (Tag.DICT, _split_mapping),
    tuple: (Tag.TUPLE, lambda items: (list(items),)),
    set: (Tag.SET, _split_set),
    frozenset: (Tag.FROZENSET, _split_set),
    int: (Tag.INT, _split_int),
    str: (Tag.STR, lambda text: (text.encode("utf-8", "surrogatepass"),)),
    bytearray: (Tag.BYTEARRAY, lambda data: (bytes(data),)),
    complex: (Tag.COMPLEX, lambda number: (number.real, number.imag)),
    range: (Tag.RANGE, _split_range),
    date: (Tag.DATE, lambda day: (day.toordinal(),)),
    time: (Tag.TIME, _split_moment),
    datetime: (Tag.DATETIME, _split_moment),
    timedelta: (Tag.TIMEDELTA, lambda span: (span.days, span.seconds, span.microseconds)),
    timezone: (Tag.TIMEZONE, _split_timezone),
    ZoneInfo: (Tag.ZONEINFO, lambda zone: (_limits.zone_key(zone.key),)),
    Decimal: (Tag.DECIMAL, lambda number: (_limits.decimal_text(number),)),
    Fraction: (Tag.FRACTION, lambda ratio: _limits.fraction(ratio.numerator, ratio.denominator)),
    UUID: (Tag.UUID, lambda uuid: (uuid.hex,)),
    Counter: (Tag.COUNTER, _split_mapping),
    OrderedDict: (Tag.ORDERED_DICT, _split_mapping),
    deque: (Tag.DEQUE, lambda items: (list(items), items.maxlen)),
    CaselessDict: (Tag.CASELESS, lambda mapping: (*_split_mapping(mapping), bool(mapping.joins))),
    Record: (Tag.RECORD, attrgetter(*_OPERANDS[Record])),
    Tracked: (Tag.TRACKED, attrgetter(*_OPERANDS[Tracked])),
    Handle: (Tag.HANDLE, lambda handle: (handle.key, handle.id)),
    Member: (Tag.MEMBER, lambda member: (member.key, member.name, member.value)),
    _NumpyParts: (Tag.NUMPY, tuple),
    _PandasParts: (Tag.PANDAS, tuple),
    _PolarsParts: (Tag.POLARS, tuple),
    _ArrowParts: (Tag.ARROW, tuple),
}
_KNOWN = _PLAIN | {bytes, *_SPLITTERS}
