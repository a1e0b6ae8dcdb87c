"""What a snippet prints is in its step's digest, which stored conversations replay against."""

import contextlib

import pytest

from legionpy_sandbox.launch import start_worker
from legionpy_sandbox.wire.channel import HostChannel
from legionpy_sandbox.wire.protocol import Run, Start

CLASSES = """import asyncio
print(asyncio.CancelledError, asyncio.Lock(), asyncio.TaskGroup, type(globals()))"""
MEMBERS = """import asyncio
try: asyncio.gathr
except Exception as e: print(e)
try: asyncio.zzzzzzz
except Exception as e: print(e)"""
IMPORT = "try:\n from math import Sqrt\nexcept Exception as e: print(e)"


@pytest.mark.parametrize(
    ("code", "digest"),
    [(CLASSES, "1299fd678a899447"), (MEMBERS, "0ad4f44fc78fb786"), (IMPORT, "39ed4a52a7057b22")],
    ids=["the guest's own classes", "a wrong member", "a wrong import"],
)
def test_printing_the_sandboxs_own_words_gives_the_digest_that_is_stored(code, digest):
    with contextlib.closing(start_worker()) as worker:
        channel = HostChannel(worker.socket, 2**20)
        start, run = Start(bytes(32), 256, 2000, 2**20, 4), Run(code, 1, True, rules=1)
        channel.send(start, run, timeout=20)
        assert channel.receive(20).digest.hex() == digest
