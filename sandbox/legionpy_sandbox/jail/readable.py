"""Works out which files a worker needs: Python itself, and the modules that it may import.

No entry of sys.path is granted whole, since any of them may hold the user's project and secrets.
"""

import functools
import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec

from legionpy_sandbox.jail.imports import Importable, stdlib_path

_SYSTEM_DATA = (
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/usr/share/zoneinfo",
    "/usr/lib/zoneinfo",
    "/usr/share/lib/zoneinfo",
    "/etc/zoneinfo",
    f"{sys.base_prefix}/share/zoneinfo",
)
_FONTS = ("/usr/share/fonts", "/usr/local/share/fonts")
_LIBRARY_FOLDERS = ("/lib", "/usr/lib", "/usr/lib64", "/usr/local/lib", f"{sys.base_prefix}/lib")
# sitecustomize.py is the site's own, and on Debian a link into /etc.
_NOT_STDLIB = ("site-packages", "dist-packages", "sitecustomize.py")


class View:
    """What a worker gets of the file system. A folder stands for all that is beneath it."""

    def __init__(self, importable: Importable, mounts: tuple[str, ...] = ()) -> None:
        self.readable: list[str] = []
        self.listable: list[str] = []
        # Shared libraries link to each other through /etc/alternatives.
        self.visible: list[str] = [os.devnull, "/etc/alternatives"]
        self._entries = functools.cache(_entries)
        self._grant(*_SYSTEM_DATA, *mounts)
        self._grant_shared_libraries()
        for folder in stdlib_path():
            self._grant_folder(folder, but=_NOT_STDLIB.__contains__)
        for name, spec in importable.specs.items():
            self._grant_module(name, spec)
        for distribution in importable.distributions.values():
            if folder := str(getattr(distribution, "_path", "")):
                self._grant(folder)
        if importable.specs.keys() & {"matplotlib", "PIL"}:
            self._grant(*_FONTS)

    def _grant(self, *paths: str) -> None:
        self.readable += paths
        self.visible += paths

    def _grant_folder(self, folder: str, *, but: Callable[[str], bool]) -> None:
        """Landlock has no exceptions, so a folder that needs one is granted entry by entry."""
        if any(map(but, self._entries(folder))):
            self.visible.append(folder)
            self.listable.append(folder)
            paths = (f"{folder}/{name}" for name in self._entries(folder) if not but(name))
            # A rule for a link would grant its target, wherever that is.
            self.readable += [path for path in paths if not os.path.islink(path)]
        else:
            self._grant(folder)

    def _grant_shared_libraries(self) -> None:
        """What the loader may need for an extension module that is imported late."""
        triplet = f"{os.uname().machine}-linux-gnu"
        self._grant(f"/lib/{triplet}", f"/usr/lib/{triplet}")
        for folder in _LIBRARY_FOLDERS:  # not whole: they may hold site-packages
            names = [n for n in self._entries(folder) if re.search(r"\.so(\.\d+)*$", n)]
            self.readable += [f"{folder}/{name}" for name in names]
            self.visible += [folder] if names else []

    def _grant_module(self, name: str, spec: ModuleSpec) -> None:
        folders = list(spec.submodule_search_locations or ())
        for folder in folders:
            # A package under development may have its .env or .git inside it.
            self._grant_folder(folder, but=lambda n: n.startswith(".") and n != ".libs")
            # Wheels keep shared libraries in <project>.libs, and Pillow isn't named PIL.
            site = os.path.dirname(folder)
            self._grant(*(f"{site}/{n}" for n in self._entries(site) if re.match(r"\w+\.libs$", n)))
        if spec.origin and spec.has_location:
            target = os.path.dirname(os.path.realpath(spec.origin))
            if not folders:
                self._grant(spec.origin)
            elif os.path.islink(spec.origin) and os.path.basename(target) == name:
                self._grant(target)  # installed as a tree of links into a cache


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
