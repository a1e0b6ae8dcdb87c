"""Saves what stands for a tool, or for one of its classes or objects."""

import enum
from types import FunctionType
from typing import Any

from legionpy_sandbox import wire
from legionpy_sandbox.guest import methods, streams
from legionpy_sandbox.guest.checkpoints import references
from legionpy_sandbox.guest.checkpoints.references import Recipe, Unsavable
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.ownership import dict_of, is_class, name_of
from legionpy_sandbox.guest.mirror import Mirror, _Watch
from legionpy_sandbox.guest.namespace import Namespace
from legionpy_sandbox.guest.records import Fields, Placed, Remote, Row, StandInClass, set_pending
from legionpy_sandbox.guest.standins import StandIns
from legionpy_sandbox.wire.snapshot import Snapshot

_ORIGIN = vars(Fields)["_origin"]


class Tools:
    """Those of this process's one sandbox."""

    stand_ins: StandIns
    mirror: Mirror


def is_fixed(value: Any) -> bool:
    """Whether the worker has only one of it, which no snippet changes."""
    kind = type(value)
    if kind is FunctionType:
        # A decorator copies `_spec`, or a forgery of it, to its wrapper.
        return "_spec" in vars(value) and value.__globals__ is vars(methods)
    if is_class(value):
        return kind is StandInClass or _is_made_here(value)
    return issubclass(kind, Namespace | Remote) or (type(kind) is enum.EnumType and is_fixed(kind))


def _is_made_here(cls: type) -> bool:
    made = Tools.stand_ins._enums if type(cls) is enum.EnumType else Tools.stand_ins._errors
    return any(cls is each for each in made.values())


def require_genuine(kind: type) -> None:
    """A snippet's subclass of a stand-in could claim any key."""
    if type(kind) is not StandInClass or kind not in Tools.stand_ins._classes.values():
        raise Unsavable


def fixed(value: Any) -> Recipe:
    stand_ins, kind = Tools.stand_ins, type(value)
    if kind is FunctionType:
        return _function, (value._spec,), vars(value), None, None, _set_members
    if is_class(value):
        return _class_recipe(value)
    if issubclass(kind, enum.Enum):
        return _member, (vars(kind)["_legionpy_key"], value.name or "", value.value)
    if issubclass(kind, Remote):
        require_genuine(kind)
    if issubclass(kind, Placed):
        found = stand_ins._lookups._found
        return _placed, _key_of(value, {key[:2]: each[1] for key, each in found.items()})
    if issubclass(kind, Remote):
        state = getattr(value, "_pending", None)
        return _remote, (kind._legionpy_key, value._id), state, None, None, set_pending
    name = value.__name__
    if stand_ins._tools.get(name) is value:
        return _tool, (name,)
    if IMPORTER.provided.get(name) is value:
        return references.offered_module, (name,)
    return _namespace, _key_of(value, stand_ins._lookups._namespaces)


def _key_of(value: object, table: dict[Any, Any]) -> Any:
    for key, each in table.items():
        if each is value:
            return key
    raise Unsavable


def _class_recipe(cls: Any) -> Recipe:
    stand_ins = Tools.stand_ins
    if type(cls) is StandInClass:
        return references.definition(cls) or (_shaped, _key_of(cls, stand_ins._classes))
    if issubclass(cls, enum.Enum):
        if cls._legionpy_key not in stand_ins._specs:
            raise Unsavable
        return _enum, (cls._legionpy_key,)
    keys = [key for key, each in stand_ins._errors.items() if each is cls]
    body = {n: each for n, each in dict_of(cls).items() if n not in ("__dict__", "__weakref__")}
    return _error_class, (keys, name_of(cls), cls.__bases__, body)


def record(value: Any) -> Recipe:
    key = type(value)._legionpy_key
    if issubclass(type(value), Row):
        return _row, (key, value._asdict())
    state = dict(dict.items(value)), getattr(value, "_origin", None)
    known = type(value)._known
    return _record, (key, [name for name in state[0] if name in known]), state, None, None, _fill


def _record(key: str, names: list[str]) -> Any:
    return Tools.stand_ins._record(wire.Record(key, dict.fromkeys(names)))


def _fill(target: Fields, state: tuple[dict[str, Any], Any]) -> None:
    dict.clear(target)
    dict.update(target, state[0])
    if state[1]:
        _ORIGIN.__set__(target, state[1])


def _row(key: str, fields: dict[str, Any]) -> object:
    return Tools.stand_ins._row(wire.Record(key, fields, True))


def _function(spec: Any) -> Any:
    return Tools.stand_ins.function(spec)


def _set_members(function: FunctionType, members: dict[str, Any]) -> None:
    vars(function).update(members)


def _member(key: str, name: str, value: object) -> object:
    return Tools.stand_ins._member(wire.Member(key, name, value))


def _placed(tool: str, path: str) -> Any:
    return Tools.stand_ins._lookups.member(tool, *path.rpartition(".")[::2])


def _remote(key: str, id: str) -> object:
    return Tools.stand_ins._remote(wire.Handle(key, id))


def _tool(name: str) -> Namespace:
    return Tools.stand_ins._tools[name]


def _namespace(tool: str, path: str) -> Namespace:
    return Tools.stand_ins._lookups.namespace(tool, path)


def _shaped(key: str, shape: type) -> Any:
    return Tools.stand_ins._shaped(key, shape)


def _enum(key: str) -> Any:
    return Tools.stand_ins._enum(Tools.stand_ins._specs[key])


def _error_class(keys: list[str], name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
    errors = Tools.stand_ins._errors
    cls = next((errors[key] for key in keys if key in errors), None) or type(name, bases, body)
    for key in keys:
        errors.setdefault(key, cls)
    return cls


Ties = tuple[list[tuple[int, Any, str, list[Any]]], list[tuple[Any, int]]]


def ties_of(ids: set[int]) -> Ties:
    """Those of these objects that a later tool call may change, with what the host calls them."""
    watches = [
        (identity, watch.view, watch.title, list(watch.base.values))
        for identity, watch in Tools.mirror._watched.items()
        if id(watch.view[""] if type(watch.view) is dict else watch.view) in ids
    ]
    return watches, [(each, n) for each, n in streams._numbers.items() if id(each) in ids]


def has_ties() -> bool:
    return bool(Tools.mirror._watched or streams._numbers)


def tie(ties: Ties) -> None:
    for identity, view, title, names in ties[0]:
        base = Snapshot({name: dict.__getitem__(view, name) for name in names if name in view})
        Tools.mirror._watch(identity, _Watch(view, base, title))
    for stream, number in ties[1]:
        streams._numbers[stream], streams._streams[number] = number, stream


def recall(tool: str, path: str, how: str) -> None:
    """Learns again what a step that isn't replayed found out about a tool."""
    stand_ins = Tools.stand_ins
    lookups = stand_ins._lookups
    if how == "class":
        stand_ins._spec(f"{tool}.{path}")
    elif how == "member":
        lookups.member(tool, *path.rpartition(".")[::2], only_at_rest=True)
    elif how == "module":
        lookups._module(tool, *path.rpartition(".")[::2])
    elif how == "all":
        lookups._names(tool, path, to_import=True)
