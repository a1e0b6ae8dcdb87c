"""`Sandbox`: snippets and tools, with no model."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from legionpy import _prompts, events
from legionpy._base.errors import ConfigError, SandboxError
from legionpy._base.limits import MEGABYTE, Account, Budget, Limits
from legionpy._base.runtime import Runtime, Stop, Stopped, run_async, run_sync
from legionpy._engine.current import running_call
from legionpy._engine.engine import Session, reset_variables, roll_back
from legionpy._engine.hooks import Hook, check_hooks
from legionpy._engine.inputs import check_context, decode_value, encode_inputs
from legionpy._engine.results import Step
from legionpy._engine.settings import Settings
from legionpy._engine.state import Approver, CallersError, Scope
from legionpy._engine.tracing import Tracing
from legionpy._journal.entries import TurnStarted
from legionpy._journal.log import Journal
from legionpy._journal.records import random_id
from legionpy._tools import Crossing, Offering
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch import Launcher
from legionpy_sandbox.wire.protocol import Problem

_NO_BUDGET = Budget()


class Sandbox:
    """A worker process whose variables last from one `run` to the next."""

    isolation: Isolation

    def __init__(
        self,
        tools: Iterable[Any] = (),
        *,
        allow: Iterable[str] = (),
        limits: Limits | None = None,
        hooks: Iterable[Hook] = (),
        approver: Approver | None = None,
        require_jail: bool = False,
        allow_unjailed: Iterable[str] = (),
        launcher: Launcher | None = None,
    ) -> None:
        self._settings = Settings.checked(allow, allow_unjailed, require_jail, launcher, limits)
        self._offering = Offering(tools, self._settings.info())
        self._hooks = check_hooks(hooks)
        self._approver = approver
        self._crossing = Crossing(self._settings.limits.journal_mb * MEGABYTE)
        self._decode = partial(decode_value, crossing=self._crossing, offering=self._offering)
        self._id = random_id()
        self._children: dict[str, Any] = {}
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._running: Stop | None = None
        self._closed = False

        self._journal = Journal(keeps_turns=False)
        self._journal.stage(TurnStarted(self._id, time.time(), "repl"))
        self._crossing.originals.recall = self._journal.sent_records
        reset_variables(self._journal)
        self._session = Session(self._settings)
        self.isolation = self._session.start_worker(self._journal, self._offering)

    def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Step:
        """Runs one snippet. Whatever it does is reported on the step, and never raised."""
        return run_sync(partial(self._run, code, inputs, context))

    async def arun(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Step:
        return await run_async(partial(self._run, code, inputs, context))

    def as_tool(self) -> Callable[[str], str]:
        """This sandbox as one function, `run_python`, whose docstring describes the tools."""

        def run_python(code: str) -> str:
            return self.run(code).observation

        run_python.__qualname__ = "run_python"
        run_python.__doc__ = _prompts.repl_description(self._offering)
        return run_python

    def close(self) -> None:
        """Ends the worker, and a step that another thread is running."""
        self._closed = True
        if running := self._running:
            running.trip(reason="The sandbox was closed.")
        else:
            self._session.discard_worker()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _run(
        self,
        code: str,
        inputs: Mapping[str, Any] | None,
        context: Mapping[str, Any] | None,
        runtime: Runtime,
    ) -> Step:
        if not isinstance(code, str):
            raise ConfigError(f"run takes Python source as a string, not a {type(code).__name__}.")
        check_context(context)
        self._take_turn(runtime.stop)
        try:
            self._running = runtime.stop
            if self._closed:
                raise SandboxError("This sandbox is closed. Create a new one.")
            data, origins = encode_inputs(inputs, self._crossing, self._offering, self._settings)
            if data:
                id, now = self._journal.turn.started.id, time.time()
                self._journal.stage(TurnStarted(id, now, "repl", inputs=data, origins=origins))
            return self._step(code, context, runtime)
        finally:
            self._running = None
            if self._closed:
                self._session.discard_worker()
            self._lock.release()

    def _take_turn(self, stop: Stop) -> None:
        if self._pid != os.getpid():
            self._become_a_copy()
        if self._lock.acquire(blocking=False):
            return
        caller = running_call.get(None)
        if caller and caller.conversation_id == self._id:
            raise SandboxError("A tool can't run code in the sandbox that is calling it.")
        while not self._lock.acquire(timeout=0.1):
            if stop.kind:
                raise SandboxError("Cancelled while waiting for another step to end.")

    def _become_a_copy(self) -> None:
        """After a fork: the same variables, but idempotency keys of its own."""
        self._lock, self._pid = threading.Lock(), os.getpid()
        if step := self._journal.turn.open_step:
            roll_back(self._journal, step, Problem("Cancelled", "The host forked."))
        self._journal.stage(TurnStarted(random_id(), time.time(), "repl"))

    def _step(self, code: str, context: Mapping[str, Any] | None, runtime: Runtime) -> Step:
        scope = Scope(
            journal=self._journal,
            offering=self._offering,
            crossing=self._crossing,
            runtime=runtime,
            tracing=Tracing(self._id, None, content=False),
            account=Account(_NO_BUDGET),
            limits=self._settings.limits,
            hooks=self._hooks,
            approver=self._approver,
            context=context,
            children=self._children,
        )
        try:
            record = self._session.begin(scope, code)
        except Stopped:
            raise SandboxError(runtime.stop.reason) from None
        history = self._journal.history
        try:
            self._session.finish(scope, record)
        except BaseException as error:
            if record.finished is None:
                reason = runtime.stop.reason or "The step was interrupted."
                roll_back(self._journal, record, Problem("Cancelled", reason))
            if isinstance(error, CallersError):
                raise error.error from None
            if not isinstance(error, Stopped):
                raise
        if history and history is not self._journal.history:
            # The variables were lost, and this journal keeps no turns to take the inputs from.
            for item in history.items:
                if isinstance(item, TurnStarted):
                    self._journal.stage(replace(item, id=self._journal.turn.started.id))
        step = Step(record, self._decode)
        scope.tracing.emit(events.StepFinished, step)
        return step
