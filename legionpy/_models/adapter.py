"""What the three API adapters share: settings, retries, and learning what a model refuses."""

import asyncio
import importlib.util
import json
import logging
import math
import random
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from legionpy._base.errors import ConfigError, ContextOverflow, ModelError, missing_extra
from legionpy._base.limits import require_number
from legionpy._models.client import ApiClient, Sdk
from legionpy._models.failures import AttemptError
from legionpy._models.history import Json, prepared, with_calls_declared
from legionpy._models.prices import ListPrice, Price, given_price, priced, reported_cost
from legionpy._models.protocol import Message, Reply, Request, Usage
from legionpy._models.services import GEMINI, OPENROUTER, Service, locate, printable_url, service_at
from legionpy._models.threads import in_thread

Delta = tuple[Literal["text", "reasoning"], str]

_log = logging.getLogger("legionpy.models")
_LONGEST_WAIT = 60  # seconds; a provider that asks for more gets no retry
_LEAST_AFFORDABLE = 256  # tokens; a shorter reply would only use up the last credit
_RESERVED = ("model", "messages", "input", "instructions", "system", "stream", "tools")
_CAP_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens")
_NATIVE_WORDS = ("thinking", "signature", "encrypted", "reasoning", r"reasoning_\w+")
UNKNOWN_FIELD = ("unsupported", "unrecognized", "unknown", "not permitted")
# Models that reason refuse a low temperature, or repeat themselves at one (December 2026).
_REASONS = re.compile(
    r"gemini|claude|gpt-(?:[5-9]|oss)|\bo[1-9]\b|deepseek|qwen3|qwq|kimi|glm|minimax|magistral"
    r"|thinking|reason|openrouter/auto",
    re.I,
)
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
    affordable: int | None = None  # the longest reply that the account's credit covers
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
        # For an address that may serve a model only through the other of OpenAI's two APIs.
        self.other_api: Adapter | None = None
        self._uses_other_api = self._has_replied = False
        self._refused_native = deque[int](maxlen=10_000)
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
        """The one that was given, or else the model's list price."""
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
        if price.is_reported and (cost := reported_cost(response["usage"])) is not None:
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

    def _temperature(self, request: Request) -> float | None:
        return None if self._host is GEMINI or _REASONS.search(self.name) else request.temperature

    def _needs_other_api(self, failure: AttemptError) -> bool:
        return False

    def _may_hide_cut(self, response: Json) -> bool:
        """Whether this response wouldn't say so if the cap had ended it."""
        return False

    async def complete(self, request: Request) -> Reply:
        """Asks the provider, trying again where that may help. Raises `ModelError`."""
        if self.other_api and self._uses_other_api:
            return await self.other_api.complete(request)
        outcome = await self._try(self._without_refused_native(prepared(request, self._signature)))
        if isinstance(outcome, Reply):
            self._has_replied = True
            return outcome
        # Raised outside any handler, so that no SDK error, with its request headers, is chained.
        failure, attempts = outcome
        subject = f"The request to {self.name} at {self._url}"
        error = failure.error(subject, attempts, self._key_advice, self._client.secrets())
        if not self.other_api or self._has_replied or not self._needs_other_api(failure):
            raise error
        try:
            reply = await self.other_api.complete(request)
        except ContextOverflow:
            raise
        except ModelError as second:
            raise ModelError(f"{error} The server's other API was tried too. {second}") from None
        _log.info("%s is served through the other API, which is used from now on", self.name)
        self._uses_other_api = True
        return reply

    async def _try(self, request: Request) -> Reply | tuple[AttemptError, int]:
        """The reply, or the last failure and the number of attempts."""
        quirks, attempts = self._quirks, 1
        is_lasting, left_out = True, list[int]()
        shown: list[Delta] = []
        while True:
            body = self._final_body(request, quirks)
            try:
                reply = await self._attempt(body, request, shown)
            except AttemptError as caught:
                failure = caught
            else:
                # Only a success proves that what was changed was the cause.
                known = self._quirks
                self._quirks = (quirks if is_lasting else known).without(
                    *known.refused, *quirks.refused
                )
                self._refused_native += left_out
                return reply
            self.context_window = self.context_window or failure.window
            if failure.broken_call:  # the agent tells the model, which a plain retry would not
                text = "".join(piece for kind, piece in shown if kind == "text")
                return Reply(text, model=self.name, broken_call=failure.broken_call)
            if shown:  # the caller has seen part of this reply, and another would differ
                return failure, attempts
            if adjusted := self._adjusted(quirks, failure, request, body):
                _log.info("%s refused a setting that was not asked for; adjusting it", self.name)
                # An overflow is about this prompt, and credit about this moment.
                quirks = adjusted
                is_lasting &= not (failure.overflow or failure.no_credit)
            elif failure.refuses(*_NATIVE_WORDS) and any(m.native for m in request.messages):
                _log.warning("%s refused its own earlier reasoning, which is left out", self.name)
                left_out = [_fingerprint(m) for m in request.messages if m.native]
                if failure.refuses(*UNKNOWN_FIELD, "missing required"):  # then it never takes any
                    quirks = quirks.without("native")
                messages = [replace(message, native=None) for message in request.messages]
                request = replace(request, messages=messages)
            elif failure.passing and attempts <= self._retries:
                backoff = min(0.5 * 2 ** min(attempts - 1, 5), 8) * random.uniform(0.75, 1.25)
                wait = backoff if failure.retry_after is None else failure.retry_after
                if wait > _LONGEST_WAIT:
                    return failure, attempts
                _log.info(
                    "%s failed (HTTP %s); retrying in %.1f s", self.name, failure.status, wait
                )
                await asyncio.sleep(wait)
                attempts += 1
            else:
                return failure, attempts

    def _without_refused_native(self, request: Request) -> Request:
        """Or each further step of the conversation would take two requests."""
        takes_none, refused = "native" in self._quirks.refused, set(self._refused_native)
        if not takes_none and not refused:
            return request
        messages = [
            replace(m, native=None)
            if m.native and (takes_none or _fingerprint(m) in refused)
            else m
            for m in request.messages
        ]
        return replace(request, messages=messages)

    def _cap(self, request: Request, quirks: Quirks) -> int | None:
        own, budget = self._own_cap(quirks), request.max_tokens
        if budget is None or budget >= quirks.budgets_below:
            return own
        return max(1, min(cap for cap in (budget, own, quirks.affordable) if cap is not None))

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
        for name in self._optional:
            unasked = name in body and name not in self._settings
            if unasked and not failure.overflow and failure.refuses(name):
                return quirks.without(name)
        if failure.refuses(*_NEEDS_TOOLS) and "undeclared calls" not in quirks.refused:
            return quirks.without("undeclared calls")
        if body.get("stream") and (failure.unstreamed or failure.refuses("stream", "streaming")):
            return quirks.without("stream")
        cap = self._cap(request, quirks)
        if cap and self._own_cap(quirks) is None and failure.may_be_about_cap:  # the budget's
            if _LEAST_AFFORDABLE <= failure.affordable < cap:
                return replace(quirks, affordable=failure.affordable)
            # Halved, or a shrinking budget would be refused anew at every step.
            return replace(quirks, budgets_below=cap // 2)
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
            fills_cap = reply.usage and reply.usage.completion_tokens in map(body.get, _CAP_NAMES)
            if reply.finish == "stop" and fills_cap and self._may_hide_cut(response):
                reply = replace(reply, finish="length")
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


def _fingerprint(message: Message) -> int:
    return hash(json.dumps(message.native, sort_keys=True))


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
