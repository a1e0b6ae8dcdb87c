"""Puts a worker back as it was before there were files, for a stored step that ran then."""

import contextlib
import os
import sys
from types import ModuleType

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language import file_guards
from legionpy_sandbox.guest.language.situation import NOW, jail_stands

_TEMPORARY_FOLDER_VARIABLES = ("TMPDIR", "TEMP", "TMP")

_environment: dict[str, str] = {}


def set_members(module: ModuleType, members: dict[str, object], present: bool) -> None:
    """In place, since an old step may have imported the module that a new one uses."""
    scope = vars(module)
    kept = tuple(name for name in scope["__all__"] if name not in members)
    for name in members:
        scope.pop(name, None)
    scope.update(members if present else {}, __all__=(*kept, *members) if present else kept)


def hide_folder() -> None:
    """A library then finds no place to write, and says so in the words that it used then."""
    if NOW.libraries:
        file_guards.install()
    for name in _TEMPORARY_FOLDER_VARIABLES:
        if name in os.environ:
            _environment[name] = os.environ.pop(name)
    if folder.path is not None and NOW.libraries and jail_stands():
        # Landlock refuses native code there. At the root, a read-only mount would answer first.
        _move_to(os.path.dirname(folder.path))
    _forget_temporary_folder()


def show_folder() -> None:
    os.environ.update(_environment)
    _environment.clear()
    if folder.path is not None:
        _move_to(folder.path)
    _forget_temporary_folder()


def _forget_temporary_folder() -> None:
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None


def _move_to(place: str) -> None:
    with contextlib.suppress(OSError), file_guards.suspended():
        os.chdir(place)
