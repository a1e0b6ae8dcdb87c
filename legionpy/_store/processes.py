"""Telling whether another process on this machine has died."""

import os
import sys
from pathlib import Path


def own_mark() -> str | None:
    machine = _machine()
    return machine and f"{os.getpid()} {_stat(os.getpid())[1]} {machine}"


def is_alive(mark: str | None) -> bool | None:
    """None where it can't be known from here."""
    if mark is None:
        return None
    pid, started, machine = mark.split(" ", 2)
    if machine != _machine():
        return None
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    state, started_now = _stat(int(pid))
    if not state or not started:
        return None
    return state not in "ZX" and started_now == started  # neither a zombie nor a reused pid


def _machine() -> str | None:
    """Equal for processes to which a pid means the same; containers share a boot but not pids."""
    if sys.platform == "win32":
        return None  # os.kill can't ask without killing
    if sys.platform != "linux":
        return os.uname().nodename
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if os.readlink("/proc/self") != str(os.getpid()):
            return None  # /proc shows another namespace's processes
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def _stat(pid: int) -> tuple[str, str]:
    """The state and the start time, or empty strings."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return fields[0], fields[19]
    except (OSError, IndexError):
        return "", ""
