"""State that belongs to one process. This is the one place that notices a fork."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A child never closes or collects what it inherited: that would act on its parent's connections.
_inherited: list[object] = []
_all: "weakref.WeakSet[PerProcess[Any]]" = weakref.WeakSet()


class PerProcess(Generic[T]):
    """A value that each process makes for itself, on first use.

    `disown` is given the parent's value in a forked child, as soon as the fork is noticed.
    """

    def __init__(self, make: Callable[[], T], disown: Callable[[T], object] | None = None) -> None:
        self._make = make
        self._disown = disown
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._value: list[T] = []
        _all.add(self)

    def get(self) -> T:
        if self._pid == os.getpid() and (value := self._value):
            return value[0]
        self.notice_fork()
        with self._lock:
            if not self._value:
                self._value = [self._make()]
            return self._value[0]

    def peek(self) -> T | None:
        """This process's value, if it has made one."""
        self.notice_fork()
        return next(iter(self._value), None)

    def pop(self) -> T | None:
        """As `peek`, and the next `get` makes another."""
        self.notice_fork()
        with self._lock:
            value, self._value = self._value, []
        return next(iter(value), None)

    def notice_fork(self) -> None:
        """Also called on each use, since C code such as uWSGI forks without Python's hooks."""
        if self._pid == os.getpid():
            return
        theirs, self._value, self._lock = self._value, [], threading.RLock()
        self._pid = os.getpid()
        _inherited.extend(theirs)
        if theirs and self._disown:
            self._disown(theirs[0])


def _after_fork() -> None:
    for each in list(_all):
        each.notice_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
