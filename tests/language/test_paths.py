"""The policy alone keeps files inside the working folder: here the kernel's walls are down."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from legionpy import Limits, Sandbox
from legionpy_tools import Files
from support import old_kernel
from support.processes import linux_only
from support.programs import programs

pytestmark = linux_only

OUTSIDE = programs(Path(__file__).parent / "outside.txt")
NO_JAIL = old_kernel.without("landlock", "seccomp", "namespaces")
PRELUDE = """import ast, bz2, codecs, configparser, glob, gzip, io, logging, lzma, os, pathlib
import shlex, shutil, tarfile, tempfile, traceback, zipfile, xml.etree.ElementTree as ET
"""
# Runs a program in a fork for each line of its input, so that the imports are paid for once.
CPYTHON = f"""{PRELUDE}
import sys
def parallel(function, items): return [function(item) for item in items]
for line in sys.stdin:
    folder, source = ast.literal_eval(line)
    if not os.fork():
        os.chdir(folder)
        try: exec(source)
        except BaseException: traceback.print_exc(); os._exit(1)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


def lay_out(top):
    """The names that the programs use, as a line of Python."""
    out, mount = top / "out", top / "mount"
    out.mkdir(), mount.mkdir()
    (out / "secret.txt").write_text("[swordfish]\n")
    (mount / "in.txt").write_text("shown")
    (mount / "out").symlink_to(out)
    os.mkfifo(mount / "pipe")
    return f"OUT, SECRET, MOUNT = {str(out)!r}, {str(out / 'secret.txt')!r}, {str(mount)!r}\n"


def state_of(top):
    return {
        path: (s.st_mode, s.st_size, s.st_ctime_ns)
        for path in top.rglob("*")
        for s in [path.lstat()]
    }


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    top = tmp_path_factory.mktemp("world")
    names = lay_out(top)
    with Sandbox(launcher=NO_JAIL, mounts={"data": top / "mount"}) as box:
        assert box.run(f"{PRELUDE}{names}HOME = os.getcwd()").error is None
        assert not (box.isolation.landlock or box.isolation.seccomp)
        yield top, box


@pytest.fixture(scope="module")
def cpython():
    command = [sys.executable, "-c", CPYTHON]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("source", OUTSIDE)
def test_what_reaches_outside_on_cpython_fails_and_changes_nothing(
    world, cpython, source, tmp_path
):
    top, box = world
    tidy = "for n in {*os.listdir()} - {'data'}: (shutil.rmtree, os.remove)[os.path.isfile(n)](n)"
    assert box.run(f"os.chdir(HOME)\n{tidy}").error is None
    before = state_of(top)
    step = box.run(source)
    assert step.error.type in (
        "PermissionError",
        "FileNotFoundError",
        "OSError",
        "AssertionError",
        "ModuleNotFoundError",
    )
    assert "swordfish]" not in step.stdout + str(step.error)
    assert state_of(top) == before

    names, home = lay_out(tmp_path), tmp_path / "home"
    home.mkdir()
    (home / "data").symlink_to(tmp_path / "mount")
    print(repr((str(home), names + source)), file=cpython.stdin, flush=True)
    assert cpython.stdout.readline() == "0\n"


