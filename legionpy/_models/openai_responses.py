"""OpenAI's Responses API, used without state on the server."""

from collections.abc import Iterator
from typing import Any, Literal

from legionpy._models import services
from legionpy._models.adapter import Adapter, Collector, Delta, Quirks
from legionpy._models.failures import AttemptError, broken_call
from legionpy._models.history import Json, count, data_url, declared, in_order, tool_request
from legionpy._models.protocol import Message, Reply, Request, ToolRequest, Usage

_SMALLEST_CAP = 16  # the API refuses less
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


class _Events(Collector):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None
        self._has_reasoned = False

    def add(self, event: Json) -> list[Delta]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return [("text", event["delta"])]
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._has_reasoned = True
                return [("reasoning", event["delta"])]
            case "response.reasoning_summary_part.added" if self._has_reasoned:
                return [("reasoning", "\n\n")]
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                status = event["type"].removeprefix("response.")
                self._response = {"status": status, **event["response"]}
            case "error":
                raise AttemptError.from_body(event)
        return []

    def response(self) -> Json:
        if self._response is None:
            raise AttemptError.cut_short()
        return self._response | {"output": self._response.get("output") or self._items}


class OpenAIResponses(Adapter):
    """A model behind the Responses API. Nothing is stored with the provider."""

    _sdk = "openai"
    _path = "/responses"
    _service = services.OPENAI
    _collector = _Events
    _optional = ("temperature", "include", "store")

    def _body(self, request: Request, cap: int | None, quirks: Quirks) -> Json:
        # Without strict=False the API makes every parameter required.
        tools = [{"type": "function", **declared(tool), "strict": False} for tool in request.tools]
        return {
            "instructions": request.system or None,
            "input": [item for message in request.messages for item in _items(message)],
            "tools": tools or None,
            "tool_choice": "none" if tools and request.must_answer else None,
            "temperature": self._temperature(request),
            "max_output_tokens": cap and max(cap, _SMALLEST_CAP),
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "stream": True if request.on_delta else None,
        }

    def _adjusted(
        self, quirks: Quirks, failure: AttemptError, request: Request, body: Json
    ) -> Quirks | None:
        if (
            failure.refuses("encrypted content is not supported")
            and "include" not in quirks.refused
        ):
            return quirks.without("include")
        return super()._adjusted(quirks, failure, request, body)

    def _needs_other_api(self, failure: AttemptError) -> bool:
        # Azure words it in many ways: for an old version, a model, or a setting of the other API.
        return failure.status in (400, 404, 405) and not failure.overflow

    def _may_hide_cut(self, response: Json) -> bool:
        return True  # llama.cpp calls a reply "completed" even then (December 2026)

    def _reply(self, response: Json) -> Reply:
        status = response.get("status") or "completed"
        if response.get("error") or status not in ("completed", "incomplete"):
            raise AttemptError.from_body(response.get("error") or f"the response is {status}")
        texts: list[str] = []
        thoughts: list[str] = []
        calls: list[ToolRequest] = []
        layout: list[Json] = []
        finish: Literal["stop", "length", "refusal"] = "stop"
        for item in response["output"] or ():
            parts = item.get("content") or ()
            if item["type"] == "message":
                text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
                # A fence that opens the next message must still start a line.
                texts.append(f"\n\n{text}" if text and any(texts) else text)
                layout.append({"chars": len(texts[-1]), "phase": item.get("phase")})
                finish = "refusal" if any(part.get("refusal") for part in parts) else finish
            elif item["type"] in ("function_call", "custom_tool_call"):
                arguments = item.get("arguments", item.get("input"))
                calls.append(tool_request(item.get("call_id"), item["name"], arguments))
                layout.append({})
            elif item["type"] == "reasoning":
                thoughts += [part["text"] for part in item.get("summary") or parts]
                if item.get("encrypted_content") or parts:  # a bare id names nothing stored
                    block = {name: item[name] for name in _REASONING_FIELDS if item.get(name)}
                    layout.append({"block": {"summary": [], **block}})
        reason = (response.get("incomplete_details") or {}).get("reason")
        broken = broken_call(reason, has_calls=bool(calls))
        # A built-in tool that the server didn't run: one that it did is followed by a message.
        last = response["output"][-1]["type"] if response["output"] else ""
        if last.endswith("_call") and not calls:
            broken = last
        if status == "incomplete" and not broken:
            finish = "refusal" if reason == "content_filter" else "length"
        has_native = any(part.get("block") or part.get("phase") for part in layout)
        return Reply(
            "".join(texts),
            "\n\n".join(thoughts),
            tuple(calls),
            finish,
            _usage(response.get("usage")),
            {"from": self._signature, "layout": layout} if has_native else None,
            broken_call=broken,
        )


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        output = _content(message)
        yield {"type": "function_call_output", "call_id": message.request_id, "output": output}
    elif message.role == "user":
        yield {"role": "user", "content": _content(message)}
    else:
        for part, content in in_order(message):
            if content is None:
                # With an id, the server demands the next item's, or looks for a stored item.
                is_sealed = "encrypted_content" in part
                yield {name: part[name] for name in part if not (is_sealed and name == "id")}
            elif isinstance(content, str):
                phase = {"phase": part["phase"]} if part.get("phase") else {}
                yield {"type": "message", "role": "assistant", "content": content, **phase}
            else:
                call = {"call_id": content.id, "name": content.name, "arguments": content.arguments}
                yield {"type": "function_call", **call}


def _content(message: Message) -> str | list[Json]:
    text = [{"type": "input_text", "text": message.text}] if message.text else []
    images = [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        for image in message.images
    ]
    return text + images if images else message.text


def _usage(usage: Any) -> Usage | None:
    counted = Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "output_tokens_details", "reasoning_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
    )
    return counted if counted.total_tokens else None
