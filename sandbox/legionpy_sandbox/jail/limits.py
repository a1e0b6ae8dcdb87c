"""Resource limits and privileges."""

import contextlib
import errno
import mmap
import os
import resource
import signal
import struct

from legionpy_sandbox.jail import libc
from legionpy_sandbox.jail.syscalls import MOST_DESCRIPTORS

_CAPABILITY_VERSION_3 = 0x20080522
_LARGEST = 1 << 62
# Work buffers and stacks stay well below this. An allocator's arena is commonly a gigabyte.
_MOST_RESERVED_MB = 512

_FIXED = (
    (resource.RLIMIT_CORE, 0),
    (resource.RLIMIT_MEMLOCK, 0),
    (resource.RLIMIT_NOFILE, MOST_DESCRIPTORS),
)


def die_with(parent: int) -> None:
    """Has the kernel kill this process when the thread that forked it ends."""
    with contextlib.suppress(OSError):  # the parent's own watch remains
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def volunteer_for_oom_killer() -> None:
    """When the machine runs out of memory, a worker should go before the host."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def keep_memory_out_of_dumps() -> None:
    """A system that pipes core dumps to a program ignores RLIMIT_CORE."""
    with contextlib.suppress(OSError), open("/proc/self/coredump_filter", "w") as file:
        file.write("0")


def hide_from_peers() -> None:
    """No core dump, and no access to this process's memory by others of the same user."""
    with contextlib.suppress(OSError):
        libc.prctl(libc.PR_SET_DUMPABLE, 0)


def drop_capabilities() -> None:
    """Leaves root with no more than the owner's rights."""
    try:
        libc.call("capset", struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    except OSError as error:
        if os.geteuid() == 0:
            raise OSError(error.errno, "root's capabilities could not be dropped") from None


def lower_fixed_limits(file_bytes: int) -> None:
    for limit, value in (*_FIXED, (resource.RLIMIT_FSIZE, min(file_bytes, _LARGEST))):
        with contextlib.suppress(OSError, ValueError):  # these only back up the other walls
            _lower(limit, value)


def require_few_descriptors() -> None:
    """A file with a higher number could be written without the warden's knowing."""
    if not 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] <= MOST_DESCRIPTORS:
        raise OSError(errno.EPERM, "RLIMIT_NOFILE could not be lowered")


def cap_memory(size: int) -> None:
    _lower(resource.RLIMIT_AS, min(size, _LARGEST))


def require_no_reserve() -> None:
    """What an allocator has mapped and not yet used can be filled without any limit's noticing."""
    try:
        with open("/proc/self/maps", "rb") as file:
            spans = [row[0].split(b"-") for row in map(bytes.split, file) if row[4] == b"0"]
        with open("/proc/self/status", "rb") as file:
            used = [row.split()[1] for row in file if row.startswith((b"RssAnon:", b"VmSwap:"))]
    except OSError:  # a launcher hides /proc
        return
    mapped = sum(int(end, 16) - int(start, 16) for start, end in spans)
    if used and (megabytes := (mapped >> 20) - (sum(map(int, used)) >> 10)) > _MOST_RESERVED_MB:
        raise OSError(
            errno.ENOMEM,
            f"Python or a library reserved {megabytes:,} MB as it loaded, "
            "which can be filled on top of memory_mb",
        )


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    if 0 <= hard < value:
        value = hard
    resource.setrlimit(limit, (value, value))


def address_space() -> int:
    """This process's size, found as the lowest cap under which it can still map a page.

    Unlike reading /proc, this works under any launcher and shows that the cap is enforced.
    """
    try:
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    except OSError:
        raise OSError(errno.EPERM, "the system refused to tell RLIMIT_AS") from None
    if _has_room_under(0):
        raise OSError(errno.ENOTSUP, "this system doesn't enforce RLIMIT_AS")
    low, high = 0, hard if 0 <= hard < _LARGEST else _LARGEST
    while high - low > mmap.PAGESIZE:
        middle = (low + high) // 2
        low, high = (low, middle) if _has_room_under(middle) else (middle, high)
    return high


def _has_room_under(size: int) -> bool:
    before = resource.getrlimit(resource.RLIMIT_AS)
    try:
        resource.setrlimit(resource.RLIMIT_AS, (size, before[1]))
    except (OSError, ValueError):
        raise OSError(errno.EPERM, "the system refused to set RLIMIT_AS") from None
    try:
        mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    return True
