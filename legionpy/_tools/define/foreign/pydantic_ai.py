"""pydantic-ai's tools and toolsets. Each call goes through the toolset, as an agent's does."""

import copy
import typing
import uuid
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from inspect import Parameter
from typing import Any

from legionpy._tools.define.callee import EMPTY
from legionpy._tools.define.foreign.tool import (
    Arguments,
    ForeignTool,
    copied,
    declarations,
    deps_for,
    names_used,
    settled,
    unsupported,
    warn,
)

_FRAMEWORK = "pydantic-ai"
_Found = tuple[str, Any, tuple[Any, ...]]  # a name, its Tool, and the toolsets from that one out


def function(written: Any) -> list[ForeignTool]:
    return tool(import_module("pydantic_ai").Tool(written))


def tool(original: Any) -> list[ForeignTool]:
    return toolset(import_module("pydantic_ai").FunctionToolset([original]))


def agent(original: Any) -> list[ForeignTool]:
    """The tools that were registered by its decorators."""
    own = import_module("pydantic_ai").FunctionToolset
    return [t for each in original.toolsets if isinstance(each, own) for t in toolset(each)]


def toolset(root: Any) -> list[ForeignTool]:
    return [_described(*found) for found in _walk(root)]


def _walk(node: Any) -> Iterator[_Found]:
    classes = {base.__name__ for base in type(node).__mro__}
    has_own_list = not type(node).get_tools.__module__.startswith("pydantic_ai.")
    if "FunctionToolset" in classes and not has_own_list:
        yield from ((name, each, (node,)) for name, each in node.tools.items())
    elif "CombinedToolset" in classes and not has_own_list:
        yield from (found for each in node.toolsets for found in _walk(each))
    elif "WrapperToolset" in classes and not has_own_list:
        for name, each, around in _walk(node.wrapped):
            yield _renamed(node, name), each, (*around, node)
    else:
        raise unsupported(
            type(node).__name__,
            _FRAMEWORK,
            "its tools are known only in a run of that framework",
            "Pass a FunctionToolset, or for an MCP server use legionpy.mcp",
        )


def _renamed(wrapper: Any, name: str) -> str:
    sdk = import_module("pydantic_ai")
    if isinstance(wrapper, sdk.PrefixedToolset):
        return f"{wrapper.prefix}_{name}"
    names = wrapper.name_map if isinstance(wrapper, sdk.RenamedToolset) else {}
    return next((new for new, old in names.items() if old == name), name)


def _described(name: str, original: Any, toolsets: tuple[Any, ...]) -> ForeignTool:
    used = names_used(original.function) | names_used(original.args_validator)
    if "CallDeferred" in used:
        reason = "it defers its result to a later run of that framework"
        raise unsupported(name, _FRAMEWORK, reason, "Write a function that returns the result")
    declared, returns = declarations(original.function)
    context = next(iter(declared.values()), None) if original.takes_ctx else None
    if original.function_schema.single_arg_name:  # the fields of its one model are the parameters
        declared = {}
    if (typing.get_origin(returns) or returns) is import_module("pydantic_ai").ToolReturn:
        returns = next(iter(typing.get_args(returns)), EMPTY)
    # One that asks from inside its body can't be told from the start whether it will.
    always_asks = original.requires_approval or bool(
        used & {"ApprovalRequired", "tool_call_approved"}
    )
    runner = _Runner(name, original, toolsets, context, always_asks)
    may_change = len(toolsets) > 1 or original.prepare is not None
    hints = getattr(original, "annotations", None)
    return ForeignTool(
        name=name,
        description="\n\n".join(filter(None, [original.description, *_instructions(toolsets[0])])),
        schema=original.function_schema.json_schema,
        call=runner.run,
        written=original.function,
        declared=declared,
        returns=returns,
        context_parameter=context.name if context else None,
        approval=always_asks or (runner.needs_approval if may_change else False),
        has_checks=may_change or original.args_validator is not None,
        is_sequential=original.sequential,
        read_only=getattr(hints, "read_only", None) is True,
        idempotent=getattr(hints, "idempotent", None) is True,
    )


