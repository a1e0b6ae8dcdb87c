"""Bytes to values. The bytes may come from a hostile worker."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from time import monotonic, thread_time
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec.msgpack import Decoder, Ext

from legionpy_sandbox.wire import _arrow, _limits, _numpy, _pandas, _polars
from legionpy_sandbox.wire._caseless import CaselessDict
from legionpy_sandbox.wire._format import (
    MAX_DEPTH,
    MAX_TABLE_NAME,
    PLAIN_DEPTH,
    TAGGED,
    Carrier,
    Handle,
    Member,
    Record,
    Tag,
    Tracked,
    WireError,
)


def _plain_type(depth: int) -> Any:
    scalar = bool | int | float | str | None
    if not depth:
        return scalar
    inner = _plain_type(depth - 1)
    return scalar | list[inner] | dict[str, inner]  # type: ignore[valid-type]


_PLAIN = _plain_type(PLAIN_DEPTH)
_unpack_plain = Decoder(_PLAIN).decode
unpack_tokens = Decoder(list[_PLAIN | Ext]).decode  # type: ignore[valid-type]

_LIST, _EACH, _BYTES = int(Tag.LIST), int(Tag.EACH), int(Tag.BYTES)
_LONG_INT_BYTES = 512


def decode(data: bytes, revive: Callable[[Carrier], object] | None = None) -> object:
    """Decodes `data`. `revive` replaces each carrier, innermost first.

    Any failure is a WireError. One that began in `revive` has the original as its cause.
    """
    try:
        if data[:1] != TAGGED:
            return _unpack_plain(data)
        return _Reader(data, revive).message()
    except (WireError, MemoryError):
        raise
    except Exception as error:
        raise undecodable(error) from error


def undecodable(error: Exception) -> WireError:
    return WireError(f"the value can't be decoded ({type(error).__name__}: {str(error)[:300]})")


class _Reader:
    def __init__(self, data: bytes, revive: Callable[[Carrier], object] | None) -> None:
        self.tokens: Iterator[Any] = iter(unpack_tokens(memoryview(data)[1:]))
        self.revive = revive
        self.implied_items = 0
        self.has_long_int = False
        self.hashing_seconds = 0.5 + len(data) * 1e-6
        self.hashing_deadline: float | None = None  # in this thread's processor time
        self.next_check = 0.0

    def message(self) -> object:
        value = self.read(0)
        for _ in self.tokens:
            raise ValueError("tokens follow the value")
        return value

    def read(self, depth: int) -> Any:
        token = next(self.tokens)
        if type(token) is not Ext:
            return token
        tag = token.code
        if tag == _BYTES:
            return token.data
        depth += 1
        if depth > MAX_DEPTH:
            raise WireError("the value is nested too deeply")
        if tag == _LIST:
            return [self.read(depth) for _ in range(next(self.tokens))]
        if tag == _EACH:
            build, kinds = BUILDERS[next(self.tokens)]
            columns = [_column(self.read(depth), kind) for kind in kinds]
            _require_one_length(columns)
            return list(map(build, repeat(self), *columns))
        build, kinds = BUILDERS[tag]
        operands = []
        for kind in kinds:
            operand = self.read(depth)
            if kind is not object and type(operand) is not kind:
                raise TypeError(f"expected {kind.__name__}")
            operands.append(operand)
        return build(self, *operands)

    def paced(self, keys: list[Any]) -> Iterator[Any]:
        """Yields keys to be hashed, for as long as that takes time in proportion to the message.

        Only strings hash unpredictably. Other keys can be chosen to collide, in their hashes or
        just in the slots that they probe, and no cheap look at them tells; the time does.
        """
        if self.has_long_int and _holds_decimal(keys):
            # A single comparison of the two takes quadratic time.
            raise WireError("Decimal keys can't cross together with ints of over 4,096 bits")
        for key in keys:
            if monotonic() > self.next_check:
                spent = thread_time()  # a system call, unlike the wall clock
                if self.hashing_deadline is None:
                    self.hashing_deadline = spent + self.hashing_seconds
                elif spent > self.hashing_deadline:
                    raise WireError("the keys of a dict or set collide too often")
                self.next_check = monotonic() + 0.02
            yield key

    def imply(self, count: int) -> None:
        self.implied_items = _limits.implied(self.implied_items + count)

    def build_dict(self, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
        are_safe = set(map(type, keys)) <= {str}
        return dict(zip(keys if are_safe else self.paced(keys), values, strict=True))

    def build_table(self, names: list[Any], columns: list[Any]) -> list[dict[str, Any]]:
        if max(map(len, _column(names, str))) > MAX_TABLE_NAME or len(names) != len(columns):
            raise ValueError("bad column names")
        _require_one_length(_column(columns, list))
        blank = dict.fromkeys(names)
        rows = [blank.copy() for _ in columns[0]]
        for name, column in zip(names, columns, strict=True):
            for row, value in zip(rows, column, strict=True):
                row[name] = value
        return rows

    def build_int(self, data: bytes) -> int:
        self.has_long_int |= len(data) > _LONG_INT_BYTES
        return _limits.integer(int.from_bytes(data, signed=True))

    def build_range(self, start: int, stop: int, step: int) -> range:
        numbers = range(start, stop, step)
        self.imply(_limits.range_length(numbers))
        return numbers

    def build_record(self, key: str, fields: dict[Any, Any], *rest: Any) -> object:
        for name in fields:
            if type(name) is not str:
                raise TypeError("a field's name must be a str")
        record = (
            Record(key, fields, *rest) if len(rest) == 1 else Tracked(key, fields, False, *rest)
        )
        return record if self.revive is None else self.revive(record)

    def revived(self, carrier: Carrier) -> object:
        return carrier if self.revive is None else self.revive(carrier)


def _column(items: Any, kind: type) -> list[Any]:
    if type(items) is not list or not (kind is object or set(map(type, items)) <= {kind}):
        raise TypeError(f"expected a list of {kind.__name__}")
    return items


def _require_one_length(columns: list[list[Any]]) -> None:
    if len(set(map(len, columns))) != 1:
        raise ValueError("columns differ in length")


def _holds_decimal(keys: list[Any]) -> bool:
    """Whether any key is or may hold a Decimal."""
    for key in keys:
        if type(key) in (tuple, frozenset):
            if _holds_decimal(list(key)):
                return True
        elif type(key) not in (str, int, float, bool, bytes, type(None), date, datetime, Fraction):
            return True
    return False


def _build_moment(kind: type[datetime] | type[time], text: str, zone: Any, fold: int) -> object:
    moment = kind.fromisoformat(text)
    if type(zone) is Handle:  # a tool's zone, read with no tools at hand
        zone = None
    return moment if zone is None and not fold else moment.replace(tzinfo=zone, fold=fold)


def _build_timezone(_: _Reader, microseconds: int, name: Any) -> timezone:
    offset = timedelta(microseconds=microseconds)
    return timezone(offset) if name is None else timezone(offset, name)


def _build_zone(_: _Reader, key: str) -> ZoneInfo:
    try:
        return ZoneInfo(_limits.zone_key(key))
    except (ZoneInfoNotFoundError, OSError):
        raise WireError(f"the time zone {key!r} is unknown here; install tzdata") from None


def _build_decimal(_: _Reader, text: str) -> Decimal:
    number = Decimal(text)
    _limits.decimal_text(number)
    return number


def _refuse(_: _Reader, digest: bytes, reason: str) -> None:
    raise WireError(reason[:1000])


# For each tag: what builds the value, and the exact type of each operand (object for any).
BUILDERS: dict[int, tuple[Callable[..., object], tuple[type, ...]]] = {
    Tag.TABLE: (_Reader.build_table, (list, list)),
    Tag.DICT: (_Reader.build_dict, (list, list)),
    Tag.TUPLE: (lambda _, items: tuple(items), (list,)),
    Tag.SET: (lambda reader, items: set(reader.paced(items)), (list,)),
    Tag.FROZENSET: (lambda reader, items: frozenset(reader.paced(items)), (list,)),
    Tag.INT: (_Reader.build_int, (bytes,)),
    Tag.STR: (lambda _, data: data.decode("utf-8", "surrogatepass"), (bytes,)),
    Tag.BYTEARRAY: (lambda _, data: bytearray(data), (bytes,)),
    Tag.COMPLEX: (lambda _, real, imaginary: complex(real, imaginary), (float, float)),
    Tag.RANGE: (_Reader.build_range, (int, int, int)),
    Tag.DATE: (lambda _, ordinal: date.fromordinal(ordinal), (int,)),
    Tag.TIME: (lambda _, *parts: _build_moment(time, *parts), (str, object, int)),
    Tag.DATETIME: (lambda _, *parts: _build_moment(datetime, *parts), (str, object, int)),
    Tag.TIMEDELTA: (lambda _, *parts: timedelta(*parts), (int, int, int)),
    Tag.TIMEZONE: (_build_timezone, (int, object)),
    Tag.ZONEINFO: (_build_zone, (str,)),
    Tag.DECIMAL: (_build_decimal, (str,)),
    Tag.FRACTION: (lambda _, *terms: Fraction(*_limits.fraction(*terms)), (int, int)),
    Tag.UUID: (lambda _, digits: UUID(digits), (str,)),
    Tag.COUNTER: (lambda reader, *parts: Counter(reader.build_dict(*parts)), (list, list)),
    Tag.ORDERED_DICT: (lambda reader, *parts: OrderedDict(reader.build_dict(*parts)), (list, list)),
    Tag.DEQUE: (lambda _, items, maxlen: deque(items, maxlen), (list, object)),
    Tag.RECORD: (_Reader.build_record, (str, dict, bool)),
    Tag.TRACKED: (_Reader.build_record, (str, dict, int, str, int)),
    Tag.CASELESS: (
        lambda reader, keys, values, joins: CaselessDict(reader.build_dict(keys, values), joins),
        (list, list, bool),
    ),
    Tag.REFUSAL: (_refuse, (bytes, str)),
    Tag.HANDLE: (lambda reader, *parts: reader.revived(Handle(*parts)), (str, str)),
    Tag.MEMBER: (lambda reader, *parts: reader.revived(Member(*parts)), (str, str, object)),
    Tag.NUMPY: (lambda reader, kind, parts: _numpy.build(kind, parts, reader.imply), (str, list)),
    Tag.PANDAS: (lambda _, kind, parts: _pandas.build(kind, parts), (str, list)),
    Tag.POLARS: (lambda _, kind, parts: _polars.build(kind, parts), (str, list)),
    Tag.ARROW: (lambda _, kind, parts: _arrow.build(kind, parts), (str, list)),
}
