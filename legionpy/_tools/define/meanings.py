"""What the dotted names in a library's options mean."""

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import replace
from types import ModuleType
from typing import Any

from legionpy._tools.define import orms, records, routes
from legionpy._tools.define.links import linked_to, scopes
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.reach import Found, Reach
from legionpy._tools.define.routes import Absent
from legionpy._tools.define.surface import Surface


def with_named(reach: Reach, names: Collection[str]) -> Surface:
    """A surface that also knows what these names mean, as far as they mean anything."""
    surface = reach.surface
    meanings, objects = dict(surface.names), dict(surface.objects)
    parts: list[Surface] = []
    for name in names:
        if reach.home.is_library and name not in meanings and name not in surface.callees:
            with contextlib.suppress(Absent):
                meanings[name] = _meaning(reach, name, parts, objects)
    if meanings == surface.names:
        return surface
    surface = replace(merged(surface, parts), names=meanings, objects=objects)
    root = reach.package.__name__ if reach.package else ""
    callees = {path: linked_to(surface, each, root) for path, each in surface.callees.items()}
    return replace(surface, callees=callees)


def _meaning(reach: Reach, name: str, parts: list[Surface], objects: dict[str, Any]) -> str:
    scope, _, last = name.rpartition(".")
    if scope and (found := class_in(reach, scope, last)):
        assert found.part
        offered = found.part.classes[found.place.value]
        path = f"{offered.name}.{last}"
        is_field = (
            offered.kind == "record"
            and orms.is_row_class(offered.cls)
            and last in records.field_hints(offered.cls)
        )
        is_dynamic = hasattr(offered.cls, "__getattr__") and is_legal(last)
        if path in found.part.callees or last in offered.constants or is_dynamic or is_field:
            parts.append(found.part)
            return f"{scope}.{last}" if scope == offered.route else path
    found = reach.find(name)
    holders = zip(
        reversed(scopes(name)), (*found.place.holders[1:], found.place.value), strict=False
    )
    if found.place.kind != "class" and found.place.holders:
        objects |= {
            path: each
            for path, each in holders
            if not isinstance(each, ModuleType | type)
            and (path != name or found.place.kind == "object")
        }
    if found.part:
        parts.append(found.part)
        offered = found.part.classes[found.place.value]
        return name if name == offered.route else offered.name
    inside = [found]
    if found.place.kind in ("module", "object"):
        for member in routes.names_at(found.place):
            with contextlib.suppress(Absent):
                inside.append(reach.find(f"{name}.{member}"))
    functions = {
        each.callee.path: each.callee
        for each in inside
        if each.callee and each.callee.kind == "function"
    }
    parts.append(Surface(reach.home, functions, {}, {}))
    return name


def class_in(reach: Reach, scope: str, member: str) -> Found | None:
    """The class that "Image.resize" speaks of, though a module may have its name too."""
    found = reach.find(scope)
    if found.place.kind == "module" and not hasattr(found.place.value, member):
        with contextlib.suppress(Absent):
            found = reach.find(f"{scope}.{scope.rpartition('.')[2]}")
    return found if found.part else None


def merged(surface: Surface, parts: Iterable[Surface]) -> Surface:
    callees, offered, cut = dict(surface.callees), dict(surface.classes), surface.cut
    for part in parts:
        taken = {each.name for each in offered.values()}
        if not any(cls in offered or each.name in taken for cls, each in part.classes.items()):
            callees, cut = {**part.callees, **callees}, (*cut, *part.cut)
            offered |= part.classes
    return replace(surface, callees=callees, classes=offered, cut=cut)
