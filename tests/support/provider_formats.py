"""How each API writes a reply. Each function gives the whole response and its stream of events."""

import json
import re


def _words(text):
    return re.findall(r"\S+\s*|\s+", text or "")


def _calls(say, number):
    for index, (name, arguments) in enumerate(say.calls):
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield f"call_{number}_{index}", name, written


def chat(say, request, number):
    finish = {"stop": "tool_calls" if say.calls else "stop", "refusal": "content_filter"}
    finish = finish.get(say.finish, say.finish)
    head = {"id": f"reply_{number}", "model": request.get("model"), "created": 0}
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "total_tokens": 120,
        "prompt_tokens_details": {"cached_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    message = {"role": "assistant", "content": say.text}
    deltas = [{"role": "assistant", "content": None}]
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    deltas += [{"reasoning_content": word} for word in _words(say.reasoning)]
    deltas += [{"content": word} for word in _words(say.text)]
    for index, (id, name, arguments) in enumerate(_calls(say, number)):
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        pieces = [call | {"function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": word}} for word in _words(arguments)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]

    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if say.usage and request.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    whole = {"object": "chat.completion", "choices": choices, "usage": usage if say.usage else None}
    return head | whole, [*events, "[DONE]"]


def responses(say, request, number):
    output, events = [], []

    def add(item, kind, text):
        place = {"output_index": len(output)}
        events.append({"type": "response.output_item.added", "item": item, **place})
        events.extend({"type": f"response.{kind}.delta", "delta": w, **place} for w in _words(text))
        events.append({"type": "response.output_item.done", "item": item, **place})
        output.append(item)

    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        if "reasoning.encrypted_content" in request.get("include", ()):
            item["encrypted_content"] = f"sealed-{number}"
        add(item, "reasoning_summary_text", say.reasoning)
    if say.text != "":
        content = say.text and [{"type": "output_text", "text": say.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
        add(item, "output_text", say.text)
    for id, name, arguments in _calls(say, number):
        item = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        add(item, "function_call_arguments", arguments)

    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(say.finish)
    usage = {
        "input_tokens": 100,
        "output_tokens": 20,
        "input_tokens_details": {"cached_tokens": 30},
        "output_tokens_details": {"reasoning_tokens": 5},
    }
    head = {"id": f"reply_{number}", "object": "response", "model": request.get("model")}
    whole = head | {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": output,
        "usage": usage if say.usage else None,
    }
    start = {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    return whole, [start, *events, {"type": f"response.{whole['status']}", "response": whole}]


def anthropic(say, request, number):
    content, events = [], []

    def add(block, blank, deltas):
        place = {"index": len(content)}
        events.append({"type": "content_block_start", "content_block": block | blank, **place})
        events.extend({"type": "content_block_delta", "delta": d, **place} for d in deltas)
        events.append({"type": "content_block_stop", **place})
        content.append(block)

    if say.reasoning:
        block = {"type": "thinking", "thinking": say.reasoning, "signature": f"sealed-{number}"}
        deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(say.reasoning)]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        add(block, {"thinking": "", "signature": ""}, deltas)
    if say.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(say.text)]
        add({"type": "text", "text": say.text}, {"text": ""}, deltas)
    for id, name, arguments in _calls(say, number):
        try:
            parsed = json.loads(arguments)
        except ValueError:
            parsed = arguments
        deltas = [{"type": "input_json_delta", "partial_json": word} for word in _words(arguments)]
        add({"type": "tool_use", "id": id, "name": name, "input": parsed}, {"input": {}}, deltas)

    reasons = {"stop": "tool_use" if say.calls else "end_turn", "length": "max_tokens"}
    stop = {"stop_reason": reasons.get(say.finish, say.finish)}
    read = {"input_tokens": 60, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10}
    written = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
    first, last = (read | {"output_tokens": 1}, written) if say.usage else (None, None)
    head = {"id": f"reply_{number}", "type": "message", "role": "assistant"}
    head["model"] = request.get("model")
    start = {"type": "message_start", "message": head | {"content": [], "usage": first}}
    end = [{"type": "message_delta", "delta": stop, "usage": last}, {"type": "message_stop"}]
    whole = head | stop | {"content": None if say.text is None else content}
    return whole | {"usage": read | written if say.usage else None}, [start, *events, *end]


def overflow(api):
    error = {"type": "invalid_request_error"}
    if api == "anthropic":
        message = "prompt is too long: 210000 tokens > 200000 maximum"
        return {"type": "error", "error": error | {"message": message}}
    message = "Your input exceeds the context window of this model."
    return {"error": error | {"message": message, "code": "context_length_exceeded"}}


FORMATS = {"chat": chat, "responses": responses, "anthropic": anthropic}
