"""Tells whether what some source makes is the same as what the snippets have now."""

import ast
import dis
import functools
import re
import typing
from collections.abc import Iterator
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from legionpy_sandbox.guest.checkpoints import instances, tool_objects
from legionpy_sandbox.guest.checkpoints.references import ATOMS
from legionpy_sandbox.guest.language.names import words
from legionpy_sandbox.guest.language.ownership import (
    LOADED_PREFIX,
    STEP_PREFIX,
    dict_of,
    is_class,
    is_own_class,
    mro_of,
    name_of,
)
from legionpy_sandbox.guest.language.scope import BUILTINS, NAMESPACE, SOURCES
from legionpy_sandbox.guest.sources.statements import parse
from legionpy_sandbox.guest.standins import spec_of

_MOST_OBJECTS = 200_000
_MISSING = object()
_CACHE = type(functools.cache(len))
# Caches, and what says nothing about behaviour.
_IGNORED = words("""
    __annotations__ __annotate__ __annotate_func__ __annotations_cache__ __dict__ __weakref__
    __doc__ __firstlineno__ __slotnames__ __orig_bases__ __parameters__ __type_params__ _abc_impl
    _value2member_map_ _inverted_ __vectorcalloffset__ __classdictcell__
""")
# The native classes whose attributes are all of their state, or which `==` compares in full.
_OPEN = (property, classmethod, staticmethod, functools.partial, MethodType)
_VALUES = words("""
    array builtins collections _collections datetime decimal operator re _struct types typing
    zoneinfo
""")


class Unfit(Exception):
    """A variable can't come along. With no reason, its source gives another value."""

    def __init__(self, name: str, reason: str = "") -> None:
        self.name, self.reason = name, reason


def require_same(name: str, live: Any, made: Any) -> None:
    """Also of all the variables that their functions use. Raises `Unfit`."""
    pending, twins, count = [(name, live, made)], dict[int, tuple[Any, Any]](), 0
    while pending:
        name, live, made = pending.pop()
        if (count := count + 1) > _MOST_OBJECTS:
            raise Unfit(name, "is too large. Make it a parameter, or build it inside the function")
        if live is made:
            continue
        if type(live) not in ATOMS and type(live) not in (tuple, frozenset):
            known = twins.get(id(live)) or twins.get(id(made))
            if known and known[0] is live and known[1] is made:
                continue
            if known and (type(live) in (list, dict, set) or is_own_class(_class_of(live))):
                raise Unfit(name)  # one object on this side is two on that
            twins[id(live)] = twins[id(made)] = live, made
        if _is_from_source(live) and _is_from_source(made):
            if not _is_same_code(live.__code__, made.__code__):
                raise Unfit(name)
            pending += _variables(name, live, made)
        ones, others = _parts(name, live), _parts(name, made)
        if len(ones) != len(others) or ones[0] != others[0]:
            raise Unfit(name)
        pending += [(name, *pair) for pair in zip(ones[1:], others[1:], strict=True)]


def _class_of(value: Any) -> Any:
    return value if is_class(value) else type(value)


def _is_from_source(value: Any) -> bool:
    is_function = type(value) is FunctionType
    return is_function and value.__code__.co_filename.startswith((STEP_PREFIX, LOADED_PREFIX))


