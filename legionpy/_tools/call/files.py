"""How files and paths cross. Which files there are is known to the `Depot` of the call."""

import os
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from legionpy._base.files import File, SnippetPath, depot
from legionpy_sandbox.folder import PATH
from legionpy_sandbox.wire import Member


def file_converter(cls: type) -> Callable[[Any], Any] | None:
    if issubclass(cls, File):
        return _send
    if cls is SnippetPath:
        return lambda path: path.text
    current = depot.get()
    is_path = issubclass(cls, PurePath) and cls.__module__.partition(".")[0] == "pathlib"
    return _noted if is_path and current and current.minds_paths else None


def revive_path(carrier: Member) -> Any:
    """For a member with the key `FILE_KEY`."""
    current = depot.get()
    if current and carrier.name == PATH and isinstance(carrier.value, str):
        return current.receive_path(carrier.value)
    return carrier.value


def _send(file: File) -> Any:
    if current := depot.get():
        return current.send(file)
    raise TypeError("A File is no variable. Pass it as files=[...], and the snippet can open it.")


def _noted(path: PurePath) -> str:
    if current := depot.get():
        current.note_host_path(path)
    return os.fspath(path)
