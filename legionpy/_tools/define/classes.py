"""What a class offers, and which further classes a function leads to."""

import dis
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from io import IOBase
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from legionpy._tools.define import frameworks, orms, records, syntax
from legionpy._tools.define.callee import EMPTY, Callee, closure, innermost, is_plain_constant
from legionpy._tools.define.hooks import ComponentBase, ToolBase
from legionpy._tools.define.masking import holds_secret, is_secret_name
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.prose import words
from legionpy._tools.define.provenance import (
    Home,
    is_library,
    is_shell_like,
    lends_methods,
    reachable,
)
from legionpy._tools.define.records import classes_in, field_classes
from legionpy._tools.define.surface import OfferedClass
from legionpy_sandbox.wire.special import COMPARISONS, ENTERS, EXITS, OPERATORS


def _dunders(names: str) -> frozenset[str]:
    return frozenset(f"__{name}__" for name in names.split())


READERS = COMPARISONS | _dunders(
    """
    len iter aiter next anext reversed getitem contains bool str repr format hash int float index
    complex bytes
    """
)
_ACTIONS = OPERATORS.union(
    ENTERS, EXITS, _dunders("neg pos abs invert round floor ceil trunc call setitem delitem")
)
# The special methods that each kind of class offers.
_SPECIAL = {
    "handle": READERS | _ACTIONS,
    "record": (READERS | _ACTIONS) - _dunders("reversed"),
    "enum": OPERATORS - _dunders("eq ne") | _dunders("str format bool"),
}
# Offered only where a person wrote them. The worker has the generated ones itself.
_AS_DATA = _dunders("eq ne repr hash")
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset)
_STREAM_READERS = words("read readline readlines")
_CONTAINER_READERS = words("get keys values items index count")


def can_be_offered(cls: type) -> bool:
    is_typed_dict = issubclass(cls, dict) and hasattr(cls, "__total__")
    is_only_a_type = is_typed_dict or bool(getattr(cls, "_is_protocol", False))
    is_a_tool = issubclass(cls, ToolBase | ComponentBase) or frameworks.is_frameworks_own(cls)
    return not (is_only_a_type or is_a_tool)


def is_users(cls: type) -> bool:
    module = cls.__module__
    return (
        isinstance(module, str)
        and not is_library(module)
        and module.partition(".")[0] != "legionpy"
    )


def kind_for(cls: type, name: str, handles: Collection[type], named: Collection[str]) -> Any:
    """A rule about one of its fields can hold only if each field is read through the gate."""
    if not (orms.is_row_class(cls) or hasattr(cls, "__attrs_attrs__")):
        return "handle" if cls in handles else records.kind_of(cls)
    if records.kind_of(cls) != "record" or (cls in handles and not orms.is_row_class(cls)):
        return "handle"
    is_ruled = any(f"{name}.{field}" in named for field in fields_of(cls))
    return "handle" if is_ruled else "record"


def fields_of(cls: type) -> set[str]:
    table = orms.table_of(cls) if orms.is_row_class(cls) else None
    relations = (*table.to_one, *table.to_many) if table else ()
    return {*sum(records.field_names(cls), ()), *relations}


def lending_bases(cls: type, kind: str, home: Home, handles: Collection[type]) -> list[type]:
    """Those whose methods it offers. An ORM's `save` and `delete` are never among them."""
    its_home = Home.of(cls.__module__)  # differs from the tool's for a class that was listed
    inherits_freely = kind == "handle" and its_home.is_library
    return [
        base
        for base in cls.__mro__[:-1]
        if base in handles
        or (
            not (orms.is_row_class(cls) and _is_the_orms(base))
            and (
                its_home.owns(base) or home.owns(base) or (inherits_freely and lends_methods(base))
            )
        )
    ]


def _is_the_orms(base: type) -> bool:
    return orms.is_orm(base.__module__) and not base.__module__.startswith("django.contrib.")


def class_constants(cls: Any, kind: str, bases: Iterable[type]) -> dict[str, Any]:
    if kind == "enum":
        return {key: records.enum_value(each) for key, each in cls.__members__.items()}
    found: dict[str, Any] = {}
    for base in reversed(list(bases)):
        if is_library(base.__module__):
            found |= {k: v for k, v in vars(base).items() if k.isupper() and is_plain_constant(v)}
        elif place := syntax.locate(base):
            found.update(syntax.literal_assignments(place[1]))
    return {
        name: value
        for name, value in found.items()
        if is_legal(name)
        and syntax.is_same(value, inspect.getattr_static(cls, name, ...))
        and not holds_secret(name, value)
    }


