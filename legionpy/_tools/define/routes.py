"""Following a dotted path into a library or its client, and never out of it."""

import ast
import importlib
import inspect
import pkgutil
import sys
import typing
import warnings
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any, Literal

from legionpy._tools.define import records, syntax
from legionpy._tools.define.callee import innermost
from legionpy._tools.define.classes import can_be_offered, defined_attributes
from legionpy._tools.define.masking import is_secret_name
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.prose import words
from legionpy._tools.define.provenance import Home, is_library, is_shell_like, lends_methods

UNREAD: Any = object()  # a property's value. To run one is a call, which passes the gate.
_NOT_FOR_USERS = words("conftest migrations setup test tests")
_DATA = (str, bytes, int, float, list, tuple, set, frozenset, dict)


class Absent(LookupError):
    """Nothing is offered there. A message, if it has one, tells the model why."""


@dataclass(frozen=True)
class Place:
    path: str
    kind: Literal["module", "class", "function", "object", "value"]
    value: Any
    holders: tuple[Any, ...] = ()  # what the path goes through, from the tool's target on

    def child(self, name: str, kind: Any, value: Any) -> "Place":
        return Place(f"{self.path}.{name}".lstrip("."), kind, value, (*self.holders, self.value))


def step(place: Place, name: str, home: Home, named: Container[str] = ()) -> Place:
    """One name further. `named` has the paths that the tool's options go through."""
    holder, is_named = place.value, f"{place.path}.{name}".lstrip(".") in named
    is_version = name == "__version__" and place.kind == "module"
    if not (is_legal(name) or is_version) or place.kind in ("function", "value"):
        raise Absent
    if place.kind != "module":
        _require_inherited(holder if place.kind == "class" else type(holder), name, home)
    if place.kind == "object" and not is_named:
        defined = inspect.getattr_static(type(holder), name, None)
        if isinstance(defined, property) and "cache" not in type(defined).__name__.lower():
            return _value(place, name, UNREAD)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = getattr(holder, name)
    except (AttributeError, KeyError):
        return submodule(place, name)
    except Exception:  # reading it again, as a call, will say what went wrong
        return _value(place, name, UNREAD)
    return _classified(place, name, value, home, is_named)


def _require_inherited(cls: type, name: str, home: Home) -> None:
    base = next((base for base in cls.__mro__ if name in vars(base)), cls)
    if not (home.owns(base) or lends_methods(base)) or name == "mro":
        raise Absent


def _classified(place: Place, name: str, value: Any, home: Home, is_named: bool) -> Place:
    kind = type(value)  # isinstance() would wake a lazy proxy
    if issubclass(kind, ModuleType):
        inside = place.holders[0] if place.holders else place.value
        path = str(vars(value).get("__name__"))
        if not (isinstance(inside, ModuleType) and path.startswith(f"{inside.__name__}.")):
            raise _outside(f"the module {path}")
        if _NOT_FOR_USERS.intersection(path.split(".")[1:]):
            raise Absent
        return place.child(name, "module", value)
    if issubclass(kind, type):
        if not (home.owns(value) or _is_reexported(place, name, value)):
            raise _outside(f"a class of {value.__module__}")
        if not can_be_offered(value):
            raise Absent("It is only a type, for annotations. Pass a plain dict or object.")
        return place.child(name, "class", value)
    if is_routine(value, name):
        if not (is_inside(value, name, place.value, home) or _is_reexported(place, name, value)):
            raise _outside(f"a function of {getattr(innermost(value, name), '__module__', '?')}")
        return place.child(name, "function", value)
    if (
        kind.__module__ in ("typing", "__future__")
        or name == "TYPE_CHECKING"
        or typing.get_origin(value)
    ):
        raise Absent("It is only a type, for annotations.")
    if home.owns(kind) and records.kind_of(kind) == "handle" and not issubclass(kind, _DATA):
        if is_secret_name(name) and not is_named:
            raise _secret()
        return place.child(name, "object", value)
    return _value(place, name, value)


def _value(place: Place, name: str, value: Any) -> Place:
    if is_secret_name(name) and not (name.isupper() and type(value) in (int, bool)):
        raise _secret()
    return place.child(name, "value", value)


def _secret() -> Absent:
    return Absent("It is named like a credential, so it stays with the tool.")


def _outside(what: str) -> Absent:
    return Absent(f"It is {what}, which is no part of this tool.")


def _is_reexported(place: Place, name: str, value: Any) -> bool:
    """A package's own `__all__` makes another's function part of it, unless that is a shell's."""
    if place.path or place.kind != "module" or name not in vars(place.value).get("__all__", ()):
        return False
    return not is_shell_like(getattr(innermost(value, name), "__module__", None) or "")


