"""The MCP server: an agent's tools behind `repl` and `help`, whatever the transport."""

import asyncio
import base64
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from legionpy._agent.agent import Agent, registry_of
from legionpy._agent.setup import Setup
from legionpy._agent.turns import Turns
from legionpy._base.errors import BusyError, ConfigError, NotFoundError, RateLimitError
from legionpy._base.runtime import Runtime, Work, run_async
from legionpy._base.text import one_line, storable
from legionpy._engine.results import Step
from legionpy._mcp import texts
from legionpy._mcp.attachments import attachments
from legionpy._mcp.handles import Caller, Handles, Workspace, conversation_id, new_handle
from legionpy._prompts import paragraphs

logger = logging.getLogger("legionpy.mcp")

HANDLE_KEY = "legionpy/handle"  # in a result's _meta, for programs


class _BadArguments(Exception):
    pass


class ReplService:
    """Without `caller_of` there is one caller, `identity`, whose variables need no handle."""

    def __init__(
        self,
        agent: Agent,
        *,
        identity: str | None = None,
        caller_of: Callable[[Any], Caller] | None = None,
        run: Callable[[Work[Any]], Awaitable[Any]] = run_async,
        require_jail: bool = False,
        max_handles: int = 1,
        handle_seconds: float = 1,
    ) -> None:
        if not isinstance(agent, Agent):
            raise ConfigError(
                f"MCP serves an Agent, not a {type(agent).__name__}. It needs no model: "
                "Agent(tools=[...])."
            )
        self._registry = registry_of(agent)
        self.setup = _served(self._registry.setup, require_jail)
        self._caller_of = caller_of
        self._run = run
        self._handles = Handles(
            partial(self._registry.replace, setup=self.setup),
            agent.store,
            max_handles,
            handle_seconds,
        )
        self._only: Workspace | None = None
        if caller_of is None:
            caller = Caller(identity)
            self._only = self._handles.add(conversation_id(new_handle(), caller), caller)
        self._running: set[asyncio.Task[Step]] = set()
        self._tools = {tool.name: tool for tool in self._definitions()}
        self.server: Server[Any] = Server(
            agent.name,
            version=version("legionpy"),
            instructions=storable(texts.instructions(agent.instructions, self.setup.offering)),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def close(self) -> None:
        """Waits for the tools that are running, so that their outcomes are stored."""
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)
        self._handles.close()

    def _definitions(self) -> list[types.Tool]:
        offering = self.setup.offering
        handle = {} if self._only else {"handle": texts.HANDLE}
        only_reads = offering.only_reads
        inline = self.setup.tool_docs == "inline"
        return [
            types.Tool(
                name="repl",
                description=storable(
                    texts.repl(offering, self.setup.sandbox.folder, inline=inline)
                ),
                input_schema=_schema({"code": "Python source.", **handle}, required=["code"]),
                annotations=types.ToolAnnotations(read_only_hint=only_reads),
            ),
            types.Tool(
                name="help",
                description=texts.HELP,
                input_schema=_schema({"topic": "A tool, a function or some words."}, required=[]),
                annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
            ),
        ]

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._tools.values()))

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if call.name not in self._tools:
            message = "The tools are `repl` and `help`. Call all else from Python, in `repl`."
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            arguments = _checked(self._tools[call.name], call.arguments or {})
            if call.name == "help":
                return _result(await asyncio.to_thread(self._help, arguments.get("topic", "")))
            if self._only:
                return _shown(await self._step(self._only, arguments["code"]))
            assert self._caller_of
            return await self._by_handle(self._caller_of(context.request), **arguments)
        except (_BadArguments, NotFoundError, BusyError, RateLimitError) as error:
            return _result(str(error), failed=True)
        except Exception as error:  # its text is for whoever runs the server, and may hold secrets
            logger.exception("A call of %s failed.", call.name)
            return _result(
                f"The server failed ({type(error).__name__}), and its log says why. Your code is "
                "not at fault, but some of it may have run: check before you repeat it.",
                failed=True,
            )

    def _help(self, topic: str) -> str:
        role = "" if topic.strip() else self.setup.instructions
        return paragraphs(role, self.setup.offering.help(topic))

    async def _by_handle(self, caller: Caller, code: str, handle: str = "") -> types.CallToolResult:
        handles = self._handles
        handles.expire()
        if handle:
            workspace = await handles.find(conversation_id(handle, caller), caller)
        else:
            handle = new_handle()
            workspace = handles.add(conversation_id(handle, caller), caller)
        try:
            step = await self._step(workspace, code)
        except RateLimitError:
            if not workspace.calls and not workspace.turns.stored.journal.turns:
                handles.drop(workspace)  # a refused call costs the caller no older handle
            raise
        finally:
            handles.make_room(workspace)
        return _shown(step, handle)

    async def _step(self, workspace: Workspace, code: str) -> Step:
        async def in_turn() -> Step:
            async with workspace.lock:
                step: Step = await self._run(partial(self._snippet, workspace.turns, code))
                return step

        def finished(task: asyncio.Task[Step]) -> None:
            self._running.discard(task)
            workspace.calls -= 1
            workspace.used = time.monotonic()

        # A task of its own keeps the lock until a cancelled call has truly ended.
        task = asyncio.create_task(in_turn())
        workspace.calls += 1
        self._running.add(task)
        task.add_done_callback(finished)
        try:
            return await asyncio.shield(task)
        finally:
            task.cancel()

    async def _snippet(self, turns: Turns, code: str, runtime: Runtime) -> Step:
        self._registry.check_open()
        try:
            return await turns.run_snippet(code, runtime)
        except BaseException as error:
            is_main = threading.current_thread() is threading.main_thread()
            if isinstance(error, Exception) or (is_main and isinstance(error, KeyboardInterrupt)):
                raise
            # Such as argparse's SystemExit. It must end this call, and not the server.
            raise RuntimeError(f"A tool or hook raised {type(error).__name__}.") from error


def _served(setup: Setup, require_jail: bool) -> Setup:
    """The agent's settings, without the tools that are not for MCP."""
    tools = setup.tools.exclude([tool.name for tool in setup.tools if not tool.mcp])
    jailed = require_jail or setup.sandbox.require_jail
    sandbox = replace(setup.sandbox, require_jail=jailed, keeps_earlier_inputs=True)
    return setup.changed(tools=tools, sandbox=sandbox, mode="code")


def _schema(about: Mapping[str, str], required: list[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: {"type": "string", "description": about[name]} for name in about},
        "required": required,
        "additionalProperties": False,
    }


def _checked(tool: types.Tool, arguments: Mapping[str, Any]) -> dict[str, str]:
    given = {name: value for name, value in arguments.items() if value is not None}
    known = tool.input_schema["properties"]
    for name, value in given.items():
        if name not in known:
            shown = one_line(name, 60)
            raise _BadArguments(f"{tool.name} takes {' and '.join(known)}, not {shown!r}.")
        if not isinstance(value, str):
            raise _BadArguments(f"{name} must be a string, not {type(value).__name__}.")
    for name in tool.input_schema["required"]:
        if name not in given:
            raise _BadArguments(f"{tool.name} needs {name}, as a string.")
    return given


def _result(text: str, *, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=storable(text))], is_error=failed)


def _shown(step: Step, handle: str | None = None) -> types.CallToolResult:
    note = f'\nTo keep these variables, pass handle="{handle}".' if handle else ""
    result = _result(step.observation + note, failed=step.error is not None)
    result.content += [
        types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.media_type)
        for image in step.images
    ]
    result.content += attachments(step.files.values())
    if handle:
        result.meta = {HANDLE_KEY: handle}
    return result
