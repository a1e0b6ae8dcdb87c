"""`File`, and the names that one may have."""

import contextlib
import copy
import os
import posixpath
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePath
from typing import Any, Self

from legionpy._base.content import Content, InMemory
from legionpy._base.errors import ConfigError
from legionpy._base.json import JsonForm
from legionpy_sandbox.folder import TEMP

MOST_LEVELS = 32
_NAME_BYTES, _PART_BYTES = 1000, 255
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ]$')
_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)
_OFFICE = "application/vnd.openxmlformats-officedocument"
_MEDIA_TYPES = {  # those that Python's own table lacks
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".gz": "application/gzip",
    ".jsonl": "application/jsonl",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".toml": "application/toml",
    ".webp": "image/webp",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}


class File(JsonForm):
    """A named file, for a sandbox's working folder or from it. Text is taken as UTF-8."""

    __slots__ = ("_content", "_name")

    def __init__(self, name: str, data: bytes | str) -> None:
        if not isinstance(name, str):
            raise ConfigError(f"A File's name is text, not a {type(name).__name__}.")
        if fault := fault_in(name):
            raise ConfigError(
                f"A File can't be named {name[:200]!r}: {fault}. Use a name such as 'report.csv' "
                "or 'charts/sales.png'."
            )
        if not isinstance(data, bytes | bytearray | memoryview | str):
            raise ConfigError(f"A File's data is bytes or text, not a {type(data).__name__}.")
        self._name = name
        self._content: Content = InMemory(data.encode() if isinstance(data, str) else bytes(data))

    @property
    def name(self) -> str:
        """Its path in the working folder, with / between folders."""
        return self._name

    @property
    def data(self) -> bytes:
        """Read anew at each use, from disk or from the store."""
        return self._content.read()

    @property
    def size(self) -> int:
        """In bytes."""
        return self._content.size

    @property
    def media_type(self) -> str:
        """As its name suggests."""
        suffix = posixpath.splitext(self._name)[1].lower()
        return _media_types().get(suffix, "application/octet-stream")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes it to `path`, or under its own name if that is a folder. Returns where it is."""
        if not (os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep))):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with open(path, "wb") as file:
                file.writelines(self._content.pieces())
            return Path(path)
        target = place_in(Path(path), self._name)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Replaced and not rewritten, since a link of that name could lead anywhere.
        draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                file.writelines(self._content.pieces())
            os.replace(draft, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                draft.unlink()
        return target

    def to_dict(self) -> dict[str, Any]:
        """Its `name`, `size` and `media_type`. Its bytes, which may be many, stay in `data`."""
        return {"name": self._name, "size": self.size, "media_type": self.media_type}

    # What FastAPI encodes, of an object that it doesn't know.
    __dict__ = property(to_dict)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, File):
            return NotImplemented
        return (self._name, self._content.hash) == (other._name, other._content.hash)

    def __hash__(self) -> int:
        return hash((self._name, self.size))

    def __reduce__(self) -> tuple[Any, ...]:
        return file_of, (self._name, self._content)

    def __copy__(self) -> "File":
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "File":
        content = copy.deepcopy(self._content, memo)
        return self if content is self._content else file_of(self._name, content)

    def __repr__(self) -> str:
        return f"<File {self._name!r}, {size_text(self.size)}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        as_name = core_schema.plain_serializer_function_ser_schema(
            lambda file: file.name, when_used="json"
        )
        return core_schema.no_info_plain_validator_function(_file_from, serialization=as_name)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "string", "description": "The path of a file in the working folder."}


class SnippetPath:
    """A snippet's `Path`. It is neither text nor a path, so nothing of the host's opens by it."""

    is_read = False

    def __init__(self, text: str) -> None:
        self.text = text


class Depot:
    """Within its `with`, it says what a path stands for, and what crosses in place of a file."""

    minds_paths = False

    def read(self, value: object) -> File:
        """Raises ValueError, with a reason for the model."""
        raise ValueError("it must be a legionpy.File")

    def send(self, file: File) -> object:
        raise NotImplementedError

    def receive_path(self, text: str) -> object:
        return text

    def note_host_path(self, path: PurePath) -> None:
        """Hears of each among a call's arguments, if it `minds_paths`."""

    def __enter__(self) -> Self:
        self._token = depot.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        depot.reset(self._token)


depot = ContextVar[Depot | None]("legionpy_depot", default=None)


def _file_from(value: object) -> File:
    return value if isinstance(value, File) else (depot.get() or Depot()).read(value)


def file_of(name: str, content: Content) -> File:
    file = File(name, b"")
    file._content = content  # noqa: SLF001
    return file


def content_of(file: File) -> Content:
    return file._content  # noqa: SLF001


def fault_in(name: str) -> str | None:
    """Why no file may have this name. One that passes leads out of no folder, on any system."""
    parts = name.split("/")
    if _UNPRINTABLE.search(name):
        return "it has a character that can't be shown"
    if "\\" in name:
        return "it has a backslash"
    if not parts[0] or any(re.match("[A-Za-z]:", part) for part in parts):
        return "it is not a relative path"
    if not all(part.strip(". ") for part in parts):
        return "a part of it is empty, or only dots and spaces"
    if parts[0] == TEMP:
        return f"{TEMP} is for temporary files"
    if len(name.encode()) > _NAME_BYTES or any(len(p.encode()) > _PART_BYTES for p in parts):
        return "it is too long"
    return "it has too many folders" if len(parts) > MOST_LEVELS else None


def place_in(folder: Path, name: str) -> Path:
    """Where a file of this name goes in a folder of the caller's."""
    parts = name.split("/")
    if os.name == "nt":
        parts = [_NOT_ON_WINDOWS.sub("_", f"_{p}" if _DEVICE.match(p) else p) for p in parts]
    target = folder.joinpath(*parts)
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise PermissionError(f"{name!r} was not saved: a link would lead it out of {folder}.")
    return target


def unused_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """The name itself, or else the first of report-2.csv, report-3.csv and so on."""
    folder, last = posixpath.split(name)
    stem, suffix = re.fullmatch(r"(.+?)((?:\.tar)?\.[^.]{1,10})?", last).groups("")  # type: ignore[union-attr]
    stem, number = stem.encode()[:190].decode(errors="ignore"), 1
    while is_taken(name):
        number += 1
        name = posixpath.join(folder, f"{stem}-{number}{suffix}")
    return name


def size_text(size: int) -> str:
    for unit, bytes_in_it in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if size >= bytes_in_it:
            return f"{size / bytes_in_it:,.1f} {unit}"
    return f"{size:,} byte{'' if size == 1 else 's'}"


@cache
def _media_types() -> dict[str, str]:
    import mimetypes

    # A new table ignores the system's, by which a CSV file on Windows is an Excel file.
    return mimetypes.MimeTypes().types_map[True] | _MEDIA_TYPES
