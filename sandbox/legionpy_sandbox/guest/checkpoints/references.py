"""What every worker has already, and a checkpoint therefore only names."""

import datetime
import importlib
import re
import sys
from decimal import Decimal
from fractions import Fraction
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from legionpy_sandbox.guest.language.importer import IMPORTER, NEEDS_THE_JAIL
from legionpy_sandbox.guest.language.ownership import dict_of, is_class
from legionpy_sandbox.guest.language.situation import jail_stands

Recipe = tuple[Any, ...]

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_NOT_SINGLETONS = ATOMS | {tuple, frozenset, FunctionType, BuiltinFunctionType, ModuleType}

# A module may hold one by chance, under a name that its next version drops or uses otherwise.
_VALUES = (datetime.date, datetime.time, datetime.timedelta, datetime.timezone, re.Pattern, range)
_VALUES += (Decimal, Fraction, slice)  # type: ignore[assignment]
# A snippet can put an object of its own there, and would get the worker's in its place.
_REDIRECTABLE = frozenset({("sys", "stdout"), ("sys", "stderr")})

_singletons: dict[int, tuple[str, str]] = {}
_scanned: set[str] = set()
_module_count = [0]


class Unsavable(Exception):
    """Only a replay can bring this value back."""


def note_singletons() -> None:
    """Finds the objects that modules hold, such as sentinels and the generator behind `random`."""
    if len(sys.modules) == _module_count[0]:
        return
    _module_count[0] = len(sys.modules)
    values = (*_VALUES, *classes("numpy", "dtype", "generic"))
    for path in sorted(sys.modules.keys() - _scanned - {"__main__"}):
        _scanned.add(path)
        if issubclass(type(module := sys.modules[path]), ModuleType):
            for name, value in list(vars(module).items()):
                if type(value) in _NOT_SINGLETONS or issubclass(type(value), (type, *values)):
                    continue
                known = _singletons.setdefault(id(value), place := (path, name))
                if known is not place:
                    _singletons[id(value)] = min(known, place, key=_obscurity)


def _obscurity(place: tuple[str, str]) -> tuple[bool, int]:
    """A short public name is the likeliest to outlast an upgrade."""
    return "._" in ".{}.{}".format(*place), place[0].count(".")


def classes(path: str, *names: str) -> tuple[type, ...]:
    """None, if that module hasn't been imported."""
    library = sys.modules.get(path)
    return tuple(getattr(library, name) for name in names) if library else ()


def singleton(value: object) -> Recipe | None:
    place = _singletons.get(id(value))
    return (real_member, place) if place and is_named(value, *place) else None


def is_named(value: object, path: object, name: object) -> bool:
    """Whether this very object is at that place. Nothing is asked of the objects on the way."""
    if type(path) is not str or type(name) is not str or path == "__main__":
        return False
    if (path, name.partition(".")[0]) in _REDIRECTABLE:
        return False
    found: Any = sys.modules.get(path)
    for part in name.split("."):
        if not (is_class(found) or issubclass(type(found), ModuleType)):
            return False
        found = (dict_of(found) if is_class(found) else vars(found)).get(part)
    return found is value


def definition(value: Any, name: object = None) -> Recipe | None:
    """A function or class of a module, under whatever name that has it."""
    path, name = getattr(value, "__module__", None), name or getattr(value, "__qualname__", None)
    if is_named(value, path, name):
        return real_member, (path, name)
    module = sys.modules.get(path) if type(path) is str and path != "__main__" else None
    if module and is_named(value, path, key := _key_of(value, module)):
        return real_member, (path, key)
    for path, module in (*IMPORTER.standard.items(), *IMPORTER._built.items()):
        if key := _key_of(value, module):
            return offered_member, (path, key)
    return None


def _key_of(value: object, module: ModuleType) -> str | None:
    return next((key for key, member in vars(module).items() if member is value), None)


def module(value: ModuleType) -> Recipe:
    """A real module is named only if it is the real one, and a stand-in comes back as one."""
    path = vars(value).get("__name__")
    if type(path) is not str or path == "__main__":
        raise Unsavable
    if sys.modules.get(path) is value:
        return real_module, (path,)
    known = (IMPORTER.standard.get(path), IMPORTER._built.get(path), IMPORTER._made.get(path))
    lookup = vars(value).get("__getattr__")
    is_a_view = type(lookup) is FunctionType and lookup.__globals__ is _IMPORTERS_GLOBALS
    if is_a_view or any(each is value for each in known):
        return offered_module, (path,)
    raise Unsavable


_IMPORTERS_GLOBALS = type(IMPORTER).find.__globals__


def real_module(path: str) -> ModuleType:
    root = path.partition(".")[0].lstrip("_")
    if root in NEEDS_THE_JAIL and not (jail_stands() or IMPORTER.allows(root)):
        raise ImportError(f"{path} needs the jail")
    return importlib.import_module(path)


def real_member(path: str, name: str) -> Any:
    found: Any = real_module(path)
    for part in name.split("."):
        found = dict_of(found)[part] if is_class(found) else getattr(found, part)
    return found


def offered_module(path: str) -> object:
    if (found := IMPORTER.find(path)) is None:
        raise ImportError(f"{path} is not on offer")
    return found


def offered_member(path: str, name: str) -> Any:
    return vars(offered_module(path))[name]
