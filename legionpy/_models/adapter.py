"""What the three API adapters share: settings, retries, and learning what a model refuses."""

import asyncio
import importlib.util
import json
import logging
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from legionpy._base.errors import ConfigError, missing_extra
from legionpy._base.limits import require_number
from legionpy._models.client import ApiClient, Sdk
from legionpy._models.failures import AttemptError
from legionpy._models.history import Json, prepared, with_calls_declared
from legionpy._models.prices import ListPrice, Price, given_price, priced
from legionpy._models.protocol import Reply, Request, Usage
from legionpy._models.services import OPENROUTER, Service, locate, printable_url, service_at
from legionpy._models.threads import in_thread

Delta = tuple[Literal["text", "reasoning"], str]

_log = logging.getLogger("legionpy.models")
_LONGEST_WAIT = 60  # seconds; a provider that asks for more gets no retry
_RESERVED = ("model", "messages", "input", "instructions", "system", "stream", "tools")
_CAP_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens")
_NATIVE_WORDS = ("thinking", "signature", "encrypted", "reasoning", r"reasoning_\w+")
# Bedrock behind a gateway, and LiteLLM
_NEEDS_TOOLS = ("toolconfig", "must define `?tools", "without `?tools")
_TERMS = ("service_tier", "speed")  # fields that change the price
_CLOUDS = {
    "Azure": "azure.ai.openai",
    "Foundry": "azure.ai.inference",
    "Bedrock": "aws.bedrock",
    "Vertex": "gcp.vertex_ai",
}


@dataclass(frozen=True, slots=True)
class Quirks:
    """What a model has refused, of the things that we send without being asked to."""

    refused: frozenset[str] = frozenset()
    budgets_below: float = math.inf  # a larger budget is more than it can write at once
    default_cap: int = 16_384  # only for an API that demands a cap

    def without(self, *refused: str) -> "Quirks":
        return replace(self, refused=self.refused.union(refused))


class Collector(ABC):
    """Puts a stream's events together into the response that would have come unstreamed."""

    @abstractmethod
    def add(self, event: Json) -> list[Delta]: ...

    @abstractmethod
    def response(self) -> Json: ...


