"""`connect`: an MCP server as a tool."""

import asyncio
import atexit
import contextvars
import json
import os
import re
import shlex
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

import httpx2
from mcp_types import Tool
from opentelemetry import context as tracing
from pydantic_core import to_jsonable_python

from legionpy._base.errors import ConfigError
from legionpy._base.limits import require_number
from legionpy._base.text import clip, one_line
from legionpy._engine.settings import names_in
from legionpy._mcp import results
from legionpy._mcp.dialogue import Dialogue
from legionpy._mcp.link import Link
from legionpy._mcp.resources import read_links
from legionpy._mcp.transports import Endpoint, ServerCommand, logger
from legionpy._tools import ToolSet, is_legal
from legionpy._tools.following import Editions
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
    auth: httpx2.Auth | None = None,
    transport: Literal["http", "sse"] | None = None,
    later: Iterable[str] = (),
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
        auth: Signs in to an HTTP server, such as the SDK's `mcp.client.oauth.BrowserAuth`.
        transport: "sse" for the older one. By default, a path that ends in /sse selects that.
        later: Tools that the server lists only later, so that `tool()` can name them in rules.
        timeout: Seconds to wait for the server to start, and for each call.
    """
    if not isinstance(name, str) or not is_legal(name):
        raise ConfigError(
            f'connect takes a Python name for the module first, such as "files", not {name!r}.'
        )
    require_number("timeout", timeout, whole=False)
    if (command is None) == (url is None):
        raise ConfigError("connect takes either command= (a program to start) or url=.")
    if (env or cwd) if command is None else (headers or auth or transport):
        raise ConfigError(
            "env= and cwd= go with command=, and auth=, transport= and headers= with url=."
        )
    if command is None:
        target: Endpoint | ServerCommand = _endpoint(url, headers, auth, transport)
    else:
        target = _program(command, env, cwd)
    return Connection(name, partial(Link, name, target, timeout), names_in("later", later))


class Connection:
    """What `connect` returns. It is accepted wherever a tool is.

    It ends with `close()`, when nothing refers to it or its tool any more, or with this process.
    """

    def __init__(self, name: str, new_link: Callable[[], Link], later: Iterable[str] = ()) -> None:
        self._name = name
        self._remote = _Remote(new_link)
        try:
            self._editions = _Server(name, self._remote, later).editions
        except BaseException as error:
            self.close()
            if isinstance(error, ConnectionError):
                raise ConfigError(str(error)) from None
            raise

    def close(self) -> None:
        """Disconnects, and ends the server if it was started here."""
        self._remote.close().result()

    def __legionpy_tool__(self) -> ToolSet:
        self._editions.refresh()
        return ToolSet(self._editions.latest)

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
        # The SDK keeps a request's context, through which a turn would keep this open for good.
        context = contextvars.Context()
        context.run(tracing.attach, tracing.get_current())
        return context.run(asyncio.run_coroutine_threadsafe, work(link), link.loop)

    @property
    def has_new_tools(self) -> bool:
        link = self._link.peek()
        return bool(link and link.has_new_tools)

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


class _Server:
    """Its list of tools, and the calling of them."""

    def __init__(self, name: str, remote: _Remote, later: Iterable[str]) -> None:
        self._label, self._remote = f"The MCP server {name!r}", remote
        self._tools: dict[str, Tool] = {}  # also those that are gone, which a step may still call
        self._lock = PerProcess(threading.Lock)
        self._listed = tools, _ = remote.submit(Link.describe).result()
        if not tools:
            raise ConfigError(f"{self._label} offers no tools.")
        self.editions = Editions(name, self._call, self._refresh, later)
        self._publish()
        weakref.finalize(self, remote.abandon)

    def _refresh(self) -> None:
        with self._lock.get():
            if not self._remote.has_new_tools:
                return
            try:
                listed = self._remote.submit(Link.describe).result()
            except ConnectionError as error:
                logger.warning("%a Its earlier tools stay on offer.", str(error))
                return
            if listed != self._listed:
                self._listed = listed
                self._publish()

    def _publish(self) -> None:
        tools, instructions = self._listed
        self._tools |= {tool.name: tool for tool in tools}
        self.editions.publish([*map(_definition, tools)], clip(instructions, 4000))

    def _on_link(self, work: Callable[[Link], Coroutine[Any, Any, T]]) -> Awaitable[T]:
        return asyncio.wrap_future(self._remote.submit(work))

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Async, so that cancelling a turn cancels its request."""
        tool = self._tools[name]
        hints = tool.annotations
        repeatable = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        try:
            sent = to_jsonable_python(arguments, bytes_mode="utf8")
            # The SDK would send NaN as null, and drop the connection over a lone surrogate.
            json.dumps(sent, allow_nan=False, ensure_ascii=False).encode()
        except ValueError as error:
            raise TypeError(f"{name} was not called: it takes only JSON data ({error}).") from None

        result = await Dialogue(self._on_link, self._label, name, sent, repeatable).result()

        async def read(link: Link) -> Any:
            if result.is_error:
                reason = (
                    results.text_of(result) or "The tool failed, and the server gave no reason."
                )
                raise RuntimeError(link.scrub(reason))
            linked = await read_links(link, result)
            try:
                return results.value_of(result, results.wrapped_schema(tool) is not None, linked)
            except ValueError as error:
                raise link.unreadable(name, error) from None

        return await self._on_link(read)


def _definition(tool: Tool) -> Tool:
    inner = results.wrapped_schema(tool)
    return tool if inner is None else tool.model_copy(update={"output_schema": inner})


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


def _endpoint(url: Any, headers: Any, auth: Any, transport: Any) -> Endpoint:
    if not isinstance(url, str) or not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise ConfigError("url= takes an address that starts with http:// or https://.")
    try:
        path = urlsplit(url).path
    except ValueError:
        raise ConfigError("url= has a host that can't be read. Check its brackets.") from None
    if not isinstance(auth, httpx2.Auth | None):
        raise ConfigError(
            f"auth= takes an httpx2.Auth, not a {type(auth).__name__}. For a token, pass "
            "mcp.client.oauth.BearerAuth(token)."
        )
    if transport not in ("http", "sse", None):
        raise ConfigError(f'transport= takes "http" or "sse", not {transport!r}.')
    is_sse = transport == "sse" if transport else path.rstrip("/").endswith("/sse")
    sent = _texts("headers", headers, r"[!-9;-~]+", r"([!-~]([ -~]*[!-~])?)?")
    return Endpoint(url, sent, auth, is_sse)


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
