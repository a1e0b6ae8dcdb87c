"""Anthropic's Messages API."""

import json
from dataclasses import replace
from typing import Any, Literal

from legionpy._models import services
from legionpy._models.adapter import Adapter, Collector, Delta, Quirks
from legionpy._models.failures import AttemptError, broken_call
from legionpy._models.history import (
    Json,
    count,
    encoded,
    identifier,
    images_moved,
    in_order,
    tool_request,
)
from legionpy._models.protocol import Message, Reply, Request, ToolRequest, Usage

_LONGEST_UNSTREAMED = 21_000  # tokens; a longer reply may outlast the API's ten minutes
_FINISHES: dict[str, Literal["length", "refusal"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
}


class _Events(Collector):
    def __init__(self) -> None:
        self._message: Json = {}
        self._is_whole = False
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def add(self, event: Json) -> list[Delta]:
        match event.get("type"):
            case "message_start":
                self._message = event["message"]
                self._usage = self._message.get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return _deltas(event["content_block"])
            case "content_block_delta":
                for name in ("text", "thinking", "signature", "partial_json"):
                    if piece := event["delta"].get(name):
                        self._pieces.setdefault((event["index"], name), []).append(piece)
                return _deltas(event["delta"])
            case "message_delta":
                self._message |= event["delta"]
                usage = event.get("usage") or {}
                self._usage |= {name: value for name, value in usage.items() if value}
            case "message_stop":
                self._is_whole = True
        return []

    def response(self) -> Json:
        if not self._is_whole and not self._message.get("stop_reason"):
            raise AttemptError.cut_short()
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            if name == "partial_json":
                block["input"] = "".join(pieces)
            else:
                block[name] = (block.get(name) or "") + "".join(pieces)
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}


class Anthropic(Adapter):
    """A model behind the Messages API, with prompt caching unless `cache_control=None`."""

    _sdk = "anthropic"
    _path = "/v1/messages"
    _service = services.ANTHROPIC
    _collector = _Events
    _optional = ()

    def _known_quirks(self) -> Quirks:
        return Quirks().without("undeclared calls")

    def _own_cap(self, quirks: Quirks) -> int:
        return self._max_tokens or quirks.default_cap + self._thinking_tokens()

    def _thinking_tokens(self) -> int:
        return count(self._settings, "thinking", "budget_tokens")

    def _cap(self, request: Request, quirks: Quirks) -> int:
        # The API refuses a cap that leaves no room after thinking, however little budget is left.
        least = min(self._own_cap(quirks), self._thinking_tokens() + 1)
        return max(super()._cap(request, quirks) or 0, least)

    def _body(self, request: Request, cap: int | None, quirks: Quirks) -> Json:
        # Request.temperature is left out: the API no longer lists the field (December 2026).
        messages: list[Json] = []
        # A result that is an error may hold only text.
        for message in images_moved(request.messages, lambda result: result.is_error):
            role = "assistant" if message.role == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += _blocks(message)
        system: list[Json] = [{"type": "text", "text": request.system}] * bool(request.system)
        cache = self._settings.get("cache_control", {"type": "ephemeral"})
        if cache and "cache_control" not in quirks.refused:
            # The first mark serves every conversation, the second this one's next step.
            for blocks in (system, messages[-1]["content"] if messages else []):
                if blocks:
                    blocks[-1]["cache_control"] = cache
        tools = [
            {"name": t.name, "description": t.description, "input_schema": dict(t.parameters)}
            for t in request.tools
        ]
        return {
            "system": system or None,
            "messages": messages,
            "tools": tools or None,
            "tool_choice": {"type": "none"} if tools and request.must_answer else None,
            "max_tokens": cap,
            "stream": True if request.on_delta or (cap or 0) > _LONGEST_UNSTREAMED else None,
        }

    def _final_body(self, request: Request, quirks: Quirks) -> Json:
        body = super()._final_body(request, quirks)
        body.pop("cache_control", None)  # it is on the blocks, where every cloud accepts it
        return body

    def _adjusted(
        self, quirks: Quirks, failure: AttemptError, request: Request, body: Json
    ) -> Quirks | None:
        if failure.refuses("cache_control", "prompt caching") and not (
            "cache_control" in self._settings or "cache_control" in quirks.refused
        ):
            return quirks.without("cache_control")
        if self._max_tokens is None and failure.refuses("max_tokens") and quirks.default_cap > 4096:
            return replace(quirks, default_cap=quirks.default_cap // 2)
        return super()._adjusted(quirks, failure, request, body)

    def _reply(self, response: Json) -> Reply:
        texts: list[str] = []
        thoughts: list[str] = []
        calls: list[ToolRequest] = []
        layout: list[Json] = []
        for block in response["content"] or ():
            if block["type"] == "text":
                texts.append(block.get("text") or "")
                layout.append({"chars": len(texts[-1])})
            elif block["type"] == "tool_use":
                calls.append(tool_request(block.get("id"), block["name"], block.get("input")))
                layout.append({})
            elif block["type"] in ("thinking", "redacted_thinking"):
                thoughts.append(block.get("thinking") or "")
                layout.append({"block": block})
        return Reply(
            "".join(texts),
            "\n\n".join(filter(None, thoughts)),
            tuple(calls),
            _FINISHES.get(response.get("stop_reason") or "", "stop"),
            _usage(response.get("usage")),
            {"from": self._signature, "layout": layout} if thoughts else None,
            broken_call=broken_call(response.get("stop_reason"), has_calls=bool(calls)),
        )


def _deltas(source: Json) -> list[Delta]:
    return [("reasoning", source.get("thinking") or ""), ("text", source.get("text") or "")]


def _blocks(message: Message) -> list[Json]:
    blocks: list[Json] = [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": i.media_type, "data": encoded(i)},
        }
        for i in message.images
    ]
    for part, content in in_order(message):
        if content is None:
            blocks.append(part)
        elif isinstance(content, str):
            blocks.append({"type": "text", "text": content})
        else:
            call = {"id": identifier(content.id), "name": content.name}
            blocks.append({"type": "tool_use", **call, "input": json.loads(content.arguments)})
    if message.role == "tool":
        result = {"tool_use_id": identifier(message.request_id), "is_error": message.is_error}
        return [
            {"type": "tool_result", "content": blocks if message.images else message.text, **result}
        ]
    return blocks


def _usage(usage: Any) -> Usage | None:
    cached = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    counted = Usage(
        count(usage, "input_tokens") + written + cached,
        count(usage, "output_tokens"),
        cached,
        count(usage, "output_tokens_details", "thinking_tokens"),
        cache_write_tokens=written,
    )
    return counted if counted.total_tokens else None
