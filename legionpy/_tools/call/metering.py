"""Keeps what pydantic spends on a large value within the limits.

Left alone it makes an error for every wrong item, a model of every `{}` and a list of any array.
So a large value meets a copy of the schema that stops at a collection's first wrong item and
counts what it builds. Any other meets the schema as it is, and hears of all its faults at once.
"""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any

from legionpy._base.limits import MEGABYTE, Limits

LIGHT = 32_768  # a value of at most this weight needs no meter
_FOR_LIGHT_VALUES = 64 * MEGABYTE
_MOST_KEYS = 10_000  # of a record that finds fault with each one
_MOST_ERRORS = 100  # of a union that holds itself, where they double with each level
_MOST_ALIKE = 100
_SHALLOW = 12
_FAILURE = 100  # for each error of such a union: it stands for time, more than for memory

# Bytes, by the type of a schema: for each item, for each record, and for each converted value.
_SEQUENCES = {"list": 0, "tuple": 0, "deque": 0, "generator": 0, "set": 60, "frozenset": 60}
_COLLECTIONS = _SEQUENCES | dict.fromkeys(("dict", "frozendict", "ordered-dict", "counter"), 30)
_RECORDS = {"model-fields": 450, "dataclass-args": 100, "typed-dict": 100, "named-tuple": 50}
_CONVERTED = {"float": 24, "date": 32, "datetime": 48, "decimal": 104, "uuid": 100, "url": 200}
_PARTS = re.compile(r"(.+_)?schema|definitions|choices|steps|fields")
_BRACKETS = re.compile(r"[][{}]")


class TooCostly(Exception):
    """Not a ValueError, which pydantic would note before it went on. Written for the model."""


class Meter:
    """What may still be built from one call's arguments, or from one answer."""

    def __init__(self, limit: int) -> None:
        self._limit = self._left = limit
        self.keys: dict[int, list[Any]] = {}  # the different ones by hash

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise TooCostly(
                f"it is too large: checking it takes over {self._limit // MEGABYTE} MB of memory. "
                "Send less at once, or nest it less deeply"
            )

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer = _meter.get()
        _meter.set(self)
        try:
            yield
        finally:
            _meter.set(outer)  # a token fails once a turn has moved on from a hung tool


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


