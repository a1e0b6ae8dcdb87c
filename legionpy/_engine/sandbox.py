"""`Sandbox`: snippets and tools, with no model."""

import contextlib
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self, TypeVar

from legionpy._base.errors import ConfigError, SandboxError, optional
from legionpy._base.limits import Budget, Limits
from legionpy._base.runtime import Runtime, run_async, run_sync
from legionpy._engine.given_files import FileSources, MountSources, listed, read_files
from legionpy._engine.hooks import Hook
from legionpy._engine.inputs import check_context, encode_inputs, untrusted_in
from legionpy._engine.pool import Closer, WorkerPool
from legionpy._engine.results import Step
from legionpy._engine.sessions import CLOSED, Key, Session, Sessions, Ticket
from legionpy._engine.settings import Approver, Settings
from legionpy._prompts import repl_description
from legionpy._tools import Offering
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch import Launcher

Context = Mapping[str, Any] | None
F = TypeVar("F", bound=Callable[..., Any])
_SHARED: Any = ...  # and not None, which is what a key that is missing looks like


class Sandbox:
    """Runs snippets with no model. Variables and files last from one `run` to the next.

    Each `session=` key has variables, files and a worker process of its own.
    """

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
        mounts: MountSources | None = None,
        budget: Budget | None = None,
        max_workers: int = 64,
        idle_seconds: float = 300,
        max_sessions: int = 1000,
        session_seconds: float = 24 * 3600,
    ) -> None:
        optional("budget", budget, Budget)
        settings = self._settings = Settings.of(locals())
        self._offering = Offering(tools, settings.info())
        pool = WorkerPool(max_workers, idle_seconds)
        self._closer = Closer(pool)
        self._sessions = Sessions(settings, pool, max_sessions, session_seconds)
        self._shared = Session(settings)
        engine = self._shared.engine
        journal = engine.conversation.stored.journal
        self.isolation = engine.replica.start_worker(journal, self._offering)

    def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Context = None,
        files: FileSources | None = None,
        session: Key = _SHARED,
    ) -> Step:
        """Runs one snippet. Whatever it does is reported on the step, and never raised."""
        with self._using(session) as ticket:
            return run_sync(partial(self._run, ticket, code, inputs, context, files))

    async def arun(
        self,
        code: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Context = None,
        files: FileSources | None = None,
        session: Key = _SHARED,
    ) -> Step:
        """As `run`. Cancelling it rolls the step back."""
        with self._using(session) as ticket:
            return await run_async(partial(self._run, ticket, code, inputs, context, files))

    @property
    def description(self) -> str:
        """What a model needs to know to write snippets, for a tool of yours that calls `run`."""
        return self._description(files_reach_user=True)

    def as_tool(
        self,
        *,
        session: Key | Callable[[], Key] = _SHARED,
        context: Context | Callable[[], Context] = None,
        on_step: Callable[[Step], object] | None = None,
    ) -> Callable[[str], str]:
        """This sandbox as one function, `run_python`, whose docstring describes the tools.

        `session` and `context` may be functions, which are asked at each call. `on_step` is given
        each step, with its figures and files.
        """
        if any(map(inspect.iscoroutinefunction, (session, context, on_step))):
            raise ConfigError("as_tool can't wait for an async function. Use as_async_tool.")

        def run_python(code: str) -> str:
            step = self.run(code, session=_value_of(session), context=_value_of(context))
            if on_step:
                on_step(step)
            return step.observation

        return self._described(run_python, on_step)

    def as_async_tool(
        self,
        *,
        session: Key | Callable[[], Any] = _SHARED,
        context: Context | Callable[[], Any] = None,
        on_step: Callable[[Step], object] | None = None,
    ) -> Callable[[str], Coroutine[Any, Any, str]]:
        """As `as_tool`, but `run_python` is async, and so may be each function that is given."""

        async def run_python(code: str) -> str:
            key, values = await _awaited(_value_of(session)), await _awaited(_value_of(context))
            step = await self.arun(code, session=key, context=values)
            if on_step:
                await _awaited(on_step(step))
            return step.observation

        return self._described(run_python, on_step)

    def end_session(self, session: Key) -> None:
        """Drops its variables and files, and stops a step that it is running."""
        self._sessions.end(session)

    def close(self) -> None:
        """Ends every worker, and the steps that other threads are running."""
        self._shared.close("The sandbox was closed.", CLOSED)
        self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _described(self, function: F, on_step: object) -> F:
        if on_step is not None and not callable(on_step):
            raise ConfigError(f"on_step= takes a function, not {on_step!r}.")
        function.__qualname__ = "run_python"
        function.__doc__ = self._description(files_reach_user=on_step is not None)
        return function

    def _description(self, *, files_reach_user: bool) -> str:
        folder = self._settings.folder._replace(reaches_user=files_reach_user)
        return repl_description(self._offering, folder)

    @contextlib.contextmanager
    def _using(self, key: Key) -> Iterator[Ticket]:
        if key is not _SHARED:
            with self._sessions.using(key) as ticket:
                yield ticket
            return
        ticket = self._shared.join()
        try:
            yield ticket
        finally:
            self._shared.leave(ticket)

    async def _run(
        self,
        ticket: Ticket,
        code: str,
        inputs: Mapping[str, Any] | None,
        context: Context,
        files: FileSources | None,
        runtime: Runtime,
    ) -> Step:
        if not isinstance(code, str):
            raise ConfigError(f"run takes Python source as a string, not a {type(code).__name__}.")
        check_context(context)
        offering, settings = self._offering, self._settings
        await ticket.session.wait_for_turn(ticket, runtime)
        with ticket.session.running(ticket, runtime.stop) as engine:
            conversation = engine.conversation
            present = conversation.stored.journal.files
            sources = () if files is None else listed(files)
            read = read_files(sources, present, settings.limits, settings.mounts) if sources else ()
            given = encode_inputs(inputs, conversation.crossing, offering, settings)
            marked = untrusted_in(inputs, sources) if inputs or sources else ()
            step = await engine.run_snippet(
                code, offering, context, runtime, settings.budget, given, read, marked
            )
            if step is None:
                raise SandboxError(runtime.stop.reason)
            ticket.session.add_news(step, runtime.stop)
            return Step(step, engine.decoder(offering))


def _value_of(given: Any) -> Any:
    return given() if callable(given) else given


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
