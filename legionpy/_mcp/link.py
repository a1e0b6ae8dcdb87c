"""Stays connected to one server: connects again after a loss, and repeats only what is safe."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp.client import Client, MCPMessage, NotificationFilter
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import CallToolResult, Tool
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from legionpy._base.runtime import background_loop
from legionpy._base.text import clip
from legionpy._mcp import results
from legionpy._mcp.flights import Flight, Flights, InputRequired, Questions, form_of, stop_for_input
from legionpy._mcp.leniency import mend
from legionpy._mcp.transports import Endpoint, ServerCommand, Watch, status_of

_LOOP = -1  # none of the user's tools run on this one, so any thread may wait for it
_PROBE_SECONDS = 5
_CLOSE_SECONDS = 10
_ANSWER_SECONDS = 3600  # that a server is kept waiting for a person
_SHORTEST_SECRET = 8
IN_DOUBT = "The call may or may not have taken effect: check before you repeat it."


@dataclass(frozen=True, slots=True)
class ToolRequest:
    key: str  # the same after a pause
    name: str
    arguments: dict[str, Any]
    repeatable: bool


class Forgotten(Exception):
    """The server no longer knows the call whose questions have been answered."""


class _HeldClient:
    """One connection. A task of its own holds it, as the SDK must be left where it was entered."""

    def __init__(self, target: ServerCommand | Endpoint) -> None:
        self.watch = Watch()
        self.client: Client | None = None
        self.error: Exception | None = None
        self.is_suspect = False  # a request went wrong, so it must answer a probe before the next
        self.has_new_tools = True  # or may have
        self.flights = Flights()
        self.settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._hold(target))

    async def _hold(self, target: ServerCommand | Endpoint) -> None:
        try:
            with self._scope:
                # A result that misses its schema is still the only news of an effect.
                client = Client(
                    target.open(self.watch),
                    middleware=[stop_for_input, mend, NotificationFilter(self._note)],
                    elicitation_callback=self.flights.on_question,
                    cache=None,
                    validate_tool_results=False,
                )
                async with client, anyio.create_task_group() as tasks:
                    self.client = client
                    if self.announces_tools and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                        tasks.start_soon(self._listen, client)
                    self.settled.set()
                    await self.watch.over.wait()
                    tasks.cancel_scope.cancel()
        except Exception as error:
            self.error = error
        finally:
            self.watch.over.set()
            self.settled.set()

    @property
    def announces_tools(self) -> bool:
        tools = self.client and self.client.server_capabilities.tools
        return bool(tools and tools.list_changed)

    def _note(self, message: MCPMessage[Any]) -> MCPMessage[Any]:
        """A filter, unlike a handler, runs before a result that follows the notice is given."""
        self.has_new_tools |= message.method == "notifications/tools/list_changed"
        return message

    async def _listen(self, client: Client) -> None:
        """The newest protocol sends notices only to a client that asks for them."""
        pause = 1
        while True:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    self.has_new_tools = True  # while nobody was listening
                    async for _ in changes:
                        self.has_new_tools = True
            except (MCPError, SubscriptionLost):
                pass
            except OAuthError:
                return  # or a person would be asked to sign in again and again
            await anyio.sleep(pause := min(2 * pause, 60))

    async def is_sound(self, timeout: float) -> bool:
        if self.client is None or self.watch.over.is_set():
            return False
        if self.is_suspect:
            try:
                # One that is at work on another call may answer only after that.
                is_busy = bool(self.flights.running)
                with anyio.fail_after(timeout if is_busy else min(timeout, _PROBE_SECONDS)):
                    await self.client.list_tools()
            except (MCPError, OAuthError, TimeoutError, ValueError):
                return False
            self.is_suspect = False
        return True

    async def close(self) -> None:
        self.watch.over.set()
        if self.client:
            await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)
        self._scope.cancel()
        await asyncio.wait([self._task])


class Link:
    """All of it runs on its `loop`."""

    def __init__(self, name: str, target: ServerCommand | Endpoint, timeout: float) -> None:
        self.loop = background_loop(_LOOP)
        self._label = f"The MCP server {name!r}"
        self._target = target
        self.timeout = timeout
        self._held: _HeldClient | None = None
        self._lock = asyncio.Lock()
        self._closed = False
        self._waiting: dict[str, tuple[_HeldClient, Flight]] = {}  # for a person, by key

    @property
    def has_new_tools(self) -> bool:
        """Whether its list may have changed since `describe`. Any thread may ask."""
        held = self._held
        return bool(held and held.client and held.has_new_tools and not self._closed)

    async def describe(self) -> tuple[list[Tool], str]:
        """Its tools, and its instructions."""
        try:
            held = await self._connected()
        finally:
            if self._held:  # also after a failure, or every step would wait for a dead server
                self._held.has_new_tools = False
        client = held.client
        assert client
        tools: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        try:
            with anyio.fail_after(self.timeout):
                while True:
                    page = await client.list_tools(cursor=cursors[-1])
                    tools |= {tool.name: tool for tool in page.tools}
                    if page.next_cursor in cursors:  # None, or a list that goes round in a circle
                        return list(tools.values()), client.instructions or ""
                    cursors.append(page.next_cursor)
        except TimeoutError:
            problem = f"did not list its tools within {self.timeout:g} s."
        except OAuthError as error:
            raise ConnectionError(self._report(f"refused: {_reason(error)}", held)) from None
        except (MCPError, ValueError) as error:
            problem = f"could not list its tools: {_reason(error)}"
        held.is_suspect = True
        if held.watch.over.is_set():
            await held.close()  # for its last words
        raise ConnectionError(self._report(problem, held))

    async def call(
        self, request: ToolRequest, answers: Any = None, state: str | None = None
    ) -> CallToolResult | Questions:
        may_retry = True
        while True:
            held = await self._connected()
            assert held.client
            send = partial(held.client.call_tool, input_responses=answers, request_state=state)
            flight = held.flights.start(partial(send, request.name, request.arguments))
            try:
                return await self._next(held, flight, request, has_state=state is not None)
            except (ConnectionClosedError, SessionNotFoundError) as error:
                is_safe = request.repeatable or _never_arrived(error)
                if not (is_safe and may_retry):
                    raise await self._lost(held, request.name, is_safe) from None
                may_retry = False

    async def go_on(
        self, request: ToolRequest, asked: Questions, answers: dict[str, types.ElicitResult]
    ) -> CallToolResult | Questions:
        """Raises `Forgotten` if the call can only be made again from its start."""
        if not asked.is_live:
            return await self.call(request, answers or None, asked.state)
        if request.key not in self._waiting:
            raise Forgotten
        held, flight = self._waiting.pop(request.key)
        if flight.answer(answers[""]):
            try:
                return await self._next(held, flight, request)
            except (ConnectionClosedError, SessionNotFoundError):
                raise await self._lost(held, request.name, request.repeatable) from None
        try:
            outcome = await flight.next(self.timeout)
        except (MCPError, TimeoutError, ValueError):
            raise Forgotten from None
        flight.task.cancel()
        if isinstance(outcome, Questions) or outcome.is_error or request.repeatable:
            raise Forgotten
        problem = f"stopped waiting for the person's answer, and finished {request.name} without it"
        raise RuntimeError(self.scrub(f"{self._label} {problem}: {results.text_of(outcome)}"))

    async def abandon(self, request: ToolRequest) -> None:
        if waiting := self._waiting.get(request.key):
            self._drop(request.key, waiting[1])

    async def read(self, uri: str) -> types.ReadResourceResult:
        """Raises RuntimeError. It never reconnects, since a link may hold for one session only."""
        assert self._held
        if self._held.client is None or self._held.watch.over.is_set():
            raise RuntimeError("The server was lost.")
        try:
            return await self._held.client.read_resource(uri)
        except InputRequired:
            raise RuntimeError("The server wants input from a person for it.") from None
        except (MCPError, OAuthError, ValueError) as error:
            raise RuntimeError(self.scrub(_reason(error))) from None

    async def _next(
        self, held: _HeldClient, flight: Flight, request: ToolRequest, has_state: bool = False
    ) -> CallToolResult | Questions:
        name = request.name
        try:
            outcome = await flight.next(self.timeout)
        except InputRequired as required:
            return self._questions(name, required.result)
        except TimeoutError:
            held.is_suspect = True
            problem = f"did not answer {name} within {self.timeout:g} s."
            doubt = "" if request.repeatable else IN_DOUBT
            raise TimeoutError(f"{self._label} {problem} {doubt}".strip()) from None
        except (ConnectionClosedError, SessionNotFoundError):
            held.is_suspect = True
            raise
        except OAuthError as error:
            problem = f"did not run {name}, since signing in failed: {_reason(error)}"
            raise PermissionError(self.scrub(f"{self._label} {problem}")) from None
        except MCPError as error:
            if has_state and error.code == types.INVALID_PARAMS:  # the state has expired
                raise Forgotten from None
            held.is_suspect = True  # some servers answer so when they have lost a session
            said = held.watch.last_words if isinstance(self._target, Endpoint) else ()
            words = [error.message, *_pages_to_visit(error), *said]
            raise RuntimeError(self.scrub(" ".join(words).strip())) from None
        except ValidationError as error:
            raise self.unreadable(name, error) from None
        if isinstance(outcome, Questions):
            self._waiting[request.key] = held, flight
            self.loop.call_later(_ANSWER_SECONDS, self._drop, request.key, flight)
        elif isinstance(self._target, Endpoint) and not request.repeatable:
            held.has_new_tools |= held.announces_tools  # its notice may come on a slower stream
        return outcome

    def _questions(self, name: str, result: types.InputRequiredResult) -> Questions:
        forms = {}
        for key, asked in (result.input_requests or {}).items():
            if not isinstance(asked, types.ElicitRequest):
                problem = f"needs {asked.method} for {name}, which this client doesn't offer."
                raise RuntimeError(f"{self._label} {problem}")
            forms[key] = form_of(asked.params)
        return Questions(forms, state=result.request_state)

    def _drop(self, key: str, flight: Flight) -> None:
        if key in self._waiting and self._waiting[key][1] is flight:
            del self._waiting[key]
            flight.task.cancel()

    async def _lost(self, held: _HeldClient, name: str, is_safe: bool) -> ConnectionError:
        if held.watch.over.is_set():
            await held.close()  # for its last words
        problem = f"was lost during {name}. {'' if is_safe else IN_DOUBT}"
        return ConnectionError(self._report(problem, held))

    def unreadable(self, name: str, error: ValueError) -> RuntimeError:
        """Passed on as it is, the error would read as a refusal of the call's arguments."""
        problem = f"answered {name} with a result that can't be read: {_reason(error)}"
        return RuntimeError(self.scrub(f"{self._label} {problem} {IN_DOUBT}"))

    async def close(self) -> None:
        self._closed = True
        if self._held:
            await self._held.close()

    def scrub(self, text: str) -> str:
        """The model reads errors, and a server may quote the credentials that it was given."""
        for secret in sorted(self._target.secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text

    async def _connected(self) -> _HeldClient:
        async with self._lock:
            held = self._held
            if held and not await held.is_sound(self.timeout):
                await held.close()
                held = None
            if self._closed:
                raise ConnectionError(f"{self._label} was closed. Connect to it again.")
            return held or await self._start()

    async def _start(self) -> _HeldClient:
        held = self._held = _HeldClient(self._target)
        with anyio.move_on_after(self.timeout):
            await held.settled.wait()
        if held.client:
            return held
        await held.close()
        if held.error is None:
            problem = (
                f"did not answer within {self.timeout:g} s. Check that it speaks MCP, or raise "
                "its timeout, which also bounds a sign-in."
            )
        else:
            verb = "started" if isinstance(self._target, ServerCommand) else "reached"
            problem = f"could not be {verb}: {_reason(held.error)}"
        raise ConnectionError(self._report(problem, held))

    def _report(self, problem: str, held: _HeldClient) -> str:
        lines = [f"{self._label} {problem}".strip(), *held.watch.last_words.copy()]
        return clip(self.scrub("\n  ".join(lines)), 3000).strip()


def _pages_to_visit(error: MCPError) -> list[str]:
    """An older server may refuse a call until the user has been to a page of its own."""
    try:
        pages = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
    except ValidationError:
        return []
    return [f"First the user has to open {page.url} ({page.message})" for page in pages]


def _never_arrived(error: MCPError) -> bool:
    unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return unsent or isinstance(error, SessionNotFoundError)


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, httpx2.HTTPStatusError):
        return status_of(error.response)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    return f"{str(error).rstrip('.') or type(error).__name__}."
