"""Search that reaches into a library: its submodules, its classes' methods and its sub-clients."""

from collections.abc import Iterator
from contextlib import suppress
from time import process_time
from typing import Any, NamedTuple

from legionpy._tools.call.operation import Operation
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.define import outline, routes
from legionpy._tools.define.outline import Definition
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.define.vocabulary import terms
from legionpy._tools.describe.search import outlined_text

_SUB_CLIENT_SECONDS = 0.4  # of the processor: a client may import each as it is first used
_EXTRA_SECONDS = 2  # rather than find nothing
_MOST_SUB_CLIENTS = 300
_DEEPEST = 3
Texts = tuple[str, str, str]


class Lead(NamedTuple):
    """Something that may be on offer. Only the best are followed, since that imports them."""

    tool: CallableTool
    definition: Definition | None = None
    path: str = ""


def leads(tool: CallableTool, query: str) -> dict[Lead, Texts]:
    reach = tool.reach
    if not reach.home.is_library or tool.is_function or reach.package is None:
        return {}
    found = dict(_on_sub_clients(tool, query)) if reach.top.kind == "object" else {}
    if not tool.surface.is_closed:
        for definition in outline.definitions(reach.package.__name__, query.split()):
            if reach.top.kind == "module" or definition.kind == "method":
                found[Lead(tool, definition)] = outlined_text(definition)
    return found


def _on_sub_clients(tool: CallableTool, query: str) -> Iterator[tuple[Lead, Texts]]:
    """Breadth first, and those before others whose names the query has."""
    wanted, deadline = set(terms(query)), process_time() + _SUB_CLIENT_SECONDS
    seen, pending = {id(tool.target)}, [(False, 0, "")]
    has_found = False
    while pending and len(seen) < _MOST_SUB_CLIENTS:
        pending.sort(reverse=True)
        is_a_guess, depth, path = pending.pop()
        if is_a_guess and process_time() > deadline + (0 if has_found else _EXTRA_SECONDS):
            return
        try:
            place = tool.reach.find(path).place
        except Absent:
            continue
        if place.kind != "object" or (path and id(place.value) in seen):
            continue
        seen.add(id(place.value))
        # A client that makes its sub-clients on demand may not list them.
        guesses = (word + end for word in query.lower().split() for end in ("", "s"))
        for name in dict.fromkeys([*routes.names_at(place), *filter(_is_lazy(place), guesses)]):
            inner, defined = f"{path}.{name}".lstrip("."), getattr(type(place.value), name, None)
            if routes.is_routine(defined, name):
                doc = str(defined.__doc__ or "")[:300]
                if path and not wanted.isdisjoint(terms(f"{inner} {doc}")):
                    has_found = True
                    yield Lead(tool, path=inner), (inner, doc.strip().partition("\n")[0], doc)
            elif depth < _DEEPEST and not name.startswith("with_"):
                pending.append((wanted.isdisjoint(terms(name)), depth + 1, inner))


def _is_lazy(place: Place) -> Any:
    has_hook = hasattr(type(place.value), "__getattr__")
    return lambda name: has_hook and name.isidentifier()


def follow(lead: Lead) -> Operation | None:
    """What it leads to, if the tool offers that."""
    tool, reach, definition = lead.tool, lead.tool.reach, lead.definition
    with suppress(Absent):
        if definition is None:
            callee = reach.find(lead.path).callee
            return tool.operation_for(callee) if callee else None
        head, _, member = definition.qualname.partition(".")
        module = reach.module(definition.module) or _loaded_lazily(tool, definition.module, head)
        thing = getattr(module, head, None)
        route = routes.route_to(thing, reach.package) if thing and reach.package else None
        if isinstance(thing, type):
            is_routed = route and reach.top.kind == "module"
            part = reach.find(route).part if route and is_routed else reach.part(thing)
            for callee in part.members(thing) if part else ():
                if callee.name == member if member else callee.kind == "constructor":
                    return tool.operation_for(callee)
        elif route and (callee := reach.find(route).callee):
            return tool.operation_for(callee)
    return None


def _loaded_lazily(tool: CallableTool, private_module: str, name: str) -> Any:
    """A package imports such a module when it is first asked for something in it."""
    package = tool.reach.module(private_module.partition("._")[0])
    if package is not None:
        routes.step(Place("", "module", package), name, tool.surface.home)
    return tool.reach.module(private_module)
