"""A folder's contents as snippets see them.

They come in order of name, since the file system's own order would differ in a replay. The
temporary folder is left out, and a mount is a folder like any other.
"""

import os
from collections.abc import Iterator
from typing import Any, Self

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language.paths import mount_at

_listdir, _scandir = os.listdir, os.scandir


def _is_shown(name: str | bytes, real: str) -> bool:
    return real != folder.path or os.fsdecode(name) != folder.TEMP


def names(path: Any, real: str) -> list[Any]:
    return sorted(name for name in _listdir(path) if _is_shown(name, real))


class DirEntry:
    """Unlike the real one, it follows a link, or asks for a size, only through `os.stat`."""

    __slots__ = ("_kind", "name", "path")
    __class_getitem__ = classmethod(lambda cls, _: cls)
    _kind: str
    name: Any
    path: Any

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self) if self.is_symlink() and follow_symlinks else self._kind == "d"

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self) if self.is_symlink() and follow_symlinks else self._kind == "f"

    def is_symlink(self) -> bool:
        return self._kind == "l"

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self).st_ino


def _entry(found: "os.DirEntry[Any]", real: str) -> DirEntry:
    entry = DirEntry()
    entry.name, entry.path = found.name, found.path
    if found.is_symlink():
        entry._kind = "d" if mount_at(os.path.join(real, os.fsdecode(found.name))) else "l"
    else:
        entry._kind = "d" if found.is_dir() else "f" if found.is_file() else ""
    return entry


class Entries(Iterator[DirEntry]):
    def __init__(self, path: Any, real: str) -> None:
        with _scandir(path) as found:
            shown = [_entry(each, real) for each in found if _is_shown(each.name, real)]
        self._left = sorted(shown, key=lambda entry: entry.name, reverse=True)

    def __next__(self) -> DirEntry:
        if not self._left:
            raise StopIteration
        return self._left.pop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._left = []
