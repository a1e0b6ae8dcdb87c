"""An MCP server that is its own OAuth authorization server, from the SDK's parts."""

import contextlib
import secrets
import socket
import time

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken

from support.mcp_clients import serving


class Authority:
    """Signs in whoever asks, while `agrees`. Clear `tokens` to revoke them."""

    def __init__(self):
        self.agrees, self.sign_ins = True, 0
        self.clients, self.codes, self.tokens = {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if not self.agrees:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=[],
            expires_at=time.time() + 600,
            client_id=client.client_id,
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        self.sign_ins += 1
        token = secrets.token_hex()
        self.tokens[token] = AccessToken(
            token=token, client_id=client.client_id, scopes=[], resource=code.resource
        )
        return OAuthToken(access_token=token, expires_in=600)

    async def load_access_token(self, token):
        return self.tokens.get(token)


@contextlib.contextmanager
def protected(transport):
    """Gives the address and the `Authority`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    authority, origin = Authority(), f"http://127.0.0.1:{port}"
    settings = AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    server = MCPServer("vault", auth_server_provider=authority, auth=settings)

    @server.tool()
    def client_name() -> str:
        return authority.clients[get_access_token().client_id].client_name

    app = server.sse_app(sse_path="/mcp") if transport == "sse" else server.streamable_http_app()
    with serving(app, port) as url:
        yield url, authority
