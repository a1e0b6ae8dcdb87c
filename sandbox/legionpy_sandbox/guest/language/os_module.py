"""The members of `os` and `os.path` that aren't the real ones."""

import os
import re
from collections.abc import Callable
from typing import Any

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language.clock import CLOCK
from legionpy_sandbox.guest.language.file_guards import own_descriptor
from legionpy_sandbox.guest.language.listing import DirEntry

_GUARDED = "access chmod chown getcwd listdir lstat open readlink scandir stat utime"
_ON_DESCRIPTORS = "close fstat fsync ftruncate lseek read write"

_environment: dict[str, str] = {}  # the snippets' own, which starts empty and affects nothing


def members() -> dict[str, object]:
    found: dict[str, object] = {
        "DirEntry": DirEntry,
        "environ": _environment,
        "getenv": lambda key, default=None: _environment.get(key, default),
        "urandom": lambda size, /: os.urandom(size),
        "chdir": _chdir,
        "truncate": _truncate,
        "cpu_count": lambda: 1,  # one branch of a snippet computes at a time
    }
    for name in _GUARDED.split():
        if hasattr(os, name):
            found[name] = getattr(os, name).__func__
    for name in _ON_DESCRIPTORS.split():
        found[name] = _on_own_descriptor(getattr(os, name))
    return found


def _on_own_descriptor(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(fd: Any, *args: object) -> Any:
        return function(own_descriptor(fd), *args)

    checked.__name__ = checked.__qualname__ = function.__name__
    return checked


def _chdir(path: Any) -> None:
    """To the kernel, `..` in a mount is the host's folder above it."""
    os.chdir(os.path.abspath(path) if folder.mounts and not isinstance(path, int) else path)


def _truncate(path: Any, length: int) -> None:
    """The jail lets only an open file be truncated."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.ftruncate(descriptor, length)
    finally:
        os.close(descriptor)


def path_members() -> dict[str, object]:
    def expandvars(path: Any) -> str:
        def value(match: re.Match[str]) -> str:
            return _environment.get(match[1] or match[2], match[0])

        return re.sub(r"\$(\w+)|\$\{([^}]*)\}", value, os.fsdecode(path), flags=re.ASCII)

    return {
        "expandvars": expandvars,
        "getatime": lambda filename: CLOCK.observed(os.stat(filename).st_atime),
        "getctime": lambda filename: CLOCK.observed(os.stat(filename).st_ctime),
        "getmtime": lambda filename: CLOCK.observed(os.stat(filename).st_mtime),
    }
