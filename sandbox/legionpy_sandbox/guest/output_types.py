"""Calls that name the type of their result, as `ask(prompt, output=list[Invoice])` does.

A snippet's class can't leave the sandbox. So the tool is sent a JSON Schema, and the value is made
here from the data that it returns.
"""

import collections.abc
import dataclasses
import enum
import inspect
import json
import sys
import typing
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from types import NoneType, UnionType
from typing import Any, NamedTuple
from uuid import UUID

from legionpy_sandbox.guest.language.attributes import get_attribute
from legionpy_sandbox.guest.language.guarded_helpers import get_type_hints
from legionpy_sandbox.guest.language.ownership import is_class, is_own_class, name_of
from legionpy_sandbox.guest.namespace import hinted
from legionpy_sandbox.guest.records import Fields, Row, StandInClass
from legionpy_sandbox.wire.manifest import FunctionSpec

Json = dict[str, Any]
_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_TEXTS: dict[type, tuple[str, Callable[[str], object]]] = {
    date: ("date", date.fromisoformat),
    datetime: ("date-time", datetime.fromisoformat),
    time: ("time", time.fromisoformat),
    Decimal: ("decimal", Decimal),
    UUID: ("uuid", UUID),
}
_LISTS = (list, collections.abc.Sequence, collections.abc.Iterable)
_JSON_TYPES = _PLAIN | {list: "array", dict: "object"}
# A dict with none of these, if it were taken for a JSON Schema, would let any value through.
_KEYWORDS = {"type", "enum", "const", "properties", "items", "anyOf", "oneOf", "allOf", "$ref"}
_FORMS = (
    "Use str, int, float, bool, date, list[...], dict[str, ...], Literal[...], a list of choices, "
    "a dataclass, a TypedDict, an Enum or a JSON Schema."
)


class _Form(NamedTuple):
    schema: Json
    make: Callable[[Any], Any]  # raises TypeError or ValueError for data of another form


