"""Hosts that die, fork, or run for a long time."""

import os
import subprocess
import sys

import psutil
import pytest

from support.processes import alive, bubblewrap, eventually, kill_all, linux_only, run_host

pytestmark = [linux_only, pytest.mark.slow]

# The C library's fork runs none of Python's hooks, so the child keeps every descriptor.
BUSY_HOST = """
import ctypes, os, sys, time
from legionpy import Limits, Sandbox

def ready() -> None:
    holder = ctypes.PyDLL(None).fork()
    if holder == 0:
        time.sleep(100)
        os._exit(0)
    print(holder, flush=True)

Sandbox([ready], launcher=sys.argv[1:] or None, limits=Limits(seconds=100)).run("ready(); 9**9**9")
"""


@pytest.mark.parametrize("how", ["forked", "launched", "bubblewrap"])
@pytest.mark.parametrize("held", [False, True], ids=["alone", "descriptors held by a child"])
def test_no_worker_outlives_a_killed_host_even_when_busy(how, held):
    launcher = {"forked": [], "launched": ["env"]}.get(how)
    if launcher is None:
        launcher = [word for word in bubblewrap() if word != "--die-with-parent"]
    command = [sys.executable, "-c", BUSY_HOST, *launcher]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as host:
        holder = psutil.Process(int(host.stdout.readline()))
        processes = [p for p in psutil.Process(host.pid).children(recursive=True) if p != holder]
        try:
            assert eventually(lambda: any(p.status() == psutil.STATUS_RUNNING for p in processes))
            if not held:
                holder.kill()
            host.kill()
            assert eventually(lambda: not any(map(alive, processes)))
        finally:
            host.kill()
            kill_all([holder, *processes])


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
@pytest.mark.parametrize("launcher", [None, ["env"]])
def test_a_forked_host_has_its_own_workers_and_leaves_its_parents_alone(fork, launcher):
    assert "both work" in run_host(f"""
        import ctypes, os, select, sys, warnings
        from legionpy_sandbox.launch import start_worker
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        start_worker().close()
        worker = start_worker(launcher={launcher})
        if {fork}() == 0:
            assert worker.inherited
            worker.interrupt(), worker.kill(), worker.close()
            own = start_worker()
            assert own.isolation.full and not own.inherited
            sys.exit()  # with its exit handlers
        assert os.wait()[1] == 0
        assert not worker.inherited
        assert select.select([worker.socket], [], [], 0.1)[0] == []
        assert start_worker().isolation.full
        print("both work")
    """)


def test_a_sandbox_keeps_its_variables_on_both_sides_of_a_fork():
    output = run_host("""
        import os
        from legionpy import Sandbox
        with Sandbox() as box:
            box.run("x = 1")
            if os.fork() == 0:
                print(box.run("x += 10; x").value, flush=True)
            else:
                os.wait()
                print(box.run("x").value)
    """)
    assert output.split() == ["11", "1"]


def test_a_template_that_is_still_loading_ends_with_its_host(tmp_path):
    temp, noted = tmp_path / "temp", tmp_path / "pid"
    temp.mkdir()
    source = f"import os, time\nos.symlink(str(os.getpid()), {str(noted)!r})\ntime.sleep(30)"
    (tmp_path / "slow_library.py").write_text(source)
    program = """
        import os, time
        from legionpy import Agent
        from legionpy.testing import ScriptedModel
        Agent(ScriptedModel(["Hello."]), allow=["slow_library"]).run("Hi.")
        while not os.path.islink("pid"):
            time.sleep(0.01)
    """
    run_host(program, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temp), "PYTHONPATH": tmp_path})
    assert (psutil.pid_exists(int(os.readlink(noted))), os.listdir(temp)) == (False, [])


def test_nothing_leaks():
    """`benchmarks/sandbox.py leaks` does this with 5,000."""
    output = run_host("""
        import os, time, psutil
        from legionpy import Limits, Sandbox

        def use(number):
            box = Sandbox(launcher=["env"] if number == 0 else None, limits=Limits(memory_mb=64))
            if number % 10 == 3:
                assert box.run("bytes(2**30)").rolled_back
            assert box.run("1 + 1").value == 2
            if number % 10 != 5:  # the others are only dropped
                box.close()

        def census():
            import gc; gc.collect()
            host = psutil.Process()
            (template,) = host.children()
            others = len(template.children()), template.num_fds() if os.geteuid() == 0 else 0
            return host.num_fds(), host.num_threads(), *others

        def settled(done):
            deadline = time.monotonic() + 20
            while not done(counts := census()) and time.monotonic() < deadline:
                time.sleep(0.05)
            return counts

        use(1)
        print(before := settled(lambda counts: counts[2] == 3 and counts == census()))
        for number in range(200):
            use(number)
        print(settled(before.__eq__))
    """)
    before, after = output.splitlines()
    assert after == before
