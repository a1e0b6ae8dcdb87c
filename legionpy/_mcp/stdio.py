"""Serves over stdio. The protocol runs on another thread, and the tools on the caller's."""

import asyncio
import contextlib
import os
import queue
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future, wait
from typing import Any, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server

from legionpy._agent.agent import Agent
from legionpy._base.errors import optional
from legionpy._base.runtime import Runtime, Work, background_loop, run_sync
from legionpy._base.terminal import reserved_stdout
from legionpy._mcp.server import ReplService

_LOOP = -2  # apart from the loop of async tools, which may block theirs


def serve(agent: Agent, *, identity: str | None = None) -> None:
    """Serves the agent's tools over stdin and stdout, until the client leaves.

    From here on, whatever the process prints goes to stderr. `identity` is who the client is.
    """
    with reserved_stdout() as stdout:
        serve_on(stdout, agent, identity)


def serve_on(stdout: TextIO, agent: Agent, identity: str | None) -> None:
    jobs = _Jobs()
    repl = ReplService(agent, identity=optional("identity", identity, str), run=jobs.submit)
    requests = _Requests(loop := background_loop(_LOOP))
    speaking = asyncio.run_coroutine_threadsafe(_speak(repl, requests, stdout), loop)
    speaking.add_done_callback(lambda _: jobs.end())
    try:
        jobs.work()
        speaking.result()
    finally:
        requests.end()
        wait([speaking], timeout=5)  # its last write blocks if the client reads no more


class _Jobs:
    """Runs snippets on the thread that made the tools, to which SQLite and ORMs tie themselves."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Work[Any], Future[Any]] | None] = queue.SimpleQueue()

    async def submit(self, work: Work[Any]) -> Any:
        cancelled: Future[None] = Future()
        outcome: Future[Any] = Future()

        def stoppable(runtime: Runtime) -> Any:
            cancelled.add_done_callback(lambda _: runtime.stop.trip())
            return work(runtime)

        self._queue.put((stoppable, outcome))
        try:
            return await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            cancelled.set_result(None)  # the next job waits its turn in the queue
            raise

    def work(self) -> None:
        while job := self._queue.get():
            work, outcome = job
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(run_sync(work))
                except Exception as error:
                    outcome.set_exception(error)

    def end(self) -> None:
        self._queue.put(None)


async def _speak(repl: ReplService, requests: "_Requests", stdout: TextIO) -> None:
    stdin = cast("anyio.AsyncFile[str]", requests)  # the SDK only iterates
    try:
        async with stdio_server(stdin, anyio.wrap_file(stdout)) as (reader, writer):
            await repl.server.run(reader, writer, repl.server.create_initialization_options())
    except* BrokenPipeError:
        pass  # the client left first
    finally:
        await repl.close()


class _Requests:
    """The lines of stdin, which is taken over so that a tool's input() can't eat one."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        descriptor = os.dup(0)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        # A daemon, unlike the SDK's reader, which would hold up the exit after Ctrl-C.
        threading.Thread(target=self._read, args=(descriptor,), daemon=True).start()

    def end(self) -> None:
        self._loop.call_soon_threadsafe(self._lines.put_nowait, "")

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._lines.get():
            yield line

    def _read(self, descriptor: int) -> None:
        with (
            contextlib.suppress(OSError),
            open(descriptor, encoding="utf-8", errors="replace") as stdin,
        ):
            for line in stdin:
                self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
        self.end()
