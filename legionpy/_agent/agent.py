"""`Agent`: its settings, and the ways to give it a task."""

import dataclasses
import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self, Unpack

from legionpy._agent.conversation import Conversation
from legionpy._agent.registry import Registry
from legionpy._agent.request import TurnOptions, new_turn
from legionpy._agent.respond import respond
from legionpy._agent.response import Response
from legionpy._agent.setup import Setup
from legionpy._agent.subagents import delegate
from legionpy._base.limits import Budget, Limits
from legionpy._base.runtime import Runtime, run_async, run_sync, stream_async, stream_sync
from legionpy._engine.events import Event
from legionpy._engine.given_files import FileSources
from legionpy._engine.hooks import Hook
from legionpy._engine.results import Result
from legionpy._engine.settings import Approver
from legionpy._engine.state import RunningCall
from legionpy._models.protocol import Message, Model
from legionpy._store.protocol import RateLimit, Store
from legionpy._tools import ToolSet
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
        code_in: Literal["block", "tool_call"] = "block",
        tool_docs: Literal["inline", "on_demand"] = "inline",
        allow: Iterable[str] = (),
        allow_unjailed: Iterable[str] = (),
        require_jail: bool = False,
        launcher: Launcher | None = None,
        limits: Limits | None = None,
        mounts: Mapping[str, str | os.PathLike[str]] | None = None,
        max_steps: int = 10,
        max_failures: int = 3,
        on_max_steps: Callable[[Response], Any] | None = None,
        system_prompt: str | None = None,
        examples: Iterable[tuple[str, str]] = (),
        worked_examples: bool | None = None,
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
        self._setup = Setup({name: value for name, value in locals().items() if name != "self"})
        self._registry = Registry(self._setup)

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str] | None = None, agent: str | None = None, **overrides: Any
    ) -> Self:
        """From `legionpy.toml` or `[tool.legionpy]`. Keyword arguments win over the file."""
        from legionpy._config import Config, require_config

        return cls(**Config(Agent, require_config(path)).arguments(agent, overrides))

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
        return self._registry.store

    def system_prompt(self) -> str:
        """What the model is told before any task."""
        return self._setup.prompt_for(self._setup.offering)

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
        return Conversation(self._registry, self._registry.open(id, identity))

    def close(self) -> None:
        """Cancels running turns, ends all workers, and closes a store that it opened itself."""
        self._registry.close()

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

    def __legionpy_delegate__(
        self,
        call: RunningCall,
        task: str,
        inputs: Mapping[str, Any] | None,
        conversation: str | None,
        files: FileSources | None,
    ) -> Any:
        return delegate(call, self._setup, task, inputs, conversation, files)

    def _running(
        self, task: str, identity: str | None, options: Mapping[str, Any]
    ) -> Callable[[Runtime], Result]:
        request = new_turn(task, options)
        # Without a store, a paused run could never be found again.
        turns = self._registry.open(None, identity, can_pause=self.store is not None)

        def run(runtime: Runtime) -> Result:
            try:
                return turns.start(request, runtime)
            finally:
                self._registry.forget(turns)

        return run

    def _responding(
        self, task: str | Sequence[Message], options: Mapping[str, Any]
    ) -> Callable[[Runtime], Response]:
        self._registry.check_open()
        if isinstance(task, list | tuple) and task and all(isinstance(m, Message) for m in task):
            request = dataclasses.replace(new_turn("continued", options), task="")
            return partial(respond, self._json_setup, request, task)
        return partial(respond, self._json_setup, new_turn(task, options), ())  # type: ignore[arg-type]

    @cached_property
    def _json_setup(self) -> Setup:
        return self._setup.changed(mode="tools", model=self.model)


def registry_of(agent: Agent) -> Registry:
    """The way in for front ends, which is no part of an agent's public face."""
    return agent._registry  # noqa: SLF001
