"""The instances of record classes: read, built again without validating twice, and edited."""

import dataclasses
import inspect
import os
import re
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, MappingView, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import cached_property, lru_cache
from numbers import Number
from types import MemberDescriptorType
from typing import Annotated, Any

from legionpy._tools.call.metering import construct, validator_of
from legionpy._tools.call.validation import Mismatch, checker
from legionpy._tools.define import records
from legionpy._tools.define.masking import holds_secret, is_secret_name, is_secret_object

# For subclasses and close relatives of what crosses by copy. The first match is used.
COPIES: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (bytes | memoryview, bytes),
    (tuple, tuple),
    (list | MappingView, list),
    (Set, set),
    (datetime, lambda moment: datetime.combine(moment.date(), moment.timetz())),
    (date, lambda day: date(day.year, day.month, day.day)),
    (time, lambda moment: time.fromisoformat(time.isoformat(moment))),
    (timedelta, lambda span: timedelta(span.days, span.seconds, span.microseconds)),
    (Decimal, Decimal),
    (os.PathLike, os.fspath),
    (re.Pattern, lambda pattern: pattern.pattern),
)
AS_TEXT = ("ipaddress", "pydantic.networks", "pydantic_core", "pydantic_core._pydantic_core")
FLAT = frozenset(
    {type(None), bool, int, float, str, bytes, date, time, datetime, timedelta, Decimal}
)
_CONTAINERS = frozenset({list, tuple, set, frozenset, deque, dict, Counter, OrderedDict})


class BadRecord(ValueError):
    """A record can't be given to a tool. The message is for the model."""


def holds(value: Any, test: Callable[[Any], bool]) -> bool:
    kind = type(value)
    if kind not in _CONTAINERS:
        return kind not in FLAT and test(value)
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return not FLAT.issuperset(map(type, items)) and any(holds(item, test) for item in items)


def _holds_credential(name: str, value: Any) -> bool:
    """Headers are also kept as a list of pairs."""
    items = value if type(value) is list else [value]
    pairs = (each for each in items if type(each) in (list, tuple) and len(each) == 2)
    return holds_secret(name, value) or any(holds_secret(str(key), item) for key, item in pairs)


@lru_cache(maxsize=1024)
def _changes_type(cls: type) -> bool:
    is_native = cls in (complex, Fraction) or str(cls.__module__).startswith(("numpy", "pandas"))
    if is_native or records.kind_of(cls) != "handle":
        return False
    kinds = (Mapping, Iterator, Number, *(kind for kind, _ in COPIES))
    if str(cls.__module__).partition(".")[0] in ("django", "sqlalchemy", "sqlite3"):
        return True  # a query, or one of its rows
    return issubclass(cls, kinds) or cls.__module__ in AS_TEXT or hasattr(cls, "get_secret_value")


def is_lossy(value: Any) -> bool:
    """Whether it comes back from the sandbox as another type, as a path comes back as text."""
    return holds(value, lambda item: _changes_type(type(item)))  # type: ignore[arg-type]


