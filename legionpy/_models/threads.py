"""Blocking work as an async stream, for sync SDK clients and for llama.cpp."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import Any, TypeVar

Deliver = Callable[[object], bool]  # returns whether the reader has given up

# A blocked thread can't be cancelled, but what it waits for can. In the thread of
# `stream_from_thread`, this future is resolved when the reader gives up.
abandoned: contextvars.ContextVar[Future[None]] = contextvars.ContextVar("abandoned")
_END = object()
T = TypeVar("T")


def start_thread(work: Callable[[], None]) -> None:
    # Not the loop's executor, whose few threads would queue the requests behind each other, and
    # hold up Ctrl-C until a download has ended.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[work], name="legionpy-model", daemon=True).start()


async def in_thread(work: Callable[[], T]) -> T:
    def run(deliver: Deliver) -> None:
        deliver(work())

    async with aclosing(stream_from_thread(run)) as results:
        result: T = await anext(results)
    return result


async def stream_from_thread(work: Callable[[Deliver], None]) -> AsyncGenerator[Any]:
    """Yields what `work` delivers, and raises what it raises."""
    loop = asyncio.get_running_loop()
    items: asyncio.Queue[Any] = asyncio.Queue()
    given_up = Future[None]()

    def deliver(item: object) -> bool:
        with suppress(RuntimeError):  # the reader's loop has closed
            loop.call_soon_threadsafe(items.put_nowait, item)
        return given_up.done()

    def run() -> None:
        abandoned.set(given_up)
        try:
            work(deliver)
            deliver(_END)
        except Exception as error:
            deliver(error)

    start_thread(run)
    try:
        while (item := await items.get()) is not _END:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        given_up.set_result(None)
