"""The function tools of the OpenAI Agents SDK."""

import copy
import json
import typing
import uuid
from importlib import import_module
from inspect import Parameter
from typing import Any

from legionpy._tools.define.callee import EMPTY
from legionpy._tools.define.foreign.tool import (
    Arguments,
    ForeignTool,
    declarations,
    deps_for,
    settled,
    unsupported,
)

_FRAMEWORK = "the OpenAI Agents SDK"


def hosted(original: Any) -> list[ForeignTool]:
    raise unsupported(
        type(original).__name__,
        _FRAMEWORK,
        "it is a part of OpenAI's own API, not a function",
        "Leave it out, or write a function that does its work",
    )


def function(written: Any) -> list[ForeignTool]:
    return tool(import_module("agents").function_tool(written, strict_mode=False))


def tool(original: Any) -> list[ForeignTool]:
    if original.tool_input_guardrails or original.tool_output_guardrails:
        raise unsupported(
            original.name,
            _FRAMEWORK,
            "its guardrails are run by that SDK's Runner alone",
            "Make their checks in a before_call or after_call hook, and pass the tool without them",
        )
    written = getattr(original, "__wrapped__", None)
    declared, returns = declarations(written)
    first = next(iter(declared.values()), None)
    context = first if first and _is_the_sdks(first.annotation, "RunContextWrapper") else None
    runner = _Runner(original, context)
    approval = original.needs_approval
    return [
        ForeignTool(
            name=original.name,
            description=original.description,
            schema=original.params_json_schema,
            call=runner.run,
            written=written or original.on_invoke_tool,
            declared=declared,
            returns=EMPTY if _is_the_sdks(returns, "ToolOutputText") else returns,
            output_schema=original.output_json_schema,
            context_parameter=context.name if context else None,
            approval=runner.needs_approval if callable(approval) else bool(approval),
            takes_json=True,
            is_disabled=not original.is_enabled,
            has_checks=callable(original.is_enabled) or written is None,
        )
    ]


def _is_the_sdks(hint: Any, name: str) -> bool:
    cls = typing.get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, getattr(import_module("agents"), name))


class _Runner:
    def __init__(self, original: Any, context: Parameter | None) -> None:
        self._original, self._context_parameter = original, context
        self._sdk = import_module("agents")

    def _context(self, arguments: Arguments, on_error: Any = None) -> Any:
        from pydantic_core import to_jsonable_python

        name = self._original.name
        data = to_jsonable_python(arguments, by_alias=True, round_trip=True, fallback=_not_json)
        return import_module("agents.tool_context").ToolContext(
            deps_for(name, self._context_parameter),
            tool_name=name,
            tool_call_id=f"call_{uuid.uuid4().hex}",
            tool_arguments=json.dumps(data),
            agent=self._sdk.Agent(name="legionpy"),
            run_config=self._sdk.RunConfig(tool_error_formatter=on_error),
        )

    async def needs_approval(self, arguments: Arguments) -> bool:
        context = self._context(arguments)
        verdict = await import_module("agents.util._approvals").evaluate_function_tool_approval(
            self._original, context, context.tool_arguments, context.tool_call_id
        )
        return bool(verdict.outcome != "invoke")

    async def run(self, arguments: Arguments) -> Any:
        # The SDK turns an error into the tool's result, and tells the run's formatter of it.
        errors: list[Exception] = []
        context = self._context(arguments, lambda failure: errors.append(failure.error))
        is_enabled = self._original.is_enabled
        if not (
            await settled(is_enabled(context, context.agent))
            if callable(is_enabled)
            else is_enabled
        ):
            raise PermissionError(f"{self._original.name} is not enabled in this run.")
        result = await self._sdk.tool.invoke_function_tool(
            function_tool=self._raising(errors), context=context, arguments=context.tool_arguments
        )
        if errors:
            raise errors[0]
        return self._value(result)

    def _raising(self, errors: list[Exception]) -> Any:
        """A copy that reports the errors which the user's own handlers put into words."""
        original = self._original
        handler = self._sdk.tool.resolve_function_tool_failure_error_function(original)
        has_handler = handler not in (None, self._sdk.default_tool_error_function)
        if not has_handler and original.timeout_seconds is None:
            return original

        def reporting(word: Any, kind: type[Exception]) -> Any:
            async def report(context: Any, error: Exception) -> Any:
                text = await settled(word(context, error)) if word else str(error)
                errors.append(error if text is None else kind(text))
                return text

            return report

        copied = copy.copy(original)
        copied.timeout_error_function = reporting(original.timeout_error_function, TimeoutError)
        if has_handler:
            set_handler = self._sdk.tool.set_function_tool_failure_error_function
            set_handler(copied, reporting(handler, RuntimeError))
        return copied

    def _value(self, result: Any) -> Any:
        sdk = self._sdk
        if isinstance(result, sdk.ToolOutputText):
            return result.text
        if isinstance(result, sdk.ToolOutputImage | sdk.ToolOutputFileContent):
            return result.model_dump(exclude_none=True)
        return list(map(self._value, result)) if type(result) is list else result


def _not_json(value: object) -> Any:
    raise TypeError(f"This tool takes only what JSON can hold, not a {type(value).__name__}.")
