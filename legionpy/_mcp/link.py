"""Stays connected to one server: connects again after a loss, and repeats only what is safe."""

import asyncio
from typing import Any

import anyio
import httpx2
from mcp.client import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import CallToolResult, Tool
from pydantic import ValidationError

from legionpy._base.runtime import background_loop
from legionpy._base.text import clip
from legionpy._mcp.leniency import mend
from legionpy._mcp.transports import Endpoint, ServerCommand, Watch

_LOOP = -1  # no code of the user's runs on this one, so any thread may wait for it
_PROBE_SECONDS = 5
_CLOSE_SECONDS = 10
_SHORTEST_SECRET = 8
_IN_DOUBT = "The call may or may not have taken effect: check before you repeat it."


class _HeldClient:
    """One connection. A task of its own holds it, as the SDK must be left where it was entered."""

    def __init__(self, target: ServerCommand | Endpoint) -> None:
        self.watch = Watch()
        self.client: Client | None = None
        self.error: Exception | None = None
        self.is_suspect = False  # a request went wrong, so it must answer a probe before the next
        self.calls = 0  # that wait for an answer
        self.settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._hold(target))

    async def _hold(self, target: ServerCommand | Endpoint) -> None:
        try:
            with self._scope:
                # A result that misses its schema is still the only news of an effect.
                client = Client(
                    target.open(self.watch),
                    middleware=[mend],
                    cache=None,
                    validate_tool_results=False,
                )
                async with client:
                    self.client = client
                    self.settled.set()
                    await self.watch.over.wait()
        except Exception as error:
            self.error = error
        finally:
            self.watch.over.set()
            self.settled.set()

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> CallToolResult:
        assert self.client
        self.calls += 1
        try:
            with anyio.fail_after(timeout):
                return await self.client.call_tool(name, arguments)
        finally:
            self.calls -= 1

    async def is_sound(self, timeout: float) -> bool:
        if self.client is None or self.watch.over.is_set():
            return False
        if self.is_suspect:
            try:
                # One that is at work on another call may answer only after that.
                with anyio.fail_after(timeout if self.calls else min(timeout, _PROBE_SECONDS)):
                    await self.client.list_tools()
            except (MCPError, TimeoutError, ValueError):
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
        self._timeout = timeout
        self._held: _HeldClient | None = None
        self._lock = asyncio.Lock()
        self._closed = False

    async def describe(self) -> tuple[list[Tool], str]:
        """Its tools, and its instructions."""
        held = await self._connected()
        client = held.client
        assert client
        tools: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        try:
            with anyio.fail_after(self._timeout):
                while True:
                    page = await client.list_tools(cursor=cursors[-1])
                    tools |= {tool.name: tool for tool in page.tools}
                    if page.next_cursor in cursors:  # None, or a list that goes round in a circle
                        return list(tools.values()), client.instructions or ""
                    cursors.append(page.next_cursor)
        except TimeoutError:
            problem = f"did not list its tools within {self._timeout:g} s."
        except (MCPError, ValueError) as error:
            problem = f"could not list its tools: {_reason(error)}"
        await held.close()
        raise ConnectionError(self._report(problem, held))

    async def call(self, name: str, arguments: dict[str, Any], repeatable: bool) -> CallToolResult:
        may_retry = True
        while True:
            held = await self._connected()
            try:
                return await held.call(name, arguments, self._timeout)
            except TimeoutError:
                held.is_suspect = True
                problem = f"did not answer {name} within {self._timeout:g} s."
                doubt = "" if repeatable else _IN_DOUBT
                raise TimeoutError(f"{self._label} {problem} {doubt}".strip()) from None
            except (ConnectionClosedError, SessionNotFoundError) as error:
                held.is_suspect = True
                is_safe = repeatable or _never_arrived(error)
                if not (is_safe and may_retry):
                    if held.watch.over.is_set():
                        await held.close()  # for its last words
                    problem = f"was lost during {name}. {'' if is_safe else _IN_DOUBT}"
                    raise ConnectionError(self._report(problem, held)) from None
                may_retry = False
            except MCPError as error:
                held.is_suspect = True  # some servers answer so when they have lost a session
                said = held.watch.last_words if isinstance(self._target, Endpoint) else ()
                raise RuntimeError(self.scrub(" ".join([error.message, *said]).strip())) from None
            except ValidationError as error:
                raise self.unreadable(name, error) from None

    def unreadable(self, name: str, error: ValueError) -> RuntimeError:
        """Passed on as it is, the error would read as a refusal of the call's arguments."""
        problem = f"answered {name} with a result that can't be read: {_reason(error)}"
        return RuntimeError(self.scrub(f"{self._label} {problem} {_IN_DOUBT}"))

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
            if held and not await held.is_sound(self._timeout):
                await held.close()
                held = None
            if self._closed:
                raise ConnectionError(f"{self._label} was closed. Connect to it again.")
            return held or await self._start()

    async def _start(self) -> _HeldClient:
        held = self._held = _HeldClient(self._target)
        with anyio.move_on_after(self._timeout):
            await held.settled.wait()
        if held.client:
            return held
        await held.close()
        if held.error is None:
            problem = (
                f"did not answer within {self._timeout:g} s. Check that it speaks MCP, or raise "
                "its timeout."
            )
        else:
            verb = "started" if isinstance(self._target, ServerCommand) else "reached"
            problem = f"could not be {verb}: {_reason(held.error)}"
        raise ConnectionError(self._report(problem, held))

    def _report(self, problem: str, held: _HeldClient) -> str:
        lines = [f"{self._label} {problem}".strip(), *held.watch.last_words.copy()]
        return clip(self.scrub("\n  ".join(lines)), 3000).strip()


def _never_arrived(error: MCPError) -> bool:
    unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return unsent or isinstance(error, SessionNotFoundError)


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    return f"{str(error).rstrip('.') or type(error).__name__}."
