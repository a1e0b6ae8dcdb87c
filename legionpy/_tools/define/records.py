"""The classes whose instances cross as data: their fields, and the types of those."""

import ast
import dataclasses
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_origin

from legionpy._tools.define import orms, syntax
from legionpy._tools.define.callee import resolve
from legionpy._tools.define.masking import holds_secret, is_secret_name
from legionpy._tools.define.prose import words
from legionpy._tools.define.provenance import is_library
from legionpy_sandbox import wire

ClassKind = Literal["record", "handle", "enum", "exception"]
_DATA_MODULES = words("builtins collections datetime decimal pathlib types typing uuid")


def _kind_of(cls: type) -> ClassKind:
    if issubclass(cls, Enum):
        return "enum"
    if issubclass(cls, BaseException):
        return "exception"
    is_record = dataclasses.is_dataclass(cls) or is_model(cls) or is_named_tuple(cls)
    is_record = is_record or cls is SimpleNamespace or orms.is_row_class(cls) or _is_attrs_data(cls)
    return "record" if is_record else "handle"


kind_of: Callable[[type], ClassKind] = lru_cache(maxsize=4096)(_kind_of)


def _is_attrs_data(cls: Any) -> bool:
    """attrs also makes services, such as most of those in libraries, and those hold objects."""
    if not hasattr(cls, "__attrs_attrs__") or is_library(cls.__module__):
        return False
    hints = field_hints(cls)
    held = (each for name in field_names(cls)[0] for each in classes_in(hints.get(name)))
    return all(
        each.__module__.partition(".")[0] in _DATA_MODULES
        or hasattr(each, "__attrs_attrs__")
        or kind_of(each) != "handle"
        for each in held
    )


def is_plain_type(cls: type) -> bool:
    """Whether validating a value as one of these runs none of the user's code."""
    if kind_of(cls) == "record":
        decorators = getattr(cls, "__pydantic_decorators__", None)
        groups = ("validators", "field_validators", "root_validators", "model_validators")
        has_validators = any(getattr(decorators, group, None) for group in groups)
        notes = (getattr(hint, "__metadata__", ()) for hint in field_hints(cls).values())
        has_validators = has_validators or any(hasattr(n, "func") for each in notes for n in each)
        return not (has_validators or runs_own_code(cls))
    is_standard = cls.__module__.partition(".")[0] in _DATA_MODULES - {"pathlib"}
    return is_standard or kind_of(cls) == "enum" or hasattr(cls, "__total__")


def classes_in(hint: Any) -> Iterator[type]:
    parts = hint if isinstance(hint, list) else [get_origin(hint) or hint]
    yield from (part for part in parts if isinstance(part, type))
    for argument in get_args(hint):
        yield from classes_in(argument)


def field_classes(record: type) -> list[type]:
    return [cls for hint in field_hints(record).values() for cls in classes_in(hint)]


def declared_fields(cls: Any) -> dict[str, Any]:
    """Each as its library describes it, with `default` and `default_factory`."""
    if is_model(cls):
        return dict(cls.model_fields)
    if dataclasses.is_dataclass(cls):
        return {field.name: field for field in dataclasses.fields(cls)}
    return {each.name: _as_field(each) for each in getattr(cls, "__attrs_attrs__", ())}


def _as_field(attribute: Any) -> Any:
    default = attribute.default
    if hasattr(default, "factory") and not default.takes_self:
        return dataclasses.field(default_factory=default.factory, repr=bool(attribute.repr))
    if hasattr(default, "factory") or type(default).__name__ == "_Nothing":
        default = dataclasses.MISSING
    return dataclasses.field(default=default, repr=bool(attribute.repr))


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
        for name in ("__init__", "__post_init__", "model_post_init", "__attrs_post_init__")
    )
    return any(map(is_written, methods))


def is_written(method: object) -> bool:
    """Whether a person wrote it for its class. What is generated is compiled from a string."""
    if not inspect.isfunction(method) or method.__code__.co_filename == "<string>":
        return False
    is_generated = method.__code__.co_filename.startswith("<attrs")
    return not (is_generated or str(method.__module__).startswith("pydantic"))


def has_private_defaults(cls: Any) -> bool:
    """Whether a record made with no arguments would hold a credential or the environment."""
    if any(base.__name__ == "BaseSettings" for base in cls.__mro__):
        return True
    if is_named_tuple(cls):
        return any(_is_private(cls, name, item) for name, item in cls._field_defaults.items())
    fields = declared_fields(cls)
    return any(
        _is_private(cls, name, fields[name].default)
        or _makes_private(name, fields[name].default_factory)
        for name in fields.keys() & field_names(cls)[0]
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
            name: name.startswith("_")
            or (is_secret_name(name) and not (field.repr and dataclasses.is_dataclass(cls)))
            for name, field in declared_fields(cls).items()
        }
    if orms.is_row_class(cls):
        table = orms.table_of(cls)
        names = (name for name in (*fields, *table.columns) if name not in table.two_way)
        fields = {n: fields.get(n) or n.startswith("_") or is_secret_name(n) for n in names}
    shown = tuple(name for name, is_withheld in fields.items() if not is_withheld)
    return shown, tuple(name for name in fields if name not in shown)


@lru_cache(maxsize=1024)
def field_hints(cls: type) -> dict[str, Any]:
    hints = {}
    for base in reversed(cls.__mro__):
        scope = {**getattr(sys.modules.get(base.__module__), "__dict__", {}), base.__name__: base}
        if not base.__module__.startswith("pydantic"):
            hints.update({name: resolve(each, scope) for name, each in annotations(base).items()})
    hints = {name: _unmapped(hint) for name, hint in hints.items()}
    if orms.is_row_class(cls):
        table = orms.table_of(cls)
        lists = {name: list[kind] for name, kind in table.to_many.items()}  # type: ignore[valid-type]
        columns = {name: hint for name, hint in table.columns.items() if name not in hints}
        return {**columns, **hints, **table.to_one, **lists}
    return hints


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
    if dataclasses.is_dataclass(cls):
        return bool(cls.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return is_named_tuple(cls) or cls.__setattr__.__name__ == "_frozen_setattrs"  # as attrs has it


def enum_value(member: Any) -> Any:
    """A member's value, or its name where the value isn't plain data or is a credential."""
    try:
        wire.encode(member.value)
    except wire.WireError:
        return member.name
    return member.name if holds_secret(member.name or "", member.value) else member.value


def left_out_of(cls: Any, use: Literal["compare", "repr"]) -> tuple[str, ...]:
    """The fields that are declared with `compare=False`, or with `repr=False`."""
    attributes = {each.name: each for each in getattr(cls, "__attrs_attrs__", ())}
    fields = attributes or declared_fields(cls)
    option = "eq" if attributes and use == "compare" else use
    return tuple(name for name, each in fields.items() if not getattr(each, option, True))
