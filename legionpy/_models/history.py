"""Turns a history into one that every API accepts."""

import base64
import json
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from legionpy._base.text import storable
from legionpy._models.protocol import Image, Message, Request, ToolRequest, ToolSchema

Json = dict[str, Any]


def prepared(request: Request, signature: str) -> Request:
    """Drops other models' native data and empty replies, and joins neighbours of one role."""
    messages = (_prepared(message, signature) for message in request.messages)
    kept = [m for m in messages if m.role != "assistant" or m.text or m.tool_requests]
    filled = [
        m if m.text or m.images or m.tool_requests else replace(m, text="(empty)")
        for m in _joined(kept)
    ]
    return replace(request, system=storable(request.system), messages=filled)


def _joined(neighbours: Sequence[Message]) -> list[Message]:
    messages: list[Message] = []
    for message in neighbours:
        if messages and messages[-1].role == message.role != "tool":
            earlier = messages.pop()
            message = replace(
                message,
                text="\n\n".join(text for text in (earlier.text, message.text) if text),
                images=earlier.images + message.images,
                tool_requests=earlier.tool_requests + message.tool_requests,
            )
        messages.append(message)
    return messages


def _prepared(message: Message, signature: str) -> Message:
    ours = isinstance(message.native, dict) and message.native.get("from") == signature
    return replace(
        message,
        text="" if message.text.isspace() else storable(message.text),
        images=tuple(message.images),
        tool_requests=tuple(map(_legal, message.tool_requests)),
        native=message.native if ours else None,
    )


def with_calls_declared(request: Request) -> Request:
    """For an API that refuses a history with calls in a request without tools."""
    names = dict.fromkeys(call.name for m in request.messages for call in m.tool_requests)
    if request.tools or not names:
        return request
    schema = {"type": "object", "properties": {}}
    tools = [ToolSchema(name, "No longer available.", schema) for name in names]
    return replace(request, tools=tools, must_answer=True)


def images_moved(messages: Sequence[Message], moves: Callable[[Message], bool]) -> list[Message]:
    """Moves the images of some results to a user message, after all results of the same reply."""
    result: list[Message] = []
    moved: list[Message] = []
    for message in messages:
        if message.role != "tool":
            result += moved
            moved = []
        elif message.images and moves(message):
            caption = f"The images in the result of the tool call {message.request_id}:"
            moved.append(Message("user", caption, message.images))
            message = replace(message, text=message.text or "(See the images.)", images=())
        result.append(message)
    return _joined(result + moved)


def _legal(call: ToolRequest) -> ToolRequest:
    """Servers parse the calls in a history, and one bad call would fail every later request."""
    arguments = storable(call.arguments).strip() or "{}"
    try:
        parsed = json.loads(arguments)
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        arguments = json.dumps({"invalid_arguments": arguments})
    return ToolRequest(call.id, identifier(call.name)[:64], arguments)


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text) or "_"


def tool_request(id: object, name: object, arguments: object) -> ToolRequest:
    """Some servers give no id, or the arguments already parsed."""
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    return ToolRequest(str(id or f"call_{uuid.uuid4().hex[:24]}"), str(name or ""), arguments)


def declared(tool: ToolSchema) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}


def encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{encoded(image)}"


def count(source: Any, *path: str) -> int:
    """A number of tokens from a usage report, any level of which may be missing or null."""
    for name in path:
        source = source.get(name) if isinstance(source, dict) else None
    return max(0, int(source)) if isinstance(source, int | float) else 0


def in_order(message: Message) -> list[tuple[Json, str | ToolRequest | None]]:
    """The parts of a reply as the model ordered them: reasoning (None), text and calls.

    A native "layout" holds reasoning whole, under "block", but of a text only its length and of
    a call only its place. The message supplies those, since the agent may have cut its text.
    """
    layout: list[Json] = message.native["layout"] if message.native else []
    texts = [part for part in layout if "chars" in part]
    uncut = sum(part["chars"] for part in texts) == len(message.text)
    text, calls = message.text, list(message.tool_requests)
    parts: list[tuple[Json, str | ToolRequest | None]] = []
    for part in layout:
        if "block" in part:
            parts.append((part["block"], None))
        elif "chars" in part:
            length = part["chars"] if uncut else len(text)
            if text[:length].strip():
                parts.append((part, text[:length]))
            text = text[length:]
        elif calls:
            parts.append((part, calls.pop(0)))
    rest: list[str | ToolRequest] = [text, *calls] if text else [*calls]
    parts += [({}, content) for content in rest]
    while parts and parts[-1][1] is None:  # reasoning that leads to nothing is refused
        parts.pop()
    return parts
