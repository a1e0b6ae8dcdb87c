"""One reply of the model, whose tool calls the caller runs, or doesn't."""

import copy
import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

from legionpy._agent.replies.markdown import read_reply
from legionpy._base.data import View
from legionpy._base.errors import NotFoundError, ToolError
from legionpy._base.json import jsonable
from legionpy._base.runtime import Runtime, run_async, run_sync
from legionpy._base.text import clip
from legionpy._base.threads import aside
from legionpy._engine.engine import Engine
from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import CallFinished
from legionpy._journal.records import StepRecord
from legionpy._models.protocol import Message, Usage
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_result
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Call

UNREADABLE = "(unreadable)"  # the arguments of a call that stands for a reply's `broken_call`


class RequestedCall(View):
    """A call that the model asked for. `arguments` is empty if they weren't a JSON object."""

    _is_copy = False

    def __init__(self, engine: Engine, turn: RunningTurn, step: StepRecord, index: int) -> None:
        assert step.replied
        self._engine, self._turn, self._step, self._index = engine, turn, step, index
        self._request = request = step.replied.reply.tool_requests[index]
        self._lock = threading.Lock()
        self.id = request.id
        self.arguments = _parsed(request.arguments)
        operation = turn.offering.json_operations.get(request.name)
        self.name = operation.name if operation else request.name

    def call(self) -> Any:
        """Runs it through the gate, once: a second call gives the first's outcome.

        Raises `ToolError` if it is refused or its tool raises.
        """
        return run_sync(self._call)

    async def acall(self) -> Any:
        """As `call`, for async code."""
        return await run_async(self._call)

    def to_dict(self) -> dict[str, Any]:
        """Its `id`, `name` and `arguments`, as data that strict JSON can hold."""
        return {name: jsonable(getattr(self, name)) for name in ("id", "name", "arguments")}

    def __getstate__(self) -> dict[str, Any]:
        """Without the turn, which holds the context and the tools."""
        kept = ("id", "name", "arguments", "_request")
        return {name: getattr(self, name) for name in kept} | {"_is_copy": True}

    async def _call(self, runtime: Runtime) -> Any:
        if self._is_copy:
            raise ToolError(f"{self.name} was not run: this is a copy. Call the original's.")
        step, index, request = self._step, self._index, self._request
        with aside, self._lock:
            if request.arguments == UNREADABLE:
                raise ToolError(f"{self.name} was not run: the model's call could not be read.")
            if not (_outcome(step, index) or step.is_open):
                raise ToolError(f"{self.name} was not run, and its step is over.")
            call = Call(request.name, wire.encode(request.arguments))
            await self._engine.run_call(self._turn, step, index, call, runtime)
        if (outcome := _outcome(step, index)) is None:
            raise ToolError(f"{self.name} was cancelled.")
        if outcome.failure:
            raise ToolError(f"{self.name}: {outcome.failure.name}: {outcome.failure.message}")
        return self._engine.decoder(self._turn.offering)(outcome.value)

    def __repr__(self) -> str:
        return f"<RequestedCall {self.name} {clip(self._request.arguments, 200)}>"


class RequestedCalls:
    """In the model's order. Index by position, or by name for the first call of that tool."""

    def __init__(self, calls: list[RequestedCall], names: list[set[str]]) -> None:
        self._calls = calls
        self._names = names  # all that each call's function goes by

    def all(self, name: str) -> list[RequestedCall]:
        """Every call of this tool."""
        return [call for at, call in enumerate(self._calls) if name in self._names[at]]

    def get(self, name: str) -> RequestedCall | None:
        """The first call of this tool, or None."""
        return next(iter(self.all(name)), None)

    @overload
    def __getitem__(self, key: int | str) -> RequestedCall: ...
    @overload
    def __getitem__(self, key: slice) -> list[RequestedCall]: ...
    def __getitem__(self, key: int | str | slice) -> RequestedCall | list[RequestedCall]:
        if not isinstance(key, str):
            return self._calls[key]
        if call := self.get(key):
            return call
        called = ", ".join(dict.fromkeys(call.name for call in self._calls)) or "no tool"
        raise NotFoundError(f"The model did not call {key!r}. It called {called}.")

    def __contains__(self, name: object) -> bool:
        return name in self._calls or (isinstance(name, str) and bool(self.all(name)))

    def __iter__(self) -> Iterator[RequestedCall]:
        return iter(self._calls)

    def __len__(self) -> int:
        return len(self._calls)

    def __repr__(self) -> str:
        return repr(self._calls)


class Response(View):
    """What `Agent.respond` returns, and `on_max_steps` receives."""

    _copied_messages: list[Message] | None = None

    def __init__(
        self, engine: Engine, turn: RunningTurn, step: StepRecord, history: Sequence[Message] = ()
    ) -> None:
        assert step.replied
        self._reply = reply = step.replied.reply
        self._history = history
        self._step = step
        self._limit = turn.conversation.settings.limits.output_chars
        kept = step.replied.kept
        self._said = reply.text if kept is None or step.code else kept
        self.text = read_reply(self._said).text
        self.reasoning = reply.reasoning
        self.usage = reply.usage or Usage()
        calls, names = [], []
        for index, request in enumerate(reply.tool_requests):
            calls.append(RequestedCall(engine, turn, step, index))
            found = turn.offering.json_operations.get(request.name)
            names.append({request.name, found.name, found.short_name} if found else {request.name})
        self.tool_calls = RequestedCalls(calls, names)

    @property
    def messages(self) -> list[Message]:
        """The exchange so far, with the results of the calls you ran. Pass it to `respond`."""
        if self._copied_messages is not None:
            return list(self._copied_messages)
        reply = self._reply
        messages = [
            *self._history,
            Message("assistant", self._said, (), reply.tool_requests, reply.native),
        ]
        for index, call in enumerate(reply.tool_requests):
            outcome = _outcome(self._step, index)
            text = describe_result(outcome, self._limit)
            if call.arguments == UNREADABLE:
                text = notice("call_unreadable")
            failed = outcome is None or outcome.failure is not None
            messages.append(Message("tool", text, request_id=call.id, is_error=failed))
        return messages

    def to_dict(self) -> dict[str, Any]:
        """Its `text`, `reasoning`, `usage` and `tool_calls`, as data that strict JSON can hold."""
        members = {name: jsonable(getattr(self, name)) for name in ("text", "reasoning", "usage")}
        return members | {"tool_calls": [call.to_dict() for call in self.tool_calls]}

    def __getstate__(self) -> dict[str, Any]:
        kept = ("text", "reasoning", "usage", "tool_calls")
        return {name: getattr(self, name) for name in kept} | {"_copied_messages": self.messages}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<Response text={clip(self.text, 80)!r} tool_calls={self.tool_calls!r}>"


def _outcome(step: StepRecord, index: int) -> CallFinished | None:
    return step.calls[index].finished if index in step.calls else None


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
