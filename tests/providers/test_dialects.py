"""Where providers differ, each against a server that refuses what the real one refuses."""

import asyncio
import json

import pytest

from legionpy import Agent, Budget, ModelError
from legionpy._models.specs import default_spec
from legionpy.models import ContextOverflow, Message, OpenAIChat, OpenAIResponses, model
from support import provider_rules as rules
from support.asking import ask
from support.provider import KEY, Fail, Ollama, Raw, Say


def read(page: int) -> str:
    """A page of the book."""
    return "word " * 400


def at(provider, spec, **settings):
    return model(spec, base_url=provider.url, api_key=KEY, **settings)


def reading(pages, **fields):
    return [*(Say(calls=[("read", {"page": n})], **fields) for n in range(pages)), "Done."]


def run(chosen, **options):
    with Agent(chosen, tools=[read], mode="tools", max_steps=20, **options) as agent:
        return agent.run("Read the book.")


def caps(provider):
    return [rules.cap_of(sent) for sent in provider.requests]


def test_a_budget_larger_than_the_window_is_not_sent_as_a_cap(provider):
    provider.replies, provider.rules = reading(1), [rules.window_of(131_072)]
    assert (
        run(
            at(provider, "openrouter:a", price={"input": 0, "output": 0}),
            budget=Budget(tokens=500_000),
        ).output
        == "Done."
    )
    assert caps(provider) == [0, 0]


def test_a_small_window_is_learned_from_its_first_refusal(provider):
    provider.replies, provider.rules = reading(2), [rules.window_of(8192)]
    chosen = provider.model()
    assert run(chosen, budget=Budget(tokens=50_000)).output == "Done."
    assert (caps(provider)[1:], chosen.context_window) == ([0, 0, 0], 8192)


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "You requested 50100 tokens (100 in the messages, 50000 in the completion)."),
        Fail(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        Fail(422, "`max_new_tokens` must be <= 8192"),
        Fail(402, "Add credits."),
        Fail(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000"),
    ],
)
def test_however_a_budgets_cap_is_refused_it_is_left_out(provider, api, refusal):
    provider.replies, provider.rules = ["ok", "ok"], [rules.caps_up_to(8192, refusal)]
    chosen = provider.model(api, max_retries=0)
    ask(chosen, max_tokens=50_000), ask(chosen, max_tokens=300)
    assert caps(provider) == [50_000, 0, 300]


def test_a_budgets_cap_shrinks_to_what_credit_covers(provider):
    provider.replies, provider.rules = ["ok", "ok"], [rules.credit_for(4000)]
    chosen = provider.model()
    ask(chosen, max_tokens=50_000)
    provider.rules = []
    ask(chosen, max_tokens=50_000)
    assert caps(provider) == [50_000, 4000, 50_000]


@pytest.mark.parametrize(("credit", "settings"), [(3, {}), (4000, {"max_tokens": 9000})])
def test_too_little_credit_is_still_an_error(provider, credit, settings):
    provider.rules = [rules.credit_for(credit)]
    with pytest.raises(ModelError, match="billing"):
        ask(provider.model(**settings), max_tokens=50_000)


def test_deepseeks_default_is_not_a_retired_model(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    assert default_spec()[0] == "deepseek:deepseek-flash"


def exhausted(message="Quota exceeded.", *details):
    return Raw([{"error": {"code": 429, "message": message, "details": details}}], 429)


@pytest.mark.parametrize(
    ("refusal", "wait"),
    [
        (exhausted("You exceeded your current quota.\nPlease retry in 27.8s."), 27.8),
        (exhausted("Quota exceeded.", {"retryDelay": "41s"}), 41),
        (Fail(429, "Rate limit reached. Please try again in 250ms.", {}), 0.25),
        (Fail(429, "Please retry after 6 seconds.", {}), 6),
        (Fail(429, "Please retry after 6 seconds.", {"retry-after": 2}), 2),
    ],
)
def test_a_wait_that_is_stated_in_words_is_kept(provider, monkeypatch, refusal, wait):
    waits, sleep = [], asyncio.sleep

    async def note(seconds):
        waits.extend([seconds] * bool(seconds))
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    provider.replies = [refusal, "ok"]
    assert (ask(provider.model()).text, waits) == ("ok", [wait])


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (exhausted("Please retry in 2h3m4.5s."), "Try again in 7385 s"),
        (exhausted("Retry in 2s.", {"violations": [{"quotaId": "RequestsPerDay"}]}), "day's quota"),
        (Raw({"error": {"type": "exceeded_current_quota_error"}}, 429), "billing"),
    ],
)
def test_a_quota_that_no_short_wait_restores_fails_at_once(provider, refusal, advice):
    provider.replies = [refusal, "ok"]
    with pytest.raises(ModelError, match=advice):
        ask(provider.model())


