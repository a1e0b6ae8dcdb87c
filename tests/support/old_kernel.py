"""A launcher under which some of the kernel's features really fail, as on an older system.

Usage: old_kernel.py FEATURE,FEATURE COMMAND...
"""

import ctypes
import errno
import os
import struct
import sys

_ARM = os.uname().machine == "aarch64"

# Each call as (number, the first argument that it fails for or None, errno).
_FEATURES = {
    "landlock": [(number, None, errno.ENOSYS) for number in (444, 445, 446)],
    "landlock_restrict": [(446, None, errno.EPERM)],
    "seccomp": [(167 if _ARM else 157, 22, errno.EINVAL), (277 if _ARM else 317, None, 38)],
    "listener": [(277 if _ARM else 317, None, errno.EBUSY)],
    "pidfd": [(434, None, errno.ENOSYS)],
    "namespaces": [(97 if _ARM else 272, None, errno.EPERM)],
    "mount": [(40 if _ARM else 165, None, errno.EPERM)],
    "rlimits": [(261 if _ARM else 302, 0, errno.EPERM), (164 if _ARM else 160, None, errno.EPERM)],
}


def without(*features):
    """The launcher's words."""
    return [sys.executable, "-I", "-S", __file__, ",".join(features)]


def disable(*features):
    program = []
    for number, argument, error in (call for name in features for call in _FEATURES[name]):
        check = [] if argument is None else [(0x20, 0, 0, 16), (0x15, 0, 1, argument)]
        program += [(0x20, 0, 0, 0), (0x15, 0, len(check) + 1, number), *check]
        program.append((0x06, 0, 0, 0x50000 | error))
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in program))
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_ulong]
    assert prctl(38, 1, None, 0, 0) == 0
    assert prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0


if __name__ == "__main__":
    disable(*filter(None, sys.argv[1].split(",")))
    os.execvp(sys.argv[2], sys.argv[2:])
