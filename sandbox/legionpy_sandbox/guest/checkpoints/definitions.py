"""Saves the functions and classes that no module holds, such as the snippets' own.

The code is what the policy compiled. A class is put together without running any of its hooks.
"""

import abc
import enum
import gc
import marshal
import sys
import typing
from collections.abc import Callable
from functools import partial
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType
from typing import Any

from legionpy_sandbox.guest.checkpoints.instances import is_slot
from legionpy_sandbox.guest.checkpoints.references import Recipe, Unsavable, real_module
from legionpy_sandbox.guest.language import compiler
from legionpy_sandbox.guest.language.importer import HOME
from legionpy_sandbox.guest.language.loading import Module, Package
from legionpy_sandbox.guest.language.ownership import MAIN, dict_of, is_class, name_of
from legionpy_sandbox.guest.language.scope import BUILTINS, NAMESPACE, SOURCES, remember_source

_METACLASSES = (type, abc.ABCMeta, enum.EnumType, type(typing.Protocol))
_NEEDED_AT_CREATION = ("__orig_bases__", "__doc__", "_is_protocol")
_FUNCTION_PARTS = ("__defaults__", "__kwdefaults__", "__annotations__", "__dict__")
_FUNCTION_PARTS += ("__type_params__",) * (sys.version_info >= (3, 12))  # type: ignore[assignment]
_FUNCTION_LABELS = ("__name__", "__qualname__", "__module__", "__doc__")
_NO_SHARING = 2  # the last version of marshal whose output doesn't depend on reference counts
_FOR_THE_GUARDS = StopIteration  # marshal can write it, and no source can make a constant of it

# What must wait until all of a checkpoint is loaded.
finishing_touches: list[Callable[[], object]] = []


def code(value: CodeType) -> Recipe:
    data = marshal.dumps(_swapped(value, compiler._GUARDS, _FOR_THE_GUARDS), _NO_SHARING)
    return _code, (MAGIC_NUMBER, data, SOURCES.get(value.co_filename))


def _swapped(value: Any, old: object, new: object) -> Any:
    if type(value) is CodeType:
        return value.replace(co_consts=tuple(_swapped(each, old, new) for each in value.co_consts))
    return new if value is old else value


def _code(magic: bytes, data: bytes, source: str | None) -> CodeType:
    if magic != MAGIC_NUMBER:
        raise ValueError("the code was compiled by another version of Python")
    loaded: CodeType = _swapped(marshal.loads(data), _FOR_THE_GUARDS, compiler._GUARDS)
    if source is not None:
        remember_source(loaded.co_filename, source)
    return loaded


def function(value: FunctionType) -> Recipe:
    scope, path = value.__globals__, value.__globals__.get("__name__")
    home: Any
    if scope is NAMESPACE:
        home = None
    elif HOME in scope:
        home = scope[HOME]
    elif type(path) is str and getattr(sys.modules.get(path), "__dict__", None) is scope:
        home = path, _version_of(path)
    elif scope.get("__builtins__") == {}:  # as namedtuple's `__new__` has
        home = scope
    else:
        raise Unsavable
    state = {name: getattr(value, name) for name in (*_FUNCTION_PARTS, *_FUNCTION_LABELS)}
    return _function, (value.__code__, home, value.__closure__), state, None, None, _set_each


def _version_of(path: str) -> str:
    """A library's inner function belongs with the rest of that library."""
    return str(vars(sys.modules[path.partition(".")[0]]).get("__version__"))


def _function(body: CodeType, home: Any, closure: tuple[CellType, ...] | None) -> FunctionType:
    if type(home) is tuple:
        path, version = home
        home = vars(real_module(path))
        if _version_of(path) != version:
            raise ValueError(f"{path} has changed")
    elif type(home) is Module:
        home = home.scope
    assert NAMESPACE["__builtins__"] is BUILTINS
    return FunctionType(body, NAMESPACE if home is None else home, None, None, closure)


def _set_each(target: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(target, name, MAIN if name == "__module__" and value == MAIN else value)


def loaded_module(value: Module) -> Recipe:
    state = value.package, value.path, value.children, value.variables()
    return Module, (value.name,), state, None, None, _fill_module


def _fill_module(module: Module, state: tuple[Any, ...]) -> None:
    module.package, module.path, module.children, variables = state
    module.scope.update(variables)
    vars(module.view)["__doc__"] = variables.get("__doc__")


def view_of(module: Module) -> object:
    return module.view


def package(value: Package) -> Recipe:
    return Package, (value.sources, value.main), dict(vars(value)), None, None, _set_each


def cell(value: CellType) -> Recipe:
    try:
        contents = value.cell_contents
    except ValueError:
        return _cell, ()
    if type(contents) is dict and "__static_attributes__" in contents:
        # A class's members, in which its annotations look names up since 3.14.
        for owner in gc.get_referrers(contents):
            if is_class(owner) and _members_of(owner) is contents:
                return _cell, (), (owner,), None, None, _hold_members
    return _cell, (), {"cell_contents": contents}, None, None, _set_each


def _members_of(cls: type) -> object:
    """The dict behind `vars(cls)`."""
    return gc.get_referents(dict_of(cls))[0]


def _hold_members(target: CellType, state: tuple[type]) -> None:
    target.cell_contents = _members_of(*state)


def _cell() -> CellType:
    return CellType()


def type_variable(value: Any) -> Recipe:
    names = ("bound", "covariant", "contravariant", "infer_variance", "default")
    options = {
        name: getattr(value, f"__{name}__") for name in names if hasattr(value, f"__{name}__")
    }
    return partial(typing.TypeVar, **options), (value.__name__, *value.__constraints__)


def own_class(cls: type) -> Recipe:
    kind = type(cls)
    if not any(kind is each for each in _METACLASSES):
        raise Unsavable
    if issubclass(kind, abc.ABCMeta) and vars(abc)["_get_dump"](cls)[0]:
        raise Unsavable  # it has registered subclasses
    members = dict(dict_of(cls))
    slots = {name: members.pop(name) for name in dict_of(cls) if is_slot(cls, name)}
    members = {name: members[name] for name in members if name not in ("_abc_impl", "__module__")}
    body = {name: members[name] for name in _NEEDED_AT_CREATION if name in members}
    if "__slots__" in members or slots.keys() - {"__dict__", "__weakref__"}:
        body["__slots__"] = tuple(slots)  # the attribute may have been changed since
    body["__qualname__"] = vars(type)["__qualname__"].__get__(cls)
    bases = vars(type)["__bases__"].__get__(cls)
    return _class, (kind, name_of(cls), bases, body), members, None, None, _fill_class


def _class(kind: Any, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
    create: Any = abc.ABCMeta.__new__ if issubclass(kind, abc.ABCMeta) else type.__new__
    return create(kind, name, bases, {**body, "__module__": MAIN})


def _fill_class(cls: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        if name == "__init_subclass__":  # it has already run for the subclasses that follow
            finishing_touches.append(lambda n=name, m=member: type.__setattr__(cls, n, m))  # type: ignore[misc]
        else:
            type.__setattr__(cls, name, member)
