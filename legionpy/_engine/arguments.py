"""A call's arguments as they are recorded, and as the record brings them back."""

import json
from collections.abc import Collection
from typing import Any

from legionpy._engine.state import RunningTurn
from legionpy._journal.values import canonical
from legionpy._tools import SELF, Operation
from legionpy_sandbox import wire


def from_json(data: bytes) -> dict[str, Any]:
    try:
        arguments = json.loads(str(wire.decode(data)).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise TypeError("The arguments must be a JSON object of names and values.")
    return arguments


def encode(turn: RunningTurn, arguments: dict[str, Any]) -> bytes:
    crossing = turn.conversation.crossing
    try:
        return crossing.encode(arguments, turn.offering)
    except (TypeError, ValueError):  # validation can build objects that don't cross
        crossable = {name: _crossable(turn, value) for name, value in arguments.items()}
        return crossing.encode(crossable, turn.offering)


def _crossable(turn: RunningTurn, value: object) -> object:
    from pydantic_core import to_jsonable_python

    try:
        turn.conversation.crossing.encode(value, turn.offering)
    except (TypeError, ValueError):
        try:
            return to_jsonable_python(value, fallback=str)
        except ValueError:
            return str(value)
    return value


def revive(
    turn: RunningTurn, data: bytes, receiver: str, names: Collection[str] | None = None
) -> dict[str, Any]:
    """Arguments that the host has encoded, or some of them. Records among them are copies."""
    if names is not None:
        data = wire.encode({name: value for name, value in named(data).items() if name in names})
    crossing = turn.conversation.crossing
    return dict(crossing.receive(data, turn.offering, receiver, turn.context, trusted=True)[0])


def named(data: bytes) -> dict[str, Any]:
    """In their wire form."""
    arguments: Any = wire.decode(data)
    return dict(arguments)


def by_name(operation: Operation, args: list[Any]) -> dict[str, Any]:
    """Positional arguments, as far as the signature has room for them."""
    parameters = operation.parameters
    names = [SELF] * operation.takes_instance
    names += [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    arguments = dict(zip(names, args, strict=False))
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL and len(args) > len(names):
            arguments[each.name] = list(args[len(names) :])
    return arguments


def differing(recorded: bytes, now: bytes, *, gaining: tuple[type, ...] = ()) -> list[str]:
    """The arguments that aren't the same in both. Values of the kinds `gaining` may have more."""
    if recorded == now:
        return []
    old, new = named(recorded), named(now)

    def is_same(old: Any, new: Any) -> bool:
        if canonical(old) == canonical(new):
            return True
        may_gain = isinstance(new, gaining)
        old, new = (each.fields if isinstance(each, wire.Record) else each for each in (old, new))
        if not gaining:
            return False
        if isinstance(old, dict) and isinstance(new, dict):
            fits = old.keys() <= new.keys() if may_gain else old.keys() == new.keys()
            return fits and all(is_same(value, new[key]) for key, value in old.items())
        if isinstance(old, list | tuple) and isinstance(new, list | tuple):
            return len(old) == len(new) and all(map(is_same, old, new))
        if isinstance(old, set | frozenset) and isinstance(new, set | frozenset):
            return len(old) == len(new) and all(any(is_same(a, b) for b in new) for a in old)
        return False

    shared = old.keys() & new.keys()
    return [name for name in old | new if name not in shared or not is_same(old[name], new[name])]


def carriers_in(data: bytes, names: Collection[str]) -> list[wire.Carrier]:
    """Whatever these arguments hold that isn't plain data."""
    found: list[wire.Carrier] = []

    def note(carrier: wire.Carrier) -> wire.Carrier:
        found.append(carrier)
        return carrier

    wire.decode(wire.encode([value for name, value in named(data).items() if name in names]), note)
    return found
