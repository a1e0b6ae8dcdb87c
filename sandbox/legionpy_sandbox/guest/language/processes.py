"""What a tool's script would have to itself as a process: `sys`, `__main__` and its folder.

Branches take turns, so each puts its own in place when it gets the baton.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.sys_module import Sys


class Process:
    current: ClassVar["Process"]

    def __init__(self) -> None:
        self._restorers: list[Callable[[], object]] = []

    def resume(self) -> None:
        """A new one starts with what the current one has."""
        if self is not (other := Process.current):
            other._restorers, Process.current = list(_restorers()), self
            for restore in self._restorers:
                with contextlib.suppress(OSError):  # its folder may be gone
                    restore()
            self._restorers = []


Process.current = Process()


@contextlib.contextmanager
def new_process(argv: list[str] | None, path: list[str]) -> Iterator[None]:
    outer = Process.current
    Process().resume()
    try:
        for system in _systems():
            if argv is not None:
                system.argv = argv
            # The real importer must never find a script's modules.
            system.path = list(sys.path) if system is sys else path
        yield
    finally:
        outer.resume()


def search_path() -> list[object]:
    """`sys.path`, as snippets have it."""
    return [] if "sys" in IMPORTER.provided else list(getattr(IMPORTER.find("sys"), "path", ()))


def _systems() -> list[Any]:
    """The real one too, for an allowed library. With allow=["sys"] snippets have a view of that."""
    own = None if "sys" in IMPORTER.provided else IMPORTER.find("sys")
    return [own, sys] if type(own) is Sys else [sys]


def _restorers() -> Iterator[Callable[[], object]]:
    for system in _systems():
        for name in ("argv", "path", "stdin", "stdout", "stderr"):
            yield partial(setattr, system, name, getattr(system, name))
    yield partial(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
    with contextlib.suppress(OSError):
        if folder.path:
            yield partial(os.chdir, os.getcwd())
