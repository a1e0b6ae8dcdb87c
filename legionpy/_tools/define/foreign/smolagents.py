"""smolagents' tools and collections."""

import inspect
from importlib import import_module
from typing import Any

from legionpy._tools.define.callee import EMPTY
from legionpy._tools.define.foreign.tool import Arguments, ForeignTool, declarations, is_async
from legionpy._tools.define.schema_reader import SchemaReader

_NOT_IN_JSON = ("any", "image", "audio")


def collection(kit: Any) -> list[ForeignTool]:
    return [each for member in kit.tools for each in tool(member)]


def tool(original: Any) -> list[ForeignTool]:
    # @tool puts a wrapper there, whose signature has a `self` that it doesn't take.
    is_decorated = isinstance(inspect.getattr_static(original, "forward"), staticmethod)
    written = original.forward
    written = getattr(written, "__wrapped__", written) if is_decorated else written
    declared, returns = declarations(written)
    if returns is EMPTY or "AgentType" in {
        each.__name__ for each in getattr(returns, "__mro__", ())
    }:
        returns = SchemaReader({}).hint({"type": original.output_type})
        returns = EMPTY if returns is Any or original.output_schema else returns
    order = [*(name for name in declared if name in original.inputs), *original.inputs]
    schema = {
        "type": "object",
        "properties": {name: _property(original.inputs[name]) for name in order},
        "required": [name for name, each in original.inputs.items() if not each.get("nullable")],
    }

    def run(arguments: Arguments) -> Any:
        return _raw(original(**arguments))

    async def run_async(arguments: Arguments) -> Any:
        return _raw(await original(**arguments))

    return [
        ForeignTool(
            name=original.name,
            description=original.description,
            schema=schema,
            call=run_async if is_async(written) else run,
            written=written,
            declared=declared,
            returns=returns,
            output_schema=original.output_schema,
        )
    ]


def _property(entry: dict[str, Any]) -> dict[str, Any]:
    """An input as JSON Schema, which lacks three of its types."""
    kinds = [entry["type"]] if isinstance(entry["type"], str) else entry["type"]
    is_json = not any(kind in _NOT_IN_JSON for kind in kinds)
    return {key: value for key, value in entry.items() if key != "type" or is_json}


def _raw(result: Any) -> Any:
    is_wrapped = isinstance(result, import_module("smolagents.agent_types").AgentType)
    return result.to_raw() if is_wrapped else result
