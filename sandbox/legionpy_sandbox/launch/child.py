"""Where a fresh interpreter becomes a template or a spawned worker.

`_load` is the only trusted code that imports or calls the guest.
"""

import contextlib
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.jail import Jail
from legionpy_sandbox.launch import command
from legionpy_sandbox.launch.folders import Mount, Plan
from legionpy_sandbox.launch.messages import greeting
from legionpy_sandbox.launch.removal import remove
from legionpy_sandbox.launch.tenancy import Tenancy

if sys.platform == "linux":
    import fcntl

    from legionpy_sandbox.jail.limits import die_with
    from legionpy_sandbox.jail.syscalls import MOST_DESCRIPTORS

_SCANNED_DESCRIPTORS = 1024


def main(
    role: str, path: list[str], libraries: list[str], planned: list[Any], root: str | None
) -> NoReturn:
    plan = Plan(planned[0], tuple(Mount(*mount) for mount in planned[1]))
    if role == "launched" and sys.platform != "win32":
        # A launcher runs in the host's environment, and only exec wipes that from memory.
        argv = command.command("spawned", path, tuple(libraries), plan, root)
        os.execve(argv[0], argv, command.environment())
    _reset_inheritance()
    tenancy = Tenancy(plan, root)
    if role.endswith("template"):
        _run_template(tuple(libraries), tenancy, load_parts=role == "template")
    else:
        _run_spawned(tuple(libraries), tenancy)
    os._exit(0)


def _reset_inheritance() -> None:
    kept = {k: v for k, v in command.environment().items() if k not in command.FOR_STARTUP}
    os.environ.clear()
    os.environ.update(kept)
    os.chdir(os.path.abspath(os.sep))
    os.closerange(3, 1 << 16)
    del sys.argv[1:], sys.orig_argv[1:]
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # until the worker has its handler
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _run_template(libraries: tuple[str, ...], tenancy: Tenancy, *, load_parts: bool) -> None:
    from legionpy_sandbox.launch.heap import fill_gaps
    from legionpy_sandbox.launch.template import Template

    host, template = os.getppid(), os.getpid()
    steward = tenancy.start_steward()
    control = socket.socket(fileno=os.dup(0))
    _silence(0)
    work = _load(
        libraries, tenancy, control.fileno(), {control.fileno(), steward}, load_parts=load_parts
    )
    fill_gaps()
    control.send(greeting(None))
    Template(control, host, steward, lambda channel: work(template, channel, channel)).run()


def _run_spawned(libraries: tuple[str, ...], tenancy: Tenancy) -> None:
    steward = tenancy.start_steward()
    read_fd, write_fd = os.dup(0), os.dup(1)
    _silence(0, 1)  # a library that prints must not corrupt the protocol
    keeper = os.getpid()
    if sys.platform == "linux":
        # Forking last leaves behind any thread that a library started, which no wall would bind.
        work = _load(libraries, tenancy, write_fd, {read_fd, steward})
        _fork_under_keeper(read_fd, tenancy)
    else:
        _fork_under_keeper(read_fd, tenancy)  # first, since macOS's frameworks don't survive a fork
        work = _load(libraries, tenancy, write_fd, {read_fd})
    work(keeper, read_fd, write_fd)


def _fork_under_keeper(channel: int, tenancy: Tenancy) -> None:
    if sys.platform != "win32":  # there a job object does this
        from legionpy_sandbox.launch.keeper import keep

        parent = os.getppid()
        if child := os.fork():
            _silence(2)
            code = keep(child, parent, channel)
            if tenancy.disk:
                remove(tenancy.disk.root)
            os._exit(code)


def _load(
    libraries: tuple[str, ...],
    tenancy: Tenancy,
    write_fd: int,
    kept: set[int | None],
    *,
    load_parts: bool = False,
) -> Callable[[int, int, int], NoReturn]:
    """Imports all that workers need and prepares their jail, or tells the host why not.

    Returns the function that turns a child of this process into a worker. `kept` are further
    descriptors to leave open.
    """
    before = set(sys.modules)  # what is imported from here on stays readable in the jail
    from legionpy_sandbox.guest import main as guest
    from legionpy_sandbox.wire.channel import WorkerChannel
    from legionpy_sandbox.wire.protocol import Start

    try:
        guest.preload(libraries)  # with no walls yet, and nothing from a snippet
    except Exception as error:
        os.write(write_fd, greeting(_explain(error, libraries)))
        os._exit(1)

    def finish_loading() -> None:
        if load_parts:
            guest.preload_parts(libraries)
        if sys.platform == "linux":  # Landlock doesn't govern files that are already open
            _silence(*(set(_open_descriptors()) - {2, write_fd} - kept))

    loaded = {"legionpy_sandbox", *(sys.modules.keys() - before)}
    jail = Jail(loaded, libraries, tenancy.disk, finish_loading)
    greeting(Isolation(True, True, True, True, True))  # cached, so that no worker encodes it
    _silence(2)
    gc.collect()
    gc.freeze()  # or a worker's first collection would copy every page that holds an object

    def work(parent: int, read_fd: int, write_fd: int) -> NoReturn:
        status = 1
        try:
            if sys.platform == "linux":
                die_with(parent)
                if jail.can_write:
                    read_fd, write_fd = _out_of_the_wardens_sight(read_fd, write_fd)
            _enter(tenancy, jail, write_fd)
            guest.warm_up()
            channel = WorkerChannel(read_fd, write_fd)
            if isinstance(start := channel.receive(), Start):
                jail.confine(start.memory_mb)
                guest.serve(channel, start)  # the first to read a snippet
        except (EOFError, ConnectionError):  # the host has gone
            status = 0
        finally:
            os._exit(status)  # never unwind: above this on the stack is the template's loop

    return work


def _out_of_the_wardens_sight(read_fd: int, write_fd: int) -> tuple[int, int]:
    try:
        moved = fcntl.fcntl(write_fd, fcntl.F_DUPFD_CLOEXEC, MOST_DESCRIPTORS)
    except OSError:  # `ulimit -n` is very low. Each message then waits for the warden.
        return read_fd, write_fd
    os.close(write_fd)
    return moved if read_fd == write_fd else read_fd, moved


def _enter(tenancy: Tenancy, jail: Jail, write_fd: int) -> None:
    try:
        isolation, folder = tenancy.enter(jail)
    except OSError as error:
        os.write(write_fd, greeting(f"Could not make the sandbox's folder: {error}"))
        raise
    os.write(write_fd, greeting(isolation, folder))


def _explain(error: Exception, libraries: tuple[str, ...]) -> str:
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and any(f"{name}.".startswith(f"{missing}.") for name in libraries):
        return (
            f"The allowed library {missing!r} is not installed for {sys.executable}. "
            "Install it, or take it out of `allow`."
        )
    names = ", ".join(libraries) or "its own modules"
    return f"The sandbox could not import {names}: {type(error).__name__}: {error}"


def _open_descriptors() -> list[int]:
    found = []
    for descriptor in range(_SCANNED_DESCRIPTORS):
        with contextlib.suppress(OSError):
            os.fstat(descriptor)
            found.append(descriptor)
    return found


def _silence(*descriptors: int) -> None:
    """Points them at the null device. Closing would let another file take their numbers."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(null, descriptor)
    os.close(null)