def _parts(name: str, value: Any) -> list[Any]:
    """First what `==` can compare, and then what has to be looked into."""
    kind = type(value)
    if kind in ATOMS:
        return [(kind, value if kind in (int, str, bytes) else repr(value))]
    if issubclass(kind, ModuleType):
        return [("module", vars(value).get("__name__"))]
    if tool_objects.is_fixed(value):
        spec = spec_of(value)
        return [("tool", spec.call if spec else id(value))]
    if kind is FunctionType:
        code, cells = value.__code__, [_contents(cell) for cell in value.__closure__ or ()]
        body = code.co_freevars if _is_from_source(value) else (code.co_code, code.co_names)
        defaults = value.__defaults__, value.__kwdefaults__
        return [(value.__name__, body), *defaults, _kept(vars(value)), cells]
    if is_class(value):
        if not is_own_class(value):
            return [id(value)]
        return [name_of(value), kind, mro_of(value)[1:], _kept(dict_of(value))]
    if kind is _CACHE:
        return [value.cache_parameters(), value.__wrapped__]
    if kind is MemberDescriptorType or kind is GetSetDescriptorType:
        return [value.__name__]
    if kind is dict or kind is MappingProxyType:
        return [dict, *value.keys(), *value.values()]
    if kind is list or kind is tuple:
        return [kind, *value]
    if kind is set or kind is frozenset:
        return [kind, *sorted(value, key=repr)]
    if issubclass(kind, PurePath):  # its slots are caches
        return [(kind, str(value))]
    if kind is object:
        return [object]
    if typing.get_origin(value) is not None:
        return ["alias", typing.get_origin(value), typing.get_args(value)]
    if kind in _OPEN or instances.is_transparent(kind):
        return ["object", kind, *_state(value)]
    # Such as a date, a pattern or an itemgetter, each of which prints all that it is.
    is_a_value = kind.__module__ in _VALUES and not hasattr(kind, "__next__")
    if name_of(kind) in ("_tuplegetter", "RLock"):  # namedtuple and cached_property have them
        return [kind]
    if is_a_value and not re.search(" at 0x[0-9a-f]+>", repr(value)):
        return [(kind, repr(value), value if "__eq__" in vars(kind) else None)]
    raise Unfit(name, f"holds a {name_of(kind)}, which can't be kept. Make it inside the function")


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _kept(members: Any) -> dict[str, Any]:
    return {key: members[key] for key in sorted(members) if key not in _IGNORED}


def _state(value: Any) -> Iterator[Any]:
    kind = type(value)
    yield instances.contents_of(value)
    for cls in mro_of(kind):
        for key, member in dict_of(cls).items():
            if type(member) is MemberDescriptorType and key not in _IGNORED:
                try:
                    yield member.__get__(value)
                except AttributeError:  # an empty slot
                    yield _MISSING
    if vars(type)["__dictoffset__"].__get__(kind):
        yield _kept(object.__getattribute__(value, "__dict__"))


def _is_same_code(one: CodeType, other: CodeType) -> bool:
    """By their source, since the same statement compiles differently in another place."""
    return not _definitions(one).isdisjoint(_definitions(other))


def _definitions(code: CodeType) -> set[str]:
    by_place = _functions_in(SOURCES.get(code.co_filename, ""))
    nodes = by_place.get((code.co_name, code.co_firstlineno), [])
    if len(nodes) > 1:  # lambdas on one line: it is the innermost that has all of its instructions
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
        nodes = [each for each in nodes if all(_holds(each, *span) for span in spans)][-1:]
    return {ast.dump(node) for node in nodes}


def _holds(function: Any, start: Any, end: Any) -> bool:
    first = function.lineno, function.col_offset
    return bool(first <= start and end <= (function.end_lineno, function.end_col_offset))


@functools.lru_cache(8)
def _functions_in(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    found: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), line), []).append(node)
    return found


def _variables(name: str, live: Any, made: Any) -> Iterator[tuple[str, Any, Any]]:
    is_the_snippets = live.__globals__ is NAMESPACE
    for operation, used in _globals_used(live.__code__):
        if not operation.startswith("LOAD"):
            advice = "Take it as a parameter, and return its new value"
            raise Unfit(name, f"assigns the global variable {used!r}. {advice}")
        if used == "__name__":
            continue
        pair = [each.__globals__.get(used, BUILTINS.get(used, _MISSING)) for each in (live, made)]
        if pair[0] is _MISSING and operation == "LOAD_GLOBAL":
            raise Unfit(name, f"uses {used!r}, which is not defined. Define or import it first")
        if pair[0] is BUILTINS["globals"]:
            raise Unfit(name, "uses globals(), which will hold other things later. Use parameters")
        yield used if is_the_snippets else name, pair[0], pair[1]


def _globals_used(code: CodeType) -> Iterator[tuple[str, str]]:
    for each in dis.get_instructions(code):
        if each.opname.endswith("_GLOBAL") or each.opname == "LOAD_NAME":
            yield each.opname, each.argval
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _globals_used(constant)
