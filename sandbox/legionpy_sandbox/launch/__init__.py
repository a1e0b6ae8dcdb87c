"""Starts workers and ends them.

In the host: `forked` (Linux), `spawned` (elsewhere, or under a launcher), `windows` and `handle`.
In the processes that it starts: `child`, `template` and `keeper`. In both: `command`, `messages`.
"""

import sys

from legionpy_sandbox.launch import forked, spawned
from legionpy_sandbox.launch.handle import Worker
from legionpy_sandbox.launch.messages import LaunchError
from legionpy_sandbox.launch.spawned import Launcher

__all__ = ["LaunchError", "Launcher", "Worker", "start_worker"]


def start_worker(libraries: tuple[str, ...] = (), launcher: Launcher | None = None) -> Worker:
    """Returns a worker that has run nothing yet, with `libraries` loaded and its walls up."""
    for name in libraries:
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise LaunchError(f"{name!r} is not a module name. Name a library as you import it.")
    libraries = tuple(sorted(set(libraries)))
    try:
        if launcher is None and sys.platform == "linux":
            return forked.start(libraries)
        return spawned.start(libraries, launcher)
    except OSError as error:
        raise LaunchError.from_os(error) from error
