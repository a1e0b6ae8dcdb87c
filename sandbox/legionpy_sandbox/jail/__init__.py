"""The kernel's wall around a worker: Landlock, seccomp, resource limits and no privileges."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from legionpy_sandbox.isolation import Isolation

WALL_FAILED = 77  # the exit status of a worker whose promised memory cap didn't go up

_WITHOUT = {
    "landlock": "Code that gets past the language policy could read your files",
    "seccomp": "Code that gets past the language policy could use the network or start processes",
    "memory_limit": "Memory is not capped",
}
_FOR_FILES = {
    "writing": "Snippets can read files but write none",
    "quota": "A step could write more than disk_mb before it ends",
}

if sys.platform == "linux":
    from legionpy_sandbox.jail import landlock, limits, mounts, seccomp
    from legionpy_sandbox.jail.imports import Importable
    from legionpy_sandbox.jail.readable import View


class Disk(NamedTuple):
    """What the workers of one jail get of the disk."""

    root: str  # holds their folders
    megabytes: int  # for each of them
    mounts: tuple[str, ...]
    no_warden: str = ""  # why there can be none


class Jail:
    """Prepared once, after the libraries are loaded, and entered by each forked worker."""

    def __init__(
        self,
        loaded: Iterable[str],
        libraries: Iterable[str],
        disk: Disk | None = None,
        finish_loading: Callable[[], None] = lambda: None,
    ) -> None:
        """The standard library stays importable, with `loaded` and what `libraries` need.

        `finish_loading` is called once nothing else is, so what it imports widens nothing.
        """
        self._down: dict[str, str] = {}
        self._disk = disk
        self._address_space: int | None = None
        self.can_write = bool(disk and disk.megabytes)
        if sys.platform != "linux":
            names = {"landlock": "Landlock", "seccomp": "seccomp", "memory_limit": "the cap"}
            self._down = {wall: f"{name} needs Linux" for wall, name in names.items()}
            if self.can_write:
                self._down["quota"] = "the quota needs Linux"
            finish_loading()
            return
        self._ruleset = -1
        importable = Importable(loaded, libraries)
        view = View(importable, disk.mounts if disk else ())
        roots = [disk.root] if disk else []
        importable.install()
        finish_loading()
        limits.volunteer_for_oom_killer()
        limits.keep_memory_out_of_dumps()
        self._attempt("seccomp", lambda: seccomp.prepare(self._access()))
        try:
            self._ruleset = landlock.ruleset(view.readable, view.listable, roots)
        except OSError as error:
            self._down["landlock"] = _because(error)
        if disk:
            granted = map(os.path.realpath, (*view.readable, *view.listable))
            self._elsewhere = landlock.around(disk.root, granted)
        self._attempt("memory_limit", limits.require_no_reserve)  # while there is still a /proc
        with contextlib.suppress(OSError):
            mounts.show_only([*view.visible, *roots])
        try:
            self._address_space = limits.address_space()
        except OSError as error:
            self._down["memory_limit"] = _because(error)

    def enter(
        self, folder: str | None = None, report: Callable[[int | None], None] = lambda _: None
    ) -> Isolation:
        """Raises the walls around this process, which must have one thread, for good.

        `folder` is this worker's own, in the disk's root. `report` is called once, while it can
        still send on TO_STEWARD, and with the descriptor for a `Warden` if there is to be one.
        """
        if sys.platform == "linux":
            megabytes = self._disk.megabytes if self._disk else 0
            limits.lower_fixed_limits(file_bytes=megabytes << 20)
            try:
                limits.drop_capabilities()
            except OSError as error:  # with CAP_SYS_RESOURCE the cap could be raised again
                self._down.setdefault("memory_limit", _because(error))
            if folder:
                self._attempt("landlock", lambda: self._narrow_to(folder))
            self._attempt("landlock", lambda: landlock.restrict(self._ruleset))
            if self.can_write and (listener := self._filter_with_writing()) is not None:
                report(listener)
                os.close(listener)
            else:
                report(None)
                self._filter_without_writing()
        down = self._down
        return Isolation(
            process=True,
            policy=True,
            landlock="landlock" not in down,
            seccomp="seccomp" not in down,
            memory_limit="memory_limit" not in down,
            missing=self._missing(),
        )

    def _missing(self) -> tuple[str, ...]:
        """One entry for each missing wall. What follows for the folder goes with the first."""
        down = self._down
        walls = [f"{words}: {down[wall]}." for wall, words in _WITHOUT.items() if wall in down]
        notes = [f"{words}: {down[part]}." for part, words in _FOR_FILES.items() if part in down]
        return tuple(filter(None, (" ".join([*walls[:1], *notes]), *walls[1:])))

    def _access(self) -> "seccomp.Access":
        return "writing" if self.can_write else "reading" if self._disk else "nothing"

    def _narrow_to(self, folder: str) -> None:
        reading, writing = ([], [folder]) if self.can_write else ([folder], [])
        landlock.restrict(landlock.ruleset([*self._elsewhere, *reading], [], writing))

    def _filter_with_writing(self) -> int | None:
        """Only if writing can be both confined and counted. Else it notes why not."""
        if "landlock" in self._down:
            self._down["writing"] = "only Landlock could keep it inside the folder"
        elif self._disk and self._disk.no_warden:
            self._down["writing"] = self._disk.no_warden
        else:
            try:
                limits.require_few_descriptors()
                return seccomp.install("writing")
            except OSError as error:
                self._down["writing"] = f"the quota can't be kept, since {_because(error)}"
        return None

    def _filter_without_writing(self) -> None:
        limits.hide_from_peers()  # not otherwise: a warden has to see which files are open
        was_to_write, self.can_write = self.can_write, False
        self._attempt("seccomp", lambda: seccomp.install(self._access()))
        if was_to_write and "seccomp" in self._down:  # then nothing refuses it after all
            del self._down["writing"]
            self._down["quota"] = "the quota needs seccomp"
            self.can_write = True

    def confine(self, memory_mb: int) -> None:
        """Caps memory at `memory_mb` above what the template had, as far as that can be done."""
        if self._address_space is not None:
            try:
                limits.cap_memory(self._address_space + (memory_mb << 20))
            except BaseException:
                if "memory_limit" not in self._down:
                    os._exit(WALL_FAILED)

    def _attempt(self, wall: str, action: Callable[[], object]) -> None:
        if wall not in self._down:
            try:
                action()
            except OSError as error:
                self._down[wall] = _because(error)


def _because(error: OSError) -> str:
    return error.strerror or str(error)
