"""One pool of HTTP connections for the whole process, usable from any event loop or thread.

The SDKs' own connections won't do (openai 3.76): an async client fails on a second event loop, a
forked child writes to its parent's socket, and nothing ends the request of a sync client that is
blocked. So the sockets live on a loop of their own, and `Relay` is an HTTP transport that hands
requests over to it. An SDK client built on a `Relay` holds no socket and needs no closing.
"""

import asyncio
import atexit
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import httpx2

from legionpy._base.runtime import background_loop
from legionpy._models.threads import abandoned
from legionpy_sandbox.per_process import PerProcess

_LOOP = -2  # nothing else runs on this one
_Item = httpx2.Response | bytes | BaseException | None  # the head, the body in pieces, the end


class _Pool:
    def __init__(self) -> None:
        self._client = httpx2.AsyncClient(
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=200, keepalive_expiry=30
            )
        )
        self._loop = background_loop(_LOOP)

    def send(self, request: httpx2.Request, deliver: Callable[[_Item], object]) -> Future[None]:
        """Cancelling the future closes the request."""
        return asyncio.run_coroutine_threadsafe(self._exchange(request, deliver), self._loop)

    async def _exchange(self, request: httpx2.Request, deliver: Callable[[_Item], object]) -> None:
        try:
            response = await self._client.send(request, stream=True)
            try:
                deliver(response)
                async for piece in response.aiter_raw():
                    deliver(piece)
            finally:
                await response.aclose()
        except Exception as error:
            deliver(error)
        else:
            deliver(None)

    def close(self) -> None:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop).result(timeout=2)

    async def _wind_down(self) -> None:
        exchanges = asyncio.all_tasks() - {asyncio.current_task()}
        for exchange in exchanges:
            exchange.cancel()
        await asyncio.gather(*exchanges, return_exceptions=True)
        await self._client.aclose()
        await self._loop.shutdown_asyncgens()


pool = PerProcess(_Pool)


@atexit.register
def _close_pool() -> None:
    if own := pool.pop():
        own.close()


class Relay(httpx2.AsyncBaseTransport, httpx2.BaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        items: asyncio.Queue[_Item] = asyncio.Queue()
        await request.aread()
        exchange = pool.get().send(
            request, lambda item: loop.call_soon_threadsafe(items.put_nowait, item)
        )
        try:
            return _response(await items.get(), _Body(items.get, exchange))
        except BaseException:
            exchange.cancel()
            raise

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        items: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        request.read()
        exchange = pool.get().send(request, items.put)

        def abandon(_: object) -> None:
            exchange.cancel()
            items.put(httpx2.ReadError("The request was cancelled."))

        if (signal := abandoned.get(None)) is not None:
            signal.add_done_callback(abandon)
        return _response(items.get(), _Body(items.get, exchange))


class _Body(httpx2.AsyncByteStream, httpx2.SyncByteStream):
    def __init__(self, take: Callable[[], Any], exchange: Future[None]) -> None:
        self._take = take
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        while (piece := _checked(self._take())) is not None:
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (piece := _checked(await self._take())) is not None:
            yield piece

    def close(self) -> None:
        self._exchange.cancel()

    async def aclose(self) -> None:
        self._exchange.cancel()


def _checked(item: _Item) -> Any:
    if isinstance(item, BaseException):
        raise item
    return item


def _response(item: _Item, body: _Body) -> httpx2.Response:
    head = _checked(item)
    version = {"http_version": head.http_version.encode()}
    return httpx2.Response(head.status_code, headers=head.headers, stream=body, extensions=version)