def is_routine(value: Any, name: str) -> bool:
    """Whether it is a function, perhaps wrapped, as opposed to an object that can be called."""
    if not callable(value) or isinstance(value, type):
        return False
    if inspect.isroutine(value) or type(value).__name__ in (
        "partial",
        "ufunc",
        "cython_function_or_method",
    ):
        return True
    is_wrapper = inspect.getattr_static(value, "__wrapped__", None) is not None
    return is_wrapper and inspect.isroutine(innermost(value, name))


def is_inside(function: Any, name: str, holder: Any, home: Home) -> bool:
    """Whether a library's function is its own, or one that `holder` rightly inherits."""
    inner = innermost(function, name)
    bound_to = getattr(getattr(function, "func", function), "__self__", None)
    if isinstance(holder, ModuleType):
        return (
            home.owns(inner)
            or bound_to is holder
            or (bound_to is not None and home.owns(type(bound_to)) and inspect.isbuiltin(inner))
        )
    cls = holder if isinstance(holder, type) else type(holder)
    if bound_to is holder or bound_to is cls:
        return not is_shell_like(getattr(inner, "__module__", None) or "") or inspect.isbuiltin(
            inner
        )
    origin = getattr(inner, "__module__", None) or type(bound_to).__module__
    return is_library(origin) and (home.has_module(origin) or Home.of_class(cls).has_module(origin))


def submodule(place: Place, name: str) -> Place:
    is_package = place.kind == "module" and "__path__" in vars(place.value)
    if not is_package or not is_legal(name) or name in _NOT_FOR_USERS:
        raise Absent
    path = f"{place.value.__name__}.{name}"
    try:
        with warnings.catch_warnings(action="ignore"):
            return place.child(name, "module", _its_own(importlib.import_module(path), path))
    except Absent:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == path:
            raise Absent from None
        raise Absent(f"It failed to import: {type(error).__name__}: {error}"[:300]) from None


def _its_own(module: Any, path: str) -> ModuleType:
    """A package may put another's module under a name of its own."""
    name = str(getattr(module, "__name__", ""))
    if not isinstance(module, ModuleType) or name.partition(".")[0] != path.partition(".")[0]:
        raise _outside(f"the module {name}")
    return module


def submodule_names(module: ModuleType) -> list[str]:
    folders = tuple(vars(module).get("__path__") or ())
    return list((_listed if is_library(module.__name__) else _listed.__wrapped__)(folders))


@lru_cache(maxsize=256)
def _listed(folders: tuple[str, ...]) -> list[str]:
    found = (each.name for each in pkgutil.iter_modules(folders))
    return sorted(name for name in set(found) if is_legal(name) and name not in _NOT_FOR_USERS)


def names_at(place: Place) -> list[str]:
    """What may be there, without looking at any of it."""
    holder = place.value
    if place.kind == "module" and (exported := vars(holder).get("__all__")):
        names = [name for name in exported if isinstance(name, str)]
    else:
        names = []
        with suppress(Exception):
            names = list(dir(holder))
        if place.kind == "module" and "__getattr__" in vars(holder):
            names += _imported_for_type_checkers(holder)
        if place.kind != "module":
            names += defined_attributes(holder if place.kind == "class" else type(holder))
    return [name for name in dict.fromkeys(names) if is_legal(name)]


def _imported_for_type_checkers(module: ModuleType) -> list[str]:
    """A package that loads its members lazily tends to list them so."""
    source = syntax.module_source(module)
    nodes = syntax.statements(source.tree) if source else ()
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    root = module.__name__.partition(".")[0]
    own = (each for each in imports if each.level or f"{each.module}.".startswith(f"{root}."))
    return [alias.asname or alias.name for node in own for alias in node.names]


def route_to(thing: Any, root: ModuleType) -> str | None:
    """The shortest public path from a package to a class or a function that it defines."""
    name = getattr(thing, "__qualname__", "")
    for module in _around(str(getattr(thing, "__module__", "")), root):
        found = module
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            for part in name.split("."):
                found = getattr(found, part)
        if found is thing:
            path = f"{module.__name__}.{name}"[len(root.__name__) + 1 :]
            return path if all(map(is_legal, path.split("."))) else None
    return None


def _around(module_name: str, root: ModuleType) -> Iterator[ModuleType]:
    yield root
    if module_name.startswith(f"{root.__name__}."):
        path = root.__name__
        for part in module_name[len(path) + 1 :].split("."):
            if module := sys.modules.get(path := f"{path}.{part}"):
                yield module
