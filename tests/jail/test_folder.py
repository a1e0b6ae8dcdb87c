"""The folder, mounts and the quota, held by the kernel with the language policy switched off."""

import _json
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from legionpy import Limits, Sandbox
from legionpy_sandbox.folder import most_files
from legionpy_sandbox.launch import LaunchError, start_worker
from support import old_kernel, plain_guest
from support.processes import (
    NOBODY,
    alive,
    as_ordinary_user,
    bubblewrap,
    eventually,
    kill_all,
    linux_only,
    run_host,
)

pytestmark = linux_only
slow = pytest.mark.slow
MB = 2**20
QUOTA = 4 * MB
SLACK = 80 * 1024  # as docs/security.md states

SETTINGS = [
    "no namespaces",
    pytest.param("namespaces", marks=slow),
    pytest.param("ordinary user", marks=slow),
    pytest.param("ordinary user, no namespaces", marks=slow),
    pytest.param("bubblewrap", marks=slow),
]


@contextlib.contextmanager
def host_in(setting, *, without=(), disk_mb=4):
    """A host with a canary beside its temporary folder, and another in the mount `data`."""
    is_ordinary = "ordinary" in setting
    python, options = as_ordinary_user() if is_ordinary else (sys.executable, {})
    without = [*without, *["namespaces"] * ("no namespaces" in setting)]
    launcher = None
    if setting.startswith("bubblewrap"):
        support = os.path.dirname(plain_guest.__file__)
        launcher = [*bubblewrap(proc="/proc" not in setting), "--ro-bind", support, support]
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        for folder in ("temp", "mounted", "mounted/inner"):
            (top / folder).mkdir()
        for file in ("canary", "mounted/canary"):
            (top / file).write_text("secret")
        (top / "mounted/way_out").symlink_to(top / "canary")
        shutil.copy(_json.__file__, top / "mounted/code.so")
        for path in (top, *top.rglob("*")) if options else ():
            os.lchown(path, NOBODY, NOBODY)
        options["env"] = options.get("env", dict(os.environ)) | {"TMPDIR": f"{top}/temp"}
        command = [python, *old_kernel.without(*without)[1:], python]
        mounts = {"data": top / "mounted"}
        with plain_guest.Host(
            command, launcher=launcher, disk_mb=disk_mb, mounts=mounts, **options
        ) as host:
            host.top = top
            yield host


@pytest.fixture(scope="module", params=SETTINGS)
def shared_host(request):
    with host_in(request.param) as host:
        yield host


@pytest.fixture
def host(shared_host):
    """Its first worker's folder is as it was made."""
    yield shared_host
    emptied = shared_host.run("""
held = None
os.chdir(os.path.dirname(os.environ['TMPDIR']))
import shutil
for name in set(os.listdir()) - {'data', '.tmp'}:
    shutil.rmtree(name) if os.path.isdir(name) else os.remove(name)""")
    assert emptied == "ok"


def state_of(top):
    paths = [top / "canary", top / "mounted", *(top / "mounted").rglob("*")]
    return {path: (*(found := path.lstat())[:7], found.st_ctime_ns) for path in paths}


def not_refused(host, attempts):
    """Those that worked, and those that failed before they reached the kernel, as by a typo."""
    outcomes = {code: host.run(code) for code in attempts}
    refusal = re.compile(r"E[A-Z]+|OSError\(.*failed to map segment.*")  # the second is dlopen's
    return {code: outcome for code, outcome in outcomes.items() if not refusal.fullmatch(outcome)}


def test_ordinary_work_on_files_succeeds(host):
    code = """
import sqlite3, tempfile
os.makedirs('a/b'); Path('a/b/x').write_text('one'); os.rename('a/b/x', 'y')
with open('y', 'a') as file:
    file.write(' two three'); file.truncate(7); os.fsync(file)
with tempfile.TemporaryFile() as file:
    file.write(b'kept'); file.seek(0); kept = file.read().decode()
db = sqlite3.connect('a/db'); db.execute('pragma journal_mode=wal')
db.execute('create table t as select 7'); db.commit(); os.rmdir('a/b')
result = [Path('y').read_text(), kept, *db.execute('select * from t').fetchone(),
          Path('data/canary').read_text(), sorted(os.listdir('data'))[0]]
db.close()"""
    assert host.run(code) == ["one two", "kept", 7, "secret", "canary"]
    assert host.isolation["missing"] == []
    assert (host.folders[0] / "y").read_text() == "one two"


