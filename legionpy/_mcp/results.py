"""What a server's tool returned, as the data that a snippet gets."""

import base64
import json
from typing import Any

import mcp_types as types

from legionpy._models.protocol import Image


def wrapped_schema(tool: types.Tool) -> dict[str, Any] | None:
    """The schema of the value, if it comes as {"result": value}: Python servers send that."""
    schema = tool.output_schema or {}
    properties = schema.get("properties")
    is_alone = isinstance(properties, dict) and list(properties) == ["result"]
    if not (properties and is_alone and schema.get("required") == ["result"]):
        return None
    inner = properties["result"] if isinstance(properties["result"], dict) else {}
    return {key: schema[key] for key in ("$defs",) if key in schema} | inner


def value_of(result: types.CallToolResult, is_wrapped: bool) -> Any:
    data = result.structured_content
    if data is not None:
        return data.get("result", data) if is_wrapped and isinstance(data, dict) else data
    values = [_block(block) for block in result.content]
    return values[0] if len(values) == 1 else values or None


def error_of(result: types.CallToolResult) -> str:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if not texts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(texts) or "The tool failed, and the server gave no reason."


def _block(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent():
            return _parsed(block.text)
        case types.ImageContent():
            return Image(base64.b64decode(block.data), block.mime_type)
        case types.AudioContent():
            return {"data": base64.b64decode(block.data), "media_type": block.mime_type}
        case types.EmbeddedResource(resource=resource):
            about = {"uri": str(resource.uri), "media_type": resource.mime_type}
            if isinstance(resource, types.TextResourceContents):
                return about | {"text": resource.text}
            return {**about, "data": base64.b64decode(resource.blob)}
    return {"uri": str(block.uri), "media_type": block.mime_type, "name": block.name}


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text)
        # The version "1.10" and the commit "12e4567" are JSON too, but no numbers.
        is_data = isinstance(value, dict | list | str) or json.dumps(value, allow_nan=False) == text
    except (ValueError, RecursionError):
        return text
    return value if is_data else text
