"""What both sides know of objects that are neither plain data, records nor handles.

Each crosses as `Member(SPECIAL, kind, value)`, so a reader that knows no better sees `value`.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

SPECIAL = "!"
ELLIPSIS = "ellipsis"
NOT_IMPLEMENTED = "not implemented"
SLICE = "slice"  # [start, stop, step]
BAG = "bag"  # the attributes of a SimpleNamespace that a snippet made
ROWS = "rows"  # the items of a query's result
ITEMS = "items"  # the items of an iterator; after spaces, the call and the handle for the rest
ERROR = "error"  # the fields of a Failure
METHOD = "method"  # an attribute that turned out to be one
FUNCTION = "function"  # its name at the gate, or after a dot that of one of the STANDARD_FUNCTIONS
CLASS = "class"  # its key, or the name of one of the STANDARD_CLASSES
SAME = "same"  # the position or keyword of an earlier argument, which is the very same object
STREAM = "stream"  # [number, contents, position] of a BytesIO or a StringIO

STANDARD_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(bool, bytes, complex, dict, float, frozenset, int, list, set, str, tuple),
        *(date, datetime, time, timedelta, Decimal, Fraction, UUID),
    )
}
# As in `key=len`. They are arguments only of a tool with no rules, since they use operators.
STANDARD_FUNCTIONS: dict[str, Any] = {
    each.__name__: each for each in (abs, len, max, min, round, sorted, sum)
}

# Among an exception's attributes: its `args` if they aren't its message, and that it is false.
ERROR_ARGS, ERROR_IS_FALSE = "_args", "_is_false"

# A keyword that no function can have. It marks the call of a method that only the instance has.
CALLING = ""

ENTERS = ("__enter__", "__aenter__")
EXITS = ("__exit__", "__aexit__")
COMPARISONS = frozenset({"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"})
_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
IN_PLACE = frozenset(f"__i{name}__" for name in _ARITHMETIC.split()) - {"__idivmod__"}
# Each may answer NotImplemented, and Python then asks the other operand.
OPERATORS = COMPARISONS.union(
    IN_PLACE, (f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r"))
)
