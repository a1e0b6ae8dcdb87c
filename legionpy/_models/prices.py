"""What a request costs, in US dollars: at the user's price, or at that of a public list."""

import math
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._base.limits import require_number
from legionpy._models.protocol import Model, Pricing, Usage
from legionpy_sandbox.per_process import PerProcess

# From the names of traces to those of the list.
_SELLERS = {
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "aws.bedrock": "aws",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
}
_NOT_FOR_SALE = ("ollama", "llama.cpp")
_NO_SELLER = ("", "scripted", "openai", "anthropic")  # anyone may serve the last two's APIs
# Nobody else can run these, so an unknown server that has one passes requests on to its maker.
_CLOSED_MODEL = re.compile(r"(?:chat)?gpt-\d|o\d(?:-|$)|codex-|claude-|gemini-|grok-", re.I)
_loading = PerProcess(threading.Lock)


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """US dollars for a million tokens. Cached tokens cost `input` unless their price is given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    @property
    def is_reported(self) -> bool:
        """False: the cost is worked out from tokens, and not told by the provider."""
        return False

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write"):
            if (value := getattr(self, name)) is not None or name in ("input", "output"):
                require_number(f"The price of {name}", value, whole=False, zero=True)

    def cost(self, usage: Usage) -> float:
        """Of these tokens, in US dollars."""
        read, written = _cached(usage)
        parts = (
            (usage.prompt_tokens - read - written) * self.input,
            read * (self.input if self.cache_read is None else self.cache_read),
            written * (self.input if self.cache_write is None else self.cache_write),
            usage.completion_tokens * self.output,
        )
        return sum(parts) / 1e6


@dataclass(frozen=True, slots=True)
class ListPrice:
    """A model's entry in genai-prices, as installed. Nothing is fetched."""

    names: tuple[str, ...]  # the first that is listed counts
    provider: str = ""
    url: str = ""
    terms: Mapping[str, Any] = field(default_factory=dict)  # such as the service tier
    caches_for_an_hour: bool = False
    is_reported: bool = False  # each reply says what it cost, listed or not

    @property
    def may_be_listed(self) -> bool:
        """The list is slow to load, so it is left alone where it can't help."""
        has_seller = self.url.startswith("https:") or self.provider not in _NO_SELLER
        return self.provider not in _NOT_FOR_SALE and (has_seller or bool(self._closed_names()))

    def cost(self, usage: Usage) -> float | None:
        if not self.may_be_listed or not (entry := self._entry()):
            return None
        import genai_prices

        seller, model = entry
        now = datetime.now(UTC)
        if not str(model.get_prices(now)):  # free and not known look alike in the list
            return None
        read, written = _cached(usage)
        counts = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=written if self.caches_for_an_hour else 0,
            output_reasoning_tokens=min(usage.reasoning_tokens, usage.completion_tokens),
        )
        price = model.calc_price(
            counts, seller, genai_request_timestamp=now, price_context=self.terms
        )
        return float(price.total_price)

    def _closed_names(self) -> list[str]:
        bare = (name.rpartition("/")[2] for name in self.names)
        return [name for name in bare if _CLOSED_MODEL.match(name)]

    def _entry(self) -> tuple[Any, Any] | None:
        with _loading.get():
            from genai_prices.data_snapshot import get_snapshot

            prices = get_snapshot()
        seller = None
        with suppress(LookupError):
            seller = prices.find_provider(None, None, self.url)
        if seller is None and self.provider not in _NO_SELLER:
            with suppress(LookupError):
                seller = prices.find_provider(
                    None, _SELLERS.get(self.provider, self.provider), None
                )
        for name in self.names if seller else self._closed_names():
            with suppress(LookupError):
                return prices.find_provider_model(name.removeprefix("models/"), seller, None, None)
        return None


def given_price(price: object) -> Price | None:
    """Checks the setting `price`."""
    if price is None or isinstance(price, Price):
        return price
    names = {each.name for each in fields(Price)}
    if isinstance(price, Mapping) and {"input", "output"} <= price.keys() <= names:
        return Price(**price)
    raise ConfigError(
        "price takes US dollars for a million tokens, under the names input and output, and if "
        f"they differ cache_read and cache_write, not {price!r}."
    )


def price_of(model: Model) -> Pricing:
    price = getattr(model, "price", None)
    if isinstance(price, ListPrice):
        return price
    provider = str(getattr(model, "provider", None) or "")
    return given_price(price) or ListPrice((str(model.name),), provider)


def priced(usage: Usage, price: Pricing) -> Usage:
    """With its cost, unless it has one. The first use of the list blocks while that loads."""
    return usage if usage.cost is not None else replace(usage, cost=price.cost(usage))


def reported_cost(usage: Mapping[str, Any]) -> float | None:
    """OpenRouter's. With the user's own key for a provider, it charges only its fee."""
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok") and isinstance(details := usage.get("cost_details"), dict):
        parts.append(details.get("upstream_inference_cost"))
    are_amounts = all(type(part) in (int, float) and 0 <= part < math.inf for part in parts)
    return float(sum(parts)) if are_amounts else None


def dollars(cost: float) -> str:
    """With enough digits that no cost reads as nothing."""
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:,.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def _cached(usage: Usage) -> tuple[int, int]:
    """Tokens read and written. Some gateways count one token as both."""
    read = min(usage.cached_tokens, usage.prompt_tokens)
    return read, min(usage.cache_write_tokens, usage.prompt_tokens - read)
