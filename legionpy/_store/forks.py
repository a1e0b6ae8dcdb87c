"""Keeps connections, locks and leases from being shared with a forked child."""

import os
import threading
import weakref


class ForkAware:
    def before_fork(self) -> None:
        pass

    def after_fork(self, *, child: bool) -> None:
        pass


_lock = threading.Lock()
_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []


def watch(item: ForkAware) -> None:
    with _lock:
        _watched.add(item)


def no_fork() -> threading.Lock:
    """While this is held, no thread forks or opens another store."""
    return _lock


def _before() -> None:
    _lock.acquire()
    for item in list(_watched):
        item.before_fork()
        _forking.append(item)


def _after(*, child: bool) -> None:
    try:
        while _forking:
            _forking.pop().after_fork(child=child)
    finally:
        _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _after(child=False),
        after_in_child=lambda: _after(child=True),
    )
