"""`auth=`, with the SDK's own OAuth client and a server on loopback."""

import asyncio

import httpx2
import pytest
from mcp.client.oauth import BrowserAuth

from legionpy import ConfigError, Sandbox
from legionpy.mcp import connect
from support.mcp_oauth import protected

pytestmark = pytest.mark.slow


def signing_in():
    visits = []

    def client(**options):
        return httpx2.AsyncClient(trust_env=False, verify=False, **options)

    async def visit(url):
        async with client(follow_redirects=True) as browser:
            await browser.get(url)

    async def open_url(url):
        visits.append(asyncio.create_task(visit(url)))

    return BrowserAuth("my app", open_url=open_url, http_client_factory=client)


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_server_is_signed_in_to_once_and_again_when_its_token_is_revoked(transport):
    with protected(transport) as (url, authority):
        with pytest.raises(ConfigError, match=r"(?s)401 Unauthorized.*sign in with auth"):
            connect("vault", url=url, transport=transport)
        with (
            connect("vault", url=url, transport=transport, auth=signing_in()) as vault,
            Sandbox([vault]) as box,
        ):
            assert box.run("vault.client_name(), vault.client_name()").value == ("my app",) * 2
            assert authority.sign_ins == 1
            if transport == "http":  # an SSE stream belongs to the token that opened it
                authority.tokens.clear()
                assert box.run("vault.client_name()").value == "my app"
                assert authority.sign_ins == 2


def test_a_sign_in_that_is_refused_says_so():
    with protected("http") as (url, authority):
        with connect("vault", url=url, auth=signing_in()) as vault, Sandbox([vault]) as box:
            authority.agrees = False
            authority.tokens.clear()
            error = box.run("vault.client_name()").error
        assert error.type == "PermissionError" and "did not run client_name" in error.message
        with pytest.raises(ConfigError, match="access_denied"):
            connect("vault", url=url, auth=signing_in())
