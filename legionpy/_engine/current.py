"""`current_call()`: what a tool, a hook or an approval rule may know of the call that it serves."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar, overload

from legionpy._base.errors import ConfigError, LegionError, value_in_context
from legionpy._base.runtime import run_context
from legionpy._base.text import storable
from legionpy._engine.approvals import decide
from legionpy._engine.given_files import FileSources
from legionpy._engine.guard import checks as guard
from legionpy._engine.hooks import overriding, run_hooks
from legionpy._engine.state import CallersError, RunningCall, RunningTurn, Waiting
from legionpy._engine.tool_requests import complete_for_tool
from legionpy._journal.entries import Hold
from legionpy._journal.records import CallRecord, hold_id
from legionpy._models.protocol import Model, Reply, Request
from legionpy._store.protocol import Store

T = TypeVar("T")


class Subagent(Protocol):
    """An `Agent`, as far as the engine knows one."""

    def __legionpy_delegate__(
        self,
        call: RunningCall,
        task: str,
        inputs: Mapping[str, Any] | None,
        conversation: str | None,
        files: FileSources | None,
    ) -> Any: ...


class _Check(RunningCall):
    """While a hook, an approval rule or an approver runs. It may be about no call."""

    is_tool = False

    def __init__(self, turn: RunningTurn, record: CallRecord | None) -> None:
        self.turn = turn
        if record:
            self.record = record


class CurrentCall:
    """Who a call is for, and the ways in which its tool can reach a person or another agent."""

    def __init__(self, call: RunningCall) -> None:
        self._call = call

    @property
    def identity(self) -> str | None:
        """Whose conversation it is."""
        return self._call.turn.conversation.stored.identity

    @property
    def conversation_id(self) -> str:
        """Under a sub-agent, it is that of the sub-agent's own conversation."""
        return self._call.turn.conversation.stored.id

    @property
    def store(self) -> Store | None:
        """The conversation's, in which a tool can keep a `legionpy.stores.Storage`."""
        return self._call.turn.conversation.stored.store

    @property
    def idempotency_key(self) -> str:
        """A UUID for this call, the same when it is repeated after a crash."""
        if not hasattr(self._call, "record"):
            raise ConfigError("Only a tool call has an idempotency_key, and this hook sees none.")
        return self._call.record.key

    @property
    def touched_untrusted(self) -> bool:
        """Whether this conversation, or one that it works for, has touched anything untrusted."""
        return guard.is_touched(self._call.turn)

    def mark_untrusted(self, source: str) -> None:
        """Says that strangers wrote this call's result. A person is shown `source` as its name."""
        if not isinstance(source, str) or not source.strip():
            raise ConfigError('mark_untrusted takes a name for the source, such as "a web page".')
        self._check_not_given_up()
        guard.mark_untrusted(self._call, source)

    @overload
    def context(self, name: str, kind: type[T]) -> T: ...
    @overload
    def context(self, name: str) -> Any: ...
    def context(self, name: str, kind: type[Any] = object) -> Any:
        """One value of the run's `context=`, checked to be an instance of `kind`."""
        return value_in_context(self._call.turn.context or {}, name, kind)

    def ask(self, question: str) -> str:
        """Asks a person. The turn may pause, and the tool then starts again from its top."""
        self._check_use("ask")
        self._call.questions += 1
        made = self._call.record.made
        hold = Hold(
            hold_id(self.idempotency_key, self._call.questions, question),
            "question",
            made.name,
            made.arguments,
            storable(question),
            self.conversation_id,
        )
        decision = decide(self._call.turn, hold)
        if decision is None:
            raise Waiting((hold,))
        if not decision.approved:
            raise PermissionError(f"The question was not answered. {decision.text}".strip())
        return decision.text

    def delegate(
        self,
        agent: Subagent,
        task: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        conversation: str | None = None,
        files: FileSources | None = None,
    ) -> Any:
        """Runs a sub-agent and returns its output. Calls that name one `conversation` continue it.

        It blocks, so call it from a sync tool. After a pause or a crash the tool starts again
        from its top, and this re-enters the same sub-agent. The files that it makes land in the
        caller's working folder.
        """
        self._check_use("delegate")
        self._call.delegations += 1
        return agent.__legionpy_delegate__(self._call, task, inputs, conversation, files)

    def complete(self, model: Model, request: Request) -> Reply:
        """Sends one request to a model, counted in the run's usage, budget and rate limit.

        It blocks, so call it from a sync tool. A reply is recorded, and isn't paid for again when
        the tool is entered again. Check its `finish`, which is "length" if it was cut off.
        """
        self._check_use("complete", may_pause=False)
        vet = partial(refusal_of, self._call.turn, "before_request")
        return complete_for_tool(self._call, model, request, vet)

    def _check_not_given_up(self) -> None:
        """The journal has then moved on, and an entry would land in another step."""
        if self._call.is_tool and self._call.record.finished:
            self._call.turn.runtime.stop.check()

    def _check_use(self, method: str, *, may_pause: bool = True) -> None:
        import asyncio  # here, to keep `import legionpy` light

        if isinstance(self._call, _Check):
            raise ConfigError(
                f"current_call().{method} is for tools. To have a person decide about a call, "
                "raise legionpy.NeedsApproval in before_call."
            )
        self._check_not_given_up()
        made = self._call.record.made
        with contextlib.suppress(RuntimeError):  # no loop runs on this thread
            if asyncio.get_running_loop() is self._call.turn.runtime.loop:
                raise CallersError(
                    ConfigError(
                        f"{made.name} is async, and current_call().{method} would block its event "
                        f"loop. Use: await asyncio.to_thread(current_call().{method}, ...)"
                    )
                )
        if may_pause and not (made.idempotent or made.read_only):
            raise CallersError(
                ConfigError(
                    f"{made.name} uses current_call().{method}, so it may be entered again after "
                    "a pause. Make it safe to repeat, and mark it idempotent or read_only."
                )
            )


running_call = contextvars.ContextVar[RunningCall | None]("legionpy_call", default=None)


@contextlib.contextmanager
def checking(turn: RunningTurn, record: CallRecord | None = None) -> Iterator[None]:
    """Around the user's checks, which would otherwise see no call, or that of a parent's tool."""
    call_token = running_call.set(_Check(turn, record))
    context_token = run_context.set(turn.context)
    try:
        yield
    finally:
        run_context.reset(context_token)
        running_call.reset(call_token)


def refusal_of(turn: RunningTurn, name: str, subject: object) -> str | None:
    """Runs the hooks on something that is no call."""
    if not (hooks := overriding(turn.conversation.settings.hooks, name)):
        return None
    with checking(turn):
        return run_hooks(hooks, name, subject, turn.runtime)


def this_call() -> RunningCall:
    if (call := running_call.get()) is None:
        raise LegionError(
            "current_call() works only inside a tool, a hook or an approval rule that an Agent or "
            "a Sandbox is calling. In a thread of your own, use contextvars.copy_context().run."
        )
    return call


def current_call() -> CurrentCall:
    """The call that the running tool, hook or approval rule serves."""
    return CurrentCall(this_call())
