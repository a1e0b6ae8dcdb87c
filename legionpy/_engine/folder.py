"""A worker's folder as the host sees it: what a step changed in it, and putting files back.

The worker may be subverted and still running, so whatever is found here is checked, bounded and
copied before it is used.
"""

import contextlib
import errno
import os
import posixpath
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from legionpy._base.content import PIECE, Content, copy_of
from legionpy._base.files import MOST_LEVELS, fault_in, unused_name
from legionpy._base.limits import MEGABYTE
from legionpy._engine.directory import Directory, is_folder, is_plain_file
from legionpy._engine.watch import Watch, mapped_files
from legionpy._journal.contents import Contents
from legionpy._journal.entries import FileVersion, SnippetFinished
from legionpy_sandbox.folder import TEMP, most_files

_MOST_NOTES = 10
_PATH_CHARS = 4096
_TICK_SECONDS = 0.02  # the longest tick of a disk's clock that is worth waiting for

_Signature = tuple[int, int, int, int]
_Place = contextlib.AbstractContextManager[tuple[Directory, str]]  # a folder, and a name in it


class TooFull(Exception):
    """The folder holds more than its limit. The message says what."""


class _Known(NamedTuple):
    version: FileVersion
    signature: _Signature | None  # None where a change might leave it as it is


@dataclass(slots=True)
class Changes:
    written: dict[FileVersion, Content] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    not_kept: list[str] = field(default_factory=list)

    def record(self, finished: SnippetFinished, contents: Contents) -> None:
        for content in self.written.values():
            contents.add(content, is_output=True)
        finished.files, finished.removed = tuple(self.written), tuple(self.removed)
        finished.not_kept = tuple(self.not_kept)


