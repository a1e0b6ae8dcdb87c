"""The folders in one root, and their wardens, as the workers' parent looks after them."""

import contextlib
import os
import select
import socket
import sys

from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.jail import Disk, Jail
from legionpy_sandbox.launch import folders
from legionpy_sandbox.launch.folders import Plan
from legionpy_sandbox.launch.removal import remove

if sys.platform == "linux":
    import fcntl
    import resource

    from legionpy_sandbox.jail import mounts
    from legionpy_sandbox.jail.syscalls import MOST_DESCRIPTORS
    from legionpy_sandbox.jail.warden import Warden


class Estate:
    def __init__(self, plan: Plan, root: str | None) -> None:
        self._plan = plan
        paths = tuple(mount.path for mount in plan.mounts)
        self._unseen = [path for path in (root, *paths) if path and not _is_usable(path)]
        self._root = None if self._unseen else root
        self.disk = Disk(self._root, plan.disk_mb, paths) if self._root else None
        self._expected: dict[int, int] = {}  # pids by serial, until they send their listeners
        self._wardens: dict[int, Warden] = {}  # by listener
        self._listeners: dict[int, int] = {}  # by pid
        self._inbox: socket.socket | None = None
        self._proc: int | None = None
        self._above: int | None = None

    def open(self) -> None:
        """Takes hold of what the jail is about to hide. `enter` closes it all in a worker."""
        if self._root and sys.platform == "linux":
            self._inbox, self._outbox = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._above = os.open(os.path.dirname(self._root), os.O_PATH)
            with contextlib.suppress(OSError):
                if os.readlink("/proc/self") == str(os.getpid()):  # not another namespace's
                    self._proc = os.open("/proc", os.O_PATH)
            with contextlib.suppress(OSError, ValueError):  # each warden takes a descriptor
                most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def make(self, serial: int) -> None:
        if self._root:
            folders.make(folders.path_of(self._root, serial), self._plan)

    def enter(
        self, jail: Jail, serial: int, read_fd: int, write_fd: int
    ) -> tuple[Isolation, int, int]:
        """In a new worker: moves in, raises the walls, and returns them with the channel."""
        if not self._root:
            return self._explained(jail.enter()), read_fd, write_fd
        path = folders.path_of(self._root, serial)
        os.chdir(path)
        os.umask(0o077)
        if sys.platform == "linux":
            assert self._inbox is not None
            held = self._inbox.detach(), self._above, self._proc, *self._wardens
            for descriptor in held:
                if descriptor is not None:
                    os.close(descriptor)
            unwatched = fcntl.fcntl(write_fd, fcntl.F_DUPFD_CLOEXEC, MOST_DESCRIPTORS)
            os.close(write_fd)
            read_fd, write_fd = unwatched if read_fd == write_fd else read_fd, unwatched
            with self._outbox as outbox:
                isolation = jail.enter(
                    path, lambda fd: socket.send_fds(outbox, [b"%d" % serial], [fd])
                )
        else:
            isolation = jail.enter(path)
        folders.settle_in(path, self._plan, writable=jail.can_write)
        return isolation, read_fd, write_fd

    def _explained(self, isolation: Isolation) -> Isolation:
        if not self._unseen:
            return isolation
        sentence = f"Snippets have no files: the launcher doesn't show them {self._unseen[0]}."
        return Isolation(**{**vars(isolation), "missing": (*isolation.missing, sentence)})

    def expect(self, serial: int, pid: int) -> None:
        if self._inbox:
            self._expected[serial] = pid

    def join(self, poller: "select.poll") -> "Estate":
        """From now on the caller passes whatever `poller` reports to `attend`."""
        self._poller = poller
        if self._inbox:
            poller.register(self._inbox, select.POLLIN)
        return self

    def attend(self, descriptor: int, events: int) -> None:
        if warden := self._wardens.get(descriptor):
            if events & select.POLLIN:
                warden.answer()
            elif events & select.POLLHUP:
                self.dismiss(warden.pid)
        elif self._inbox and descriptor == self._inbox.fileno():
            packet, listeners, _, _ = socket.recv_fds(self._inbox, 32, 1)
            for listener in listeners:
                self._appoint(int(packet), listener)

    def _appoint(self, serial: int, listener: int) -> None:
        assert self.disk is not None
        if pid := self._expected.pop(serial, 0):
            path = folders.path_of(self.disk.root, serial)
            self._wardens[listener] = Warden(listener, pid, path, self.disk, self._proc)
            self._listeners[pid] = listener
            self._poller.register(listener, select.POLLIN)
        else:
            os.close(listener)

    def dismiss(self, pid: int) -> None:
        """For a worker that has ended. Its pid may soon be another process's."""
        if (listener := self._listeners.pop(pid, None)) is None:
            self._expected = {serial: p for serial, p in self._expected.items() if p != pid}
        else:
            del self._wardens[listener]
            self._poller.unregister(listener)
            os.close(listener)

    def clear(self, serial: int) -> None:
        if self._root:
            remove(folders.path_of(self._root, serial))

    def close(self) -> None:
        if self._root:
            remove(self._root)
            if sys.platform == "linux":
                with contextlib.suppress(OSError):
                    mounts.hide(self._root)
                with contextlib.suppress(OSError):
                    os.rmdir(os.path.basename(self._root), dir_fd=self._above)


def _is_usable(path: str) -> bool:
    return os.access(path, os.R_OK | os.X_OK)
