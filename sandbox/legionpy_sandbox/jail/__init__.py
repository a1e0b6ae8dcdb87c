"""The kernel's wall around a worker: Landlock, seccomp, resource limits and no privileges."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable

from legionpy_sandbox.isolation import Isolation

WALL_FAILED = 77  # the exit status of a worker whose promised memory cap didn't go up

_WITHOUT = {
    "landlock": "Code that gets past the language policy could read your files",
    "seccomp": "Code that gets past the language policy could use the network or start processes",
    "memory_limit": "Memory is not capped",
}

if sys.platform == "linux":
    from legionpy_sandbox.jail import landlock, limits, mounts, seccomp
    from legionpy_sandbox.jail.imports import Importable
    from legionpy_sandbox.jail.readable import View


class Jail:
    """Prepared once, after the libraries are loaded, and entered by each forked worker."""

    def __init__(self, loaded: Iterable[str], libraries: Iterable[str]) -> None:
        """The standard library stays importable, with `loaded` and what `libraries` need."""
        self._down: dict[str, str] = {}
        if sys.platform != "linux":
            names = {"landlock": "Landlock", "seccomp": "seccomp", "memory_limit": "the cap"}
            self._down = {wall: f"{name} needs Linux" for wall, name in names.items()}
            return
        self._ruleset = self._address_space = -1
        importable = Importable(loaded, libraries)
        view = View(importable)
        importable.install()
        limits.volunteer_for_oom_killer()
        self._attempt("seccomp", seccomp.prepare)
        try:
            self._ruleset = landlock.ruleset(view.readable, view.listable)
        except OSError as error:
            self._down["landlock"] = _because(error)
        with contextlib.suppress(OSError):
            mounts.show_only(view.visible)
        try:
            self._address_space = limits.address_space()
        except OSError as error:
            self._down["memory_limit"] = _because(error)

    def enter(self) -> Isolation:
        """Raises the walls around this process, which must have one thread, for good."""
        if sys.platform == "linux":
            limits.lower_fixed_limits()
            limits.hide_from_peers()
            # With CAP_SYS_RESOURCE the cap could be raised again.
            self._attempt("memory_limit", limits.drop_capabilities)
            self._attempt("landlock", lambda: landlock.restrict(self._ruleset))
            self._attempt("seccomp", seccomp.install)
        down = self._down
        return Isolation(
            process=True,
            policy=True,
            landlock="landlock" not in down,
            seccomp="seccomp" not in down,
            memory_limit="memory_limit" not in down,
            missing=tuple(f"{_WITHOUT[wall]}: {down[wall]}." for wall in _WITHOUT if wall in down),
        )

    def confine(self, memory_mb: int) -> None:
        """Caps memory at `memory_mb` above what the template had."""
        if "memory_limit" not in self._down:
            try:
                limits.cap_memory(self._address_space + (memory_mb << 20))
            except BaseException:
                os._exit(WALL_FAILED)

    def _attempt(self, wall: str, action: Callable[[], None]) -> None:
        if wall not in self._down:
            try:
                action()
            except OSError as error:
                self._down[wall] = _because(error)


def _because(error: OSError) -> str:
    return error.strerror or str(error)