class Folder:
    def __init__(
        self, path: os.PathLike[str], pid: int, mounts: Mapping[str, str], disk_mb: int
    ) -> None:
        self._path = os.fspath(path)
        self.current = "."  # the worker's own word for its current folder, from the top of this one
        self._mounts = mounts
        self._not_ours = frozenset({TEMP, *mounts})
        self._disk_mb = disk_mb
        self._most_files = most_files(disk_mb)
        self._pid = pid
        self._watch = Watch()
        self._putting = threading.Lock()  # a tool's thread must not see half of another's file
        self._mapped: set[int] = set()
        self._known: dict[str, _Known] = {}
        self._refused: set[str] = set()  # so that each is mentioned once

    def changes(self) -> Changes | None:
        """Since it was last asked, or None. Only files whose status has changed are read."""
        self._watch.is_touched |= bool(self._mapped)
        if not self._watch.was_touched():
            return None
        found: dict[str, os.stat_result] = {}
        refused: dict[str, str] = {}
        with Directory(self._path) as root:
            self._walk(root, "", found, refused)
        if not (found or self._known):
            self._refused, self._mapped = set(), set()
            return None
        suspects = []
        mapped = self._mapped  # one that was let go in this step may first have been written
        self._mapped = mapped_files(self._pid).intersection(each.st_ino for each in found.values())
        mapped |= self._mapped
        size = kept = 0
        for name, status in found.items():
            if is_plain_file(status):
                known = self._known.get(name)
                size, kept = size + status.st_size, kept + (known is not None)
                if (
                    known is None
                    or known.signature != _signature(status)
                    or status.st_ino in mapped
                ):
                    suspects.append(name)
        if size > self._disk_mb * MEGABYTE:
            raise TooFull(f"more than its limit of {self._disk_mb:,} MB")
        changes = Changes()
        if kept < len(self._known):
            gone = (n for n in self._known if n not in found or not is_plain_file(found[n]))
            changes.removed = sorted(gone)
        if suspects:
            self._examine({name: found[name] for name in sorted(suspects)}, changes, refused)
        for name in changes.removed:
            del self._known[name]
        news = sorted(refused.keys() - self._refused)[:_MOST_NOTES]
        changes.not_kept = [f"{name[:200]!a} ({refused[name]})" for name in news]
        self._refused = set(refused)
        return changes if changes.written or changes.removed or changes.not_kept else None

    def read(self, name: str) -> Content:
        """A copy of a file as it is now, which may be temporary or mounted. Raises OSError."""
        with self._reach(name) as (parent, last), parent.open(last, os.O_RDONLY) as descriptor:
            if (size := os.fstat(descriptor).st_size) > self._disk_mb * MEGABYTE:
                raise OSError(errno.EFBIG, "File too large")
            return copy_of(pieces_of(descriptor, size))

    def name_at(self, path: str) -> str:
        """The name of what a snippet means by this path."""
        current = self.current[:_PATH_CHARS].replace(os.sep, "/")
        return posixpath.normpath(posixpath.join(current, path))

    def path_to(self, name: str) -> str:
        """The path by which a snippet finds this name."""
        return posixpath.relpath(f"/{name}", posixpath.join("/", self.name_at(".")))

    def passes_for(self, path: PurePath) -> bool:
        """Whether a path that the host would open names something else here."""
        top, _, rest = (name := self.name_at(path.as_posix())).partition("/")
        if not path.parts or not self._status(name):
            return False
        if top in self._mounts:
            return os.path.realpath(path) != os.path.realpath(f"{self._mounts[top]}/{rest}")
        return True

    def holds_other(self, name: str, content: Content) -> bool:
        """Whether anything but this content has the name."""
        with self._putting, contextlib.suppress(OSError):
            if (status := self._status(name)) is None:
                return False
            return status.st_size != content.size or self.read(name).hash != content.hash
        return True

    def place_for(self, name: str) -> str:
        """The name itself, unless a mount or a file is where it needs a folder."""
        parts = name.split("/")
        above = (self._status("/".join(parts[:count])) for count in range(1, len(parts)))
        if parts[0] in self._not_ours or any(each and not is_folder(each) for each in above):
            return unused_name(parts[-1], self._not_ours.__contains__)
        return name

    def make_way(self, files: dict[FileVersion, Content], replaceable: Collection[str]) -> None:
        """Gives another name to what a call's files would replace, so that nothing is lost."""
        for version, content in files.items():
            if version.name not in replaceable and self.holds_other(version.name, content):
                aside = unused_name(version.name, lambda name: self._status(name) is not None)
                with self._parent(version.name) as (parent, last):
                    parent.rename(last, posixpath.basename(aside))

    def put(self, files: dict[FileVersion, Content], *, is_news: bool = False) -> None:
        """Replaces whatever has their names. News counts among the next `changes`."""
        for version, content in files.items():
            with self._putting, self._parent(version.name, create=True) as (parent, last):
                parent.remove(last)
                self._write(parent, last, os.O_CREAT | os.O_EXCL, version, content)
        self._note(() if is_news else files)

    def correct(self, ran: SnippetFinished, contents: Contents) -> None:
        """After a step's replay, makes the files what they were after the step itself.

        A workbook or an archive holds the time of day, so a replay writes other bytes.
        """
        wanted = {name: known.version for name, known in self._known.items()}
        if not (self.changes() or ran.files or ran.removed):
            return
        for name in ran.removed:
            wanted.pop(name, None)
        wanted.update((version.name, version) for version in ran.files)
        for name in self._known.keys() - wanted.keys():
            with self._parent(name) as (parent, last):
                parent.remove(last)
            del self._known[name]
        corrected = []
        for name, version in wanted.items():
            now = self._version_of(name)
            if now == version or not contents.has(version.hash):  # then a later step replaces it
                continue
            content = contents.get(version.hash, version.size)
            if now is None:
                self.put({version: content}, is_news=True)
            else:  # in place, since a variable may hold it open
                with self._parent(name) as (parent, last):
                    other = None if now.hash == version.hash else content
                    self._write(parent, last, 0, version, other)
            corrected.append(version)
        self._note(corrected)

    def _version_of(self, name: str) -> FileVersion | None:
        return known.version if (known := self._known.get(name)) else None

    def _walk(
        self,
        folder: Directory,
        prefix: str,
        found: dict[str, os.stat_result],
        refused: dict[str, str],
    ) -> None:
        folders = []
        self._watch.add(folder.descriptor)
        with folder.names() as entries:
            for entry in entries:
                if (name := prefix + entry.name) in self._not_ours:
                    continue
                if len(found) >= self._most_files:
                    raise TooFull(f"more than {self._most_files:,} files and folders")
                try:
                    status = found[name] = folder.status(entry.name)
                except OSError:  # it has just gone
                    continue
                if is_folder(status):
                    folders.append(entry.name)
                elif not is_plain_file(status):
                    refused[name] = "it is not a regular file"
        for last in folders:
            if prefix.count("/") + 1 >= MOST_LEVELS:
                refused[prefix + last] = "it is inside too many folders"
                continue
            try:
                with folder.enter(last) as inner:
                    self._walk(inner, f"{prefix}{last}/", found, refused)
            except (PermissionError, FileNotFoundError, NotADirectoryError):
                refused[prefix + last] = "it can't be read"

    def _examine(
        self, suspects: dict[str, os.stat_result], changes: Changes, refused: dict[str, str]
    ) -> None:
        now = self._clock_after(suspects.values())
        for name, status in suspects.items():
            if fault := fault_in(name):
                refused[name] = fault
                continue
            before = self._version_of(name)
            try:
                with self._parent(name) as (parent, last), parent.open(last, os.O_RDONLY) as file:
                    # No more than was counted. If it has changed since, so has its signature.
                    content = copy_of(pieces_of(file, status.st_size))
            except OSError as error:
                if error.errno not in _ITS_OWN_FAULT:
                    raise
                refused[name] = "it can't be read"
                changes.removed += [name] * (before is not None)
                continue
            if before is None or before.hash != content.hash:
                modified = max(min(status.st_mtime_ns, 2**63 - 1), 0)
                before = FileVersion(name, content.hash, content.size, modified)
                changes.written[before] = content
            self._remember(before, status, now)

    def _note(self, versions: Collection[FileVersion]) -> None:
        written = {}
        for version in versions:
            with self._parent(version.name) as (parent, last):
                written[version] = parent.status(last)
        now = self._clock_after(written.values())  # which also has the quota counted anew
        for version, status in written.items():
            self._remember(version, status, now)

    def _remember(self, version: FileVersion, status: os.stat_result, now: int) -> None:
        # A file of this very tick could be written again and keep its times, so it is read again.
        # SQLite writes a -shm file through memory, which sets no time.
        is_settled = status.st_ctime_ns < now and not version.name.endswith("-shm")
        self._known[version.name] = _Known(version, _signature(status) if is_settled else None)

    def _clock_after(self, files: Collection[os.stat_result]) -> int:
        """The disk's clock. It waits for the next tick where that is quicker than reading twice."""
        deadline = time.monotonic() + _TICK_SECONDS
        with Directory(self._path) as root:
            while True:
                now = root.clock()
                fresh = sum(each.st_size for each in files if each.st_ctime_ns >= now)
                if fresh < MEGABYTE or time.monotonic() > deadline:
                    return now
                time.sleep(0.001)

    def _write(
        self, parent: Directory, name: str, flags: int, version: FileVersion, data: Content | None
    ) -> None:
        with parent.open(name, os.O_WRONLY | flags) as descriptor:
            if data is not None:
                with open(descriptor, "wb", closefd=False) as file:
                    file.writelines(data.pieces())
                    file.truncate()
            parent.set_time(name, descriptor, version.modified)

    def _status(self, name: str) -> os.stat_result | None:
        with contextlib.suppress(OSError):
            if name in self._mounts:
                return os.stat(self._mounts[name])
            with self._reach(name) as (parent, last):
                return parent.status(last)
        return None

    def _parent(self, name: str, *, create: bool = False) -> _Place:
        if name.partition("/")[0] in self._not_ours:
            raise _outside()
        return _place(self._path, name, create)

    def _reach(self, name: str) -> _Place:
        """As `_parent`, for reading, which may also be done among mounts and temporary files."""
        top, _, rest = name.partition("/")
        if top in self._mounts and rest:
            return _place(self._mounts[top], rest)
        return _place(self._path, rest, under=TEMP) if top == TEMP else self._parent(name)


@contextlib.contextmanager
def _place(
    root: str, name: str, create: bool = False, under: str = ""
) -> Iterator[tuple[Directory, str]]:
    if fault_in(name):  # checked here too, since a name may come from a store
        raise _outside()
    *folders, last = posixpath.join(under, name).split("/")
    with contextlib.ExitStack() as stack:
        parent = stack.enter_context(Directory(root))
        for folder in folders:
            parent = stack.enter_context(parent.enter(folder, create=create))
        yield parent, last


def _outside() -> OSError:
    return PermissionError(errno.EACCES, "It is not a file in the working folder")


_ITS_OWN_FAULT = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ELOOP, errno.ENOTDIR, errno.ENXIO)


def pieces_of(descriptor: int, size: int) -> Iterator[bytes]:
    """At most `size` bytes."""
    with open(descriptor, "rb", closefd=False) as file:
        while size > 0:
            piece = file.read(min(size, PIECE))
            yield piece
            size = size - PIECE if len(piece) == PIECE else 0


def _signature(status: os.stat_result) -> _Signature:
    """A snippet can set a file's time of modification back, but not its time of change."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
