"""`Sandbox`: snippets and tools, with no model."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

from legionpy._base.errors import ConfigError, SandboxError
from legionpy._base.limits import Budget, Limits
from legionpy._base.runtime import Runtime, Stop, run_async, run_sync
from legionpy._engine.current import running_call
from legionpy._engine.endings import reset_variables
from legionpy._engine.engine import Engine
from legionpy._engine.given_files import FileSources, listed, read_files
from legionpy._engine.hooks import Hook
from legionpy._engine.inputs import check_context, encode_inputs
from legionpy._engine.results import Step
from legionpy._engine.settings import Approver, Settings
from legionpy._journal.records import random_id
from legionpy._journal.stored import StoredJournal
from legionpy._prompts import repl_description
from legionpy._tools import Offering
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch import Launcher
from legionpy_sandbox.per_process import PerProcess

_NO_BUDGET = Budget()


class Sandbox:
    """A worker process whose variables and files last from one `run` to the next."""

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
        mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> None:
        settings = Settings.of(locals())
        stored = StoredJournal(random_id())
        self._offering = Offering(tools, settings.info())
        self._engine = Engine(stored, settings)
        self._decode = self._engine.decoder(self._offering)
        self._lock = PerProcess(threading.Lock)
        self._running: Stop | None = None
        self._closed = False
        reset_variables(stored.journal)
        self.isolation = self._engine.replica.start_worker(stored.journal, self._offering)

    def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        files: FileSources | None = None,
    ) -> Step:
        """Runs one snippet. Whatever it does is reported on the step, and never raised."""
        return run_sync(partial(self._run, code, inputs, context, files))

    async def arun(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        files: FileSources | None = None,
    ) -> Step:
        return await run_async(partial(self._run, code, inputs, context, files))

    def as_tool(self) -> Callable[[str], str]:
        """This sandbox as one function, `run_python`, whose docstring describes the tools."""

        def run_python(code: str) -> str:
            return self.run(code).observation

        run_python.__qualname__ = "run_python"
        folder = self._engine.conversation.settings.folder._replace(reaches_user=False)
        run_python.__doc__ = repl_description(self._offering, folder)
        return run_python

    def close(self) -> None:
        """Ends the worker, and a step that another thread is running."""
        self._closed = True
        if running := self._running:
            running.trip(reason="The sandbox was closed.")
        else:
            self._engine.replica.discard_worker()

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
        files: FileSources | None,
        runtime: Runtime,
    ) -> Step:
        if not isinstance(code, str):
            raise ConfigError(f"run takes Python source as a string, not a {type(code).__name__}.")
        check_context(context)
        engine, offering, lock = self._engine, self._offering, self._lock.get()
        if not lock.acquire(blocking=False):
            self._wait_for(lock, runtime.stop)
        try:
            self._running = runtime.stop
            if self._closed:
                raise SandboxError("This sandbox is closed. Create a new one.")
            conversation = engine.conversation
            settings, present = conversation.settings, conversation.stored.journal.files
            read = (
                ()
                if files is None
                else read_files(listed(files), present, settings.limits, settings.mounts)
            )
            given = encode_inputs(inputs, conversation.crossing, offering, settings)
            step = engine.run_snippet(code, offering, context, runtime, _NO_BUDGET, given, read)
        finally:
            self._running = None
            if self._closed:
                engine.replica.discard_worker()
            lock.release()
        if step is None:
            raise SandboxError(runtime.stop.reason)
        return Step(step, self._decode)

    def _wait_for(self, lock: threading.Lock, stop: Stop) -> None:
        caller = running_call.get(None)
        if caller and caller.turn.conversation is self._engine.conversation:
            raise SandboxError("A tool can't run code in the sandbox that is calling it.")
        while not lock.acquire(timeout=0.1):
            if stop.kind:
                raise SandboxError("Cancelled while waiting for another step to end.")
