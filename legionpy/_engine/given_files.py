"""Checks and reads what a caller passes as `files=` and `mounts=`."""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from legionpy._base.content import copy_of
from legionpy._base.errors import ConfigError
from legionpy._base.files import File, content_of, fault_in, file_of, size_text
from legionpy._base.limits import MEGABYTE, Limits
from legionpy._base.untrusted import Untrusted, unmarked
from legionpy._engine.folder import pieces_of
from legionpy._journal.entries import FilesGiven, FileVersion
from legionpy._journal.log import Journal
from legionpy_sandbox.folder import most_files

_Place = str | os.PathLike[str]
FileSource = File | _Place | Untrusted[File | _Place]
_Several = Iterable[FileSource] | Mapping[str, File]
FileSources = _Several | Untrusted[_Several] | FileSource
MountSources = Mapping[str, _Place | Untrusted[_Place]]


class Mounts(dict[str, str]):
    """Each name with its folder's real path."""

    untrusted: tuple[str, ...] = ()


class _Found(NamedTuple):
    name: str
    size: int
    source: File | str


def check_mounts(mounts: object) -> Mounts:
    if not isinstance(mounts, Mapping | None):
        raise ConfigError('mounts= takes names and folders, such as {"data": "./warehouse"}.')
    checked = Mounts()
    for name, given in (mounts or {}).items():
        path = unmarked(given)
        if not isinstance(name, str) or "/" in name.removesuffix("/") or fault_in(name.rstrip("/")):
            raise ConfigError(f'A mount needs a plain name, such as "data", not {name!r}.')
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"The mount {name!r} needs the path of a folder, not {path!r}.")
        if not os.path.isdir(folder := os.path.expanduser(path)):
            fix = "Pass one file as files=." if os.path.isfile(folder) else "Check the path."
            raise ConfigError(f"The mount {name!r} needs a folder, and {path} is not one. {fix}")
        checked[name.rstrip("/")] = os.path.realpath(folder)
        if path is not given:
            checked.untrusted += (name.rstrip("/"),)
    return checked


def listed(files: object) -> tuple[FileSource, ...]:
    """Reads nothing yet. A mapping is one such as `result.files`."""
    if isinstance(files, Untrusted):
        return tuple(Untrusted(unmarked(each)) for each in listed(files.value))
    if isinstance(files, Mapping):
        if not all(isinstance(file, File) and file.name == name for name, file in files.items()):
            raise ConfigError('files= takes a list, such as ["a.csv", File("b.txt", b"...")].')
        return tuple(files.values())
    is_one = isinstance(files, str | bytes) or hasattr(files, "read")
    items = tuple(files) if isinstance(files, Iterable) and not is_one else (files,)
    for item in () if files is None else map(unmarked, items):
        if not isinstance(item, File | str | os.PathLike):
            raise ConfigError(
                f"files= takes paths and legionpy.File, not a {type(item).__name__}. "
                'Give content a name: File("data.csv", content).'
            )
    return () if files is None else items


def read_files(
    sources: Collection[FileSource],
    present: Mapping[str, FileVersion],
    limits: Limits,
    mounts: Collection[str],
) -> tuple[File, ...]:
    """Reads them only once they are known to fit beside those that are `present`."""
    return tuple(map(_read, find_files(sources, present, limits, mounts)))


def find_files(
    sources: Collection[FileSource],
    present: Mapping[str, FileVersion],
    limits: Limits,
    mounts: Collection[str],
) -> list[_Found]:
    if not sources:
        return []
    if not limits.disk_mb:
        raise ConfigError("files= needs a working folder, and Limits(disk_mb=0) turns that off.")
    found: dict[str, _Found] = {}
    sizes = {name: version.size for name, version in present.items()}
    for each in (each for source in sources for each in _find(unmarked(source))):
        if found.setdefault(each.name, each).source != each.source:
            raise ConfigError(
                f"Two of the files are named {each.name!r}. Pass their folders instead, or rename "
                "one: File(name, data)."
            )
        sizes[each.name] = each.size
        if len(sizes) > most_files(limits.disk_mb):
            raise _too_many(limits)
    if (size := sum(sizes.values())) > limits.disk_mb * MEGABYTE:
        raise ConfigError(
            f"The working folder would hold {size_text(size)}, over its limit of "
            f"{limits.disk_mb:,} MB. Raise Limits(disk_mb=...), or show a folder with mounts=."
        )
    _check_places(found, sizes, limits, mounts)
    return list(found.values())


