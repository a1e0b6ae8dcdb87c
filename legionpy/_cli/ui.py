"""`legionpy ui`."""

import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from legionpy._base.errors import ConfigError, missing_extra
from legionpy._base.terminal import reserved_stdout
from legionpy._cli.options import Invocation, agent_options
from legionpy._cli.terminal import note
from legionpy._store import open_store

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent
    from legionpy._ui.desk import Desk


@click.command()
@agent_options
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="On 127.0.0.1. Default: 8764, or a free one if that is taken.",
)
@click.option("--read-only", is_flag=True, help="Load no agent, and offer no buttons.")
@click.option(
    "--task-queue",
    metavar="NAME",
    help="Send messages and decisions to this queue's workers, through Temporal at "
    "TEMPORAL_ADDRESS. Default: run them here.",
)
def command(setup: Invocation, port: int | None, read_only: bool, task_queue: str | None) -> None:
    """Serve the web UI, to watch and approve conversations, and print its link.

    With only a store, it reads. With the settings or options that make an agent, it also
    continues that agent's conversations.
    """
    try:
        from legionpy._ui.server import Server
    except ImportError as error:
        raise missing_extra("ui", "The web UI") from error

    has_agents = not read_only and bool(setup.path or setup.overrides.keys() - {"store"})
    if task_queue is not None and not has_agents:
        raise ConfigError(
            "--task-queue needs the settings or options of the workers' agents, and no --read-only."
        )
    url = _store_url(setup)
    with reserved_stdout() as stdout, ExitStack() as stack:
        agents = _agents(setup, url, stack) if has_agents else {}
        # Without an agent to create it, a mistyped path is an error, not a new and empty store.
        store = stack.enter_context(closing(open_store(url, create=False)))
        desk = stack.enter_context(closing(_desk(agents, task_queue)))
        server = Server(store, desk, port)
        if setup.path and not setup.config:
            note(f"Settings: {setup.path}")
        note(f"Agents: {', '.join(agents)}" if agents else "Read-only: no agent is loaded.")
        if not (agents or read_only):
            note("To approve and reply too, add the agent's settings (-c) or options (-t, -m).")
        note("Open this link. Whoever has it can use the web UI; Ctrl-C stops it.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print(server.url, file=stdout)
            server.run()
        note("Stopping, once running tools have finished. Ctrl-C again doesn't wait.")


def _store_url(setup: Invocation) -> str:
    return str(setup.overrides.get("store") or setup.store_url())


def _agents(setup: Invocation, url: str, stack: ExitStack) -> "dict[str, Agent]":
    """Those that keep their conversations in this store."""
    try:
        agents = {name: stack.enter_context(agent) for name, agent in setup.agents().items()}
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo look without the agents, give --read-only.") from error
    return {
        name: agent
        for name, agent in agents.items()
        if agent.store and _store_url(replace(setup, agent_name=name)) == url
    }


def _desk(agents: "dict[str, Agent]", task_queue: str | None) -> "Desk":
    if task_queue is None:
        from legionpy._ui.desk import LocalDesk

        return LocalDesk(agents)
    from legionpy._ui.queue_desk import QueueDesk

    return QueueDesk(agents, task_queue)
