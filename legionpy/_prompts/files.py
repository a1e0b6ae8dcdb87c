"""What a model is told of the files in its working folder."""

from collections.abc import Collection, Iterable

from legionpy._base.files import File, size_text
from legionpy._journal.entries import FileVersion, SnippetFinished
from legionpy._journal.views import is_litter
from legionpy._prompts import notice
from legionpy._prompts.marking import as_data

_MOST_GIVEN = 50
_MOST_CHANGED = 20


def describe_given(files: Collection[File], *, by_code: bool) -> str:
    lines = "\n".join(f"- {line}" for line in _first([*map(_sized, files)], _MOST_GIVEN))
    return lines and notice("files_given" if by_code else "files_for_tools", files=as_data(lines))


def describe_folder(files: Iterable[FileVersion]) -> str:
    return notice("files", files=_listed(map(_sized, files)))


def describe_changes(ran: SnippetFinished) -> list[str]:
    lists = {
        "files_saved": _listed(_sized(file) for file in ran.files if not is_litter(file.name)),
        "files_removed": _listed(repr(name) for name in ran.removed if not is_litter(name)),
        "files_not_kept": _listed(ran.not_kept),
    }
    return [notice(name, files=files) for name, files in lists.items() if files]


def _sized(file: File | FileVersion) -> str:
    """In quotes, as a snippet would write it, so that no name can pass for our own words."""
    return f"{file.name!r} ({size_text(file.size)})"


def _listed(items: Iterable[str]) -> str:
    return ", ".join(_first(list(items), _MOST_CHANGED))


def _first(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most:,} more"]
