"""The system calls that a worker may make. All others fail."""

import errno
from typing import NamedTuple

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # AUDIT_ARCH_*

OWN_PID = -1  # stands for the worker's pid among a condition's values
_ALL_BITS = 0xFFFFFFFF


class Only(NamedTuple):
    """Allows a call if `argument & mask` is among `values`, and else fails it with `error`.

    Only an argument's low 32 bits are read. The kernel ignores the rest in all that are used here.
    """

    argument: int
    values: tuple[int, ...]
    mask: int = _ALL_BITS
    error: int = errno.EPERM


class Syscall(NamedTuple):
    x86_64: int
    aarch64: int | None
    only: Only | None = None


# O_WRONLY, O_RDWR, O_CREAT, O_TRUNC, O_APPEND, O_TMPFILE, and O_PATH, which Landlock doesn't check.
_NOT_FOR_READING = 0o1 | 0o2 | 0o100 | 0o1000 | 0o2000 | 0o20000000 | 0o10000000

# CLONE_VM, _FS, _FILES, _SIGHAND and _THREAD make a thread.
_THREAD = 0x100 | 0x200 | 0x400 | 0x800 | 0x10000
# CLONE_SYSVSEM, _SETTLS, _PARENT_SETTID, _CHILD_CLEARTID and _DETACHED vary with the C library.
_THREAD_OPTIONS = 0x40000 | 0x80000 | 0x100000 | 0x200000 | 0x400000

# Pages of a shared anonymous mapping outlive a partial munmap, so they would escape the memory cap.
_MAP_SHARED, _MAP_ANONYMOUS = 0x01, 0x20
_COUNTED_MAPPING = Only(3, (0, _MAP_SHARED, _MAP_ANONYMOUS), _MAP_SHARED | _MAP_ANONYMOUS)

ALLOWED = {
    # Descriptors that are already open
    "read": Syscall(0, 63),
    "write": Syscall(1, 64),
    "readv": Syscall(19, 65),
    "writev": Syscall(20, 66),
    "pread64": Syscall(17, 67),
    "lseek": Syscall(8, 62),
    "close": Syscall(3, 57),
    "dup": Syscall(32, 23),
    "fstat": Syscall(5, 80),
    "getdents64": Syscall(217, 61),
    # F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC. Not F_SETOWN, which aims signals, nor locks.
    "fcntl": Syscall(72, 25, Only(1, (1, 2, 3, 1030))),
    # FIOCLEX, FIONBIO
    "ioctl": Syscall(16, 29, Only(1, (0x5451, 0x5421), error=errno.ENOTTY)),
    # Imports
    "open": Syscall(2, None, Only(1, (0,), _NOT_FOR_READING, errno.EACCES)),
    "openat": Syscall(257, 56, Only(2, (0,), _NOT_FOR_READING, errno.EACCES)),
    "stat": Syscall(4, None),
    "lstat": Syscall(6, None),
    "newfstatat": Syscall(262, 79),
    "getcwd": Syscall(79, 17),
    # Memory
    "brk": Syscall(12, 214),
    "mmap": Syscall(9, 222, _COUNTED_MAPPING),
    "munmap": Syscall(11, 215),
    "mremap": Syscall(25, 216),
    "mprotect": Syscall(10, 226),
    # MADV_NORMAL to _DONTNEED, _FREE, _HUGEPAGE, _NOHUGEPAGE
    "madvise": Syscall(28, 233, Only(2, (0, 1, 2, 3, 4, 8, 14, 15), error=errno.EINVAL)),
    # Threads
    "clone": Syscall(56, 220, Only(0, (_THREAD,), _ALL_BITS & ~_THREAD_OPTIONS)),
    # FUTEX_WAIT, _WAKE, _REQUEUE, _CMP_REQUEUE, _WAKE_OP and the two _BITSETs. Not the
    # priority-inheriting operations, which have a history of kernel bugs.
    "futex": Syscall(202, 98, Only(1, (0, 1, 3, 4, 5, 9, 10), 0x7F, errno.ENOSYS)),
    "set_robust_list": Syscall(273, 99),
    "rseq": Syscall(334, 293),
    "sched_yield": Syscall(24, 124),
    "sched_getaffinity": Syscall(204, 123, Only(0, (0, OWN_PID))),
    "exit": Syscall(60, 93),
    "exit_group": Syscall(231, 94),
    # Its own signals
    "rt_sigaction": Syscall(13, 134),
    "rt_sigprocmask": Syscall(14, 135),
    "rt_sigreturn": Syscall(15, 139),
    "sigaltstack": Syscall(131, 132),
    "restart_syscall": Syscall(219, 128),
    "tgkill": Syscall(234, 131, Only(0, (OWN_PID,))),
    # Time
    "clock_gettime": Syscall(228, 113),
    "clock_getres": Syscall(229, 114),
    "gettimeofday": Syscall(96, 169),
    "time": Syscall(201, None),
    "clock_nanosleep": Syscall(230, 115),
    "nanosleep": Syscall(35, 101),
    "poll": Syscall(7, None),
    "ppoll": Syscall(271, 73),
    "select": Syscall(23, None),
    "pselect6": Syscall(270, 72),
    # Facts about itself and the machine
    "getpid": Syscall(39, 172),
    "gettid": Syscall(186, 178),
    "getuid": Syscall(102, 174),
    "geteuid": Syscall(107, 175),
    "getgid": Syscall(104, 176),
    "getegid": Syscall(108, 177),
    "getrusage": Syscall(98, 165),
    "getrandom": Syscall(318, 278),
    "sysinfo": Syscall(99, 179),
    "uname": Syscall(63, 160),
    # For the memory cap. Without capabilities a hard limit can only go down.
    "prlimit64": Syscall(302, 261, Only(0, (0,))),
}

# Calls from this number on are recent: C libraries try them (clone3), and on ENOSYS use older ones.
FIRST_RECENT = 424
