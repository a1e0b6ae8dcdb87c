"""What real providers refuse. Each rule takes a request, and gives the refusal or None.

The wordings are from the providers' documentation and from public bug reports (December 2026).
"""

import json
from itertools import pairwise

from support.provider import Fail, Raw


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


def cap_of(sent):
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return max(sent.body.get(name, 0) for name in names)


def caps_up_to(most, refusal):
    return lambda sent: refusal if cap_of(sent) > most else None


def window_of(tokens):
    """OpenRouter's and vLLM's: the cap counts as if it were used."""

    def rule(sent):
        prompt, cap = len(json.dumps(sent.messages)) // 4, cap_of(sent)
        message = (
            f"This endpoint's maximum context length is {tokens} tokens. However, you requested "
            f"about {prompt + cap} tokens ({prompt} of text input, {cap} in the output)."
        )
        return Fail(400, message) if prompt + cap > tokens else None

    return rule


def credit_for(tokens):
    """OpenRouter's: with no cap, the credit must cover the longest reply."""
    message = (
        f"This request requires more credits, or fewer max_tokens. You can only afford {tokens}."
    )
    return lambda sent: None if 0 < cap_of(sent) <= tokens else Fail(402, message)


def _calls_of_this_turn(sent):
    start = max(i for i, message in enumerate(sent.messages) if message["role"] == "user")
    return [message for message in sent.messages[start:] if message.get("tool_calls")]


def gemini_signatures(sent):
    firsts = (message["tool_calls"][0] for message in _calls_of_this_turn(sent))
    if any("thought_signature" not in json.dumps(call) for call in firsts):
        message = "Function call is missing a thought_signature in functionCall parts."
        return Raw([{"error": {"code": 400, "message": message}}], 400)
    return None


def deepseek_reasoning(sent):
    if any("reasoning_content" not in message for message in _calls_of_this_turn(sent)):
        return Fail(400, "The `reasoning_content` in the thinking mode must be passed back.")
    return None


def no_reasoning_field(sent):
    """Groq's."""
    if any("reasoning_content" in message for message in sent.messages):
        return Fail(400, "for 'role:assistant' the property 'reasoning_content' is unsupported")
    return None


def reasoning_ids_come_in_pairs(sent):
    for item, following in pairwise(sent.messages):
        if item.get("type") == "reasoning" and "id" in item and "id" not in following:
            return Fail(400, "Item of type 'reasoning' was provided without its following item.")
    return None


def tools_need_responses(sent):
    if sent.api == "chat" and sent.body.get("tools"):
        return Fail(400, "Function tools with reasoning_effort need /v1/responses instead.")
    return None


EVERY_API = (
    results_follow_calls,
    results_hold_what_they_may,
    choice_needs_tools,
    reasoning_ids_come_in_pairs,
)
