"""What real providers refuse. Each rule takes a request, and gives the refusal or None.

The wordings are from the providers' documentation and from public bug reports (December 2026).
"""

import json
from itertools import pairwise

from support.provider import Fail


def _blocks(sent):
    contents = (message.get("content") for message in sent.messages)
    return [block for content in contents if isinstance(content, list) for block in content]


def _pairing(sent):
    """The history as ("call", id), ("result", id) and (role, None)."""
    for message in sent.messages:
        if message.get("type") == "function_call":
            yield "call", message["call_id"]
        elif message.get("type") == "function_call_output" or message.get("role") == "tool":
            yield "result", message.get("call_id") or message["tool_call_id"]
        elif sent.api == "anthropic":
            for block in message["content"]:
                kind = {"tool_use": "call", "tool_result": "result"}.get(block["type"])
                yield kind or message["role"], block.get("id") or block.get("tool_use_id")
        else:
            yield message.get("role"), None
            yield from (("call", call["id"]) for call in message.get("tool_calls", ()))


def results_follow_calls(sent):
    waiting = set()
    for kind, id in [*_pairing(sent), ("user", None)]:
        if kind == "call":
            waiting.add(id)
        elif kind == "result" and id in waiting:
            waiting.remove(id)
        elif kind == "result" or (kind == "user" and waiting):
            return Fail(400, "Each tool call must be followed at once by its result.")
    return None


def results_hold_what_they_may(sent):
    if sent.api == "chat":
        results = [message for message in sent.messages if message["role"] == "tool"]
        if "image_url" in json.dumps(results):
            return Fail(400, "Image URLs are only allowed for messages with role 'user'.")
    if any(b.get("is_error") and '"image"' in json.dumps(b) for b in _blocks(sent)):
        return Fail(400, "tool_result: all content must be type `text` if `is_error` is true")
    return None


def choice_needs_tools(sent):
    if "tool_choice" in sent.body and not sent.body.get("tools"):
        return Fail(400, "'tool_choice' is only allowed when 'tools' are specified.")
    return None


def calls_need_tools(sent):
    """Anthropic's, and Bedrock's behind a gateway."""
    if not sent.body.get("tools") and any(kind == "call" for kind, _ in _pairing(sent)):
        if sent.api == "anthropic":
            return Fail(400, "Requests which include `tool_use` blocks must define `tools`.")
        return Fail(400, "The toolConfig field must be defined when using toolUse blocks.")
    return None


def mistral_order(sent):
    if ("tool", "user") in pairwise(message["role"] for message in sent.messages):
        return Fail(400, "Unexpected role 'user' after role 'tool'")
    return None


EVERY_API = (results_follow_calls, results_hold_what_they_may, choice_needs_tools)
