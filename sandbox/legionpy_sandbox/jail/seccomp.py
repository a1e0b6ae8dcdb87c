"""Compiles the allow-list to classic BPF and installs it.

libseccomp would do this too, but slim images lack it, and a missing wall is worse than 60 lines.
"""

import ctypes
import errno
import functools
import os
import struct
import sys
from typing import Literal

from legionpy_sandbox.jail import libc
from legionpy_sandbox.jail.syscalls import (
    ALLOWED,
    ARCHITECTURES,
    FIRST_RECENT,
    OWN_PID,
    WATCHED,
    WITH_FILES,
    WITH_WRITING,
    Alternatives,
    Only,
)

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in seccomp_data
_KILL, _FAIL, _ALLOW = 0x80000000, 0x00050000, 0x7FFF0000
_X32 = 0x40000000  # marks a second numbering of the calls, under x86-64's own architecture tag
_ASK = 0x7FC00000
_MODE_FILTER = 2
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_FILTER, _NEW_LISTENER = 1, 8

Access = Literal["nothing", "reading", "writing"]  # to a folder
_TABLES = {"nothing": ALLOWED, "reading": WITH_FILES, "writing": WITH_WRITING}


def prepare(access: Access) -> None:
    """Does the compiling, so that forked workers share it."""
    _compile(_machine(), access)


def install(access: Access) -> int:
    """Binds the calling thread and those it starts.

    With "writing", the watched calls wait for whoever holds the descriptor that this returns.
    """
    try:
        code = program(_machine(), os.getpid(), access)
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        if access != "writing":
            libc.prctl(libc.PR_SET_SECCOMP, _MODE_FILTER, _header(code))
            return -1
        return libc.call("syscall", _SECCOMP[_machine()], _SET_FILTER, _NEW_LISTENER, _header(code))
    except OSError as error:
        raise OSError(error.errno, f"the system refused seccomp ({error.strerror})") from None


def _header(code: bytes) -> bytes:
    address = ctypes.cast(ctypes.c_char_p(code), ctypes.c_void_p).value
    return struct.pack("HP", len(code) // 8, address)


def program(machine: str, pid: int, access: Access = "nothing") -> bytes:
    code, pid_offsets = _compile(machine, access)
    patched = bytearray(code)
    for offset in pid_offsets:
        struct.pack_into("<I", patched, offset, pid)
    return bytes(patched)


@functools.cache
def _machine() -> str:
    machine, bits = os.uname().machine, 64 if sys.maxsize > 2**32 else 32
    if machine not in ARCHITECTURES or bits != 64:
        reason = f"the seccomp filter is for x86-64 and arm64, not {bits}-bit Python on {machine}"
        raise OSError(errno.ENOTSUP, reason)
    return machine


_Instruction = tuple[int, int, int, int]  # operation, skip if true, skip if false, operand
_ALLOWED: _Instruction = (_RETURN, 0, 0, _ALLOW)
_REFUSED: _Instruction = (_RETURN, 0, 0, _FAIL | errno.EPERM)
_GROUP = 12


@functools.cache
def _compile(machine: str, access: Access) -> tuple[bytes, tuple[int, ...]]:
    """The filter, and the places in it where the worker's pid belongs."""
    code: list[_Instruction] = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_JUMP_IF_EQUAL, 1, 0, ARCHITECTURES[machine]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32),
        (_RETURN, 0, 0, _KILL),
    ]
    verdicts = {
        number: _verdict(syscall.only, WATCHED.get(name, ()) if access == "writing" else ())
        for name, syscall in _TABLES[access].items()
        if (number := getattr(syscall, machine)) is not None
    }
    code += [(_JUMP_IF_AT_LEAST, 0, 1, FIRST_RECENT), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    numbers = sorted(verdicts)
    # Installing runs the filter once for each call that the kernel has, so it skips whole groups.
    for first in range(0, len(numbers), _GROUP):
        group = numbers[first : first + _GROUP]
        body = _dispatch({number: verdicts[number] for number in group})
        code += [(_JUMP_IF_AT_LEAST, len(body), 0, group[-1] + 1), *body]
    code.append(_REFUSED)
    packed = b"".join(struct.pack("<HBBI", *head, operand % 2**32) for *head, operand in code)
    return packed, tuple(8 * i + 4 for i, (*_, operand) in enumerate(code) if operand == OWN_PID)


def _dispatch(verdicts: dict[int, list[_Instruction]]) -> list[_Instruction]:
    code = [_REFUSED, _ALLOWED]
    for number, verdict in verdicts.items():
        if verdict == [_ALLOWED]:
            code.insert(0, (_JUMP_IF_EQUAL, len(code) - 1, 0, number))
        else:
            code[:0] = [(_JUMP_IF_EQUAL, 0, len(verdict), number), *verdict]
    return code


def _verdict(only: Only | None, watched_if: Alternatives) -> list[_Instruction]:
    passed = [step for conditions in watched_if for step in _ask_if(conditions)]
    passed += [] if () in watched_if else [_ALLOWED]
    if only is None:
        return passed
    if not (count := len(only.values)):
        return [(_RETURN, 0, 0, _FAIL | only.error)]
    return [
        *_fetch(only),
        *((_JUMP_IF_EQUAL, count - i, 0, value) for i, value in enumerate(only.values)),
        (_RETURN, 0, 0, _FAIL | only.error),
        *passed,
    ]


def _ask_if(conditions: tuple[Only, ...]) -> list[_Instruction]:
    code: list[_Instruction] = [(_RETURN, 0, 0, _ASK)]
    for only in conditions:
        (value,) = only.values
        code[:0] = [*_fetch(only), (_JUMP_IF_EQUAL, 0, len(code), value)]
    return code


def _fetch(only: Only) -> list[_Instruction]:
    masking = [] if only.mask == 0xFFFFFFFF else [(_AND, 0, 0, only.mask)]
    return [(_LOAD, 0, 0, _ARGUMENTS + 8 * only.argument), *masking]
