"""Access to one folder that no path or link leads out of."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from legionpy import ConfigError

_BY_DESCRIPTOR = os.open in os.supports_dir_fd  # everywhere but Windows
_READ = os.O_RDONLY | sum(getattr(os, f, 0) for f in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_ENTER = _READ | getattr(os, "O_DIRECTORY", 0)


class Folder:
    """A path is resolved and checked, then opened one name at a time without following links.

    So a link that stays inside works, and one swapped in after the check makes the call fail.
    """

    def __init__(self, root: str | os.PathLike[str], *, write: bool, max_bytes: int) -> None:
        self._root = Path(root).expanduser().resolve()
        if not self._root.is_dir():
            raise ConfigError(f"Files needs a folder that exists, and {self._root} is not one.")
        self._write, self._max_bytes = write, max_bytes

    def read(self, path: str) -> bytes:
        with self._parent(self._resolve(path), path) as (parent, name):
            descriptor = os.open(name, _READ, dir_fd=parent)
            try:
                if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                    raise OSError(errno.EINVAL, "Not a regular file")
                with open(descriptor, "rb", closefd=False) as file:
                    return self._capped(file.read(self._max_bytes + 1), path)
            finally:
                os.close(descriptor)

    def scan(self, path: str) -> list[tuple[str, os.stat_result]]:
        """Names in a folder, sorted, each with its own status (a link's, not its target's)."""
        with self._parent((*self._resolve(path), "."), path) as (folder, name):
            found = []
            with os.scandir(name if folder is None else folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):  # deleted meanwhile
                        found.append((entry.name, entry.stat(follow_symlinks=False)))
            return sorted(found)

    def write(self, path: str, data: bytes) -> None:
        """Replaces the file in one step: a crash loses nothing, and a hard link isn't followed."""
        self._check_writable()
        self._capped(data, path)
        with self._parent(self._resolve(path), path, create=True) as (parent, name):
            mode = 0o666
            with suppress(FileNotFoundError):
                existing = os.stat(name, dir_fd=parent, follow_symlinks=False)
                if not stat.S_ISREG(existing.st_mode):
                    raise OSError(errno.EINVAL, "Not a regular file")
                mode = existing.st_mode & 0o777
            draft = os.path.join(os.path.dirname(name), f".{secrets.token_hex(8)}.tmp")
            try:
                with open(
                    draft, "xb", opener=lambda at, flags: os.open(at, flags, mode, dir_fd=parent)
                ) as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)

    def delete(self, path: str) -> None:
        self._check_writable()
        self._resolve(path)
        folder, last = os.path.split(os.path.normpath(path))  # of a link, the link itself goes
        with self._parent((*self._resolve(folder), last), path) as (parent, name):
            os.unlink(name, dir_fd=parent)

    def _resolve(self, path: str) -> tuple[str, ...]:
        written = Path(os.path.normpath(path))
        if not written.anchor and written.parts[:1] != ("..",):
            real = Path(os.path.realpath(self._root / written))
            if real.is_relative_to(self._root):
                return real.relative_to(self._root).parts or (".",)
        raise PermissionError(
            f"{path!r} leads outside the folder. Use a relative path, such as 'notes/a.txt'."
        )

    @contextmanager
    def _parent(
        self, parts: tuple[str, ...], path: str, *, create: bool = False
    ) -> Iterator[tuple[int | None, str]]:
        """The open folder that holds the last part, and that part's name in it."""
        try:
            if not _BY_DESCRIPTOR:
                if create:
                    self._root.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
                yield None, str(self._root.joinpath(*parts))
                return
            folder = os.open(self._root, _ENTER)
            try:
                for part in parts[:-1]:
                    if create:
                        with suppress(FileExistsError):
                            os.mkdir(part, dir_fd=folder)
                    folder, above = os.open(part, _ENTER, dir_fd=folder), folder
                    os.close(above)
                yield folder, parts[-1]
            finally:
                os.close(folder)
        except OSError as error:  # name the path as the model wrote it, never the host's
            raise OSError(error.errno, error.strerror, path) from None

    def _capped(self, data: bytes, path: str) -> bytes:
        if len(data) > self._max_bytes:
            raise ValueError(f"{path!r} is over the limit of {self._max_bytes:,} bytes.")
        return data

    def _check_writable(self) -> None:
        if not self._write:
            raise PermissionError("This folder is read-only.")