def test_a_rate_of_tokens_is_no_overflow(provider):
    provider.replies = [Fail(429, "Too many tokens: input tokens exceed your rate"), "ok"]
    assert ask(provider.model()).text == "ok"


@pytest.mark.parametrize(
    "spec", ["gemini:tuned", "openrouter:google/gemini-3-pro", "openai:qwen3-8b", "openai:o4-mini"]
)
def test_a_model_that_reasons_keeps_its_own_temperature(provider, spec):
    provider.replies = lambda _: Say("ok", usage=False)
    ask(at(provider, spec), temperature=0.2), ask(at(provider, spec, temperature=0.7))
    assert [sent.body.get("temperature") for sent in provider.requests] == [None, 0.7]


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(
    ("prefix", "rule"),
    [("gemini", rules.gemini_signatures), ("deepseek", rules.deepseek_reasoning)],
)
def test_the_turns_calls_are_accepted_after_compaction(provider, prefix, rule, is_known):
    provider.replies, provider.rules = reading(10, reasoning="Hm.", usage=False), [rule]
    chosen = at(provider, f"{prefix if is_known else 'openai'}:a", price={"input": 0, "output": 0})
    assert run(chosen, context_window=2000).output == "Done."
    assert len(provider.requests) == 11 + (not is_known)
    assert 0 < len([m for m in provider.requests[-1].messages if m.get("tool_calls")]) < 10


def test_responses_gets_its_reasoning_back_at_the_first_try(provider):
    provider.replies, provider.rules = reading(2, reasoning="Hm."), rules.EVERY_API
    assert run(provider.model("responses")).output == "Done."
    assert [json.dumps(sent.body).count("sealed-") for sent in provider.requests] == [0, 1, 2]


def test_a_server_that_takes_no_reasoning_is_offered_it_once(provider, caplog):
    provider.replies, provider.rules = reading(3, reasoning="Hm."), [rules.no_reasoning_field]
    assert run(provider.model()).output == "Done."
    assert len(provider.requests) == 5 and "refused its own earlier reasoning" in caplog.text


def test_reasoning_that_was_refused_is_not_sent_again_but_later_reasoning_is(provider):
    refusal = Fail(400, "Invalid `signature` in `thinking` block")
    provider.replies = reading(3, reasoning="Hm.")
    provider.rules = [lambda sent: refusal if "sealed-1" in json.dumps(sent.body) else None]
    assert run(provider.model("anthropic")).output == "Done."
    assert [json.dumps(sent.body).count("sealed-") for sent in provider.requests] == [0, 1, 0, 1, 2]


@pytest.mark.parametrize(
    ("spec", "settings", "marks"),
    [
        ("openrouter:anthropic/claude-sonnet-5.6", {}, [True, False, False, True]),
        ("openai:anthropic/claude-sonnet-5.6", {}, [True, False, False, True]),
        ("openrouter:anthropic/claude-sonnet-5.6", {"cache_control": None}, [False] * 4),
        ("openrouter:google/gemini-3-pro", {}, [False] * 4),  # a last mark is billed twice there
    ],
)
def test_claude_is_cached_through_a_gateway(provider, spec, settings, marks):
    provider.replies = [Say("ok", usage=False)]
    ask(at(provider, spec, **settings), "a", Message("assistant", "b"), "c")
    [sent] = provider.requests
    assert ["cache_control" in json.dumps(message) for message in sent.messages] == marks
    assert sent.text == "c"


def test_a_gateway_that_refuses_the_marks_gets_none(provider):
    provider.replies = [Fail(400, "Unknown field cache_control"), *[Say("ok", usage=False)] * 2]
    chosen = at(provider, "openai:anthropic/claude-sonnet-5.6")
    ask(chosen), ask(chosen)
    assert ["cache_control" in str(sent.body) for sent in provider.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("https://eu.api.openai.com/v1", OpenAIResponses),
        ("https://example.openai.azure.com/openai/v1/", OpenAIResponses),
        ("https://example.services.ai.azure.com/openai/v1", OpenAIResponses),
        ("https://example.openai.azure.com/openai/deployments/mine", OpenAIChat),
        ("https://api.openai.com.example.com/v1", OpenAIChat),
    ],
)
def test_azure_and_openais_regions_get_responses(url, kind):
    assert type(model("openai:mine", base_url=url, api_key=KEY)) is kind  # nothing is sent


