"""A tool as the worker needs to know it."""

import builtins
import zlib
from collections.abc import Mapping
from enum import Enum
from inspect import Parameter as InspectedParameter
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

from msgspec.structs import replace

from legionpy._base.code import Code
from legionpy._tools.call.instances import enum_traits
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.call.validation import exact_types
from legionpy._tools.define import orms
from legionpy._tools.define.adoption import ITSELF
from legionpy._tools.define.callee import is_required, is_union
from legionpy._tools.define.classes import is_users
from legionpy._tools.define.hooks import ToolBase
from legionpy._tools.define.output_type import OutputType
from legionpy._tools.define.prose import shorten
from legionpy._tools.define.provenance import is_library
from legionpy._tools.define.records import declared_fields, is_frozen, left_out_of
from legionpy._tools.define.surface import OfferedClass, Surface
from legionpy_sandbox import wire
from legionpy_sandbox.wire.manifest import ClassSpec, FunctionSpec, Parameter, ToolSpec

_KINDS: Any = ("positional", "either", "args", "keyword", "kwargs")  # in the order of inspect's
_LONGEST_DOC = 500  # for __doc__ alone: help() asks the host


def tool_spec(tool: CallableTool) -> ToolSpec:
    """Of a library, next to nothing: the worker asks for each member when a snippet wants it."""
    surface, is_librarys = tool.surface, tool.surface.home.is_library
    functions = [
        function_spec(each)
        for each in tool.operations_of(None)
        if each.name == tool.name or not (is_librarys or "." in each.callee.path)
    ]
    itself = next((each for each in functions if each.call == tool.name), None)
    functions = [each for each in functions if each is not itself]
    if itself and is_librarys and not (tool.is_function or tool.is_module):  # it has paths too
        functions = [replace(itself, name=ITSELF)]
        itself = None
    # Bases first, so that they can be built in order.
    classes = sorted(surface.classes.values(), key=lambda each: len(each.cls.__mro__))
    constants = {
        name: each
        for name, each in surface.constants.items()
        if "." not in name and name not in surface.variables
    }
    path = tool.target.__name__ if isinstance(tool.target, ModuleType) else ""
    rules = [*surface.callees, "", *(each.path for each in surface.cut), *sorted(surface.excluded)]
    return ToolSpec(
        tool.name,
        function=itself,
        functions=tuple(functions),
        classes=tuple(class_spec(tool, surface, each) for each in classes if not each.is_found),
        constants=b"" if is_librarys else _constants(constants),
        aliases=(path,) if path.endswith(f".{tool.name}") else (),
        is_class=isinstance(tool.target, ToolBase),
        rules=zlib.crc32(f"{rules}{len(surface.narrowings)}".encode()) + 1,
        is_lazy=is_librarys
        or bool(
            surface.submodules
            or surface.objects
            or surface.variables.keys() & surface.constants.keys()
        ),
        library=(path or surface.home.module) if is_librarys else "",
        is_client=is_librarys and not path,
        has_namesake=bool(path) and callable(vars(tool.target).get(tool.name)),
    )


def function_spec(operation: Operation) -> FunctionSpec:
    parameters = tuple(
        Parameter(each.name, _KINDS[each.kind], is_required(each), _sure_to_fit(operation, each))
        for each in operation.parameters
    )
    typed_by = (each.name for each in operation.parameters if operation.hint(each) is OutputType)
    takes_code = tuple(
        (at if each.kind <= each.POSITIONAL_OR_KEYWORD else -1, each.name)
        for at, each in enumerate(operation.parameters, operation.takes_instance)
        if operation.hint(each) is Code
    )
    return FunctionSpec(
        operation.short_name,
        operation.name,
        operation.signature,
        parameters if operation.callee.has_signature else None,
        shorten(operation.doc, _LONGEST_DOC),
        "" if operation.takes_instance else next(typed_by, ""),
        takes_code,
        _is_code(operation, operation.callee.signature.return_annotation),
    )


def needs_a_sandbox(operation: Operation) -> bool:
    """Whether it takes or gives source, which only a worker can gather or run."""
    signature = operation.callee.signature
    annotations = (each.annotation for each in signature.parameters.values())
    return any(_is_code(operation, each) for each in (signature.return_annotation, *annotations))


def _is_code(operation: Operation, annotation: object) -> bool:
    """No other annotation has to be evaluated."""
    may_be = annotation is Code or (type(annotation) is str and "Code" in annotation)
    return may_be and operation.callee.hint(annotation) is Code


def bare_spec(operation: Operation) -> FunctionSpec:
    """Only its name, which takes no inspection."""
    return FunctionSpec(operation.short_name, operation.name, f"{operation.short_name}(...)")


