"""Specs, keys and addresses. Nothing here sends a request except to the loopback provider."""

import subprocess
import sys

import pytest

from legionpy import Agent, ConfigError, ModelError
from legionpy._models.specs import default_spec
from legionpy.models import Anthropic, Model, OpenAIChat, OpenAIResponses, model
from legionpy.testing import ScriptedModel
from support.asking import ask
from support.provider import Fail

PROVIDERS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "gcp.gemini",
    "deepseek": "deepseek",
    "openrouter": "openrouter",
    "ollama": "ollama",
}


@pytest.fixture
def every_key(monkeypatch):
    for prefix in PROVIDERS:
        monkeypatch.setenv(f"{prefix.upper()}_API_KEY", f"secret-of-{prefix}\n")
    for name in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, f"secret-of-{name.partition('_')[0].lower()}")
    for sdk in ("openai", "anthropic"):
        headers = f"X-Gateway: secret-of-{sdk}\nauthorization: Bearer secret-of-{sdk}"
        monkeypatch.setenv(f"{sdk.upper()}_CUSTOM_HEADERS", headers)


@pytest.mark.parametrize("prefix", PROVIDERS)
def test_each_provider_gets_its_own_key_and_no_other(provider, every_key, monkeypatch, prefix):
    variable = "OLLAMA_HOST" if prefix == "ollama" else f"{prefix.upper()}_BASE_URL"
    monkeypatch.setenv(variable, provider.root if prefix == "anthropic" else provider.url)
    provider.replies = ["ok"]
    chosen = model(f"{prefix}:org/name:8b")
    assert isinstance(chosen, Model)
    assert (chosen.name, chosen.provider) == ("org/name:8b", PROVIDERS[prefix])
    assert ask(chosen).text == "ok"
    headers = provider.requests[0].headers
    assert headers["authorization"] == f"Bearer secret-of-{prefix}"
    assert "secret-of-" not in str(headers).replace(f"secret-of-{prefix}", "")


@pytest.mark.parametrize("prefix", ["openai", "anthropic"])
def test_a_key_in_the_environment_is_not_sent_to_another_base_url(provider, every_key, prefix):
    provider.replies = [Fail(401)]
    with pytest.raises(ModelError, match=f"Pass api_key=: {prefix.upper()}_API_KEY is not sent"):
        ask(model(f"{prefix}:name", base_url=provider.url))
    assert "secret-of-" not in str(provider.requests[0].headers)


def test_openai_means_responses_at_openai_and_chat_elsewhere(provider, every_key, monkeypatch):
    assert type(model("openai:name")) is OpenAIResponses
    assert type(model("openai:name", base_url="https://api.openai.com")) is OpenAIResponses
    assert type(model("openai:name", base_url=provider.url)) is OpenAIChat
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    assert type(model("openai:name")) is OpenAIChat


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("localhost", "http://localhost:11434/v1"),
        ("localhost:99", "http://localhost:99/v1"),
        ("https://localhost/", "https://localhost/v1"),
    ],
)
def test_ollama_needs_no_key_and_follows_its_own_variable(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert repr(model("ollama:name")) == f"<Ollama name at {url}>"


@pytest.mark.parametrize(
    ("spec", "settings", "fix"),
    [
        ("openai:name", {}, "Set OPENAI_API_KEY or pass api_key="),
        ("anthropic:name", {}, "Set ANTHROPIC_API_KEY"),
        ("gemini:name", {"api_key": " "}, "Set GEMINI_API_KEY"),
        ("antropic:name", {}, 'Did you mean "anthropic"'),
        ("gpt-6-luna", {}, 'names no provider. Write "PROVIDER:NAME"'),
        ("openai:", {}, "names no model"),
        ("openai:name", {"api_key": "a\u200bb"}, "Copy the key again"),
        ("openai:name", {"base_url": "localhost:8080"}, "http or https URL"),
        ("ollama:name", {"max_tokens": 0}, "max_tokens must be a whole number, above 0"),
        ("ollama:name", {"timeout": "5"}, "timeout must be a number"),
        ("ollama:name", {"stream": True}, "set by the agent"),
        ("ollama:name", {"http_client": object()}, "pass it as client="),
        ("anthropic:name", {"client": object()}, "a client of the anthropic package"),
    ],
)
def test_a_mistake_is_named_at_construction(spec, settings, fix):
    with pytest.raises(ConfigError, match=fix):
        model(spec, **settings)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[anthropic\]"'):
        Anthropic("name", api_key="key")


def test_the_default_follows_the_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert default_spec() == ("local", "no provider's API key is set")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    assert default_spec()[1] == "ANTHROPIC_API_KEY is set"
    assert type(Agent().model) is Anthropic
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    assert type(Agent().model) is OpenAIResponses


def test_a_model_of_ones_own_is_used_and_anything_else_refused():
    own = ScriptedModel([])
    assert Agent(own).model is own
    for wrong in (ScriptedModel, object()):
        with pytest.raises(ConfigError, match="async def complete"):
            Agent(wrong)


def test_making_a_model_imports_no_sdk_and_starts_no_thread():
    script = (
        "import sys, threading; from legionpy.models import model\n"
        "model('openai:a', api_key='k'), model('anthropic:a', api_key='k')\n"
        "print({'openai', 'anthropic', 'httpx2'} & set(sys.modules), threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() 1\n"
