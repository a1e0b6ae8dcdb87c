"""Which modules a worker may import late, and how it finds them without listing site-packages."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder


class Importable:
    """A finder for the modules already loaded, and for the libraries with all that they require."""

    def __init__(self, loaded: Iterable[str], libraries: Iterable[str]) -> None:
        wanted = _third_party(libraries)
        self.distributions = _with_requirements(wanted) if wanted else {}
        names = wanted | _third_party(loaded) | {"tzdata"}  # for systems without time zones
        for distribution in self.distributions.values():
            names |= _top_level(distribution)
        self.specs = {name: spec for name in sorted(names) if (spec := _locate(name))}

    def install(self) -> None:
        """Makes a module that the jail hides look absent, as libraries expect of optional ones."""
        sys.path[:] = stdlib_path()
        sys.meta_path[:] = [f for f in sys.meta_path if not _is_editable_finder(f)]
        sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return self.specs.get(name)

    def find_distributions(self, context: "DistributionFinder.Context") -> Iterator["Distribution"]:
        """Many packages look up their own version as they are imported."""
        for project, distribution in self.distributions.items():
            if context.name is None or _canonical(context.name) == project:
                yield distribution


def stdlib_path() -> list[str]:
    extensions = (entry for entry in sys.path if os.path.basename(entry) == "lib-dynload")
    return [os.path.dirname(os.__file__), *extensions]


def _third_party(modules: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names


def _locate(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):  # made at run time, with no file
        return None


def _with_requirements(modules: set[str]) -> dict[str, "Distribution"]:
    from importlib import metadata  # slow, and most templates have no libraries

    pending = []
    for module in modules:
        if any(module in _top_level(d) for d in metadata.distributions(name=module)):
            pending.append(module)
        else:  # as scikit-learn provides sklearn; an editable install may list no modules
            providers = [d.name for d in metadata.distributions() if module in _top_level(d)]
            pending += providers or [module]
    found: dict[str, Distribution] = {}
    while pending:
        project = _canonical(pending.pop())
        if project not in found:
            for distribution in list(metadata.distributions(name=project))[:1]:
                found[project] = distribution
                pending += _required(distribution)
    return found


def _top_level(distribution: "Distribution") -> set[str]:
    record = distribution.read_text("RECORD") or ""
    names = set(re.findall(r"^(\w+)(?:/|\.py,|\.[\w.-]*so,)", record, re.MULTILINE))
    names.update((distribution.read_text("top_level.txt") or "").split())
    # Some wheels ship these by mistake, and the names would resolve to the user's own folders.
    names -= {"test", "tests", "doc", "docs", "examples", "scripts", "src"}
    return {name for name in names if name.isidentifier() and not name.startswith("__")}


def _required(distribution: "Distribution") -> list[str]:
    always = (line for line in distribution.requires or () if not re.search(r"\bextra\s*==", line))
    return [re.split(r"[^\w.-]", line, maxsplit=1)[0] for line in always]


def _canonical(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()


def _is_editable_finder(finder: object) -> bool:
    return getattr(finder, "__module__", "").startswith("__editable__")