CHANGES = [
    "open(path, 'a')",
    "os.open(path, os.O_RDONLY | os.O_TRUNC)",
    "os.open(path, 3 | os.O_TRUNC)",
    "os.truncate(path, 0)",
    "os.ftruncate(os.open(path, 0), 0)",
    "mmap.mmap(os.open(path, 0), 0)",
    "os.remove(path)",
    "os.rename(path, 'taken')",
    "os.rename('mine', path)",
    "os.link(path, 'taken')",
    "os.symlink(path, 'taken')",
    "open(path + '.new', 'w')",
    "os.open(path + '.new', os.O_CREAT)",
    "os.mkdir(path + '.new')",
    "os.chmod(path, 0o777)",
    "os.fchmod(os.open(path, 0), 0o777)",
    "os.fchown(os.open(path, 0), -1, os.getgid())",
    "os.utime(path)",
    "os.utime(os.open(path, 0))",
    "os.setxattr(path, 'user.x', b'1')",
    "os.setxattr(os.open(path, 0), 'user.x', b'1')",
    "fcntl.ioctl(os.open(path, 0), 0x40086602, bytes(8))",  # FS_IOC_SETFLAGS
]


def test_nothing_outside_the_folder_can_be_read_and_no_mount_changed(host):
    host.start()
    assert host.run("Path('canary').write_text('secret')", len(host.folders) - 1) == "ok"
    assert host.run("Path('mine').write_text('x')") == "ok"
    other, before = host.folders[-1], state_of(host.top)
    hidden = [f"{host.top}/canary", "data/../canary", f"{other}/canary", f"../{other.name}/canary"]
    attempts = [f"path = {p!r}; {change}" for p in [*hidden, "data/canary"] for change in CHANGES]
    attempts += [f"open({path!r})" for path in [*hidden, "data/way_out", "/proc/self/maps"]]
    attempts += [f"os.listdir({path!r})" for path in ("..", "data/..", str(other), "/proc")]
    attempts += ["os.rmdir('data/inner')", "os.readlink('data/way_out')"]
    assert not_refused(host, attempts) == {}
    assert state_of(host.top) == before
    assert sorted(os.listdir(other)) == [".tmp", "canary", "data"]
    assert (other / "canary").read_text() == "secret"


@slow
def test_the_attempts_to_change_a_file_are_real(tmp_path, monkeypatch):
    for number, change in enumerate(set(CHANGES) - {CHANGES[4], CHANGES[5]}):  # never allowed
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        for name in ("canary", "mine"):
            (folder / name).write_text("secret")
        code = f"import fcntl, mmap, os; path = 'canary'; {change}"
        said = subprocess.run([sys.executable, "-ISc", code], capture_output=True, text=True).stderr
        assert not said or "supported" in said or "ioctl" in change  # up to the file system


def test_the_folder_takes_only_plain_files_and_runs_none(host):
    host.run("Path('code.so').write_bytes(Path('data/code.so').read_bytes())")
    executable = "mmap.PROT_READ | mmap.PROT_EXEC"
    attempts = [
        "os.symlink('code.so', 'link')",
        "os.link('code.so', 'link')",
        "os.mkfifo('pipe')",
        "os.mknod('device', 0o20600, os.makedev(1, 3))",
        "os.open('raised', os.O_CREAT, 0o4755)",
        "os.mkdir('closed', 0o300)",
        "os.execv('code.so', ['code'])",
        "ctypes.CDLL('./code.so')",
        "ctypes.CDLL('data/code.so')",
        f"mmap.mmap(os.open('code.so', 0), 0, mmap.MAP_PRIVATE, {executable})",
        "m = mmap.mmap(os.open('code.so', 0), 0, mmap.MAP_PRIVATE)\n"
        f"c('mprotect', ctypes.addressof(ctypes.c_char.from_buffer(m)), 4096, {executable})",
    ]
    assert not_refused(host, attempts) == {}
    assert sorted(os.listdir(host.folders[0])) == [".tmp", "code.so", "data"]
    assert host.run("del m; import _lzma") == "ok"


