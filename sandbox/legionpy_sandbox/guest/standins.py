"""Stand-ins for the tools, built from the manifest, and for the values that they return."""

import builtins
import enum
import gc
import types
from ast import literal_eval
from collections.abc import Callable, Set
from decimal import DivisionByZero, InvalidOperation
from functools import partial
from json import JSONDecodeError
from typing import Any

from legionpy_sandbox import wire
from legionpy_sandbox.guest.namespace import Namespace, ToolInstance, fill
from legionpy_sandbox.guest.records import (
    Fields,
    Remote,
    Row,
    StandInClass,
    learn_fields,
    learn_positions,
    set_origin,
    take_container_methods,
)
from legionpy_sandbox.wire.manifest import ClassSpec, FunctionSpec, Manifest, ToolSpec
from legionpy_sandbox.wire.protocol import Failure

Caller = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
Adopter = Callable[[Fields, wire.Tracked], Fields]

_STANDARD_ERRORS = {
    kind.__name__: kind for kind in (JSONDecodeError, InvalidOperation, DivisionByZero)
}
_LARGE_BYTES = 2**16
_construct = type.__call__  # past StandInClass.__call__, which asks the host


def spec_of(value: object) -> FunctionSpec | None:
    """The signature behind a tool's function or class, if `value` is one."""
    if type(value) is StandInClass:
        value = value._constructor
    return vars(value).get("_spec") if type(value) is types.FunctionType else None


def is_tool(value: object) -> bool:
    """Whether it is a tool, or one of a tool's functions or classes."""
    kind = type(value)
    if kind is types.FunctionType:
        return "_spec" in vars(value)
    return kind is Namespace or kind is ToolInstance or kind is StandInClass


