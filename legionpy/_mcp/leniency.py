"""Mends a server's replies before the SDK, which refuses a whole reply for one small flaw."""

import json
from typing import Any

from mcp.client import MCPMessage, SendNext

_BLOCK_TYPES = ("text", "image", "audio", "resource", "resource_link")


async def mend(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    reply = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := reply.get("tools"), list):
        named = (tool for tool in tools if isinstance(tool, dict) and tool.get("name"))
        return reply | {"tools": [_tool(tool) for tool in named]}
    if message.method == "tools/call" and reply.get("resultType", "complete") == "complete":
        content = reply.get("content") or []
        if isinstance(content, list):
            return reply | {"content": [_block(block) for block in content]}
    return reply


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    mended = tool | {"inputSchema": _object_schema(tool.get("inputSchema"))}
    output = mended.pop("outputSchema", None)
    if isinstance(output, dict) and output.get("type") == "object":  # older eras allow no other
        mended["outputSchema"] = _object_schema(output)
    return mended


def _object_schema(given: object) -> dict[str, Any]:
    schema = (given if isinstance(given, dict) else {}) | {"type": "object"}
    properties, required = schema.pop("properties", None), schema.pop("required", None)
    if isinstance(properties, dict):
        schema["properties"] = {
            name: each if isinstance(each, dict) else {} for name, each in properties.items()
        }
    if isinstance(required, list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    return schema


def _block(block: object) -> object:
    """One of an unknown kind arrives as its JSON: the call has had its effect by now."""
    if isinstance(block, dict) and block.get("type") in _BLOCK_TYPES:
        return block
    return {"type": "text", "text": json.dumps(block)}
