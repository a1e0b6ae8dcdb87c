"""Checking a value against an annotation. pydantic is loaded only once a value needs it."""

import operator
import typing
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from io import IOBase
from types import GenericAlias
from typing import Any

from typing_extensions import TypedDict, is_typeddict

from legionpy._tools.call.metering import TooCostly, Validator
from legionpy._tools.define.callee import is_union
from legionpy._tools.define.records import classes_in, field_hints, kind_of

# A value of exactly one of these types needs no validator.
EXACT = (str, int, float, bool, bytes, list, dict, type(None))


class Mismatch(Exception):
    """A value doesn't fit its annotation. Each problem is a path into it and a reason."""

    def __init__(self, problems: list[tuple[str, str]]) -> None:
        self.problems = problems


def exact_types(hint: Any) -> frozenset[type]:
    choices = typing.get_args(hint) if is_union(hint) else (hint,)
    return frozenset(kind for kind in EXACT if any(kind is choice for choice in choices))


def checker(
    hint: Any,
    opaque: Container[type] = (),
    *,
    is_librarys: bool = False,
    validators: bool = True,
    from_python: bool = False,
) -> Callable[[Any], Any]:
    """A function that returns its argument coerced to `hint`, or raises Mismatch.

    Instances of the `opaque` classes are accepted as they are, and never made from data.
    A library is given what fits as it is: it writes `float` for any number, and `Iterable` or a
    `TypedDict` for what it expects to be a list or the caller's own dict. Its wider annotations
    are often inexact, so only one that asks for data can refuse a value.
    A value `from_python` that fits stays as it is, as an int for a float does. JSON has no ints.
    Without `validators`, the user's own are left out, for a value that meets them elsewhere.
    """
    if hint is Any or hint is object:
        return lambda value: value
    exact = exact_types(hint)
    if (is_librarys or from_python) and float in exact:
        exact |= {int}
    if from_python and int in exact:
        exact |= {bool}
    keeps_what_fits = is_librarys or (from_python and _only_checks(hint))
    validate: Callable[..., Any] | None = None

    def check(value: Any) -> Any:
        nonlocal validate
        if type(value) in exact:
            return value
        if validate is None:
            built = adapter(hint, opaque, validators)
            validate = Validator(built.core_schema, built.validator).validate_python
        if keeps_what_fits:
            with suppress(Exception):
                validate((value,), by_name=True, strict=True)
                return value
        try:
            given, (value,) = value, validate((value,), by_name=True)
            is_int_as_float = type(given) is int and type(value) is float
            if is_int_as_float and value == float(given) and (from_python or value != given):
                return given  # which may be too large for a float to hold every digit
            # An Iterable is validated lazily, which would let the tool start on bad input.
            return list(value) if type(value).__name__ == "ValidatorIterator" else value
        except Exception as error:  # a user's validator may raise anything
            if is_librarys and not isinstance(error, TooCostly) and not _asks_for_data(hint):
                return value
            raise Mismatch(_problems(error)) from None

    return check


def _only_checks(hint: Any) -> bool:
    """Whether it is made of builtin types alone, so that validation has nothing to add."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        return hint is Any or hint is ... or hint is None or any(hint is each for each in EXACT)
    is_container = origin in (list, dict, tuple, set, frozenset, Sequence, Mapping)
    return (is_container or is_union(hint)) and all(map(_only_checks, arguments))


def _asks_for_data(hint: Any) -> bool:
    return all(
        cls.__module__ in ("builtins", "types", "datetime", "decimal", "uuid")
        or cls is typing.Annotated  # type: ignore[comparison-overlap]
        or kind_of(cls) != "handle"
        or is_typeddict(cls)
        for cls in classes_in(hint)
    )


def adapter(hint: Any, opaque: Container[type] = (), validators: bool = True) -> Any:
    """A TypeAdapter for `tuple[hint]`, since one for a bare model would refuse our config."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(arbitrary_types_allowed=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            wrapped: Any = GenericAlias(tuple, (supported(hint, opaque, validators),))
            built: Any = TypeAdapter(wrapped, config=config)
            built.rebuild(raise_errors=True)
    except Exception:  # what pydantic can't check is left to the function itself
        return TypeAdapter(tuple[Any])
    return built


