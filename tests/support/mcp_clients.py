"""Real MCP servers on loopback, and the official client to drive them."""

import contextlib
import socket
import threading

import httpx2
import uvicorn
from mcp.client import Client
from mcp.client.streamable_http import streamable_http_client

from support.processes import eventually

TOKENS = {"ann": "token-of-ann-0123456789", "bob": "token-of-bob-0123456789"}


@contextlib.contextmanager
def serving(app, port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        settings = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(settings)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            assert eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join(60)


@contextlib.asynccontextmanager
async def http_client(target, who=None, mode="auto"):
    """`target` is a URL, or an ASGI app to call without a socket."""
    is_url = isinstance(target, str)
    async with (
        httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {TOKENS.get(who, who)}"} if who else {},
            transport=None if is_url else httpx2.ASGITransport(target),
            timeout=120,
            verify=False,  # loading certificates is slow, and there is no TLS here
            trust_env=False,
        ) as http,
        Client(
            streamable_http_client(target if is_url else "http://localhost/mcp", http_client=http),
            mode=mode,
        ) as client,
    ):
        yield client


async def repl(client, code, handle=None):
    return await client.call_tool("repl", {"code": code, **({"handle": handle} if handle else {})})


def text(result):
    return result.content[0].text


def handle_of(result):
    return result.meta["legionpy/handle"]