class Layout:
    """Where the instances of one class keep their state. Get one from `layouts`."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.is_model = records.is_model(cls)
        self.shown, self._hidden_fields = records.field_names(cls)
        self.computed = tuple(cls.model_computed_fields) if self.is_model else ()
        self.is_frozen = records.is_frozen(cls)
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        self.checks_assignment = bool(config.get("validate_assignment")) and not self.is_frozen
        attributes = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).items()}
        self._caches = {k for k, v in attributes.items() if isinstance(v, cached_property)}
        self._slots = {
            name
            for name, value in attributes.items()
            if type(value) is MemberDescriptorType and not name.startswith("__")
        }
        # An ORM or a descriptor follows each instance, so no copy can take one's place.
        self.is_managed = any(
            inspect.isdatadescriptor(attributes.get(name)) and name not in self._slots
            for name in self.shown
        )
        has_more = self.is_model and (
            cls.__private_attributes__ or cls.model_config.get("extra") == "allow"
        )
        # All that an instance holds, by name. It is only to be read.
        self.state: Callable[[Any], dict[str, Any]] = (
            self._gather if has_more or self._caches or self._slots else vars
        )
        self._checks: dict[tuple[str, bool], Callable[[Any], Any]] = {}

    def _gather(self, instance: Any) -> dict[str, Any]:
        state = {
            k: v for k, v in getattr(instance, "__dict__", {}).items() if k not in self._caches
        }
        state |= {name: getattr(instance, name) for name in self._slots if hasattr(instance, name)}
        if self.is_model:
            state |= (instance.__pydantic_extra__ or {}) | (instance.__pydantic_private__ or {})
        return state

    def fields(self, instance: Any) -> dict[str, Any]:
        """What a snippet is shown."""
        fields = {name: getattr(instance, name, None) for name in self.shown}
        if self.is_model:
            fields |= {name: getattr(instance, name, None) for name in self.computed}
            fields |= instance.__pydantic_extra__ or {}
        return fields

    def recorded_fields(self, instance: Any) -> dict[str, Any]:
        """What stands for it among a call's arguments, which a person may have to approve."""
        return self.fields(instance)

    def assigned(self, draft: Any, name: str) -> Any:
        return getattr(draft, name)

    def could_leak_a_secret(self, state: dict[str, Any], edits: dict[str, Any]) -> str | None:
        """The name of a secret that these edits might pair with an address of the snippet's."""
        return next((n for n in state if n not in edits and self.is_secret(n, state[n])), None)

    def unset(self, instance: Any) -> str:
        if not self.is_model:
            return ""
        given = instance.__pydantic_fields_set__
        return " ".join([name for name in (*self.shown, *self._hidden_fields) if name not in given])

    def extras(self, instance: Any, fields: dict[str, Any]) -> dict[str, Any]:
        """What `fields` can't bring back: hidden state, and values that cross as another type."""
        state, extras = self.state(instance), {}
        if not state.keys() <= fields.keys():
            extras = {name: value for name, value in state.items() if name not in fields}
        if not FLAT.issuperset(map(type, fields.values())):
            extras |= {n: v for n, v in fields.items() if n not in self.computed and is_lossy(v)}
        return extras

    def is_secret(self, name: str, value: Any) -> bool:
        if name in self.shown or (type(value) in FLAT and not value):
            return holds(value, is_secret_object)
        # A hidden `_key` is judged as the constant `KEY` would be.
        is_named = is_secret_name(name.upper()) or "cookie" in name.lower()
        return is_named or _holds_credential(name, value) or holds(value, is_secret_object)

    def is_excluded(self, name: str, value: Any) -> bool:
        """Whether the class keeps this value out of whatever it is written to."""
        field = self.cls.model_fields.get(name) if self.is_model else None
        return bool(field and field.exclude and (field.is_required() or value != _default(field)))

    def build(self, state: dict[str, Any], unset: str) -> Any:
        """An instance with this state. None of the class's code runs: it did so the first time."""
        cls, fields = self.cls, self._declared
        instance, state = object.__new__(cls), dict(state)
        for name in self.computed:
            state.pop(name, None)
        for name in fields.keys() - state.keys():  # the class has gained it since
            if (default := _default(fields[name])) is not dataclasses.MISSING:
                state[name], unset = default, f"{unset} {name}"
            elif name in self.shown:
                raise BadRecord(f"This {cls.__name__} has no {name!r}. Get or make it again.")
        if self.is_model:
            state = self._fill_model(instance, state, unset)
        for name in self._slots & state.keys() if self._slots else ():
            object.__setattr__(instance, name, state.pop(name))
        getattr(instance, "__dict__", {}).update(state)
        return instance

    @cached_property
    def _declared(self) -> dict[str, Any]:
        return records.declared_fields(self.cls)

    def _fill_model(self, instance: Any, state: dict[str, Any], unset: str) -> dict[str, Any]:
        """Sets what pydantic keeps beside `__dict__`, and returns the rest."""
        cls = self.cls
        private = {name: state.pop(name) for name in cls.__private_attributes__ if name in state}
        fields = {name: state.pop(name) for name in cls.model_fields if name in state}
        is_open = cls.model_config.get("extra") == "allow"
        extra = {name: state.pop(name) for name in list(state) if is_open and name[0] != "_"}
        object.__setattr__(
            instance, "__pydantic_fields_set__", {*fields, *extra} - {*unset.split()}
        )
        if not cls.__pydantic_root_model__:
            object.__setattr__(instance, "__pydantic_extra__", extra if is_open else None)
        object.__setattr__(instance, "__pydantic_private__", private or None)
        return fields | state

    def coerced(self, name: str, value: Any, *, validators: bool = False) -> Any:
        """A value of the field's type."""
        if (name, validators) not in self._checks:
            hint = records.field_hints(self.cls).get(name, Any)
            if self.is_model:
                field = self.cls.model_fields.get(name)
                hint = Annotated[field.annotation, None, *field.metadata] if field else Any
            self._checks[name, validators] = checker(hint, validators=validators)
        try:
            return None if value is None else self._checks[name, validators](value)
        except Mismatch as mismatch:
            reasons = "; ".join(f"{name}{path}: {reason}" for path, reason in mismatch.problems)
            raise BadRecord(f"This {self.cls.__name__} is not valid. {reasons}.") from None

    def edited(self, state: dict[str, Any], edits: dict[str, Any], unset: str) -> Any:
        """An instance with a snippet's edits. Python would assign them unchecked, so they go in
        as they are, but only where the class would have accepted them as they are."""
        cls, title = self.cls, self.cls.__name__
        for name in edits.keys() - {*self.shown}:
            is_open = not self._slots
            if self.is_model:
                is_open = cls.model_config.get("extra") == "allow"
            is_taken = hasattr(cls, name) or (name in state and not self.is_model)
            if is_taken or not is_open or name in self._hidden_fields or name.startswith("_"):
                raise BadRecord(f"{title} has no field {name[:80]!r} that you can set.")
        edits = {name: self.coerced(name, value) for name, value in edits.items()}
        unset = " ".join(name for name in unset.split() if name not in edits)
        instance = self.build(state | edits, unset)
        if any(getattr(instance, name) is not value for name, value in edits.items()):
            raise BadRecord(f"A {title} can't be passed back changed. Use its methods.")
        try:
            checked = self._validated(self.build(state | edits, unset), edits)
        except Exception as error:
            raise BadRecord(f"This {title} is not valid as you changed it. {_why(error)}") from None
        if self.checks_assignment:
            return checked
        self.require_same(self.fields(checked), self.fields(instance))
        return instance

    def _validated(self, scratch: Any, edits: dict[str, Any]) -> Any:
        validator = hasattr(self.cls, "__pydantic_validator__") and validator_of(self.cls)
        if validator and self.is_frozen:
            return self.validate(self.state(scratch))
        for name in edits.keys() & self.shown:
            if validator:
                validator.validate_assignment(scratch, name, edits[name])
            elif not self.is_managed:
                object.__setattr__(scratch, name, self.coerced(name, edits[name], validators=True))
        if hasattr(self.cls, "__attrs_attrs__"):
            sys.modules["attr"].validate(scratch)
        check = getattr(scratch, "__post_init__", None)
        if self.is_frozen and check and check.__code__.co_argcount == 1:
            check()  # nothing else could have made one that breaks its rules
        return scratch

    def validate(self, fields: dict[str, Any]) -> Any:
        """An instance from fields that nothing vouches for."""
        cls = self.cls
        given = {name: fields[name] for name in fields if name not in self.computed}
        if self.is_model:
            root = given["root"] if cls.__pydantic_root_model__ else given
            return validator_of(cls).validate_python(root, by_name=True, by_alias=False)
        if hasattr(cls, "__pydantic_validator__") and self.is_frozen:
            names = [field.name for field in dataclasses.fields(cls) if field.init]
            return construct(cls, **{name: given[name] for name in names})
        values = {name: self.coerced(name, given[name]) for name in self.shown}
        self._validated(self.build(values, ""), values)
        return self.build(values, "")

    def require_same(self, checked: dict[str, Any], given: dict[str, Any]) -> None:
        for name in given.keys() & self.shown:
            with suppress(ValueError):  # an array has no truth value
                if checked[name] is not given[name] and checked[name] != given[name]:
                    break
        else:
            return
        title = self.cls.__name__
        raise BadRecord(
            f"The validators of {title} would change its {name!r}, and they are run only when one "
            f"is made. Make a new {title}(...) with the values that you want."
        )


def _why(error: Exception) -> str:
    if not hasattr(error, "errors"):
        return str(error)[:500]
    # Not its text, which quotes every field, hidden ones too.
    problems = error.errors(include_url=False, include_input=False)[:5]
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)


def _default(field: Any) -> Any:
    if isinstance(field, dataclasses.Field):
        made = field.default_factory
        return field.default if made is dataclasses.MISSING else made()
    if field.is_required():
        return dataclasses.MISSING
    return field.get_default(call_default_factory=True)


def enum_traits(cls: type[Enum]) -> Collection[str]:
    """What a stand-in needs, to compare and print as the enum does."""
    traits = [base.__name__ for base in (str, int, float, Flag) if issubclass(cls, base)]
    members = cls.__members__.values()
    if all(str(member) == str(member.value) for member in members):
        traits.append("prints value")
    elif all(str(member) == member.name for member in members):
        traits.append("prints name")
    return ["Enum", *traits]
