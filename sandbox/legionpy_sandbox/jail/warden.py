"""Keeps a worker within its quota. It runs in another process, outside the jail.

Without privileges Linux has no quota for a folder. So seccomp holds each call that could take disk
space until the warden has answered it. The warden charges the most that the call could take, going
by its numbers alone, since other threads could change what its pointers and descriptors refer to.
When the charges reach the quota, it stops the worker and measures what is really in use.
"""

import contextlib
import errno
import fcntl
import mmap
import os
import signal
import stat
import struct
from typing import NamedTuple

from legionpy_sandbox.folder import most_files
from legionpy_sandbox.jail import Disk, libc, usage
from legionpy_sandbox.jail.syscalls import WITH_WRITING
from legionpy_sandbox.jail.usage import BLOCK

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104  # SECCOMP_IOCTL_NOTIF_*
_REQUEST = struct.Struct("=QI4xi12x6Q")  # id, thread, the call's number, its arguments
_ANSWER = struct.Struct("=QqiI")  # id, result, minus errno, flags
_CONTINUE = _SAME_CORE = 1
_STOP_SECONDS = 2
_SLACK = 16 * BLOCK  # so that threads can still wake each other when the folder is full
_LOW_BITS = 0xFFFFFFFF
_NAMES = {getattr(call, os.uname().machine, None): name for name, call in WITH_WRITING.items()}


class _Cost(NamedTuple):
    size: int = 0
    files: int = 0
    slack: int = 0


