"""What stands for a tool's iterator, or for the result of its query."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from legionpy_sandbox.guest.language.names import words

_SHOWN = 1_000  # items that are fetched to print one


class Items:
    """An iterator. It also has a length and indexes, which tell of the items that are left."""

    __slots__ = ("_more", "_ready")

    def __init__(self, items: Iterable[Any], more: "Callable[[], Items] | None") -> None:
        self._ready = deque(items)
        self._more = more

    def _fill(self, count: float = float("inf")) -> deque[Any]:
        while self._more and len(self._ready) < count:
            more, self._more = self._more, None
            batch = more()
            self._ready += batch._ready
            self._more = batch._more
        return self._ready

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._ready or self._fill(1):
            return self._ready.popleft()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._ready or self._fill(1):
            return self._ready.popleft()
        raise StopAsyncIteration

    def close(self) -> None:
        self._ready, self._more = deque(), None

    def __bool__(self) -> bool:
        return bool(self._fill(1))

    def __len__(self) -> int:
        return len(self._fill())

    def __getitem__(self, at: Any) -> Any:
        if type(at) is int:
            return (self._fill(at + 1) if at >= 0 else self._fill())[at]
        is_a_start = type(at) is slice and at.stop and at.stop > 0 <= (at.start or 0)
        return list(self._fill(at.stop) if is_a_start and not at.step else self._fill())[at]

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is list and list(self._fill(len(other) + 1)) == other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        text = repr(list(self._fill(_SHOWN)))
        return f"{text[:-1]}, ...]" if self._more else text

    def __reduce__(self) -> NoReturn:
        raise TypeError("a generator can't be copied; make a list of it")


Items.__name__ = Items.__qualname__ = "generator"


class Rows(list[Any]):
    """A query's rows. The source showed a QuerySet or a Result, so it answers to their readers."""

    __slots__ = ()

    def all(self) -> Self:
        return self

    fetchall = iterator = all

    def count(self, *item: Any) -> int:
        return list.count(self, *item) if item else len(self)

    def __getitem__(self, at: Any) -> Any:
        found = list.__getitem__(self, at)
        return Rows(found) if type(at) is slice else found

    def exists(self) -> bool:
        return bool(self)

    def first(self) -> Any:
        return self[0] if self else None

    def last(self) -> Any:
        return self[-1] if self else None

    def one_or_none(self) -> Any:
        if len(self) > 1:
            raise ValueError(f"one row was wanted, and there are {len(self)}")
        return self.first()

    def one(self) -> Any:
        if not self:
            raise ValueError("one row was wanted, and there are none")
        return self.one_or_none()

    def scalars(self, index: int = 0) -> "Rows":
        return Rows(row[index] for row in self)

    def scalar(self) -> Any:
        return self.scalars().first()

    def scalar_one(self) -> Any:
        return self.scalars().one()

    def mappings(self) -> "Rows":
        return Rows(row._asdict() for row in self)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the rows of a query have no {name!r} here: they arrive as a list that can only be "
            "read. Filter, sort and sum them in Python, and change data with the tool's functions"
        )


def _refuse(rows: Rows, *_: object) -> NoReturn:
    raise TypeError("a query's rows can't be added to or removed from; make a list of them first")


# In Python these would change a relation in the database.
for _name in words("append clear extend insert pop remove __delitem__ __iadd__ __setitem__"):
    setattr(Rows, _name, _refuse)
