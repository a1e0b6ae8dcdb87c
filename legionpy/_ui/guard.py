"""Who may see the page and press its buttons."""

import re
import secrets
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from legionpy._ui.rendering import refusal

_COOKIE = "legionpy"
# Any port, since an SSH tunnel may end on another. Any other name may be DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin would be "null"
    "X-Content-Type-Options": "nosniff",
}


class TokenCheck:
    """Trades the token for a cookie, and lets in only requests that have it.

    A browser sends a cookie to every port of its host, and so to any other local server. Hence
    the pages live under `root`, a random path, and the cookie is for that path alone.
    """

    def __init__(self, app: ASGIApp, token: str, root: str) -> None:
        self._app = app
        self._token = token
        self._root = root

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)  # a download has a stricter policy
            await send(message)

        app = self._intercept(Request(scope)) or self._app
        await app(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not _LOOPBACK.fullmatch(host):
            return refusal(request, 403, "This page answers only at 127.0.0.1 and localhost.")
        reads = request.method in ("GET", "HEAD")
        if not reads and request.headers.get("origin") != f"http://{host}":
            return refusal(request, 403, "This request didn't come from the page itself.")
        if path.startswith("/static/"):
            return None
        if reads and path == "/" and self._is_token(request.query_params.get("token")):
            return self._welcome(request)
        if not self._is_token(request.cookies.get(_COOKIE)):
            advice = "Open the link that `legionpy ui` printed. Each start prints a new one."
            return refusal(request, 403, advice)
        return None

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())

    def _welcome(self, request: Request) -> Response:
        id = request.query_params.get("id")
        page = f"conversation?{urlencode({'id': id})}" if id else ""
        response = RedirectResponse(f"{self._root}/{page}", 303)
        # Lax, so that the link also works from a terminal that is itself a web page.
        response.set_cookie(_COOKIE, self._token, path=self._root, httponly=True, samesite="lax")
        return response
