"""The few raw system calls that Python has no function for."""

import ctypes
import os

PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434  # some builds of Python lack their functions

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)
_NAMES = ("syscall", "prctl", "capset", "unshare", "mount")
_functions = {name: getattr(_libc, name) for name in _NAMES}


def call(function: str, *arguments: int | bytes | None) -> int:
    # Some are variadic, so a plain int would leave the upper half of its register undefined.
    widened = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = _functions[function](*widened)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int, pointer: bytes | None = None) -> None:
    call("prctl", option, value, pointer, 0, 0)
