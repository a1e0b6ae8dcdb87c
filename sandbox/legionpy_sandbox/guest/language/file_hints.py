"""What to do about a file that is missing or refused."""

import errno
import os
from collections.abc import Mapping

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language import paths
from legionpy_sandbox.guest.language.situation import was_raised_by_a_library
from legionpy_sandbox.spelling import first_few, near_miss

_IN_MEMORY = "Keep the data in variables; io.StringIO and io.BytesIO stand in for files."
_TOO_LARGE_TO_MAP = (
    "A file that is mapped into memory, as polars maps what it scans, counts whole towards "
    "Limits(memory_mb). Read it in pieces, as duckdb, pyarrow and pandas' chunksize= do."
)
_OF_THE_FILES_TOOL = {"entries", "find", "read", "read_bytes"}
_MOST_NAMES = 12


def hint_for_file(error: OSError, provided: Mapping[str, object]) -> str:
    if _is_a_tools(error):
        return ""
    if error.filename is None and not was_raised_by_a_library(error):
        return _IN_MEMORY if error.strerror == paths.why_nothing_is_writable() else ""
    if error.errno == errno.ENOMEM or os.strerror(errno.ENOMEM) in str(error):
        return _TOO_LARGE_TO_MAP
    if not (isinstance(error, FileNotFoundError | PermissionError) or error.errno == errno.EROFS):
        return ""
    is_refused = not isinstance(error, FileNotFoundError)
    if folder.path is None or (is_refused and not folder.writable):
        why = paths.why_nothing_is_writable()
        why = "" if "Limits(" in str(error) or why in str(error) else f"N{why[1:]}. "
        return f"{why}{_IN_MEMORY}{_other_files(provided)}"
    if is_refused and error.errno and error.strerror == os.strerror(error.errno):  # by the kernel
        return "Files can be used only in the working folder, and mounts are read-only."
    if is_refused and error.strerror != paths.OUTSIDE:
        return ""
    return _what_is_there(error.filename) + _other_files(provided)


def _is_a_tools(error: OSError) -> bool:
    """Those are about the tool's own files. The worker raises them from outside the policy."""
    entry = vars(BaseException)["__traceback__"].__get__(error)
    while entry and entry.tb_next:
        entry = entry.tb_next
    module = f"{entry and entry.tb_frame.f_globals.get('__name__')}"
    return module.startswith("legionpy_sandbox.") and not module.startswith(f"{__package__}.")


def _what_is_there(path: object) -> str:
    """Of the deepest folder on the path that exists."""
    is_path = isinstance(path, str | bytes | os.PathLike)
    place, name = os.path.split(os.fsdecode(paths.plain(path))) if is_path else ("", "")
    missing = ""
    while place != os.path.dirname(place) and (names := _names_in(place)) is None:
        missing, place = place, os.path.dirname(place)
    if not place or (names := _names_in(place)) is None:
        names, place = _names_in(".") or [], ""
    if not place and paths.current() != folder.path:
        place = paths.current()  # else the model would take it for the top
    where = f"The folder {place!r}" if place else "The working folder"
    found = f"{where} holds: {first_few(names, _MOST_NAMES)}." if names else f"{where} is empty."
    if missing and not os.path.isabs(missing) and ".." not in missing:
        return f"{found} To save in {missing!r}, first make it with os.makedirs()."
    return found + near_miss(name, names)


def _names_in(place: str) -> list[str] | None:
    try:
        paths.check(place, "read")
        return sorted(name for name in os.listdir(place) if name != folder.TEMP)
    except (OSError, ValueError):
        return None


def _other_files(provided: Mapping[str, object]) -> str:
    for name, tool in provided.items():
        if _OF_THE_FILES_TOOL.issubset(dir(tool)):
            return f" The files of the tool {name} are elsewhere: use {name}.read(path)."
    return ""
