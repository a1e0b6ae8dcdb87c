"""Bytes that are known by their hash, and are read a piece at a time wherever they are kept."""

import abc
import hashlib
import io
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from legionpy._base.errors import StoreError
from legionpy_sandbox.per_process import PerProcess

PIECE = 256 * 1024
_SMALL = 4096  # up to this size, content stays in memory


class MissingContent(StoreError):
    """It is gone or damaged, and trying again won't help."""


class Content(abc.ABC):
    hash: str  # SHA-256, in hexadecimal
    size: int
    is_here = True  # as opposed to in a store

    @abc.abstractmethod
    def pieces(self) -> Iterator[bytes]:
        """Each but the last has `PIECE` bytes."""

    def read(self) -> bytes:
        whole = io.BytesIO()  # joining the pieces would hold them twice
        whole.writelines(self.pieces())
        return whole.getvalue()

    def __deepcopy__(self, _: object) -> "Content":
        """One that needs no store."""
        try:
            return self if self.is_here else copy_of(self.pieces())
        except MissingContent as error:
            return _Missing(self.hash, self.size, str(error))

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return InMemory, (self.read(),)
        except MissingContent as error:
            return _Missing, (self.hash, self.size, str(error))


class _Missing(Content):
    """The copy of content that was gone. Whatever else was copied with it is still of use."""

    def __init__(self, hash: str, size: int, reason: str) -> None:
        self.hash = hash
        self.size = size
        self._reason = reason

    def pieces(self) -> Iterator[bytes]:
        raise MissingContent(self._reason)


class InMemory(Content):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)

    @cached_property
    def hash(self) -> str:  # type: ignore[override]
        return hashlib.sha256(self._data).hexdigest()

    def pieces(self) -> Iterator[bytes]:
        return (self._data[start : start + PIECE] for start in range(0, self.size, PIECE))

    def read(self) -> bytes:
        return self._data


def copy_of(pieces: Iterable[bytes]) -> Content:
    """A copy that nothing can change, on disk unless it is small. The pieces are as above."""
    rest = iter(pieces)
    first = next(rest, b"")
    return InMemory(first) if len(first) <= _SMALL else _Spooled(itertools.chain([first], rest))


class _Spool:
    """One nameless file for a whole process: it costs one descriptor, and no crash leaves it."""

    def __init__(self) -> None:
        import tempfile

        self._file = tempfile.TemporaryFile(prefix="legionpy-")  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False
        self._lock = threading.Lock()
        self._unused = itertools.count()
        self.free: list[int] = []

    def write(self, piece: bytes) -> int:
        """Gives the number of its block."""
        with self._lock:
            block = self.free.pop() if self.free else next(self._unused)
            self._file.seek(block * PIECE)
            self._file.write(piece)
            self._file.flush()
        return block

    def read(self, block: int, size: int) -> bytes:
        if hasattr(os, "pread"):  # a forked child shares the file's position
            return os.pread(self._file.fileno(), size, block * PIECE)
        with self._lock:
            self._file.seek(block * PIECE)
            return self._file.read(size)


class _Spooled(Content):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._blocks: list[int] = []
        spools = _spools.get()
        self._spool = spool = spools.get("latest") or spools.setdefault("latest", _Spool())
        weakref.finalize(self, spool.free.extend, self._blocks).atexit = False
        digest, self.size = hashlib.sha256(), 0
        for piece in pieces:
            digest.update(piece)
            self._blocks.append(spool.write(piece))
            self.size += len(piece)
        self.hash = digest.hexdigest()

    def pieces(self) -> Iterator[bytes]:
        for number, block in enumerate(self._blocks):
            yield self._spool.read(block, min(PIECE, self.size - number * PIECE))


# Weak, so that the disk is freed with the last content.
_spools = PerProcess(weakref.WeakValueDictionary[str, _Spool])
if hasattr(os, "register_at_fork"):  # a child may still read blocks that its parent has freed
    os.register_at_fork(after_in_parent=_spools.pop)
