"""An open folder whose contents may change at any moment. Nothing here follows a link."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Self

_BY_DESCRIPTOR = os.open in os.supports_dir_fd  # everywhere but Windows
# Without O_NONBLOCK, opening a pipe would wait for its other end.
_CAREFUL = sum(getattr(os, f, 0) for f in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
_FOLDER = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0)


def is_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0)


def is_plain_file(status: os.stat_result) -> bool:
    """One with a second name may be a file from outside."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink <= 1


class Directory:
    __slots__ = ("_path", "descriptor")

    def __init__(self, path: str, descriptor: int | None = None) -> None:
        self._path = path
        is_root = descriptor is None and _BY_DESCRIPTOR
        self.descriptor = os.open(path, _FOLDER) if is_root else descriptor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)

    def names(self) -> "os._ScandirIterator[str]":
        return os.scandir(self._path if self.descriptor is None else self.descriptor)

    def status(self, name: str) -> os.stat_result:
        return os.stat(self._at(name), dir_fd=self.descriptor, follow_symlinks=False)

    def clock(self) -> int:
        """The time that a change would be stamped with now, as coarse as this disk keeps it."""
        where = self._path if self.descriptor is None else self.descriptor
        os.utime(where)
        return os.stat(where).st_mtime_ns

    def enter(self, name: str, *, create: bool = False) -> "Directory":
        if create:
            self._make_folder(name)
        if self.descriptor is not None:
            return Directory(name, os.open(name, _FOLDER | _CAREFUL, dir_fd=self.descriptor))
        if not is_folder(self.status(name)):
            raise NotADirectoryError(errno.ENOTDIR, "Not a folder")
        return Directory(self._at(name))

    @contextlib.contextmanager
    def open(self, name: str, flags: int) -> Iterator[int]:
        """A regular file's descriptor."""
        # Looked at first, since merely opening a device can have an effect.
        if not flags & os.O_EXCL and not is_plain_file(status := self.status(name)):
            why = "It is a folder; name its files" if is_folder(status) else "Not a regular file"
            raise OSError(errno.EINVAL, why)
        descriptor = os.open(self._at(name), flags | _CAREFUL, 0o644, dir_fd=self.descriptor)
        try:
            if not is_plain_file(os.fstat(descriptor)):
                raise OSError(errno.EINVAL, "Not a regular file")
            yield descriptor
        finally:
            os.close(descriptor)

    def set_time(self, name: str, descriptor: int, nanoseconds: int) -> None:
        where = descriptor if os.utime in os.supports_fd else self._at(name)
        os.utime(where, ns=(nanoseconds, nanoseconds))

    def rename(self, old: str, new: str) -> None:
        here = self.descriptor
        os.rename(self._at(old), self._at(new), src_dir_fd=here, dst_dir_fd=here)

    def remove(self, name: str) -> None:
        """Whatever has this name, if anything does."""
        with contextlib.suppress(FileNotFoundError):
            if is_folder(self.status(name)):
                shutil.rmtree(self._at(name), dir_fd=self.descriptor)
            else:
                os.unlink(self._at(name), dir_fd=self.descriptor)

    def _make_folder(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if is_folder(self.status(name)):
                return
            self.remove(name)
        os.mkdir(self._at(name), 0o755, dir_fd=self.descriptor)

    def _at(self, name: str) -> str:
        return name if self.descriptor is not None else os.path.join(self._path, name)
