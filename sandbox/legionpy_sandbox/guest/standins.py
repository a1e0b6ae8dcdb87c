"""Stand-ins for the tools, built from the manifest, and for the values that they return."""

import builtins
import enum
import gc
import sys
import types
from ast import literal_eval
from collections.abc import Callable, Set
from contextlib import suppress
from datetime import tzinfo
from decimal import DivisionByZero, InvalidOperation
from functools import partial
from json import JSONDecodeError
from typing import Any, NamedTuple

from msgspec.structs import replace

from legionpy_sandbox import wire
from legionpy_sandbox.guest import streams
from legionpy_sandbox.guest.lookups import CallableClient, Lookups, WithNamesake
from legionpy_sandbox.guest.methods import A_METHOD, Caller, Methods
from legionpy_sandbox.guest.namespace import Namespace, ToolInstance, fill
from legionpy_sandbox.guest.records import (
    Fields,
    Placed,
    Remote,
    Row,
    StandInClass,
    learn_fields,
    learn_positions,
    printed_fields,
    set_origin,
    take_container_methods,
)
from legionpy_sandbox.guest.results import Items, Rows
from legionpy_sandbox.wire import special, zones
from legionpy_sandbox.wire.manifest import ClassSpec, FunctionSpec, Manifest, ToolSpec
from legionpy_sandbox.wire.protocol import RULES, Failure
from legionpy_sandbox.wire.special import SPECIAL

Adopter = Callable[[Fields, wire.Tracked], Fields]

