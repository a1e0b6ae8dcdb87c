"""The tools on offer for one turn, and what the model is told about them."""

import importlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import Any, NoReturn

from msgspec import msgpack

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._models.protocol import ToolSchema
from legionpy._tools.call.handles import Handles
from legionpy._tools.call.instances import BadRecord
from legionpy._tools.call.operation import Operation
from legionpy._tools.define import rules
from legionpy._tools.define.names import RESERVED_NAMES
from legionpy._tools.define.provenance import is_installed, is_library
from legionpy._tools.define.records import runs_own_code
from legionpy._tools.define.routes import Absent
from legionpy._tools.define.surface import Surface
from legionpy._tools.describe.lookups import look_up, misfit
from legionpy._tools.describe.manual import Manual
from legionpy._tools.describe.schemas import json_operations, tool_schemas
from legionpy._tools.describe.specs import tool_spec
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition
from legionpy._tools.tools import ToolSet, tool, under_shared_rules
from legionpy_sandbox.spelling import suggestion
from legionpy_sandbox.wire.manifest import Answer, ToolSpec
from legionpy_sandbox.wire.special import STANDARD_FUNCTIONS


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
        self._by_name = {each.name: each for each in self.tools}
        self._operations = {
            name: operation for each in self.tools for name, operation in each.operations.items()
        }
        manual = Manual(self.tools, self.names, self.info)
        self.docs, self.help = manual.docs, manual.help

    @cached_property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(map(tool_spec, self.tools))

    @property
    def only_reads(self) -> bool:
        """Whether nothing on offer can have an effect."""
        surfaces = [each.surface for each in self.tools if each.surface.home.is_library]
        is_all_known = all(each.is_closed and not each.objects for each in surfaces)
        return is_all_known and all(e.read_only or e.is_passive for e in self._operations.values())

    def operation(self, name: str, args: Sequence[Any] = (), *, is_call: bool = False) -> Operation:
        """`is_call` is for a method that the instance has, though its class doesn't."""
        known = self._operations.get(name)
        if known and not (known.takes_instance or known.callee.holders):
            return known
        head, _, path = name.partition(".")
        reason = ""
        try:
            if head in self._by_name and path:
                return self._by_name[head].operation_at(path, args, is_call=is_call)
        except Absent as absent:
            reason = str(absent)
            if len(args) == 1 and not is_call and (missing := self._missing(head, path, args[0])):
                raise AttributeError(f"{missing} {reason}".strip()) from None
        return _not_offered(name, self._operations, reason)

    def _missing(self, tool: str, path: str, instance: Any) -> str:
        """What Python would say, if this was the reading of an attribute."""
        offered, name = self._by_name[tool].reach.offered(type(instance)), path.rpartition(".")[2]
        is_read = offered and path == f"{offered.name}.{name}" and not name.startswith("_")
        return f"{type(instance).__name__} has no attribute {name[:100]!r}." if is_read else ""

    def class_at(self, key: str) -> type | None:
        """The record, enum or exception that values on the wire name so."""
        head, _, path = key.partition(".")
        reach = self._by_name[head].reach if head in self._by_name else None
        cls = reach.class_at(path) if reach and path else None
        if reach is None or cls is None or (offered := reach.offered(cls)) is None:
            return None
        # Unless it was sent, a snippet could have a library's record made that a rule keeps out.
        acts = offered.kind == "record" and reach.home.is_library and reach.surface.is_guarded
        return None if offered.kind == "handle" or (acts and runs_own_code(cls)) else cls

    def passable(self, kind: str, name: str, receiver: str) -> Any:
        """A function, a class or a sub-client as an argument of `receiver`. Raises ValueError."""
        head, _, path = name.partition(".")
        if not head and path in STANDARD_FUNCTIONS:
            if any(each.surface.is_guarded for each in self.tools):
                raise BadRecord(
                    f"{path} can't be an argument under the tools' rules. Call it yourself."
                )
            return STANDARD_FUNCTIONS[path]
        if head not in self._by_name or (kind == "function" and head != receiver.partition(".")[0]):
            raise BadRecord(f"{name[:100]} can be an argument only of its own tool's functions.")
        return self._by_name[head].passable(kind, path)

    def require_passable(self, item: Any, path: str) -> None:
        """Raises ValueError for a callable object that a rule keeps from being an argument."""
        for each in self.tools:
            if each.surface.is_guarded:
                head, _, rest = path.partition(".")
                each.require_passable(item, rest if head == each.name else "")

    def look_up(self, name: str, path: str, how: str, handles: Handles) -> bytes:
        tool = self._by_name.get(name)
        return msgpack.encode(look_up(tool, path, how, handles) if tool else Answer())

    def first_misfit(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> tuple[int, str] | None:
        """Which of these calls validation is sure to refuse for its literals, and why."""
        for at, (name, literals) in enumerate(calls):
            with suppress(NotFoundError):
                if reason := misfit(self.operation(name), literals):
                    return at, reason
        return None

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


def _not_offered(name: str, choices: Iterable[str], reason: str = "") -> NoReturn:
    raise NotFoundError(f"{name[:100]!r} is not on offer. {reason or suggestion(name, choices)}")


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