def callees_of(
    offered: OfferedClass, bases: list[type], named: Collection[str] = ()
) -> list[Callee]:
    """Its constructor and members. Of the methods, those of `bases` and those that are `named`."""
    cls, name, kind = offered.cls, offered.name, offered.kind
    if kind == "exception":
        return []
    callees = []
    is_row = orms.is_row_class(cls) and not records.declared_fields(cls)
    is_data = kind == "record" and not is_row and not records.has_private_defaults(cls)
    is_reached = offered.is_exported or offered.route or (offered.is_sibling and name in named)
    if is_data or (is_reached and (kind == "handle" or is_row) and not inspect.isabstract(cls)):
        callees.append(Callee(name, "constructor", cls, cls, is_passive=is_data, read_only=is_data))
    wanted = {path.removeprefix(f"{name}.") for path in named if path.startswith(f"{name}.")}
    for key, role, function, reads in _members(offered, bases, wanted):
        path = f"{name}.{key}"
        callees.append(Callee(path, role, function, cls, is_passive=reads, read_only=reads))
    return callees


def _members(
    offered: OfferedClass, bases: list[type], wanted: set[str]
) -> Iterator[tuple[str, Any, Any, bool]]:
    cls, kind = offered.cls, offered.kind
    fields = fields_of(cls) if kind == "record" else set()
    halves = (pair for pair in zip(ENTERS, EXITS, strict=True) if not wanted.isdisjoint(pair))
    wanted = wanted.union(*halves)
    defined = defined_attributes(cls)
    for name, (base, value) in defined.items():
        if name in fields or not (is_legal(name) or name in _SPECIAL.get(kind, ())):
            continue
        if name.startswith("__") and _worker_has(offered, name, base, value):
            continue
        is_lent = base in bases or name in wanted
        if is_property(value):
            is_readable = is_lent or is_users(base) or _lends_readers(offered, base)
            if is_readable and not is_secret_name(name) and name not in _SPECIAL["handle"]:
                getter = getattr(value, "fget", None) or getattr(value, "func", None)
                yield name, "property", getter or reader(EMPTY), True
        elif _is_method(cls, name, value):
            reads = name in READERS or (name in _CONTAINER_READERS and _is_container(base))
            reads = reads or (name in _STREAM_READERS and _is_a_librarys_stream(offered))
            is_pure = kind == "handle" and base in _IMMUTABLE and is_users(cls)
            is_pure = is_pure or (orms.is_row_class(cls) and orms.is_label(name, value))
            reads = reads or is_pure
            if (
                is_lent
                or is_pure
                or (reads and (kind == "handle" or is_users(base) or _lends_readers(offered, base)))
            ):
                function = getattr(cls, name)
                is_static = isinstance(value, staticmethod) or hasattr(function, "__self__")
                is_static = is_static or not hasattr(type(value), "__get__")
                yield name, "static" if is_static else "method", function, reads
    own = [base for base in cls.__mro__[:-1] if base in bases or is_users(base)]
    for name, hint in _instance_attributes(cls, own).items() if kind != "record" else ():
        value = defined.get(name, (cls, None))[1]
        is_taken = _is_method(cls, name, value) or is_property(value)
        if is_legal(name) and not is_taken and not is_secret_name(name):
            yield name, "property", reader(hint), True


def _worker_has(offered: OfferedClass, name: str, base: type, value: Any) -> bool:
    """Whether a stand-in does this itself. An ORM's row prints its fields, and goes by its key."""
    if offered.kind == "enum":
        return not (records.is_written(value) and is_users(base) and value.__module__ != "enum")
    if offered.kind != "record" or name not in _AS_DATA:
        return False
    is_written = records.is_written(inspect.unwrap(value) if callable(value) else value)
    is_generated = not is_written or value.__module__ in ("collections", "dataclasses")
    return is_generated or orms.is_row_class(offered.cls) or base is SimpleNamespace


def _lends_readers(offered: OfferedClass, base: type) -> bool:
    """Such as the `label` of Django's choices, and `is_authenticated` of its users."""
    if offered.kind == "enum":
        return base.__module__ not in ("enum", "builtins")
    is_row = orms.is_row_class(offered.cls)
    return is_row and offered.kind == "record" and base.__module__.startswith("django.contrib.")


