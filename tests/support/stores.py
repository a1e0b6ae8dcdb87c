"""Helpers for testing stores, with real processes."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time

from legionpy import BusyError

_PRELUDE = """
import os, sys, time
from legionpy import BusyError, ConfigError, RateLimit, RateLimitError, StoreError
from legionpy.stores import Progress, open_store
url = sys.argv[1]
def say(*words): print(*words, flush=True)
def wait(): sys.stdin.readline()
def acquire(store, id="c", **options):
    return store.acquire(id, agent="shop", identity=None, **options)
"""


class Child:
    """Runs code in a new interpreter, which can `say` a line and `wait` for `go`."""

    def __init__(self, code, url):
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PRELUDE + textwrap.dedent(code), url],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def hear(self):
        return self.process.stdout.readline().strip()

    def go(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        with self.process:
            self.process.kill()


def acquire(store, id="c", *, agent="shop", identity=None, **options):
    return store.acquire(id, agent=agent, identity=identity, **options)


def write(store, id="c", entries=(b"{}",), progress=None, **options):
    with contextlib.closing(acquire(store, id, **options)) as writer:
        writer.append(entries, progress)


def acquire_when_free(store, id="c"):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with contextlib.suppress(BusyError):
            return acquire(store, id)
        time.sleep(0.05)
    return acquire(store, id)


def connect(url):
    """A connection of the kind that a user would make to query the store."""
    if url.startswith("sqlite:///"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    import psycopg

    return psycopg.connect(url, autocommit=True)


def sql(url, statement):
    with contextlib.closing(connect(url)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
