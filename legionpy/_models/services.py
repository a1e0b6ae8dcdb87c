"""Where each provider is, and which key may be sent there."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from legionpy._base.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Service:
    provider: str  # as OpenTelemetry's GenAI conventions spell it
    title: str
    url: str
    key_variables: tuple[str, ...]
    url_variable: str
    needs_key: bool = True

    def key(self) -> tuple[str, str]:
        """The key in the environment and its variable, or two empty strings."""
        found = ((os.environ.get(name, "").strip(), name) for name in self.key_variables)
        return next((pair for pair in found if pair[0]), ("", ""))

    def home(self) -> str:
        """The address to use when the caller gives none."""
        url = os.environ.get(self.url_variable, "").strip()
        if url and self is OLLAMA:
            return _ollama_url(url)
        return _valid_url(url, self.url_variable) if url else self.url


OPENAI = Service(
    "openai", "OpenAI", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"
)
ANTHROPIC = Service(
    "anthropic",
    "Anthropic",
    "https://api.anthropic.com",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "ANTHROPIC_BASE_URL",
)
OLLAMA = Service(
    "ollama", "Ollama", "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",), "OLLAMA_HOST", False
)
DEEPSEEK = Service(
    "deepseek",
    "DeepSeek",
    "https://api.deepseek.com/v1",
    ("DEEPSEEK_API_KEY",),
    "DEEPSEEK_BASE_URL",
)
OPENROUTER = Service(
    "openrouter",
    "OpenRouter",
    "https://openrouter.ai/api/v1",
    ("OPENROUTER_API_KEY",),
    "OPENROUTER_BASE_URL",
)
GEMINI = Service(
    "gcp.gemini",
    "Gemini",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    ("GEMINI_API_KEY",),
    "GEMINI_BASE_URL",
)
_AZURE_HOSTS = (
    ".openai.azure.com",
    ".openai.azure.us",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
)


@dataclass(frozen=True, slots=True)
class Address:
    url: str = field(repr=False)  # may hold a password
    key: str = field(repr=False)
    key_source: str  # for error messages; empty when there is no key
    at_home: bool  # the provider's own address, or the one that its variable names


def locate(service: Service, base_url: str | None, api_key: str | None) -> Address:
    """A key in the environment is for the address in the environment, and goes nowhere else."""
    url = service.home() if base_url is None else _valid_url(base_url, "base_url")
    official = same_origin(url, service.url)
    at_home = official or same_origin(url, service.home())
    if api_key is not None:
        if not isinstance(api_key, str):
            raise ConfigError("api_key must be a string. For a token provider, pass client=.")
        key, source = api_key.strip(), "api_key"
    else:
        key, source = service.key() if at_home else ("", "")
    if not key and official and service.needs_key:
        raise ConfigError(
            f"No API key for {service.title}. Set {service.key_variables[0]} or pass api_key=. "
            'The model "local" needs no key.'
        )
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{source} holds a character that no key has. Copy the key again.")
    return Address(url, key, source if key else "", at_home)


def service_at(url: str) -> Service | None:
    """Whose address this is, whichever prefix led to it."""
    parts = urlsplit(url)
    if parts.port == 11434:
        return OLLAMA
    if f".{parts.hostname}".endswith(".api.openai.com"):  # with its regions
        return OPENAI
    hosted = (ANTHROPIC, DEEPSEEK, OPENROUTER, GEMINI)
    return next((service for service in hosted if same_origin(url, service.url)), None)


def is_azure(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(_AZURE_HOSTS)


def same_origin(first: str, second: str) -> bool:
    return urlsplit(first)[:2] == urlsplit(second)[:2]


def printable_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def _valid_url(url: object, source: str) -> str:
    text = str(url)
    try:
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text
    except ValueError:
        pass
    raise ConfigError(f"{source} must be an http or https URL, such as http://localhost:8080/v1.")


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is often a bare host, with or without a port."""
    parts = urlsplit(_valid_url(host if "://" in host else f"http://{host}", "OLLAMA_HOST"))
    port = "" if parts.port or "://" in host else ":11434"
    return f"{parts.scheme}://{parts.netloc}{port}{parts.path.rstrip('/').removesuffix('/v1')}/v1"
