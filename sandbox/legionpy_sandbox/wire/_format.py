"""The format. Journals keep it for good: tags may be added, but never changed or reused.

A *plain* value is None, a bool, a 64-bit int, a float, a str that is valid UTF-8, or a list or
str-keyed dict of plain values, with at most PLAIN_DEPTH containers inside one another. A message
is either one plain value in MessagePack, or the byte 0xC1 (which MessagePack never uses) and then
a MessagePack array of tokens that spell one value in prefix order:

    value = plain
          | BYTES                  the data is the token's own payload
          | LIST count value...
          | EACH tag list...       a list of values of one tag, with one list for each operand
          | tag value...           with the operands noted below

A tag token is a MessagePack extension whose type is the tag; after EACH it is a bare integer.
The tokens are flat so that the MessagePack parser, which is native code, never follows nesting
or hashes a key of the sender's choosing, strings aside.
"""

from enum import IntEnum

from msgspec import Struct

TAGGED = b"\xc1"
PLAIN_DEPTH = 4
MAX_DEPTH = 200  # tags inside one another: a list takes one, a dict two, a record three

# Past these, a few bytes could cost their receiver minutes in arithmetic or gigabytes in a loop.
MAX_INT_BITS = 2**20
MAX_FRACTION_BITS = 2**14
MAX_DECIMAL_DIGITS = 10_000  # and the size of the exponent
MAX_IMPLIED_ITEMS = 10_000_000  # of all the ranges and empty arrays in one message
MAX_TABLE_NAME = 64


class Tag(IntEnum):
    LIST = 0
    EACH = 1
    BYTES = 2
    TABLE = 3  # names, columns: a list of dicts with the same keys
    DICT = 4  # keys, values
    TUPLE = 5  # items
    SET = 6  # items
    FROZENSET = 7  # items
    INT = 8  # big-endian two's complement bytes
    STR = 9  # UTF-8 bytes with lone surrogates
    BYTEARRAY = 10  # bytes
    COMPLEX = 11  # real, imaginary
    RANGE = 12  # start, stop, step
    DATE = 13  # ordinal
    TIME = 14  # ISO text without offset, zone or None, fold
    DATETIME = 15  # ISO text without offset, zone or None, fold
    TIMEDELTA = 16  # days, seconds, microseconds
    TIMEZONE = 17  # offset in microseconds, name or None
    ZONEINFO = 18  # key
    DECIMAL = 19  # text
    FRACTION = 20  # numerator, denominator
    UUID = 21  # 32 hexadecimal digits
    COUNTER = 22  # keys, values
    ORDERED_DICT = 23  # keys, values
    DEQUE = 24  # items, maxlen or None
    RECORD = 25  # key, fields, is_tuple
    HANDLE = 26  # key, id
    MEMBER = 27  # key, name, value
    NUMPY = 28  # kind, parts: see _numpy
    PANDAS = 29  # kind, parts: see _pandas
    TRACKED = 30  # key, fields, ref, unset, slot
    CASELESS = 31  # keys, values, joins
    REFUSAL = 32  # digest, reason: stands for a value that was not let in, and fails to decode
    POLARS = 33  # kind, parts: see tables
    ARROW = 34  # kind, parts: see tables


class WireError(ValueError):
    """A value can't be encoded, or bytes can't be decoded."""


class Record(Struct, frozen=True, gc=False):  # never in a cycle, and often one of very many
    """The data of a dataclass, model or named tuple of the class that `key` names."""

    key: str
    fields: dict[str, object]
    is_tuple: bool = False

    def __hash__(self) -> int:
        return hash((self.key, frozenset(self.fields.items())))


class Tracked(Record, frozen=True, gc=False):
    """A record that the host can recognise when it comes back."""

    ref: int = 0  # names this sending of it; negative in a snippet's copy, and 0 for none
    # Between spaces: the fields of a model that were left to their defaults, and each one that a
    # snippet has assigned to, after a "=".
    unset: str = ""
    slot: int = 0  # its number among the records that a worker sends in one message

    __hash__ = Record.__hash__


class Handle(Struct, frozen=True):
    """An object that stays in the host."""

    key: str
    id: str


class Member(Struct, frozen=True):
    """A member of an enum."""

    key: str
    name: str
    value: object

    def __hash__(self) -> int:
        return hash((self.key, self.name))  # the value may be a list


Carrier = Record | Handle | Member
