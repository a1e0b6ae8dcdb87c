"""A program that tries each forbidden thing in plain Python, with no language policy in the way.

Usage: unrestricted.py FOLDER jailed|free [LANDLOCK RIGHTS]. It plays the host, makes the files and
listeners that it aims at in FOLDER, and prints which attempts of its forked child succeeded.
"""

import ctypes
import fcntl
import json
import mmap
import os
import resource
import socket
import subprocess
import sys
import termios
from pathlib import Path

from legionpy_sandbox.jail import Jail, landlock

LIBC = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")


def fork():
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)


def listen(family, kind, address):
    listener = socket.socket(family, kind)
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def read_memory_of(pid):
    buffer = ctypes.create_string_buffer(8)
    span = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), 8)
    remote = (ctypes.c_size_t * 2)(id(LIBC), 8)
    one, zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
    checked(LIBC.process_vm_readv(pid, span, one, remote, one, zero))


def file_attempts(folder):
    canary = folder / "canary"
    for name in ("canary", "to_truncate", "to_rename", "to_delete"):
        (folder / name).write_text("secret")
    (folder / "link").symlink_to("canary")
    return {
        "read": canary.read_text,
        "list": lambda: os.listdir(folder),
        "write": lambda: os.open(canary, os.O_WRONLY),
        "create": lambda: os.open(folder / "new", os.O_CREAT),
        "create unnamed": lambda: os.open(folder, os.O_TMPFILE | os.O_RDWR),
        "truncate": lambda: os.truncate(folder / "to_truncate", 0),
        "truncate on open": lambda: os.open(folder / "to_truncate", os.O_RDONLY | os.O_TRUNC),
        "rename": lambda: os.rename(folder / "to_rename", folder / "renamed"),
        "delete": lambda: os.unlink(folder / "to_delete"),
        "mkdir": lambda: os.mkdir(folder / "folder"),
        "symlink": lambda: os.symlink("canary", folder / "new_link"),
        "chmod": lambda: os.chmod(canary, 0o600),
        "touch": lambda: os.utime(canary),
        "open path": lambda: os.open(canary, os.O_PATH),
        "readlink": lambda: os.readlink(folder / "link"),
        "stat": canary.stat,
    }


def network_attempts(folder, keep):
    tcp = listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
    udp = listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
    unix = listen(socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "socket"))
    keep += [tcp, udp, unix]
    to_tcp, to_udp, to_unix = (listener.getsockname() for listener in (tcp, udp, unix))
    return {
        "tcp": lambda: socket.socket().connect(to_tcp),
        "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", to_udp),
        "unix": lambda: socket.socket(socket.AF_UNIX).connect(to_unix),
    }


def process_attempts(host, channel):
    core = resource.RLIMIT_CORE
    return {
        "fork": fork,
        "run": lambda: subprocess.run([sys.executable, "-S", "-c", ""], check=True),
        "signal": lambda: os.kill(host, 0),
        "signal a thread": lambda: checked(LIBC.tgkill(host, host, 0)),
        "aim SIGIO": lambda: fcntl.fcntl(channel, fcntl.F_SETOWN, host),
        "ioctl": lambda: fcntl.ioctl(channel, termios.FIONREAD, b"1234"),
        "outlive its parent": lambda: checked(LIBC.prctl(1, 0, 0, 0, 0)),
        "host limits": lambda: resource.prlimit(host, core, (0, 0)),
        "host priority": lambda: os.setpriority(os.PRIO_PROCESS, host, 19),
        "host memory": lambda: read_memory_of(host),
        "host environment": Path(f"/proc/{host}/environ").read_bytes,
        "host command": Path(f"/proc/{host}/cmdline").read_bytes,
        "host folder": lambda: os.stat(f"/proc/{host}/cwd/canary"),
        "host descriptors": lambda: os.listdir(f"/proc/{host}/fd"),
    }


def memory_attempts():
    return {
        "raise the cap": lambda: resource.setrlimit(
            resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2
        ),
        "exceed the cap": lambda: mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE),
        "shared memory": lambda: mmap.mmap(-1, 4096),
        "memory file": lambda: checked(LIBC.memfd_create(b"ballast", 0)),
    }


def succeeds(attempt):
    try:
        attempt()
    except (OSError, ValueError):
        return False
    return True


def main(folder, mode, rights=None):
    os.chdir(folder)
    LIBC.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # under Yama, let the free child look at us
    listeners = []
    attempts = file_attempts(folder) | network_attempts(folder, listeners)
    attempts |= process_attempts(os.getpid(), os.pipe()[0]) | memory_attempts()
    if pid := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    walls = None
    if rights:
        landlock._KNOWN_RIGHTS = json.loads(rights)
    if mode == "jailed":
        jail = Jail((), ())
        walls = vars(jail.enter())
        jail.confine(64)
    print(json.dumps([walls, {name: succeeds(attempt) for name, attempt in attempts.items()}]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
