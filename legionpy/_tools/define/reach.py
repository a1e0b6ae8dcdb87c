"""Finds a tool's members when they are used, and puts each under the tool's rules.

A scan can't see submodules or lazy and dynamic members, and would take minutes on a large package.
"""

import contextlib
import inspect
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial, reduce
from types import ModuleType
from typing import Any

from legionpy._tools.define import classes, orms, outline, records, routes, syntax
from legionpy._tools.define.callee import EMPTY, Callee, is_plain_constant
from legionpy._tools.define.discovery import is_function
from legionpy._tools.define.links import linked, linked_to, scopes
from legionpy._tools.define.masking import holds_secret
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.provenance import (
    Home,
    is_library,
    is_shell_like,
    lends_methods,
    requirements_of,
)
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.define.surface import OfferedClass, Surface
from legionpy_sandbox.wire.special import ENTERS, EXITS

PACKAGE = "^"  # opens a path in a client's package, where only types are offered
_MOST_REMEMBERED = 20_000  # of the names that snippets have tried
_LEFT_OUT = "The tool's rules leave it out."


@dataclass(frozen=True)
class Found:
    place: Place
    callee: Callee | None = None  # that calls it, or reads a value that isn't a constant
    part: Surface | None = None  # that holds it, if it is a class


class Reach:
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

    # Classes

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

    def class_at(self, key: str) -> type | None:
        """The class whose key in this tool that is: its name, or else its identity."""
        if ":" not in key:
            with contextlib.suppress(Absent):
                found = self.find(key)
                return found.place.value if found.part else None
            return None
        cls = self._by_identity.get(key)
        module, _, path = key.partition(":")
        if cls is None and self.home.is_library and self.home.has_module(module):
            with contextlib.suppress(Absent, AttributeError):
                cls = reduce(getattr, path.split("."), self.module(module))
        return cls if isinstance(cls, type) and self.offered(cls) else None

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

    # Paths

    def find(self, path: str, *, as_module: bool = False) -> Found:
        """What is at a dotted path, if the rules leave it on offer. Raises `Absent`."""
        if path.startswith(PACKAGE):
            return self._type_in_package(path[1:].lstrip("."))
        if not path:
            return Found(self.top)
        if found := None if as_module and self.home.is_library else self._known(path):
            return found
        scope, _, name = path.rpartition(".")
        if not self.home.is_library:
            return self._nested_type(self.find(scope).place, name)
        if path in self.surface.excluded or any(
            e.path == path for e in self.surface.cut if not e.owner
        ):
            raise Absent(_LEFT_OUT)
        try:
            place = self._step(self.find(scope).place, name, as_module)
        except Absent as absent:
            place = self._other_way(scope, name, absent, as_module)
        return self._ruled(place)

    def _step(self, holder: Place, name: str, as_module: bool) -> Place:
        if holder.kind == "class" and name in (defined := classes.defined_attributes(holder.value)):
            value = defined[name][1]  # what the class offers of these is in its part
            if classes.is_property(value) or (
                inspect.isroutine(value) and callable(getattr(holder.value, name, None))
            ):
                raise Absent(_LEFT_OUT if self.surface.is_guarded else "Use it on an instance.")
        if as_module and holder.kind == "module":
            with contextlib.suppress(Absent):
                return routes.submodule(holder, name)
        return routes.step(holder, name, self.home, self.surface.objects)

    def _other_way(self, scope: str, name: str, absent: Absent, as_module: bool) -> Place:
        """A function may hide the submodule that it is named after, and a class have no path."""
        if not scope and not absent.args and not as_module and (cls := self.class_named(name)):
            return Place(name, "class", cls, (None,))
        if scope and not absent.args:
            holder = self.find(scope, as_module=True).place
            if holder.kind == "module":
                return self._step(holder, name, as_module)
        raise absent

    def _known(self, path: str) -> Found | None:
        surface = self.surface
        path = surface.names.get(path, path) if not self.home.is_library else path
        if (callee := surface.callees.get(path)) and callee.kind == "function":
            is_object = self.home.is_library and not routes.is_routine(callee.function, callee.name)
            return None if is_object else Found(Place(path, "function", callee.function), callee)
        if path in surface.constants:
            return Found(Place(path, "value", surface.constants[path]))
        for cls, offered in surface.classes.items():
            if offered.name == path and not offered.is_found:
                return Found(Place(path, "class", cls, (self.top.value,)), part=surface)
        if self.home.is_library:
            return None
        is_scope = any(path in scopes(each) for each in (*surface.submodules, *surface.objects))
        if is_scope and surface.excluded.isdisjoint(scopes(path)):
            return Found(Place(path, "module", surface.submodules.get(path)))
        return None

    def _nested_type(self, holder: Place, name: str) -> Found:
        """Such as `Order.Status`, or Django's `Order.DoesNotExist`."""
        is_class = holder.kind == "class" and is_legal(name)
        cls = inspect.getattr_static(holder.value, name, None) if is_class else None
        if isinstance(cls, type) and records.kind_of(cls) != "handle" and self.offered(cls):
            return Found(holder.child(name, "class", cls), part=self.part(cls))
        raise Absent

    def _type_in_package(self, path: str) -> Found:
        if not (self.home.is_library and self.package) or is_shell_like(self.home.module):
            raise Absent
        place = Place("", "module", self.package)
        for name in filter(None, path.split(".")):
            place = routes.step(place, name, self.home)
        if place.kind == "module":
            return Found(replace(place, path=f"{PACKAGE}.{path}".rstrip(".")))
        if place.kind == "class" and self.offered(place.value):
            return Found(place, part=self.part(place.value))
        raise Absent("Only the package's classes can be imported. Its client is the tool.")

    def _ruled(self, place: Place) -> Found:
        if place.kind == "class":
            return self._class(place)
        through = [each for each in place.holders if not isinstance(each, ModuleType | type)]
        synonyms = {
            f"{base.__name__}.{place.path.rpartition('.')[2]}"
            for base in (type(place.holders[-1]).__mro__[:-1] if through else ())
        }
        is_on_a_class = isinstance(place.holders[-1], type)
        synonyms |= (
            {f"{place.holders[-1].__name__}.{place.path.rpartition('.')[2]}"}
            if is_on_a_class
            else set()
        )
        notes: dict[str, Any] = {"holders": place.holders, "synonyms": frozenset(synonyms)}
        if through or place.kind == "value":
            notes["refind"] = _finder(place)
        key = type(place.holders[-1]), type(place.value)
        call = None
        if place.kind == "function" or (place.kind == "object" and callable(place.value)):
            is_method = is_on_a_class or any(each is not self.top.value for each in through)
            function = Callee(place.path, "function", place.value, needs_listing=is_method, **notes)
            call = self._judge(function, *key)
        if place.kind == "function":
            if call is None:
                raise Absent(_LEFT_OUT)
            return Found(place, call)
        is_free = self._is_free(place)
        read = Callee(
            place.path, "attribute", _reading(), read_only=True, is_passive=is_free, **notes
        )
        if (ruled := self._judge(read, *key, is_free)) is None:
            raise Absent(_LEFT_OUT)
        if place.kind != "value":
            return Found(place, call)
        return Found(
            place, None if self._is_constant(place) and not ruled.approval_rules else ruled
        )

    def _class(self, place: Place) -> Found:
        cls = place.value
        part = self.part(cls)
        if part and (offered := part.classes.get(cls)) and not offered.route:
            is_routed = self.top.kind == "module" and place.holders[0] is self.top.value
            if is_routed and all(isinstance(each, ModuleType | type) for each in place.holders):
                if (cls, place.path) not in self._parts:
                    self._parts[cls, place.path] = self._part(cls, place.path)
                part = self._parts[cls, place.path]
        if part is None or cls not in part.classes:
            raise Absent(_LEFT_OUT)
        return Found(place, part=part)

    def _is_free(self, place: Place) -> bool:
        """Whether it can be had under `only` without being named there."""
        if place.kind == "module":
            return not is_shell_like(self.home.module)
        if place.kind == "object":
            prefixes = (place.path, *(base.__name__ for base in type(place.value).__mro__))
            return any(
                not {*prefixes}.isdisjoint(scopes(each)) for each in self.surface.names.values()
            )
        holder, name = place.holders[-1], place.path.rpartition(".")[2]
        if isinstance(place.value, Enum) or self._is_constant(place):
            return True
        source = (
            syntax.module_source(holder)
            if isinstance(holder, ModuleType) and self.surface.is_closed
            else None
        )
        literals = syntax.literal_assignments(source.tree) if source else {}
        is_literal = name in literals and syntax.is_same(literals[name], place.value)
        return is_literal and not holds_secret(name, place.value)

    def _is_constant(self, place: Place) -> bool:
        name, value = place.path.rpartition(".")[2], place.value
        is_fixed = name.isupper() and isinstance(place.holders[-1], ModuleType | type)
        return is_fixed and is_plain_constant(value) and not holds_secret(name, value)

    # What only an instance has

    def member(self, instance: Any, name: str, *, is_call: bool) -> Callee:
        """What its class doesn't show: set on the instance, or made by `__getattr__`."""
        cls = type(instance)
        part, offered = self.part(cls), self.offered(cls)
        if part is None or offered is None or not is_legal(name):
            raise Absent
        path = f"{offered.name}.{name}"
        if any(each.path == path and each.owner is offered.cls for each in part.cut):
            raise Absent(_LEFT_OUT)
        base, defined = classes.defined_attributes(cls).get(name, (None, None))
        is_librarys = is_library(offered.cls.__module__) and not orms.is_row_class(cls)
        if base is not None and not _can_be_read(cls, name, base, defined, is_librarys):
            raise Absent
        if is_call:
            is_named = path in self.surface.names.values()
            if not (is_librarys or is_named):
                raise Absent("It is a method that the tool doesn't offer.")
            callee = Callee(path, "method", takes_anything, offered.cls)
        else:
            callee = Callee(
                path,
                "property",
                classes.reader(EMPTY),
                offered.cls,
                is_passive=True,
                read_only=True,
            )
        if (ruled := self._judge(self._placed(callee, offered))) is None:
            raise Absent(_LEFT_OUT)
        held = getattr(instance, "__dict__", {})
        if ruled.approval_rules and not is_call and (name not in held or callable(held[name])):
            return ruled.ruled(approval_rules=(), is_probe=True)  # or a person is asked twice
        return ruled

    def require_settable(self, instance: Any, name: str) -> None:
        """What can't be read can't be set either, and a method can't be replaced."""
        defined = inspect.getattr_static(type(instance), name, None)
        try:
            is_open = not self.member(instance, name, is_call=False).approval_rules
        except Absent:
            is_open = False
        if not is_open or (inspect.isroutine(defined) and not classes.is_property(defined)):
            raise AttributeError(f"{type(instance).__name__}.{name} can't be set")

    def may_call(self, instance: Any, name: str, method: Any) -> bool:
        """Whether a function that an instance turned out to hold is one of the tool's."""
        offered = self.offered(type(instance))
        if offered and f"{offered.name}.{name}" in self.surface.names.values():
            origin = getattr(inspect.unwrap(method), "__module__", None) or ""
            return not is_shell_like(origin)
        is_own = self.home.is_library and self.home.owns(type(instance))
        home = self.home if is_own else Home.of_class(type(instance))
        return home.is_library and routes.is_inside(method, name, instance, home)