def _is_a_librarys_stream(offered: OfferedClass) -> bool:
    """Such as the body of a download. To read it is no more than to iterate over it."""
    return issubclass(offered.cls, IOBase) and offered.is_found and not is_users(offered.cls)


def _is_container(base: type) -> bool:
    return base.__module__ in ("builtins", "collections", "collections.abc")


def defined_attributes(cls: type) -> dict[str, tuple[type, Any]]:
    """Each attribute of a class, with the base that it is from."""
    found: dict[str, tuple[type, Any]] = {}
    for base in reversed(cls.__mro__[:-1]):
        found.update({name: (base, value) for name, value in vars(base).items()})
    if not frameworks.framework_of(cls):
        return found
    # A framework may also plant methods in the user's subclass, as pydantic does.
    return {
        name: (base, value)
        for name, (base, value) in found.items()
        if not frameworks.is_framework(base.__module__) and name != "model_post_init"
    }


def is_property(attribute: object) -> bool:
    if inspect.isdatadescriptor(attribute) or isinstance(attribute, cached_property):
        return True
    kind = type(attribute)  # many libraries have their own cached_property
    return hasattr(kind, "__get__") and "property" in kind.__name__.lower()


def _is_method(cls: type, name: str, value: object) -> bool:
    if not inspect.isroutine(value) or _is_validator(cls, name):
        return False
    try:
        function = getattr(cls, name)
    except Exception:  # a descriptor may refuse to be read from its class
        return False
    origin = getattr(innermost(function, name), "__module__", None) or ""
    is_planted = not name.startswith("__") and is_shell_like(origin) and origin != "builtins"
    return callable(function) and not (
        is_planted and is_library(cls.__module__) and not is_shell_like(cls.__module__)
    )


def _is_validator(cls: type, name: str) -> bool:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    groups = ("field_validators", "model_validators", "field_serializers", "model_serializers")
    return name == "model_post_init" or any(name in getattr(decorators, g, ()) for g in groups)


def reader(hint: Any) -> Any:
    """Stands for a plain attribute, to carry its type."""

    def read(self: object) -> None: ...

    read.__annotations__ = {} if hint is EMPTY else {"return": hint}
    return read


def _instance_attributes(cls: type, bases: list[type]) -> dict[str, Any]:
    """The attributes that are annotated or set on `self`. Bytecode is there when source isn't."""
    found: dict[str, Any] = dict(orms.table_of(cls).columns) if orms.is_row_class(cls) else {}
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
                is_resolved = not is_library(base.__module__)  # which takes a large one too long
                found[name] = records.field_hints(base)[name] if is_resolved else annotation
    return found


def acting_constructors(callees: Collection[Callee]) -> list[Callee]:
    """A record that runs code when it is made, and is no function's argument, is an action."""
    suspects = [
        callee
        for callee in callees
        if callee.owner and callee.kind == "constructor" and callee.is_passive
        if records.runs_own_code(callee.owner)
    ]
    arguments = argument_classes(callees) if suspects else set()
    return [callee for callee in suspects if callee.owner not in arguments]


def argument_classes(callees: Iterable[Callee]) -> set[type]:
    taken = (
        cls
        for callee in callees
        if not callee.is_passive
        for parameter in callee.signature.parameters.values()
        for cls in classes_in(callee.hint(parameter.annotation))
    )
    return reachable(taken, lambda cls: field_classes(cls) if _is_record(cls) else ())


def _is_record(cls: type) -> bool:
    return records.kind_of(cls) == "record"


def returned_classes(callee: Callee) -> list[type]:
    return list(classes_in(callee.hint(callee.signature.return_annotation)))


def mentioned_classes(callee: Callee, *, in_body: bool = True) -> list[type]:
    """The classes that a function names in its annotations, and in its body."""
    signature = callee.signature
    written = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    found = [cls for each in written if each is not EMPTY for cls in classes_in(callee.hint(each))]
    if in_body and inspect.isfunction(callee.written):
        scope = callee.written.__globals__
        names = list(dict.fromkeys(_global_names(callee.written.__code__)))
        used: list[Any] = [*map(scope.get, names), *closure(callee.written).values()]
        for module in [each for each in used if type(each) is ModuleType]:  # errors.NotFound
            if module.__name__.partition(".")[0] not in sys.stdlib_module_names:
                used += map(vars(module).get, names)
        found += [value for value in used if issubclass(type(value), type)]
    return found


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
