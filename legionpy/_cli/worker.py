"""`legionpy worker`."""

import asyncio
import contextlib
import logging
import signal

import click

from legionpy._base.terminal import reserved_stdout
from legionpy._cli.options import Invocation, agent_options
from legionpy._cli.terminal import note

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@click.command()
@agent_options
@click.option(
    "--address",
    metavar="HOST:PORT",
    help="Temporal's. Default: TEMPORAL_ADDRESS, else localhost:7233.",
)
@click.option("--namespace", metavar="NAME", help="Default: TEMPORAL_NAMESPACE, else default.")
@click.option("--task-queue", default="legionpy", metavar="NAME", help="Default: legionpy.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1024),
    default=64,
    metavar="N",
    help="Turns at once. Default: 64.",
)
@click.option(
    "--drain-seconds",
    type=click.IntRange(0, 86_400),
    default=10,
    metavar="N",
    help="After SIGTERM, how long turns may go on before they are handed back. Default: 10.",
)
def command(
    setup: Invocation,
    address: str | None,
    namespace: str | None,
    task_queue: str,
    concurrency: int,
    drain_seconds: int,
) -> None:
    """Serve the configured agents from a Temporal task queue.

    SIGTERM or Ctrl-C drains it. A second one ends it at once.
    """
    from legionpy._temporal.server import Cluster
    from legionpy._temporal.worker import serve

    server = Cluster(address, namespace, task_queue, is_worker=True)
    with reserved_stdout(), contextlib.ExitStack() as stack:
        agents = {name: stack.enter_context(agent) for name, agent in setup.agents().items()}
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        ready = f"Serving {', '.join(agents)} on the task queue {task_queue!r} at {server.address}."
        stopping = asyncio.Event()

        def on_ready() -> None:
            _drain_on_signal(stopping)
            note(ready)

        asyncio.run(serve(agents, server, concurrency, drain_seconds, stopping, on_ready))
    note("Stopped.")


def _drain_on_signal(stopping: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def drain() -> None:
        stopping.set()
        note("Draining. Signal again to stop at once.")

    def handle(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(drain)

    # The kernel may give a signal to any thread, and only the loop's own handler then wakes it.
    with contextlib.suppress(NotImplementedError):
        loop.add_signal_handler(signal.SIGTERM, lambda: None)
    for number in _SIGNALS:
        signal.signal(number, handle)
