"""Sends a turn's events to its stream and to `logging`, and opens its OpenTelemetry spans."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from legionpy._base.json import to_json
from legionpy._engine import events
from legionpy._journal.views import ToolCall
from legionpy._models.protocol import Usage

logger = logging.getLogger("legionpy")
_json = partial(to_json, reader="log", limit=100_000)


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
                "usage.cache_write.input_tokens": usage.cache_write_tokens,
                "usage.reasoning.output_tokens": usage.reasoning_tokens,
            }
        )
        self.set({"usage.cost": usage.cost}, prefix="legionpy.")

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
        self._conversation_id = conversation_id
        self._listener = listener
        self._content = content
        self._tracer = _tracer()
        self._logs = logger.isEnabledFor(logging.INFO)
        self.streams = listener is not None
        self.records_content = content and self._tracer is not None
        self.is_on = self.streams or self._logs or self._tracer is not None

    def emit(self, kind: Callable[..., events.Event], *fields: Any) -> None:
        if self.streams or self._logs:
            event = kind(self._conversation_id, *fields)
            if self._listener:
                self._listener(event)
            if self._logs and (line := self._log_line(event)):
                logger.info("%s %s %s", ascii(self._conversation_id), type(event).__name__, line)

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
        from opentelemetry import context, trace

        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        started, outer = (
            self._tracer.start_span(f"{operation} {subject}", kind=kind),
            context.get_current(),
        )
        span = Span(started)
        span.set({"operation.name": operation, "conversation.id": self._conversation_id})
        span.set(attributes)
        context.attach(trace.set_span_in_context(started))
        try:
            yield span
        except Exception as error:
            span.fail(type(error).__name__)
            raise
        finally:
            context.attach(outer)  # `detach` fails once a turn has moved on from a hung tool
            started.end()

    def record_call(self, span: Span, call: ToolCall) -> None:
        if call.error:
            span.fail(call.error.partition(":")[0])
        if self.records_content:
            result = call.error or call.result
            span.set(
                {
                    "tool.call.arguments": _json(call.arguments),
                    "tool.call.result": _json(result),
                }
            )
