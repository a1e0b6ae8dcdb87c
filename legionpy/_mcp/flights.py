"""The calls that a server is working on, and which of them each of its questions belongs to.

Before protocol 2026-07-28 a server asks in the middle of a call, by a request of its own. Since
then it ends the request with its questions, and the client makes another with the answers.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import mcp_types as types
from mcp.client import MCPMessage, SendNext
from msgspec import Struct

_UNCLEAR = (
    "The question can't be put to a person, since the server doesn't say which of the calls that "
    "are running it belongs to. Make such calls one at a time."
)
_sender = contextvars.ContextVar["Flight"]("legionpy_mcp_flight")


class Questions(Struct):
    """What a call wants from a person before it goes on."""

    forms: dict[str, dict[str, Any]]  # by the server's key, each elicitation's parameters
    is_live: bool = False  # the call is still running, and waits for the answer
    state: str | None = None  # the server's, to be sent back


class InputRequired(Exception):
    def __init__(self, reply: dict[str, Any]) -> None:
        self.result = types.InputRequiredResult.model_validate(reply)


async def stop_for_input(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """The SDK would wait for the answers, but a turn that pauses has to store the questions."""
    reply = await call_next(message)
    if reply.get("resultType") == "input_required":
        raise InputRequired(reply)
    return reply


def form_of(params: types.ElicitRequestParams) -> dict[str, Any]:
    return params.model_dump(mode="json", by_alias=True, exclude_none=True)


class Flight:
    """One request to call a tool."""

    def __init__(self, send: Callable[[], Awaitable[types.CallToolResult]]) -> None:
        async def fly() -> types.CallToolResult:
            _sender.set(self)
            return await send()

        self._news = asyncio.Event()
        self._asking = asyncio.Lock()
        self._form: dict[str, Any] | None = None
        self._answer: asyncio.Future[types.ElicitResult] | None = None
        self._told: asyncio.Future[types.ElicitResult] | None = None  # the last that `next` gave
        self.task = asyncio.create_task(fly())
        self.task.add_done_callback(self._landed)

    @property
    def is_asking(self) -> bool:
        return self._asking.locked()

    async def next(self, timeout: float) -> types.CallToolResult | Questions:
        """Its result or its next question. The time that a person takes isn't counted."""
        try:
            with anyio.fail_after(timeout):
                while not (self.task.done() or self._form):
                    self._news.clear()
                    await self._news.wait()
        except BaseException:
            self.task.cancel()
            raise
        form, self._form = self._form, None
        self._told = self._answer
        return Questions({"": form}, is_live=True) if form else self.task.result()

    def answer(self, result: types.ElicitResult) -> bool:
        """False if the server no longer waits for it."""
        if self._told is None or self._told.done() or self.task.done():
            return False
        self._told.set_result(result)
        return True

    async def ask(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        async with self._asking:
            self._form, self._answer = form_of(params), asyncio.get_running_loop().create_future()
            self._news.set()
            try:
                return await self._answer
            finally:
                self._form = None

    def _landed(self, task: asyncio.Task[types.CallToolResult]) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio would log it, where nobody comes back for the result
        if self._answer and not self._answer.done():
            self._answer.set_result(types.ElicitResult(action="cancel"))
        self._news.set()


class Flights:
    """Of one connection."""

    def __init__(self) -> None:
        self.running: set[Flight] = set()
        self._unplaced = 0  # questions whose call isn't known yet

    def start(self, send: Callable[[], Awaitable[types.CallToolResult]]) -> Flight:
        self.running.add(flight := Flight(send))
        flight.task.add_done_callback(lambda _: self.running.discard(flight))
        return flight

    async def on_question(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        flight = _sender.get(None) or await self._asker()
        if flight is None or flight.task.done():
            return types.ErrorData(code=types.INVALID_REQUEST, message=_UNCLEAR)
        return await flight.ask(params)

    async def _asker(self) -> Flight | None:
        """Only streamable HTTP tells. Elsewhere it is the call that is left when the others end.

        A guess could put one user's question to another, or beside the wrong arguments.
        """
        possible = [each for each in self.running if not each.is_asking] or [*self.running]
        self._unplaced += 1
        try:
            while not any(each.task.cancelled() for each in possible):
                left = [each for each in possible if not each.task.done()]
                if len(left) <= max(self._unplaced, 1):
                    return left[0] if len(left) == 1 else None
                await anyio.sleep(0.02)
            return None
        finally:
            self._unplaced -= 1
