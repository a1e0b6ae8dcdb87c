"""What a model is told of the files in its working folder."""

from collections.abc import Collection, Iterable

from legionpy._base.files import File, size_text
from legionpy._journal.entries import FileVersion, SnippetFinished
from legionpy._journal.records import StepRecord
from legionpy._journal.views import is_litter
from legionpy._prompts import folder_tools, notice
from legionpy._tools import Offering
from legionpy_sandbox.wire.protocol import Problem

_MOST_GIVEN = 50
_MOST_CHANGED = 20
_MISSES = ("no such file", "no files found", "not found at")  # as libraries say


def describe_given(files: Collection[File], *, by_code: bool) -> str:
    lines = "\n".join(f"- {line}" for line in _first([*map(_sized, files)], _MOST_GIVEN))
    return lines and notice("files_given" if by_code else "files_for_tools", files=lines)


def describe_folder(files: Iterable[FileVersion]) -> str:
    return notice("files", files=_listed(map(_sized, files)))


def describe_changes(ran: SnippetFinished) -> list[str]:
    lists = {
        "files_saved": _listed(_sized(file) for file in ran.files if not is_litter(file.name)),
        "files_removed": _listed(repr(name) for name in ran.removed if not is_litter(name)),
        "files_not_kept": _listed(ran.not_kept),
    }
    return [notice(name, files=files) for name, files in lists.items() if files]


def point_to_tools(problem: Problem, step: StepRecord, offering: Offering) -> None:
    """A file that isn't in the working folder may be in a tool's."""
    message = problem.message.lower()
    if problem.type != "FileNotFoundError" and not any(words in message for words in _MISSES):
        return
    failures = (call.finished.failure for call in step.calls.values() if call.finished)
    if not any(each and each.message in problem.message for each in failures):  # a tool's own miss
        hints = (notice("look_in_tool", tool=name) for name in folder_tools(offering))
        problem.hint = " ".join(filter(None, (problem.hint, *hints)))


def _sized(file: File | FileVersion) -> str:
    """In quotes, as a snippet would write it, so that no name can pass for our own words."""
    return f"{file.name!r} ({size_text(file.size)})"


def _listed(items: Iterable[str]) -> str:
    return ", ".join(_first(list(items), _MOST_CHANGED))


def _first(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most:,} more"]
