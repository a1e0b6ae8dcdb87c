"""What the policy's run-time checks depend on: the step's rules, the libraries, and who calls."""

import functools
import gc
import os
import socket
import sys
from _thread import get_ident
from types import FrameType

from legionpy_sandbox.guest.language.ownership import SNIPPET_FILES

_traceback_of = vars(BaseException)["__traceback__"].__get__


class _Situation:
    def __init__(self) -> None:
        # A stored step replays under the rules that it ran under. The first had no files, only the
        # modules that compute, and no way into a library's objects.
        self.has_first_rules = False
        self.libraries: frozenset[str] = frozenset()  # the top-level names of those allowed
        self._collecting_thread: int | None = None

    @property
    def is_collecting(self) -> bool:
        """Whether this code is a finaliser that the garbage collector has called."""
        return self._collecting_thread == get_ident()

    def watch_collector(self) -> None:
        def note(phase: str, _: object) -> None:
            self._collecting_thread = get_ident() if phase == "start" else None

        gc.callbacks.append(note)


NOW = _Situation()


def is_library_module(name: object) -> bool:
    """Whether this is an allowed library, or a package that one brought along."""
    if type(name) is not str or not NOW.libraries:
        return False
    root = name.partition(".")[0]
    if root in sys.stdlib_module_names:
        return root in NOW.libraries
    return root not in ("legionpy_sandbox", "__main__")


def is_snippet(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(SNIPPET_FILES)


def is_library_at_work() -> bool:
    """Whether the standard code now running was called by a library, and not by a snippet."""
    if not NOW.libraries or NOW.is_collecting:  # a finaliser runs on top of anybody's frames
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_snippet(frame):
        if is_library_module(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def was_raised_by_a_library(error: BaseException) -> bool:
    """Goes by the innermost frame that is a snippet's, a library's or the worker's own."""
    by_library = False
    entry = _traceback_of(error) if NOW.libraries else None
    while entry is not None:
        module = entry.tb_frame.f_globals.get("__name__")
        if is_snippet(entry.tb_frame) or f"{module}".startswith("legionpy_sandbox."):
            by_library = False
        elif is_library_module(module):
            by_library = True
        entry = entry.tb_next
    return by_library


@functools.cache
def jail_stands() -> bool:
    """Asks the kernel: Landlock refuses to list the root, and seccomp to make a socket.

    The first call must come before the policy guards files, or the policy would answer.
    """
    for attempt in (lambda: os.listdir("/"), lambda: socket.socket().close()):
        try:
            attempt()
        except PermissionError:
            continue
        except OSError:
            pass
        return False
    return sys.platform == "linux"
