"""The worker's main loop, and the signal that ends it at the time limit."""

import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from types import FrameType

from msgspec import msgpack

from legionpy_sandbox.guest.output import Stream
from legionpy_sandbox.guest.repl import Repl
from legionpy_sandbox.wire.channel import WorkerChannel, frame
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Assign, Offer, Run, Start


def serve(read_fd: int, write_fd: int, confine: Callable[[int], None]) -> None:
    """Serves one sandbox until the host goes away or a step is fatal."""
    channel = WorkerChannel(read_fd, write_fd)
    gc.disable()  # the interpreter turns it on while a snippet runs
    rehearse()
    with contextlib.suppress(EOFError, ConnectionError):
        start = channel.receive()
        if not isinstance(start, Start):
            raise RuntimeError(f"expected Start, got {type(start).__name__}")
        confine(start.memory_mb)
        repl = Repl(channel, start)
        _take_over_process(repl, channel)
        while True:
            try:
                message = channel.receive()
            except MemoryError as error:
                if not channel.skip_message():
                    repl.give_up(error, "the variables")
                repl.lacks_an_input = True
                continue
            if type(message) is Run:
                done = repl.run(message)
                channel.send(done)
                if done.fatal:
                    os._exit(0)  # unwinding would run the snippets' finalisers
                del done
            elif isinstance(message, Offer | Assign):
                repl.defer(message)
            else:
                raise RuntimeError(f"unexpected {type(message).__name__} between steps")


def rehearse() -> None:
    """Runs a throwaway step while a spare worker is still waiting for its host.

    After a fork, a first step spends most of its time copying the pages that it writes to.
    """
    repl = Repl(WorkerChannel(-1, -1), Start(bytes(32), 512, 1000, 2**20, 1))
    repl.defer(Offer(msgpack.encode(Manifest())))
    frame(repl.run(Run("x = [1, 'a']\nprint(len(x) + 1)\nx", 0, True)))
    repl.close()


def _take_over_process(repl: Repl, channel: WorkerChannel) -> None:
    def on_time_limit(_: int, place: FrameType | None) -> None:
        if not repl.is_running:
            return  # the step ended just in time
        try:
            if not channel.is_sending:
                channel.send(repl.interrupted(place))
        finally:
            os._exit(0)

    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, on_time_limit)
    sys.stdout = sys.stderr = Stream(repl.output)
    # The usual forms show this machine's paths, and whole tracebacks through the worker.
    warnings.showwarning = lambda message, kind, *_, **__: print(f"{kind.__name__}: {message}")
    sys.unraisablehook = _report_unraisable


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    if isinstance(event.exc_value, Exception):
        print(f"[ignored in a finaliser: {event.exc_type.__name__}: {event.exc_value}]")
