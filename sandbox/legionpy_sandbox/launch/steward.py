"""The process that looks after the folders in one root: it keeps their quotas, and removes them.

That work shows it the names of snippets' files, so it can't be the template's, whose memory every
later worker inherits. It is nobody's child, and stays until the last worker has gone.
"""

import contextlib
import os
import resource
import select
import socket
import struct
from dataclasses import dataclass

from legionpy_sandbox.jail import Disk
from legionpy_sandbox.jail.warden import Warden
from legionpy_sandbox.launch.removal import remove

# From a new worker: its pid and its folder's name, with a pidfd where the system has them. Then
# 0 and that name, with its seccomp listener.
NEWS = struct.Struct("=i32s")
_WATCH_SECONDS = 0.25


@dataclass
class _Tenant:
    pid: int
    folder: str
    pidfd: int | None
    listener: int | None = None


class Steward:
    def __init__(self, inbox: socket.socket, disk: Disk) -> None:
        self._inbox, self._disk = inbox, disk
        self._tenants: dict[bytes, _Tenant] = {}  # by the folder's name
        self._names: dict[int, bytes] = {}  # by pidfd
        self._wardens: dict[int, Warden] = {}  # by listener
        self._poller = select.epoll()
        self._proc: int | None = None
        with contextlib.suppress(OSError):
            if os.readlink("/proc/self") == str(os.getpid()):  # not another namespace's
                self._proc = os.open("/proc", os.O_PATH)
        with contextlib.suppress(OSError, ValueError):  # each worker takes two descriptors
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def run(self) -> None:
        self._poller.register(self._inbox, select.EPOLLIN)
        while self._inbox.fileno() >= 0 or self._tenants:
            is_blind = len(self._names) < len(self._tenants)
            # One at a time, since dealing with it may close another's descriptor.
            for descriptor, events in self._poller.poll(_WATCH_SECONDS if is_blind else -1, 1):
                self._attend(descriptor, events)
            if is_blind:
                self._look_for_the_dead()
        remove(self._disk.root)

    def _attend(self, descriptor: int, events: int) -> None:
        if descriptor in self._names:
            self._evict(self._names[descriptor])
        elif descriptor not in self._wardens:
            self._read_news()
        elif events & select.EPOLLIN:
            self._wardens[descriptor].answer()
        else:
            self._poller.modify(descriptor, select.EPOLLONESHOT)  # its worker is ending

    def _read_news(self) -> None:
        packet, descriptors, _, _ = socket.recv_fds(self._inbox, NEWS.size, 1)
        if not packet:
            self._poller.unregister(self._inbox)
            self._inbox.close()
            return
        pid, name = NEWS.unpack(packet)
        descriptor = descriptors[0] if descriptors else None
        if pid:
            folder = os.path.join(self._disk.root, name.decode())
            self._tenants[name] = _Tenant(pid, folder, descriptor)
            if descriptor is not None:
                self._names[descriptor] = name
                self._poller.register(descriptor, select.EPOLLIN)
        elif descriptor is not None:
            self._appoint_warden(self._tenants.get(name), descriptor)

    def _appoint_warden(self, tenant: _Tenant | None, listener: int) -> None:
        if tenant is None or tenant.pidfd is None:
            os.close(listener)  # which makes every watched call fail
            return
        tenant.listener = listener
        self._wardens[listener] = Warden(
            listener, tenant.pid, tenant.pidfd, tenant.folder, self._disk, self._proc
        )
        self._poller.register(listener, select.EPOLLIN)

    def _look_for_the_dead(self) -> None:
        for name, tenant in list(self._tenants.items()):
            try:
                os.kill(tenant.pid, 0)
            except OSError:
                self._evict(name)

    def _evict(self, name: bytes) -> None:
        tenant = self._tenants.pop(name)
        for descriptor, table in ((tenant.pidfd, self._names), (tenant.listener, self._wardens)):
            if descriptor is not None:
                del table[descriptor]
                self._poller.unregister(descriptor)
                os.close(descriptor)
        remove(tenant.folder)