class StandIns:
    """Objects keep their identity from one offer to the next, as variables may hold them."""

    def __init__(self, call: Caller) -> None:
        self._call = call
        self._tools: dict[str, Namespace] = {}
        self._specs: dict[str, ClassSpec] = {}
        self._classes: dict[tuple[str, type], Any] = {}
        self._enums: dict[tuple[str, bytes | str], Any] = {}
        self._errors: dict[str, type[Exception]] = {}
        self._last_error = 0

    def offer(self, manifest: Manifest) -> tuple[dict[str, object], dict[str, object]]:
        """Returns the tools by name, and by each path that imports them."""
        specs = {spec.key: spec for tool in manifest.tools for spec in tool.classes}
        self._specs |= specs
        for (key, _), cls in list(self._classes.items()):
            if key in specs:
                self._equip(cls, specs[key])
        names = {tool.name: self._tool(tool) for tool in manifest.tools}
        aliases = {alias: names[tool.name] for tool in manifest.tools for alias in tool.aliases}
        return names, aliases | names

    def _tool(self, spec: ToolSpec) -> object:
        members: dict[str, object] = {each.name: self._function(each) for each in spec.functions}
        members |= {each.name: self._class(each) for each in spec.classes}
        if spec.function is not None:
            function = self._function(spec.function)
            vars(function).update(members)
            return function
        kind = ToolInstance if spec.is_class else Namespace
        if type(self._tools.get(spec.name)) is not kind:
            self._tools[spec.name] = kind(spec.name, {})
        fill(self._tools[spec.name], spec.name, members | self._constants(spec.constants))
        return self._tools[spec.name]

    def decode(self, data: bytes, adopt: Adopter | None = None) -> object:
        """`adopt` may put a record that the snippet already has in a new one's place."""
        revive = self._revive if adopt is None else partial(self._revive, adopt=adopt)
        if len(data) < _LARGE_BYTES or not gc.isenabled():
            return wire.decode(data, revive)
        gc.disable()  # decoding makes no garbage, and the collector would walk all it has made
        try:
            return wire.decode(data, revive)
        finally:
            gc.enable()

    def _constants(self, data: bytes) -> Any:
        return self.decode(data) if data else {}

    def _function(self, spec: FunctionSpec) -> Any:
        call, name = self._call, spec.call

        def function(*args: Any, **kwargs: Any) -> Any:
            return call(name, args, kwargs)

        function.__name__ = function.__qualname__ = spec.name
        function.__doc__ = spec.doc
        vars(function)["_spec"] = spec
        return function

    def _class(self, spec: ClassSpec) -> Any:
        if spec.kind == "enum":
            return self._enum(spec)
        if spec.kind == "exception":
            return self._error_class(spec.key)
        is_tuple = "tuple" in self._ancestors(spec.key)
        return self._shaped(
            spec.key, Remote if spec.kind == "handle" else Row if is_tuple else Fields
        )

    def _ancestors(self, key: str) -> frozenset[str]:
        bases = self._specs[key].bases if key in self._specs else ()
        return frozenset({key}).union(*(self._ancestors(base) for base in bases if base != key))

    def _shaped(self, key: str, shape: type) -> Any:
        if (key, shape) not in self._classes:
            spec = self._specs.get(key)
            module, _, name = key.rpartition(".")
            body = {"__slots__": (), "__module__": module, "_known": set(), "_computed": set()}
            cls = StandInClass(spec.name if spec else name, (shape,), body)
            cls._legionpy_key, cls._ancestors = key, frozenset({key})
            self._classes[key, shape] = cls
            if spec is not None:
                self._equip(cls, spec)
        return self._classes[key, shape]

    def _equip(self, cls: Any, spec: ClassSpec) -> None:
        cls._ancestors = self._ancestors(spec.key)
        cls._frozen = spec.frozen
        cls._constructor = spec.constructor and self._function(spec.constructor)
        constants = self._constants(spec.constants)
        members = self._members(spec)
        own = take_container_methods(members) if spec.kind == "record" else {}
        members |= own if issubclass(cls, Fields) else {}
        for name, member in (constants | members).items():
            # A field's default may be listed as a constant, and must not hide the field.
            if name not in cls._known and name not in vars(cls).get("_fields", ()):
                setattr(cls, name, member)

    def _members(self, spec: ClassSpec) -> dict[str, Any]:
        members = {each.name: self._function(each) for each in spec.methods}
        members |= {each.name: staticmethod(self._function(each)) for each in spec.static_methods}
        members |= {each.name: property(self._function(each)) for each in spec.properties}
        if items := members.get("__iter__"):
            members["__iter__"] = lambda instance: iter(items(instance))  # it arrives as a list
        return members

    def _enum(self, spec: ClassSpec) -> Any:
        if (spec.key, spec.constants) not in self._enums:
            members = list(self._constants(spec.constants).items())
            cls = _enum_class(spec.name, members, self._ancestors(spec.key))
            cls._legionpy_key = spec.key
            self._enums[spec.key, spec.constants] = cls
        cls = self._enums[spec.key, spec.constants]
        for name, member in self._members(spec).items():
            if name not in ("name", "value"):
                setattr(cls, name, member)
        return cls

    def _revive(self, carrier: Any, adopt: Adopter | None = None) -> object:
        if type(carrier) is wire.Tracked:
            record = self._record(carrier)
            set_origin(record, (carrier.ref, carrier.unset))
            return record if adopt is None else adopt(record, carrier)
        if type(carrier) is wire.Record:
            return self._row(carrier) if carrier.is_tuple else self._record(carrier)
        if type(carrier) is wire.Member:
            return self._member(carrier)
        remote: Remote = object.__new__(self._shaped(carrier.key, Remote))
        object.__setattr__(remote, "_id", carrier.id)
        return remote

    def _record(self, record: wire.Record) -> Any:
        cls = self._classes.get((record.key, Fields)) or self._shaped(record.key, Fields)
        if not cls._known.issuperset(record.fields):
            learn_fields(cls, record.fields)
        return _construct(cls, record.fields)

    def _row(self, record: wire.Record) -> object:
        cls, names = self._shaped(record.key, Row), tuple(record.fields)
        if cls._fields != names and cls._fields:  # another tuple of the same name, as SQL rows are
            cls = self._shaped(f"{names}:{record.key}", Row)
            cls._legionpy_key, cls._ancestors = record.key, self._ancestors(record.key)
        if cls._fields != names:
            learn_positions(cls, names)
        return tuple.__new__(cls, record.fields.values())

    def _member(self, member: wire.Member) -> object:
        if spec := self._specs.get(member.key):
            cls = self._enums.get((spec.key, spec.constants)) or self._enum(spec)
            if member.name in cls.__members__:
                return cls[member.name]
            if issubclass(cls, enum.Flag):
                return cls(member.value)
        # The enum isn't offered, so this member is all that is known of it.
        traits, _, key = member.key.rpartition("|")
        if (key, member.name) not in self._enums:
            title, members = key.rpartition(".")[2], [(member.name or "NONE", member.value)]
            if traits:
                cls = _enum_class(
                    title.rpartition(":")[2], members, {*traits.split(",")} - {"Flag"}
                )
            else:  # from stored format 1, which didn't say
                cls = _enum_class(title, members, {type(member.value).__name__} & {"str", "int"})
            cls._legionpy_key = member.key
            self._enums[key, member.name] = cls
        return next(iter(self._enums[key, member.name]))

    def _error_class(self, key: str) -> type[Exception] | None:
        if key in self._errors:
            return self._errors[key]
        if (spec := self._specs.get(key)) and spec.kind == "exception":
            bases = tuple(base for base in spec.bases if base != key)
            self._errors[key] = self._make_error_class(spec.name, bases)
            return self._errors[key]
        kind = getattr(builtins, key, None)
        is_error = isinstance(kind, type) and issubclass(kind, Exception)
        # A tool's MemoryError is no reason to discard this worker.
        return kind if is_error and kind not in (MemoryError, ExceptionGroup) else None

    def _make_error_class(self, name: str, ancestry: tuple[str, ...]) -> type[Exception]:
        known = list(dict.fromkeys(filter(None, map(self._error_class, ancestry)))) or [Exception]
        if name in _STANDARD_ERRORS and issubclass(_STANDARD_ERRORS[name], known[0]):
            known.insert(0, _STANDARD_ERRORS[name])
        bases = [a for a in known if not any(b is not a and issubclass(b, a) for b in known)]
        return type(name, tuple(bases), {"__module__": "builtins", "__str__": _error_text})

    def error(self, failure: Failure) -> Exception:
        """The exception that a tool raised, as nearly as the worker can have it."""
        ancestry = failure.bases or (failure.name,)
        cls = self._error_class(ancestry[0])
        args = _error_args(cls, failure.message)
        if cls is None or cls.__name__ != failure.name or not _says(cls, args, failure.message):
            key = f"{failure.name}{ancestry}"
            if key not in self._errors:
                self._errors[key] = self._make_error_class(failure.name, ancestry)
            cls = self._errors[key]
        error = cls.__new__(cls)
        error.args = args
        for name, value in self._constants(failure.attributes).items():
            if not name.startswith("_") and name != "args" and not _is_os_detail(error, name):
                setattr(error, name, value)
        if cls.__str__ is _error_text:
            vars(error)["_message"] = failure.message
        self._last_error = id(error)  # not the error, which would keep its frames alive
        return error

    def account_of(self, error: BaseException) -> dict[str, object]:
        """An exception as data, for a tool's `__exit__`."""
        keys = {id(cls): key for key, cls in self._errors.items()}
        return {
            "type": type(error).__name__,
            "message": str(error)[:10_000],
            "args": error.args if {*map(type, error.args)} <= {str, int} else None,
            "bases": [keys.get(id(base), base.__name__) for base in type(error).__mro__],
            "from_tool": id(error) == self._last_error,
        }


