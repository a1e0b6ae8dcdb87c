"""Starts workers, supervises them and ends them.

In the host: `start` chooses among `forked` (Linux) and `spawned` (elsewhere, or under a launcher),
with `windows` and `stderr`; `handle` holds a worker, and `supervisor` talks to it under the time
limit. In the processes that it starts: `child`, `template`, `keeper`, and for workers' folders
`tenancy` and `steward`. In both: `command`, `messages`, `folders` and `removal`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from legionpy_sandbox.launch.handle import Worker
    from legionpy_sandbox.launch.messages import LaunchError
    from legionpy_sandbox.launch.spawned import Launcher
    from legionpy_sandbox.launch.start import check_walls, expect_worker, start_worker

__all__ = ["LaunchError", "Launcher", "Worker", "check_walls", "expect_worker", "start_worker"]


def __getattr__(name: str) -> object:
    """A template must not load the host's side, which imports `threading`.

    That module's hook after a fork would make each worker copy more of the template's pages.
    """
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.start"), name)
