"""The command line and environment of a fresh interpreter."""

import json
import os
import sys
from importlib.machinery import PathFinder

from legionpy_sandbox.launch.folders import Plan
from legionpy_sandbox.launch.messages import LaunchError

# The host's path goes behind the standard library, so that a user's json.py shadows nothing.
_BOOT = (
    "import json, sys; role, path, *rest = json.loads(sys.argv[1]); "
    "at = [p.endswith('-packages') for p in [*sys.path, '-packages']].index(True); "
    "sys.path[at:at] = path; "
    "from legionpy_sandbox.launch.child import main; main(role, path, *rest)"
)

_FIXED = {
    "PYTHONHASHSEED": "0",  # a replay must see sets in the same order
    "PYTHONUTF8": "1",
    "MALLOC_ARENA_MAX": "1",  # or each thread reserves 64 MB of the memory cap
    # Or free-threaded Python reserves a gigabyte as it starts, which the cap would come on top of.
    "MIMALLOC_ARENA_RESERVE": "0",
    # Threads don't survive a fork.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # its other allocators reserve a gigabyte at once
    # Pools of a thread for each core would spend the memory cap on stacks and arenas.
    "ARROW_IO_THREADS": "2",
    "POLARS_MAX_THREADS": "4",
    "POLARS_ALLOW_UNSECURED_TEMP_DIR": "1",  # it panics when it can't set that folder's mode
    "_RJEM_MALLOC_CONF": "narenas:1,retain:false,background_thread:false",  # polars's allocator
    "MPLBACKEND": "agg",
}
# Some installations can't start without these. They are removed once Python is up.
FOR_STARTUP = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
# TZ makes datetime.now() agree with the tools' clock. Windows needs SYSTEMROOT throughout.
_PASSED = (*FOR_STARTUP, "TZ", "SYSTEMROOT")


def environment() -> dict[str, str]:
    return _FIXED | {name: os.environ[name] for name in _PASSED if name in os.environ}


def command(
    role: str, path: list[str], libraries: tuple[str, ...], plan: Plan, root: str | None
) -> list[str]:
    """Only the first word is tied to this machine, so a launcher can put another Python there."""
    if not sys.executable or getattr(sys, "frozen", False):
        raise LaunchError("A sandbox needs a Python interpreter, and sys.executable isn't one.")
    flags = ["-P", "-s"] if sys.flags.no_user_site else ["-P"]
    return [sys.executable, *flags, "-c", _BOOT, json.dumps([role, path, libraries, plan, root])]


def search_path(libraries: tuple[str, ...]) -> list[str]:
    """The entries of sys.path that hold installed packages, or a module that the worker needs."""
    libraries = tuple(name for name in libraries if name not in sys.stdlib_module_names)
    needed = ["legionpy_sandbox", *(name.partition(".")[0] for name in libraries)]
    path = []
    for entry in sys.path:
        try:
            folder = os.path.realpath(entry)
            installed = any(name.endswith(("-info", ".egg")) for name in os.listdir(folder))
        except (OSError, TypeError):
            continue
        if any(PathFinder.find_spec(name, [folder]) for name in needed) or (
            installed and not _is_project(folder)
        ):
            path.append(folder)
    return path


def _is_project(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in ("pyproject.toml", "setup.py"))
