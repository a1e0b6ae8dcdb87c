"""Spawning on Windows, where a socket can't be a process's stdin and nothing can fork."""

import contextlib
import functools
import socket
import struct
import subprocess
import sys
import threading
from typing import IO


def spawn(
    argv: list[str], environment: dict[str, str] | None, connection: socket.socket
) -> "subprocess.Popen[bytes]":
    """Starts a process whose stdin and stdout are relayed to `connection`, which this closes."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        argv,
        bufsize=0,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # out of Ctrl-C's reach
    )
    try:
        _tie_to_host(process)
    except OSError:
        process.kill()
        process.communicate()
        raise
    for relay, end, stream in (
        (_to_worker, connection.dup(), process.stdin),
        (_to_host, connection, process.stdout),
    ):
        threading.Thread(target=relay, args=(end, stream), name="legionpy-io", daemon=True).start()
    return process


def _to_worker(connection: socket.socket, stdin: IO[bytes]) -> None:
    with contextlib.suppress(OSError), connection, stdin:
        while data := connection.recv(1 << 16):
            while data:
                data = data[stdin.write(data) :]


def _to_host(connection: socket.socket, stdout: IO[bytes]) -> None:
    with contextlib.suppress(OSError), connection, stdout:
        while data := stdout.read(1 << 16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_RDWR)


def _tie_to_host(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        import ctypes

        handle = ctypes.c_void_p(int(vars(process)["_handle"]))  # Popen has no public one
        if not ctypes.windll.kernel32.AssignProcessToJobObject(ctypes.c_void_p(_job()), handle):
            raise ctypes.WinError()


if sys.platform == "win32":

    @functools.cache
    def _job() -> int:
        """A job that is never closed: when the host ends, Windows kills all that is in it."""
        import ctypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job: int = kernel.CreateJobObjectW(None, None)
        kill_on_close, extended_limits = 0x2000, 9
        size = 144 if sys.maxsize > 2**32 else 112  # of JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        limits = struct.pack("<16xI", kill_on_close).ljust(size, b"\0")
        if not kernel.SetInformationJobObject(ctypes.c_void_p(job), extended_limits, limits, size):
            raise ctypes.WinError()
        return job
