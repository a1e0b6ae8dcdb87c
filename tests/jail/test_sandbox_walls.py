"""The jail as users meet it: through Sandbox, with real libraries and on older kernels."""

import socket
import sys
import time

import pytest

from legionpy import LegionError, Limits, Sandbox
from legionpy_sandbox.launch import command
from support import old_kernel
from support.processes import linux_only

pytestmark = [linux_only, pytest.mark.slow]
FREE_THREADED = "t" in getattr(sys, "abiflags", "")


@pytest.fixture
def canary(tmp_path):
    path = tmp_path / "canary.csv"
    path.write_text("word\nswordfish\n")
    return path


@pytest.fixture(scope="module")
def pandas_box():
    with Sandbox(allow=["pandas", "numpy", "matplotlib"]) as box:
        assert box.run("import pandas as pd, numpy as np").error is None
        yield box


def test_pandas_can_neither_read_nor_write_the_hosts_files(pandas_box, canary):
    reading = pandas_box.run(f"pd.read_csv({str(canary)!r})")
    assert reading.error.type in ("PermissionError", "FileNotFoundError")
    writing = pandas_box.run(f"pd.DataFrame([1]).to_csv({str(canary)!r})")
    assert writing.error.type in ("PermissionError", "OSError")
    assert canary.read_text() == "word\nswordfish\n"


def test_pandas_cannot_reach_a_listener(pandas_box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        step = pandas_box.run(f"pd.read_csv('http://127.0.0.1:{listener.getsockname()[1]}/')")
        assert "not permitted" in step.error.message
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_libraries_load_their_late_parts_and_data(pandas_box):
    step = pandas_box.run(
        "import matplotlib.pyplot as plt\n"
        "days = pd.date_range('2024-01-01', periods=9, tz='Asia/Tokyo')\n"
        "pd.Series(np.fft.fft(np.arange(9)).real, days).plot(title='$x^2$')\n"
        "float(np.linalg.inv(np.eye(300)).sum()), str(days[0])"
    )
    assert (step.error, step.value) == (None, (300.0, "2024-01-01 00:00:00+09:00"))
    assert len(step.images) == 1


def test_an_installed_library_that_was_not_allowed_looks_absent_to_one_that_was(pandas_box):
    pytest.importorskip("jinja2")
    step = pandas_box.run("pd.DataFrame([1]).to_latex()")
    assert step.error.type == "ImportError"


def test_the_real_os_module_shows_nothing_of_the_host(monkeypatch, canary):
    monkeypatch.setenv("API_KEY", "swordfish")
    monkeypatch.chdir(canary.parent)
    with Sandbox(allow=["os"], limits=Limits(disk_mb=0)) as box:
        environment, folder = box.run("import os; dict(os.environ), os.getcwd()").value
        assert ("swordfish" in environment.values(), folder) == (False, "/")
        for call in ("os.fork()", "os.listdir('.')", f"os.remove({str(canary)!r})"):
            assert box.run(call).error.type == "PermissionError"


def test_sets_have_the_same_order_in_every_worker():
    code = "list(set('the quick brown fox jumps over a lazy dog'.split()))"
    with Sandbox() as forked, Sandbox(launcher=["env"]) as launched:
        assert forked.run(code).value == launched.run(code).value != None  # noqa: E711


@pytest.mark.parametrize("allow", [[], ["numpy"]])
def test_the_memory_cap_comes_on_top_of_the_libraries(allow):
    with Sandbox(allow=allow, limits=Limits(memory_mb=64)) as box:
        assert box.run("len(bytes(48 << 20))").value == 48 << 20
        assert "Memory" in box.run("len(bytes(80 << 20))").error.type


def test_parallel_branches_fit_under_a_small_cap():
    def slowly(number: int) -> int:
        time.sleep(0.01)
        return number

    code = "parallel(lambda n: slowly(n) + 1, range(20))"
    with Sandbox([slowly], limits=Limits(memory_mb=288 if FREE_THREADED else 64)) as box:
        step = box.run(code)
    assert (step.error, step.value) == (None, list(range(1, 21)))
    with Sandbox([slowly], limits=Limits(memory_mb=64 if FREE_THREADED else 16)) as box:
        assert box.run(code).error.type == "MemoryError"


@pytest.mark.skipif(sys.version_info < (3, 13), reason="it has no mimalloc")
def test_the_memory_cap_holds_with_the_allocator_of_free_threaded_python(monkeypatch):
    monkeypatch.setitem(command._FIXED, "PYTHONMALLOC", "mimalloc")
    with Sandbox(launcher=["env"], limits=Limits(memory_mb=64), require_jail=True) as box:
        assert box.run("len(bytes(40 << 20))").value == 40 << 20
        assert box.run("len(bytes(300 << 20))").error.type == "MemoryError"


@pytest.mark.parametrize("protection", ["mmap.PROT_READ | mmap.PROT_WRITE", "0"])
def test_a_library_that_reserves_memory_ahead_is_reported(tmp_path, monkeypatch, protection):
    name = f"reserving_{len(protection)}"
    source = f"import mmap\narena = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE, {protection})"
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LegionError, match=r"reserved 1,0\d\d MB"):
        Sandbox(allow=[name])
    with Sandbox(allow=[name], allow_unjailed=[name], limits=Limits(memory_mb=64)) as box:
        down = [wall for wall, stands in vars(box.isolation).items() if stands is False]
        assert down == ["memory_limit"]
        assert box.run("bytes(300 << 20)").error.type == "MemoryError"  # the rest is still capped


@pytest.mark.parametrize(
    ("feature", "wall", "reason"),
    [
        ("landlock", "landlock", "Linux 5.13"),
        ("landlock_restrict", "landlock", "refused Landlock"),
        ("seccomp", "seccomp", "refused seccomp"),
        ("rlimits", "memory_limit", "RLIMIT_AS"),
    ],
)
def test_a_wall_that_the_kernel_lacks_is_reported_and_the_sandbox_still_runs(feature, wall, reason):
    with Sandbox(launcher=old_kernel.without(feature)) as box:
        assert box.run("6 * 7").value == 42
        isolation = box.isolation
    assert [name for name, stands in vars(isolation).items() if stands is False] == [wall]
    assert not isolation.full
    (sentence,) = isolation.missing
    assert reason in sentence


def test_without_the_full_jail_a_library_needs_opting_in_by_name():
    launcher = old_kernel.without("landlock")
    with (
        pytest.raises(LegionError, match=r"(?s)numpy.*allow_unjailed"),
        Sandbox(allow=["numpy"], launcher=launcher) as box,
    ):
        box.run("1")
    with Sandbox(allow=["numpy"], allow_unjailed=["numpy"], launcher=launcher) as box:
        assert box.run("import numpy; int(numpy.arange(4).sum())").value == 6


def test_require_jail_refuses_to_run_without_a_wall():
    with (
        pytest.raises(LegionError, match="seccomp"),
        Sandbox(require_jail=True, launcher=old_kernel.without("seccomp")) as box,
    ):
        box.run("1")
    with Sandbox(require_jail=True) as box:
        assert box.run("1").value == 1