def _error_text(error: Exception) -> str:
    return vars(error).get("_message") or Exception.__str__(error)


def _is_os_detail(error: Exception, name: str) -> bool:
    """Setting these would make a builtin OSError rewrite its message."""
    is_builtin = type(error).__str__ is OSError.__str__
    return is_builtin and name in ("strerror", "filename", "filename2")


def _error_args(cls: type | None, message: str) -> tuple[object, ...]:
    if cls and issubclass(cls, KeyError) and len(message) < 1000:  # the message is a repr
        try:
            return (literal_eval(message),)
        except (ValueError, SyntaxError, TypeError):
            pass
    return (message,) if message else ()


def _says(cls: type[Exception], args: tuple[object, ...], message: str) -> bool:
    probe = cls.__new__(cls)
    probe.args = args
    return str(probe) == message


def _enum_class(name: str, members: list[tuple[str, Any]], traits: Set[str]) -> Any:
    mixin = next((kind for kind in (str, int, float) if kind.__name__ in traits), None)
    base: Any = enum.Flag if "Flag" in traits else enum.Enum
    if "Enum" not in traits:  # from stored format 1
        base = {enum.Flag: enum.IntFlag, enum.Enum: enum.IntEnum}[base] if mixin is int else base
        return base(name, members, type=str if mixin is str else None)
    if mixin is int and base is enum.Flag:
        base, mixin = enum.IntFlag, None
    cls = base(name, members, type=mixin)
    if "prints value" in traits:
        cls.__str__ = lambda member: str(member.value)
        cls.__format__ = lambda member, spec: format(member.value, spec)
    elif "prints name" in traits:
        cls.__str__ = lambda member: str(member.name)
    return cls
