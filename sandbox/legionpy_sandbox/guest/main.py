"""The only way into the guest. `launch.child` calls its public functions, in their order here."""

import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

from msgspec import msgpack

from legionpy_sandbox import wire
from legionpy_sandbox.guest import figures, language, quota
from legionpy_sandbox.guest.checkpoints import references
from legionpy_sandbox.guest.kept import KeptRepl
from legionpy_sandbox.guest.language import library_clock
from legionpy_sandbox.guest.libraries import ADAPTER, load_parts
from legionpy_sandbox.guest.output import Stream
from legionpy_sandbox.guest.repl import Repl
from legionpy_sandbox.wire.channel import WorkerChannel, frame
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Assign, Done, Offer, Recall, Run, Start

_REHEARSALS = 10
# Loaded on first use by ordinary work, at tens of milliseconds and some megabytes per worker.
_LAZY_MODULES = {
    "numpy": ("numpy.random", "numpy.linalg", "numpy.ma", "numpy.rec"),
    "pandas": (
        "numpy.rec",
        "pandas.core.methods.to_dict",
        "pandas.core.reshape.reshape",
        "pandas.io.formats.csvs",
        "pandas.io.formats.string",
    ),
}


def preload(libraries: Sequence[str]) -> None:
    """Work for all workers to share, before the walls are up. Raises what an import raises."""
    library_clock.install()
    for name in libraries:
        import_module(name)
    figures.prepare()
    quota.listen()
    for name in {name.partition(".")[0] for name in libraries}:
        for lazy in _LAZY_MODULES.get(name, ()):
            with contextlib.suppress(ImportError):  # they move between versions
                import_module(lazy)
    language.prepare()
    ADAPTER.start()
    references.note_singletons()
    wire.decode(wire.encode({1: (2,)}))
    msgpack.decode(msgpack.encode(Manifest()), type=Manifest)
    # The interpreter rewrites code that it has run a few times, which would cost each worker
    # its own copy of those pages.
    for _ in range(_REHEARSALS):
        _rehearse()


def preload_parts(libraries: Sequence[str]) -> None:
    """Further work that pays only where many workers share it."""
    load_parts(libraries)
    references.note_singletons()


def warm_up() -> None:
    """While a spare waits: after a fork, a first step mostly copies the pages that it writes to."""
    gc.disable()  # the interpreter turns it on while a snippet runs
    _rehearse()


def serve(channel: WorkerChannel, start: Start) -> None:
    """Serves one sandbox until a step is fatal. Raises EOFError once the host has gone."""
    repl = KeptRepl(channel, start)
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
            _send_outcome(done, repl, channel)
            if done.fatal:
                os._exit(0)  # unwinding would run the snippets' finalisers
            saves = done.saves
            del done
            if saves:
                repl.save()
        elif isinstance(message, Offer | Assign | Recall):
            repl.defer(message)
        else:
            repl.answer(message)


def _send_outcome(done: Done, repl: Repl, channel: WorkerChannel) -> None:
    try:
        channel.send(done)
    except MemoryError as error:  # while it was framed, so nothing has been written
        if done.finished or not done.value:
            repl.give_up(error, "the step's result")
        done.value = b""  # the step itself went well
        _send_outcome(done, repl, channel)


def _rehearse() -> None:
    start = Start(bytes(32), 512, 1000, 2**20, 1)
    repl = KeptRepl(WorkerChannel(-1, -1), start)
    repl.defer(Offer(msgpack.encode(Manifest())))
    frame(repl.run(Run("x = [1, 'a']\nprint(len(x) + 1)\nx", 0, True, keeping="save")))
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
