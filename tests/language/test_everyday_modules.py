"""Files, and the standard modules that do more than compute, beside plain CPython."""

import subprocess
import sys
from pathlib import Path

import pytest

from legionpy import Sandbox
from support import old_kernel
from support.processes import linux_only
from support.programs import programs

PROGRAMS = programs(Path(__file__).parent / "everyday.txt")


def on_cpython(source, folder):
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", source]
    return subprocess.run(
        command, cwd=folder, umask=0o022, capture_output=True, text=True, check=True
    ).stdout


@linux_only
@pytest.mark.parametrize("source", PROGRAMS)
def test_a_program_prints_what_it_prints_on_cpython(box, source, tmp_path):
    step = box.run(source)
    assert step.error is None
    assert step.stdout == on_cpython(source, tmp_path)


@pytest.fixture(scope="module")
def no_jail():
    with Sandbox(launcher=old_kernel.without("landlock", "seccomp", "namespaces")) as box:
        yield box


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("source", [each for each in PROGRAMS if each.id != "sqlite3"])
def test_it_does_so_without_the_jail_too(no_jail, source, tmp_path):
    assert no_jail.run("import os, tempfile; os.chdir(tempfile.mkdtemp())").error is None
    step = no_jail.run(source)
    assert step.error is None
    assert step.stdout == on_cpython(source, tmp_path)
