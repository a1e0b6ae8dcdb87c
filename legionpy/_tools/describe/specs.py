"""A tool as the worker needs to know it."""

import builtins
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from legionpy._tools.call.instances import enum_traits
from legionpy._tools.call.operation import CallableTool, Operation
from legionpy._tools.define.callee import is_required
from legionpy._tools.define.hooks import ToolBase
from legionpy._tools.define.prose import shorten
from legionpy._tools.define.records import is_frozen
from legionpy._tools.define.surface import OfferedClass
from legionpy_sandbox import wire
from legionpy_sandbox.wire.manifest import ClassSpec, FunctionSpec, Parameter, ToolSpec

_KINDS: Any = ("positional", "either", "args", "keyword", "kwargs")  # in the order of inspect's
_LONGEST_DOC = 500  # for __doc__ alone: help() asks the host


def tool_spec(tool: CallableTool) -> ToolSpec:
    functions = tuple(map(_function_spec, tool.operations_of(None)))
    # Bases first, so that they can be built in order.
    classes = sorted(tool.surface.classes.values(), key=lambda each: len(each.cls.__mro__))
    path = tool.target.__name__ if isinstance(tool.target, ModuleType) else ""
    return ToolSpec(
        tool.name,
        function=next((each for each in functions if each.call == tool.name), None),
        functions=tuple(each for each in functions if each.call != tool.name),
        classes=tuple(_class_spec(tool, each) for each in classes),
        constants=_constants(tool.surface.constants),
        aliases=(path,) if path.endswith(f".{tool.name}") else (),
        is_class=isinstance(tool.target, ToolBase),
    )


def _function_spec(operation: Operation) -> FunctionSpec:
    parameters = tuple(
        Parameter(each.name, _KINDS[each.kind], is_required(each)) for each in operation.parameters
    )
    return FunctionSpec(
        operation.short_name,
        operation.name,
        operation.signature,
        parameters if operation.callee.has_signature else None,
        shorten(operation.doc, _LONGEST_DOC),
    )


def _class_spec(tool: CallableTool, offered: OfferedClass) -> ClassSpec:
    members = tool.operations_of(offered.cls)

    def of_kind(kind: str) -> tuple[FunctionSpec, ...]:
        return tuple(_function_spec(each) for each in members if each.kind == kind)

    classes = tool.surface.classes
    bases = []
    for base in offered.cls.__mro__[1:-1]:
        if base in classes and classes[base].kind == offered.kind:
            bases.append(tool.key(classes[base]))
        elif offered.kind == "exception" and getattr(builtins, base.__name__, None) is base:
            bases.append(base.__name__)
    if offered.kind == "enum":
        bases += enum_traits(offered.cls)
    return ClassSpec(
        offered.name,
        tool.key(offered),
        offered.kind,
        tuple(bases),
        next(iter(of_kind("constructor")), None),
        of_kind("method"),
        of_kind("static"),
        of_kind("property"),
        _constants(offered.constants),
        offered.kind == "record" and is_frozen(offered.cls),
    )


def _constants(values: Mapping[str, Any]) -> bytes:
    return wire.encode(dict(values)) if values else b""
