"""Finding what a module, an object or a function offers."""

import ast
import dis
import inspect
import sys
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

from legionpy._tools.define import adoption, frameworks, records, syntax
from legionpy._tools.define.callee import EMPTY, Callee, closure, innermost
from legionpy._tools.define.hooks import ComponentBase, ToolBase, is_built_in, is_method
from legionpy._tools.define.masking import holds_secret, is_secret_name
from legionpy._tools.define.names import distinct, is_legal
from legionpy._tools.define.prose import words
from legionpy._tools.define.provenance import Home, is_library, is_shell_like, reachable
from legionpy._tools.define.surface import COMPARISONS, OPERATORS, OfferedClass, Surface

_READERS = COMPARISONS | words(
    "__len__ __iter__ __getitem__ __contains__ __bool__ __str__ __hash__"
)
# The special methods that each kind of class offers. A record is printed and compared as data.
_SPECIAL = {
    "handle": _READERS | OPERATORS | words("__enter__ __exit__ __call__ __setitem__ __delitem__"),
    "record": (OPERATORS | _READERS) - words("__eq__ __str__ __hash__"),
}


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


def discover(
    target: Any, name: str, handles: Collection[type] = (), hidden: Collection[str] = ()
) -> Surface:
    """`hidden` names the attributes of an object that are the framework's, not the tool's."""
    if isinstance(target, ModuleType):
        home = Home.of(target.__name__)
        members = _module_members(target, home)
        constants = _module_constants(target, home)
    elif is_function(target):
        inner = innermost(target, getattr(target, "__name__", name))
        home = Home.of(getattr(inner, "__module__", None) or "builtins")
        members, constants = {name: target}, {}
    else:
        home = Home.of(type(target).__module__)
        members = _object_members(target, home, hidden)
        constants = {
            key: value
            for key, value in _class_constants(type(target), own_bases(target, home)).items()
            if key not in hidden and syntax.is_same(value, getattr(target, key))
        }
    finder = _Finder(home, handles, type(target))
    for key, value in adoption.members(target, members).items():
        if isinstance(value, type):
            finder.add_class(value, key)
        else:
            finder.add(Callee(key, "function", value, written_as=getattr(value, "__name__", key)))
    for key, callee in finder.callees.items():  # look beneath decorators that changed the name
        if callee.kind == "function" and callee.inner is callee.function:
            finder.callees[key] = Callee(key, "function", callee.function)
    finder.add_reachable()
    for callee in acting_constructors(finder.callees.values()):
        finder.callees[callee.path] = callee.ruled(is_passive=False, read_only=False)
    callees = _with_aliases(finder.callees)
    return Surface(home, callees, finder.classes, constants, frozenset(handles))


def acting_constructors(callees: Collection[Callee]) -> list[Callee]:
    """A record that runs code when it is made, and is no function's argument, is an action."""
    suspects = [
        callee
        for callee in callees
        if callee.owner and callee.kind == "constructor" and callee.is_passive
        if records.runs_own_code(callee.owner)
    ]
    arguments = _argument_classes(callees) if suspects else set()
    return [callee for callee in suspects if callee.owner not in arguments]


def _argument_classes(callees: Collection[Callee]) -> set[type]:
    taken = (
        cls
        for callee in callees
        if not callee.is_passive
        for parameter in callee.signature.parameters.values()
        for cls in classes_in(callee.hint(parameter.annotation))
    )
    offered = {callee.owner for callee in callees}
    return reachable(taken, lambda cls: field_classes(cls) if cls in offered else ())


def _exported(module: ModuleType) -> list[str] | None:
    names = vars(module).get("__all__")
    return None if names is None else [name for name in names if isinstance(name, str)]


def _module_members(module: ModuleType, home: Home) -> dict[str, Any]:
    exported = _exported(module)
    members = {}
    for name in filter(is_legal, list(vars(module)) if exported is None else exported):
        value = getattr(module, name, None)
        if not callable(value) or typing.get_origin(value) or isinstance(value, typing.NewType):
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


def _module_constants(module: ModuleType, home: Home) -> dict[str, Any]:
    exported = _exported(module)
    return {
        name: value
        for name, value in _literals(module, home, 3).items()
        if is_legal(name)
        and (exported is None or name in exported)
        and syntax.is_same(value, vars(module).get(name, ...))
        and not holds_secret(name, value)
    }