def call_typed(
    spec: FunctionSpec, send: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    name, parameters = spec.typed_by, spec.parameters or ()
    by_position = [each.name for each in parameters if each.kind in ("positional", "either")]
    at = by_position.index(name) if name in by_position[: len(args)] else None
    kind = kwargs.get(name) if at is None else args[at]
    if kind is None:
        return send(args, kwargs)
    reader = _Reader()
    form = reader.form(kind)
    schema = form.schema | {"$defs": reader.definitions} if reader.definitions else form.schema
    if at is None:
        return form.make(send(args, kwargs | {name: schema}))
    return form.make(send((*args[:at], schema, *args[at + 1 :]), kwargs))


class _Reader:
    def __init__(self) -> None:
        self.definitions: Json = {}  # of the classes that contain themselves
        self._open: set[type] = set()
        self._forms: dict[type, _Form] = {}

    def form(self, kind: Any) -> _Form:
        if type(kind) is dict:
            return self._from_dict(kind)
        if type(kind) in (list, tuple, set, frozenset, range, type({}.keys())):
            return self._from_list(kind)
        if kind is Any or kind is object:
            return _Form({}, _as_it_is)
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Literal:
            return _choices([*arguments])
        if origin in (typing.Union, UnionType):
            return _either([*map(self.form, arguments)])
        if origin in (typing.Annotated, typing.Required, typing.NotRequired):
            notes = arguments[1:]
            if not all(type(each) is str for each in notes):  # such as Field(ge=1)
                raise _unusable("only text can stand in Annotated, since no rule there is checked")
            return _described(self.form(arguments[0]), " ".join(notes))
        if type(kind) is typing.NewType:
            return self.form(kind.__supertype__)
        cls = NoneType if kind is None else origin or kind
        if not is_class(cls):
            shown = repr(kind[:50]) if type(kind) is str else f"a {name_of(type(kind))}"
            raise _unusable(f"{shown} is not a type")
        if cls in _PLAIN:
            return _Form({"type": _PLAIN[cls]}, partial(_plain, cls))
        if cls in _TEXTS:
            format, parse = _TEXTS[cls]
            return _Form(
                {"type": "string", "format": format}, lambda text: parse(_plain(str, text))
            )
        if cls in (*_LISTS, set, frozenset, tuple):
            return self._array(cls, arguments)
        if cls in (dict, collections.abc.Mapping):
            return self._mapping(*(arguments if len(arguments) == 2 else (str, Any)))
        return self._class(cls)

    def _from_dict(self, given: Json) -> _Form:
        """A JSON Schema, or else a sketch such as {"name": str, "tags": [str]}."""
        if _is_json(given) and not (given and _KEYWORDS.isdisjoint(given)):
            return _Form(given, _as_it_is)
        return self._object(given, [*given], dict)

    def _from_list(self, given: Any) -> _Form:
        items = sorted(given, key=repr) if isinstance(given, set | frozenset) else [*given]
        if len(items) == 1 and type(items[0]) not in _PLAIN and not _is_member(items[0]):
            return self._array(list, (items[0],))
        return _choices(items)

    def _array(self, cls: Any, arguments: tuple[Any, ...]) -> _Form:
        if cls is tuple and arguments and arguments[-1] is not ...:
            parts = [*map(self.form, arguments)]
            schema = {"prefixItems": [each.schema for each in parts], "minItems": len(parts)}
            return _Form(
                {"type": "array", **schema, "maxItems": len(parts)},
                lambda data: tuple(
                    part.make(each) for part, each in zip(parts, _plain(list, data), strict=True)
                ),
            )
        item, collect = (
            self.form(arguments[0] if arguments else Any),
            list if cls in _LISTS else cls,
        )
        return _Form(
            {"type": "array", "items": item.schema},
            lambda data: collect([item.make(each) for each in _plain(list, data)]),
        )

    def _mapping(self, keys: Any, values: Any) -> _Form:
        key = _Form({"type": "string", "pattern": "^-?[0-9]+$"}, int)
        key = key if keys is int else self.form(str if keys is Any else keys)
        names = key.schema.get("enum") or ["" if key.schema.get("type") == "string" else None]
        if not all(type(name) is str for name in names):
            raise _unusable("a dict's keys have to be text or int")
        value = self.form(values)
        schema = {"type": "object", "additionalProperties": value.schema}
        return _Form(
            schema if key.schema == {"type": "string"} else schema | {"propertyNames": key.schema},
            lambda data: {key.make(k): value.make(v) for k, v in _plain(dict, data).items()},
        )

    def _class(self, cls: Any) -> _Form:
        name = name_of(cls)
        if issubclass(cls, enum.Enum):
            return _choices([*cls])
        if type(cls) is StandInClass:
            return _of_a_tool(cls)
        if not is_own_class(cls):
            raise _unusable(f"JSON has no form for {name}")
        if issubclass(cls, getattr(sys.modules.get("pydantic.main"), "BaseModel", ())):
            schema = get_attribute(cls, "model_json_schema")()
            self.definitions |= schema.pop("$defs", {})
            validate = get_attribute(cls, "model_validate_json")  # a strict model needs JSON
            return _Form(schema, lambda data: validate(json.dumps(data)))
        if cls in self._open:
            self.definitions[name] = {}
            return _Form({"$ref": f"#/$defs/{name}"}, lambda data: self._forms[cls].make(data))
        if cls not in self._forms:
            self._open.add(cls)
            self._forms[cls] = self._record(cls)
            self._open.remove(cls)
            if name in self.definitions:
                self.definitions[name] = self._forms[cls].schema
        return self._forms[cls]

    def _record(self, cls: Any) -> _Form:
        hints, name = get_type_hints(cls, include_extras=True), name_of(cls)
        if dataclasses.is_dataclass(cls):
            fields = [each for each in dataclasses.fields(cls) if each.init]
            hints = {each.name: hints[each.name] for each in fields}
            required = [each.name for each in fields if each.default is each.default_factory]
        elif typing.is_typeddict(cls):
            # `__required_keys__` can't see into a quoted annotation.
            marks = {typing.Required: True, typing.NotRequired: False}
            required = [
                key
                for key, hint in hints.items()
                if marks.get(typing.get_origin(hint), key in cls.__required_keys__)
            ]
        elif issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
            named: Any = cls
            hints = {key: hints.get(key, Any) for key in named._fields}
            required = [key for key in hints if key not in named._field_defaults]
        else:
            raise _unusable(f"{name} is a plain class, so put @dataclass on it")
        doc = vars(cls).get("__doc__")
        is_written = type(doc) is str and not doc.startswith(f"{name}(")
        form = self._object(hints, required, cls)
        form = _Form({"title": name, **form.schema}, form.make)
        return _described(form, inspect.cleandoc(doc) if is_written and doc else "")

    def _object(self, hints: Json, required: list[str], cls: Any) -> _Form:
        fields = {key: self.form(hint) for key, hint in hints.items()}

        def make(data: Any) -> Any:
            data = _plain(dict, data)
            return cls(
                **{key: fields[key].make(data[key]) for key in _known(data, fields, required)}
            )

        properties = {key: each.schema for key, each in fields.items()}
        schema = {"properties": properties, "required": required, "additionalProperties": False}
        return _Form({"type": "object", **schema}, make)


def _of_a_tool(cls: Any) -> _Form:
    """The host knows its fields. It is made by a call, so the tool's rules apply."""
    if cls._complete:
        cls._complete()
    if cls._constructor is None or not issubclass(cls, Fields | Row):
        raise _unusable(f"a {name_of(cls)} can't be made from data here")
    parameters = vars(cls._constructor)["_spec"].parameters or ()
    names = [each.name for each in parameters]
    required = [each.name for each in parameters if each.required]

    def make(data: Any) -> Any:
        data = _plain(dict, data)
        return cls(**{key: data[key] for key in _known(data, names, required)})

    return _Form({"$class": cls}, make)


def _known(data: Json, names: collections.abc.Collection[str], required: list[str]) -> list[str]:
    if missing := [key for key in required if key not in data]:
        raise ValueError(f"the result lacks {missing[0]!r}")
    if unknown := [key for key in data if key not in names]:
        raise ValueError(f"the result has the unknown field {unknown[0]!r}")
    return [key for key in names if key in data]


def _choices(items: list[Any]) -> _Form:
    # A member goes by its name if its value, such as that of auto(), would mean nothing.
    words = [
        (each.value if type(each.value) is str else each.name) if _is_member(each) else each
        for each in items
    ]
    words = [str.__str__(each) if isinstance(each, str) else each for each in words]
    if not words or not all(type(each) in _PLAIN for each in words):
        raise _unusable("a list of choices needs texts or numbers, at least one")

    def make(data: Any) -> Any:
        for word, item in zip(words, items, strict=True):
            if word == data and (type(word) is bool) == (type(data) is bool):
                return item
        raise ValueError("the result is none of the choices")

    return _Form({"enum": words}, make)


def _either(forms: list[_Form]) -> _Form:
    def make(data: Any) -> Any:
        # `float | int` leaves a number as it is, and `str | date` makes a date where it can.
        def rank(form: _Form) -> tuple[bool, bool, bool]:
            kind, format = form.schema.get("type"), form.schema.get("format")
            is_other = kind not in (None, _JSON_TYPES.get(type(data)))
            return is_other, kind == "string" and not format, format == "date-time"

        errors = []
        for form in sorted(forms, key=rank):
            try:
                return form.make(data)
            except (TypeError, ValueError, ArithmeticError) as error:
                errors.append(error)
        raise errors[0]  # of the likeliest form, and so perhaps from a class's own check

    return _Form({"anyOf": [each.schema for each in forms]}, make)


def _plain(cls: Any, data: Any) -> Any:
    if type(data) is cls:
        return data
    is_whole = type(data) is float and data.is_integer()
    if (cls is float and type(data) is int) or (cls is int and is_whole):
        return cls(data)
    raise TypeError(f"the result has a {name_of(type(data))} in place of a {name_of(cls)}")


def _described(form: _Form, text: str) -> _Form:
    return _Form(form.schema | {"description": text}, form.make) if text else form


def _is_json(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_json, value.values()))
    return all(map(_is_json, value)) if type(value) is list else type(value) in _PLAIN


def _is_member(value: object) -> bool:
    return issubclass(type(value), enum.Enum)


def _as_it_is(data: Any) -> Any:
    return data


def _unusable(reason: str) -> TypeError:
    return hinted(TypeError(f"The result can't have this type: {reason}"), _FORMS)
