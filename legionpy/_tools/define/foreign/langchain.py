"""LangChain's tools and toolkits."""

# ruff: noqa: SLF001 (`_run` and `_arun` are what LangChain tells a subclass to write)

import functools
import typing
import uuid
from collections.abc import Iterator
from importlib import import_module
from inspect import Parameter
from typing import Annotated, Any

from legionpy._tools.define.callee import EMPTY, type_text
from legionpy._tools.define.foreign.tool import (
    Arguments,
    ForeignTool,
    constrained,
    declarations,
    default_of,
    from_context,
    names_used,
    unsupported,
    warn,
)

CONFIGURABLE = "configurable"  # the key of `context=` that fills that of a RunnableConfig
_FILLED_BY_LANGCHAIN = ("run_manager", "callbacks")
_OF_A_GRAPH = {"InjectedState", "InjectedStore", "_DirectlyInjectedToolArg"}


def toolkit(kit: Any) -> list[ForeignTool]:
    return [each for member in kit.get_tools() for each in tool(member)]


def tool(original: Any) -> list[ForeignTool]:
    runs_async = _runs_async(original)
    written = _written(original, runs_async)
    declared, returns = declarations(written)
    schema, fields = _schema(original, declared)
    everything = declared | fields
    _check(original, everything, returns)
    marks = {name: _marks(each.annotation) for name, each in everything.items()}
    call_ids = [name for name in marks if "InjectedToolCallId" in marks[name]]
    injected = {
        name: each.default is EMPTY
        for name, each in everything.items()
        if "InjectedToolArg" in marks[name] and name not in call_ids
    }
    config = import_module("langchain_core.runnables").RunnableConfig
    filled = {name for name, each in everything.items() if each.annotation is config}
    filled |= {*call_ids, *(name for name in _FILLED_BY_LANGCHAIN if name in declared)}
    if "properties" in schema:
        schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in filled}
        schema["required"] = [key for key in schema.get("required", ()) if key not in filled]
    if original.response_format == "content_and_artifact":
        returns = next(iter(typing.get_args(returns)), EMPTY)
    runner = _Runner(original, call_ids)
    return [
        ForeignTool(
            name=original.name,
            description=original.description,
            schema=schema,
            call=runner.run_async if runs_async else runner.run,
            written=written,
            declared=everything,
            returns=EMPTY if "ToolOutputMixin" in _ancestry(returns) else returns,
            injected=injected,
        )
    ]


def _runs_async(original: Any) -> bool:
    """Only if it has no sync form. A class can't leave `_run` out, so there it raises."""
    if _holds_functions(original):
        return original.func is None
    has_own = type(original)._arun.__module__ != "langchain_core.tools.base"
    is_stub = ["NotImplementedError" in names_used(f) for f in (original._run, original._arun)]
    return has_own and is_stub == [True, False]


def _holds_functions(original: Any) -> bool:
    return bool(type(original)._run.__module__.startswith("langchain_core.tools.s"))


def _written(original: Any, runs_async: bool) -> Any:
    if _holds_functions(original):
        return original.coroutine if runs_async else original.func
    return original._arun if runs_async else original._run


def _schema(
    original: Any, declared: dict[str, Parameter]
) -> tuple[dict[str, Any], dict[str, Parameter]]:
    """The JSON Schema, and the fields of the model that it was made from."""
    if isinstance(original.args_schema, dict):
        return dict(original.args_schema), {}
    if original.args_schema is None and _holds_functions(original):  # one text, by position
        name = next(iter(declared), "tool_input")
        return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}, {}
    model, shown = original.get_input_schema(), original.tool_call_schema
    if not hasattr(model, "model_fields"):  # pydantic 1
        hints = import_module("langchain_core.tools.base").get_all_basemodel_annotations(model)
        hidden = {name: hint for name, hint in hints.items() if _marks(hint)}
        return dict(shown.schema()), {
            name: Parameter(name, Parameter.KEYWORD_ONLY, annotation=hint)
            for name, hint in hidden.items()
        }
    return shown.model_json_schema(schema_generator=_lenient()), dict(_fields(model))


