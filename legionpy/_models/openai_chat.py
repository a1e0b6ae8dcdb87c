"""OpenAI's Chat Completions API, and the providers that imitate it."""

import re
from typing import Any, Literal

from legionpy._models import services
from legionpy._models.adapter import UNKNOWN_FIELD, Adapter, Collector, Delta, Quirks
from legionpy._models.client import DONE
from legionpy._models.failures import AttemptError, broken_call
from legionpy._models.history import Json, count, data_url, declared, images_moved, tool_request
from legionpy._models.ollama import OllamaWindow
from legionpy._models.protocol import Message, Reply, Request, Usage

# DeepSeek's reasoning, OpenRouter's reasoning and Gemini's thought signatures must be sent back.
_NATIVE_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
_FINISHES: dict[str, Literal["length", "refusal"]] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}
_ENVELOPE = ("id", "model", "usage", "service_tier")
_REASONS = ("finish_reason", "native_finish_reason")  # OpenRouter passes on the provider's own
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
# Some models demand one of these with a call. It has neither after compaction, when another model
# made it, or when the agent read it from a reply's text.
_STAND_INS = ("thought_signature", "reasoning_content")
_DEMANDS = ("missing", "passed back", "required", "requires")
_USE_RESPONSES = re.compile(r"v1/responses|responses api")
_USER_AFTER_TOOL = "role 'user' after role 'tool'"  # Mistral
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _Chunks(Collector):
    def __init__(self) -> None:
        self._response: Json = {}
        self._finish: Json = {}
        self._is_whole = False
        self._texts: dict[str, list[str]] = {}
        self._message: Json = {"tool_calls": []}
        self._calls: dict[object, Json] = {}

    def add(self, event: Json) -> list[Delta]:
        # Snowflake gives no finish reason. A first count of tokens comes with the last event, but
        # one that was there before is a running total.
        is_counted = count(event, "usage", "completion_tokens") and "usage" not in self._response
        self._is_whole = event == DONE or bool(is_counted and (self._texts or self._calls))
        self._response |= {name: event[name] for name in _ENVELOPE if event.get(name)}
        choice: Json = next((c for c in event.get("choices") or () if not c.get("index")), {})
        if choice.get("error"):
            raise AttemptError.from_body(choice)
        self._finish |= {name: choice[name] for name in _REASONS if choice.get(name)}
        delta = choice.get("delta") or {}
        text, reasoning = _texts(delta)
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        pieces = {"content": text, field: reasoning, "refusal": delta.get("refusal")}
        for name, piece in pieces.items():
            if piece:
                self._texts.setdefault(name, []).append(piece)
        for call in _calls(delta):
            self._add_call(call)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        if delta.get("extra_content"):
            self._message["extra_content"] = delta["extra_content"]
        return [("reasoning", reasoning), ("text", text or delta.get("refusal") or "")]

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._calls.get(piece.get("index"))
        # Gemini sends whole calls with no index, or all with the same one, and at times no id.
        if call is None or (
            function.get("name")
            and call["function"]["name"]
            and (not piece.get("id") or piece["id"] != call["id"])
        ):
            call = {"id": "", "function": {"name": "", "arguments": ""}}
            self._calls[piece.get("index")] = call
            self._message["tool_calls"].append(call)
        call["id"] = call["id"] or piece.get("id")
        call["function"]["name"] = call["function"]["name"] or function.get("name")
        if isinstance(arguments := function.get("arguments") or "", str):
            call["function"]["arguments"] += arguments
        else:
            call["function"]["arguments"] = arguments
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]

    def _add_detail(self, piece: Json) -> None:
        details = self._message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if not last or not same or "data" in piece:
            details.append(dict(piece))
            return
        for name, value in piece.items():
            if value:
                last[name] = (
                    (last.get(name) or "") + value if name in ("text", "summary") else value
                )

    def response(self) -> Json:
        has_content = self._texts.get("content") or self._calls
        if "finish_reason" not in self._finish and not (self._is_whole and has_content):
            raise AttemptError.cut_short()
        message = self._message | {name: "".join(texts) for name, texts in self._texts.items()}
        return self._response | {"choices": [{"message": message, **self._finish}]}


