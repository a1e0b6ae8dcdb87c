"""Finding what a module, an object or a function offers when it is made a tool.

That is all of the user's own code. Of a library it is the top level, and `reach` finds the rest.
"""

import ast
import importlib
import inspect
import sys
import typing
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define import adoption, classes, orms, records, routes, syntax
from legionpy._tools.define.callee import Callee, innermost, is_plain_constant
from legionpy._tools.define.hooks import ComponentBase, ToolBase, is_built_in, is_method
from legionpy._tools.define.links import linked, scopes
from legionpy._tools.define.masking import holds_secret
from legionpy._tools.define.names import distinct, is_legal
from legionpy._tools.define.provenance import Home, is_library, is_shell_like
from legionpy._tools.define.surface import OfferedClass, Surface
from legionpy._tools.define.variables import variables
from legionpy_sandbox.spelling import suggestion

_FEW_LAZY_NAMES = 100  # more of them are left to load when they are used


@dataclass(frozen=True)
class Asked:
    """What a tool's first options ask for, beyond what it offers of itself."""

    handles: Collection[type] = ()
    submodules: Collection[str] | bool = ()
    named: Collection[str] = ()  # in any option
    restricted: Collection[str] = ()  # in `exclude` or `needs_approval`


def is_function(target: object) -> bool:
    """Whether a target is one function, as opposed to an object with methods."""
    if isinstance(target, ToolBase | ComponentBase | ModuleType | type) or not callable(target):
        return False
    has_methods = any(
        is_legal(name) and is_method(value)
        for base in type(target).__mro__
        for name, value in vars(base).items()
    )
    return inspect.isroutine(target) or hasattr(target, "__wrapped__") or not has_methods


def discover(target: Any, name: str, asked: Asked, hidden: Collection[str] = ()) -> Surface:
    """`hidden` names the attributes of an object that are the framework's, not the tool's."""
    if isinstance(target, ModuleType):
        home = Home.of(target.__name__)
        members = _module_members(target, home)
        constants = module_constants(target, home)
    elif is_function(target):
        inner = innermost(target, getattr(target, "__name__", name))
        home = Home.of(getattr(inner, "__module__", None) or "builtins")
        members, constants = {name: target}, {}
    else:
        home = Home.of_class(type(target))
        members = _object_members(target, home, hidden)
        written = classes.class_constants(type(target), "handle", own_bases(target, home))
        constants = {
            key: value
            for key, value in written.items()
            if key not in hidden and syntax.is_same(value, getattr(target, key))
        }
    finder = _Finder(home, asked, type(target))
    finder.add_members(adoption.members(target, members))
    if home.is_library and callable(target) and not is_function(target):
        finder.add_calling(target)
    submodules = _submodules(target, home, asked.submodules)
    for path, module in submodules.items():
        members = adoption.members(module, _module_members(module, Home.of(module.__name__)))
        finder.add_members({f"{path}.{key}": value for key, value in members.items()})
        constants |= {f"{path}.{k}": v for k, v in module_constants(module, home).items()}
    objects = {} if is_function(target) else finder.add_sub_clients(target, submodules)
    surface = Surface(
        home,
        finder.settled(),
        finder.classes,
        constants,
        frozenset(asked.handles),
        submodules=submodules,
        names=finder.names,
        objects=objects,
    )
    return replace(surface, variables=variables(target, surface))


def _exported(module: ModuleType) -> list[str] | None:
    names = vars(module).get("__all__")
    return None if names is None else [name for name in names if isinstance(name, str)]


def _module_members(module: ModuleType, home: Home) -> dict[str, Any]:
    exported = _exported(module)
    names = list(vars(module)) if exported is None else exported
    if lazy := home.is_library and set(names) - vars(module).keys():
        left = lazy if len(lazy) > _FEW_LAZY_NAMES else set(routes.submodule_names(module))
        names = [name for name in names if name not in left or name in vars(module)]
    members = {}
    for name in filter(is_legal, names):
        value = getattr(module, name, None)
        if not callable(value) or typing.get_origin(value) or isinstance(value, typing.NewType):
            continue
        if home.is_library and not routes.is_routine(value, name) and not is_function(value):
            continue
        inner = innermost(value, name)
        if not isinstance(value, type) and not inspect.isroutine(inner) and exported is None:
            continue  # an object that happens to be callable, such as an app or a client
        is_own = home.owns(inner) or (inspect.isbuiltin(value) and value.__self__ is module)
        if inspect.ismethod(value) and exported is None:
            is_own = home.owns(type(value.__self__)) and is_own
        origin = getattr(inner, "__module__", None) or ""
        is_allowed = not is_shell_like(origin) or is_shell_like(module.__name__)
        if is_own or (exported is not None and is_allowed):
            members[name] = value
    return members


