"""`Agent`: its settings, and the ways to give it a task."""

import dataclasses
import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, Literal, Self, TypedDict, Unpack, overload

from typing_extensions import TypeForm

from legionpy._agent.conversation import Conversation
from legionpy._agent.history import History, begin_with, read_history
from legionpy._agent.instructions import Instructions
from legionpy._agent.registry import Registry
from legionpy._agent.request import TurnOptions, new_turn
from legionpy._agent.respond import respond
from legionpy._agent.response import Response
from legionpy._agent.setup import Setup
from legionpy._agent.subagents import delegate
from legionpy._base.driver import finish
from legionpy._base.limits import Budget, Limits
from legionpy._base.runtime import Runtime, Work, run_async, run_sync, stream_async, stream_sync
from legionpy._engine.events import Streamed
from legionpy._engine.given_files import FileSources, MountSources
from legionpy._engine.hooks import Hook
from legionpy._engine.results import Output, Own, Result
from legionpy._engine.settings import Approver
from legionpy._engine.state import RunningCall
from legionpy._models.protocol import Message, Model
from legionpy._store.protocol import RateLimit, Store
from legionpy._tools import ToolSet
from legionpy_sandbox.launch import Launcher


class AgentOptions(TypedDict, total=False):
    """The keyword arguments of `Agent`, for its overloads."""

    mode: Literal["code", "tools"]
    code_in: Literal["block", "tool_call"]
    tool_docs: Literal["inline", "on_demand"]
    allow: Iterable[str]
    allow_unjailed: Iterable[str]
    require_jail: bool
    launcher: Launcher | None
    limits: Limits | None
    mounts: MountSources | None
    max_steps: int
    max_failures: int
    on_max_steps: Callable[[Response], Any] | None
    system_prompt: str | None
    examples: Iterable[tuple[str, str]]
    worked_examples: bool | None
    variables: Literal["conversation", "turn", "step"]
    show_images: bool
    context_window: int | None
    budget: Budget | None
    rate_limit: RateLimit | None
    hooks: Iterable[Hook]
    approver: Approver | None
    store: str | os.PathLike[str] | Store | None
    context_for: Callable[[str], Any] | None
    max_workers: int
    idle_seconds: float
    trace_content: bool


