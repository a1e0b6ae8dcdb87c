"""A request to the model and its reply, as the attributes of an OpenTelemetry span."""

import json
from typing import Any

from legionpy._engine.tracing import Span
from legionpy._models.protocol import Message, Reply, Request, Usage


def record_reply(span: Span, request: Request, reply: Reply, *, with_content: bool) -> None:
    span.set_usage(reply.usage or Usage())
    span.set(
        {
            "response.model": reply.model or None,
            "response.id": reply.id or None,
            "response.finish_reasons": [reply.finish],
        }
    )
    if with_content:
        answer = Message("assistant", reply.text, tool_requests=reply.tool_requests)
        output = [{**_message(answer), "finish_reason": reply.finish}]
        span.set(
            {
                "system_instructions": json.dumps([_text(request.system)]),
                "input.messages": json.dumps([_message(m) for m in request.messages]),
                "output.messages": json.dumps(output),
            }
        )


def _text(content: str) -> dict[str, Any]:
    return {"type": "text", "content": content}


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.request_id, "response": message.text}]
    else:
        parts = [_text(message.text)] + [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.tool_requests
        ]
    return {"role": message.role, "parts": parts}