def module_constants(module: ModuleType, home: Home) -> dict[str, Any]:
    exported = _exported(module)
    if home.is_library:
        literals = {k: v for k, v in vars(module).items() if k.isupper() and is_plain_constant(v)}
    else:
        literals = _literals(module, 3)
    return {
        name: value
        for name, value in literals.items()
        if is_legal(name)
        and name != "TYPE_CHECKING"
        and (exported is None or name in exported)
        and syntax.is_same(value, vars(module).get(name, ...))
        and not holds_secret(name, value)
    }


def _literals(module: ModuleType, depth: int) -> dict[str, Any]:
    """A module's literal constants, and those that it takes from its own submodules."""
    source = syntax.module_source(module)
    if source is None:
        return {}
    found = {}
    for node in syntax.statements(source.tree) if depth else ():
        if isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            path = resolve_name("." * node.level + (node.module or ""), module.__package__)
            if path.startswith(f"{module.__name__}.") and path in sys.modules:
                theirs = _literals(sys.modules[path], depth - 1)
                wanted = {alias.name for alias in node.names}
                found.update({key: theirs[key] for key in theirs if wanted & {key, "*"}})
    return {**found, **syntax.literal_assignments(source.tree, True)}


def _submodules(target: Any, home: Home, asked: Collection[str] | bool) -> dict[str, ModuleType]:
    """Those that a package of the user's own offers, by their paths in it."""
    is_package = isinstance(target, ModuleType) and "__path__" in vars(target)
    if asked and not is_package:
        raise ConfigError("`submodules` is for a package, and this tool is none. Leave it out.")
    if home.is_library and isinstance(asked, Collection) and asked:
        raise ConfigError("An installed package offers all its submodules. Choose with `only`.")
    if home.is_library or not is_package or asked is False:
        return {}
    found: dict[str, ModuleType] = {}
    pending = [*_listed_submodules(target, "", asked is True), *(() if asked is True else asked)]
    for path in pending:
        found[path] = _import_submodule(target, path)
        pending += _listed_submodules(found[path], f"{path}.", asked is True)
    return dict(sorted(found.items()))


def _listed_submodules(package: ModuleType, prefix: str, everything: bool) -> list[str]:
    exported = _exported(package) or ()
    return [
        prefix + name
        for name in routes.submodule_names(package)
        if everything or name in exported
        if isinstance(vars(package).get(name, package), ModuleType)  # not hidden by its function
    ]


def _import_submodule(package: ModuleType, path: str) -> ModuleType:
    name = f"{package.__name__}.{path}"
    try:
        if not all(map(is_legal, path.split("."))):
            raise ModuleNotFoundError(name=name)
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = suggestion(path, routes.submodule_names(package))
            raise ConfigError(f"{package.__name__} has no submodule {path!r}. {hint}") from None
        raise ConfigError(
            f"{name} failed to import: {type(error).__name__}: {error}. Mend it, or name the "
            "submodules to offer: submodules=[...]."
        ) from error


def own_bases(target: object, home: Home) -> list[type]:
    """The classes whose methods an object offers: its own, and the user's that it inherits."""
    return [
        base
        for base in type(target).__mro__
        if not is_built_in(base)
        and (home.owns(base) or not (home.is_library or is_library(base.__module__)))
    ]


def _object_members(target: object, home: Home, hidden: Collection[str] = ()) -> dict[str, Any]:
    bases = own_bases(target, home)
    members = {
        name: getattr(target, name)
        for name, (base, value) in classes.defined_attributes(type(target)).items()
        if base in bases and is_legal(name) and name not in hidden
        if not classes.is_property(value)
        if inspect.isroutine(value) or (isinstance(value, type) and home.owns(value))
    }
    if home.is_library and not is_shell_like(home.module):
        return {
            name: value
            for name, value in members.items()
            if routes.is_routine(value, name) and routes.is_inside(value, name, target, home)
        }
    return {name: value for name, value in members.items() if callable(value)}


