"""Where a path leads, and whether a snippet may go there."""

import errno
import os
import stat
from typing import Any, Literal

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language.names import exact
from legionpy_sandbox.guest.language.situation import jail_stands

# To look is to ask for a name's size or kind.
Use = Literal["look", "read", "write", "remove"]

OUTSIDE = "outside the working folder; use a relative path, such as 'report.csv'"
_MOST_LINKS = 40

# Taken before `file_guards` replaces them.
_getcwd, _lstat, _readlink = os.getcwd, os.lstat, os.readlink


def plain(path: Any) -> str | bytes:
    """Asks `__fspath__` once, and drops any subclass, so that what is checked is what is used."""
    path = os.fspath(path)
    return exact(path) if issubclass(type(path), str) else bytes.__getitem__(path, slice(None))


def is_within(path: str, root: str | None) -> bool:
    if root is None or not path.startswith(root):
        return False
    return path[len(root) : len(root) + 1] in ("", os.sep) or root.endswith(os.sep)


def mount_at(path: str) -> str | None:
    """The host's folder, if this is the very link that shows it in the working folder."""
    parent, _, name = path.rpartition(os.sep)
    return folder.mounts.get(name) if parent == folder.path else None


def as_seen(path: str) -> str:
    """A real path, with a mount under the name that the snippets know."""
    if (home := folder.path) and not is_within(path, home):
        for name, source in folder.mounts.items():
            if is_within(path, source):
                return os.path.normpath(os.path.join(home, name, os.path.relpath(path, source)))
    return path


def current() -> str:
    """The current folder as snippets know it, or the working folder if that has been removed."""
    try:
        return as_seen(_getcwd())
    except FileNotFoundError:
        return folder.path or os.sep


def check(path: str | bytes, use: Use, follow: bool = True) -> str:
    """Returns the real path, or raises the OSError that the snippet should see."""
    home = folder.path
    changes = use in ("write", "remove")
    if changes and not folder.writable:
        raise PermissionError(errno.EACCES, why_nothing_is_writable(), path)
    real = _resolve(os.fsdecode(path), follow) if home else None
    if real is None or not (_is_inside(real) or use == "look"):
        # Whether something is there or not, the answer is the same.
        number = errno.ENOENT if use == "look" else errno.EACCES
        raise OSError(number, OUTSIDE if home else f"there are no files here, {_since()}", path)
    if changes and not is_within(real, home):
        reason = "in a read-only mount; write elsewhere in the working folder"
        raise PermissionError(errno.EACCES, reason, path)
    if use == "remove" and real in (home, f"{home}{os.sep}{folder.TEMP}"):
        which = "working" if real == home else "temporary"
        raise PermissionError(errno.EACCES, f"the {which} folder itself has to stay", path)
    return real


def why_nothing_is_writable() -> str:
    return f"no file can be written here, {_since()}"


def _since() -> str:
    if folder.disk_mb:
        return "since this system's kernel can't confine writing to one folder"
    return "since the sandbox has Limits(disk_mb=0)"


def _roots() -> list[str]:
    return [folder.path or "", *folder.mounts.values()]


def _is_inside(path: str) -> bool:
    return is_within(path, folder.path) or any(is_within(path, each) for each in _roots())


def _resolve(path: str, follow: bool) -> str | None:
    """Walks the path as the kernel will. None if it strays, even if it comes back in.

    `os.path.realpath` would look at what lies outside, and takes a name that it can't read for a
    plain folder.
    """
    if os.name != "posix":
        real = os.path.realpath(path)
        return real if _is_inside(real) else None
    here = "/" if path.startswith("/") else _getcwd()
    if folder.path and path.startswith(f"{folder.path}/"):
        here, path = folder.path, path[len(folder.path) :]
    parts, links = path.split("/")[::-1], 0
    while parts:
        part = parts.pop()
        if part not in ("", "."):
            here = os.path.dirname(here) if part == ".." else f"{here.rstrip('/')}/{part}"
        if not _is_inside(here):
            if not any(is_within(root, here) for root in _roots()):
                return None
        elif source := mount_at(here):
            here = source
        elif (parts or follow) and part not in ("", ".", "..") and _is_link(here):
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if jail_stands() and ".." not in parts:
                continue  # there links can't be read, and the kernel decides where one may lead
            target = _readlink(here)
            here = "/" if target.startswith("/") else os.path.dirname(here)
            parts += target.split("/")[::-1]
    return here


def _is_link(path: str) -> bool:
    try:
        return stat.S_ISLNK(_lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False
