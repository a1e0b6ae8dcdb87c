"""Sends a turn's events to its stream and to `logging`, and opens its OpenTelemetry spans."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from legionpy import events
from legionpy._base.text import clip, safe_repr
from legionpy._engine.results import ToolCall
from legionpy._models.protocol import Message, Model, Reply, Request, Usage

logger = logging.getLogger("legionpy")
_CONTENT_CHARS = 100_000


class Span:
    """Takes GenAI attributes, without their `gen_ai.` prefix. Does nothing with tracing off."""

    def __init__(self, span: Any = None) -> None:
        self._span = span

    def set(self, attributes: Mapping[str, Any], prefix: str = "gen_ai.") -> None:
        if self._span is not None:
            self._span.set_attributes(
                {prefix + key: value for key, value in attributes.items() if value is not None}
            )

    def set_usage(self, usage: Usage) -> None:
        self.set(
            {
                "usage.input_tokens": usage.prompt_tokens,
                "usage.output_tokens": usage.completion_tokens,
                "usage.cache_read.input_tokens": usage.cached_tokens,
                "usage.reasoning.output_tokens": usage.reasoning_tokens,
            }
        )

    def fail(self, error_type: str) -> None:
        # Only the type: an error's message can quote content.
        if self._span is not None:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", error_type)
            self._span.set_status(StatusCode.ERROR)


@cache
def _provider_is_named() -> bool:
    return "OTEL_PYTHON_TRACER_PROVIDER" in os.environ


def _tracer() -> Any:
    # Nobody can have set a provider without importing the API, so don't pay for it otherwise.
    if "opentelemetry.trace" not in sys.modules and not _provider_is_named():
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer("legionpy")


class Tracing:
    def __init__(
        self, conversation_id: str, listener: Callable[[Any], object] | None, content: bool
    ) -> None:
        self.conversation_id = conversation_id
        self._listener = listener
        self._content = content
        self._tracer = _tracer()
        self._logs = logger.isEnabledFor(logging.INFO)
        self.streams = listener is not None
        self.is_on = self.streams or self._logs or self._tracer is not None

    def emit(self, kind: Callable[..., events.Event], *fields: Any) -> None:
        if self.streams or self._logs:
            event = kind(self.conversation_id, *fields)
            if self._listener:
                self._listener(event)
            if self._logs and (line := self._log_line(event)):
                logger.info("%s %s %s", ascii(self.conversation_id), type(event).__name__, line)

    def _log_line(self, event: events.Event) -> str | None:
        content: object = None
        match event:
            case events.TurnStarted(task=content):
                line = f"characters={len(event.task)}"
            case events.ModelStarted():
                line = f"step={event.step}"
            case events.ModelFinished():
                line = f"tokens={event.usage.total_tokens} seconds={event.seconds:.3f}"
                content = event.reply.text
            case events.SnippetStarted(code=content):
                line = f"characters={len(event.code)}"
            case events.CallStarted(call=call):
                line, content = f"name={call.name!a}", call.arguments
            case events.CallFinished(call=call):
                line = f"name={call.name!a} outcome={call.outcome} seconds={call.seconds:.3f}"
                content = call.error or call.result
            case events.StepFinished(step=step):
                line = f"step={step.number} error={step.error.type if step.error else None!a}"
                content = step.observation
            case events.TurnFinished(result=result):
                line = f"status={result.status} tokens={result.usage.total_tokens}"
            case _:
                return None
        is_shown = self._content and content is not None  # an array has no truth value
        return f"{line} content={_json(content)}" if is_shown else line

    @contextlib.contextmanager
    def span(self, operation: str, subject: str, attributes: Mapping[str, Any]) -> Iterator[Span]:
        if self._tracer is None:
            yield Span()
            return
        from opentelemetry.trace import SpanKind

        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            record_exception=False,
            set_status_on_exception=False,
        ) as started:
            span = Span(started)
            span.set({"operation.name": operation, "conversation.id": self.conversation_id})
            span.set(attributes)
            try:
                yield span
            except Exception as error:
                span.fail(type(error).__name__)
                raise

    def model_span(self, model: Model) -> contextlib.AbstractContextManager[Span]:
        provider = getattr(model, "provider", None)
        return self.span(
            "chat", model.name, {"request.model": model.name, "provider.name": provider}
        )

    def record_reply(self, span: Span, request: Request, reply: Reply) -> None:
        if self._tracer is None:
            return
        span.set_usage(reply.usage or Usage())
        span.set(
            {
                "response.model": reply.model or None,
                "response.id": reply.id or None,
                "response.finish_reasons": [reply.finish],
            }
        )
        if self._content:
            answer = Message("assistant", reply.text, tool_requests=reply.tool_requests)
            output = [{**_message(answer), "finish_reason": reply.finish}]
            span.set(
                {
                    "system_instructions": json.dumps([_text(request.system)]),
                    "input.messages": json.dumps([_message(m) for m in request.messages]),
                    "output.messages": json.dumps(output),
                }
            )

    def record_call(self, span: Span, call: ToolCall) -> None:
        if call.error:
            span.fail(call.error.partition(":")[0])
        if self._content and self._tracer is not None:
            result = call.error or call.result
            span.set(
                {"tool.call.arguments": _json(call.arguments), "tool.call.result": _json(result)}
            )


def _json(value: object) -> str:
    try:
        return clip(json.dumps(value, default=str), _CONTENT_CHARS)
    except (TypeError, ValueError):
        return json.dumps(clip(safe_repr(value), _CONTENT_CHARS))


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
