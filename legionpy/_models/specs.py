"""From "provider:name" to a model."""

from collections.abc import Iterator
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._models import services
from legionpy._models.adapter import Adapter
from legionpy._models.anthropic import Anthropic
from legionpy._models.openai_chat import DeepSeek, Gemini, Ollama, OpenAIChat, OpenRouter
from legionpy._models.openai_responses import OpenAIResponses
from legionpy._models.protocol import Model
from legionpy_sandbox.spelling import closest

# In order of preference, each with the model to use when only its key says what is wanted.
_PROVIDERS: dict[str, tuple[type[Adapter], services.Service, str]] = {
    "openai": (OpenAIResponses, services.OPENAI, "gpt-6-luna"),
    "anthropic": (Anthropic, services.ANTHROPIC, "claude-sonnet-5-6"),
    "gemini": (Gemini, services.GEMINI, "gemini-flash-latest"),
    "deepseek": (DeepSeek, services.DEEPSEEK, "deepseek-flash"),
    "openrouter": (OpenRouter, services.OPENROUTER, "openrouter/auto"),
    "ollama": (Ollama, services.OLLAMA, "qwen3:8b"),
}


def model(spec: str, **settings: Any) -> Model:
    """The model that "PROVIDER:NAME" or "local" names.

    The settings are api_key, base_url, client, temperature, max_tokens, timeout, max_retries,
    context_window, price, extra_headers, extra_query and extra_body. Any other is sent as a field
    of each request.
    """
    if not isinstance(spec, str):
        raise ConfigError(f'Name a model as "PROVIDER:NAME", not with a {type(spec).__name__}.')
    provider, colon, name = (part.strip() for part in spec.partition(":"))
    provider = provider.lower()
    if provider == "local":
        from legionpy._models.local import LocalModel

        return LocalModel(name or None, **settings)
    if provider not in _PROVIDERS:
        raise _unknown(provider, name if colon else spec, has_provider=bool(colon))
    adapter, _, example = _PROVIDERS[provider]
    if not name:
        raise ConfigError(f'"{spec}" names no model. Add one, as in "{provider}:{example}".')
    return _openai(name, settings) if provider == "openai" else adapter(name, **settings)


def _openai(name: str, settings: dict[str, Any]) -> Adapter:
    """OpenAI's newer models take tools only through Responses, which most other servers lack."""
    chat = OpenAIChat(name, **settings)  # it checks the settings, the address among them
    responses = OpenAIResponses(name, **settings)
    given = getattr(settings.get("client"), "base_url", None) or settings.get("base_url")
    url = str(given or services.OPENAI.home())
    if services.same_origin(url, services.OPENAI.url):
        return responses
    is_azure = services.is_azure(url) or (chat.provider != "openai" and name.startswith("gpt-"))
    # The address of one deployment has no Responses under it.
    if services.service_at(url) is services.OPENAI or (is_azure and "/deployments/" not in url):
        responses.other_api = chat
        return responses
    chat.other_api = responses
    return chat


def provider_keys() -> Iterator[tuple[str, str, bool]]:
    """Each provider that needs a key, the key's variable, and whether it is set."""
    for provider, (_, service, _) in _PROVIDERS.items():
        if service.needs_key:
            key, variable = service.key()
            yield provider, variable or service.key_variables[0], bool(key)


def default_spec() -> tuple[str, str]:
    """The model to use when none is named, and why."""
    for provider, variable, is_set in provider_keys():
        if is_set:
            return f"{provider}:{_PROVIDERS[provider][2]}", f"{variable} is set"
    return "local", "no provider's API key is set"


def _unknown(provider: str, name: str, *, has_provider: bool) -> ConfigError:
    known = [*_PROVIDERS, "local"]
    close = closest(provider, known)
    guess = f' Did you mean "{close}"?' if close else ""
    problem = f'Unknown provider "{provider}".' if has_provider else f'"{name}" names no provider.'
    return ConfigError(
        f'{problem}{guess} Write "PROVIDER:NAME", where PROVIDER is one of {", ".join(known)}. '
        'For another server that speaks OpenAI\'s API, use "openai:NAME" with base_url= or '
        "OPENAI_BASE_URL."
    )