class OpenAIChat(Adapter):
    """A model behind Chat Completions: OpenAI, Azure, vLLM, llama-server and many more."""

    _sdk = "openai"
    _path = "/chat/completions"
    _service = services.OPENAI
    _collector = _Chunks
    _optional = ("temperature", "stream_options")
    _ollama: OllamaWindow | None = None

    def _known_quirks(self) -> Quirks:
        if self._host is services.GEMINI:
            return Quirks().without("no thought_signature")
        if self._host is services.DEEPSEEK:
            return Quirks().without("no reasoning_content")
        return Quirks()

    async def complete(self, request: Request) -> Reply:
        if self._host is services.OLLAMA:
            self._ollama = self._ollama or OllamaWindow(
                self._client, self._url, self.name, self.context_window
            )
            self.context_window = await self._ollama.tokens(request)
            if self.context_window:
                self._ollama.check(request, self.context_window)
        return await super().complete(request)

    def _needs_other_api(self, failure: AttemptError) -> bool:
        return failure.status in (400, 404) and bool(_USE_RESPONSES.search(failure.said))

    def _may_hide_cut(self, response: Json) -> bool:
        return not response["choices"][0].get("finish_reason")

    def _marks_cache(self, quirks: Quirks) -> bool:
        """Claude caches only what is marked. A setting of the user's replaces our marks."""
        name = self.name.lower()
        by_gateway = self._host is services.OPENROUTER or "anthropic/" in name
        is_ours = "cache_control" not in self._settings and "cache_control" not in quirks.refused
        return "claude" in name and by_gateway and is_ours

    def _body(self, request: Request, cap: int | None, quirks: Quirks) -> Json:
        body: Json = {
            "messages": _messages(request, quirks),
            "temperature": self._temperature(request),
            self._cap_name(quirks): cap,
        }
        if self._marks_cache(quirks):
            # The first mark serves every conversation, the second this one's next step.
            for message in body["messages"][:1] + body["messages"][-1:]:
                _mark_for_cache(message)
        if request.tools:
            body["tools"] = [{"type": "function", "function": declared(t)} for t in request.tools]
            body["tool_choice"] = "none" if request.must_answer else None
        if request.on_delta:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body

    def _cap_name(self, quirks: Quirks) -> str:
        # OpenAI's newer models refuse the old name, and several imitators ignore the new one.
        at_openai = services.service_at(self._url) is services.OPENAI
        at_azure = services.is_azure(self._url) or self.provider.startswith("azure")
        new = (at_openai or at_azure) != ("cap name" in quirks.refused)
        return "max_completion_tokens" if new else "max_tokens"

    def _adjusted(
        self, quirks: Quirks, failure: AttemptError, request: Request, body: Json
    ) -> Quirks | None:
        name = self._cap_name(quirks)
        unknown = failure.refuses(*UNKNOWN_FIELD)
        if name in body and "cap name" not in quirks.refused and unknown and failure.refuses(name):
            return quirks.without("cap name")
        for field in _STAND_INS:
            is_missing = failure.refuses(field) and failure.refuses(*_DEMANDS)
            if is_missing and f"no {field}" not in quirks.refused:
                return quirks.without(f"no {field}")
        if self._marks_cache(quirks) and failure.refuses("cache_control", "prompt caching"):
            return quirks.without("cache_control")
        if failure.refuses(_USER_AFTER_TOOL) and "user after tool" not in quirks.refused:
            return quirks.without("user after tool")
        return super()._adjusted(quirks, failure, request, body)

    def _reply(self, response: Json) -> Reply:
        choice = response["choices"][0]
        reason = str(choice.get("finish_reason")).lower()
        message = choice.get("message") or {}
        calls = _calls(message)
        broken = broken_call(*map(choice.get, _REASONS), has_calls=bool(calls))
        if not broken and (choice.get("error") or reason in _BROKEN_OFF):
            raise AttemptError.from_body(choice.get("error") or f"the reply broke off ({reason})")
        text, reasoning = _texts(message)
        requests = tuple(
            tool_request(c.get("id"), c["function"].get("name"), c["function"].get("arguments"))
            for c in calls
        )
        fields = {name: message[name] for name in _NATIVE_FIELDS if message.get(name)}
        extras = {
            request.id: call["extra_content"]
            for request, call in zip(requests, calls, strict=True)
            if call.get("extra_content")
        }
        native = {"from": self._signature, "fields": fields, "calls": extras}
        finish: Literal["stop", "length", "refusal"] = _FINISHES.get(reason.split(":")[0], "stop")
        return Reply(
            text or str(message.get("refusal") or ""),
            reasoning,
            requests,
            "refusal" if message.get("refusal") else "stop" if broken else finish,
            _usage(response.get("usage")),
            native if fields or extras else None,
            broken_call=broken,
        )


