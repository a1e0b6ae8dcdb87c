"""The tools on offer for one turn, and what the model is told about them."""

import importlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import Any, NoReturn

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._models.protocol import ToolSchema
from legionpy._tools.call.operation import Operation
from legionpy._tools.define import rules
from legionpy._tools.define.provenance import is_installed, is_library
from legionpy._tools.define.surface import Surface
from legionpy._tools.describe.manual import Manual
from legionpy._tools.describe.schemas import json_operations, tool_schemas
from legionpy._tools.describe.specs import tool_spec
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition
from legionpy._tools.tools import ToolSet, tool, under_shared_rules
from legionpy_sandbox.spelling import suggestion
from legionpy_sandbox.wire.manifest import ToolSpec

RESERVED_NAMES = ("final_answer", "help", "parallel")


class Offering:
    def __init__(self, tools: Iterable[Any], info: SandboxInfo) -> None:
        self.toolset = tools if isinstance(tools, ToolSet) else ToolSet(tools)
        self.names = self.toolset.names
        self.libraries, modules = _extra_modules(self.toolset)
        # All that is reached through the gate.
        self.tools = (*under_shared_rules(self.toolset), *modules)
        allowed = tuple(dict.fromkeys((*info.allowed_modules, *self.libraries)))
        self.info = replace(info, allowed_modules=allowed)
        for each in self.tools:
            _check_name(each.name, allowed)
        self.classes = {
            each.key(offered): cls
            for each in self.tools
            for cls, offered in each.surface.classes.items()
            if offered.kind != "handle"
        }
        self._operations = {
            name: operation for each in self.tools for name, operation in each.operations.items()
        }
        manual = Manual(self.tools, self.names, self.info)
        self.docs, self.help = manual.docs, manual.help

    @cached_property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool_spec(_with_stubs(each)) for each in self.tools)

    def operation(self, name: str) -> Operation:
        return self._operations.get(name) or _not_offered(name, self._operations)

    @cached_property
    def json_operations(self) -> dict[str, Operation]:
        return json_operations(self.toolset)

    @cached_property
    def _schemas(self) -> list[ToolSchema]:
        return tool_schemas(self.toolset, self.json_operations, self.info)

    def schemas(self) -> list[ToolSchema]:
        return list(self._schemas)

    def json_operation(self, name: str) -> Operation:
        return self.json_operations.get(name) or _not_offered(name, self.json_operations)


def _with_stubs(each: ToolDefinition) -> ToolDefinition:
    """Tells the worker of some methods that were cut, so that the gate gets to refuse them.

    In a snippet a record is a dict or a tuple, whose own `update` or `+` would answer in silence.
    """
    surface = each.surface
    records = {cls for cls, offered in surface.classes.items() if offered.kind == "record"}
    stubs = {
        callee.path: replace(callee, function=lambda *args, **kwargs: None)
        for callee in surface.cut
        if (cls := callee.owner) in records
        if hasattr(tuple if issubclass(cls, tuple) else dict, callee.name)
    }
    callees = {**surface.callees, **stubs}
    return each.with_surface(replace(surface, callees=callees)) if stubs else each


def _not_offered(name: str, choices: Iterable[str]) -> NoReturn:
    raise NotFoundError(f"{name[:100]!r} is not on offer. {suggestion(name, choices)}")


def _check_name(name: str, allowed_modules: Iterable[str]) -> None:
    if name in RESERVED_NAMES:
        clash = f"the sandbox's own {name}()"
    elif name in {module.partition(".")[0] for module in allowed_modules}:
        clash = f"the module {name}, which snippets can import"
    else:
        return
    raise ConfigError(
        f'A tool named {name!r} would hide {clash}. Rename it: tool(..., name="{name}_tool").'
    )


def _extra_modules(toolset: ToolSet) -> tuple[tuple[str, ...], list[ToolDefinition]]:
    """Sorts the tools' extra modules into libraries, for the worker, and the user's own."""
    libraries: dict[str, None] = {}
    own: dict[str, ToolDefinition] = {}
    owners: dict[str, list[Surface]] = {}
    taken = {each.name: each for each in toolset}
    for owner in toolset:
        for module in owner.extra_modules:
            path = module.__name__ if isinstance(module, ModuleType) else module
            if is_library(path):
                libraries[path] = None
                continue
            module = module if isinstance(module, ModuleType) else _import(path, owner)
            owners.setdefault(path, []).append(owner.surface)
            if any(each.target is module for each in taken.values()):
                continue  # offered already, and any limits on that must hold
            extra = tool(module)
            if extra.name in taken:
                raise ConfigError(
                    f"{owner.name} allows the module {path}, but another tool is named "
                    f"{extra.name!r}. Rename that one with tool(..., name=...)."
                )
            taken[extra.name] = own[path] = extra
    surfaces = (surface for each in toolset for surface in (each.surface, *each.withdrawn))
    guards = rules.guards_of(surfaces) if own else []
    return tuple(libraries), [
        extra.with_surface(rules.as_extra(extra.surface, guards, owners[path]))
        for path, extra in own.items()
    ]


def _import(path: str, owner: ToolDefinition) -> ModuleType:
    problem = f"{owner.name} lists {path!r} in extra_allowed_modules, but it"
    if not is_installed(path):
        raise ConfigError(f"{problem} isn't installed. Install it, or correct the name.")
    try:
        return importlib.import_module(path)
    except Exception as error:
        raise ConfigError(f"{problem} failed to import: {type(error).__name__}: {error}") from error