@dataclass(frozen=True)
class _NeverFromData:
    """What validation must not build: handles, and records that act under a rule."""

    reach: Reach

    def __contains__(self, cls: Any) -> bool:
        surface, home = self.reach.surface, self.reach.home
        if (offered := surface.classes.get(cls)) and offered.kind == "handle":
            return not offered.is_sibling
        if records.kind_of(cls) == "handle":
            is_data = issubclass(cls, str) or hasattr(cls, "__total__")
            return home.is_library and home.owns(cls) and not is_data
        if not (surface.is_guarded and records.runs_own_code(cls)):
            return False
        known = (self.reach.part(cls) or surface).known
        makers = (each for each in known if each.owner is cls and each.kind == "constructor")
        return any(each.is_excluded or each.approval_rules for each in makers)


def _can_be_read(cls: type, name: str, base: type, defined: Any, is_librarys: bool) -> bool:
    if orms.is_row_class(cls):
        table = orms.table_of(cls)
        if name in (*table.columns, *table.to_one, *table.to_many, "pk"):
            return True
    if is_librarys:
        return not classes.is_users(base) and (
            Home.of(cls.__module__).owns(base) or lends_methods(base)
        )
    # What the user's class holds but didn't write as a literal may have come from the environment.
    return classes.is_users(base) and isinstance(defined, Enum | type | None | bool | int | float)


def _finder(place: Place) -> Any:
    """Reads the path again, from the last module on it."""
    modules = [at for at, each in enumerate(place.holders) if isinstance(each, ModuleType)]
    start = modules[-1] if modules else 0
    return partial(reduce, getattr, place.path.split(".")[start:], place.holders[start])


def _reading() -> Any:
    """Code of its own for each attribute, so that none is taken for another's alias."""
    return lambda: None


def takes_anything(self: object, /, *args: Any, **kwargs: Any) -> Any: ...


def _unbound(self: object, /, *args: Any, **kwargs: Any) -> Any: ...


def _set_attribute(self: object, name: str, value: Any, /) -> None: ...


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