class Ollama(OpenAIChat):
    _service = services.OLLAMA


class DeepSeek(OpenAIChat):
    _service = services.DEEPSEEK


class OpenRouter(OpenAIChat):
    _service = services.OPENROUTER


class Gemini(OpenAIChat):
    _service = services.GEMINI


def _messages(request: Request, quirks: Quirks) -> list[Json]:
    sent: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for message in images_moved(request.messages, lambda _: True):  # a result holds only text
        follows_result = message.role == "user" and sent and sent[-1]["role"] == "tool"
        if follows_result and "user after tool" in quirks.refused:
            sent.append({"role": "assistant", "content": "OK."})
        sent.append(_message(message, quirks))
        demands_reasoning = request.tools and "no reasoning_content" in quirks.refused
        if (
            message.role == "assistant" and demands_reasoning
        ):  # of every reply, once there are tools
            sent[-1].setdefault("reasoning_content", "")
    return sent


def _mark_for_cache(message: Json) -> None:
    if message["content"]:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}


def _message(message: Message, quirks: Quirks) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.request_id, "content": message.text}
    result: Json = {"role": message.role, "content": message.text}
    if message.images:
        text: list[Json] = [{"type": "text", "text": message.text}] if message.text else []
        images = [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images]
        result["content"] = text + images
    native = message.native or {"fields": {}, "calls": {}}
    for request in message.tool_requests:
        function = {"name": request.name, "arguments": request.arguments}
        call = {"id": request.id, "type": "function", "function": function}
        if request.id in native["calls"]:
            call["extra_content"] = native["calls"][request.id]
        elif "no thought_signature" in quirks.refused and not native["calls"]:
            call["extra_content"] = _UNSIGNED
        result.setdefault("tool_calls", []).append(call)
    if message.tool_requests and "no reasoning_content" in quirks.refused:
        result["reasoning_content"] = ""
    return {**result, **native["fields"]}


def _calls(message: Json) -> list[Json]:
    """Those of a message or a delta, with the legacy and the free-form kind in the usual form."""
    calls = list(message.get("tool_calls") or ())
    if not calls and any((message.get("function_call") or {}).values()):
        return [{"function": message["function_call"]}]
    for index, call in enumerate(calls):
        if custom := call.get("custom"):
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
            calls[index] = call | {"function": function}
    return calls


def _texts(message: Json) -> tuple[str, str]:
    """The text and the reasoning of a message or a delta."""
    content = message.get("content") or ""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if not isinstance(content, str):  # Mistral gives typed parts
        thoughts = [piece for part in content for piece in part.get("thinking") or ()]
        reasoning = reasoning or "".join(piece.get("text") or "" for piece in thoughts)
        content = "".join(part.get("text") or "" for part in content)
    return content, reasoning if isinstance(reasoning, str) else ""


def _usage(usage: Any) -> Usage | None:
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if not prompt and not completion:
        return None
    # Gemini counts reasoning in the total only.
    uncounted = max(0, count(usage, "total_tokens") - prompt - completion) if prompt else 0
    return Usage(
        prompt,
        completion + uncounted,
        count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens") or uncounted,
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens")
        or count(usage, "cache_creation_input_tokens"),
    )
