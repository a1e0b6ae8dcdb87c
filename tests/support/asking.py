"""Short ways to put one request to a model."""

import asyncio

from legionpy.models import Message, Request


def request(*messages, streamed=False, **fields):
    if streamed:
        fields.setdefault("on_delta", lambda kind, text: None)
    history = [Message("user", m) if isinstance(m, str) else m for m in messages or ["Hello"]]
    return Request("Be brief.", history, **fields)


def ask(model, *messages, **fields):
    return asyncio.run(model.complete(request(*messages, **fields)))


def said(reply, text=None):
    """The reply as an agent puts it back into the history."""
    text = reply.text if text is None else text
    return Message("assistant", text, tool_requests=reply.tool_requests, native=reply.native)