class Warden:
    def __init__(
        self, listener: int, pid: int, pidfd: int, folder: str, disk: Disk, proc: int | None
    ) -> None:
        """`proc` is a descriptor of /proc, if there is one."""
        self._listener = listener
        self._pid, self._pidfd, self._folder, self._proc = pid, pidfd, folder, proc
        self._data_folders = (folder, *disk.mounts)
        self._most_bytes, self._most_files = disk.megabytes << 20, most_files(disk.megabytes)
        self._bytes = self._files = 0  # never less than what the worker holds
        self._has_shared_mapping = False
        self._measured_for: set[int] = set()  # threads whose call is about to come again
        self._stamp = -1
        with contextlib.suppress(OSError):  # since Linux 6.6, and several times faster
            fcntl.ioctl(listener, _SET_FLAGS, _SAME_CORE)

    def answer(self) -> None:
        """Deals with one waiting call."""
        request = bytearray(_REQUEST.size)
        with contextlib.suppress(OSError):  # the call was interrupted, or the worker has died
            fcntl.ioctl(self._listener, _RECEIVE, request)
            ticket, thread, number, *arguments = _REQUEST.unpack(request)
            error = self._decide(thread, _NAMES[number], arguments)
            if error == errno.EDQUOT:  # as the kernel does at RLIMIT_FSIZE; the guest explains it
                self._signal(signal.SIGXFSZ)
            if error is not None:
                answer = _ANSWER.pack(ticket, 0, -error, 0 if error else _CONTINUE)
                fcntl.ioctl(self._listener, _SEND, answer)

    def _decide(self, thread: int, name: str, arguments: list[int]) -> int | None:
        """An errno, 0 to let the call go on, or None if the worker will make it again."""
        if refusal := self._refusal(thread, name, arguments):
            return refusal
        cost = self._cost(thread, name, arguments)
        if not (cost.size or cost.files):
            return 0
        if thread in self._measured_for:
            self._measured_for.remove(thread)
        elif not (self._fits(cost) and self._is_current()) and self._measure(thread):
            self._measured_for.add(thread)
            return None
        if not self._fits(cost):
            return errno.ENOMEM if name == "mremap" else errno.EDQUOT  # realloc then copies
        self._bytes += cost.size + 2 * BLOCK  # it may begin and end in blocks of their own
        self._files += cost.files
        return 0

    def _fits(self, cost: _Cost) -> bool:
        has_bytes = self._bytes + cost.size <= self._most_bytes + cost.slack
        return has_bytes and (not cost.files or self._files + cost.files <= self._most_files)

    def _refusal(self, thread: int, name: str, arguments: list[int]) -> int:
        if name == "tgkill":
            return errno.EPERM
        if name in ("open", "openat", "mkdir", "mkdirat"):
            mode = arguments[{"mkdir": 1, "openat": 3}.get(name, 2)]
            needed = 0o700 if name.startswith("mkdir") else 0o400  # to measure and remove it
            if mode & needed != needed or mode & (stat.S_ISUID | stat.S_ISGID):
                return errno.EPERM
        elif name in ("mmap", "mprotect") and arguments[2] & mmap.PROT_EXEC:
            return errno.EACCES if self._is_data(thread, name, arguments) else 0
        return 0

    def _is_data(self, thread: int, name: str, arguments: list[int]) -> bool:
        """Whether this maps a file of the folder or a mount, which no loader may take as code.

        Threads could race this check, but only from native code, which has nothing to gain by it.
        """
        if self._proc is None:
            return False
        try:
            if name == "mmap":
                path = os.readlink(f"{thread}/fd/{arguments[4] & _LOW_BITS}", dir_fd=self._proc)
                return path.startswith(usage.prefixes(self._data_folders))
            start, end = arguments[0], arguments[0] + arguments[1]
            mappings = usage.mappings_under(self._data_folders, self._proc, thread)
            return any(mapping.start < end and start < mapping.end for mapping in mappings)
        except OSError as error:
            return error.errno == errno.ENAMETOOLONG

    def _cost(self, thread: int, name: str, arguments: list[int]) -> _Cost:
        if name in ("write", "pwrite64", "ftruncate"):
            return self._cost_of_writing(thread, name, arguments)
        if name == "mmap":
            if not arguments[3] & mmap.MAP_SHARED:
                return _Cost()
            self._has_shared_mapping = True
            return _Cost(arguments[1] if arguments[2] & mmap.PROT_WRITE else 0)
        if name == "mprotect":
            opens_it = self._has_shared_mapping and arguments[2] & mmap.PROT_WRITE
            return _Cost(arguments[1] if opens_it else 0)
        if name == "mremap":
            return _Cost(max(arguments[2] - arguments[1], 0) if self._has_shared_mapping else 0)
        if name.startswith("rename"):  # a longer name can grow a folder
            return _Cost(1, slack=_SLACK)
        return _Cost(files=1)

    def _cost_of_writing(self, thread: int, name: str, arguments: list[int]) -> _Cost:
        """Holes are charged too. A race could hide one from this, but a hole takes no space."""
        descriptor = arguments[0] & _LOW_BITS
        count = 0 if name == "ftruncate" else arguments[2]
        offset = {"ftruncate": arguments[1], "pwrite64": arguments[3]}.get(name)
        if self._proc is not None:
            with contextlib.suppress(OSError):
                found = os.stat(f"{thread}/fd/{descriptor}", dir_fd=self._proc)
                if not stat.S_ISREG(found.st_mode):
                    return _Cost(count, slack=_SLACK)
                if offset is None:
                    offset = self._position(thread, descriptor)
                return _Cost(max(count, offset + count - found.st_size))
        return _Cost(arguments[1] if name == "ftruncate" else count)

    def _position(self, thread: int, descriptor: int) -> int:
        info = os.open(f"{thread}/fdinfo/{descriptor}", os.O_RDONLY, dir_fd=self._proc)
        try:
            return int(os.read(info, 64).split()[1])
        finally:
            os.close(info)

    def _is_current(self) -> bool:
        return self._current_stamp() == self._stamp

    def _current_stamp(self) -> int:
        """The host changes this before each step, since it may have put files in the folder."""
        try:
            return os.stat(self._folder).st_atime_ns
        except OSError:
            return -1

    def _measure(self, thread: int) -> bool:
        """Returns whether it stopped the worker, which makes the waiting call start again."""
        try:
            if self._proc is not None:  # without it the figures only rise, so a race gains nothing
                self._signal(signal.SIGSTOP)
                usage.await_stop(self._proc, self._pid, _STOP_SECONDS)
            used = usage.measure(self._folder, self._proc, thread)
        except OSError:
            self._bytes = max(self._bytes, self._most_bytes + 1)
        else:
            self._stamp = self._current_stamp()
            if used.is_whole:
                self._bytes, self._files = used.size, used.files
                self._has_shared_mapping = used.has_shared_mapping
            else:
                self._bytes, self._files = max(self._bytes, used.size), max(self._files, used.files)
        if self._proc is not None:
            self._signal(signal.SIGCONT)
        return self._proc is not None

    def _signal(self, number: int) -> None:
        libc.call("syscall", libc.PIDFD_SEND_SIGNAL, self._pidfd, number, 0, 0)
