"""Events, logs and spans."""

import logging

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from legionpy import Agent, ModelError, Usage, events
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.scripts import py


def look_up(name: str) -> str:
    if name == "nobody":
        raise LookupError("private-error")
    return "private-result"


def agent(**options):
    code = "look_up('private-argument')\nlook_up('nobody')"
    first = Reply(py(code), "Think first.", usage=Usage(100, 10, 60, 4), model="m-1", id="r-1")
    second = Reply("private-answer", usage=Usage(200, 20))
    return Agent(ScriptedModel([first, second]), "helper", [look_up], **options)


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # OpenTelemetry lets a process set its provider only once.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def test_a_stream_has_typed_events_in_order():
    seen = list(agent().stream("private-task"))
    kinds = [type(event).__name__ for event in seen if "Delta" not in type(event).__name__]
    calls = ["CallStarted", "CallFinished"] * 2
    request = ["ModelStarted", "ModelFinished"]
    first, second = [*request, "SnippetStarted", *calls, "StepFinished"], [*request, "StepFinished"]
    assert kinds == ["TurnStarted", *first, *second, "TurnFinished"]
    assert "".join(e.text for e in seen if isinstance(e, events.ReasoningDelta)) == "Think first."
    assert "".join(e.text for e in seen if isinstance(e, events.TextDelta)).endswith("-answer")
    result = seen[-1].result
    assert result.usage == Usage(300, 30, 60, 4) and result.steps[1].usage.total_tokens == 220


def test_spans_follow_the_genai_conventions(spans):
    result = agent().run("private-task")
    by_name = {}
    for span in spans():
        by_name.setdefault(span.name, []).append(span)
    [turn], [snippet] = by_name["invoke_agent helper"], by_name["execute_snippet python"]
    chat, (good, bad) = by_name["chat scripted"][0], by_name["execute_tool look_up"]
    assert chat.parent.span_id == snippet.parent.span_id == turn.context.span_id
    assert good.parent.span_id == snippet.context.span_id
    assert turn.attributes["gen_ai.conversation.id"] == result.conversation_id
    assert turn.attributes["gen_ai.usage.input_tokens"] == 300
    assert dict(chat.attributes).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "scripted"),
        ("gen_ai.response.model", "m-1"),
        ("gen_ai.response.finish_reasons", ("stop",)),
        ("gen_ai.usage.cache_read.input_tokens", 60),
        ("gen_ai.usage.reasoning.output_tokens", 4),
    }
    assert good.attributes["gen_ai.tool.name"] == "look_up" and good.status.is_ok
    assert bad.attributes["error.type"] == snippet.attributes["error.type"] == "LookupError"


@pytest.mark.parametrize("content", [False, True])
def test_content_reaches_spans_and_logs_only_on_request(spans, caplog, content):
    with caplog.at_level(logging.INFO, "legionpy"):
        agent(trace_content=content).run("private-task")
    exported = "".join(span.to_json() for span in spans())
    assert "CallFinished" in caplog.text and "execute_tool" in exported
    for part in ("task", "argument", "result", "error", "answer"):
        assert (f"private-{part}" in exported) == (f"private-{part}" in caplog.text) == content


def test_a_failed_request_leaves_only_its_type_on_the_spans(spans):
    with pytest.raises(ModelError):
        Agent(ScriptedModel([ModelError("private-error")])).run("Go.")
    assert [span.attributes["error.type"] for span in spans()] == ["ModelError"] * 2
    assert all("private" not in span.to_json() for span in spans())


def test_a_result_with_no_truth_value_is_logged(caplog):
    numpy = pytest.importorskip("numpy")

    def measure():
        return numpy.array([41, 42])

    model = ScriptedModel([ScriptedModel.call("measure"), "Done."])
    with caplog.at_level(logging.INFO, "legionpy"):
        result = Agent(model, tools=[measure], mode="tools", trace_content=True).run("Go.")
    assert result.output == "Done." and "[41 42]" in caplog.text
