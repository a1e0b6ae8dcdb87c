"""The template process: forks workers, signals them for the host, and reaps them."""

import contextlib
import itertools
import os
import select
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

from legionpy_sandbox.launch.messages import ORDER, SPARE, Order

_SPARES = 3
_REFILL_MS = 3  # forking at once would compete with the first step of the worker just taken
_WATCH_MS = 250  # a child of the host may hold the control socket open, so watch the pid too
_REAP_MS = 10


class Template:
    def __init__(
        self,
        control: socket.socket,
        host: int,
        steward: int | None,
        become_worker: Callable[[int], NoReturn],
    ) -> None:
        """`steward` is a descriptor that hangs up when the folders' steward dies."""
        self._steward = steward
        self._control = control
        self._host = host
        self._become_worker = become_worker
        self._serials = itertools.count(1)
        self._pids: dict[int, int] = {}  # by serial, until the worker is reaped
        self._serial_of: dict[int, int] = {}  # by pid, until it is reaped or released
        self._exit_codes: dict[int, int] = {}  # by serial, until it is released
        self._dying: set[int] = set()
        self._owed = _SPARES

    def run(self) -> None:
        """Returns when the host or the steward has gone, and all workers with it."""
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        if self._steward is not None:
            poller.register(self._steward, select.POLLHUP)
        try:
            while os.getppid() == self._host:
                if ready := dict(poller.poll(self._patience())):
                    if self._steward in ready:
                        break
                    packet, descriptors, _, _ = socket.recv_fds(self._control, ORDER.size, 1)
                    if not packet:
                        break
                    order, serial = ORDER.unpack(packet)
                    self._obey(order, serial, descriptors)
                elif self._owed:
                    self._fork()
                self._reap()
        except ConnectionError:
            pass
        finally:
            for serial in self._pids:
                self._signal(serial, signal.SIGKILL)
            for pid in self._dying:
                os.waitpid(pid, 0)

    def _patience(self) -> int:
        """How many milliseconds to wait for an order before doing chores."""
        if self._owed:
            return _REFILL_MS if self._owed == 1 else 0
        return _REAP_MS if self._dying else _WATCH_MS

    def _obey(self, order: int, serial: int, descriptors: list[int]) -> None:
        if order == Order.FORK:
            self._owed += 1
        elif order == Order.INTERRUPT:
            self._signal(serial, signal.SIGUSR1)
        elif order == Order.KILL:
            self._signal(serial, signal.SIGKILL)
        elif order == Order.RELEASE:
            self._signal(serial, signal.SIGKILL)
            self._serial_of.pop(self._pids.pop(serial, 0), None)
            self._exit_codes.pop(serial, None)
        elif order == Order.EXPLAIN:
            self._reap()
            for descriptor in descriptors:
                with contextlib.suppress(KeyError, OSError):
                    os.write(descriptor, b"%d" % self._exit_codes[serial])
                os.close(descriptor)

    def _fork(self) -> None:
        """A spare waits in the control socket's queue, where it costs the host no descriptor."""
        serial = next(self._serials)
        self._owed -= 1
        try:
            hosts, workers = socket.socketpair()
            with hosts, workers:
                pid = os.fork()
                if pid == 0:
                    os.close(hosts.detach())
                    os.close(self._control.detach())
                    self._become_worker(workers.detach())
                self._pids[serial], self._serial_of[pid] = pid, serial
                socket.send_fds(self._control, [SPARE.pack(serial, pid)], [hosts.fileno()])
        except OSError as error:
            self._obey(Order.RELEASE, serial, [])
            self._control.send(SPARE.pack(serial, -(error.errno or 1)))

    def _signal(self, serial: int, number: int) -> None:
        if pid := self._pids.get(serial):
            os.kill(pid, number)
            if number == signal.SIGKILL:
                self._dying.add(pid)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                self._dying.discard(pid)
                if serial := self._serial_of.pop(pid, None):
                    del self._pids[serial]
                    self._exit_codes[serial] = os.waitstatus_to_exitcode(status)
