"""How a new worker comes by its folder, and by a steward to look after it."""

import os
import socket
import sys
from os import urandom  # the real one: the guest replaces it with a seeded one

from legionpy_sandbox import folder
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.jail import Disk, Jail
from legionpy_sandbox.launch.folders import Plan

if sys.platform == "linux":
    from legionpy_sandbox.jail import libc
    from legionpy_sandbox.jail.syscalls import TO_STEWARD
    from legionpy_sandbox.launch.steward import NEWS, Steward


class Tenancy:
    def __init__(self, plan: Plan, root: str | None) -> None:
        self._plan = plan
        mounts = tuple(mount.path for mount in plan.mounts)
        rights = [(root, os.W_OK), *((path, os.R_OK) for path in mounts)] if root else []
        self._unseen = [path for path, right in rights if not os.access(path, right)]
        self.disk = Disk(root, plan.disk_mb, mounts) if root and not self._unseen else None
        self._to_steward: socket.socket | None = None
        self._pidfd: int | None = None

    def start_steward(self) -> int | None:
        """Returns a descriptor that must stay open, and that hangs up if the steward dies."""
        if sys.platform != "linux" or self.disk is None:
            return None
        inbox, self._to_steward = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with inbox:
            if (middle := os.fork()) == 0:
                try:
                    if os.fork() == 0:
                        self._to_steward.close()
                        for stream in range(3):  # or the host would not see them end
                            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                        Steward(inbox, self.disk).run()
                finally:
                    os._exit(0)
        os.waitpid(middle, 0)
        self.disk = self.disk._replace(no_warden=self._prepare_for_wardens())
        return self._to_steward.fileno()

    def _prepare_for_wardens(self) -> str:
        """Returns why there can be none, if so."""
        assert self._to_steward is not None
        if (pidfd := _own_pidfd()) is None:
            return "the quota can't be kept, since the system refused pidfd_open"
        os.close(pidfd)
        try:
            moved = os.dup2(self._to_steward.fileno(), TO_STEWARD, inheritable=False)
        except OSError:
            return f"the quota can't be kept, since `ulimit -n` is not above {TO_STEWARD}"
        self._to_steward.close()
        self._to_steward = socket.socket(fileno=moved)
        return ""

    def enter(self, jail: Jail) -> tuple[Isolation, str]:
        """In a new worker: makes its folder and raises the walls. Gives the folder's name too."""
        if self.disk is None:
            return self._explained(jail.enter()), ""
        # Landlock doesn't govern stat, so the name is one that no other worker can guess.
        name = urandom(16).hex()
        path = os.path.join(self.disk.root, name)
        self._make(path)
        self._pidfd = _own_pidfd() if self._to_steward else None
        isolation = jail.enter(path, lambda listener: self._report(name, listener))
        self._settle_in(path, writable=jail.can_write)
        return isolation, name if self._plan.disk_mb else ""

    def _report(self, name: str, listener: int | None) -> None:
        assert self._to_steward is not None
        descriptors = [each for each in (self._pidfd, listener) if each is not None]
        with self._to_steward as steward:
            socket.send_fds(steward, [NEWS.pack(os.getpid(), name.encode())], descriptors)
        if self._pidfd is not None:
            os.close(self._pidfd)

    def _make(self, path: str) -> None:
        os.umask(0o022)  # an archive records its members' modes. The folder keeps others out.
        os.mkdir(path, 0o700)
        os.chdir(path)
        if self._plan.disk_mb:
            os.mkdir(folder.TEMP)
        for mount in self._plan.mounts:
            if sys.platform == "win32":  # a symbolic link takes a privilege there
                import _winapi

                _winapi.CreateJunction(mount.path, os.path.join(path, mount.name))
            else:
                os.symlink(mount.path, mount.name)

    def _settle_in(self, path: str, *, writable: bool) -> None:
        """Tells the guest and its libraries where they are."""
        folder.path, folder.writable, folder.disk_mb = path, writable, self._plan.disk_mb
        folder.mounts = {mount.name: mount.path for mount in self._plan.mounts}
        if writable:
            temp = os.path.join(path, folder.TEMP)
            os.environ["TMPDIR"] = os.environ["HOME"] = temp
            if tempfile := sys.modules.get("tempfile"):
                vars(tempfile)["tempdir"] = temp

    def _explained(self, isolation: Isolation) -> Isolation:
        if not self._unseen:
            return isolation
        sentence = f"Snippets have no files: the launcher keeps them from {self._unseen[0]}."
        return Isolation(**{**vars(isolation), "missing": (*isolation.missing, sentence)})


def _own_pidfd() -> int | None:
    try:
        return libc.call("syscall", libc.PIDFD_OPEN, os.getpid(), 0)
    except OSError:
        return None
