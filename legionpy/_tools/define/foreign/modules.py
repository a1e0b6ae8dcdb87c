"""Finding the frameworks' tools in a module, and fitting them in among its other members."""

import ast
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define import frameworks, syntax
from legionpy._tools.define.foreign import recognition
from legionpy._tools.define.foreign.function import Adapter, adapter_of
from legionpy._tools.define.foreign.tool import declarations, warn
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.provenance import Home


def with_tools(module: ModuleType, found: dict[str, Any]) -> dict[str, Any]:
    """`found` is what the module offers without them."""
    if not (holders := list(_holders(module, found))):
        return found
    members, problems, meant = dict(found), list[ConfigError](), _meant(module)
    adapters: dict[int, list[Adapter]] = {}
    covered: set[int] = set()  # by a toolset that is offered, with rules or names of its own
    for name, holder in holders:
        if id(holder) not in adapters:
            try:
                adapters[id(holder)] = list(map(Adapter, recognition.read(holder)))
            except ConfigError as error:
                adapters[id(holder)] = []
                problems += [error] * (name in meant or name in found)
                if members.get(name) is holder:  # else the model would be the one to give its ctx
                    del members[name]
        is_offered = name in meant and id(holder) not in covered and _is_object(holder)
        for adapter in adapters[id(holder)]:
            _stand_in(adapter, holder, found, members)
            if is_offered and not adapter.tool.is_disabled:
                problems += _add(adapter, members)
        if is_offered and adapters[id(holder)]:
            covered.update(map(id, _parts(holder)))
    if problems and all(isinstance(each, type) for each in members.values()):
        raise problems[0]
    for problem in problems:
        warn("Left out of %s: %s", module.__name__, problem)
    return members


def _is_object(holder: object) -> bool:
    return bool(recognition.reader(holder)) and not recognition.of_function(holder)


def _holders(module: ModuleType, found: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Outer toolsets come before what they hold, and plain functions last."""
    values = list(vars(module).items())
    kits = [pair for pair in values if recognition.of_kit(type(pair[1]))]
    yield from sorted(kits, key=lambda pair: -len(list(_parts(pair[1]))))
    for name, value in values:
        if recognition.of_list(value):
            yield from ((name, each) for each in value)
        elif recognition.of_tool(type(value)) or recognition.of_agent(type(value)):
            yield name, value
    yield from (pair for pair in found.items() if recognition.of_function(pair[1]))


def _parts(kit: Any) -> Iterator[Any]:
    """What a pydantic-ai toolset is made of."""
    held = getattr(kit, "__dict__", {}) if recognition.of_kit(type(kit)) else {}
    for part in [*held.get("toolsets", ()), *filter(None, [held.get("wrapped")])]:
        yield part
        yield from _parts(part)
    yield from held["tools"].values() if isinstance(held.get("tools"), dict) else ()


def _meant(module: ModuleType) -> set[str]:
    """As with functions, what a module only imports isn't offered unless `__all__` has it."""
    if (exported := vars(module).get("__all__")) is not None:
        return set(exported)
    if source := syntax.module_source(module):
        return set(filter(is_legal, _defined(source.tree)))
    home = Home.of(module.__name__)
    return {name for name, value in vars(module).items() if is_legal(name) and _owns(home, value)}


def _defined(tree: ast.AST) -> Iterator[str]:
    for node in syntax.statements(tree):
        if isinstance(node, syntax.Definition):
            yield node.name
        for target in getattr(node, "targets", None) or [getattr(node, "target", None)]:
            parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
            yield from (each.id for each in parts if isinstance(each, ast.Name))


def _owns(home: Home, value: object) -> bool:
    if not frameworks.framework_of(type(value)):
        return False
    keys = ("func", "coroutine", "function", "forward", "_run", "__wrapped__", "on_invoke_tool")
    return any(home.owns(getattr(value, key, None)) for key in keys)


def _stand_in(
    adapter: Adapter, holder: Any, found: dict[str, Any], members: dict[str, Any]
) -> None:
    """Puts the tool in the place of members that are its object, or would get round its rules."""
    tool = adapter.tool
    for name, value in found.items():
        if value is not holder and value is not tool.written:
            continue
        is_alike = name == adapter.name and list(declarations(value)[0]) == adapter.parameters
        if value is holder or tool.is_guarded or is_alike:
            earlier = adapter_of(members.get(name))
            if earlier is None or tool.strictness > earlier.tool.strictness:
                members[name] = adapter.function


def _add(adapter: Adapter, members: dict[str, Any]) -> list[ConfigError]:
    there = members.setdefault(adapter.name, adapter.function)
    other = adapter_of(there)
    if (other.tool.written if other else there) != adapter.tool.written:
        problem = f"The tool {adapter.tool.name!r} has the name of another member. Rename one."
        return [ConfigError(problem)]
    if other and adapter.tool.strictness > other.tool.strictness:
        members[adapter.name] = adapter.function
    return []


def holder_names(module: ModuleType) -> set[str]:
    """The variables whose assignments would mislead: a snippet can't read them."""
    return {name for name, value in list(vars(module).items()) if _is_object(value)}
