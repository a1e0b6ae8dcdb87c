"""The files of one call or answer: those that its paths name, and those that it gives back.

A tool never gets a path of the working folder. It gets a copy of the content, which is recorded
with the call, so that what a person approved is what the tool gets, in any process.
"""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from legionpy._base.files import (
    Depot,
    File,
    SnippetPath,
    content_of,
    fault_in,
    file_of,
    size_text,
    unused_name,
)
from legionpy._base.limits import MEGABYTE
from legionpy._engine.given_files import keep
from legionpy._engine.state import RunningTurn
from legionpy._journal.contents import Contents
from legionpy._journal.entries import CallFinished, CallMade, FileVersion
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._prompts import notice
from legionpy._tools import Operation
from legionpy_sandbox.folder import FILE, FILE_KEY, TEMP
from legionpy_sandbox.wire import Member


class RecordedFiles(Depot):
    """Finds files by name among those on record, as an answer or a JSON call names them."""

    def __init__(self, files: Callable[[], Mapping[str, FileVersion]], contents: Contents) -> None:
        self._files = files
        self._contents = contents

    def read(self, value: object) -> File:
        if version := self._files().get(_path_in(value)):
            return self._contents.file(version)
        raise ValueError(_miss(_path_in(value), self._files()))

    def send(self, file: File) -> str:
        return file.name


class ArgumentFiles(Depot):
    """For a call on its way through the gate."""

    minds_paths = True
    _clash = ""

    def __init__(self, turn: RunningTurn, step: StepRecord, made: CallMade, is_new: bool) -> None:
        self._turn, self._step, self._made, self._is_new = turn, step, made, is_new
        self._paths: list[SnippetPath] = []
        self._read: dict[str, File] = {}  # by the path that was given

    def read(self, value: object) -> File:
        contents, recorded = self._turn.journal.contents, () if self._is_new else self._made.files
        if type(value) is dict and recorded:  # as `send` wrote it
            for version in recorded:
                if version.hash == value.get("sha256"):
                    return file_of(value["name"], contents.get(version.hash, version.size))
        folder = self._turn.conversation.folder
        path = folder.name_at(_path_in(value)) if folder else _path_in(value)
        if isinstance(value, SnippetPath):
            value.is_read = True
        if path not in self._read:
            if known := _likeliest(path, recorded):
                content = contents.get(known.hash, known.size)
                self._read[path] = file_of(_name_of(known.name), content)
            else:
                self._read[path] = self._read_now(path)
        return self._read[path]

    def send(self, file: File) -> Member:
        content = content_of(file)
        if self._is_new:
            given = dict(self._read)
            given |= {} if file in given.values() else {f"/{file.name}": file}  # from a hook
            known = {version.name for version in self._made.files}
            for name in given.keys() - known:
                self._turn.journal.contents.add(held := content_of(given[name]))
                self._made.files += (FileVersion(name, held.hash, held.size),)
        return Member(
            FILE_KEY, FILE, {"name": file.name, "size": file.size, "sha256": content.hash}
        )

    def receive_path(self, text: str) -> SnippetPath:
        self._paths.append(path := SnippetPath(text))
        return path

    def note_host_path(self, path: PurePath) -> None:
        folder = self._turn.conversation.folder
        if not self._is_new or self._clash:
            return
        if folder.passes_for(path) if folder else path.as_posix() in self._turn.journal.files:
            self._clash = notice("not_a_host_path", path=repr(os.fspath(path)[:200]))

    def note_paths_in_text(self, operation: Operation, arguments: Mapping[str, Any]) -> None:
        for name in _taking_text_or_a_path(operation):
            if type(text := arguments.get(name)) is str:
                self.note_host_path(PurePath(text))

    def fault(self) -> str:
        """Why the call must not run, if a path of the snippet's could pass for the host's."""
        stray = next((path for path in self._paths if not path.is_read), None)
        return notice("not_a_file", path=repr(stray.text[:200])) if stray else self._clash

    def explained(self, error: Exception) -> Exception:
        """The error of a validation, with what it may be due to."""
        fault = isinstance(error, TypeError) and "SnippetPath" in str(error) and self.fault()
        return TypeError(f"{error}\n{fault}".replace("SnippetPath", "Path")) if fault else error

    def _read_now(self, path: str) -> File:
        journal, folder = self._turn.journal, self._turn.conversation.folder
        if folder is None:
            return RecordedFiles(lambda: journal.files, journal.contents).read(path)
        calls = list(self._step.calls.values())
        sizes = {file.hash: file.size for call in calls for file in call.made.files}
        sizes |= {content_of(file).hash: file.size for file in self._read.values()}
        most = self._turn.conversation.settings.limits.disk_mb
        try:
            content = folder.read(path)
        except FileNotFoundError:
            raise ValueError(notice("no_such_file", path=repr(path[:200]))) from None
        except OSError as error:
            raise ValueError(f"{path[:200]!r} can't be given: {error.strerror}") from None
        if sum((sizes | {content.hash: content.size}).values()) > most * MEGABYTE:
            raise ValueError(f"a step may give its tools at most {most:,} MB of files")
        return file_of(_name_of(path), content)


