"""Puts the routes together, and serves them on loopback."""

import secrets
import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from legionpy._base.errors import ConfigError, LegionError
from legionpy._store.protocol import Store
from legionpy._ui.actions import Actions, failure
from legionpy._ui.desk import Desk
from legionpy._ui.downloads import Downloads
from legionpy._ui.guard import TokenCheck
from legionpy._ui.lists import Lists
from legionpy._ui.pages import Pages
from legionpy._ui.shelf import Shelf

_USUAL_PORT = 8764  # not that of `legionpy mcp --http`, whose clients can't follow a move


class Server:
    """Listens from the moment that it is made, so `url` can be opened before `run`."""

    def __init__(self, store: Store, desk: Desk, port: int | None = None) -> None:
        token = secrets.token_urlsafe(24)
        self._socket = _listen(port)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/?token={token}"
        config = uvicorn.Config(
            _application(store, desk, token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # it would hold the token
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _application(store: Store, desk: Desk, token: str) -> ASGIApp:
    shelf, root = Shelf(store), f"/{secrets.token_hex(6)}"
    lists, pages, downloads = Lists(shelf, desk), Pages(shelf, desk), Downloads(shelf)
    routes = [
        Route("/", lists.conversations),
        Route("/waiting", lists.waiting),
        Route("/decided", lists.decided),
        Route("/conversation", pages.conversation),
        Route("/calls", pages.calls),
        Route("/prompt", pages.prompt),
        Route("/text", pages.text),
        Route("/image", downloads.image),
        Route("/file", downloads.file),
        Route("/picture", downloads.picture),
        Route("/table", downloads.table),
        Route("/act", Actions(shelf, desk).post, methods=["POST"]),
    ]
    static = StaticFiles(directory=Path(__file__).with_name("static"))
    app = Starlette(
        routes=[Mount("/static", static), Mount(root, routes=routes)],
        exception_handlers={LegionError: failure, HTTPException: failure},
    )
    return TokenCheck(app, token, root)


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise ConfigError(
            f"Can't listen on port {port}: {error.strerror}. Give another --port, or none."
        ) from None
    # Connections inherit it. Otherwise a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
