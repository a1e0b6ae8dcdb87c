"""Serves over HTTP: who may call, under which names, and the ASGI app."""

import contextlib
import hmac
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import partial
from typing import Any

from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken, TokenVerifier, principal_components
from mcp.server.auth.routes import build_resource_metadata_url, create_protected_resource_routes
from mcp.server.auth.settings import AuthSettings
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from legionpy._agent.agent import Agent
from legionpy._base.errors import ConfigError, SandboxError
from legionpy._mcp.handles import Caller
from legionpy._mcp.server import ReplService

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_TOKEN = re.compile(r"[!-~]{16,}")
_HOST = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?")


def app(
    agent: Agent,
    *,
    auth: str | Mapping[str, str] | TokenVerifier | None = None,
    oauth: AuthSettings | None = None,
    hosts: Iterable[str] = (),
    require_auth: bool = True,
    require_jail: bool = True,
    max_handles: int = 16,
    handle_seconds: float = 3600,
) -> ASGIApp:
    """An ASGI app that serves the agent's tools. Mount it anywhere: it needs no lifespan.

    Args:
        auth: A bearer token, a dict from each identity to its token, or the SDK's TokenVerifier.
        oauth: The SDK's AuthSettings, for required scopes and the token's audience.
        hosts: Names that the Host and Origin headers may have, besides loopback.
        require_auth: False lets anyone who can reach the app run code and call the tools.
        require_jail: False serves even where the kernel jail is not whole.
        max_handles: For each caller. One more displaces the one that it used longest ago.
        handle_seconds: How long a handle lasts after its last use.
    """
    if auth is None and (require_auth or oauth):
        raise ConfigError(
            "An MCP app runs its callers' code, and can't know who can reach it. Pass auth= (a "
            "token or a verifier), or require_auth=False if only trusted callers can."
        )
    verifier = None if auth is None else _verifier(auth)
    checks = _header_checks([hosts] if isinstance(hosts, str) else list(hosts))
    repl = ReplService(
        agent,
        caller_of=_authenticated if verifier else lambda _: Caller(),
        require_jail=require_jail,
        max_handles=max_handles,
        handle_seconds=handle_seconds,
    )
    if require_jail:
        _check_jail(repl)
    endpoint: ASGIApp = partial(_answer, repl)
    if verifier:
        endpoint = _behind_token(endpoint, verifier, oauth)

    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        yield
        await repl.close()

    return Router(
        _metadata_routes(oauth),
        redirect_slashes=False,
        default=partial(_screen, checks, endpoint),
        lifespan=lifespan,
    )


class NoJail(ConfigError):
    """The command line has other advice to give than `app`."""


def _check_jail(repl: ReplService) -> None:
    try:
        repl.setup.sandbox.start(()).close()
    except SandboxError as error:
        raise NoJail(
            f"{error} If only trusted callers can reach the app, pass require_jail=False."
        ) from error


async def _screen(
    checks: TransportSecurityMiddleware,
    endpoint: ASGIApp,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    if scope["type"] != "http":
        await send({"type": "websocket.close"})
    elif refusal := await checks.validate_request(Request(scope)):
        advice = "To allow that name, add it to hosts= or --allow-host."
        text = f"{bytes(refusal.body).decode()}. {advice}"
        await PlainTextResponse(text, refusal.status_code)(scope, receive, send)
    elif "/.well-known/" in scope["path"]:  # a client that looks for OAuth must find none
        await PlainTextResponse("Not Found", 404)(scope, receive, send)
    else:
        await endpoint(scope, receive, send)


async def _answer(repl: ReplService, scope: Scope, receive: Receive, send: Send) -> None:
    # Handles carry all the state. So each request can have a manager of its own, and the app
    # needs no lifespan, which frameworks don't run for what is mounted in them.
    manager = StreamableHTTPSessionManager(repl.server, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _header_checks(hosts: list[str]) -> TransportSecurityMiddleware:
    for host in hosts:
        if not isinstance(host, str) or not _HOST.fullmatch(host):
            raise ConfigError(f'A host is a name such as "tools.example.com", not {host!r}.')
    names = [form for host in (*_LOOPBACK, *hosts) for form in (host, f"{host}:*")]
    origins = [f"{scheme}://{name}" for name in names for scheme in ("http", "https")]
    settings = TransportSecuritySettings(allowed_hosts=names, allowed_origins=origins)
    return TransportSecurityMiddleware(settings)


class _Tokens:
    def __init__(self, tokens: Mapping[str, str]) -> None:
        for identity, token in tokens.items():
            if not (
                isinstance(identity, str) and isinstance(token, str) and _TOKEN.fullmatch(token)
            ):
                raise ConfigError(
                    "A token must be at least 16 ASCII characters without spaces. Make one with: "
                    'python -c "import secrets; print(secrets.token_urlsafe())"'
                )
        if not tokens or len(set(tokens.values())) < len(tokens):
            raise ConfigError("auth= needs at least one identity, and a different token for each.")
        self._tokens = dict(tokens)

    async def verify_token(self, token: str) -> AccessToken | None:
        for identity, known in self._tokens.items():
            if hmac.compare_digest(token.encode(), known.encode()):
                return AccessToken(token=token, client_id=identity, scopes=[])
        return None


def _verifier(auth: Any) -> TokenVerifier:
    if isinstance(auth, str | Mapping):
        return _Tokens({"mcp": auth} if isinstance(auth, str) else auth)
    if isinstance(auth, type) or not callable(getattr(auth, "verify_token", None)):
        raise ConfigError(
            "auth= takes a token, a dict from identities to tokens, or an object with an async "
            f"verify_token(token), not a {type(auth).__name__}."
        )
    verifier: TokenVerifier = auth
    return verifier


def _behind_token(inner: ASGIApp, verifier: TokenVerifier, oauth: AuthSettings | None) -> ASGIApp:
    resource = oauth.resource_server_url if oauth else None
    required = RequireAuthMiddleware(
        AuthContextMiddleware(inner),
        (oauth.required_scopes if oauth else None) or [],
        build_resource_metadata_url(resource) if resource else None,
        scopes_supported=oauth.scopes_supported if oauth else None,
    )
    audience = resource if oauth and oauth.validate_token_resource else None
    backend = BearerAuthBackend(verifier, resource_server_url=audience)
    checked = AuthenticationMiddleware(required, backend)

    async def authenticate(scope: Scope, receive: Receive, send: Send) -> None:
        # A copy, so that the user of the app around this one is not overwritten.
        await checked(dict(scope), receive, send)

    return authenticate


def _metadata_routes(oauth: AuthSettings | None) -> list[Route]:
    if oauth is None or oauth.resource_server_url is None:
        return []
    scopes = oauth.required_scopes if oauth.scopes_supported is None else oauth.scopes_supported
    return create_protected_resource_routes(oauth.resource_server_url, [oauth.issuer_url], scopes)


def _authenticated(request: Request) -> Caller:
    token: AccessToken = request.user.access_token
    return Caller(token.subject or token.client_id, principal_components(token))
