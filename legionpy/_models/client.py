"""Posts JSON through a provider's SDK, which supplies the addressing and authentication."""

import asyncio
import importlib
import inspect
import os
import re
import threading
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import aclosing
from functools import cache, partial
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from legionpy._models.failures import AttemptError
from legionpy._models.services import Address
from legionpy._models.threads import Deliver, in_thread, start_thread, stream_from_thread
from legionpy_sandbox.per_process import PerProcess

Sdk = Literal["openai", "anthropic"]
_T = TypeVar("_T")
_END = object()
DONE = {"type": "[DONE]"}  # the event for the line with which OpenAI's API ends a stream
_sdk_clients = PerProcess(WeakKeyDictionary[object, Future[Any]])
_importing = PerProcess(threading.Lock)  # two threads that import one package can see it half made


class ApiClient:
    """Uses the SDKs' `post`, which takes and gives plain data.

    Their typed methods reject settings that they don't know, and build pydantic models on the
    caller's event loop.
    """

    def __init__(
        self,
        sdk: Sdk,
        source: Any,  # an Address, or the user's own client
        *,
        ambient: bool,  # whether the headers that the SDK finds in the environment belong here
        timeout: float | None,
        headers: Mapping[str, str],
        query: Mapping[str, Any],
    ) -> None:
        self._sdk = sdk
        self._source = source
        self._ambient = ambient
        self._timeout = timeout
        self._options: dict[str, Any] = {"headers": dict(headers), "params": dict(query)}
        if sdk == "openai":
            self._options["security"] = {"bearer_auth": True}  # never the admin key

    def secrets(self) -> list[str]:
        """Whatever a server might quote back that must not be shown."""
        names = ("key", "api_key", "auth_token", "_azure_ad_token", "aws_session_token")
        values = [getattr(self._source, name, None) for name in names]
        headers = {**getattr(self._source, "_custom_headers", {}), **self._options["headers"]}
        for name, value in {**headers, **self._options["params"]}.items():
            if any(word in name.lower() for word in ("key", "auth", "token", "secret")):
                values.append(str(value).rpartition(" ")[2])
        return [value for value in values if isinstance(value, str)]

    async def post(self, path: str, body: Mapping[str, Any]) -> AsyncGenerator[Any]:
        """Yields a stream's events, or the one whole response. Raises `AttemptError`."""
        try:
            client = await self._sdk_client()
            is_async = inspect.iscoroutinefunction(client.post)
            arguments = {"body": body, "cast_to": object, "options": dict(self._options)}
            if body.get("stream"):
                arguments |= {"stream": True, "stream_cls": _stream_class(self._sdk, is_async)}
            if is_async:
                events = _post_async(client, path, arguments)
            else:
                events = stream_from_thread(partial(_post_sync, client, path, arguments))
            async with aclosing(events):
                async for event in events:
                    yield event
        except AttemptError:
            raise
        except Exception as error:
            raise AttemptError.from_exception(error) from None

    async def call(self, method: str, url: str, body: Mapping[str, Any] | None = None) -> Any:
        """One plain request to another route of the same server. Raises `AttemptError`."""
        try:
            client = await self._sdk_client()
            arguments = {"cast_to": object, "options": dict(self._options)}
            send = partial(
                getattr(client, method), url, **arguments, **({"body": body} if body else {})
            )
            return await (send() if inspect.iscoroutinefunction(client.post) else in_thread(send))
        except Exception as error:
            raise AttemptError.from_exception(error) from None

    async def _sdk_client(self) -> Any:
        fresh = Future[Any]()
        fresh.set_running_or_notify_cancel()  # so that one caller can't cancel it for the others
        opened = _sdk_clients.get().setdefault(self, fresh)
        if opened is fresh:
            start_thread(lambda: self._open(fresh))  # importing an SDK takes seconds
        return opened.result() if opened.done() else await asyncio.wrap_future(opened)

    def _open(self, opened: Future[Any]) -> None:
        try:
            with _importing.get():
                client = self._own() if isinstance(self._source, Address) else self._borrowed()
        except Exception as error:
            del _sdk_clients.get()[self]
            opened.set_exception(error)
        else:
            opened.set_result(client)

    def _own(self) -> Any:
        import httpx2

        sdk = importlib.import_module(self._sdk)
        timeout = self._timeout or 600
        withheld = () if self._ambient else _ambient_headers(self._sdk)
        # The SDKs look in the environment unless they are given a key.
        key = self._source.key or "no-key"
        return (sdk.AsyncOpenAI if self._sdk == "openai" else sdk.AsyncAnthropic)(
            api_key=key,
            base_url=self._source.url,
            max_retries=0,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 10)),
            default_headers=dict.fromkeys(withheld, sdk.omit) | {"Authorization": f"Bearer {key}"},
            http_client=_relayed_client(is_async=True),
        )

    def _borrowed(self) -> Any:
        changes: dict[str, Any] = {"max_retries": 0}
        if self._timeout:
            changes["timeout"] = self._timeout
        # An HTTP client of the user's own has settings that we can't copy, and is left in place.
        if type(getattr(self._source, "_client", None)).__name__.endswith("HttpxClientWrapper"):
            is_async = inspect.iscoroutinefunction(self._source.post)
            changes["http_client"] = _relayed_client(is_async=is_async)
        return self._source.with_options(**changes)


