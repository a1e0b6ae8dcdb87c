"""Serves over stdio. The protocol runs on another thread, and the tools on the caller's."""

import asyncio
import contextlib
import os
import queue
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Any, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server

from legionpy._agent.agent import Agent
from legionpy._agent.setup import optional
from legionpy._cli.terminal import reserved_stdout
from legionpy._mcp.server import Repl, Work
from legionpy._runtime import Runtime, background_loop, run_sync

_LOOP = -2  # apart from the loop of async tools, which may block theirs


def serve(agent: Agent, *, identity: str | None = None) -> None:
    """Serves the agent's tools over stdin and stdout, until the client leaves.

    From here on, whatever the process prints goes to stderr. `identity` is who the client is.
    """
    with reserved_stdout() as stdout:
        serve_on(stdout, agent, identity)


def serve_on(stdout: TextIO, agent: Agent, identity: str | None) -> None:
    jobs = _Jobs()
    repl = Repl(agent, identity=optional("identity", identity, str), run=jobs.submit)
    speaking = asyncio.run_coroutine_threadsafe(_speak(repl, stdout), background_loop(_LOOP))
    speaking.add_done_callback(lambda _: jobs.end())
    try:
        jobs.work()
        speaking.result()
    finally:
        speaking.cancel()


class _Jobs:
    """Runs snippets on the thread that made the tools, to which SQLite and ORMs tie themselves."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Work, Future[Any]] | None] = queue.SimpleQueue()

    async def submit(self, work: Work) -> Any:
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


async def _speak(repl: Repl, stdout: TextIO) -> None:
    stdin = cast("anyio.AsyncFile[str]", _lines(_reserved_stdin()))  # the SDK only iterates
    try:
        async with stdio_server(stdin, anyio.wrap_file(stdout)) as (reader, writer):
            await repl.server.run(reader, writer, repl.server.create_initialization_options())
    except* BrokenPipeError:
        pass  # the client left first
    finally:
        await repl.close()


def _reserved_stdin() -> int:
    """A tool's input(), or its child process, must not eat a request."""
    requests = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return requests


async def _lines(descriptor: int) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        with (
            contextlib.suppress(OSError),
            open(descriptor, encoding="utf-8", errors="replace") as stdin,
        ):
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line)
        loop.call_soon_threadsafe(lines.put_nowait, "")

    # A daemon, unlike the SDK's reader, which would hold up the exit after Ctrl-C.
    threading.Thread(target=read, name="legionpy-mcp-stdin", daemon=True).start()
    while line := await lines.get():
        yield line