def _literals(module: ModuleType, home: Home, depth: int) -> dict[str, Any]:
    """A module's literal constants, and those that it takes from its own submodules."""
    source = syntax.module_source(module)
    if source is None:
        numbers = {name: item for name, item in vars(module).items() if type(item) in (int, float)}
        return numbers if home.is_library else {}
    found = {}
    for node in syntax.statements(source.tree) if depth else ():
        if isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            path = resolve_name("." * node.level + (node.module or ""), module.__package__)
            if path.startswith(f"{module.__name__}.") and path in sys.modules:
                theirs = _literals(sys.modules[path], home, depth - 1)
                wanted = {alias.name for alias in node.names}
                found.update({key: theirs[key] for key in theirs if wanted & {key, "*"}})
    return {**found, **syntax.literal_assignments(source.tree)}


def own_bases(target: object, home: Home) -> list[type]:
    """The classes whose methods an object offers: its own, and the user's that it inherits."""
    return [
        base
        for base in type(target).__mro__
        if not is_built_in(base)
        and (home.owns(base) or not (home.is_library or is_library(base.__module__)))
    ]


def _attributes(cls: type, bases: Collection[type]) -> dict[str, Any]:
    """What `bases` define, less what a class outside them overrides."""
    found: dict[str, tuple[type, Any]] = {}
    for base in reversed(cls.__mro__):
        found.update({name: (base, value) for name, value in vars(base).items()})
    attributes = {name: value for name, (base, value) in found.items() if base in bases}
    if not frameworks.framework_of(cls):
        return attributes
    # A framework may also plant methods in the user's subclass, as pydantic does.
    return {
        name: value
        for name, value in attributes.items()
        if not frameworks.is_framework(found[name][0].__module__) and name != "model_post_init"
    }


def _is_property(attribute: object) -> bool:
    return inspect.isdatadescriptor(attribute) or isinstance(attribute, cached_property)


def _object_members(target: object, home: Home, hidden: Collection[str]) -> dict[str, Any]:
    return {
        name: getattr(target, name)
        for name, value in _attributes(type(target), own_bases(target, home)).items()
        if is_legal(name)
        and name not in hidden
        and not _is_property(value)
        and (inspect.isroutine(value) or (isinstance(value, type) and home.owns(value)))
        and callable(getattr(target, name))
    }