def _fields(model: Any) -> Iterator[tuple[str, Parameter]]:
    from pydantic import SkipValidation

    decorators = model.__pydantic_decorators__
    prepared = {
        name
        for each in (*decorators.field_validators.values(), *decorators.model_validators.values())
        if each.info.mode != "after"
        for name in getattr(each.info, "fields", ["*"])
    }
    for name, info in model.model_fields.items():
        hint = constrained(info.annotation, info)
        if prepared & {name, "*"}:  # its validator may take what the type doesn't
            hint = Annotated[hint, SkipValidation]
        default = default_of(info)
        yield name, Parameter("field", Parameter.KEYWORD_ONLY, default=default, annotation=hint)


@functools.cache
def _lenient() -> type:
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        """A snippet can pass what JSON has no word for."""

        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}

    return Lenient


def _ancestry(thing: Any) -> set[str]:
    thing = typing.get_origin(thing) or thing
    return {base.__name__ for base in (thing if isinstance(thing, type) else type(thing)).__mro__}


def _marks(hint: Any) -> set[str]:
    """The names of the classes by which an annotation says that its value is injected."""
    found = {name for name in _ancestry(hint) if name.startswith(("Injected", "_DirectlyInjected"))}
    return found.union(*map(_marks, typing.get_args(hint)))


def _check(original: Any, parameters: dict[str, Parameter], returns: Any) -> None:
    fix = "Write a plain function that does without it"
    for name, each in parameters.items():
        if _marks(each.annotation) & _OF_A_GRAPH:
            reason = f"its parameter {name!r} is filled by a running graph"
            raise unsupported(original.name, "LangChain", reason, fix)
    if "Command" in _ancestry(returns) and "ToolOutputMixin" in _ancestry(returns):
        reason = f"it returns a {type_text(returns)}, which steers a running graph"
        raise unsupported(original.name, "LangChain", reason, fix)
    if original.return_direct:
        warn("%s has return_direct set, but here its result doesn't end the turn.", original.name)


class _Runner:
    """Asked with a call's id, LangChain says whether a handled error occurred, but turns the
    result into text. So where an id is needed, the result is taken on its way out."""

    def __init__(self, original: Any, call_ids: list[str]) -> None:
        self._original, self._call_ids = original, call_ids
        fields = getattr(original.args_schema, "model_fields", {})
        self._aliases = {
            name: info.validation_alias
            for name, info in fields.items()
            if isinstance(info.validation_alias, str)
        }

    def run(self, arguments: Arguments) -> Any:
        results: list[Any] = []

        @functools.wraps(self._original._run)
        def tap(*args: Any, **kwargs: Any) -> Any:
            results.append(self._original._run(*args, **kwargs))
            return results[-1]

        runnable, call, config = self._prepared(arguments, "_run", tap)
        return self._value(runnable.invoke(call, config), results)

    async def run_async(self, arguments: Arguments) -> Any:
        results: list[Any] = []

        @functools.wraps(self._original._arun)
        async def tap(*args: Any, **kwargs: Any) -> Any:
            results.append(await self._original._arun(*args, **kwargs))
            return results[-1]

        runnable, call, config = self._prepared(arguments, "_arun", tap)
        return self._value(await runnable.ainvoke(call, config), results)

    def _prepared(self, arguments: Arguments, method: str, tap: Any) -> tuple[Any, Any, Any]:
        runnable, call_id = self._original, None
        arguments = {self._aliases.get(name, name): value for name, value in arguments.items()}
        if self._call_ids or runnable.handle_tool_error or runnable.handle_validation_error:
            runnable, call_id = runnable.model_copy(), f"call_{uuid.uuid4().hex}"
            vars(runnable)[method] = tap
            arguments |= dict.fromkeys(self._call_ids, call_id)
        call = {"type": "tool_call", "name": runnable.name, "args": arguments, "id": call_id}
        return runnable, call, {"configurable": dict(from_context(CONFIGURABLE) or {})}

    def _value(self, output: Any, results: list[Any]) -> Any:
        if results:
            has_artifact = self._original.response_format == "content_and_artifact"
            output = results[-1][0] if has_artifact else results[-1]
        if isinstance(output, list) and output and "ToolOutputMixin" in _ancestry(output[0]):
            return list(map(self._content, output))
        return self._content(output)

    def _content(self, output: Any) -> Any:
        if not isinstance(output, import_module("langchain_core.messages.tool").ToolOutputMixin):
            return output
        if "ToolMessage" not in _ancestry(output):
            raise TypeError(
                f"{self._original.name} ran, but returned a {type(output).__name__} for a graph, "
                "which can't be carried out here."
            )
        if output.status == "error":
            raise import_module("langchain_core.tools").ToolException(output.content)
        return output.content
