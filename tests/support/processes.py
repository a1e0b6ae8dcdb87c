"""Running a host program of a test's own, and watching the processes that it starts."""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import psutil
import pytest

import legionpy
import legionpy_sandbox

NOBODY = 65534
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the jail is for Linux")


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def run_host(source, *, python=(sys.executable,), **options):
    """Runs a program to its end and returns what it printed. It must not fail or warn."""
    command = [*python, "-W", "error::ResourceWarning", "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def bubblewrap(proc=True):
    """The recipe in docs/security.md."""
    need(shutil.which("bwrap"), "bubblewrap")
    launcher = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--dev", "/dev"]
    launcher += ["--proc", "/proc"] if proc else []
    package = os.path.dirname(legionpy_sandbox.__file__)
    for path in ("/usr", "/lib", "/lib64", "/etc/localtime", sys.base_prefix, sys.prefix, package):
        launcher += ["--ro-bind-try", path, path]
    return launcher


def as_ordinary_user():
    """A Python, and options for subprocess, that run this installation without privileges."""
    if os.geteuid() != 0:
        return sys.executable, {}
    packages = [Path(module.__file__).parents[1] for module in (legionpy, legionpy_sandbox)]
    path = os.pathsep.join(map(str, [sysconfig.get_path("purelib"), *packages]))
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"PYTHONPATH": path}}
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        with contextlib.suppress(OSError):
            check = [python, "-c", "import legionpy_sandbox, msgspec"]
            if subprocess.run(check, capture_output=True, cwd="/", **options).returncode == 0:
                return python, options
    pytest.skip("no Python here that an ordinary user can run")