class Agent(Generic[Output]):
    """A model with tools. One agent serves any number of runs and conversations at once.

    `Agent(output=Report)` is an `Agent[Report]`, whose results have a `Report` as their `output`.
    """

    @overload
    def __init__(
        self,
        model: str | Model | None = None,
        name: str = "agent",
        tools: Iterable[Any] = (),
        instructions: Instructions = "",
        output: type[Output] | None = ...,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: str | Model | None = None,
        name: str = "agent",
        tools: Iterable[Any] = (),
        instructions: Instructions = "",
        output: TypeForm[Output] = ...,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: "Agent[Any]",
        model: str | Model | None = None,
        name: str = "agent",
        tools: Iterable[Any] = (),
        instructions: Instructions = "",
        output: object = ...,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    def __init__(
        self,
        model: str | Model | None = None,
        name: str = "agent",
        tools: Iterable[Any] = (),
        instructions: Instructions = "",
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
        mounts: MountSources | None = None,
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
        """Checks the settings. It starts no worker and asks no model until there is a task.

        Args:
            model: "PROVIDER:NAME" or a `Model`. By default, that of the provider whose key is
                set, or else the local model.
            name: Owns its stored conversations, and names it as a sub-agent.
            tools: Modules, functions, objects, `Tool`s or a `ToolSet`.
            instructions: Added to the system prompt. A function, sync or async, is given the
                `Caller` at the start of each turn and returns the text.
            output: The type of the answer: any that pydantic validates.
            mode: "code" has the model write Python, and "tools" has it make JSON calls.
            code_in: Whether code comes in a Markdown "block" or in a native "tool_call".
            tool_docs: "inline" puts the tools in the prompt, and "on_demand" leaves them to `help`.
            allow: Libraries that the model's code may import, such as "pandas".
            allow_unjailed: Those of them that may run where there is no kernel jail.
            require_jail: Refuse to run any code without the kernel jail.
            launcher: A command to run workers under, such as a container's.
            limits: The time, memory, output and calls of one step.
            mounts: Host folders that the code may read, by the names that it sees.
            max_steps: The most replies of the model in one turn.
            max_failures: How often the same attempt may fail in a row.
            on_max_steps: Called with the last `Response` when `max_steps` is reached.
            system_prompt: Replaces the built-in rules, and keeps the section on tools.
            examples: (task, code) pairs for the prompt.
            worked_examples: Use the prompt for small models. By default, the model decides.
            variables: How long the code's variables last: "conversation", "turn" or "step".
            show_images: Show the model its figures, and the images that tools return.
            context_window: In tokens, for compaction. By default the model's, or else 100,000.
            budget: The most that one turn may spend, its sub-agents included.
            rate_limit: What each identity may use in a period. It needs a store.
            hooks: `Hook`s, which see and can refuse each snippet, call, request and answer.
            approver: Decides on the spot about calls that need approval, so that no turn pauses.
            store: A SQLite path, a PostgreSQL URL or a `Store`. Without one nothing is on disk.
            context_for: Gives an identity's context, for turns that are given none.
            max_workers: The most worker processes that are alive at once.
            idle_seconds: How long an idle worker is kept.
            trace_content: Put messages, arguments and results in logs and spans.
        """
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
        """Owns its stored conversations, and names it as a sub-agent."""
        return self._setup.name

    @property
    def instructions(self) -> str:
        """Their text. Empty if they are a function, since that needs a caller."""
        return self._setup.instructions

    @property
    def model(self) -> Model:
        """That of each turn which names no other."""
        return self._setup.model

    @property
    def tools(self) -> ToolSet:
        """Those that every turn starts from."""
        return self._setup.tools

    @property
    def store(self) -> Store | None:
        """Where its conversations are kept, or None if only in memory."""
        return self._registry.store

    def system_prompt(self) -> str:
        """What the model is told before any task, without instructions that are a function."""
        return self._setup.prompt_for(self._setup.offering)

    @overload
    def run(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Output]: ...
    @overload
    def run(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> Result[Own]: ...
    def run(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Any]:
        """Runs one turn in a new conversation, until it ends or waits for a person.

        Args:
            task: What to do, in words.
            identity: Whose run it is, for the store, rate limits, hooks and `context_for`.
            output: The type of this answer, in place of the agent's.
            instructions: In place of the agent's, for this turn. So are `model` and `budget`.
            inputs: Variables for the model's code. It is told their types, not their values.
            files: Paths or `File`s for the working folder.
            images: Paths or `Image`s that the model is shown.
            context: Values for tools and hooks alone. They are never shown or stored.
            tools: More tools for this turn. `components` also bring text; `without` takes away.
        """
        return run_sync(self._running(task, identity, output, options))

    @overload
    async def arun(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Output]: ...
    @overload
    async def arun(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> Result[Own]: ...
    async def arun(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Result[Any]:
        """As `run`, for async code. Cancelling it cancels the run."""
        return await run_async(self._running(task, identity, output, options))

    @overload
    def stream(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> Generator[Streamed[Output], None, None]: ...
    @overload
    def stream(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> Generator[Streamed[Own], None, None]: ...
    def stream(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Generator[Streamed[Any], None, None]:
        """As `run`, but yields events. Closing the stream early cancels the run."""
        return stream_sync(self._running(task, identity, output, options))

    @overload
    def astream(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: None = None,
        **options: Unpack[TurnOptions],
    ) -> AsyncGenerator[Streamed[Output], None]: ...
    @overload
    def astream(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: TypeForm[Own],
        **options: Unpack[TurnOptions],
    ) -> AsyncGenerator[Streamed[Own], None]: ...
    def astream(
        self,
        task: str,
        *,
        identity: str | None = None,
        output: Any = None,
        **options: Unpack[TurnOptions],
    ) -> AsyncGenerator[Streamed[Any], None]:
        """As `stream`, for `async for`."""
        return stream_async(self._running(task, identity, output, options))

    def respond(
        self, task: str | Sequence[Message], *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> Response:
        """One reply with JSON tool calls, none of them run. Takes a task or `response.messages`."""
        return run_sync(self._responding(task, {**options, "output": output}))

    async def arespond(
        self, task: str | Sequence[Message], *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> Response:
        """As `respond`, for async code."""
        return await run_async(self._responding(task, {**options, "output": output}))

    def conversation(
        self, id: str | None = None, *, identity: str | None = None, history: History | None = None
    ) -> Conversation[Output]:
        """Starts a conversation, or opens the one with this id, which must be this identity's.

        `history` is what was said before, as OpenAI's or Anthropic's messages or as `Message`s.
        The model reads it, and nothing in it runs. To give the same again is harmless.
        """
        said = None if history is None else read_history(history)
        turns = self._registry.open(id, identity)
        if said is not None:
            begin_with(turns.stored, said)
        return Conversation(self._registry, turns)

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
        import asyncio  # here, to keep `import legionpy` light

        await asyncio.to_thread(self.close)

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
        return finish(delegate(call, self._setup, task, inputs, conversation, files))

    def _running(
        self, task: str, identity: str | None, output: Any, options: Mapping[str, Any]
    ) -> Work[Result]:
        request = new_turn(task, {**options, "output": output})
        # Without a store, a paused run could never be found again.
        turns = self._registry.open(None, identity, can_pause=self.store is not None)

        async def run(runtime: Runtime) -> Result:
            try:
                return await turns.start(request, runtime)
            finally:
                self._registry.forget(turns)

        return run

    def _responding(
        self, task: str | Sequence[Message], options: Mapping[str, Any]
    ) -> Work[Response]:
        self._registry.check_open()
        # A turn with its own model must not need the agent's, whose default may not be installed.
        setup = self._setup.changed(mode="tools") if options.get("model") else self._json_setup
        if isinstance(task, list | tuple) and task and all(isinstance(m, Message) for m in task):
            request = dataclasses.replace(new_turn("continued", options), task="")
            return partial(respond, setup, request, task)
        return partial(respond, setup, new_turn(task, options), ())  # type: ignore[arg-type]

    @cached_property
    def _json_setup(self) -> Setup:
        return self._setup.changed(mode="tools", model=self.model)


def registry_of(agent: Agent) -> Registry:
    """The way in for front ends, which is no part of an agent's public face."""
    return agent._registry  # noqa: SLF001
