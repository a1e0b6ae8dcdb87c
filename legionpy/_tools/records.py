"""Dataclasses, pydantic models and named tuples: taken apart to cross, and put together again."""

import ast
import copy
import dataclasses
import inspect
import os
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal

from legionpy._tools import syntax
from legionpy._tools.callee import resolve
from legionpy._tools.masking import holds_secret, is_secret_name

ClassKind = Literal["record", "handle", "enum", "exception"]


def kind_of(cls: type) -> ClassKind:
    if issubclass(cls, Enum):
        return "enum"
    if issubclass(cls, BaseException):
        return "exception"
    is_record = dataclasses.is_dataclass(cls) or is_model(cls) or is_named_tuple(cls)
    return "record" if is_record else "handle"


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")  # if it isn't loaded, nothing derives from it
    return issubclass(cls, getattr(pydantic, "BaseModel", ()))


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def runs_own_code(cls: type) -> bool:
    """Whether making a record does more than store its fields."""
    methods = (
        vars(base).get(name)
        for base in cls.__mro__
        if not base.__module__.startswith("pydantic")
        for name in ("__init__", "__post_init__", "model_post_init")
    )
    # dataclasses compiles the __init__ that it generates from a string.
    return any(inspect.isfunction(m) and m.__code__.co_filename != "<string>" for m in methods)


def has_private_defaults(cls: Any) -> bool:
    """Whether a record made with no arguments would hold a credential or the environment."""
    if any(base.__name__ == "BaseSettings" for base in cls.__mro__):
        return True
    if is_named_tuple(cls):
        return any(_is_private(cls, name, item) for name, item in cls._field_defaults.items())
    fields = cls.model_fields if is_model(cls) else cls.__dataclass_fields__
    return any(
        _is_private(cls, name, fields[name].default)
        or _makes_private(name, fields[name].default_factory)
        for name in field_names(cls)[0]
    )


def _is_private(cls: type, name: str, default: object) -> bool:
    if holds_secret(name, default):
        return True
    if not (isinstance(default, str) and default and default in os.environ.values()):
        return False
    place = syntax.locate(cls)  # a literal may be in the environment by chance
    return place is None or repr(default) not in ast.unparse(place[1])


def _makes_private(name: str, factory: object) -> bool:
    used = getattr(getattr(factory, "__code__", None), "co_names", None)
    return used is not None and (is_secret_name(name) or bool({"environ", "getenv"} & {*used}))


@lru_cache(maxsize=1024)
def field_names(cls: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The fields that cross, and those that their class keeps to itself."""
    if is_named_tuple(cls):
        return tuple(cls._fields), ()
    if is_model(cls):
        fields = {
            name: bool(field.exclude) or (not field.repr and is_secret_name(name))
            for name, field in cls.model_fields.items()
        }
    else:
        fields = {
            field.name: field.name.startswith("_")
            or (not field.repr and is_secret_name(field.name))
            for field in dataclasses.fields(cls)
        }
    shown = tuple(name for name, is_withheld in fields.items() if not is_withheld)
    return shown, tuple(name for name in fields if name not in shown)


@lru_cache(maxsize=1024)
def field_hints(cls: type) -> dict[str, Any]:
    hints = {}
    for base in reversed(cls.__mro__):
        scope = {**getattr(sys.modules.get(base.__module__), "__dict__", {}), base.__name__: base}
        if not base.__module__.startswith("pydantic"):
            hints.update({name: resolve(each, scope) for name, each in annotations(base).items()})
    return hints


def annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    written = vars(cls).get("__annotations__")
    return written if isinstance(written, dict) else {}


def rebuild(cls: Any, fields: dict[str, Any], withheld: dict[str, Any]) -> Any:
    """An instance with these fields, checked against their types. Raises if they don't fit.

    A dataclass's `__init__` isn't run: it ran when the record was made, and may have effects.
    """
    if is_model(cls):
        given = {name: fields[name] for name in fields if name not in cls.model_computed_fields}
        given.update(withheld)
        root = given["root"] if cls.__pydantic_root_model__ else given
        return cls.model_validate(root, by_name=True, by_alias=False)
    shown, hidden = field_names(cls)
    checks = _field_checks(cls)
    values = {
        name: None if fields[name] is None else checks[name](fields[name])
        for name in shown
        if name not in withheld
    }
    values.update(withheld)
    if is_named_tuple(cls):
        return tuple.__new__(cls, [values[name] for name in shown])
    instance = object.__new__(cls)
    for field in dataclasses.fields(cls):
        is_lost = field.name in hidden and field.name not in values
        object.__setattr__(instance, field.name, _default(field) if is_lost else values[field.name])
    check = getattr(cls, "__post_init__", None)
    if cls.__dataclass_params__.frozen and check and check.__code__.co_argcount == 1:
        check(copy.copy(instance))  # nothing else could have made one that breaks its rules
    return instance


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise ValueError(f"{field.name} is missing")
    return field.default


@lru_cache(maxsize=1024)
def _field_checks(cls: type) -> dict[str, Callable[[Any], Any]]:
    from legionpy._tools.validation import checker

    hints = field_hints(cls)
    return {name: checker(hints.get(name, Any)) for name in field_names(cls)[0]}