@cache
def _stream_class(sdk_name: Sdk, is_async: bool) -> Any:
    """The SDK's stream, but it notes the closing line, which the SDK keeps to itself."""
    sdk = importlib.import_module(sdk_name)
    base: Any = sdk.AsyncStream if is_async else sdk.Stream

    def watch(lines: Iterable[Any], seen: list[object]) -> Iterator[Any]:
        for line in lines:
            seen += [DONE] * line.data.startswith("[DONE]")
            yield line

    async def watch_async(lines: AsyncGenerator[Any], seen: list[object]) -> AsyncGenerator[Any]:
        async with aclosing(lines):
            async for line in lines:
                seen += [DONE] * line.data.startswith("[DONE]")
                yield line

    class Stream(base[_T]):  # type: ignore[misc]
        def __init__(self, **arguments: Any) -> None:
            self.closing_events: list[object] = []
            super().__init__(**arguments)

        def _iter_events(self) -> Any:
            return (watch_async if is_async else watch)(super()._iter_events(), self.closing_events)

    return Stream[object]


def _relayed_client(*, is_async: bool) -> Any:
    import httpx2

    from legionpy._models.relay import Relay, pool

    pool.get()  # loads certificates, which should not happen on the caller's loop
    kind = httpx2.AsyncClient if is_async else httpx2.Client
    return kind(transport=Relay(), follow_redirects=True)


def _ambient_headers(sdk: Sdk) -> list[str]:
    lines = os.environ.get(f"{sdk.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names = [name for name in names if name.lower() != "authorization"]  # ours replaces it
    return [*names, "OpenAI-Organization", "OpenAI-Project"]


async def _post_async(client: Any, path: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
    response = await client.post(path, **arguments)
    if "stream" not in arguments:
        yield response
        return
    async with response:
        if (event := await anext(response, _END)) is _END:
            _check_is_stream(response)
        while event is not _END:
            yield event
            event = await anext(response, _END)
    for event in response.closing_events:
        yield event


def _post_sync(client: Any, path: str, arguments: dict[str, Any], deliver: Deliver) -> None:
    response = client.post(path, **arguments)
    if "stream" not in arguments:
        deliver(response)
        return
    with response:
        event = _END
        for event in response:
            if deliver(event):
                return
        if event is _END:
            _check_is_stream(response)
    for event in response.closing_events:
        deliver(event)


def _check_is_stream(empty: Any) -> None:
    """The SDKs read any other body as a stream with no events."""
    if not re.search("event-?stream", empty.response.headers.get("content-type", "")):
        raise AttemptError.malformed(unstreamed=True)
