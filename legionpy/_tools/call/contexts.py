"""The `with` blocks that a snippet has open on the host's objects. Each one is ended."""

import builtins
import contextvars
import logging
from collections.abc import Callable, Mapping
from typing import Any

_EXIT_SECONDS = 30  # its loop may be the one that is waiting for this


class Contexts:
    def __init__(self) -> None:
        self.open: list[tuple[Any, Callable[[BaseException], object]]] = []
        self.last_error: Exception | None = None  # of a tool, while a block is open

    def enter(self, manager: Any, loop: Any = None) -> None:
        """`loop` is the event loop of an `async with`."""
        context = contextvars.copy_context()

        def leave(error: BaseException) -> None:
            if loop is None:
                context.run(manager.__exit__, type(error), error, None)
                return
            import asyncio

            leaving = manager.__aexit__(type(error), error, None)
            asyncio.run_coroutine_threadsafe(leaving, loop).result(_EXIT_SECONDS)

        self.open.append((manager, leave))

    def leave(self, manager: object) -> None:
        for entry in reversed(list(self.open)):
            if entry[0] is manager:
                self.open[:] = [each for each in self.open if each is not entry]
                return
        raise RuntimeError("Its `with` block has already ended, with the step that opened it.")

    def error(self, told: Mapping[str, Any], class_at: Callable[[str], Any]) -> BaseException:
        """The exception that is leaving a block, from the worker's account of it."""
        name, message, last = str(told.get("type"))[:100], str(told.get("message")), self.last_error
        if last and type(last).__name__ == name and told.get("from_tool"):
            return last
        known = (
            class_at(key) or vars(builtins).get(key) for key in map(str, told.get("bases", ()))
        )
        kinds = (kind for kind in known if isinstance(kind, type) and issubclass(kind, Exception))
        kind: Any = next((kind for kind in kinds if kind is not ExceptionGroup), Exception)
        if kind.__name__ != name and kind.__module__ == "builtins" and name.isidentifier():
            kind = type(name, (kind,), {})
        error: BaseException = kind.__new__(kind)
        error.args = tuple(told.get("args") or [message] * bool(message))
        return error

    def detach(self) -> "Contexts":
        """Takes the open blocks away, for someone else to end."""
        detached = Contexts()
        detached.open, self.open = self.open, []
        return detached

    def abort(self, reason: str) -> None:
        """Ends each block, innermost first, as an exception would."""
        while self.open:
            manager, leave = self.open.pop()
            try:
                leave(RuntimeError(reason))
            except Exception:
                logging.getLogger("legionpy").exception("%s.__exit__ raised.", type(manager))
        self.last_error = None