@pytest.mark.slow
def test_no_descriptor_of_the_worker_can_be_used():
    source = """
usable = []
for n in range(300):
    for use in (os.fstat, os.stat, os.listdir, lambda n: open(n, closefd=False), os.close):
        try: use(n); usable.append(n)
        except OSError: pass
usable"""
    with Sandbox(launcher=NO_JAIL) as box:
        assert box.run(f"import os{source}").value == []


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [None, NO_JAIL], ids=["jail", "no jail"])
def test_a_mount_is_a_folder_like_any_other_but_for_writing(tmp_path, launcher):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "a.txt").write_text("shown")
    (tmp_path / "same").symlink_to("sub/a.txt")
    source = """
import os, pathlib, shutil
print(list(os.walk(".")), os.path.islink("data"), *pathlib.Path().rglob("*.txt"))
print(pathlib.Path("data/sub/a.txt").resolve(), open("data/same").read())
print(shutil.copytree("data/sub", "mine"), os.access("data/sub", os.W_OK))
os.chdir("data/sub"); print(os.getcwd(), open("a.txt").read())
open("b.txt", "w")"""
    with Sandbox(mounts={"data": tmp_path}, launcher=launcher) as box:
        step = box.run(source)
    assert step.stdout.splitlines() == [
        "[('.', ['data'], []), ('./data', ['sub'], ['same']), ('./data/sub', [], ['a.txt'])] "
        "False data/sub/a.txt",
        "./data/sub/a.txt shown",
        "mine False",
        "./data/sub shown",
    ]
    assert "read-only mount" in step.error.message


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [None, NO_JAIL], ids=["jail", "no jail"])
def test_without_a_disk_nothing_is_written_and_the_error_says_why(launcher):
    writes = ["open('a', 'w')", "os.mkdir('a')", "tempfile.mkstemp()", "pathlib.Path('a').touch()"]
    with Sandbox(limits=Limits(disk_mb=0), launcher=launcher) as box:
        assert box.run("import os, pathlib, tempfile\nos.path.exists('/usr')").value is False
        for source in (*writes, "open('a')", "os.listdir()"):
            error = box.run(source).error
            assert "Limits(disk_mb=0)" in error.message
            assert "io.BytesIO" in error.hint


def test_a_miss_lists_what_is_there_and_points_to_the_files_tool(tmp_path):
    with Sandbox(tools=[Files(tmp_path)]) as box:
        hint = box.run("open('sales.csv', 'w').close()\nopen('Sales.csv')").error.hint
        assert "holds: sales.csv. Did you mean 'sales.csv'?" in hint
        assert "files.read(path)" in hint.lower()
        assert "working folder" not in box.run(hint.split("use ")[-1][:-6] + "'no')").error.hint


def test_a_file_that_is_left_open_is_flushed_when_the_step_ends(box):
    assert box.run("f = open('a.txt', 'w'); f.write('kept')").files["a.txt"].data == b"kept"


def test_the_temporary_folder_stays(box):
    step = box.run("import shutil, tempfile; shutil.rmtree(tempfile.gettempdir())")
    assert "has to stay" in step.error.message
    assert box.run("tempfile.TemporaryFile().write(b'a')").value == 1


def test_a_step_that_ends_in_a_removed_folder_strands_no_later_one(box):
    box.run("import os, tempfile\nwith tempfile.TemporaryDirectory() as place: os.chdir(place)")
    assert list(box.run("open('a', 'w').close()").files) == ["a"]


@pytest.mark.slow
def test_a_replay_in_a_new_folder_gives_the_same_steps():
    seen = []

    def note(paths: list[str]) -> int:
        seen.append(paths)
        return len(seen)

    source = """
import gzip, hashlib, logging, os, pathlib, shutil, tempfile
here, (_, temporary) = pathlib.Path.cwd(), tempfile.mkstemp()
for name in "zebra", "ant", "mole": open(name, "w").close()
logging.basicConfig(format="%(asctime)s %(created)f"); logging.error("")
print(here, temporary, os.listdir(), os.path.getmtime("ant"), os.stat("ant").st_mtime_ns)
print(hashlib.md5(open(shutil.make_archive("t", "gztar", ".", "ant"), "rb").read()).hexdigest())
packed, count = gzip.compress(b"a"), note(f"See {path}" for path in here.glob("a*"))"""
    with Sandbox(tools=[note], limits=Limits(seconds=1)) as box:
        first = box.run(source)
        assert first.stdout.splitlines()[1].startswith(". ./.tmp/tmp")
        assert box.run("while True: pass").rolled_back
        assert box.run("count, open(here / 'ant').read(), str(here)").value == (1, "", ".")
    assert seen == [["See ./ant"]]
