"""What a server's tool returned, as the data that a snippet gets."""

import base64
import json
from collections.abc import Hashable, Mapping
from typing import Any

import mcp_types as types

from legionpy._models.protocol import Image
from legionpy._tools.define.names import distinct

Linked = Mapping[str, dict[str, Any]]  # by URI, what came of reading each link


def wrapped_schema(tool: types.Tool) -> dict[str, Any] | None:
    """The schema of the value, if it comes as {"result": value}: Python servers send that."""
    schema = tool.output_schema or {}
    properties = schema.get("properties")
    is_alone = isinstance(properties, dict) and list(properties) == ["result"]
    if not (properties and is_alone and schema.get("required") == ["result"]):
        return None
    inner = properties["result"] if isinstance(properties["result"], dict) else {}
    return {key: schema[key] for key in ("$defs",) if key in schema} | inner


def value_of(result: types.CallToolResult, is_wrapped: bool, linked: Linked) -> Any:
    data = result.structured_content
    if data is None:
        values = [_block(block, linked) for block in result.content]
        return values[0] if len(values) == 1 else values or None
    value = data.get("result", data) if is_wrapped and isinstance(data, dict) else data
    parts: set[Hashable] = set()
    _frozen(data, parts)
    beside = [_block(block, linked) for block in result.content if not _repeats(block, parts)]
    if not beside:
        return value
    whole = value if isinstance(value, dict) else {"result": value}
    return whole | {distinct("_content", whole): beside}


def _repeats(block: types.ContentBlock, parts: set[Hashable]) -> bool:
    """Servers also send the data as text, for older clients: whole, or item by item."""
    if not isinstance(block, types.TextContent):
        return False
    try:
        return block.text in parts or not block.text or _frozen(json.loads(block.text)) in parts
    except (ValueError, RecursionError):
        return False


def _frozen(value: Any, parts: set[Hashable] | None = None) -> Hashable:
    """Adds it and all that it holds to `parts`. A null counts as left out."""
    if isinstance(value, dict):
        value = frozenset((k, _frozen(v, parts)) for k, v in value.items() if v is not None)
    elif isinstance(value, list):
        value = tuple(_frozen(item, parts) for item in value)
    if parts is not None:
        parts.add(value)
    frozen: Hashable = value
    return frozen


def text_of(result: types.CallToolResult) -> str:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if not texts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(texts)


def resource_of(resource: types.ResourceContents) -> dict[str, Any]:
    about = {"uri": str(resource.uri), "media_type": resource.mime_type}
    if isinstance(resource, types.BlobResourceContents):
        return {**about, "data": base64.b64decode(resource.blob)}
    assert isinstance(resource, types.TextResourceContents)
    return about | {"text": resource.text}


def _block(block: types.ContentBlock, linked: Linked) -> Any:
    match block:
        case types.TextContent():
            return _parsed(block.text)
        case types.ImageContent():
            return Image(base64.b64decode(block.data), block.mime_type)
        case types.AudioContent():
            return {"data": base64.b64decode(block.data), "media_type": block.mime_type}
        case types.EmbeddedResource(resource=resource):
            return resource_of(resource)
    link = {"uri": str(block.uri), "media_type": block.mime_type, "name": block.name}
    link |= {"description": block.description} if block.description else {}
    return link | linked[str(block.uri)]


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text)
        # The version "1.10" and the commit "12e4567" are JSON too, but no numbers.
        is_data = isinstance(value, dict | list | str) or json.dumps(value, allow_nan=False) == text
    except (ValueError, RecursionError):
        return text
    return value if is_data else text
