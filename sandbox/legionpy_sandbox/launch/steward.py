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

from legionpy_sandbox.folder import TEMP
from legionpy_sandbox.jail import Disk
from legionpy_sandbox.jail.warden import Warden
from legionpy_sandbox.launch.removal import remove

# From a new worker: its pid and its folder's name, with a pidfd where the system has them, and
# then its seccomp listener if it may write.
NEWS = struct.Struct("=i32s")
_WATCH_SECONDS = 0.25


@dataclass(eq=False)
class _Tenant:
    pid: int
    folder: str
    descriptors: list[int]


class Steward:
    def __init__(self, inbox: socket.socket, disk: Disk) -> None:
        self._inbox, self._disk = inbox, disk
        self._tenants: set[_Tenant] = set()
        self._unwatched: set[_Tenant] = set()  # those without a pidfd
        self._holders: dict[int, _Tenant] = {}  # by each of their descriptors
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
            patience = _WATCH_SECONDS if self._unwatched else -1
            # One at a time, since dealing with it may close another's descriptor.
            for descriptor, events in self._poller.poll(patience, 1):
                self._attend(descriptor, events)
            self._look_for_the_dead()
        remove(self._disk.root)

    def _attend(self, descriptor: int, events: int) -> None:
        if descriptor not in self._holders:
            self._read_news()
        elif descriptor in self._wardens and events & select.EPOLLIN:
            self._wardens[descriptor].answer()
        else:  # both descriptors tell when the worker has ended
            self._evict(self._holders[descriptor])

    def _read_news(self) -> None:
        packet, descriptors, _, _ = socket.recv_fds(self._inbox, NEWS.size, 2)
        if not packet:
            self._poller.unregister(self._inbox)
            self._inbox.close()
            return
        pid, name = NEWS.unpack(packet)
        tenant = _Tenant(pid, os.path.join(self._disk.root, name.decode()), descriptors)
        self._tenants.add(tenant)
        if len(descriptors) == 2:
            pidfd, listener = descriptors
            warden = Warden(listener, pid, pidfd, tenant.folder, self._disk, self._proc)
            self._wardens[listener] = warden
        for descriptor in descriptors:
            self._holders[descriptor] = tenant
            self._poller.register(descriptor, select.EPOLLIN)
        if not descriptors:
            self._unwatched.add(tenant)

    def _look_for_the_dead(self) -> None:
        for tenant in list(self._unwatched):
            try:
                os.kill(tenant.pid, 0)
            except OSError:
                self._evict(tenant)

    def _evict(self, tenant: _Tenant) -> None:
        self._tenants.remove(tenant)
        self._unwatched.discard(tenant)
        for descriptor in tenant.descriptors:
            del self._holders[descriptor]
            self._wardens.pop(descriptor, None)
            self._poller.unregister(descriptor)
            os.close(descriptor)
        try:  # most are as they were made
            os.rmdir(f"{tenant.folder}/{TEMP}")
            os.rmdir(tenant.folder)
        except OSError:
            remove(tenant.folder)
