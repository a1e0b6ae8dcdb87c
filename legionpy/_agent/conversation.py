"""`Conversation`: the sync, async and streaming faces of its turns."""

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from functools import partial
from typing import Any, Generic, Self, Unpack, overload

from typing_extensions import TypeForm

from legionpy._agent.decisions import Decision
from legionpy._agent.registry import Registry
from legionpy._agent.request import ResumeOptions, TurnOptions, new_turn, resumption
from legionpy._agent.turns import Turns
from legionpy._base.runtime import Work, run_async, run_sync, stream_async, stream_sync
from legionpy._engine.events import Streamed
from legionpy._engine.results import Output, Own, Result
from legionpy._journal.views import Pending

_Work = Work[Result]
_Events = Generator[Streamed[Output], None, None]
_AsyncEvents = AsyncGenerator[Streamed[Output], None]


class Conversation(Generic[Output]):
    """Turns that share messages and variables. Get one from `Agent.conversation`."""

    def __init__(self, registry: Registry, turns: Turns) -> None:
        self._registry = registry
        self._turns = turns

    @property
    def id(self) -> str:
        """What `Agent.conversation` opens it by, and a store lists it under."""
        return self._turns.stored.id

    @property
    def identity(self) -> str | None:
        """Whose it is. No other identity can open it."""
        return self._turns.stored.identity

    @property
    def pending(self) -> list[Pending]:
        """The calls that wait for a person."""
        return self._turns.pending()

    def results(self) -> list[Result[Output]]:
        """Every turn so far, oldest first."""
        return self._turns.results()

    @overload
    def send(
        self,
        task: str,
        *,
        key: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Output]: ...
    @overload
    def send(
        self,
        task: str,
        *,
        key: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> Result[Own]: ...
    def send(
        self,
        task: str,
        *,
        key: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Any]:
        """Runs one turn, with the options of `Agent.run`.

        A message sent again under the same `key` runs once.
        """
        return run_sync(self._sending(task, key, output, options))

    @overload
    async def asend(
        self,
        task: str,
        *,
        key: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Output]: ...
    @overload
    async def asend(
        self,
        task: str,
        *,
        key: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> Result[Own]: ...
    async def asend(
        self,
        task: str,
        *,
        key: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Any]:
        """As `send`, for async code. Cancelling it cancels the turn."""
        return await run_async(self._sending(task, key, output, options))

    @overload
    def stream(
        self,
        task: str,
        *,
        key: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> _Events[Output]: ...
    @overload
    def stream(
        self,
        task: str,
        *,
        key: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> _Events[Own]: ...
    def stream(
        self,
        task: str,
        *,
        key: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> _Events[Any]:
        """As `send`, but yields events. Closing the stream early cancels the turn."""
        return stream_sync(self._sending(task, key, output, options))

    @overload
    def astream(
        self,
        task: str,
        *,
        key: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> _AsyncEvents[Output]: ...
    @overload
    def astream(
        self,
        task: str,
        *,
        key: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> _AsyncEvents[Own]: ...
    def astream(
        self,
        task: str,
        *,
        key: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> _AsyncEvents[Any]:
        """As `stream`, for `async for`."""
        return stream_async(self._sending(task, key, output, options))

    def resume(
        self, *, take_over: bool = False, **options: Unpack[ResumeOptions]
    ) -> Result[Output]:
        """Continues a turn that failed or lost its process, or reports one that has ended.

        `take_over` does so even while another process holds it, which can then write no more.
        """
        return run_sync(self._resuming(None, options, take_over))

    async def aresume(
        self, *, take_over: bool = False, **options: Unpack[ResumeOptions]
    ) -> Result[Output]:
        """As `resume`, for async code."""
        return await run_async(self._resuming(None, options, take_over))

    def stream_resume(
        self, *, take_over: bool = False, **options: Unpack[ResumeOptions]
    ) -> _Events[Output]:
        """As `resume`, but yields events."""
        return stream_sync(self._resuming(None, options, take_over))

    def astream_resume(
        self, *, take_over: bool = False, **options: Unpack[ResumeOptions]
    ) -> _AsyncEvents[Output]:
        """As `stream_resume`, for `async for`."""
        return stream_async(self._resuming(None, options, take_over))

    def approve(
        self,
        id: str | Iterable[str],
        *,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """Lets pending calls run, once, and continues the turn. It approves all of them or none.

        `arguments` changes some of the call's. `rest` also approves the step's further calls of
        that function. `by` says who decided.
        """
        decision = Decision.of("approve", id, arguments=arguments, rest=rest, by=by)
        return run_sync(self._resuming(decision, options))

    async def aapprove(
        self,
        id: str | Iterable[str],
        *,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """As `approve`, for async code."""
        decision = Decision.of("approve", id, arguments=arguments, rest=rest, by=by)
        return await run_async(self._resuming(decision, options))

    def stream_approve(
        self,
        id: str | Iterable[str],
        *,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> _Events[Output]:
        """As `approve`, but yields events. Nothing is decided until the first is asked for."""
        decision = Decision.of("approve", id, arguments=arguments, rest=rest, by=by)
        return stream_sync(self._resuming(decision, options))

    def astream_approve(
        self,
        id: str | Iterable[str],
        *,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> _AsyncEvents[Output]:
        """As `stream_approve`, for `async for`."""
        decision = Decision.of("approve", id, arguments=arguments, rest=rest, by=by)
        return stream_async(self._resuming(decision, options))

    def deny(
        self,
        id: str | Iterable[str],
        reason: str = "",
        *,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """Makes pending calls raise `PermissionError` with this reason, and continues."""
        return run_sync(self._resuming(Decision.of("deny", id, reason, by=by), options))

    async def adeny(
        self,
        id: str | Iterable[str],
        reason: str = "",
        *,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """As `deny`, for async code."""
        return await run_async(self._resuming(Decision.of("deny", id, reason, by=by), options))

    def stream_deny(
        self,
        id: str | Iterable[str],
        reason: str = "",
        *,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> _Events[Output]:
        """As `deny`, but yields events. Nothing is decided until the first is asked for."""
        return stream_sync(self._resuming(Decision.of("deny", id, reason, by=by), options))

    def astream_deny(
        self,
        id: str | Iterable[str],
        reason: str = "",
        *,
        by: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> _AsyncEvents[Output]:
        """As `stream_deny`, for `async for`."""
        return stream_async(self._resuming(Decision.of("deny", id, reason, by=by), options))

    def answer(
        self, id: str, text: str, *, by: str | None = None, **options: Unpack[ResumeOptions]
    ) -> Result[Output]:
        """Answers a pending question, and continues."""
        return run_sync(self._resuming(Decision.of("answer", id, text, by=by), options))

    async def aanswer(
        self, id: str, text: str, *, by: str | None = None, **options: Unpack[ResumeOptions]
    ) -> Result[Output]:
        """As `answer`, for async code."""
        return await run_async(self._resuming(Decision.of("answer", id, text, by=by), options))

    def stream_answer(
        self, id: str, text: str, *, by: str | None = None, **options: Unpack[ResumeOptions]
    ) -> _Events[Output]:
        """As `answer`, but yields events. Nothing is decided until the first is asked for."""
        return stream_sync(self._resuming(Decision.of("answer", id, text, by=by), options))

    def astream_answer(
        self, id: str, text: str, *, by: str | None = None, **options: Unpack[ResumeOptions]
    ) -> _AsyncEvents[Output]:
        """As `stream_answer`, for `async for`."""
        return stream_async(self._resuming(Decision.of("answer", id, text, by=by), options))

    def fork(self, turns: int | None = None, *, id: str | None = None) -> "Conversation[Output]":
        """A new conversation, as this one stood after that many turns, or stands now.

        It has the messages, variables and files, and no tool is called to make it. If its next
        turn makes a call that a left-out turn had made, that effect is not repeated unasked.
        """
        return Conversation(self._registry, self._registry.fork(self._turns, turns, id))

    def cancel(self) -> None:
        """From any thread: stops the running turn, or ends one that is paused or was abandoned."""
        self._turns.cancel()

    def close(self) -> None:
        """Ends its worker. Without a store, the agent also forgets it."""
        self._registry.forget(self._turns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Conversation {self.id!r}>"

    def _sending(
        self, task: str, key: str | None, output: Any, options: Mapping[str, Any]
    ) -> _Work:
        self._registry.check_open()
        return partial(self._turns.start, new_turn(task, {**options, "output": output}, key))

    def _resuming(
        self, decision: Decision | None, options: Mapping[str, Any], take_over: bool = False
    ) -> _Work:
        self._registry.check_open()
        if take_over:
            self._turns = self._registry.for_take_over(self._turns)
        resume = self._turns.resume
        return partial(resume, resumption(options), decision=decision, take_over=take_over)
