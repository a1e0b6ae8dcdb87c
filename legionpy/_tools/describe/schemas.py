"""Functions as JSON tool definitions, in each provider's format."""

import copy
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum
from inspect import Parameter
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._models.protocol import ToolSchema
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.validation import adapter
from legionpy._tools.define.callee import is_required
from legionpy._tools.define.masking import mask_credentials
from legionpy._tools.define.names import distinct
from legionpy._tools.describe.specs import needs_a_sandbox
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition
from legionpy_sandbox.spelling import suggestion

_FORMATS = {
    "mcp": "mcp",
    "anthropic": "anthropic",
    "openai-responses": "openai-responses",
    "openai-chat": "openai-chat",
    **dict.fromkeys(("openai", "deepseek", "ollama", "gemini", "openrouter"), "openai-chat"),
}
_PROVIDER_NAME = (r"[^A-Za-z0-9_-]", 64)
_MCP_NAME = (r"[^A-Za-z0-9_.-]", 128)


def json_operations(
    tools: Iterable[ToolDefinition], rule: tuple[str, int] = _PROVIDER_NAME
) -> dict[str, Operation]:
    """The tools' functions under legal, distinct names. JSON has no way to hold an object."""
    illegal, length = rule
    wanted = {
        operation: operation.imported.definition["name"]
        if operation.imported and operation.short_name == operation.callee.function.__name__
        else operation.name.replace(".", "_")
        for tool in tools
        for operation in tool.operations_of(None)
        if not needs_a_sandbox(operation)
    }
    counts = Counter(wanted.values())
    for operation, name in wanted.items():
        if counts[name] > 1 and operation.imported:
            wanted[operation] = f"{operation.tool.name}_{name}"
    names: dict[Operation, str] = {}
    taken: set[str] = set()
    # Names that are legal already go first, so that one made legal can't take their place.
    for operation in sorted(wanted, key=lambda each: bool(re.search(illegal, wanted[each]))):
        names[operation] = distinct(re.sub(illegal, "_", wanted[operation]), taken, length)
        taken.add(names[operation])
    return {names[operation]: operation for operation in wanted}


def tool_schemas(
    tools: Iterable[ToolDefinition], operations: Mapping[str, Operation], info: SandboxInfo
) -> list[ToolSchema]:
    by_name = {tool.name: tool for tool in tools}
    return [
        ToolSchema(name, _description(by_name[each.tool.name], each, info), parameters_schema(each))
        for name, each in operations.items()
    ]


def _description(tool: ToolDefinition, operation: Operation, info: SandboxInfo) -> str:
    if tool.is_function and tool.written_description is not None:
        return tool.description(info)
    if operation.imported:
        return tool.scrub(str(operation.imported.definition.get("description") or ""))
    return operation.doc or operation.signature


def parameters_schema(operation: Operation) -> dict[str, Any]:
    if operation.imported:
        return _imported_schema(operation)
    schemas, definitions = _parameter_schemas(operation)
    result: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
    defaults = operation.callee.plain_defaults
    for parameter, schema in zip(operation.parameters, schemas, strict=True):
        if parameter.kind is Parameter.VAR_KEYWORD:
            result["additionalProperties"] = schema or True
            continue
        default = defaults.get(parameter.name, ...)
        default = default.value if isinstance(default, Enum) else default
        is_finite = isinstance(default, float) and math.isfinite(default)
        if is_finite or isinstance(default, str | int | None):
            schema = {**schema, "default": default}
        result["properties"][parameter.name] = schema
    if required := [each.name for each in operation.parameters if is_required(each)]:
        result["required"] = required
    if definitions:
        result["$defs"] = definitions
    return result


def _parameter_schemas(operation: Operation) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """A schema for each parameter, and the definitions that they share."""
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}

        def default_schema(self, schema: Any) -> dict[str, Any]:
            # A field's default may have been read from the environment.
            result = super().default_schema(schema)
            if not isinstance(result.get("default"), int | float | None):
                del result["default"]
            return result

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    opaque = operation.tool.reach.never_from_data
    inputs: Any = [
        (at, "validation", adapter(operation.hint(each), opaque))
        for at, each in enumerate(operation.parameters)
    ]
    with warnings.catch_warnings(action="ignore"):
        by_key, shared = TypeAdapter.json_schemas(inputs, schema_generator=Generator)
    schemas = [by_key[at, "validation"]["prefixItems"][0] for at in range(len(inputs))]
    return _masked(schemas), _masked(shared.get("$defs", {}))


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return mask_credentials(value) if isinstance(value, str) else value


def _imported_schema(operation: Operation) -> dict[str, Any]:
    schema: dict[str, Any] = copy.deepcopy(operation.imported.schema)
    schema.setdefault("type", "object")
    renamed = operation.imported.parameters
    bound = {name for name in renamed if renamed[name] in operation.callee.bound}
    for name in bound:
        schema.get("properties", {}).pop(name, None)
    if bound and isinstance(schema.get("required"), list):
        schema["required"] = [name for name in schema["required"] if name not in bound]
    return schema


def export(tools: Iterable[ToolDefinition], format: str) -> list[dict[str, Any]]:
    chosen = _FORMATS.get(str(format).partition(":")[0].lower().replace("_", "-"))
    if chosen is None:
        raise ConfigError(
            f"{format!r} is not a format or a provider. {suggestion(str(format), _FORMATS)}"
        )
    operations = json_operations(tools, _MCP_NAME if chosen == "mcp" else _PROVIDER_NAME)
    schemas = tool_schemas(tools, operations, SandboxInfo(calls="json"))
    return [_definition(each, operations[each.name], chosen) for each in schemas]


def _definition(function: ToolSchema, operation: Operation, format: str) -> dict[str, Any]:
    head = {"name": function.name, "description": function.description}
    schema = dict(function.parameters)
    if format == "mcp":
        given = {key: text for key, text in head.items() if text}
        return _mcp_definition(operation, {**given, "inputSchema": schema})
    if format == "anthropic":
        return {**head, "input_schema": schema}
    schema.setdefault("properties", {})  # OpenAI refuses an object without them
    if format == "openai-responses":
        return {"type": "function", **head, "parameters": schema, "strict": False}
    return {"type": "function", "function": {**head, "parameters": schema}}


def _mcp_definition(operation: Operation, fields: dict[str, Any]) -> dict[str, Any]:
    original = copy.deepcopy(operation.imported.definition) if operation.imported else {}
    definition = original | fields
    marks = {"readOnlyHint": operation.read_only, "idempotentHint": operation.callee.idempotent}
    if hints := {key: True for key, is_set in marks.items() if is_set}:
        definition["annotations"] = {**(original.get("annotations") or {}), **hints}
    return definition
