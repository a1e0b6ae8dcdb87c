"""Works out which files a worker needs: Python itself, and named modules with their dependencies.

No entry of sys.path is granted whole, since any of them may hold the user's project and secrets.
"""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_STDLIB = os.path.dirname(os.__file__)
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


@dataclass
class View:
    readable: list[str] = field(default_factory=list)  # files, and folders with all beneath them
    listable: list[str] = field(default_factory=list)  # folders where only the names may be read
    specs: dict[str, ModuleSpec] = field(default_factory=dict)

    def grant_folder(self, folder: str, *, but: Iterable[str]) -> None:
        """Landlock has no exceptions, so a folder that needs one is granted entry by entry."""
        withheld = set(but)
        if withheld:
            self.listable.append(folder)
            self.readable += [f"{folder}/{n}" for n in _entries(folder) if n not in withheld]
        else:
            self.readable.append(folder)


def survey(modules: Iterable[str]) -> View:
    view = View([*_SYSTEM_DATA, *_shared_libraries()])
    for folder in _stdlib_path():
        # sitecustomize.py is the site's own, and on Debian a link into /etc.
        view.grant_folder(folder, but=filter(_is_site, _entries(folder)))
    names = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    for name in sorted(names | {"tzdata"}):  # zoneinfo's source where the system has no zones
        _grant_module(view, name)
    if "matplotlib" in names:
        view.readable += _FONTS
    return view


def with_dependencies(libraries: Iterable[str]) -> set[str]:
    """The top-level modules of these libraries' distributions, and of all that those require."""
    names = {name.partition(".")[0] for name in libraries} - sys.stdlib_module_names
    if not names:
        return names
    from importlib import metadata  # slow, and most templates have no libraries

    pending: list[str] = []
    for name in names:
        namesakes = metadata.distributions(name=name)
        if any(name in _top_level(distribution) for distribution in namesakes):
            pending.append(name)
        else:
            pending += [d.name for d in metadata.distributions() if name in _top_level(d)] or [name]
    seen: set[str] = set()
    while pending:
        project = pending.pop()
        if project not in seen:
            seen.add(project)
            for distribution in metadata.distributions(name=project):
                names |= _top_level(distribution)
                pending += _required(distribution)
    return names


def narrow_imports(view: View) -> None:
    """Makes a module that the jail hides look absent, as libraries expect of an optional one."""
    sys.path[:] = _stdlib_path()
    sys.path_importer_cache.clear()
    sys.meta_path[:] = [f for f in sys.meta_path if not _is_editable_finder(f)]
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, _KnownModules(view.specs))


class _KnownModules:
    """Finds the granted modules without listing the folders that they lie in."""

    def __init__(self, specs: dict[str, ModuleSpec]) -> None:
        self._specs = specs

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return self._specs.get(name)


def _grant_module(view: View, name: str) -> None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # made at run time, with no file
        return
    if spec is None:
        return
    view.specs[name] = spec
    folders = list(spec.submodule_search_locations or ())
    for folder in folders:
        # A package under development may have its .env or .git inside it.
        view.grant_folder(folder, but=filter(_is_private, _entries(folder)))
        view.readable += _vendored_libraries(os.path.dirname(folder), name)
    if spec.origin and spec.has_location:
        if not folders:
            view.readable.append(spec.origin)
        elif os.path.islink(spec.origin):  # installed as a tree of links into a cache
            target = os.path.dirname(os.path.realpath(spec.origin))
            if os.path.basename(target) == name:
                view.readable.append(target)


def _vendored_libraries(site: str, name: str) -> list[str]:
    """Wheels keep their shared libraries in <project>.libs, and Pillow isn't named PIL."""
    if not _is_site(os.path.basename(site)):
        return [f"{site}/{name}.libs"]
    return [f"{site}/{entry}" for entry in _entries(site) if entry.endswith(".libs")]


def _shared_libraries() -> Iterator[str]:
    """What the loader may need for an extension module that is imported late."""
    triplet = f"{os.uname().machine}-linux-gnu"
    yield from (f"/lib/{triplet}", f"/usr/lib/{triplet}")
    # These hold site-packages too on some systems.
    for folder in {"/lib", "/usr/lib", "/usr/lib64", "/usr/local/lib", f"{sys.base_prefix}/lib"}:
        yield from (f"{folder}/{n}" for n in _entries(folder) if re.search(r"\.so(\.\d+)*$", n))


def _stdlib_path() -> list[str]:
    return [_STDLIB, *(entry for entry in sys.path if os.path.basename(entry) == "lib-dynload")]


def _top_level(distribution: "Distribution") -> set[str]:
    record = distribution.read_text("RECORD") or ""
    names = set(re.findall(r"^(\w+)(?:/|\.py,|\.[\w.-]*so,)", record, re.MULTILINE))
    names.update((distribution.read_text("top_level.txt") or "").split())
    return {name for name in names if name.isidentifier() and not name.startswith("__")}


def _required(distribution: "Distribution") -> list[str]:
    always = (line for line in distribution.requires or () if not re.search(r"\bextra\s*==", line))
    return [re.split(r"[^\w.-]", line, maxsplit=1)[0] for line in always]


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_site(name: str) -> bool:
    return name in ("site-packages", "dist-packages", "sitecustomize.py")


def _is_private(name: str) -> bool:
    return name.startswith(".") and name != ".libs"


def _is_editable_finder(finder: object) -> bool:
    return getattr(finder, "__module__", "").startswith("__editable__")
