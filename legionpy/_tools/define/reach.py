"""Finds a tool's members when they are used, and puts each under the tool's rules.

A scan can't see submodules or lazy and dynamic members, and would take minutes on a large package.
"""

import contextlib
import inspect
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial, reduce
from types import ModuleType
from typing import Any

from legionpy._tools.define import classes, orms, records, routes, syntax
from legionpy._tools.define.callee import EMPTY, Callee, innermost, is_plain_constant
from legionpy._tools.define.links import scopes
from legionpy._tools.define.masking import holds_secret, is_secret_name
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.parts import Parts
from legionpy._tools.define.provenance import (
    Home,
    is_library,
    is_shell_like,
    lends_methods,
)
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.define.surface import Surface

PACKAGE = "^"  # opens a path in a client's package, where only types are offered
_LEFT_OUT = "The tool's rules leave it out."


@dataclass(frozen=True)
class Found:
    place: Place
    callee: Callee | None = None  # that calls it, or reads a value that isn't a constant
    part: Surface | None = None  # that holds it, if it is a class


class Reach(Parts):
    """Adds what is found by a path, or on an instance, to what is found by a class."""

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
        if path in surface.variables and (read := self._variable(path)):
            return Found(Place(path, "value", routes.UNREAD), read)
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

    def _variable(self, path: str) -> Callee | None:
        """What reads one. Under a rule, what it has come to hold may be what the rule keeps out."""
        surface, name = self.surface, path.rpartition(".")[2]
        holder = surface.variables[path]
        offered = surface.classes.get(holder) if isinstance(holder, type) else None
        literals, key = (offered.constants, name) if offered else (surface.constants, path)
        if key not in literals:
            return None

        def read() -> Any:
            value = getattr(holder, name)
            if syntax.is_same(literals[key], value):
                return value
            is_data = not classes.is_users(type(value)) or records.kind_of(type(value)) != "handle"
            is_secret = is_secret_name(name) or holds_secret(name, value) or surface.bound_values
            if surface.is_guarded or is_secret or not is_data:
                raise AttributeError(
                    f"{path} has changed, and only the tool's code can read it now"
                )
            return value

        callee = Callee(path, "attribute", _reading(), refind=read, read_only=True, is_passive=True)
        return self._judge(callee)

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
            top, *between = place.holders
            if top is self.top.value and all(isinstance(e, ModuleType | type) for e in between):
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
        for each in part.cut:
            if each.path == path and each.owner is offered.cls:
                advice = f" The user can list {path!r} in its options."
                raise Absent(_LEFT_OUT + ("" if each.is_excluded else advice))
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

    def is_ruled_code(self, name: str, function: Any) -> bool:
        """Whether what an instance holds is a function or a method that a rule speaks of."""
        twins = self.surface.by_code.get(id(innermost(function, name)), ())
        return any(each.is_excluded or each.approval_rules for each in twins)

    def may_call(self, instance: Any, name: str, method: Any) -> bool:
        """Whether a function that an instance turned out to hold is one of the tool's."""
        offered = self.offered(type(instance))
        if offered and f"{offered.name}.{name}" in self.surface.names.values():
            origin = getattr(inspect.unwrap(method), "__module__", None) or ""
            return not is_shell_like(origin)
        is_own = self.home.is_library and self.home.owns(type(instance))
        home = self.home if is_own else Home.of_class(type(instance))
        return home.is_library and routes.is_inside(method, name, instance, home)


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
