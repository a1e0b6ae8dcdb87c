"""`connect`: an MCP server as a tool."""

import asyncio
import atexit
import json
import os
import re
import shlex
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from mcp_types import Tool
from pydantic_core import to_jsonable_python

from legionpy._base.errors import ConfigError
from legionpy._base.limits import require_number
from legionpy._base.text import clip, one_line
from legionpy._mcp import results
from legionpy._mcp.link import Link
from legionpy._mcp.transports import Endpoint, ServerCommand
from legionpy._tools import ToolSet, is_legal, python_names
from legionpy_sandbox.per_process import PerProcess

T = TypeVar("T")
_open: set["_Remote"] = set()


def connect(
    name: str,
    command: str | Sequence[str | os.PathLike[str]] | None = None,
    *,
    url: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> "Connection":
    """Starts or reaches an MCP server, and gives its tools as the functions of one module.

    Args:
        name: What snippets call the module.
        command: A program that speaks MCP over stdio, with its arguments. No shell is used.
        url: An HTTP server, instead of a command.
        env: The program's variables, besides the few that the SDK passes on (PATH, HOME, ...).
        cwd: The program's folder.
        headers: Sent with every HTTP request.
        timeout: Seconds to wait for the server to start, and for each call.
    """
    if not isinstance(name, str) or not is_legal(name):
        raise ConfigError(
            f'connect takes a Python name for the module first, such as "files", not {name!r}.'
        )
    require_number("timeout", timeout, whole=False)
    if (command is None) == (url is None):
        raise ConfigError("connect takes either command= (a program to start) or url=.")
    if (env or cwd) if command is None else headers:
        raise ConfigError("env= and cwd= go with command=, and headers= with url=.")
    target = _endpoint(url, headers) if command is None else _program(command, env, cwd)
    return Connection(name, partial(Link, name, target, timeout))


class Connection:
    """What `connect` returns. It is accepted wherever a tool is.

    It ends with `close()`, when nothing refers to it or its tool any more, or with this process.
    """

    def __init__(self, name: str, new_link: Callable[[], Link]) -> None:
        self._name = name
        self._remote = remote = _Remote(new_link)
        try:
            tools, instructions = remote.submit(Link.describe).result()
            if not tools:
                raise ConfigError(f"The MCP server {name!r} offers no tools.")
            self._tools = ToolSet.from_mcp(
                map(_definition, tools),
                name,
                _Caller(remote, tools),
                description=f"{_overview(tools)}\n\n{clip(instructions, 4000)}".strip(),
            )
        except BaseException as error:
            self.close()
            if isinstance(error, ConnectionError):
                raise ConfigError(str(error)) from None
            raise

    def close(self) -> None:
        """Disconnects, and ends the server if it was started here."""
        self._remote.close().result()

    def __legionpy_tool__(self) -> ToolSet:
        return self._tools

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<MCP server {self._name}>"


class _Remote:
    """A link, for use from any thread. A forked process gets a link of its own."""

    def __init__(self, new_link: Callable[[], Link]) -> None:
        self._link = PerProcess(new_link)
        _open.add(self)

    def submit(self, work: Callable[[Link], Coroutine[Any, Any, T]]) -> Future[T]:
        link = self._link.get()
        return asyncio.run_coroutine_threadsafe(work(link), link.loop)

    def close(self) -> Future[None]:
        if self in _open and self._link.peek():
            closing = self.submit(Link.close)
            closing.add_done_callback(lambda _: _open.discard(self))
        else:
            closing = Future()
            closing.set_result(None)
        return closing

    def abandon(self) -> None:
        """For the garbage collector, which may run while this thread holds any lock."""
        if link := self._link.peek():
            link.loop.call_soon_threadsafe(self.close)


@atexit.register
def _close_all() -> None:
    wait([remote.close() for remote in _open.copy()])


class _Caller:
    """Async, so that cancelling a turn cancels its request."""

    def __init__(self, remote: _Remote, tools: Sequence[Tool]) -> None:
        self._remote = remote
        self._tools = {tool.name: tool for tool in tools}
        weakref.finalize(self, remote.abandon)

    async def __call__(self, name: str, arguments: dict[str, Any]) -> Any:
        tool = self._tools[name]
        hints = tool.annotations
        repeatable = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        try:
            sent = to_jsonable_python(arguments, bytes_mode="utf8")
            # The SDK would send NaN as null, and drop the connection over a lone surrogate.
            json.dumps(sent, allow_nan=False, ensure_ascii=False).encode()
        except ValueError as error:
            raise TypeError(f"{name} was not called: it takes only JSON data ({error}).") from None

        async def call(link: Link) -> Any:
            result = await link.call(name, sent, repeatable)
            if result.is_error:
                raise RuntimeError(link.scrub(results.error_of(result)))
            try:
                return results.value_of(result, results.wrapped_schema(tool) is not None)
            except ValueError as error:
                raise link.unreadable(name, error) from None

        return await asyncio.wrap_future(self._remote.submit(call))


def _definition(tool: Tool) -> Tool:
    inner = results.wrapped_schema(tool)
    return tool if inner is None else tool.model_copy(update={"output_schema": inner})


def _overview(tools: Sequence[Tool]) -> str:
    """Its line in a list of tools. A server's instructions seldom start with a good one."""
    names = list(python_names(tool.name for tool in tools).values())
    if len(names) <= 6:
        return f"Functions: {', '.join(names)}."
    examples = ", ".join(names[at * len(names) // 6] for at in range(6))
    return f"{len(names)} functions, such as {examples}."


def _program(command: Any, env: Any, cwd: str | os.PathLike[str] | None) -> ServerCommand:
    try:
        if isinstance(command, str):
            command = [word.strip('"') for word in shlex.split(command, posix=os.name != "nt")]
        words = [os.fsdecode(word) for word in command]
    except (TypeError, ValueError):
        words = []
    if not words or any("\0" in word for word in words):
        raise ConfigError('command= takes a program and its arguments: ["npx", "some-server"].')
    if re.match("https?://", words[0]):
        raise ConfigError("That is an address and no program. Pass it as url=.")
    folder = os.path.abspath(cwd or ".")  # a restart must find the same one
    if not os.path.isdir(folder):
        raise ConfigError(f"cwd= must be a folder that exists, and {folder} is not.")
    return ServerCommand(words, _texts("env", env, r"[^=\0]+", r"[^\0]*"), folder)


def _endpoint(url: Any, headers: Any) -> Endpoint:
    if not isinstance(url, str) or not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise ConfigError("url= takes an address that starts with http:// or https://.")
    try:
        urlsplit(url)
    except ValueError:
        raise ConfigError("url= has a host that can't be read. Check its brackets.") from None
    return Endpoint(url, _texts("headers", headers, r"[!-9;-~]+", r"([!-~]([ -~]*[!-~])?)?"))


def _texts(option: str, given: Any, name_form: str, value_form: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise ConfigError(f"{option}= takes a dict, not a {type(given).__name__}.")
    for name, value in (given or {}).items():
        for text, form in ((name, name_form), (value, value_form)):
            if not isinstance(text, str) or not re.fullmatch(form, text):
                raise ConfigError(  # without the value, which may be a secret
                    f"{option}= has an entry that can't be sent: {one_line(repr(name), 60)}. "
                    "Give text, without stray spaces, line ends or control characters."
                )
    return dict(given or {})