class Adapter(ABC):
    _sdk: ClassVar[Sdk]
    _path: ClassVar[str]
    _service: ClassVar[Service]
    _collector: ClassVar[type[Collector]]
    _optional: ClassVar[tuple[str, ...]]  # fields of the body that can be done without

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        client: Any = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        timeout: float | None = None,
        max_retries: int | None = None,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        extra_query: Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"The name of a model must be a non-empty string, not {name!r}.")
        _check_number("temperature", temperature, whole=False, zero=True)
        _check_number("timeout", timeout, whole=False)
        _check_number("max_retries", max_retries, zero=True)
        _check_number("context_window", context_window)
        self.name = name.strip()
        self.provider = self._service.provider
        self.context_window = context_window
        self._settings: Json = {} if temperature is None else {"temperature": temperature}
        self._settings |= _checked({**settings, **(extra_body or {})})
        # Each API has its own name for the cap, and a budget must be able to lower any of them.
        caps = [max_tokens, *(self._settings.pop(name, None) for name in _CAP_NAMES)]
        self._max_tokens: int | None = next((cap for cap in caps if cap is not None), None)
        _check_number("max_tokens", self._max_tokens)
        self._retries = getattr(client, "max_retries", 3) if max_retries is None else max_retries
        self._given_price = given_price(price)
        source = self._locate(base_url, api_key) if client is None else client
        if client is not None:
            self._adopt(client, has_address=api_key is not None or base_url is not None)
        self._host = service_at(self._url) or self._service
        self._quirks = self._known_quirks()
        self._client = ApiClient(
            self._sdk,
            source,
            ambient=self._service.provider == self._sdk and getattr(source, "at_home", True),
            timeout=timeout,
            headers=extra_headers or {},
            query=extra_query or {},
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self._url}>"

    @property
    def price(self) -> Price | ListPrice:
        return self._given_price or self._list_price({})

    def _list_price(self, response: Json) -> ListPrice:
        """A response knows better than the request which model served it, and on what terms."""
        usage = response.get("usage")
        sources = (self._settings, response, usage if isinstance(usage, dict) else {})
        cache = self._settings.get("cache_control")
        return ListPrice(
            (str(response.get("model") or self.name), self.name),
            self.provider if self._host is self._service else self._host.provider,
            self._url,
            {name: each[name] for each in sources for name in _TERMS if each.get(name)},
            caches_for_an_hour=isinstance(cache, dict) and cache.get("ttl") == "1h",
            is_reported=self._host is OPENROUTER,
        )

    async def _priced(self, usage: Usage, response: Json) -> Usage:
        if self._given_price:
            return priced(usage, self._given_price)
        price = self._list_price(response)
        if price.is_reported and (cost := _reported_cost(response["usage"])) is not None:
            return replace(usage, cost=cost)
        return await in_thread(lambda: priced(usage, price)) if price.may_be_listed else usage

    def _locate(self, base_url: str | None, api_key: str | None) -> object:
        if self._sdk == "anthropic" and importlib.util.find_spec("anthropic") is None:
            raise missing_extra("anthropic", f"The model anthropic:{self.name}")
        address = locate(self._service, base_url, api_key)
        self._url = printable_url(address.url)
        variable = self._service.key_variables[0]
        if address.key:
            self._key_advice = f"Check the key in {address.key_source}, and what it may access."
        elif address.at_home:
            self._key_advice = f"No key was sent. Set {variable} or pass api_key=."
        else:
            self._key_advice = f"Pass api_key=: {variable} is not sent to another base_url."
        return address

    def _adopt(self, client: Any, *, has_address: bool) -> None:
        kinds = type(client).__mro__
        packages = {kind.__module__.partition(".")[0] for kind in kinds}
        if self._sdk not in packages or not hasattr(client, "post"):
            raise ConfigError(
                f"client= must be a client of the {self._sdk} package, sync or async, "
                f"not {type(client).__name__}."
            )
        if has_address:
            raise ConfigError("With client=, give api_key and base_url to the client itself.")
        self._url = printable_url(str(client.base_url))
        self._key_advice = "Check the credentials of the client that you passed."
        names = " ".join(kind.__name__ for kind in kinds)
        self.provider = next((_CLOUDS[word] for word in _CLOUDS if word in names), self.provider)

    def _known_quirks(self) -> Quirks:
        """What needn't be learned from a refusal."""
        return Quirks()

    @property
    def _signature(self) -> str:
        """Marks native data as ours. Signed or encrypted reasoning is no use to another model."""
        return f"{self.provider}{self._path}:{self.name}"

    @abstractmethod
    def _body(self, request: Request, cap: int | None, quirks: Quirks) -> Json: ...

    @abstractmethod
    def _reply(self, response: Json) -> Reply: ...

    def _own_cap(self, quirks: Quirks) -> int | None:
        return self._max_tokens

    async def complete(self, request: Request) -> Reply:
        request = prepared(request, self._signature)
        quirks, learned, attempts = self._quirks, False, 1
        shown: list[Delta] = []
        while True:
            body = self._final_body(request, quirks)
            try:
                reply = await self._attempt(body, request, shown)
            except AttemptError as caught:
                failure = caught
            else:
                if learned:  # only a success proves that a setting was the cause
                    self._quirks = replace(quirks, refused=quirks.refused | self._quirks.refused)
                return reply
            if failure.broken_call:  # the agent tells the model, which a plain retry would not
                text = "".join(piece for kind, piece in shown if kind == "text")
                return Reply(text, model=self.name, broken_call=failure.broken_call)
            if shown:  # the caller has seen part of this reply, and another would differ
                break
            if adjusted := self._adjusted(quirks, failure, request, body):
                _log.info("%s refused a setting that was not asked for; adjusting it", self.name)
                # An overflow is about this prompt, and says nothing about the next one.
                quirks, learned = adjusted, not failure.overflow
            elif failure.refuses(*_NATIVE_WORDS) and any(m.native for m in request.messages):
                messages = [replace(message, native=None) for message in request.messages]
                request = replace(request, messages=messages)
            elif failure.passing and attempts <= self._retries:
                backoff = min(0.5 * 2 ** min(attempts - 1, 5), 8) * random.uniform(0.75, 1.25)
                wait = backoff if failure.retry_after is None else failure.retry_after
                if wait > _LONGEST_WAIT:
                    break
                _log.info(
                    "%s failed (HTTP %s); retrying in %.1f s", self.name, failure.status, wait
                )
                await asyncio.sleep(wait)
                attempts += 1
            else:
                break
        # Raised outside the handler, so that no SDK error, with its request headers, is chained.
        subject = f"The request to {self.name} at {self._url}"
        raise failure.error(subject, attempts, self._key_advice, self._client.secrets())

    def _cap(self, request: Request, quirks: Quirks) -> int | None:
        own, budget = self._own_cap(quirks), request.max_tokens
        if budget is None or budget >= quirks.budgets_below:
            return own
        return max(1, budget if own is None else min(own, budget))

    def _final_body(self, request: Request, quirks: Quirks) -> Json:
        if "undeclared calls" in quirks.refused:
            request = with_calls_declared(request)
        body = {"model": self.name, **self._body(request, self._cap(request, quirks), quirks)}
        for name in quirks.refused.intersection(self._optional):
            body.pop(name, None)
        if "stream" in quirks.refused:
            body |= {"stream": None, "stream_options": None}
        return {name: value for name, value in (body | self._settings).items() if value is not None}

    def _adjusted(
        self, quirks: Quirks, failure: AttemptError, request: Request, body: Json
    ) -> Quirks | None:
        """Something to change after a refusal. Every change is finite, so the attempts end."""
        cap = self._cap(request, quirks)
        if cap and cap != self._own_cap(quirks) and failure.refuses(*_CAP_NAMES):
            # Halved, or a shrinking budget would be refused anew at every step.
            return replace(quirks, budgets_below=cap // 2)
        for name in self._optional:
            unasked = name in body and name not in self._settings
            if unasked and not failure.overflow and failure.refuses(name):
                return quirks.without(name)
        if failure.refuses(*_NEEDS_TOOLS) and "undeclared calls" not in quirks.refused:
            return quirks.without("undeclared calls")
        if body.get("stream") and (failure.unstreamed or failure.refuses("stream", "streaming")):
            return quirks.without("stream")
        return None

    async def _attempt(self, body: Json, request: Request, shown: list[Delta]) -> Reply:
        collector = self._collector() if body.get("stream") else None
        response: Any = None
        async with aclosing(self._client.post(self._path, body)) as events:
            async for response in events:
                with _reading():
                    if response.get("error"):
                        raise AttemptError.from_body(response)
                    deltas = collector.add(response) if collector else []
                _show(deltas, request, shown)
        with _reading():
            response = collector.response() if collector else response
            model, reply_id = response.get("model") or self.name, response.get("id") or ""
            reply = replace(self._reply(response), model=str(model), id=str(reply_id))
        if reply.usage:
            reply = replace(reply, usage=await self._priced(reply.usage, response))
        if reply.broken_call:  # calls beside a malformed one may be only a part of it
            reply = replace(reply, tool_requests=())
        if not shown:
            _show([("reasoning", reply.reasoning), ("text", reply.text)], request, shown)
        return reply


def _show(deltas: list[Delta], request: Request, shown: list[Delta]) -> None:
    for kind, text in deltas:
        if text and isinstance(text, str) and request.on_delta:
            shown.append((kind, text))
            request.on_delta(kind, text)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise AttemptError.malformed() from None


def _reported_cost(usage: Json) -> float | None:
    """OpenRouter's. With the user's own key for a provider, it charges only its fee."""
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok") and isinstance(details := usage.get("cost_details"), dict):
        parts.append(details.get("upstream_inference_cost"))
    are_amounts = all(type(part) in (int, float) and 0 <= part < math.inf for part in parts)
    return float(sum(parts)) if are_amounts else None


def _check_number(name: str, value: object, *, whole: bool = True, zero: bool = False) -> None:
    if value is not None:
        require_number(name, value, whole=whole, zero=zero)


def _checked(settings: Json) -> Json:
    for name, value in settings.items():
        if name in _RESERVED:
            raise ConfigError(f"{name} is set by the agent, so it can't be a model's setting.")
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise ConfigError(
                f"The setting {name} would be sent in the request, so it must be JSON data. "
                "Options of the SDK belong on a client of your own: pass it as client=."
            ) from None
    return settings
