"""How paths leave the worker. The folder's real place is the host's, and differs in a replay."""

import os
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from legionpy_sandbox import folder, wire
from legionpy_sandbox.guest.language import paths
from legionpy_sandbox.guest.output import clean, hide_folder


def current_folder() -> str:
    """From the top of the working folder, where a tool's paths would otherwise start."""
    return clean(paths.current()) if folder.path else "."


def marked(path: str) -> wire.Member:
    """So that a tool can't take it for one of the host's paths."""
    if paths.is_within(path, folder.path):
        path = os.path.relpath(path, paths.current())
    return wire.Member(folder.FILE_KEY, folder.PATH, path)


def mentions_folder(data: bytes) -> bool:
    return folder.path is not None and folder.path.encode(errors="replace") in data


def hide_folder_in(value: Any, as_path: Callable[[str], object]) -> Any:
    """A copy of plain data. Text that is nothing but a path in the folder goes to `as_path`."""
    kind = type(value)
    if kind is str:
        return as_path(value) if _is_a_path(value) else hide_folder(value)
    if kind in (list, tuple, set, frozenset):
        return kind(hide_folder_in(item, as_path) for item in value)
    if kind is deque:
        return deque(hide_folder_in(list(value), as_path), value.maxlen)
    if kind in (dict, Counter, OrderedDict):
        keys = hide_folder_in(list(value), hide_folder)
        return kind(dict(zip(keys, hide_folder_in(list(value.values()), as_path), strict=True)))
    if issubclass(kind, wire.Record):
        return replace(value, fields=hide_folder_in(value.fields, as_path))
    return value


def _is_a_path(text: str) -> bool:
    """As opposed to a sentence that begins with one."""
    if not paths.is_within(text, folder.path):
        return False
    return len(hide_folder(text).split()) == 1 or os.path.lexists(text)
