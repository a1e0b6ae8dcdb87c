"""The members of `sys` that aren't the real ones."""

import io
import operator
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from legionpy_sandbox.guest.language.attributes import SelfGuarding
from legionpy_sandbox.guest.language.scope import OUTPUT

_LEAST_RECURSION = 200  # the worker's own code runs under the same limit
_SETTABLE = ("argv", "path", "stderr", "stdin", "stdout")


class _Console(io.TextIOBase):
    """The step's output."""

    encoding = "utf-8"

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        OUTPUT.write(str.__str__(text))
        return len(text)

    def reconfigure(self, **_: object) -> None:
        pass  # it takes any text, and keeps no buffer

    def close(self) -> None:
        pass  # later steps need it

    def __repr__(self) -> str:
        return "<the step's output>"


_STDOUT, _STDERR = _Console(), _Console()
_displaced: dict[str, Any] = {}  # the worker's own streams, while a snippet's are in their place


def _redirect(name: str, stream: object, usual: object) -> None:
    own = _displaced.setdefault(name, getattr(sys, name))
    setattr(sys, name, own if stream is usual else stream)


def restore_streams() -> None:
    """A step that failed while its output was redirected must not silence all later ones."""
    while _displaced:
        setattr(sys, *_displaced.popitem())
    OUTPUT.redirected = OUTPUT.errors = None


class Sys(SelfGuarding):
    __stdout__, __stderr__ = _STDOUT, _STDERR

    @property
    def stdout(self) -> Any:
        return _STDOUT if OUTPUT.redirected is None else OUTPUT.redirected

    @stdout.setter
    def stdout(self, stream: object) -> None:
        OUTPUT.redirected = None if stream is _STDOUT else stream
        _redirect("stdout", stream, _STDOUT)

    @property
    def stderr(self) -> Any:
        return _STDERR if OUTPUT.errors is None else OUTPUT.errors

    @stderr.setter
    def stderr(self, stream: object) -> None:
        OUTPUT.errors = None if stream is _STDERR else stream
        _redirect("stderr", stream, _STDERR)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _SETTABLE:
            raise AttributeError(f"sys.{name} can't be changed; keep the value in a variable")
        ModuleType.__setattr__(self, name, value)

    def __dir__(self) -> list[str]:
        return [*vars(self), "stderr", "stdout"]


def members() -> dict[str, object]:
    def setrecursionlimit(limit: int, /) -> None:
        if operator.index(limit) < 1:
            raise ValueError("recursion limit must be greater or equal than 1")
        sys.setrecursionlimit(max(operator.index(limit), _LEAST_RECURSION))

    return {
        "argv": [""],
        "implementation": SimpleNamespace(name=sys.implementation.name, version=sys.version_info),
        "path": [],
        "stdin": io.StringIO(),
        "setrecursionlimit": setrecursionlimit,
    }