def azure(provider):
    from openai import AsyncAzureOpenAI

    client = AsyncAzureOpenAI(api_key=KEY, azure_endpoint=provider.root, api_version="2026-01-01")
    return model("openai:gpt-6-luna", client=client, price={"input": 0, "output": 0})


def test_an_azure_client_gets_responses(provider):
    provider.replies, provider.rules = reading(1), [rules.tools_need_responses]
    assert run(azure(provider)).output == "Done."
    assert {sent.path for sent in provider.requests} == {"/openai/responses?api-version=2026-01-01"}


def test_an_azure_resource_without_responses_still_works(provider):
    provider.replies = reading(1)
    provider.rules = [lambda sent: Fail(404, "Not found") if sent.api == "responses" else None]
    assert run(azure(provider)).output == "Done."
    assert [sent.api for sent in provider.requests] == ["responses", "chat", "chat"]


def test_when_both_apis_refuse_both_are_quoted(provider):
    provider.replies = [Fail(400, "First reason"), Fail(400, "Second reason")]
    with pytest.raises(ModelError, match=r"First reason.*Second reason"):
        ask(azure(provider))


def test_a_gateway_that_asks_for_responses_gets_it(provider):
    provider.replies, provider.rules = reading(1), [rules.tools_need_responses]
    assert run(at(provider, "openai:mine")).output == "Done."
    assert [sent.api for sent in provider.requests] == ["chat", "responses", "responses"]


@pytest.mark.parametrize(("server", "window"), [(Ollama(3000), 3000), (None, 4096)])
def test_a_conversation_is_kept_within_ollamas_window(provider, server, window):
    provider.replies, provider.ollama = reading(18, usage=False), server
    chosen = at(provider, "ollama:a")
    assert run(chosen).output == "Done." and chosen.context_window == window
    assert max(len(json.dumps(sent.messages)) for sent in provider.requests) < window * 4


@pytest.mark.parametrize("task", ["word " * 5000, "12345," * 1000], ids=["words", "numbers"])
def test_a_prompt_that_ollama_would_cut_is_an_error(provider, task):
    provider.ollama = Ollama(4096)
    with pytest.raises(ContextOverflow, match=r"4,096.*OLLAMA_CONTEXT_LENGTH"):
        ask(at(provider, "ollama:a", context_window=100_000), task)
    assert not provider.requests


@pytest.mark.parametrize(
    ("name", "server", "options"),
    [("a", Ollama(32_768), {}), ("a", None, {"context_window": 32_768}), ("a:cloud", None, {})],
)
def test_a_larger_window_of_ollamas_is_used(provider, name, server, options):
    provider.replies, provider.ollama = ["ok"], server
    with Agent(at(provider, f"ollama:{name}"), **options) as agent:
        assert agent.run("word " * 5000).output == "ok"


@pytest.mark.parametrize("usage", [True, False])
@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_a_whole_stream_needs_no_finish_reason(provider, api, usage):
    provider.replies = [Say("a b", calls=[("search", {"q": 1})], finish=None, usage=usage)]
    reply = ask(provider.model(api), streamed=True)
    assert (reply.text, reply.tool_requests[0].arguments) == ("a b", '{"q": 1}')


def test_nor_through_a_sync_client(provider):
    from openai import OpenAI

    provider.replies = [Say("a b", finish=None, usage=False)]
    client = OpenAI(api_key=KEY, base_url=provider.url)
    assert ask(provider.model(client=client), streamed=True).text == "a b"


def test_such_a_stream_is_cut_off_if_it_fills_the_cap(provider):
    provider.replies = [Say("20 tokens", finish=None)]
    assert ask(provider.model(max_tokens=20), streamed=True).finish == "length"


def test_a_last_count_of_tokens_ends_a_stream_and_a_running_one_does_not(provider):
    piece, counted = {"choices": [{"delta": {"content": "a"}}]}, {"usage": {"completion_tokens": 1}}
    provider.replies = [Raw([piece, counted]), Raw([piece | counted] * 2)]
    assert ask(provider.model(), streamed=True).text == "a"
    with pytest.raises(ModelError, match="without a finish reason"):
        ask(provider.model(), streamed=True)
