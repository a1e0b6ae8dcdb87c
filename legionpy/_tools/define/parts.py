"""Finds what a class offers when it is first met, and puts that under the tool's rules."""

import contextlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, reduce
from types import ModuleType
from typing import Any

from legionpy._tools.define import classes, orms, outline, records, routes
from legionpy._tools.define.callee import Callee
from legionpy._tools.define.discovery import is_function
from legionpy._tools.define.links import linked, linked_to
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.provenance import (
    is_shell_like,
    requirements_of,
)
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.define.surface import OfferedClass, Surface
from legionpy_sandbox.wire.special import ENTERS, EXITS

_MOST_REMEMBERED = 20_000  # of the names that snippets have tried


class Parts:
    """What a tool offers of each class, worked out when an instance or a path leads to it."""

    def __init__(self, target: Any, surface: Surface) -> None:
        self.surface, self.home = surface, surface.home
        kind: Any = "module" if isinstance(target, ModuleType) else "object"
        self.top = Place("", "function" if is_function(target) else kind, target)
        # Where the paths of its classes start.
        self.package = target if kind == "module" else sys.modules.get(self.home.module)
        self._parts: dict[tuple[type, str | None], Surface | None] = {}
        self._base_names: dict[type, str] = {}
        self._by_identity: dict[str, type] = {}
        self._judged: dict[tuple[Any, ...], Callee | None] = {}

    def part(self, cls: type) -> Surface | None:
        """The surface that holds what an instance offers. None if the class isn't the tool's."""
        if cls in self.surface.classes:
            return self.surface
        if (cls, None) not in self._parts:
            self._parts[cls, None] = self._nearest_part(cls)
        return self._parts[cls, None]

    def _nearest_part(self, cls: type) -> Surface | None:
        surface = self.surface
        if not classes.can_be_offered(cls) or cls in surface.excluded_classes:
            return None
        if self._owns(cls):
            return self._part(cls, self._route_to(cls))
        if records.kind_of(cls) == "handle":  # a subclass from elsewhere is shown as its base
            for base in cls.__mro__[1:]:
                if base in surface.classes or base in surface.excluded_classes or self._owns(base):
                    return self.part(base)
        is_excluded = not surface.excluded_classes.isdisjoint(cls.__mro__)
        return self._part(cls, "") if self._is_readable(cls) and not is_excluded else None

    def offered(self, cls: type) -> OfferedClass | None:
        """The offered class that instances of `cls` are shown as."""
        part = self.part(cls)
        return part.nearest(cls) if part else None

    def _owns(self, cls: type) -> bool:
        if not self.home.is_library or cls.__module__ == "builtins":
            return False
        return self.home.owns(cls) or self._exported_as(cls) is not None or self.borrows(cls)

    def borrows(self, cls: type) -> bool:
        """Whether a class is from a package that this one is built on, as boto3 is on botocore."""
        root = str(cls.__module__).partition(".")[0]
        if not self.home.is_library or self.home.owns(cls) or root in sys.stdlib_module_names:
            return False
        return root in requirements_of(self.home.module) and self._exported_as(cls) is None

    def _is_readable(self, cls: type) -> bool:
        if cls.__module__ == "contextlib":
            return any(hasattr(cls, name) for name in ENTERS)
        if self.home.is_library:
            return False
        return (classes.is_users(cls) or orms.is_row_class(cls)) and not issubclass(cls, Enum)

    def _exported_as(self, cls: type) -> str | None:
        if self.top.kind != "module":
            return None
        names = (cls.__name__, *routes.names_at(self.top))
        found = next((n for n in names if vars(self.top.value).get(n) is cls and is_legal(n)), None)
        with contextlib.suppress(Absent):
            return found and routes.step(self.top, found, self.home).path
        return None

    def _route_to(self, cls: type) -> str:
        if self.top.kind != "module" or not self.home.is_library:
            return ""
        route = routes.route_to(cls, self.top.value)
        return route if route and "." not in route else self._exported_as(cls) or route or ""

    def _name_for(self, cls: type, route: str) -> str:
        """Its own, unless something else at the top of the tool has that."""
        if route and "." not in route:
            return route
        name = cls.__name__.lstrip("_").partition("[")[0]
        is_taken = self.top.kind == "module" and name in vars(self.top.value)
        if name in self.surface.callees or (is_taken and self.home.is_library):
            return route or f"{cls.__module__.rpartition('.')[2].lstrip('_')}.{name}"
        return name

    def _part(self, cls: type, route: str) -> Surface:
        name, is_own = self._name_for(cls, route), self._owns(cls)
        kind = classes.kind_for(cls, name, self.surface.handles, self.surface.names.values())
        is_exported = bool(route) and "." not in route
        offered = OfferedClass(name, cls, kind, {}, is_exported, not is_own, not is_exported, route)
        self._by_identity[offered.identity] = cls
        if cls.__module__ == "contextlib":  # the call that made it has passed the rules
            halves = (each for each in (*ENTERS, *EXITS) if hasattr(cls, each))
            edges = [
                Callee(f"context.{each}", "method", getattr(cls, each), cls) for each in halves
            ]
            return self._raw(edges, replace(offered, name="context", kind="handle"))
        bases = classes.lending_bases(cls, kind, self.home, self.surface.handles)
        callees = classes.callees_of(offered, bases if is_own else [])
        if kind == "handle" and is_own and self.top.kind == "module":
            callees.append(Callee(f"{name}.__setattr__", "method", _set_attribute, cls))
        acting = classes.acting_constructors(callees)
        callees = [
            self._placed(self._as_action(each) if each in acting else each, offered)
            for each in callees
            if is_own or each.kind != "constructor"
        ]
        taken = {each.name for each in callees if each.kind != "constructor"}
        taken |= {*records.field_names(cls)[0]} if kind == "record" else set()
        constants = classes.class_constants(cls, kind, bases)
        offered = replace(offered, constants={k: constants[k] for k in constants if k not in taken})
        return self._narrowed(self._raw(callees, offered))

    def _as_action(self, constructor: Callee) -> Callee:
        if constructor.owner in self._argument_classes:
            return constructor.ruled(is_listed=True)
        return constructor.ruled(is_passive=False, read_only=False)

    @cached_property
    def _argument_classes(self) -> set[type]:
        return classes.argument_classes(self.surface.callees.values())

    def _placed(self, callee: Callee, offered: OfferedClass) -> Callee:
        """Gives a member the names that a rule may know it by, and its name at the gate."""
        member = callee.path[len(offered.name) :]
        synonyms = {offered.route + member} if offered.route else set()
        inherited = {
            self._base_name(base) + member
            for base in offered.cls.__mro__[1:-1]
            if (member and self._has(base, callee.name))
            or (not member and "__init__" in vars(base))
        }
        # To list a class lists those below it that no snippet can name, such as a dialect's.
        synonyms |= set() if offered.is_exported or not member else inherited
        route = "" if callee.takes_instance else (offered.route or offered.identity) + member
        if callee.kind == "static" and not offered.route:
            callee, route = replace(callee, kind="method", function=_unbound), ""
        return callee.ruled(synonyms=frozenset(synonyms), aliases=frozenset(inherited), route=route)

    def _base_name(self, base: type) -> str:
        if base not in self._base_names:
            self._base_names[base] = self._name_for(
                base, self._route_to(base) if self._owns(base) else ""
            )
        return self._base_names[base]

    def _has(self, base: type, name: str) -> bool:
        is_dynamic = "__getattr__" in vars(base) or f"{base.__name__}.{name}" in self.surface.names
        return is_dynamic or any(name in vars(each) for each in base.__mro__)

    def _raw(self, callees: Iterable[Callee], offered: OfferedClass | None = None) -> Surface:
        by_path = linked({each.path: each for each in callees})
        held = {offered.cls: offered} if offered else {}
        return Surface(self.home, by_path, held, {}, self.surface.handles)

    def _narrowed(self, part: Surface) -> Surface:
        if self.surface.narrowings:
            root = self.package.__name__ if self.package else ""
            callees = {k: linked_to(self.surface, v, root) for k, v in part.callees.items()}
            part = replace(part, callees=callees)
        return reduce(lambda each, narrow: narrow(each), self.surface.narrowings, part)

    def _judge(self, callee: Callee, *key: Any) -> Callee | None:
        """The callee under the tool's rules, or None if they leave it out."""
        key = (callee.path, callee.kind, callee.owner, *key)
        if key not in self._judged:
            if len(self._judged) > _MOST_REMEMBERED:
                self._judged.clear()
            self._judged[key] = self._narrowed(self._raw([callee])).callees.get(callee.path)
        return self._judged[key]

    def key_of(self, cls: type) -> str:
        """That of one of the library's classes, without the work of finding its members."""
        route = self._route_to(cls)
        return route if route and "." not in route else f"{cls.__module__}:{cls.__qualname__}"

    def top_classes(self) -> list[Surface]:
        """The parts of the classes that a library has at its top level."""
        is_package = self.home.is_library and self.top.kind == "module"
        held = vars(self.top.value) if is_package else {}
        found = (held.get(name) for name in routes.names_at(self.top) if is_package)
        parts = (self.part(each) for each in found if isinstance(each, type) and self._owns(each))
        return [each for each in parts if each and each is not self.surface]

    def module(self, name: str) -> Any:
        """One of the library's, imported if it has to be, by way of its public packages."""
        root, *rest = name.split(".")
        place = Place("", "module", sys.modules.get(root))
        for part in rest if place.value and not is_shell_like(root) else ():
            if name not in sys.modules and is_legal(part):
                place = routes.submodule(place, part)
        return sys.modules.get(name)

    def class_named(self, name: str) -> type | None:
        """One of the library's, by the bare name that its documentation uses."""
        if not (self.home.is_library and name[:1].isupper() and is_legal(name)):
            return None
        packages = [self.home.module, *sorted(self.home.kin)]
        loaded = [path for path in list(sys.modules) if self.home.has_module(path)]

        def found_in(modules: Iterable[Any]) -> type | None:
            held = (getattr(each, "__dict__", {}).get(name) for each in modules)
            return next((c for c in held if isinstance(c, type) and self.home.owns(c)), None)

        if cls := found_in(map(sys.modules.get, sorted(loaded, key=lambda p: (p.count("."), p)))):
            return cls
        for path in (m for each in packages for m in outline.modules_defining(each, name)):
            with contextlib.suppress(Exception):
                return found_in([sys.modules.get(path) or __import__(path, fromlist=["_"])])
        return None

    @cached_property
    def never_from_data(self) -> "_NeverFromData":
        return _NeverFromData(self)


@dataclass(frozen=True)
class _NeverFromData:
    """What validation must not build: handles, and records that act under a rule."""

    parts: Parts

    def __contains__(self, cls: Any) -> bool:
        surface, home = self.parts.surface, self.parts.home
        if (offered := surface.classes.get(cls)) and offered.kind == "handle":
            return not offered.is_sibling
        if records.kind_of(cls) == "handle":
            is_data = issubclass(cls, str) or hasattr(cls, "__total__")
            return home.is_library and home.owns(cls) and not is_data
        if not (surface.is_guarded and records.runs_own_code(cls)):
            return False
        known = (self.parts.part(cls) or surface).known
        makers = (each for each in known if each.owner is cls and each.kind == "constructor")
        return any(each.is_excluded or each.approval_rules for each in makers)


def _unbound(self: object, /, *args: Any, **kwargs: Any) -> Any: ...


def _set_attribute(self: object, name: str, value: Any, /) -> None: ...
