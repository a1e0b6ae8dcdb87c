"""Dataclasses, pydantic models and named tuples: taken apart to cross, and put together again."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal

from legionpy._tools.callee import resolve
from legionpy._tools.masking import is_secret_name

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