class Validator:
    """Stands in for the validator of a TypeAdapter or a pydantic class."""

    def __init__(self, schema: Any, validator: Any, own_class: type | None = None) -> None:
        self._schema = schema
        self._plain = validator
        self._own_class = own_class  # the one whose __init__ calls this

    def validate_python(self, value: Any, **options: Any) -> Any:
        return self._run("validate_python", value, **options)

    def validate_assignment(self, instance: Any, name: str, value: Any) -> Any:
        return self._run("validate_assignment", instance, name, value)

    def _run(self, method: str, *args: Any, **options: Any) -> Any:
        if _meter.get():
            return getattr(self._for_python, method)(*args, **options)
        if not self.is_tangled:
            return getattr(self._plain, method)(*args, **options)
        with Meter(_FOR_LIGHT_VALUES).running():
            return self._run(method, *args, **options)

    def validate_json(self, text: str) -> Any:
        if len(text) <= LIGHT and not (self.is_tangled and _depth(text) > _SHALLOW):
            return self._plain.validate_json(text)
        if any(_minds_keys(node, node.get("config", {})) for node in _nodes(self._schema)):
            with contextlib.suppress(ValueError, RecursionError):  # pydantic says it better
                json.loads(text, object_hook=_require_few_keys)
        with (_meter.get() or Meter(Limits().memory_mb * MEGABYTE)).running():
            return self._for_json.validate_json(text)

    @cached_property
    def is_tangled(self) -> bool:
        """Whether a union may hold itself, so that even a small value can take any time."""
        shared = _nodes(self._schema.get("definitions"))
        unions = [node for node in shared if node["type"] == "union"]
        return any(node["type"] == "definition-ref" for node in _nodes(unions))

    @cached_property
    def _for_python(self) -> Any:
        return self._build(is_json=False)

    @cached_property
    def _for_json(self) -> Any:
        return self._build(is_json=True)

    def _build(self, *, is_json: bool) -> Any:
        from pydantic_core import SchemaValidator

        build: Any = SchemaValidator
        schema = self._guarded(self._schema, {}, is_json)
        hides = any(n.get("config", {}).get("hide_input_in_errors") for n in _nodes(self._schema))
        config = {"title": self._plain.title, "hide_input_in_errors": hides}
        try:
            return build(schema, config, _use_prebuilt=False)
        except TypeError:  # an older pydantic, where a model always uses its own validator
            return build(schema, config)

    def _guarded(self, part: Any, config: dict[str, Any], is_json: bool) -> Any:
        """In JSON nothing may look at the input first, or strict types would refuse text."""
        if _is_node(part):
            config = part.get("config", config)
        inner = partial(self._guarded, config=config, is_json=is_json)
        if isinstance(part, list | tuple):
            return type(part)(map(inner, part))
        if not _is_node(part):
            return {key: inner(part[key]) for key in part} if isinstance(part, dict) else part
        node, kind = part | {key: inner(part[key]) for key in _parts(part)}, part["type"]
        if kind in _COLLECTIONS:
            node |= {} if kind == "generator" else {"fail_fast": True}
            hashed = "items_schema" if _SEQUENCES.get(kind) else "keys_schema"
            if part.get(hashed, {"type": "str"})["type"] not in ("str", "bytes"):
                node[hashed] = _around(dict(node[hashed]), "after", _count_key)
            item = part.get("items_schema") or part.get("values_schema")
            size = 8 + _COLLECTIONS[kind] + _converted_size(item)
            return _around(
                node, "after" if is_json else "before", partial(_count_items, kind, size)
            )
        if kind in _RECORDS:
            if not is_json:
                node = _around(node, "before", partial(_check_keys, _minds_keys(part, config)))
            size = _RECORDS[kind] + 40 * len(part["fields"])
            return _around(node, "after", partial(_count, size))
        if kind == "union":
            node["choices"] = list(map(_labelled, part["choices"], node["choices"]))
            if self.is_tangled and is_json:
                node["choices"].append(_around({}, "plain", _count_failure))
                node |= {
                    "custom_error_type": "union",
                    "custom_error_message": "Input fits no choice",
                }
            elif self.is_tangled:
                return _around(node, "wrap", _with_few_errors)
        if part.get("custom_init") and part["cls"] is not self._own_class and not is_json:
            return _around(node, "before", partial(_through_init, part["cls"]))
        return node


