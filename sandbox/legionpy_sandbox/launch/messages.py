"""What the host and its processes tell each other before, and apart from, the worker protocol."""

import enum
import errno
import functools
import json
import signal
import struct

from legionpy_sandbox.isolation import Isolation

START_SECONDS = 120  # a cold import of a large library, or a container's first start


class LaunchError(RuntimeError):
    """A worker could not be started."""

    @classmethod
    def from_os(cls, error: OSError) -> "LaunchError":
        advice = {
            errno.EMFILE: " Each sandbox takes a descriptor: close some, or raise `ulimit -n`.",
            errno.EAGAIN: " Each sandbox is a process: close some, or raise the limit on them.",
        }.get(error.errno or 0, "")
        return cls(f"Could not start a sandbox: {error.strerror or error}.{advice}")


class Order(enum.IntEnum):
    """From the host to its template."""

    FORK = 0
    INTERRUPT = 1
    KILL = 2
    RELEASE = 3  # kill, and forget
    EXPLAIN = 4  # comes with a socket, on which to send the exit code if there is one yet


# Workers go by serial numbers, which unlike pids are never reused.
ORDER = struct.Struct("=BQ")  # order, serial
SPARE = struct.Struct("=Qi")  # serial, and pid or minus errno; comes with the worker's socket

# A worker's first bytes, written before it has read any: so they can be trusted.
GREETING = struct.Struct("<8sH")  # MAGIC, length of the rest: JSON, and NUL before a folder's name
MAGIC = b"legionpy"


def greeting(news: Isolation | str | None, folder: str = "") -> bytes:
    """A worker's walls, why it can't start, or None from a template that is ready."""
    body = _as_json(news) + (folder and f"\0{folder}").encode()
    return GREETING.pack(MAGIC, len(body)) + body


@functools.cache
def _as_json(news: Isolation | str | None) -> bytes:
    if isinstance(news, str):
        news = news[-4000:]
    return json.dumps(vars(news) if isinstance(news, Isolation) else news).encode()


@functools.lru_cache(maxsize=16)
def parse_greeting(body: bytes) -> Isolation | None:
    news = json.loads(body)
    if isinstance(news, str):
        raise LaunchError(news)
    return news and Isolation(**{**news, "missing": tuple(news["missing"])})


def describe_exit(code: int) -> str:
    """Words for an exit code, which is negative for a signal."""
    if code >= 0:
        return f"exit status {code}"
    try:
        words = signal.strsignal(-code) or ""
    except ValueError:
        words = ""
    return words.partition(":")[0].lower() or f"signal {-code}"
