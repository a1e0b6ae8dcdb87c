"""A stored step of format 1 fails as it did, word for word, in a worker whose next step doesn't."""

import contextlib

import msgspec
import pytest

from legionpy_sandbox.launch import start_worker
from legionpy_sandbox.wire.channel import HostChannel
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Offer, Run, Start
from support.processes import linux_only

# The libraries, what fails, the digest that release 0.1.0 gave for printing the error, and what
# must work next if that isn't the same code.
CASES = [
    ((), "import os", "9070bd9a13c39b2e", ""),
    ((), "from concurrent.futures import wait", "8473decbe633b947", ""),
    ((), "open('a', 'w')", "0a5e616786ce77ee", ""),
    ((), "import io; io.open", "a00211fa63e09f05", "io.open('a', 'w')"),
    ((), "from contextlib import redirect_stderr", "ca8c7654715111f8", ""),
    (
        ("sqlite3",),
        "import sqlite3; sqlite3.connect(':memory:').row_factory = None",
        "242582943cf12e80",
        "",
    ),
    (
        ("sqlite3",),
        "import sqlite3; sqlite3.connect('a').execute('create table t(a)')",
        "4739c251c2fe9ea5",
        "",
    ),
    (("tempfile",), "import tempfile; tempfile.mkstemp()", "b3376e4a1aa1f208", ""),
    (("pathlib",), "import pathlib; pathlib.Path('a').write_text('a')", "590f2608e97a89f3", ""),
    (("pathlib",), "import pathlib; pathlib.Path('a').mkdir()", "a85f3725bda8afbd", ""),
    (("logging",), "import logging; logging.root._cache", "a57793056e94fcce", ""),
]


@linux_only
@pytest.mark.parametrize(
    ("libraries", "old", "digest", "new"),
    [
        pytest.param(*case, id=case[1], marks=[pytest.mark.slow] if case[0] else [])
        for case in CASES
    ],
)
def test_an_old_step_gives_the_stored_digest_and_a_new_one_succeeds(libraries, old, digest, new):
    offer = Offer(msgspec.msgpack.encode(Manifest(libraries=libraries)))
    printing = f"try:\n {old}\nexcept BaseException as e: print(type(e), e)"
    with contextlib.closing(start_worker(libraries, disk_mb=8)) as worker:
        channel = HostChannel(worker.socket, 2**22)
        channel.send(Start(bytes(32), 512, 4000, 2**22, 4), offer, timeout=20)
        channel.send(Run(printing, 1, True, rules=1), timeout=20)
        assert channel.receive(20).digest.hex() == digest
        channel.send(Run(new or old, 2, True), timeout=20)
        assert channel.receive(20).problem is None
