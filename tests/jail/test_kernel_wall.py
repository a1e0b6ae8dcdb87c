"""The kernel's wall with the language policy switched off, and each of its parts alone."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from legionpy_sandbox.launch.command import environment
from support import old_kernel
from support.processes import NOBODY, as_ordinary_user, linux_only, run_host

pytestmark = linux_only
SCRIPT = Path(old_kernel.__file__).with_name("unrestricted.py")
ALLOCATORS = {name: environment()[name] for name in ("MALLOC_ARENA_MAX", "MIMALLOC_ARENA_RESERVE")}


@pytest.fixture(autouse=True)
def allocators_as_in_a_worker(monkeypatch):
    for name, value in ALLOCATORS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["this user", "an ordinary user"])
def attempt(request):
    """Returns the walls that stood, the attempts that succeeded, and those that failed."""
    ordinary = request.param == "an ordinary user"
    python, options = as_ordinary_user() if ordinary else (sys.executable, {})
    if options:
        options["env"] |= ALLOCATORS

    def run(*arguments, without=()):
        with tempfile.TemporaryDirectory() as folder:
            if options:
                os.chown(folder, NOBODY, NOBODY)
            launcher = [python, *old_kernel.without(*without)[1:]]
            command = [*launcher, python, "-P", SCRIPT, folder, *arguments]
            walls, outcomes = json.loads(subprocess.check_output(command, **options))
        succeeded = {name for name, outcome in outcomes.items() if outcome}
        return walls, succeeded, outcomes.keys() - succeeded

    return run


def test_every_attempt_succeeds_outside_the_jail(attempt):
    _, succeeded, failed = attempt("free")
    assert failed == set()
    assert len(succeeded) > 30


def test_no_attempt_succeeds_inside_it(attempt):
    walls, succeeded, _ = attempt("jailed")
    assert walls["missing"] == []
    namespaces = subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode == 0
    assert succeeded <= (set() if namespaces else {"stat"})


@pytest.mark.parametrize("feature", ["namespaces", "mount"])
@pytest.mark.slow
def test_without_namespaces_only_stat_of_a_known_path_gets_through(attempt, feature):
    walls, succeeded, _ = attempt("jailed", without=[feature])
    assert (walls["missing"], succeeded) == ([], {"stat"})


@pytest.mark.parametrize("rights", ["[13, 0, 0]", "[60, 60, 60]"], ids=["first", "future"])
@pytest.mark.slow
def test_the_jail_holds_when_we_and_the_kernel_know_different_landlocks(attempt, rights):
    walls, succeeded, _ = attempt("jailed", rights, without=["namespaces"])
    assert (walls["missing"], succeeded) == ([], {"stat"})


@pytest.mark.slow
def test_seccomp_alone_leaves_only_reading(attempt):
    walls, succeeded, _ = attempt("jailed", without=["landlock", "namespaces"])
    assert (walls["landlock"], walls["seccomp"]) == (False, True)
    assert "read" in succeeded
    assert {name for name in succeeded if not name.startswith("host ")} == {"read", "list", "stat"}
    assert not succeeded & {"host memory", "host limits", "host priority"}


@pytest.mark.slow
def test_landlock_alone_guards_files_and_the_hosts_secrets(attempt):
    walls, succeeded, failed = attempt("jailed", without=["seccomp", "namespaces"])
    assert (walls["landlock"], walls["seccomp"]) == (True, False)
    assert "fork" in succeeded
    assert failed >= {"read", "list", "write", "create", "rename", "delete", "mkdir", "run"}
    assert failed >= {"host memory", "host environment", "host folder", "host descriptors"}


def jailed(body, prelude=""):
    return f"""
import ctypes, os, sys
from legionpy_sandbox.jail import Jail
{prelude}
jail = Jail((), ())
assert jail.enter().full
{body}
"""


def test_the_standard_library_still_loads_late_and_threads_still_run():
    body = """
jail.confine(128 + 256 * ("t" in sys.abiflags))
import bz2, datetime, decimal, hashlib, sqlite3, time, uuid, zoneinfo
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    list(pool.map(time.sleep, [0.01] * 8))
tokyo = datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))
print(tokyo.utcoffset(), hashlib.sha256(b"").hexdigest()[:8], uuid.uuid4().version)
"""
    assert run_host(jailed(body)) == "9:00:00 e3b0c442 4"


def test_a_promised_memory_cap_that_fails_to_go_up_ends_the_process():
    prelude = "import resource; from legionpy_sandbox.jail import WALL_FAILED; print(WALL_FAILED)"
    body = "resource.setrlimit = None; jail.confine(64); print('still running')"
    done = subprocess.run([sys.executable, "-uc", jailed(body, prelude)], capture_output=True)
    assert done.stdout == b"%d\n" % done.returncode


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="x32 exists only there")
def test_a_call_by_its_x32_number_ends_the_process():
    source = jailed("libc.syscall(0x40000000 + 39)", "libc = ctypes.CDLL(None)")
    assert subprocess.run([sys.executable, "-c", source]).returncode == -signal.SIGSYS
