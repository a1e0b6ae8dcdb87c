"""Landlock: a worker may read what is listed, write in its own folder, and do nothing else."""

import contextlib
import errno
import functools
import os
import stat
import struct
from collections.abc import Iterable

from legionpy_sandbox.jail import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # on x86-64 and arm64 alike
_PATH_BENEATH = 1
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_READ = _READ_FILE | _READ_DIR
# WRITE_FILE, REMOVE_DIR, REMOVE_FILE, MAKE_DIR, MAKE_REG, REFER (to move between folders) and
# TRUNCATE. Not the rights to execute, or to make links, devices, pipes and sockets.
_WRITE = sum(1 << bit for bit in (1, 4, 5, 7, 8, 13, 14))

# How many rights we know in each field of landlock_ruleset_attr: files, network, scopes.
_KNOWN_RIGHTS = (17, 2, 2)

_REASONS = {
    errno.ENOSYS: "Landlock needs Linux 5.13 or later, and a container that lets it through",
    errno.EOPNOTSUPP: "Landlock is switched off (add it to the kernel's lsm= boot option)",
}


def ruleset(readable: Iterable[str], listable: Iterable[str], writable: Iterable[str] = ()) -> int:
    """Returns the descriptor of a ruleset that denies all it can, but for these paths."""
    try:
        descriptor = _create([_supported(field) for field in range(len(_KNOWN_RIGHTS))])
    except OSError as error:
        raise _explained(error) from None
    for path in readable:
        _grant(descriptor, path, _READ)
    for path in listable:
        _grant(descriptor, path, _READ_DIR)
    for path in writable:
        _grant(descriptor, path, (_READ | _WRITE) & _supported(0))
    return descriptor


def around(root: str, paths: Iterable[str]) -> list[str]:
    """A few folders that hold all of `paths`, and nothing of `root`.

    A worker narrows its template's ruleset to its own folder with a second one. That has to allow
    the rest again, and naming each path would take tens of milliseconds.
    """
    found = set()
    for path in paths:
        parts = path.split("/")
        for end in range(2, len(parts) + 1):
            if not f"{root}/".startswith((outer := "/".join(parts[:end])) + "/"):
                found.add(outer)
                break
    return sorted(found)


def restrict(descriptor: int) -> None:
    """Binds the calling thread, and those it starts, and closes the ruleset."""
    try:
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        libc.call("syscall", _RESTRICT_SELF, descriptor, 0)
    except OSError as error:
        raise _explained(error) from None
    finally:
        os.close(descriptor)


def _create(fields: list[int]) -> int:
    attributes = struct.pack("=3Q", *fields)
    return libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


@functools.cache
def _supported(field: int) -> int:
    """Each version of Landlock added rights at the top, so drop them until the kernel agrees.

    What the first version can't deny (truncation, sockets, signals), seccomp does.
    """
    for count in range(_KNOWN_RIGHTS[field], 0, -1):
        fields = [0] * len(_KNOWN_RIGHTS)
        fields[field] = (1 << count) - 1
        try:
            os.close(_create(fields))
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.E2BIG):
                raise
        else:
            return fields[field]
    return 0


def _grant(descriptor: int, path: str, rights: int) -> None:
    with contextlib.suppress(OSError):  # absent on this system, or else it stays unreadable
        target = os.open(path, os.O_PATH | os.O_CLOEXEC)
        try:
            if not stat.S_ISDIR(os.fstat(target).st_mode):
                rights &= _READ_FILE
            rule = struct.pack("=Qi", rights, target)
            libc.call("syscall", _ADD_RULE, descriptor, _PATH_BENEATH, rule, 0)
        finally:
            os.close(target)


def _explained(error: OSError) -> OSError:
    fallback = f"the system refused Landlock ({error.strerror})"
    return OSError(error.errno, _REASONS.get(error.errno or 0, fallback))
