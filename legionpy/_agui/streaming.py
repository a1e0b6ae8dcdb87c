"""Sends a run's events as server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence

from ag_ui import core
from ag_ui.encoder import EventEncoder
from starlette.types import Receive, Send

KEEP_ALIVE_SECONDS = 10.0  # proxies close a response that is silent for long
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


async def stream(
    batches: AsyncGenerator[Sequence[core.BaseEvent], None], receive: Receive, send: Send
) -> None:
    """The next batch is made only when the last has gone, so a slow client costs no memory."""
    encoder, lock = EventEncoder(), asyncio.Lock()
    head = [{"type": "http.response.start", "status": 200, "headers": _HEADERS}]

    async def write(text: str, more: bool = True) -> None:
        async with lock:
            if head:  # no sooner, since a client may take it as word that its message is stored
                await send(head.pop())
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    async def send_events() -> None:
        async with contextlib.aclosing(batches):
            async for batch in batches:
                await write("".join(map(encoder.encode, batch)))
        pulse.cancel()
        await write("", more=False)

    async def keep_alive() -> None:
        with contextlib.suppress(OSError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                await write(": keep-alive\n\n")

    async def hear_of_drop() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    pulse = asyncio.create_task(keep_alive())
    ends = [asyncio.create_task(send_events()), asyncio.create_task(hear_of_drop())]
    try:
        done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        with contextlib.suppress(OSError):  # which is how some servers tell of a drop
            for task in done:
                task.result()
    finally:
        for task in (pulse, *ends):
            task.cancel()
        await asyncio.wait([pulse, *ends])
    if head:  # it has dropped already, but middleware insists on a response
        with contextlib.suppress(OSError):
            await write("", more=False)