class ResultFiles(Depot):
    """A file in a result reaches the snippet as its path, and is put there just before that."""

    def __init__(self, turn: RunningTurn, record: CallRecord) -> None:
        self._turn, self._record = turn, record
        self._landing: dict[str, File] = {}

    def send(self, file: File) -> str:
        name, folder = self._land(file), self._turn.conversation.folder
        return folder.path_to(name) if folder else name

    def _land(self, file: File) -> str:
        self._check(file)
        name = file.name
        for version in self._record.made.files:  # it may be an argument, which is there already
            is_same = (_name_of(version.name), version.hash) == (name, content_of(file).hash)
            if is_same and not version.name.startswith("/"):
                return version.name
        name = self._free_name(file)
        self._landing[name] = file
        return name

    def record(self, finished: CallFinished, made_by_subagents: Collection[File]) -> None:
        """Those of sub-agents keep their names, since their answers may speak of them."""
        if not (self._landing or made_by_subagents):
            return
        journal, folder = self._turn.journal, self._turn.conversation.folder
        for file in made_by_subagents if self._turn.conversation.settings.limits.disk_mb else ():
            self._landing[folder.place_for(file.name) if folder else self._free_name(file)] = file
        if finished.failure is None:
            files = (file_of(name, content_of(file)) for name, file in self._landing.items())
            finished.files = tuple(keep(journal, file) for file in files)

    def _check(self, file: File) -> None:
        most = self._turn.conversation.settings.limits.disk_mb
        size = file.size + sum(each.size for each in self._landing.values() if each is not file)
        if not most:
            raise TypeError("A file needs a working folder, and Limits(disk_mb=0) turns that off.")
        if size > most * MEGABYTE:
            raise TypeError(f"Its files take {size_text(size)}, over the limit of {most:,} MB.")

    def _free_name(self, file: File) -> str:
        """So that two calls which each return a report.pdf don't lose one of them."""
        folder, journal = self._turn.conversation.folder, self._turn.journal
        claims, content = journal.turn.steps[-1].claimed_names, content_of(file)

        def is_taken(name: str) -> bool:
            if folder and folder.holds_other(name, content):
                return True
            if not folder and _clashes(name, content.hash, journal.files.values()):
                return True
            return claims.setdefault(name, content.hash) != content.hash  # atomic

        if folder:
            return unused_name(folder.place_for(file.name), is_taken)
        is_blocked = any(file.name.startswith(f"{name}/") for name in journal.files)
        return unused_name(posixpath.basename(file.name) if is_blocked else file.name, is_taken)


def _miss(path: str, names: Iterable[str]) -> str:
    """An answer's path starts at the top of the folder, wherever the snippet has gone."""
    if path.startswith(f"{TEMP}/"):
        return "a temporary file isn't kept, so copy it into the working folder"
    alike = next((name for name in names if name.endswith(f"/{path}")), None)
    missing = notice("no_such_file", path=repr(path[:200]))
    return f"{missing}, but there is {alike[:200]!r}" if alike else missing


def _likeliest(path: str, recorded: Iterable[FileVersion]) -> FileVersion | None:
    """Without its worker, nothing tells which folder a recorded call's path started from.

    A wrong guess does no harm: the gate then takes the arguments that are on record.
    """
    last = posixpath.basename(path)
    alike = [each for each in recorded if posixpath.basename(each.name) == last]
    return max(alike, key=lambda each: each.name == path, default=None)


_path_parameters = WeakKeyDictionary[Operation, tuple[str, ...]]()


def _taking_text_or_a_path(operation: Operation) -> tuple[str, ...]:
    """Parameters such as `str | Path`, whose text stays text though the tool means a path."""

    def is_a_path(hint: Any) -> bool:
        kind = get_origin(hint) or hint
        if kind in (Union, UnionType):
            return any(map(is_a_path, get_args(hint)))
        return kind is os.PathLike or (isinstance(kind, type) and issubclass(kind, PurePath))

    if (names := _path_parameters.get(operation)) is None:
        names = tuple(each.name for each in operation.parameters if is_a_path(operation.hint(each)))
        _path_parameters[operation] = names
    return names


def _clashes(name: str, hash: str, files: Iterable[FileVersion]) -> bool:
    others = (file.name for file in list(files) if (file.name, file.hash) != (name, hash))
    return any(f"{other}/".startswith(f"{name}/") for other in others)


def _path_in(value: Any) -> str:
    if isinstance(text := value.text if isinstance(value, SnippetPath) else value, str):
        return posixpath.normpath(text.replace(os.sep, "/"))
    raise ValueError(notice("wants_a_path"))


def _name_of(path: str) -> str:
    """A temporary file's name has no folder."""
    for name in (path, posixpath.basename(path)):
        if not fault_in(name):
            return name
    return "file"
