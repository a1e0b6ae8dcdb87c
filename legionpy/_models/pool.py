"""One pool of HTTP connections for the whole process, usable from any event loop or thread.

An async socket belongs to the loop that opened it, and callers' loops come and go. So the sockets
live on a loop of their own, and `Relay` is an HTTP transport that hands requests over to it. An
SDK client built on a `Relay` holds no socket, needs no closing and survives a fork.
"""

import asyncio
import atexit
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import httpx2

# A thread that is blocked in a sync client can't be cancelled, but its request can: the request
# is abandoned when this future is resolved.
abandoned: ContextVar[Future[None] | None] = ContextVar("abandoned", default=None)

_Item = httpx2.Response | bytes | BaseException | None  # the head, the body in pieces, the end


class _Pool:
    def __init__(self) -> None:
        self._client = httpx2.AsyncClient(
            limits=httpx2.Limits(
                max_connections=1000, max_keepalive_connections=200, keepalive_expiry=30
            )
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="legionpy-http", daemon=True
        )
        self._thread.start()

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
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(timeout=2)
        if not self._thread.is_alive():
            self._loop.close()

    async def _wind_down(self) -> None:
        exchanges = asyncio.all_tasks() - {asyncio.current_task()}
        for exchange in exchanges:
            exchange.cancel()
        await asyncio.gather(*exchanges, return_exceptions=True)
        await self._client.aclose()
        await self._loop.shutdown_asyncgens()


# A parent's pool stays here after a fork: closing its sockets would break them for the parent.
_pools: dict[int, _Pool] = {}
_locks: dict[int, threading.Lock] = {}


def shared_pool() -> _Pool:
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        if pid not in _pools:
            _pools[pid] = _Pool()
        return _pools[pid]


@atexit.register
def _close_pool() -> None:
    if pool := _pools.pop(os.getpid(), None):
        pool.close()


class Relay(httpx2.AsyncBaseTransport, httpx2.BaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        items: asyncio.Queue[_Item] = asyncio.Queue()
        await request.aread()
        exchange = shared_pool().send(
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
        exchange = shared_pool().send(request, items.put)

        def abandon(_: object) -> None:
            exchange.cancel()
            items.put(httpx2.ReadError("The request was cancelled."))

        if (signal := abandoned.get()) is not None:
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