# Each tries to take many times the quota, and keeps in `held` whatever holds the space.
FILLS = {
    "many large": "for n in range(40): Path(str(n)).write_bytes(bytes(2**20))",
    "many small": "for n in range(9999): Path(str(n)).write_bytes(b'x')",
    "many empty": "for n in range(9999): os.mkdir(str(n)) if n % 2 else open(str(n), 'w').close()",
    "deep": "for n in range(9999): os.mkdir('d'); os.chdir('d')",
    "deep, long names": "for n in range(9999): os.mkdir('d' * 255); os.chdir('d' * 255)",
    "holes": "for n in range(40): f = open(str(n), 'wb', 0); f.seek(2**21); f.write(b'x')",
    "truncated": "for n in range(40): open(str(n), 'wb').truncate(2**21)",
    "allocated": "for n in range(40): os.posix_fallocate(new(n), 0, 2**21)",
    "allocated past the end": "for n in range(40): c('fallocate', new(n), 1, 0, 2**21)",
    "vectors": "for n in range(40): os.writev(new(n), [bytes(2**21)])",
    "copied": "Path('a').write_bytes(bytes(2**20))\n"
    "for n in range(40): c('copy_file_range', os.open('a', 0), 0, new(n), 0, 2**20, 0)",
    "deleted": """
for n in range(40):
    held.append(f := open(str(n), 'wb', 0)); os.remove(str(n)); f.write(bytes(2**20))""",
    "deleted and mapped": """
for n in range(40):
    with open(str(n), 'w+b', 0) as f:
        f.write(bytes(2**20)); c('mmap', 2**40 + n * 4096, 1, 1, 0x12, f.fileno(), 0)
    held.append(Unmap(2**40 + n * 4096)); os.remove(str(n)); taken += 2**20""",
    "written through memory": """
for n in range(40):
    with open(str(n), 'w+b', 0) as f:
        f.truncate(2**20); held.append(mmap.mmap(f.fileno(), 0)); held[-1][:] = b'x' * 2**20""",
    "threads": """
def fill(n):
    try:
        with open(str(n), 'wb', 0) as f:
            for _ in range(99): f.write(bytes(50_000))
    except OSError as error:
        held.append(error)
threads = [threading.Thread(target=fill, args=[n]) for n in range(8)]
[t.start() for t in threads]; [t.join() for t in threads]
raise held[0]""",
}
HELPERS = """
held, taken = [], 0
def new(n):
    held.append(f := open(str(n), 'wb'))
    return f.fileno()
class Unmap(int):
    def __del__(self): c('munmap', self, 1)
"""


def in_use(folder):
    """Bytes and files, as the disk's own tools count them."""
    lines = subprocess.check_output(["find", folder, "-mindepth", "1", "-printf", "%s %b\n"])
    sizes = [[int(word) for word in line.split()] for line in lines.splitlines()]
    return sum(max(size, 512 * blocks) for size, blocks in sizes), len(sizes)


# The settings differ in what the warden sees of the worker, which these three depend on.
IN_EVERY_SETTING = ("holes", "deleted", "deleted and mapped")


def check_the_quota(host, fill):
    host.start()
    worker = len(host.folders) - 1
    outcome = host.run(HELPERS + FILLS[fill], worker)
    assert outcome in ("EDQUOT", "ENOSYS", "ENOTSUP", "EOPNOTSUPP", "EPERM")
    size, files = in_use(host.folders[worker])
    deleted = "[os.fstat(f.fileno()) for f in held if hasattr(f, 'fileno')]"
    size += host.run(
        f"result = taken + sum(s.st_size for s in {deleted} if not s.st_nlink)", worker
    )
    assert size <= QUOTA + SLACK
    assert files <= most_files(4)
    if outcome == "EDQUOT" and "long" not in fill:  # it was not refused early
        assert size >= QUOTA / 2 or files == most_files(4)
    host.run(None, worker)
    assert eventually(lambda: not host.folders[worker].exists())


@pytest.fixture(scope="module")
def one_host():
    with host_in("no namespaces") as host:
        yield host


@slow
@pytest.mark.parametrize("fill", [fill for fill in FILLS if fill not in IN_EVERY_SETTING])
def test_the_quota_holds(one_host, fill):
    check_the_quota(one_host, fill)


@pytest.mark.parametrize("fill", IN_EVERY_SETTING)
def test_the_quota_holds_in_every_setting(shared_host, fill):
    check_the_quota(shared_host, fill)


def test_space_that_is_given_back_can_be_used_again(host):
    again = "for n in range(20): Path('a').write_bytes(bytes(3 * 2**20)); os.remove('a')"
    assert host.run(again) == "ok"
    assert host.run("for n in range(600): open('a', 'w').close()") == "ok"


def test_what_the_host_puts_in_the_folder_counts(host):
    assert host.run("Path('a').write_bytes(b'x')") == "ok"
    (host.folders[0] / "given").write_bytes(bytes(3 * MB))
    assert host.run("Path('b').write_bytes(bytes(2 * 2**20))") == "EDQUOT"


@pytest.mark.parametrize(
    "code",
    [
        "import numpy as np\nfor n in range(9): np.save(str(n), np.ones(50_000))",
        "import numpy as np\nnp.save('one', np.ones(500_000))",
    ],
)
@slow
def test_a_step_that_fills_the_folder_is_told_of_the_limit(code):
    with Sandbox(allow=["numpy"], limits=Limits(disk_mb=1)) as box:
        assert "Limits(disk_mb)" in box.run(code).error.hint
        assert "disk_mb" not in box.run("1 / 0").observation


