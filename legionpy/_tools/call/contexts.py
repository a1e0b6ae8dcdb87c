"""The `with` blocks that a snippet has open on the host's objects. Each one is ended."""

import builtins
import contextvars
import logging
from collections.abc import Mapping
from typing import Any


class Contexts:
    def __init__(self) -> None:
        self.open: list[tuple[Any, contextvars.Context]] = []
        self.last_error: Exception | None = None  # of a tool, while a block is open

    def enter(self, manager: object) -> None:
        self.open.append((manager, contextvars.copy_context()))

    def leave(self, manager: object) -> None:
        for entry in reversed(list(self.open)):
            if entry[0] is manager:
                self.open[:] = [each for each in self.open if each is not entry]
                return
        raise RuntimeError("Its `with` block has already ended, with the step that opened it.")

    def error(self, told: Mapping[str, Any], classes: Mapping[str, type]) -> BaseException:
        """The exception that is leaving a block, from the worker's account of it."""
        name, message, last = str(told.get("type"))[:100], str(told.get("message")), self.last_error
        if last and type(last).__name__ == name and told.get("from_tool"):
            return last
        known = (classes.get(key) or vars(builtins).get(key) for key in told.get("bases", ()))
        kinds = (kind for kind in known if isinstance(kind, type) and issubclass(kind, Exception))
        kind: Any = next((kind for kind in kinds if kind is not ExceptionGroup), Exception)
        if kind.__name__ != name and kind.__module__ == "builtins" and name.isidentifier():
            kind = type(name, (kind,), {})
        error: BaseException = kind.__new__(kind)
        error.args = tuple(told.get("args") or [message] * bool(message))
        return error

    def abort(self, reason: str) -> None:
        """Ends each block, innermost first, as an exception would."""
        while self.open:
            manager, context = self.open.pop()
            try:
                context.run(manager.__exit__, RuntimeError, RuntimeError(reason), None)
            except Exception:
                logging.getLogger("legionpy").exception("%s.__exit__ raised.", type(manager))
        self.last_error = None
