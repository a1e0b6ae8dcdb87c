"""Each adapter against a real llama.cpp server, which speaks all three APIs."""

import pytest

from legionpy import ModelError
from legionpy.models import (
    Anthropic,
    ContextOverflow,
    Message,
    OpenAIChat,
    OpenAIResponses,
    ToolRequest,
    ToolSchema,
)
from support.asking import ask, said

pytestmark = pytest.mark.model
ADAPTERS = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic}


@pytest.fixture(scope="module")
def server():
    from legionpy._models.local.engine import Inference
    from legionpy._models.local.weights import gguf_path

    path = gguf_path("HuggingFaceTB/SmolLM2-135M-Instruct")
    return Inference(path, context_window=1024, threads=1, chat_template=None, prompt_cache=None)


@pytest.fixture
def connect(server, api):
    url = server.url if api == "anthropic" else f"{server.url}/v1"
    usual = {"base_url": url, "api_key": server.api_key, "temperature": 0, "max_tokens": 16}
    return lambda **settings: ADAPTERS[api]("smollm2", **usual | settings)


def test_a_conversation_is_answered_and_counted(connect, streamed):
    model, pieces = connect(), []
    listener = (lambda kind, text: pieces.append(text)) if streamed else None
    question = "What is the capital of France?"
    first = ask(model, question, on_delta=listener)
    assert "Paris" in first.text
    assert "".join(pieces) == (first.text if streamed else "")
    second = ask(model, question, said(first), "What is the capital of Italy?", streamed=streamed)
    assert "Rome" in second.text
    assert second.usage.prompt_tokens > first.usage.prompt_tokens > 0
    assert 0 < second.usage.completion_tokens <= 16


def test_a_reply_cut_by_the_cap_says_so(connect, streamed):
    reply = ask(connect(), "Write a long story about a fox.", streamed=streamed)
    assert reply.finish == "length"


def test_a_tools_result_reaches_the_model(connect):
    tool = ToolSchema("capital", "Gives the capital.", {"type": "object", "properties": {}})
    call = Message("assistant", tool_requests=(ToolRequest("call_1", "capital", "{}"),))

    def prompt_tokens(result):
        history = ["Which capital?", call, Message("tool", result, request_id="call_1")]
        return ask(connect(), *history, tools=[tool], must_answer=True).usage.prompt_tokens

    assert prompt_tokens("Oslo " * 20) >= prompt_tokens("Oslo") + 19


def test_overflow_is_recognised(connect, streamed):
    with pytest.raises(ContextOverflow):
        ask(connect(), "word " * 2000, streamed=streamed)


def test_a_wrong_key_is_explained(connect):
    with pytest.raises(ModelError, match=r"HTTP 401.*Check the key"):
        ask(connect(api_key="wrong-key"))