def supported(
    hint: Any, opaque: Container[type] = (), validators: bool = True, within: tuple[type, ...] = ()
) -> Any:
    """Rewrites the parts of an annotation that pydantic would refuse or mistake."""
    from pydantic import InstanceOf

    def inner(part: Any, *around: type) -> Any:
        return supported(part, opaque, validators, (*within, *around))

    if (typing.get_origin(hint) or hint) in (typing.IO, typing.BinaryIO, typing.TextIO):
        return InstanceOf[IOBase]  # no stream is an instance of these
    if isinstance(hint, type):
        if getattr(hint, "_is_protocol", False):
            return Any
        if hint in opaque:
            return InstanceOf[hint]  # type: ignore[misc]
        if is_typeddict(hint):
            return dict if hint in within else _typed_dict(hint, lambda part: inner(part, hint))
        return _built_once(hint) if _acts_on_instances(hint) else hint
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None or origin is typing.Literal:
        return hint
    if origin is typing.Annotated and not validators and any(map(_is_validator, arguments[1:])):
        if any(_is_validator(each) and "After" not in type(each).__name__ for each in arguments):
            return Any  # it may take anything at all
        rest = [each for each in arguments[1:] if not _is_validator(each)]
        return inner(origin[(arguments[0], *rest)] if rest else arguments[0])
    changed = tuple(map(inner, arguments))
    if all(map(operator.is_, changed, arguments)):
        return hint
    if is_union(hint):
        return reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]


def _is_validator(note: object) -> bool:
    return type(note).__module__ == "pydantic.functional_validators" and hasattr(note, "func")


def _acts_on_instances(cls: type) -> bool:
    """Whether pydantic would run the class's code again on an instance of it."""
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None) or {}
    decorators = getattr(cls, "__pydantic_decorators__", None)
    return config.get("revalidate_instances", "never") != "never" or any(
        getattr(decorators, group, None) for group in ("model_validators", "root_validators")
    )


def _built_once(cls: type) -> Any:
    """Lets an instance through as it is. Only data is validated, to build one."""
    from pydantic import WrapValidator

    def validate(value: Any, build: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, cls) else build(value)

    return typing.Annotated[cls, WrapValidator(validate)]


def _typed_dict(cls: Any, rewrite: Callable[[Any], Any]) -> Any:
    """A TypedDict keeps further keys, as a dict does. pydantic would drop them."""
    fields = {}
    for name, hint in field_hints(cls).items():
        fields[name] = rewrite(hint)
        is_marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
        if name in cls.__optional_keys__ and not is_marked:
            fields[name] = typing.NotRequired[fields[name]]
    define: Any = TypedDict  # before Python 3.12, pydantic refuses the one in typing
    rebuilt = define(cls.__name__, fields)
    extra = "forbid" if getattr(cls, "__closed__", None) else "allow"
    rebuilt.__doc__ = cls.__doc__
    rebuilt.__pydantic_config__ = {
        "arbitrary_types_allowed": True,
        "extra": extra,
        **getattr(cls, "__pydantic_config__", {}),
    }
    return rebuilt


def _problems(error: Exception) -> list[tuple[str, str]]:
    from pydantic import ValidationError

    if isinstance(error, TooCostly):
        return [("", str(error))]
    if not isinstance(error, ValidationError):
        return [("", f"{type(error).__name__}: {error}")]
    problems = []
    for each in error.errors(include_url=False)[:5]:
        path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in each["loc"][1:])
        given = "" if each["type"] == "missing" else f" (got {_brief(each['input'])})"
        problems.append((path[:200], each["msg"] + given))
    return problems


def _brief(value: object) -> str:
    """Only scalars are quoted: the repr of an object from the host could hold anything."""
    if isinstance(value, str):
        return repr(value) if len(value) <= 60 else f"{value[:60]!r}..."
    if value is None or (isinstance(value, int | float) and abs(value) < 1e30):
        return repr(value)
    return f"a value of type {type(value).__name__}"
