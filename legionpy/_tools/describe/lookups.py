"""Answers a worker that asks what is at a path in a tool, or whether some literals would fit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from legionpy._tools.call.handles import Handles
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.call.validation import EXACT
from legionpy._tools.define import records, routes
from legionpy._tools.define.links import scopes
from legionpy._tools.define.provenance import reachable
from legionpy._tools.define.reach import Found
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.describe.specs import bare_spec, class_spec, function_spec
from legionpy_sandbox import wire
from legionpy_sandbox.spelling import closest, did_you_mean
from legionpy_sandbox.wire.manifest import Answer, ClassSpec


def look_up(tool: CallableTool, path: str, how: str, handles: Handles) -> Answer:
    reach = tool.reach
    try:
        if how == "class":
            cls = reach.class_at(path) or handles.classes.get(f"{tool.name}.{path}")
            part, offered = (reach.part(cls), reach.offered(cls)) if cls else (None, None)
            return (
                Answer("class", spec=class_spec(tool, part, offered))
                if part and offered
                else Answer()
            )
        found = reach.find(path, as_module=how != "member")
        if how == "names":
            return Answer(
                "module", members=dict.fromkeys(names_offered(tool, found.place), Answer())
            )
        if how == "all":
            return Answer("module", members=dict(_everything(tool, found.place, handles)))
        return _answer(tool, found, handles)
    except Absent as absent:
        return Answer(message=str(absent) or _advice(tool, path))


def _answer(tool: CallableTool, found: Found, handles: Handles, *, in_full: bool = True) -> Answer:
    place = found.place
    describe = function_spec if in_full else bare_spec
    function = describe(tool.operation_for(found.callee)) if found.callee else None
    if found.part:
        return Answer("class", spec=class_spec(tool, found.part, found.part.classes[place.value]))
    if place.kind == "object":
        offered = tool.reach.offered(type(place.value))
        key = tool.key(offered) if offered else f"{tool.name}.{type(place.value).__qualname__}"
        handle = handles.add(key, place.value, f"{tool.name}.{place.path}")
        return Answer("object", function, value=wire.encode(replace(handle, key=key)))
    if place.kind == "value" and function is None:
        return Answer("constant", value=wire.encode(place.value))
    return Answer(place.kind, function, path=place.path)


def _everything(tool: CallableTool, place: Place, handles: Handles) -> Iterator[tuple[str, Answer]]:
    """For `import *`. A class is only named, and the worker asks for the rest when it is used."""
    for name in names_offered(tool, place):
        path = f"{place.path}.{name}".lstrip(".")
        with suppress(Absent):
            held = vars(place.value).get(name) if tool.surface.home.is_library else None
            if isinstance(held, type) and records.kind_of(held) in ("handle", "record"):
                routes.step(place, name, tool.surface.home)
                if tool.surface.excluded.isdisjoint(scopes(path)):
                    yield name, Answer("class", path=path, spec=_sketch(tool, held, path))
            elif (found := tool.reach.find(path)).place.kind != "value" or not found.callee:
                yield name, _answer(tool, found, handles, in_full=False)


def _sketch(tool: CallableTool, cls: type, path: str) -> ClassSpec:
    identities = tuple(f"{base.__module__}:{base.__qualname__}" for base in cls.__mro__[:1])
    key = f"{tool.name}.{tool.reach.key_of(cls)}"
    bases = ("tuple",) if records.is_named_tuple(cls) else ()
    return ClassSpec(
        cls.__name__,
        key,
        records.kind_of(cls),
        bases,
        identities=identities,
        route=path,
        is_sketch=True,
    )


def names_offered(tool: CallableTool, place: Place) -> list[str]:
    """Those that are worth suggesting. None of a client's is read, which may cost a request."""
    surface, prefix = tool.surface, f"{place.path}.".lstrip(".")
    if surface.is_closed or not surface.home.is_library:
        classes = (each.name for each in surface.classes.values())
        functions = (each.path for each in surface.functions)
        paths = (*functions, *classes, *surface.constants, *surface.submodules, *surface.names)
        below = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        names = list(dict.fromkeys(path.partition(".")[0] for path in below))
    else:
        names = [name for name in routes.names_at(place) if _may_be_inside(tool, place, name)]
    gone = {*surface.excluded, *(each.path for each in surface.cut if not each.owner)}
    return [name for name in names if prefix + name not in gone]


def _may_be_inside(tool: CallableTool, place: Place, name: str) -> bool:
    if place.kind == "class" or name not in getattr(place.value, "__dict__", ()):
        return True
    try:
        routes.step(place, name, tool.surface.home, tool.surface.objects)
    except Absent:
        return False
    return True


def _advice(tool: CallableTool, path: str) -> str:
    scope, _, name = path.rpartition(".")
    title = f"{tool.name}.{scope}".rstrip(".")
    with suppress(Absent):
        place = tool.reach.find(scope, as_module=True).place
        names = names_offered(tool, place)
        if place.kind == "module" and tool.surface.home.is_library and not tool.surface.is_closed:
            names += routes.submodule_names(place.value)
        if close := closest(name, [each for each in names if each != name]):
            return did_you_mean(close)
    return f'help("{title}") shows what it offers.' if "^" not in title else ""


def misfit(operation: Operation, literals: dict[str, Any]) -> str | None:
    """Why validation is sure to refuse these arguments, if it is."""
    parameters = {each.name: each for each in operation.parameters}
    sure = {
        name: value
        for name, value in literals.items()
        if name in parameters and _runs_no_code(operation.hint(parameters[name]))
    }
    try:
        operation.check_some(sure)
    except TypeError as error:
        return str(error)
    return None


def _runs_no_code(hint: Any) -> bool:
    """The user's validators run once, at the call, and may make anything of a value."""
    classes = reachable(records.classes_in(hint), _field_classes)
    return all(cls in EXACT or records.is_plain_type(cls) for cls in classes)


def _field_classes(cls: type) -> list[type]:
    has_fields = records.kind_of(cls) == "record" or hasattr(cls, "__total__")
    return records.field_classes(cls) if has_fields else []
