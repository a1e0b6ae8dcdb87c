"""`legionpy mcp`."""

import ipaddress
import os
import socket
from typing import TYPE_CHECKING, Any

import click

from legionpy._base.errors import ConfigError
from legionpy._base.terminal import reserved_stdout
from legionpy._cli.options import Invocation, config_options, store_option, tool_options
from legionpy._cli.terminal import is_interactive, note

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent

_TOKEN = "LEGIONPY_MCP_TOKEN"  # no option: other users of the machine can read a command line


@click.command()
@config_options
@tool_options
@store_option
@click.option("--identity", metavar="NAME", help="Over stdio: who the client is.")
@click.option("--http", is_flag=True, help=f"Serve HTTP. {_TOKEN} sets a bearer token.")
@click.option("--host", metavar="ADDRESS", help="Default: 127.0.0.1. Others need a token.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8765.")
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A name it is reached by. Repeatable."
)
@click.option("--verifier", metavar="MODULE:ATTR", help="Check tokens with this TokenVerifier.")
def command(
    setup: Invocation,
    identity: str | None,
    http: bool,
    host: str | None,
    port: int | None,
    allow_host: tuple[str, ...],
    verifier: str | None,
) -> None:
    """Serve the tools as a Python REPL over MCP, on stdio unless --http. Needs no model."""
    if not http and (host or port is not None or allow_host or verifier):
        raise click.UsageError("--host, --port, --allow-host and --verifier go with --http.")
    if http and identity:
        raise click.UsageError("--identity is for stdio. Over HTTP, the token says who calls.")
    with reserved_stdout() as stdout:  # before the tools are imported, which may print
        from legionpy._mcp.stdio import serve_on

        # Serving needs no key, whichever model the settings name.
        with setup.agent(model=None) as agent:
            if not any(tool.mcp for tool in agent.tools):
                note("There are no tools to serve. Name one with -t FILE.py, or in legionpy.toml.")
            if http:
                address = (host or "127.0.0.1").strip("[]"), 8765 if port is None else port
                _serve_http(agent, *address, allow_host, _auth(verifier))
                return
            if is_interactive():
                note("Waiting for an MCP client on stdin. Ctrl-C leaves.")
            serve_on(stdout, agent, identity)


def _auth(verifier: str | None) -> Any:
    from legionpy._config.kinds import Place
    from legionpy._config.sources import reference

    if verifier is None:
        return os.environ.get(_TOKEN)
    found = reference(verifier, Place(None))
    return found() if isinstance(found, type) else found


def _serve_http(agent: "Agent", host: str, port: int, names: tuple[str, ...], auth: Any) -> None:
    import uvicorn

    from legionpy._mcp.http import NoJail, app

    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise ConfigError(f"--host {host!r} is no address of this machine.") from None
    # Another name means a proxy or a tunnel, through which strangers reach loopback too.
    is_exposed = bool(names) or not ipaddress.ip_address(address[0]).is_loopback
    if is_exposed and auth is None:
        raise ConfigError(
            f"Serving beyond this machine needs authentication. Set {_TOKEN}, or give --verifier."
        )
    name = f"[{host}]" if ":" in host else host
    try:
        served = app(
            agent, auth=auth, hosts=[name, *names], require_auth=False, require_jail=is_exposed
        )
    except NoJail as error:
        raise ConfigError(
            f"Serving beyond this machine needs the kernel jail: {error.__cause__}"
        ) from None
    try:
        listener = socket.create_server(address[:2], family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"Can't listen on {name}:{port}: {reason}. Try another --port.") from None
    with listener:
        # asyncio sets it only on its own sockets. Without it, each reply waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        note(f"Serving MCP at http://{name}:{listener.getsockname()[1]}/mcp")
        settings = uvicorn.Config(
            served, log_level="warning", timeout_graceful_shutdown=5, ws="none"
        )
        uvicorn.Server(settings).run([listener])
