import httpx2
import pytest
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from starlette.applications import Starlette
from starlette.routing import Mount

import legionpy.mcp
from legionpy import Agent, ConfigError, current_call
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch import start_worker
from support.mcp_clients import TOKENS, handle_of, http_client, repl, text
from support.processes import linux_only

pytestmark = pytest.mark.anyio
ANN = {"Authorization": f"Bearer {TOKENS['ann']}"}


def whoami() -> str:
    return current_call().context("identity")


@pytest.fixture(scope="module")
def agent():
    with Agent(tools=[whoami]) as agent:
        yield agent


async def ping(app, headers, path="/mcp", method="POST"):
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        return await http.request(
            method,
            f"http://localhost{path}",
            headers={"Accept": "application/json, text/event-stream", **headers},
            json={"jsonrpc": "2.0", "id": 1, "method": "ping"},
        )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (ANN, 200),
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        (ANN | {"Host": "tools.test:8443", "Origin": "https://tools.test"}, 200),
        (ANN | {"Origin": "http://localhost:6274"}, 200),
        (ANN | {"Host": "other.test"}, 421),
        (ANN | {"Host": "localhost.other.test"}, 421),
        (ANN | {"Origin": "https://other.test"}, 403),
        (ANN | {"Origin": "null"}, 403),
    ],
)
async def test_the_token_the_host_and_the_origin_are_checked(agent, headers, status):
    app = legionpy.mcp.app(agent, auth=TOKENS, hosts=["tools.test"], require_jail=False)
    assert (await ping(app, headers)).status_code == status


async def test_a_client_that_looks_for_oauth_finds_none(agent):
    app = legionpy.mcp.app(agent, auth=TOKENS, require_jail=False)
    found = await ping(app, {}, "/.well-known/oauth-protected-resource", "GET")
    assert found.status_code == 404


async def test_an_app_without_authentication_still_checks_host_and_origin(agent):
    app = legionpy.mcp.app(agent, require_auth=False, require_jail=False)
    assert (await ping(app, {})).status_code == 200
    assert (await ping(app, {"Origin": "https://other.test"})).status_code == 403
    assert "add it to hosts=" in (await ping(app, {"Host": "other.test"})).text


@linux_only
async def test_the_app_works_mounted_in_another_without_a_lifespan(agent):
    site = Starlette(routes=[Mount("/mcp", legionpy.mcp.app(agent, auth=TOKENS["ann"]))])
    async with http_client(site, "ann") as client:
        assert "'mcp'" in text(await repl(client, "whoami()"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass auth=.*or require_auth=False"),
        ({"auth": ""}, "at least 16"),
        ({"auth": {}}, "at least one identity"),
        ({"auth": dict.fromkeys("ab", "x" * 16)}, "different token for each"),
        ({"auth": print}, "verify_token"),
        ({"auth": TOKENS, "hosts": ["https://tools.test/"]}, "A host is a name"),
        ({"auth": TOKENS, "max_handles": 0}, "max_handles must be"),
    ],
)
def test_an_app_with_wrong_settings_is_refused(agent, options, message):
    with pytest.raises(ConfigError, match=message):
        legionpy.mcp.app(agent, **options)


def test_an_app_needs_the_jail_unless_it_opts_out(agent, monkeypatch):
    def on_an_old_kernel(*args, **options):
        worker = start_worker(*args, **options)
        worker.isolation = Isolation(True, True, False, True, True, ("There is no Landlock.",))
        return worker

    monkeypatch.setattr("legionpy._engine.settings.start_worker", on_an_old_kernel)
    with pytest.raises(ConfigError, match=r"no Landlock.*require_jail=False"):
        legionpy.mcp.app(agent, auth=TOKENS)
    assert legionpy.mcp.app(agent, auth=TOKENS, require_jail=False)


async def test_the_sdks_verifier_names_the_caller_and_its_settings_hold(agent):
    class Verifier:
        async def verify_token(self, token):
            subject, client, scope, audience = token.split(",")
            resource = f"http://localhost/{audience}"
            return AccessToken(
                token=token, client_id=client, subject=subject, scopes=[scope], resource=resource
            )

    oauth = AuthSettings(
        issuer_url="http://localhost/issuer",
        resource_server_url="http://localhost/mcp",
        required_scopes=["run"],
        validate_token_resource=True,
    )
    app = legionpy.mcp.app(agent, auth=Verifier(), oauth=oauth, require_jail=False)
    async with http_client(app, "ann,editor,run,mcp") as client:
        first = await repl(client, "whoami()")
        assert "'ann'" in text(first)
    for other in ("bob,editor,run,mcp", "ann,phone,run,mcp"):
        async with http_client(app, other) as client:
            assert "handle is unknown" in text(await repl(client, "1", handle_of(first)))
    for token, status in [("ann,editor,read,mcp", 403), ("ann,editor,run,elsewhere", 401)]:
        assert (await ping(app, {"Authorization": f"Bearer {token}"})).status_code == status
    metadata = await ping(app, {}, "/.well-known/oauth-protected-resource/mcp", "GET")
    assert metadata.json()["authorization_servers"] == ["http://localhost/issuer"]