@lru_cache(maxsize=1024)
def validator_of(cls: Any, *, in_init: bool = False) -> Validator:
    """For a pydantic model or dataclass."""
    if not cls.__pydantic_complete__:
        cls.__pydantic_validator__.title  # noqa: B018 (builds a class that was put off)
    return Validator(
        cls.__pydantic_core_schema__, cls.__pydantic_validator__, cls if in_init else None
    )


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`cls(*args, **kwargs)`, where a pydantic class validates under the meter."""
    is_usual = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    if not (hasattr(cls, "__pydantic_validator__") and is_usual and cls.__dictoffset__):
        return cls(*args, **kwargs)
    validator = validator_of(cls, in_init=True)
    if not (_meter.get() or validator.is_tangled):
        return cls(*args, **kwargs)
    # __init__ may be the user's own, and pydantic's takes the validator from the instance.
    instance = cls.__new__(cls)
    vars(instance)["__pydantic_validator__"] = validator
    instance.__init__(*args, **kwargs)
    vars(instance).pop("__pydantic_validator__", None)
    return instance


def _is_node(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def _parts(node: dict[str, Any]) -> list[str]:
    return [key for key in node if _PARTS.fullmatch(key) and key != "json_schema_input_schema"]


def _nodes(part: Any) -> Iterator[dict[str, Any]]:
    if _is_node(part):
        yield part
        part = [part[key] for key in _parts(part)]
    if isinstance(part, dict | list | tuple):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _nodes(each)


def _around(node: dict[str, Any], when: str, function: Callable[..., Any]) -> dict[str, Any]:
    outer = {"type": f"function-{when}", "function": {"type": "no-info", "function": function}}
    if "ref" in node:
        outer["ref"] = node.pop("ref")
    return outer | {"schema": node} if node else outer


def _labelled(original: Any, choice: Any) -> Any:
    """An error's path names the choice, and shouldn't name the guards in it."""
    if isinstance(original, tuple):
        return choice
    name = getattr(original.get("cls"), "__name__", original.get("schema_ref", original["type"]))
    return choice, name.partition(":")[0].rpartition(".")[2]


def _converted_size(item: Any) -> int:
    """Of what an item may be turned into. Collections and records count for themselves."""
    if isinstance(item, list | tuple):
        return max(map(_converted_size, item), default=0)
    if not _is_node(item) or item["type"] in _COLLECTIONS or item["type"] in _RECORDS:
        return 0
    inner = _converted_size([item[key] for key in _parts(item)])
    return max(inner, _CONVERTED.get(item["type"], 100 * item["type"].startswith("function")))


def _minds_keys(node: dict[str, Any], config: dict[str, Any]) -> bool:
    extra = node.get("extra_behavior") or config.get("extra_fields_behavior")
    return extra == "forbid" or node.get("extras_schema", {"type": "any"})["type"] != "any"


def _count(size: int, value: Any) -> Any:
    if meter := _meter.get():  # an Iterable inside a value is validated when the tool reads it
        meter.spend(size)
    return value


def _count_items(kind: str, size: int, value: Any) -> Any:
    if type(value) in (list, dict, tuple):
        return _count(64 + size * len(value), value)
    is_text = kind == "generator" and isinstance(value, str | bytes | bytearray)
    if is_text or (kind in _SEQUENCES and (type(value) is range or hasattr(type(value), "ndim"))):
        with contextlib.suppress(TypeError):  # an array of no dimensions
            return _count(64 + (size + 32) * len(value), value)  # its items aren't objects yet
    return value


def _count_key(key: Any) -> Any:
    """Numbers can be chosen to share a hash, and a set of those takes quadratic time."""
    is_safe = type(key) is str or (type(key) is int and abs(key) < sys.hash_info.modulus)
    if not is_safe and (meter := _meter.get()):
        with contextlib.suppress(TypeError):  # pydantic says better that it can't be hashed
            if key not in (alike := meter.keys.setdefault(hash(key), [])):
                alike.append(_count(150, key))
            if len(alike) > _MOST_ALIKE:
                raise TooCostly(f"over {_MOST_ALIKE} of its keys have the same hash")
    return key


def _through_init(cls: type, value: Any) -> Any:
    """pydantic would call the class, and so its own validator."""
    is_fields = isinstance(value, dict) and set(map(type, value)) <= {str}
    return construct(cls, **value) if is_fields else value


def _count_failure(_: Any) -> None:
    """A last choice that never fits, and so counts the visits to its union."""
    raise ValueError(_count(_FAILURE, "no choice"))


def _check_keys(minds: bool, value: Any) -> Any:
    keys = value if isinstance(value, dict) else ()
    if type(value).__name__ == "ArgsKwargs":  # a call of a pydantic dataclass
        keys, minds = max(value.args, value.kwargs or (), key=len), True
    if len(keys) > _MOST_KEYS and (minds or set(map(type, keys)) != {str}):
        raise ValueError(f"it has {len(keys):,} keys; give only the fields of its type")
    return value


def _require_few_keys(fields: dict[str, Any]) -> None:
    if len(fields) > _MOST_KEYS:
        raise TooCostly(f"it is too large: a dict in it has {len(fields):,} keys")


def _with_few_errors(value: Any, validate: Callable[[Any], Any]) -> Any:
    from pydantic_core import PydanticCustomError, ValidationError

    try:
        return validate(value)
    except ValidationError as error:
        _count(_FAILURE * error.error_count(), None)
        if error.error_count() <= _MOST_ERRORS:
            raise
        raise PydanticCustomError("union", "Input fits no choice, somewhere inside") from None


def _depth(text: str) -> int:
    steps = (1 if bracket in "[{" else -1 for bracket in _BRACKETS.findall(text))
    return max(accumulate(steps), default=0)
