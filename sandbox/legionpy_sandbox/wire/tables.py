"""What polars and pyarrow values have in common on the wire.

Neither library reads a format of its own from the sender. A column is a kind and parts, which are
checked here in Python, and its type follows from those parts alone:

values   type, items                   text, bytes, decimals and the like, one by one
numbers  type, width, bytes            items of `width` bytes each, little-endian
nulls    column, flags                 the column has only the rows whose flag byte is 1
lists    type, column, lengths         the column holds the items of all the lists
arrays   type, column, size            lists that all have this size
structs  type, columns
coded    type, column, codes           each code is a position in the column
table    type, columns
"""

from typing import Any, Literal, NamedTuple

from legionpy_sandbox.wire._format import WireError

Parts = tuple[str, list[Any]]

# Whether a table is copied before or after `convert` has been asked. The host asks first, since a
# tool may offer these classes as objects. In steps of stored format 1 a worker copied none.
precedence: Literal["first", "last", "never"] = "last"

_COLUMN = 3000
_SLICE = 300  # what it takes for a moment to build one list


def expect(value: Any, *kinds: type) -> Any:
    """A library accepts nearly anything and guesses, at a cost that the sender could choose."""
    if not isinstance(value, kinds):
        raise TypeError(f"expected {kinds[0].__name__}")
    return value


def all_of(items: Any, *kinds: type) -> list[Any]:
    if not set(map(type, expect(items, list))) <= set(kinds):
        raise TypeError(f"expected a list of {kinds[0].__name__}")
    return items  # type: ignore[no-any-return]


def check_flags(flags: bytes, present: int) -> None:
    if expect(flags, bytes).count(1) != present or flags.count(0) != len(flags) - present:
        raise ValueError("the flags don't match the column")


def check_lengths(lengths: list[int], total: int) -> None:
    if min(all_of(lengths, int), default=0) < 0 or sum(lengths) != total:
        raise ValueError("the lengths don't match the column")


def count_of(total: int, size: int) -> int:
    if expect(size, int) < 1 or total % size:
        raise ValueError("the size doesn't match the column")
    return total // size


def refusal(library: str, dtype: object) -> WireError:
    return WireError(f"a {library} column of type {dtype} can't cross; cast it to a plainer one")


class Shape(NamedTuple):
    """All that weighing keeps of a column."""

    null_size: int  # a null row takes room in each column inside it
    longest: int  # among its texts, which a code repeats
    columns: int = 1  # itself and those inside it, each of which a list takes a slice of


def weigh(kind: str, parts: list[Any]) -> tuple[int, Shape]:
    """What building takes on top of the parts, in which each column stands as its shape."""
    if kind == "values":
        sizes = [len(item) for item in parts[1] if type(item) in (str, bytes)]
        return _COLUMN + 32 * len(parts[1]) + sum(sizes), Shape(32, max([32, *sizes]))
    if kind == "numbers":
        width = max(parts[1], 8)
        return _COLUMN + len(parts[2]), Shape(width, width)
    if kind == "nulls":
        inner = expect(parts[0], Shape)
        return _COLUMN + len(parts[1]) * (inner.null_size + 32), inner
    if kind in ("structs", "table"):
        shapes = all_of(parts[1], Shape)
        return _COLUMN, Shape(*(sum(sizes) for sizes in zip(Shape(1, 0), *shapes, strict=True)))
    inner = expect(parts[1], Shape)
    if kind == "lists":
        shape = Shape(8, inner.longest * max([0, *parts[2]]), inner.columns + 1)
        return _COLUMN + _SLICE * inner.columns * len(parts[2]), shape
    if kind == "arrays":
        size = max(parts[2], 1)
        return _COLUMN, Shape(inner.null_size * size, inner.longest * size, inner.columns + 1)
    return _COLUMN + len(parts[2]) * (16 + inner.longest), inner._replace(null_size=16)
