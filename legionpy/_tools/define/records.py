"""Dataclasses, pydantic models and named tuples, as classes: their fields and their types."""

import ast
import dataclasses
import inspect
import os
import sys
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

from legionpy._tools.define import syntax
from legionpy._tools.define.callee import resolve
from legionpy._tools.define.masking import holds_secret, is_secret_name
from legionpy_sandbox import wire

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
    written = (m for m in methods if inspect.isfunction(m) and m.__code__.co_filename != "<string>")
    return any(not method.__module__.startswith("pydantic") for method in written)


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
    return {name: _unmapped(hint) for name, hint in hints.items()}


def _unmapped(hint: Any) -> Any:
    """SQLAlchemy's `Mapped[str]` is a `str` on an instance."""
    origin = get_origin(hint)
    is_mapped = isinstance(origin, type) and any(b.__name__ == "Mapped" for b in origin.__mro__)
    return get_args(hint)[0] if is_mapped else hint


def annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    written = vars(cls).get("__annotations__")
    return written if isinstance(written, dict) else {}


def is_frozen(cls: Any) -> bool:
    if is_model(cls):
        return bool(cls.model_config.get("frozen"))
    return not dataclasses.is_dataclass(cls) or cls.__dataclass_params__.frozen  # type: ignore[union-attr]


def enum_value(member: Any) -> Any:
    """A member's value, or its name where the value isn't plain data or is a credential."""
    try:
        wire.encode(member.value)
    except wire.WireError:
        return member.name
    return member.name if holds_secret(member.name or "", member.value) else member.value