_STANDARD_ERRORS = {
    kind.__name__: kind for kind in (JSONDecodeError, InvalidOperation, DivisionByZero)
}
_SPECIALS: dict[str, Callable[[Any], object]] = {
    special.ELLIPSIS: lambda _: ...,
    special.NOT_IMPLEMENTED: lambda _: NotImplemented,
    special.METHOD: lambda _: A_METHOD,
    special.SLICE: lambda parts: slice(*parts),
    special.ROWS: Rows,
    special.STREAM: lambda parts: streams.made_of(*parts[1:]),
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
    return issubclass(kind, Namespace) or kind is StandInClass


class Offer(NamedTuple):
    tools: dict[str, object]
    modules: dict[str, object]  # by each path that imports them
    classes: dict[str, object]  # that the tools' source imports, and so writes by bare names


class StandIns:
    """Objects keep their identity from one offer to the next, as variables may hold them."""

    def __init__(self, call: Caller) -> None:
        self._call = call
        self._methods = Methods(call)
        self._lookups = Lookups(call, self)
        self.function, self.typed = self._methods.function, self._methods.typed
        self.with_code = self._methods.with_code
        self.libraries: dict[str, str] = {}  # the package behind each tool that is one
        self._rules = RULES
        self._tools: dict[str, Namespace] = {}
        self._specs: dict[str, ClassSpec] = {}
        self._unknown: set[str] = set()  # keys that the host had no more to say about
        self._looked_up: set[str] = set()
        self._classes: dict[tuple[str, type], Any] = {}
        self._remotes: dict[str, Remote] = {}
        self._enums: dict[tuple[str, bytes | str], Any] = {}
        self._errors: dict[str, type[Exception]] = {}
        self._last_error = 0

    def begin_step(self, rules: int) -> None:
        self._rules, self._methods.reprs = rules, 0
        zones.Rules.are_first = self._methods.has_first_rules = rules == 1

    def offer(self, manifest: Manifest) -> Offer:
        self._lookups.offer(manifest)
        self.libraries = {tool.name: tool.library for tool in manifest.tools if tool.library}
        specs = {spec.key: spec for tool in manifest.tools for spec in tool.classes}
        stale, self._looked_up = self._looked_up - specs.keys(), set()
        self._specs |= specs
        self._unknown.clear()
        for (key, _), cls in list(self._classes.items()):
            if key in specs:
                self._equip(cls, specs[key])
            elif key in stale:  # the rules may have changed
                self._specs[key] = replace(self._specs[key], is_sketch=True)
                cls._complete = partial(self._spec, key)
        names = {tool.name: self._tool(tool) for tool in manifest.tools}
        aliases = {alias: names[tool.name] for tool in manifest.tools for alias in tool.aliases}
        modules, classes = self._borrowed(manifest, names)
        return Offer(names, modules | aliases | names, classes)

    def _borrowed(
        self, manifest: Manifest, tools: dict[str, object]
    ) -> tuple[dict[str, object], dict[str, object]]:
        """The modules and classes that a snippet would import if it followed the tools' source."""
        by_module: dict[str, dict[str, object]] = {}
        by_name: dict[str, dict[str, object]] = {}
        for spec in (spec for tool in manifest.tools for spec in tool.classes if spec.module):
            name = spec.identities[0].partition(":")[2]
            by_module.setdefault(spec.module, {}).setdefault(name, self._class(spec))
            by_name.setdefault(name, {}).setdefault(spec.identities[0], self._class(spec))
        modules: dict[str, object] = {path: Namespace(path, by_module[path]) for path in by_module}
        for tool in reversed([each for each in manifest.tools if each.library]):
            package = self._lookups.package(tool.name) if tool.is_client else tools[tool.name]
            modules[tool.library] = package
        real = {
            *sys.stdlib_module_names,
            "__main__",
            *(n.partition(".")[0] for n in manifest.libraries),
        }
        return (
            {path: each for path, each in modules.items() if path.partition(".")[0] not in real},
            {name: next(iter(same.values())) for name, same in by_name.items() if len(same) == 1},
        )

    def _tool(self, spec: ToolSpec) -> object:
        members: dict[str, object] = {each.name: self.function(each) for each in spec.functions}
        members |= {each.name: self._class(each) for each in spec.classes}
        if spec.function is not None:
            function = self.function(spec.function)
            vars(function).update(members)
            return function
        kind: Any = (
            ToolInstance if spec.is_class else WithNamesake if spec.has_namesake else Namespace
        )
        kind = CallableClient if "__call__" in members else kind
        if type(self._tools.get(spec.name)) is not kind:
            self._tools[spec.name] = kind(spec.name, {})
        fill(self._tools[spec.name], spec.name, members | self._constants(spec.constants))
        if spec.is_lazy:
            self._lookups.make_lazy(self._tools[spec.name], spec.name)
        return self._tools[spec.name]

    def learn(self, spec: ClassSpec) -> Any:
        """The class for what a lookup found."""
        known = self._specs.get(spec.key)
        if known is None or not spec.is_sketch:
            self._specs[spec.key] = spec
            self._looked_up.add(spec.key)
            for (key, _), cls in list(self._classes.items()):
                if key == spec.key:
                    self._equip(cls, spec)
        return self._class(spec)

    def _spec(self, key: str) -> ClassSpec | None:
        """Asks the host, if that hasn't been done."""
        known = self._specs.get(key)
        if (known is None or known.is_sketch) and key not in self._unknown:
            if spec := self._lookups.class_spec(key):
                self.learn(spec)
            else:
                self._unknown.add(key)
                for (other, _), cls in self._classes.items():
                    cls._complete = None if other == key else cls._complete
        return self._specs.get(key)

    def placed(self, handle: wire.Handle, members: Namespace, call: Any) -> Any:
        self._spec(handle.key)
        placed = object.__new__(self._shaped(handle.key, Placed))
        for name, value in (("_id", handle.id), ("_members", members), ("_call", call)):
            object.__setattr__(placed, name, value)
        self._remotes.setdefault(handle.id, placed)
        return placed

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

    def _class(self, spec: ClassSpec) -> Any:
        if spec.kind == "enum":
            return self._enum(spec)
        if spec.kind == "exception":
            return self._error_class(spec.key)
        is_tuple = not self._ancestors(spec.key).isdisjoint(("tuple", "builtins:tuple"))
        return self._shaped(
            spec.key, Remote if spec.kind == "handle" else Row if is_tuple else Fields
        )

    def _ancestors(self, key: str) -> frozenset[str]:
        if (spec := self._specs.get(key)) is None:
            return frozenset({key})
        above = (self._ancestors(base) for base in spec.bases if base != key)
        return frozenset({key}).union(spec.identities, *above)

    def _shaped(self, key: str, shape: type) -> Any:
        if (key, shape) not in self._classes:
            spec = self._specs.get(key)
            module, _, name = key.rpartition(".")
            body = {"__slots__": (), "__module__": module, "_known": set(), "_computed": set()}
            if self._rules > 1:
                name = "namespace" if key == "types:SimpleNamespace" else name.rpartition(":")[2]
            is_a_zone = spec and "datetime:tzinfo" in spec.identities and issubclass(shape, Remote)
            bases = (shape, tzinfo) if is_a_zone else (shape,)  # or datetime wouldn't take it
            cls = StandInClass(spec.name if spec else name, bases, body)
            cls._legionpy_key, cls._ancestors = key, frozenset({key})
            cls._identity = key if ":" in key and self._rules > 1 else ""
            self._classes[key, shape] = cls
            if spec is not None:
                self._equip(cls, spec)
        return self._classes[key, shape]

    def _equip(self, cls: Any, spec: ClassSpec) -> None:
        cls._ancestors = self._ancestors(spec.key)
        cls._identity = spec.identities[0] if spec.identities else ""
        cls._complete = partial(self._spec, spec.key) if spec.is_sketch else None
        tool = spec.key.partition(".")[0]
        cls._find = partial(self._lookups.member, tool, spec.route) if spec.route else None
        cls._frozen, cls._primary_key = spec.frozen, spec.primary_key
        cls._constructor = spec.constructor and self.function(spec.constructor)
        constants = self._constants(spec.constants)
        members = self._methods.of(spec)
        own = take_container_methods(members) if spec.kind == "record" else {}
        if issubclass(cls, Fields):
            cls._uncompared, cls._unprinted = spec.uncompared, spec.unprinted
            cls._by_identity = spec.by_identity
            members = _as_its_class(spec, own) | members | own
        elif issubclass(cls, Row) and not cls._fields and spec.constructor:
            learn_positions(cls, tuple(each.name for each in spec.constructor.parameters or ()))
        if issubclass(cls, Placed):
            constants, members = {}, _by_path(members, issubclass(cls, tzinfo))
        for name, member in (constants | members).items():
            # A field's default may be listed as a constant, and must not hide the field.
            if name not in cls._known and name not in vars(cls).get("_fields", ()):
                setattr(cls, name, member)

    def _enum(self, spec: ClassSpec) -> Any:
        if (spec.key, spec.constants) not in self._enums:
            same = (spec.identities[0] if spec.identities else spec.key), spec.constants
            if same not in self._enums:
                members = list(self._constants(spec.constants).items())
                self._enums[same] = _enum_class(spec.name, members, self._ancestors(spec.key))
            self._enums[spec.key, spec.constants] = self._enums[same]
        cls = self._enums[spec.key, spec.constants]
        cls._legionpy_key = spec.key
        for name, member in self._methods.of(spec).items():
            if name not in ("name", "value", *cls.__members__):
                setattr(cls, name, member)
        return cls

    def _revive(self, carrier: Any, adopt: Adopter | None = None) -> object:
        if carrier.key not in self._unknown and carrier.key != SPECIAL:
            known = self._specs.get(carrier.key)
            if known is None or known.is_sketch:
                self._spec(carrier.key)
        if type(carrier) is wire.Tracked:
            record = self._record(carrier)
            set_origin(record, (carrier.ref, carrier.unset))
            return record if adopt is None else adopt(record, carrier)
        if type(carrier) is wire.Record:
            return self._row(carrier) if carrier.is_tuple else self._record(carrier)
        if type(carrier) is wire.Member:
            return self._special(carrier) if carrier.key == SPECIAL else self._member(carrier)
        return self._remote(carrier)

    def _remote(self, handle: wire.Handle) -> object:
        if (remote := self._remotes.get(handle.id)) is not None:
            return remote
        if handle.key.endswith(".function") and handle.key not in self._specs:
            calling = FunctionSpec("__call__", f"{handle.key}.__call__", "")
            self._specs[handle.key] = ClassSpec(
                "function", handle.key, "handle", methods=(calling,)
            )
        remote = object.__new__(self._shaped(handle.key, Remote))
        object.__setattr__(remote, "_id", handle.id)
        if self._rules > 1:  # so that `is` tells the truth
            self._remotes[handle.id] = remote
        return remote

    def _special(self, member: wire.Member) -> object:
        kind, *more = (
            member.name.split() if member.name.startswith(special.ITEMS) else [member.name]
        )
        value: Any = member.value
        if kind == special.ITEMS:
            rest = partial(self._call, more[0], (wire.Handle(*more),), {}) if more else None
            return Items(value, rest)
        if kind == special.ERROR:
            return self.error(Failure(*value))
        if kind == special.CLASS:
            spec = None if value in special.STANDARD_CLASSES else self._spec(value)
            return self._class(spec) if spec else special.STANDARD_CLASSES.get(value, value)
        return _SPECIALS[kind](value) if kind in _SPECIALS else value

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
        if (spec := self._spec(key)) and spec.kind == "exception":
            same = spec.identities[0] if spec.identities else key
            if same not in self._errors:
                bases = tuple(base for base in spec.bases if base != key)
                self._errors[same] = self._make_error_class(spec.name, bases)
                if spec.identities:
                    self._errors[same]._legionpy_key = key  # type: ignore[attr-defined]
            return self._errors.setdefault(key, self._errors[same])
        kind = getattr(builtins, key, None)
        is_error = isinstance(kind, type) and issubclass(kind, Exception)
        # A tool's MemoryError is no reason to discard this worker.
        return kind if is_error and kind not in (MemoryError, ExceptionGroup) else None

    def _make_error_class(self, name: str, ancestry: tuple[str, ...]) -> type[Exception]:
        known = list(dict.fromkeys(filter(None, map(self._error_class, ancestry)))) or [Exception]
        if name in _STANDARD_ERRORS and issubclass(_STANDARD_ERRORS[name], known[0]):
            known.insert(0, _STANDARD_ERRORS[name])
        bases = [a for a in known if not any(b is not a and issubclass(b, a) for b in known)]
        body = {"__module__": "builtins", "__str__": _error_text, "__bool__": _error_truth}
        return type(name, tuple(bases), body)

    def error(self, failure: Failure) -> Exception:
        """The exception that a tool raised, as nearly as the worker can have it."""
        ancestry = failure.bases or (failure.name,)
        cls = self._error_class(ancestry[0])
        args = _error_args(cls, failure.message)
        attributes = self._constants(failure.attributes)
        args = attributes.get(special.ERROR_ARGS, args)
        says = cls and _says(cls, args, attributes, failure.message)
        if cls is None or cls.__name__ != failure.name or not says:
            key = f"{failure.name}{ancestry}"
            if key not in self._errors:
                self._errors[key] = self._make_error_class(failure.name, ancestry)
            cls = self._errors[key]
        error = _built_error(cls, args, attributes)
        if special.ERROR_IS_FALSE in attributes:
            vars(error)["_is_false"] = True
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


def _as_its_class(spec: ClassSpec, own: dict[str, Any]) -> dict[str, Any]:
    """Where a record differs from the dict that it is. Stored format 1 has no identities."""
    members: dict[str, Any] = {}
    if spec.identities and "__len__" not in own:
        members["__bool__"] = lambda record: True
    if "pydantic.main:BaseModel" in spec.identities:
        members["__str__"] = lambda record: " ".join(printed_fields(record))
        members["model_validate"] = classmethod(_validated)
    return members


def _validated(cls: Any, data: Any) -> Any:
    return data if isinstance(data, cls) else cls(**data)


def _by_path(members: dict[str, Any], is_a_zone: bool) -> dict[str, Any]:
    """An object at a path has its class's operators. The rest, calling too, goes by its path."""
    kept = {name: each for name, each in members.items() if name.startswith("__")}
    kept |= {name: each for name, each in members.items() if is_a_zone and hasattr(tzinfo, name)}
    if by_class := kept.get("__call__"):

        def __call__(placed: Placed, /, *args: Any, **kwargs: Any) -> Any:
            return (placed._call or partial(by_class, placed))(*args, **kwargs)

        kept["__call__"] = __call__
    return kept


def _error_text(error: Exception) -> str:
    return vars(error).get("_message") or Exception.__str__(error)


def _error_truth(error: Exception) -> bool:
    return "_is_false" not in vars(error)


def _built_error(cls: type[Exception], args: Any, attributes: dict[str, Any]) -> Exception:
    error = cls.__new__(cls)
    error.args = args
    # Without `errno`, as stored format 1 has them, these would make an OSError rewrite its message.
    is_kept_out = cls.__str__ is OSError.__str__ and attributes.get("errno") is None
    for name, value in attributes.items():
        is_os_detail = name in ("errno", "strerror", "filename", "filename2")
        if (
            name[:1] != "_"
            and name != "args"
            and not (is_os_detail and (is_kept_out or value is None))
        ):
            with suppress(AttributeError, TypeError):  # a builtin's may be read-only, or typed
                setattr(error, name, value)
    return error


def _error_args(cls: type | None, message: str) -> tuple[object, ...]:
    if cls and issubclass(cls, KeyError) and len(message) < 1000:  # the message is a repr
        try:
            return (literal_eval(message),)
        except (ValueError, SyntaxError, TypeError):
            pass
    return (message,) if message else ()


def _says(cls: type[Exception], args: Any, attributes: dict[str, Any], message: str) -> bool:
    return cls.__str__ is _error_text or str(_built_error(cls, args, attributes)) == message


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