def _sure_to_fit(operation: Operation, parameter: InspectedParameter) -> tuple[str, ...] | None:
    """The literals that the worker needn't ask about before a run. None for all."""
    hint = operation.hint(parameter)
    if hint is Any or hint is object or operation.takes_instance:
        return None
    exact = {kind.__name__ for kind in exact_types(hint)}
    exact |= {"int"} if "float" in exact else set()
    exact |= {"NoneType"} if parameter.default is None else set()
    for choice in get_args(hint) if is_union(hint) else (hint,):
        is_enum = isinstance(choice, type) and issubclass(choice, Enum)
        values = [each.value for each in choice] if is_enum else []
        values += get_args(choice) if get_origin(choice) is Literal else ()
        texts = (repr(each) for each in values[:50] if type(each) in (str, int))
        exact |= {text for text in texts if operation.tool.scrub(text) == text}
    return tuple(sorted(exact))


def class_spec(tool: CallableTool, part: Surface, offered: OfferedClass) -> ClassSpec:
    cls, members = offered.cls, tool.operations_of(offered.cls, part)
    is_librarys = is_library(str(cls.__module__))
    describe = bare_spec if is_librarys else function_spec

    def of_kind(kind: str) -> tuple[FunctionSpec, ...]:
        return tuple(describe(each) for each in members if each.kind == kind)

    # A snippet's own fallback, such as a dict's `update` or `+` for `+=`, would answer in silence.
    fallback: Any = (tuple if issubclass(cls, tuple) else dict) if offered.kind == "record" else ()
    refused = tuple(
        FunctionSpec(each.name, f"{tool.name}.{each.path}", "")
        for each in part.cut
        if each.owner is cls and each.takes_instance and each.name != "__repr__"
        if each.name.startswith("__") or (fallback and hasattr(fallback, each.name))
    )
    constructor = next((each for each in members if each.kind == "constructor"), None)
    is_row = offered.kind == "record" and orms.is_row_class(cls)
    is_data = offered.kind == "record" and not is_row
    has_hook = any("__getattr__" in vars(b) for b in cls.__mro__ if b.__module__ != "pydantic.main")
    return ClassSpec(
        cls.__name__ if offered.is_found else offered.name,
        tool.key(offered),
        offered.kind,
        _bases(tool, offered),
        function_spec(constructor) if constructor else None,
        of_kind("method") + refused,
        of_kind("static"),
        of_kind("property"),
        _constants(
            {
                k: v
                for k, v in offered.constants.items()
                if f"{offered.name}.{k}" not in part.variables
            }
        ),
        offered.kind == "record" and is_frozen(cls),
        identities=tuple(f"{base.__module__}:{base.__qualname__}" for base in cls.__mro__[:-1]),
        route=offered.route
        or ("" if offered.is_found or not _has_more(tool, offered) else offered.name),
        dynamic=f"{tool.name}.{offered.name}" * (offered.kind == "handle" or is_row or has_hook),
        primary_key=orms.table_of(cls).primary_key if is_row and not declared_fields(cls) else (),
        uncompared=left_out_of(cls, "compare") if is_data else (),
        unprinted=left_out_of(cls, "repr") if is_data else (),
        by_identity=is_data and not any("__eq__" in vars(base) for base in cls.__mro__[:-1]),
        module="" if offered.is_found else _home_elsewhere(tool, offered),
    )


def _bases(tool: CallableTool, offered: OfferedClass) -> tuple[str, ...]:
    bases = []
    for base in offered.cls.__mro__[1:-1]:
        # An exception's have to exist in the worker. For the rest, their identities are enough.
        is_error = offered.kind == "exception" and issubclass(base, BaseException)
        other = tool.reach.offered(base) if is_error else tool.surface.classes.get(base)
        if other and other.kind == offered.kind and (is_error or not other.is_found):
            bases.append(tool.key(other))
        elif is_error and getattr(builtins, base.__name__, None) is base:
            bases.append(base.__name__)
    return (*bases, *(enum_traits(offered.cls) if offered.kind == "enum" else ()))


def _has_more(tool: CallableTool, offered: OfferedClass) -> bool:
    """Whether there are paths that go on from one of the user's classes."""
    nested = (value for base in offered.cls.__mro__[:-1] for value in vars(base).values())
    paths = (*tool.surface.objects, *tool.surface.variables)
    is_passed = any(path.startswith(f"{offered.name}.") for path in paths)
    return is_passed or any(isinstance(each, type) and is_users(each) for each in nested)


def _home_elsewhere(tool: CallableTool, offered: OfferedClass) -> str:
    """The module that the tool's source imports a class from, if snippets have no such tool."""
    module = offered.cls.__module__
    offered_modules = {each.__name__ for each in tool.surface.submodules.values()}
    is_elsewhere = offered.is_sibling or (tool.is_module and module != tool.target.__name__)
    is_nested = "." in offered.cls.__qualname__
    return module if is_elsewhere and not is_nested and module not in offered_modules else ""


def _constants(values: Mapping[str, Any]) -> bytes:
    return wire.encode(dict(values)) if values else b""
