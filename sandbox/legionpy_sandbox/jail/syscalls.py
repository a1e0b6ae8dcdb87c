"""The system calls that a worker may make. All others fail."""

import errno
from typing import NamedTuple

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # AUDIT_ARCH_*

OWN_PID = -1  # stands for the worker's pid among a condition's values
_ALL_BITS = 0xFFFFFFFF


class Only(NamedTuple):
    """Allows a call if `argument & mask` is among `values`, and else fails it with `error`.

    With no values the call is never made, and with an error of 0 it seems to have succeeded.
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

# Threads of native libraries (polars, pyarrow, duckdb) and their files. None of these writes.
_FOR_LIBRARIES = {
    # Runtimes wake their own threads with these. They reach nothing outside the process.
    "eventfd2": Syscall(290, 19),
    "epoll_create1": Syscall(291, 20),
    "epoll_ctl": Syscall(233, 21),
    "epoll_wait": Syscall(232, None),
    "epoll_pwait": Syscall(281, 22),
    "pipe2": Syscall(293, 59),  # pyarrow's own signal handling
    # These tell no more than stat does.
    "statx": Syscall(332, 291),
    "access": Syscall(21, None),
    "faccessat": Syscall(269, 48),
    "fadvise64": Syscall(221, 223, Only(3, (), error=0)),  # pyarrow fails if the hint is refused
    # Also F_SETFL, for pyarrow's pipe, and F_GETLK, F_SETLK and F_SETLKW: SQLite and duckdb open
    # no file without a lock.
    "fcntl": Syscall(72, 25, Only(1, (1, 2, 3, 1030, 4, 5, 6, 7))),
    "chdir": Syscall(80, 49),
    "fchdir": Syscall(81, 50),
    # realpath() needs an answer for each part of a path. Reading links would tell of the host.
    "readlink": Syscall(89, None, Only(0, (), error=errno.EINVAL)),
    "readlinkat": Syscall(267, 78, Only(0, (), error=errno.EINVAL)),
}
WITH_FILES = ALLOWED | _FOR_LIBRARIES

# The access mode, O_TRUNC, O_TMPFILE and O_PATH. Landlock's first versions don't govern truncation,
# so it is allowed only along with writing, which they do. Access mode 3 is neither.
_WRITE_ONLY, _READ_WRITE, _CREATE, _TRUNCATE = 0o1, 0o2, 0o100, 0o1000
_OPEN_MASK = 0o3 | _TRUNCATE | 0o20000000 | 0o10000000
_OPEN_MODES = (0, _WRITE_ONLY, _READ_WRITE, _WRITE_ONLY | _TRUNCATE, _READ_WRITE | _TRUNCATE)
_SIGCONT = 18
# The channel and the steward's socket sit above these, where no file can take their numbers.
MOST_DESCRIPTORS = TO_STEWARD = 128

# Only with Landlock, which confines these to the folder, and a warden, which keeps the quota.
# Left out: links, devices, chmod, chown, times and attributes, which Landlock doesn't govern, and
# the ways to write whose size is not among the arguments. Callers fall back from ENOSYS.
WITH_WRITING = WITH_FILES | {
    "open": Syscall(2, None, Only(1, _OPEN_MODES, _OPEN_MASK, errno.EACCES)),
    "openat": Syscall(257, 56, Only(2, _OPEN_MODES, _OPEN_MASK, errno.EACCES)),
    "sendmsg": Syscall(46, 211, Only(0, (TO_STEWARD,))),  # once, to pass the listener; then closed
    "pwrite64": Syscall(18, 68),
    "writev": Syscall(20, 66, Only(0, (), error=errno.ENOSYS)),
    "ftruncate": Syscall(77, 46),
    "mkdir": Syscall(83, None),
    "mkdirat": Syscall(258, 34),
    "rmdir": Syscall(84, None),
    "unlink": Syscall(87, None),
    "unlinkat": Syscall(263, 35),
    "rename": Syscall(82, None),
    "renameat": Syscall(264, 38),
    "renameat2": Syscall(316, 276, Only(4, (0, 1), error=errno.EINVAL)),  # RENAME_NOREPLACE
    "fallocate": Syscall(285, 47, Only(0, (), error=errno.EOPNOTSUPP)),
    # The folder outlives no crash, so these succeed without troubling the disk.
    "fsync": Syscall(74, 82, Only(0, (), error=0)),
    "fdatasync": Syscall(75, 83, Only(0, (), error=0)),
    "msync": Syscall(26, 227, Only(0, (), error=0)),
}

_PROT_WRITE, _PROT_EXEC = 0x2, 0x4


def _has(argument: int, bits: int) -> Only:
    return Only(argument, (bits,), bits)


_TO_A_FILE = ((Only(0, (0,), _ALL_BITS & -MOST_DESCRIPTORS),),)
_OF_A_FILE = Only(3, (0,), _MAP_ANONYMOUS)

# Of the calls above, these wait for the warden if they meet all the conditions of an alternative.
Alternatives = tuple[tuple[Only, ...], ...]
WATCHED: dict[str, Alternatives] = {
    "write": _TO_A_FILE,
    "open": ((_has(1, _CREATE),),),
    "openat": ((_has(2, _CREATE),),),
    "mmap": ((_has(3, _MAP_SHARED),), (_OF_A_FILE, _has(2, _PROT_EXEC))),
    "mprotect": ((_has(2, _PROT_WRITE),), (_has(2, _PROT_EXEC),)),
    "tgkill": ((Only(2, (_SIGCONT,)),),),  # it would undo the warden's stop
    **dict.fromkeys(("pwrite64", "ftruncate", "mkdir", "mkdirat", "mremap"), ((),)),
    **dict.fromkeys(("rename", "renameat", "renameat2"), ((),)),
}

# Calls from this number on are recent: C libraries try them (clone3), and on ENOSYS use older ones.
FIRST_RECENT = 424
