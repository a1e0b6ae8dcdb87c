"""Iterators cross in batches, since a call for each item would soon pass a step's limit."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from time import monotonic
from typing import Any

MAX_YIELDED = 1_000_000
RUN_AHEAD = 100_000  # items, of a generator that may have effects and so belongs inside its call
_FIRST_SECONDS = 0.002
_LONGEST_SECONDS = 1.0


class Yielded(list[Any]):
    """Items of an iterator, as hooks see them."""

    rest: "Rest | None" = None


class Rest:
    """An iterator that has more to give."""

    def __init__(self, items: Iterator[Any] | AsyncIterator[Any], pace: str) -> None:
        """The `pace` is "all", "ahead", "timed" for what may fetch pages, or "close" for an
        object that can also be asked for its next item directly."""
        self.items: Any = items
        self._pace = pace
        self._taken = self._batches = 0
        self._error: Exception | None = None

    def take(self) -> Yielded:
        batch, size, deadline = self._begin()
        try:
            if deadline is None and is_plain_iterator(self.items):
                batch += islice(self.items, size)
                return self._end(batch, has_more=len(batch) == size)
            while len(batch) < size and not self._is_due(batch, deadline):
                batch.append(next(self.items))  # not a `for`: its __iter__ may start it again
        except StopIteration:
            return self._end(batch, has_more=False)
        except Exception as error:
            return self._fail(batch, error)
        return self._end(batch, has_more=True)

    async def take_async(self) -> Yielded:
        batch, size, deadline = self._begin()
        try:
            while len(batch) < size and not self._is_due(batch, deadline):
                batch.append(await anext(self.items))
        except StopAsyncIteration:
            return self._end(batch, has_more=False)
        except Exception as error:
            return self._fail(batch, error)
        return self._end(batch, has_more=True)

    def _is_due(self, batch: Yielded, deadline: float | None) -> bool:
        """An iterator that yields itself, as a page of results may, changes with the next item."""
        is_itself = bool(batch) and batch[-1] is self.items and self._pace != "all"
        return is_itself or bool(batch and deadline and monotonic() > deadline)

    def _begin(self) -> tuple[Yielded, int, float | None]:
        if self._error:
            error, self._error, self.items = self._error, None, iter(())
            raise error
        self._batches += 1
        if self._pace == "close":
            return Yielded(), max(1, self._taken // 4) * (self._batches > 1), None
        if self._pace == "timed":
            seconds = min(_FIRST_SECONDS * 2 ** min(self._batches - 1, 20), _LONGEST_SECONDS)
            return Yielded(), RUN_AHEAD, monotonic() + seconds
        return Yielded(), MAX_YIELDED + 1 if self._pace == "all" else RUN_AHEAD, None

    def _end(self, batch: Yielded, *, has_more: bool) -> Yielded:
        self._taken += len(batch)
        if self._taken > MAX_YIELDED:
            raise TooMany(f"it yields more than {MAX_YIELDED:,} items; ask for fewer")
        batch.rest = self if has_more else None
        return batch

    def _fail(self, batch: Yielded, error: Exception) -> Yielded:
        """What comes before an error is delivered first, unless the call ran ahead to it."""
        is_own_call = self._batches == 1 and self._pace != "timed"
        if is_own_call or not batch or isinstance(error, TooMany):
            raise error
        self._error, batch.rest = error, self
        return batch


class TooMany(ValueError):
    pass


TooMany.__name__ = TooMany.__qualname__ = "ValueError"


def is_plain_iterator(value: object) -> bool:
    """A generator, a map or the like. A file or a cursor is an iterator too, but more than one."""
    is_iterator = isinstance(value, Iterator | AsyncIterator)
    return is_iterator and type(value).__module__ in ("builtins", "itertools", "_collections")


def drain(iterator: Iterator[Any]) -> Yielded:
    return Rest(iterator, "all").take()
