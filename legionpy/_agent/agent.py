"""`Agent`: its settings, and the ways to give it a task."""

import dataclasses
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self, Unpack

from legionpy import _models
from legionpy._agent import single
from legionpy._agent.conversation import Conversation
from legionpy._agent.output import Output
from legionpy._agent.request import TurnOptions, new_turn
from legionpy._agent.response import Response
from legionpy._agent.setup import Setup, check_examples, optional
from legionpy._agent.turns import Driver
from legionpy._base.errors import ConfigError, other_identity
from legionpy._base.limits import Budget, Limits
from legionpy._base.runtime import Runtime, run_async, run_sync, stream_async, stream_sync
from legionpy._engine.hooks import Hook, check_hooks
from legionpy._engine.parked import Parked
from legionpy._engine.pool import WorkerPool
from legionpy._engine.results import Result
from legionpy._engine.settings import Settings
from legionpy._engine.state import Approver
from legionpy._journal.records import random_id
from legionpy._journal.stored import Custody
from legionpy._models.protocol import Message, Model
from legionpy._store import open_store
from legionpy._store.protocol import RateLimit, Store
from legionpy._tools import ToolSet
from legionpy.events import Event
from legionpy_sandbox.launch import Launcher


class Agent:
    """A model with tools. One agent serves any number of runs and conversations at once."""

    def __init__(
        self,
        model: str | Model | None = None,
        name: str = "agent",
        tools: Iterable[Any] = (),
        instructions: str = "",
        output: Any = None,
        *,
        mode: Literal["code", "tools"] = "code",
        tool_docs: Literal["inline", "on_demand"] = "inline",
        allow: Iterable[str] = (),
        allow_unjailed: Iterable[str] = (),
        require_jail: bool = False,
        launcher: Launcher | None = None,
        limits: Limits | None = None,
        max_steps: int = 10,
        max_failures: int = 3,
        on_max_steps: Callable[[Response], Any] | None = None,
        system_prompt: str | None = None,
        examples: Iterable[tuple[str, str]] = (),
        variables: Literal["conversation", "turn", "step"] = "conversation",
        show_images: bool = False,
        context_window: int | None = None,
        budget: Budget | None = None,
        rate_limit: RateLimit | None = None,
        hooks: Iterable[Hook] = (),
        approver: Approver | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        context_for: Callable[[str], Any] | None = None,
        max_workers: int = 64,
        idle_seconds: float = 300,
        trace_content: bool = False,
    ) -> None:
        if rate_limit is not None and store is None:
            raise ConfigError('rate_limit= keeps its counts in a store. Pass store="runs.db".')
        self._setup = Setup(
            name=name,
            given_model=None if model is None else _models.resolve(model),
            tools=tools if isinstance(tools, ToolSet) else ToolSet(tools),
            instructions=optional("instructions", instructions, str) or "",
            output=Output(output),
            mode=mode,
            tool_docs=tool_docs,
            sandbox=Settings.checked(allow, allow_unjailed, require_jail, launcher, limits),
            max_steps=max_steps,
            max_failures=max_failures,
            on_max_steps=on_max_steps,
            base_prompt=optional("system_prompt", system_prompt, str),
            examples=check_examples(examples),
            variables=variables,
            show_images=show_images,
            context_window=context_window,
            budget=optional("budget", budget, Budget) or Budget(),
            rate_limit=optional("rate_limit", rate_limit, RateLimit),
            hooks=check_hooks(hooks),
            approver=approver,
            context_for=context_for,
            pool=WorkerPool(max_workers, idle_seconds),
            parked=Parked(),
            trace_content=trace_content,
        )
        self._owns_store = store is not None and not isinstance(store, Store)
        self._store = store if store is None or isinstance(store, Store) else open_store(store)
        self._drivers = weakref.WeakValueDictionary[str, Driver]()
        self._unstored: dict[str, Driver] = {}  # named conversations that only we can remember
        self._lock = threading.Lock()
        self._closed = False

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str] | None = None, agent: str | None = None, **overrides: Any
    ) -> Self:
        """From `legionpy.toml` or `[tool.legionpy]`. Keyword arguments win over the file."""
        from legionpy._config import agent_arguments

        return cls(**agent_arguments(path, agent, overrides))

    @property
    def name(self) -> str:
        return self._setup.name

    @property
    def instructions(self) -> str:
        return self._setup.instructions

    @property
    def model(self) -> Model:
        return self._setup.model

    @property
    def tools(self) -> ToolSet:
        return self._setup.tools

    @property
    def store(self) -> Store | None:
        return self._store

    def system_prompt(self) -> str:
        """What the model is told before any task."""
        return self._setup.system_prompt(self._setup.offering)

    def run(
        self, task: str, *, identity: str | None = None, **options: Unpack[TurnOptions]
    ) -> Result:
        """One turn in a new conversation."""
        return run_sync(self._running(task, identity, options))

    async def arun(
        self, task: str, *, identity: str | None = None, **options: Unpack[TurnOptions]
    ) -> Result:
        return await run_async(self._running(task, identity, options))

    def stream(
        self, task: str, *, identity: str | None = None, **options: Unpack[TurnOptions]
    ) -> Generator[Event, None, None]:
        """As `run`, but yields events. Closing the stream early cancels the run."""
        return stream_sync(self._running(task, identity, options))

    def astream(
        self, task: str, *, identity: str | None = None, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[Event, None]:
        return stream_async(self._running(task, identity, options))

    def respond(self, task: str | Sequence[Message], **options: Unpack[TurnOptions]) -> Response:
        """One reply with JSON tool calls, none of them run. Takes a task or `response.messages`."""
        return run_sync(self._responding(task, options))

    async def arespond(
        self, task: str | Sequence[Message], **options: Unpack[TurnOptions]
    ) -> Response:
        return await run_async(self._responding(task, options))

    def conversation(self, id: str | None = None, *, identity: str | None = None) -> Conversation:
        """Starts a conversation, or opens the one with this id, which must be this identity's."""
        return Conversation(self, self._driver(id, identity))

    def close(self) -> None:
        """Cancels running turns, ends all workers, and closes a store that it opened itself."""
        self._closed = True
        drivers = list(self._drivers.values())
        for driver in drivers:
            driver.close()
        self._unstored.clear()
        self._setup.pool.close()
        self._setup.parked.close()
        # A tool that is still running needs the store for its outcome. It then closes by itself.
        if self._store and self._owns_store and not any(d.custody.running for d in drivers):
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await run_async(lambda _: self.close())

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"

    def _running(
        self, task: str, identity: str | None, options: Mapping[str, Any]
    ) -> Callable[[Runtime], Result]:
        ask = new_turn(task, options)
        # Without a store, a paused run could never be found again.
        driver = self._driver(None, identity, can_pause=self._store is not None)

        def run(runtime: Runtime) -> Result:
            try:
                return driver.send(ask, runtime)
            finally:
                self._forget(driver)
                driver.close()

        return run

    def _responding(
        self, task: str | Sequence[Message], options: Mapping[str, Any]
    ) -> Callable[[Runtime], Response]:
        self._check_open()
        if isinstance(task, list | tuple) and task and all(isinstance(m, Message) for m in task):
            ask = dataclasses.replace(new_turn("continued", options), task="")
            return partial(single.respond, self._json_setup, ask, task)
        return partial(single.respond, self._json_setup, new_turn(task, options), ())  # type: ignore[arg-type]

    @cached_property
    def _json_setup(self) -> Setup:
        return dataclasses.replace(self._setup, mode="tools", given_model=self.model)

    def _driver(self, id: str | None, identity: str | None, *, can_pause: bool = True) -> Driver:
        self._check_open()
        optional("identity", identity, str)
        if optional("id", id, str) == "":
            raise ConfigError("A conversation's id can't be empty. Leave it out to get a new one.")
        driver = self._new_driver(id or random_id(), identity, can_pause)
        if id:
            driver.custody.check_stored_owner()
        with self._lock:
            known = self._drivers.setdefault(driver.custody.id, driver)
            if known.custody.identity != identity:
                if self._store is None:
                    raise other_identity(driver.custody.id, identity)
                known = self._drivers[driver.custody.id] = driver  # the store has the last word
            if id and self._store is None:
                self._unstored[id] = known
        return known

    def _new_driver(self, id: str, identity: str | None, can_pause: bool = True) -> Driver:
        custody = Custody(id, agent=self.name, identity=identity, parent=None, store=self._store)
        return Driver(self._setup, custody, can_pause=can_pause)

    def _unstuck(self, driver: Driver) -> Driver:
        """A driver that can take the conversation over from a turn of this very process."""
        custody = driver.custody
        if custody.running is None or self._store is None:
            return driver
        fresh = self._drivers[custody.id] = self._new_driver(custody.id, custody.identity)
        return fresh

    def _forget(self, driver: Driver) -> None:
        with self._lock:
            if self._drivers.get(driver.custody.id) is driver:
                del self._drivers[driver.custody.id]
                self._unstored.pop(driver.custody.id, None)

    def _check_open(self) -> None:
        if self._closed:
            raise ConfigError(f"The agent {self.name!r} is closed. Create a new one.")
