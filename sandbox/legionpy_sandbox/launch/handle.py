"""The host's hold on one worker."""

import abc
import contextlib
import functools
import os
import socket
import threading
import time
import weakref
from pathlib import Path

from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch.messages import GREETING, MAGIC, START_SECONDS, parse_greeting
from legionpy_sandbox.per_process import PerProcess


class NoGreeting(Exception):
    """The process ended, or wrote something else, which is the argument."""


class Worker(abc.ABC):
    """A process that speaks the worker protocol on `socket`. Any thread may call any method."""

    isolation: Isolation

    def __init__(self, connection: socket.socket, pid: int, root: str | None) -> None:
        self.socket = connection
        self._root_path = root
        self._folder: str | None = None
        self.pid = pid  # of a spawned worker, the outermost of its processes
        self._closed = False
        self._lock = threading.RLock()  # re-entrant, for signal handlers
        self._peers = _open.get()
        self._peers.add(self)

    @functools.cached_property
    def folder(self) -> Path | None:
        """The worker's own folder, whose content is hostile. The host may use it between steps."""
        return Path(self._folder) if self._folder else None

    def note_new_step(self) -> None:
        """Has the warden count what the host has put in the folder, before the next write."""
        if self._folder and not self.inherited:
            with contextlib.suppress(OSError):
                os.utime(self._folder, ns=(time.time_ns(), os.stat(self._folder).st_mtime_ns))

    @property
    def inherited(self) -> bool:
        """True in a forked child of the host, where no method touches the process."""
        return self._peers is not _open.get()

    def interrupt(self) -> None:
        """Sends SIGUSR1, where that is possible."""
        if not self.inherited:
            with self._lock:
                if not self._closed:
                    self._interrupt()

    def kill(self) -> None:
        """Ends the process, and wakes any thread that waits on the socket."""
        if not self.inherited:
            with self._lock:
                if not self._closed:
                    self._kill()
                    self._hang_up()

    def close(self) -> None:
        """Ends the process and releases all that it held."""
        if self.inherited:
            self.disown()
        else:
            with self._lock:
                if not self._closed:
                    self._closed = True
                    self._hang_up()
                    self.socket.close()
                    self._release()

    def exit_reason(self) -> str:
        """Why the socket ended, such as "segmentation fault" or "killed"."""
        return "killed" if self.inherited or self._closed else self._exit_reason()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # the interpreter may be half gone
            self.close()

    def await_greeting(self) -> None:
        self.socket.settimeout(START_SECONDS)
        head = self._receive(GREETING.size)
        magic, length = GREETING.unpack(head)
        if magic != MAGIC:
            raise NoGreeting(head)
        news, _, name = self._receive(length).partition(b"\0")
        isolation = parse_greeting(news)
        if self._root_path and name.isalnum():
            self._folder = f"{self._root_path}{os.sep}{name.decode()}"
        assert isolation is not None
        self.isolation = isolation
        self.socket.settimeout(None)

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = self.socket.recv(size - len(data))
            except ConnectionError:
                more = b""
            if not more:
                raise NoGreeting(data)
            data += more
        return data

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        """Drops a forked child's copies, without the shutdown that the parent would feel."""
        drop(self.socket)

    @abc.abstractmethod
    def _interrupt(self) -> None: ...

    @abc.abstractmethod
    def _kill(self) -> None: ...

    @abc.abstractmethod
    def _release(self) -> None: ...

    @abc.abstractmethod
    def _exit_reason(self) -> str: ...


def drop(connection: socket.socket) -> None:
    """Closes at once; close() would wait for files made from the socket."""
    with contextlib.suppress(OSError):
        os.close(connection.detach())


def _disown_all(workers: "weakref.WeakSet[Worker]") -> None:
    for worker in list(workers):
        worker.disown()


_open: "PerProcess[weakref.WeakSet[Worker]]" = PerProcess(weakref.WeakSet, _disown_all)