def _instructions(leaf: Any) -> Iterator[str]:
    for each in getattr(leaf, "_instructions", ()):
        if not isinstance(text := getattr(each, "content", each), str):
            raise unsupported(
                type(leaf).__name__,
                _FRAMEWORK,
                "its instructions are made anew for each run",
                "Give them as text, or move them to Agent(instructions=...)",
            )
        yield text


class _Runner:
    def __init__(
        self,
        name: str,
        original: Any,
        toolsets: tuple[Any, ...],
        context: Parameter | None,
        always_asks: bool,
    ) -> None:
        self._name, self._toolsets = name, toolsets
        self._context_parameter, self._always_asks = context, always_asks
        self._shown = (original.description, copy.deepcopy(original.function_schema.json_schema))
        self._has_warned = False
        self._sdk = import_module("pydantic_ai")

    async def _prepared(self, arguments: Arguments) -> tuple[Any, Any, Arguments]:
        """This call's context, the tool as it is prepared for it, and the valid arguments."""
        context = self._sdk.RunContext(
            deps=deps_for(self._name, self._context_parameter),
            model=_NoModel(self._name),
            usage=self._sdk.RunUsage(),
            tool_name=self._name,
            tool_call_id=f"call_{uuid.uuid4().hex}",
            max_retries=1,
        )
        prepared = (await self._toolsets[-1].get_tools(context)).get(self._name)
        if prepared is None:
            return context, None, arguments
        now = (prepared.tool_def.description, prepared.tool_def.parameters_json_schema)
        if now != self._shown and not self._has_warned:
            self._has_warned = True
            warn("%s is described anew for each run, which the model doesn't see.", self._name)
        return context, prepared, prepared.args_validator.validate_python(arguments)

    def _asks(self, context: Any, prepared: Any, arguments: Arguments) -> bool:
        if self._always_asks or prepared.tool_def.kind == "unapproved":
            return True
        name = self._name
        for wrapper in reversed(self._toolsets[1:]):  # each sees the name that the tool has there
            if isinstance(wrapper, self._sdk.ApprovalRequiredToolset):
                definition = replace(prepared.tool_def, name=name)
                if wrapper.approval_required_func(
                    replace(context, tool_name=name), definition, arguments
                ):
                    return True
            elif isinstance(wrapper, self._sdk.PrefixedToolset):
                name = name.removeprefix(f"{wrapper.prefix}_")
            elif isinstance(wrapper, self._sdk.RenamedToolset):
                name = wrapper.name_map.get(name, name)
        return False

    async def needs_approval(self, arguments: Arguments) -> bool:
        context, prepared, valid = await self._prepared(copied(arguments))
        return prepared is not None and self._asks(context, prepared, valid)

    async def run(self, arguments: Arguments) -> Any:
        context, prepared, valid = await self._prepared(arguments)
        if prepared is None or prepared.tool_def.kind == "external":
            raise PermissionError(f"{self._name} is not enabled in this run.")
        # The gate put the same question, and would not have let the call through on a no.
        context.tool_call_approved = self._asks(context, prepared, valid)
        try:
            if prepared.args_validator_func:
                await settled(prepared.args_validator_func(context, **valid))
            result = await self._toolsets[-1].call_tool(self._name, valid, context, prepared)
        except (self._sdk.ApprovalRequired, self._sdk.CallDeferred) as error:
            raise PermissionError(
                f"{self._name} stopped with {type(error).__name__}, and can't be continued. If it "
                "needs approval, its Tool must have requires_approval=True."
            ) from None
        if not isinstance(result, self._sdk.ToolReturn):
            return result
        if result.content:
            warn("%s returned a ToolReturn, whose content the model isn't shown.", self._name)
        return result.return_value


class _NoModel:
    """Stands where a RunContext has its agent's model."""

    def __init__(self, tool_name: str) -> None:
        self._tool_name = tool_name

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{self._tool_name} reads ctx.model.{name}, but no pydantic-ai model is running."
        )
