"""Watches over a spawned worker, which can't notice that its host has gone while it computes.

One keeper is the worker's parent, inside any container, and sees stdin hang up. Under a launcher
this file also runs as a script between the host and the launcher. There it sees the host's death
even if another process holds the socket, and gives `bwrap --die-with-parent` a parent that lasts
longer than the thread that asked for the worker. It imports only the standard library.
"""

import contextlib
import os
import runpy
import select
import signal
import socket
import sys
import time
from collections.abc import Callable

_WATCH_MS = 250
_GRACE_SECONDS = 0.4
_NOT_STARTED = 127


def _kill(child: int) -> int:
    os.kill(child, signal.SIGKILL)
    return os.waitpid(child, 0)[1]


def keep(child: int, parent: int, channel: int, end: Callable[[int], int] = _kill) -> int:
    """Waits for the child, ending it if `channel` hangs up or `parent` dies. Returns its code."""
    wakeups, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm)
    for number in (signal.SIGCHLD, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    poller = select.poll()
    poller.register(channel, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    poller.register(wakeups, select.POLLIN)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        ready = dict(poller.poll(_WATCH_MS))
        if channel in ready or os.getppid() != parent:
            ended = child, end(child)
            break
        if wakeups in ready and signal.SIGUSR1 in os.read(wakeups, 256):
            os.kill(child, signal.SIGUSR1)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code  # as shells and launchers report a signal


def _run_launcher(host: int, root: str, argv: list[str]) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the host may have had it ignored
    try:
        child = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_STARTED
    code = keep(child, host, 0, lambda child: _end_launcher(child, root))
    _hang_up()
    _remove(root)
    return code


def _end_launcher(child: int, root: str) -> int:
    """Lets the inner keeper go first: killing a launcher need not kill what it started."""
    _hang_up()
    deadline = time.monotonic() + _GRACE_SECONDS
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
            _remove(root)
            os.killpg(0, signal.SIGKILL)
        time.sleep(0.002)
    return ended[1]


def _remove(root: str) -> None:
    if root:  # as a script, this file can't import its neighbour
        runpy.run_path(os.path.join(os.path.dirname(__file__), "removal.py"))["remove"](root)


def _hang_up() -> None:
    """Unlike a close, this is felt at both ends, whoever else holds them."""
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(0)) as channel:
        channel.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    sys.exit(_run_launcher(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
