"""The ways to reach a server: a program's pipes, or a URL."""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client

from legionpy._base.errors import ConfigError
from legionpy._mcp import keeper

logger = logging.getLogger("legionpy.mcp")

_ANCESTORS = "LEGIONPY_MCP_ANCESTORS"
_MAX_EVENT_BYTES = 64 * 1024 * 1024
_ADVICE = dict.fromkeys((401, 403), "Check the token in headers, or sign in with auth.")
_ADVICE |= dict.fromkeys((404, 405), "Check the url, and the transport.")


@dataclass
class Watch:
    """What a transport has seen of its server."""

    over: asyncio.Event = field(default_factory=asyncio.Event)
    last_words: deque[str] = field(default_factory=lambda: deque(maxlen=12))


@dataclass(frozen=True, repr=False)
class ServerCommand:
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str

    @property
    def secrets(self) -> Iterable[str]:
        return self.env.values()

    @contextlib.asynccontextmanager
    async def open(self, watch: Watch) -> AsyncIterator[Any]:
        parameters = self._parameters()
        read_end, write_end = os.pipe()
        listener = threading.Thread(target=_listen, args=(read_end, watch), daemon=True)
        listener.start()
        try:
            with open(write_end, "w") as stderr:
                async with _watched(stdio_client(parameters, stderr), watch) as streams:
                    yield streams
        finally:
            # Polled, since no thread can be started to wait for it once Python is exiting.
            with anyio.move_on_after(1, shield=True):
                while listener.is_alive():
                    await anyio.sleep(0.01)

    def _parameters(self) -> StdioServerParameters:
        command, env = list(self.command), {**self.env, **self._lineage()}
        if sys.platform != "win32":  # where the SDK's job object does the keeper's work
            command = [sys.executable, "-I", "-S", keeper.__file__, str(os.getpid()), *command]
            env = {keeper.ENVIRONMENT: json.dumps(get_default_environment() | env)}
            if libraries := os.environ.get("LD_LIBRARY_PATH"):  # this Python may need it to start
                env["LD_LIBRARY_PATH"] = libraries
        return StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=self.cwd)

    def _lineage(self) -> dict[str, str]:
        """`legionpy mcp` may be listed in the very mcpServers file that its settings load."""
        if "mcp" not in self.command or not any("legionpy" in word for word in self.command):
            return {}
        ancestors = os.environ.get(_ANCESTORS, "").split()
        mark = hashlib.sha256(json.dumps([self.cwd, *self.command]).encode()).hexdigest()[:16]
        if mark in ancestors:
            raise ConfigError(
                "It is `legionpy mcp` with these same settings, so it would start itself without "
                "end. Drop mcp_servers, and give each other server an [mcp.NAME] table."
            )
        return {_ANCESTORS: " ".join([*ancestors, mark])}


def _listen(descriptor: int, watch: Watch) -> None:
    with open(descriptor, encoding="utf-8", errors="replace") as stderr:
        while line := stderr.readline(500):
            if line := line.rstrip():
                watch.last_words.append(line)
                logger.info("A server says: %a", line)


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    headers: Mapping[str, str]
    auth: httpx2.Auth | None
    is_sse: bool  # the transport of 2024

    @property
    def secrets(self) -> Iterable[str]:
        parts = urlsplit(self.url)
        words = (word for value in self.headers.values() for word in value.split())
        return [self.url, parts.password or "", *dict(parse_qsl(parts.query)).values(), *words]

    @contextlib.asynccontextmanager
    async def open(self, watch: Watch) -> AsyncIterator[Any]:
        if self.is_sse:
            older = sse_client(
                self.url,
                dict(self.headers),
                sse_read_timeout=24 * 3600,
                auth=self.auth,
                max_sse_event_size=_MAX_EVENT_BYTES,
            )
            async with _watched(older, watch) as streams:
                yield streams
            return

        async def note_status(response: httpx2.Response) -> None:  # the SDK's errors omit it
            if response.request.method == "POST" and response.request.url == self.url:
                watch.last_words.clear()
                if response.is_error:
                    watch.last_words.append(status_of(response))

        async with (
            httpx2.AsyncClient(
                headers=dict(self.headers),
                auth=self.auth,
                timeout=httpx2.Timeout(10, read=None),  # each request has a deadline of its own
                event_hooks={"response": [note_status]},
            ) as http,
            streamable_http_client(
                self.url,
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


def status_of(response: httpx2.Response) -> str:
    advice = _ADVICE.get(response.status_code, "")
    return f"HTTP {response.status_code} {response.reason_phrase}. {advice}".strip()


@contextlib.asynccontextmanager
async def _watched(transport: Any, watch: Watch) -> AsyncIterator[Any]:
    """Notices when the server's output ends. The SDK tells only a request that is waiting."""
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def forward(source: Any) -> None:
        with sender, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in source:
                await sender.send(message)
        watch.over.set()

    with sender, receiver:
        async with transport as (source, sink), anyio.create_task_group() as tasks:
            tasks.start_soon(forward, source)
            yield receiver, sink
            tasks.cancel_scope.cancel()
