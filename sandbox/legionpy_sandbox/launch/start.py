"""How the host gets a worker, and refuses one that lacks a wall."""

import contextlib
import sys
from collections.abc import Collection, Iterable

from legionpy_sandbox.launch import forked, spawned
from legionpy_sandbox.launch.folders import Mounts, Plan
from legionpy_sandbox.launch.handle import Worker
from legionpy_sandbox.launch.messages import LaunchError
from legionpy_sandbox.launch.spawned import Launcher


def start_worker(
    libraries: tuple[str, ...] = (),
    launcher: Launcher | None = None,
    *,
    disk_mb: int = 0,
    mounts: Mounts | None = None,
    load_parts: bool = True,
) -> Worker:
    """Returns a worker that has run nothing yet, with `libraries` loaded and its walls up.

    It has a folder of its own unless `disk_mb` is 0, and can read each of `mounts` under its name.
    Steps of stored format 1 need `load_parts` off: importing `scipy.stats` there drew randomness.
    """
    try:
        recipe = _recipe(libraries, disk_mb, mounts, load_parts)
        if _is_forked(launcher):
            return forked.start(recipe)
        return spawned.start(recipe.libraries, launcher, recipe.plan)
    except OSError as error:
        raise LaunchError.from_os(error) from error


def expect_worker(
    libraries: tuple[str, ...], launcher: Launcher | None, *, disk_mb: int, mounts: Mounts
) -> None:
    """Has the libraries loaded meanwhile, for a later `start_worker`, which reports any fault."""
    if _is_forked(launcher):
        with contextlib.suppress(LaunchError, OSError):
            forked.prepare(_recipe(libraries, disk_mb, mounts, load_parts=True))


def _is_forked(launcher: Launcher | None) -> bool:
    return launcher is None and sys.platform == "linux"


def _recipe(
    libraries: tuple[str, ...], disk_mb: int, mounts: Mounts | None, load_parts: bool
) -> forked.Recipe:
    for name in libraries:
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise LaunchError(f"{name!r} is not a module name. Name a library as you import it.")
    plan = Plan.checked(disk_mb, mounts or {})
    return forked.Recipe(tuple(sorted(set(libraries))), plan, load_parts)


def check_walls(
    worker: Worker, libraries: Iterable[str], *, require_jail: bool, allow_unjailed: Collection[str]
) -> None:
    """Closes a new worker and raises LaunchError if it lacks a wall that it may not do without."""
    exposed = [name for name in libraries if name not in allow_unjailed]
    if worker.isolation.full or not (exposed or require_jail):
        return
    worker.close()
    missing = " ".join(worker.isolation.missing)
    if require_jail:
        raise LaunchError(f"require_jail is set, and the kernel jail is not whole. {missing}")
    raise LaunchError(
        f"{', '.join(exposed)} could read your files and reach the network here, because the "
        f"kernel jail is not whole. {missing} To accept that, pass allow_unjailed={exposed}."
    )