def keep(journal: Journal, file: File) -> FileVersion:
    """Its content is stored with the next entry."""
    journal.contents.add(content := content_of(file))
    return FileVersion(file.name, content.hash, content.size, time.time_ns())


def give(journal: Journal, files: Collection[File]) -> None:
    if files:
        journal.stage(FilesGiven(tuple(keep(journal, file) for file in files)))


def _check_places(
    new: Collection[str], every: Collection[str], limits: Limits, mounts: Collection[str]
) -> None:
    folders = {name[:end] for name in every for end, each in enumerate(name) if each == "/"}
    if len(folders) + len(every) > most_files(limits.disk_mb):
        raise _too_many(limits)
    for name in sorted(folders.intersection(every)):
        raise ConfigError(f"{name!r} would be both a file and a folder. Rename one of them.")
    for name in new:
        if (top := name.partition("/")[0]) in mounts:
            raise ConfigError(
                f"The file {name!r} would be hidden by the mount {top!r}. Rename one."
            )


def name_of(source: File | _Place) -> str:
    """That of the file in the working folder, or of the folder that holds its files."""
    if isinstance(source, File):
        return source.name
    return os.path.basename(os.path.normpath(Path(os.path.expanduser(source)).absolute()))


def _find(source: File | _Place) -> Iterator[_Found]:
    if isinstance(source, File):
        yield _Found(source.name, source.size, source)
        return
    if not os.fspath(source):
        raise ConfigError('A path in files= is empty. For the current folder, write ".".')
    try:
        path = Path(os.path.expanduser(source)).absolute()
        name = name_of(source)
        if path.is_dir():
            yield from _walk(path.resolve(), path.resolve(), name)
        else:
            yield _one(path, name)
    except OSError as error:
        raise _unreadable(error) from None
    except ValueError as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{os.fspath(source)[:200]!r} is not a path: {error}.") from None


def _walk(root: Path, folder: Path, name: str) -> Iterator[_Found]:
    _check_name(folder, name)
    for path in sorted(folder.iterdir()):
        if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(root)):
            raise ConfigError(
                f"{path} is a link to a folder, or to something outside {root}, and isn't "
                "followed. Name the files that you mean, one by one."
            )
        if path.is_dir():
            yield from _walk(root, path, f"{name}/{path.name}")
        else:
            yield _one(path, f"{name}/{path.name}")


def _one(path: Path, name: str) -> _Found:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ConfigError(f"{path} is not a regular file. Read it, and pass File(name, data).")
    _check_name(path, name)
    return _Found(name, status.st_size, str(path.resolve()))


def _check_name(path: Path, name: str) -> None:
    if fault := fault_in(name):
        raise ConfigError(
            f"{str(path)!a} can't keep its name in the working folder: {fault}. "
            "Rename it, or pass File(name, data)."
        )


def _read(found: _Found) -> File:
    if isinstance(found.source, File):
        # One from another conversation may be deleted with that.
        content = content_of(found.source)
        return found.source if content.is_here else file_of(found.name, copy_of(content.pieces()))
    try:
        with open(found.source, "rb", buffering=0) as file:
            content = copy_of(pieces_of(file.fileno(), found.size + 1))
    except OSError as error:
        raise _unreadable(error) from None
    if content.size != found.size:
        raise ConfigError(
            f"{found.source} changed size while it was read. Wait until it is complete, or read "
            "it yourself and pass File(name, data)."
        )
    return file_of(found.name, content)


def _unreadable(error: OSError) -> ConfigError:
    return ConfigError(f"Can't read {error.filename or 'a file'}: {error.strerror}.")


def _too_many(limits: Limits) -> ConfigError:
    return ConfigError(
        f"The working folder would hold more than {most_files(limits.disk_mb):,} files and "
        "folders. Show a large folder with mounts= instead."
    )