def _class_constants(cls: type, bases: Iterable[type]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for base in reversed(list(bases)):
        if place := syntax.locate(base):
            found.update(syntax.literal_assignments(place[1]))
    return {
        name: value
        for name, value in found.items()
        if is_legal(name)
        and syntax.is_same(value, inspect.getattr_static(cls, name, ...))
        and not holds_secret(name, value)
    }


class _Finder:
    def __init__(self, home: Home, handles: Collection[type], tool_class: type) -> None:
        self.home, self.handles, self.tool_class = home, handles, tool_class
        self.callees: dict[str, Callee] = {}
        self.classes: dict[type, OfferedClass] = {}
        self.unvisited: list[type] = list(handles)

    def add(self, callee: Callee) -> None:
        self.callees[callee.path] = callee
        self.unvisited += mentioned_classes(callee)

    def add_reachable(self) -> None:
        """Adds the tool's other classes, where what it offers takes, returns or raises them."""
        while self.unvisited:
            cls = self.unvisited.pop(0)
            is_ours = self.home.owns(cls) and cls not in self.tool_class.__mro__
            if is_ours or cls in self.handles:
                self.add_class(cls, None)

    def add_class(self, cls: Any, exported_as: str | None) -> None:
        if cls in self.classes or issubclass(cls, ToolBase | ComponentBase) or _is_only_a_type(cls):
            return
        if frameworks.is_frameworks_own(cls):
            return
        taken = {*self.callees, *(offered.name for offered in self.classes.values())}
        name = exported_as or distinct(cls.__name__.lstrip("_").partition("[")[0], taken)
        kind = "handle" if cls in self.handles else records.kind_of(cls)
        home = Home.of(cls.__module__)  # differs from the tool's for a class that was listed
        bases = [
            base
            for base in cls.__mro__[:-1]
            if home.owns(base) or self.home.owns(base) or base in self.handles
        ]
        if kind == "enum":
            constants = {key: records.enum_value(each) for key, each in cls.__members__.items()}
        else:
            constants = _class_constants(cls, bases)
        members = {} if kind == "exception" else dict(_class_members(cls, kind, bases))
        fields = records.field_hints(cls) if kind == "record" else {}
        constants = {key: constants[key] for key in constants if key not in {*members, *fields}}
        self.classes[cls] = OfferedClass(name, cls, kind, constants, exported_as is not None)
        self.unvisited += field_classes(cls) if fields else ()
        if kind == "exception":
            self.unvisited += bases
        is_data = kind == "record" and not records.has_private_defaults(cls)
        if is_data or (kind == "handle" and exported_as and not inspect.isabstract(cls)):
            self.add(Callee(name, "constructor", cls, cls, is_passive=is_data, read_only=is_data))
        for key, (role, function) in members.items():
            reads = role == "property" or key in _READERS
            path = f"{name}.{key}"
            self.add(Callee(path, role, function, cls, is_passive=reads, read_only=reads))


def _is_only_a_type(cls: type) -> bool:
    is_typed_dict = issubclass(cls, dict) and hasattr(cls, "__total__")
    return is_typed_dict or bool(getattr(cls, "_is_protocol", False))


def _class_members(cls: type, kind: str, bases: list[type]) -> Iterator[tuple[str, Any]]:
    fields = {*sum(records.field_names(cls), ())} if kind == "record" else set()
    attributes = _attributes(cls, bases)
    for name, value in attributes.items():
        if name in fields or not (is_legal(name) or name in _SPECIAL.get(kind, ())):
            continue
        if _is_property(value):
            if not is_secret_name(name):
                getter = getattr(value, "fget", None) or getattr(value, "func", None)
                yield name, ("property", getter or _reader(EMPTY))
        elif inspect.isroutine(value) and not _is_validator(cls, name):
            function = getattr(cls, name, None)
            is_static = isinstance(value, staticmethod) or hasattr(function, "__self__")
            if callable(function):
                yield name, ("static" if is_static else "method", function)
    for name, hint in _instance_attributes(bases).items() if kind == "handle" else ():
        is_taken = inspect.isroutine(attributes.get(name)) or _is_property(attributes.get(name))
        if is_legal(name) and not is_taken and not is_secret_name(name):
            yield name, ("property", _reader(hint))


def _is_validator(cls: type, name: str) -> bool:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    groups = ("field_validators", "model_validators", "field_serializers", "model_serializers")
    return name == "model_post_init" or any(name in getattr(decorators, g, ()) for g in groups)


def _reader(hint: Any) -> Any:
    """Stands for a plain attribute, to carry its type."""

    def read(self: object) -> None: ...

    read.__annotations__ = {} if hint is EMPTY else {"return": hint}
    return read


def _instance_attributes(bases: list[type]) -> dict[str, Any]:
    """The attributes that are annotated or set on `self`. Bytecode is there when source isn't."""
    found: dict[str, Any] = {}
    for base in reversed(bases):
        for function in filter(inspect.isfunction, vars(base).values()):
            code = getattr(inspect.unwrap(function), "__code__", function.__code__)
            if not code.co_argcount or dis.opmap["STORE_ATTR"] not in code.co_code[::2]:
                continue
            loaded = None
            for step in dis.get_instructions(code):
                if step.opname == "STORE_ATTR" and loaded == code.co_varnames[0]:
                    found.setdefault(step.argval, EMPTY)
                if step.opname != "EXTENDED_ARG":
                    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                    loaded = names[-1] if names and "LOAD_" in step.opname else None
        for name, annotation in records.annotations(base).items():
            if "ClassVar" not in str(annotation):
                found[name] = records.field_hints(base)[name]
    return found


def classes_in(hint: Any) -> Iterator[type]:
    parts = hint if isinstance(hint, list) else [typing.get_origin(hint) or hint]
    yield from (part for part in parts if isinstance(part, type))
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def field_classes(record: type) -> list[type]:
    return [cls for hint in records.field_hints(record).values() for cls in classes_in(hint)]


def returned_classes(callee: Callee) -> list[type]:
    return list(classes_in(callee.hint(callee.signature.return_annotation)))


def mentioned_classes(callee: Callee, *, in_body: bool = True) -> list[type]:
    """The classes that a function names in its annotations, and in its body."""
    signature = callee.signature
    written = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    found = [cls for each in written if each is not EMPTY for cls in classes_in(callee.hint(each))]
    if in_body and inspect.isfunction(callee.written):
        scope = callee.written.__globals__
        used = [scope.get(name) for name in _global_names(callee.written.__code__)]
        used += closure(callee.written).values()
        found += [value for value in used if isinstance(value, type)]
    return found


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _with_aliases(callees: Mapping[str, Callee]) -> dict[str, Callee]:
    """Links `pay_back = refund`, and a method to the one that it inherits or overrides."""
    same_code: dict[int, set[str]] = {}
    by_owner = {(callee.owner, callee.name): path for path, callee in callees.items()}
    for path, callee in callees.items():
        same_code.setdefault(id(callee.inner), set()).add(path)
    linked = {}
    for path, callee in callees.items():
        bases = callee.owner.__mro__ if callee.owner else ()
        inherited = {by_owner[key] for base in bases if (key := (base, callee.name)) in by_owner}
        # A function may be an object's method: `pay_back = Service().refund`.
        owners = {callee.owner, *type(getattr(callee.function, "__self__", None)).__mro__}
        twins = {p for p in same_code[id(callee.inner)] if callees[p].owner in owners}
        linked[path] = callee.ruled(aliases=frozenset(twins | inherited))
    return linked
