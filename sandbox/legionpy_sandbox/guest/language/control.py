"""Exceptions that no snippet can swallow, and `await` on what is already a result."""

import inspect
import sys
from collections.abc import AsyncIterator, Iterable
from typing import Any, NoReturn

from legionpy_sandbox.guest.language import not_allowed


class Halt(BaseException):
    """Ends the step."""


class _StopFlag:
    """Why the step must end, if it must. The policy checks wherever an exception could vanish."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None

    def halt(self) -> NoReturn:
        self.reason = Halt()
        raise self.reason

    def check(self) -> None:
        if self.reason is not None:
            raise self.reason

    def caught(self) -> None:
        """Runs first in every `except` block."""
        if self.reason is None:
            error = sys.exception()
            if issubclass(type(error), ImportError):
                not_allowed.correct(error)
            if not issubclass(type(error), _MAY_BE_FATAL) and _context_of(error) is None:
                return
            self.reason = _memory_error_in(error)
        self.check()


_MAY_BE_FATAL = (MemoryError, BaseExceptionGroup)
_context_of = vars(BaseException)["__context__"].__get__
STOP = _StopFlag()


def _memory_error_in(error: BaseException | None) -> BaseException | None:
    if error is not None and type(context := _context_of(error)) is MemoryError:
        return context  # a `finally` block raised something else in its place
    if isinstance(error, BaseExceptionGroup):
        found = (_memory_error_in(member) for member in error.exceptions)
        return next((member for member in found if member is not None), None)
    return error if isinstance(error, MemoryError) else None


# A tool call gives its result at once, but the model copies the `await` that it saw in the source.


def awaitable(value: object) -> Any:
    return value if inspect.isawaitable(value) else _ready(value)


def async_iterable(value: Any) -> Any:
    return value if hasattr(type(value), "__aiter__") else _each(iter(value))


def async_manager(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "__aenter__") or not hasattr(kind, "__enter__"):
        return value
    return _Managed(value)


async def _ready(value: object) -> object:
    return value


async def _each(items: Iterable[object]) -> AsyncIterator[object]:
    for item in items:
        yield item


class _Managed:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    async def __aenter__(self) -> Any:
        return self._manager.__enter__()

    async def __aexit__(self, *error: object) -> Any:
        return self._manager.__exit__(*error)