class _Finder:
    def __init__(self, home: Home, asked: Asked, tool_class: type) -> None:
        self.home, self.asked, self.tool_class = home, asked, tool_class
        self.callees: dict[str, Callee] = {}
        self.classes: dict[type, OfferedClass] = {}
        self.names: dict[str, str] = {}
        # Each with whether a signature or a field has it, and not only a function's body.
        self._unvisited: list[tuple[type, bool]] = [(cls, True) for cls in asked.handles]
        self._related: set[type] = set()  # rows that only another's relation leads to

    def add_members(self, members: Mapping[str, Any]) -> None:
        for path, value in members.items():
            if not isinstance(value, type):
                self._add_function(path, value)
            elif not self.home.is_library:
                self._add_class(value, path)
        while self._unvisited:
            self._visit(*self._unvisited.pop(0))

    def add_calling(self, client: Any) -> None:
        """For a library's object that is called, as a registry of units or a pipeline is."""
        if not is_shell_like(self.home.module) and adoption.ITSELF not in self.callees:
            self._add(Callee(adoption.ITSELF, "function", client.__call__, needs_listing=True))

    def add_sub_clients(self, target: Any, submodules: Collection[str]) -> dict[str, Any]:
        """The objects that options name paths through, such as `orders` in "orders.list"."""
        objects: dict[str, Any] = {}
        for path in sorted(self.asked.named):
            is_class = any(each.name == path for each in self.classes.values())
            if path not in self.callees and path not in self.names and not is_class:
                with suppress(AttributeError, routes.Absent):  # the option will say so
                    objects |= self._follow(target, path, submodules)
        self.add_members({})
        return objects

    def _follow(self, target: Any, path: str, submodules: Collection[str]) -> dict[str, Any]:
        if self.home.is_library:
            place = routes.Place(
                "", "module" if isinstance(target, ModuleType) else "object", target
            )
            found: dict[str, Any] = {}
            through = scopes(path)[1:]
            for name in path.split("."):
                place = routes.step(place, name, self.home, through)
                found |= {place.path: place.value} if place.kind == "object" else {}
            return found
        objects: dict[str, Any] = {}
        value, parts = target, path.split(".")
        by_name = {each.name: cls for cls, each in self.classes.items()}
        for at, scope in enumerate(reversed(scopes(path))):
            holder = value
            value = by_name.get(scope) or getattr(holder, parts[at] if is_legal(parts[at]) else "")
            is_open = scope in submodules or scope in by_name
            if not is_open and (
                isinstance(value, ModuleType | type) or is_shell_like(_origin(value))
            ):
                raise routes.Absent
            objects |= {} if is_open or routes.is_routine(value, parts[at]) else {scope: value}
        if not objects:
            return {}
        if path in objects:
            self._add_methods(
                target, path, value, _object_members(value, Home.of_class(type(value)))
            )
        else:
            scope, home = path.rpartition(".")[0], Home.of_class(type(holder))
            # To restrict one of its methods is to take the others for offered.
            is_opened = path in self.asked.restricted and not home.is_library
            self._add_methods(
                target,
                scope,
                holder,
                _object_members(holder, home) if is_opened else {parts[-1]: value},
            )
        return objects

    def _add_methods(
        self, target: Any, scope: str, holder: Any, members: Mapping[str, Any]
    ) -> None:
        head, *rest = scope.split(".")
        start = next((cls for cls, each in self.classes.items() if each.name == head), None)
        for name, function in members.items():
            if not isinstance(function, type):
                steps = [*rest, name] if start else [head, *rest, name]
                refind = partial(reduce, getattr, steps, start or target)
                holders = (target, *[None] * len(rest), holder)
                self._add_function(f"{scope}.{name}", function, refind=refind, holders=holders)

    def settled(self) -> dict[str, Callee]:
        for callee in classes.acting_constructors(self.callees.values()):
            assert callee.owner
            if self.classes[callee.owner].is_sibling and callee.path not in self.asked.named:
                del self.callees[callee.path]
            else:
                self.callees[callee.path] = callee.ruled(is_passive=False, read_only=False)
        return linked(self.callees)

    def _add_function(self, path: str, function: Any, **notes: Any) -> None:
        name = getattr(function, "__name__", path)
        callee = Callee(path, "function", function, written_as=name, **notes)
        if callee.inner is function:  # look beneath decorators that changed the name
            callee = Callee(path, "function", function, **notes)
        self._add(callee)

    def _add(self, callee: Callee, *, in_body: bool = True) -> None:
        self.callees[callee.path] = callee
        if not self.home.is_library:
            self._unvisited += ((c, True) for c in classes.mentioned_classes(callee, in_body=False))
            self._unvisited += ((c, False) for c in classes.mentioned_classes(callee) if in_body)

    def _visit(self, cls: type, is_declared: bool) -> None:
        """Adds a class that the tool takes, returns or raises."""
        if cls in self.classes or (
            cls in self.tool_class.__mro__ and cls not in self.asked.handles
        ):
            return
        if self.home.owns(cls) or cls in self.asked.handles:
            self._add_class(cls, None)
        elif _is_sibling(cls, is_declared):
            self._add_class(cls, None, is_sibling=True)

    def _add_class(self, cls: type, path: str | None, *, is_sibling: bool = False) -> None:
        if not classes.can_be_offered(cls):
            return
        if cls not in self.classes:
            is_nested = "." in (path or "")
            taken = {*self.callees, *(offered.name for offered in self.classes.values())}
            name = None if is_nested else path
            name = name or distinct(cls.__name__.lstrip("_").partition("[")[0], taken)
            kind = classes.kind_for(cls, name, self.asked.handles, self.asked.named)
            self._offer(OfferedClass(name, cls, kind, {}, path is not None, is_sibling))
        elif path and not (offered := self.classes[cls]).is_exported:  # met before, in a result
            self._offer(replace(offered, is_exported=True, is_sibling=False))
        name = self.classes[cls].name
        if path and path != name:
            members = (each.path for each in self.callees.values() if each.owner is cls)
            self.names |= {path + member[len(name) :]: member for member in (name, *members)}

    def _offer(self, offered: OfferedClass) -> None:
        cls, kind, named = offered.cls, offered.kind, self.asked.named
        bases = classes.lending_bases(cls, kind, self.home, self.asked.handles)
        is_closed = offered.is_sibling and offered.name not in named
        callees = classes.callees_of(offered, [] if is_closed else bases, named)
        taken = {callee.name for callee in callees if callee.kind != "constructor"}
        taken |= classes.fields_of(cls) if kind == "record" else set()
        constants = classes.class_constants(cls, kind, bases)
        constants = {name: value for name, value in constants.items() if name not in taken}
        self.classes[cls] = replace(offered, constants=constants)
        if kind == "record":
            self._unvisited += ((each, True) for each in self._field_classes(cls))
        if kind == "exception":
            self._unvisited += ((base, True) for base in cls.__mro__[1:])
        for callee in callees:
            self._add(callee, in_body=not (offered.is_sibling and callee.is_passive))
        for name, inner in vars(cls).items() if classes.is_users(cls) else ():
            if is_legal(name) and isinstance(inner, type) and records.kind_of(inner) == "enum":
                self._unvisited.append((inner, True))

    def _field_classes(self, cls: type) -> Iterable[type]:
        """Relations are followed once, or one row would bring the whole schema into the prompt."""
        found = records.field_classes(cls)
        if not orms.is_row_class(cls):
            return found
        if cls in self._related:
            return [each for each in found if not orms.is_row_class(each)]
        self._related |= set(found) - {each for each, _ in self._unvisited}
        return found


def _origin(value: Any) -> str:
    holder = value if callable(value) and hasattr(value, "__name__") else type(value)
    return str(getattr(holder, "__module__", None) or "")


def _is_sibling(cls: type, is_declared: bool) -> bool:
    """Whether a class from elsewhere is one that a snippet has to read, compare or catch."""
    kind = records.kind_of(cls)
    if classes.is_users(cls) or orms.is_row_class(cls):
        return is_declared or kind != "handle"
    is_standard = cls.__module__.partition(".")[0] in {*sys.stdlib_module_names, "legionpy"}
    return kind in ("enum", "exception") and not is_standard