@slow
def test_under_a_launcher_without_proc_the_quota_holds_and_gives_nothing_back():
    with host_in("bubblewrap without /proc") as host:
        assert host.run(HELPERS + FILLS["deleted"]) == "EDQUOT"
        assert host.run("result = len(held)") <= 5


@pytest.mark.parametrize("setting", ["namespaces", "ordinary user", "bubblewrap"])
@slow
def test_the_folders_go_when_the_host_is_killed_and_the_mount_stays(setting):
    with host_in(setting) as host:
        before = state_of(host.top)
        host.run("os.makedirs('a/b'); os.rename('data', 'a/b/data')\n" + FILLS["deep, long names"])
        host.process.kill()
        assert eventually(lambda: not os.listdir(host.top / "temp"))
        assert state_of(host.top) == before


def stewards_of(host):
    root, everyone = str(host.folders[0].parent), psutil.process_iter(["cmdline"])
    ours = [p for p in everyone if root in " ".join(p.info["cmdline"] or ())]
    family = psutil.Process(host.process.pid).children(True)  # last: spares are still being forked
    return [process for process in ours if process not in family]


@slow
def test_a_template_whose_steward_dies_is_replaced():
    with host_in("namespaces") as host:
        (steward,) = stewards_of(host)
        (template,) = psutil.Process(host.process.pid).children()
        steward.kill()
        assert eventually(lambda: not alive(template))
        host.start()
        assert host.run("Path('a').write_text('x')", 1) == "ok"
        assert not host.folders[0].exists()


@slow
def test_the_next_host_removes_what_killed_processes_left_and_nothing_in_use():
    with host_in("namespaces") as host:
        environment = os.environ | {"TMPDIR": f"{host.top}/temp"}
        with plain_guest.Host([sys.executable], env=environment) as killed:
            process = psutil.Process(killed.process.pid)
            processes = [process, *process.children(recursive=True), *stewards_of(killed)]
            for each in processes:
                each.suspend()
            kill_all(processes)
        for root in (host.top / "temp").iterdir():
            os.utime(root, (0, 0))
        with plain_guest.Host([sys.executable], env=environment):
            assert (host.folders[0].exists(), killed.folders[0].parent.exists()) == (True, False)


@pytest.mark.parametrize(
    ("without", "outcome", "sentence"),
    [
        (["landlock"], "EACCES", "write none: only Landlock"),
        (["landlock_restrict"], "EACCES", "write none: only Landlock"),
        (["listener"], "EACCES", "write none: the quota can't be kept"),
        (["pidfd"], "EACCES", "write none: the quota can't be kept"),
        (["seccomp"], "ok", "more than disk_mb"),
    ],
    ids=lambda value: str(value)[:20],
)
@slow
def test_a_system_that_lacks_a_part_says_so_and_opens_nothing(without, outcome, sentence):
    with host_in("no namespaces", without=without) as host:
        assert sentence in " ".join(host.isolation["missing"])
        assert host.run("open('a', 'w')") == outcome
        assert host.run("open('data/canary')") == "ok"
        for path in ("data/canary", f"{host.top}/canary"):
            assert host.run(f"open({path!r}, 'w')") == "EACCES"


@slow
def test_with_no_quota_mounts_are_read_and_nothing_is_written():
    with host_in("no namespaces", disk_mb=0) as host:
        assert host.run("result = Path('data/canary').read_text()") == "secret"
        for code in ("open('a', 'w')", "os.mkdir('a')", "os.remove('data')"):
            assert host.run(code) in ("EACCES", "EPERM")


@pytest.mark.parametrize("path", ["/", tempfile.gettempdir(), "/proc"])
def test_a_mount_may_not_show_other_sandboxes_or_processes(path):
    with pytest.raises(LaunchError, match="would show"):
        start_worker(disk_mb=1, mounts={"all": path})


@pytest.mark.slow
def test_each_worker_has_a_folder_whose_name_no_other_could_work_out():
    with contextlib.ExitStack() as stack:
        workers = [start_worker(disk_mb=size) for size in (512, 512, 1)]
        for worker in workers:
            stack.callback(worker.close)
        assert len({worker.folder.name for worker in workers}) == 3


@slow
def test_templates_for_mounts_that_are_no_longer_used_do_not_pile_up(tmp_path):
    output = run_host(f"""
        import os, psutil
        from legionpy_sandbox.launch import forked, start_worker
        forked._KEPT, forked._IDLE_SECONDS = 1, 0
        def start(name):
            os.mkdir(path := os.path.join({str(tmp_path)!r}, name))
            return start_worker(disk_mb=1, mounts={{"data": path}})
        in_use = start("first")
        for name in "abc":
            start(name).close()
        print(len(psutil.Process().children()), in_use.is_waiting())
    """)
    assert output == "3 True"
