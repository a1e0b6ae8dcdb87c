"""The ASGI app: its routes, and what every request has to pass."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from ag_ui import core
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from legionpy._agent.agent import Agent
from legionpy._agui import bodies
from legionpy._agui.errors import refusal_for
from legionpy._agui.files import download, find_file
from legionpy._agui.run import Run
from legionpy._agui.service import Service
from legionpy._agui.streaming import stream
from legionpy._agui.threads import Thread
from legionpy._agui.users import Auth, MayDecide, User, signed_in
from legionpy._base.errors import ConfigError, LegionError, optional
from legionpy._base.limits import require_number

MOST_REQUESTS = 64  # of one identity at once, in one process
_Handler = Callable[[Request, User], Awaitable[ASGIApp]]


def app(
    agent: Agent,
    *,
    auth: Auth,
    may_decide: MayDecide | None = None,
    show_steps: bool = True,
    max_body_mb: float = 32,
) -> "App":
    """An ASGI app that serves the agent to a chat front end over AG-UI. Mount it in your own.

    Args:
        auth: A function, sync or async, from the Starlette `Request` to an identity or a `User`.
            It refuses by returning None, or by raising an `HTTPException`.
        may_decide: A function of the `User` and a `Pending` call, which says whether they may
            approve, deny or answer it. Without one, everyone decides about their own calls.
        show_steps: False keeps code, reasoning, tool calls and their results from the client.
        max_body_mb: The largest request, with its history and attachments.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"app() takes a legionpy.Agent, not a {type(agent).__name__}.")
    if not callable(auth):
        raise ConfigError(
            "auth= takes a function from the request to the identity of whoever is signed in. "
            'If only one person can reach the app, pass auth=lambda request: "me".'
        )
    if may_decide is not None and not callable(may_decide):
        raise ConfigError("may_decide= takes a function of the user and the pending call.")
    optional("show_steps", show_steps, bool)
    require_number("max_body_mb", max_body_mb, whole=False)
    return App(Service(agent, may_decide, show_steps), auth, max_body_mb)


class App:
    """What `app` gives. Enter it with `async with` in your lifespan, to shut down gently."""

    def __init__(self, service: Service, auth: Auth, max_body_mb: float) -> None:
        self._service, self._max_body_mb = service, max_body_mb
        endpoint = partial(_Endpoint, auth, Counter())
        routes = [
            Route("/", endpoint(partial(self._run, True)), methods=["POST"]),
            Route("/connect", endpoint(partial(self._run, False)), methods=["POST"]),
            Route("/cancel", endpoint(self._cancel), methods=["POST"]),
            Route("/files/{hash}/{name:path}", endpoint(self._download), methods=["GET"]),
        ]
        # Not a Starlette, which would take the place of the application in `request.app`.
        self._router = Router(routes, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    def conversation_ids(self, thread: str, *, identity: str) -> list[str]:
        """Those of one thread, oldest first. Each edit adds one, and the last is the current."""
        return Thread(self._service.threads, identity, thread).branches()

    async def __aenter__(self) -> Self:
        self._service.background.open()  # an app's tests go through its lifespan many times
        return self

    async def __aexit__(self, *_: object) -> None:
        """Waits for running tools, and leaves their turns to be resumed."""
        await self._service.background.close()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        async with self:
            yield

    async def _run(self, acts: bool, request: Request, user: User) -> ASGIApp:
        given = await bodies.read(request, core.RunAgentInput, self._max_body_mb)
        run = Run(self._service, user, given, request.scope.get("root_path", ""), acts=acts)
        return lambda _, receive, send: stream(run.events(), receive, send)

    async def _cancel(self, request: Request, user: User) -> ASGIApp:
        given = await bodies.read(request, bodies.ThreadOnly, self._max_body_mb)
        thread = Thread(self._service.threads, user.identity, given.thread_id)
        self._service.background.stop_all(thread.stem)
        for branch in (await asyncio.to_thread(thread.branches))[-1:]:
            await self._service.background.cancel(await asyncio.to_thread(thread.open, branch))
        return Response(status_code=204)

    async def _download(self, request: Request, user: User) -> ASGIApp:
        id, path = request.query_params.get("thread", ""), request.path_params
        thread = Thread(self._service.threads, user.identity, id)
        if file := await asyncio.to_thread(find_file, thread, path["hash"], path["name"]):
            return await asyncio.to_thread(download, file)
        raise HTTPException(404, "There is no such file.")


@dataclass(frozen=True)
class _Endpoint:
    """Nothing is read from a request until its sender is known."""

    auth: Auth
    open_requests: Counter[str]
    handler: _Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with contextlib.ExitStack() as held:
            try:
                user = await signed_in(self.auth, request)
                self._count(user.identity, held)
                response = await self.handler(request, user)
            except HTTPException as error:
                response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            except LegionError as error:
                response = JSONResponse({"detail": str(refusal_for(error))}, 503)
            except ClientDisconnect:  # nobody will read it, but middleware insists on a response
                response = Response(status_code=400)
            await response(scope, receive, send)

    def _count(self, identity: str, held: contextlib.ExitStack) -> None:
        if self.open_requests[identity] >= MOST_REQUESTS:
            raise HTTPException(429, "You have too many requests open. Wait for one.")
        self.open_requests[identity] += 1
        held.callback(self.open_requests.__isub__, Counter([identity]))  # which drops a zero
