"""Files under one folder."""

import codecs
import posixpath
import stat
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from legionpy import Tool
from legionpy_tools._folder import Folder

_MAX_ENTRIES = 100_000


class Files(Tool):
    """Files in one folder. Paths are relative to it, such as "notes/a.txt"."""

    __legionpy_folder__ = True  # so the model is told that this is not its working folder
    read_only = ("entries", "find", "read", "read_bytes")

    def __init__(self, root: str | Path, *, write: bool = False, max_bytes: int = 10_000_000):
        self.echoes = write  # any conversation may have written a file, in any encoding
        self._folder = Folder(root, write=write, max_bytes=max_bytes)
        if not write:
            self.exclude = ("write", "delete")

    def entries(self, folder: str = ".") -> list[dict[str, Any]]:
        """What a folder holds. Keys: name, kind ("file", "folder" or "link"), bytes."""
        return [_entry(name, s.st_mode, s.st_size) for name, s in self._folder.scan(folder)]

    def find(self, pattern: str = "*", folder: str = ".") -> list[str]:
        """Paths of the files, at any depth, that match a pattern such as "*.csv"."""
        return sorted(path for path in _walk(self._folder, folder) if _matches(path, pattern))

    def read(self, path: str, encoding: str = "utf-8") -> str:
        """A file's text."""
        return _decode(self._folder.read(path), encoding, path)

    def read_bytes(self, path: str) -> bytes:
        """A file's bytes."""
        return self._folder.read(path)

    def write(self, path: str, content: str | bytes) -> None:
        """Create or replace a file, and any folders it needs."""
        self._folder.write(path, content.encode() if isinstance(content, str) else content)

    def delete(self, path: str) -> None:
        """Delete one file."""
        self._folder.delete(path)


def _entry(name: str, mode: int, size: int) -> dict[str, Any]:
    kind = "folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(mode) else "file"
    return {"name": name, "kind": kind, "bytes": size if kind == "file" else None}


def _walk(root: Folder, start: str) -> list[str]:
    files: list[str] = []
    folders = [start]
    for folder in folders:
        try:
            entries = root.scan(folder)
        except OSError:
            if folder is start:
                raise
            continue  # one unreadable folder shouldn't hide the rest
        for name, status in entries:
            path = posixpath.normpath(posixpath.join(folder, name))
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
            elif stat.S_ISREG(status.st_mode):
                files.append(path)
        if len(files) + len(folders) > _MAX_ENTRIES:
            raise ValueError(f"{start!r} holds over {_MAX_ENTRIES:,} entries. Search a subfolder.")
    return files


def _matches(path: str, pattern: str) -> bool:
    pattern = pattern.removeprefix("./").replace("**/", "*")
    return fnmatchcase(path, pattern) or fnmatchcase(posixpath.basename(path), pattern)


def _decode(data: bytes, encoding: str, path: str) -> str:
    if encoding == "utf-8":
        marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if marked else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path!r} is not {error.encoding} text. Give encoding='cp1252', or use read_bytes."
        ) from None
