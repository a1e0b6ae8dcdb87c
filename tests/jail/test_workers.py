"""The life of a worker: starting, ending, and leaving nothing behind."""

import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from legionpy_sandbox.launch import LaunchError, spawned, start_worker
from support.processes import alive, bubblewrap, eventually, kill_all, linux_only, run_host

pytestmark = [linux_only, pytest.mark.slow]

STARTERS = {
    "forked": start_worker,
    "spawned": lambda: spawned.start((), None),  # as on macOS
    "launched": lambda: start_worker(launcher=["env"]),
}


@pytest.fixture(params=STARTERS)
def worker(request):
    worker = STARTERS[request.param]()
    yield worker
    worker.close()


def family(worker):
    """Its processes, the innermost last."""
    outermost = psutil.Process(worker.pid)
    return [outermost, *outermost.children(recursive=True)]


def test_killing_wakes_a_reader_and_leaves_no_process(worker):
    assert worker.isolation.full
    processes = family(worker)
    with ThreadPoolExecutor(4) as pool:
        reading = pool.submit(worker.socket.recv, 1)
        list(pool.map(lambda _: worker.kill(), range(3)))
        assert reading.result(20) == b""
    assert eventually(lambda: not any(map(alive, processes)))
    for method in (worker.close, worker.close, worker.kill, worker.interrupt):
        method()
    assert worker.socket.fileno() == -1
    assert eventually(lambda: not any(process.is_running() for process in processes))


def test_a_crash_is_put_into_words(worker):
    family(worker)[-1].send_signal(signal.SIGSEGV)
    assert worker.socket.recv(1) == b""
    assert worker.exit_reason() == "segmentation fault"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may look into a worker")
def test_a_worker_has_nothing_of_the_hosts(worker):
    process = family(worker)[-1]
    targets = {
        os.readlink(entry).partition(":")[0] for entry in os.scandir(f"/proc/{process.pid}/fd")
    }
    assert {os.path.basename(target) for target in targets} == {"null", "socket"}
    assert not {"PATH", "HOME", "PYTEST_CURRENT_TEST"} & process.environ().keys()
    assert os.path.samefile(f"/proc/{process.pid}/cwd", f"/proc/{process.pid}/root")
    assert os.getsid(process.pid) != os.getsid(0)
    with open(f"/proc/{process.pid}/status") as file:
        status = dict(line.strip().partition(":\t")[::2] for line in file)
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapPrm"], 16)) == ("1", "2", 0)


def test_a_worker_that_is_dropped_ends():
    worker = start_worker()
    process = psutil.Process(worker.pid)
    del worker
    assert eventually(lambda: not process.is_running())


def test_threads_each_get_their_own_worker_which_outlasts_them():
    with ThreadPoolExecutor(8) as pool:
        workers = list(pool.map(lambda _: start_worker(("colorsys",)), range(24)))
    processes = [psutil.Process(worker.pid) for worker in workers]
    assert len({process.pid for process in processes}) == 24
    assert len({process.ppid() for process in processes}) == 1
    assert all(map(alive, processes))
    for worker in workers:
        worker.close()


def test_a_template_with_libraries_has_one_thread():
    worker = start_worker(("numpy",))
    assert psutil.Process(worker.pid).parent().num_threads() == 1
    worker.close()


def test_a_killed_template_takes_its_workers_and_is_replaced():
    first = start_worker(("keyword",))
    template = psutil.Process(first.pid).parent()
    workers = template.children()
    template.kill()
    assert first.socket.recv(1) == b""
    assert first.exit_reason() == "killed"
    assert eventually(lambda: not any(map(alive, workers)))
    second = start_worker(("keyword",))
    assert psutil.Process(second.pid).parent() != template
    assert not template.is_running()
    first.close()
    second.close()


def test_spares_that_were_killed_are_passed_over():
    first = start_worker(("token",))
    template = psutil.Process(first.pid).parent()
    assert eventually(lambda: len(template.children()) > 3)
    victims = template.children()
    kill_all(victims)
    assert eventually(lambda: not any(map(alive, victims)))
    second = start_worker(("token",))
    assert alive(psutil.Process(second.pid))
    first.close()
    second.close()


@pytest.mark.parametrize("launcher", [None, ["env"]])
def test_a_library_that_is_not_installed_is_named(launcher):
    with pytest.raises(LaunchError, match="'no_such_library' is not installed"):
        start_worker(("no_such_library",), launcher)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise ValueError('no licence')", "could not import fragile: .*no licence"),
        ("import os; os.write(2, b'last words'); os.abort()", r"(?s)\(aborted\).*last words"),
    ],
)
def test_a_library_that_fails_to_load_says_how(tmp_path, monkeypatch, source, message):
    (tmp_path / "fragile.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LaunchError, match=message):
        start_worker(("fragile",))


@pytest.mark.parametrize(
    ("launcher", "message"),
    [
        (["no-such-launcher"], "'no-such-launcher' was not found"),
        ("bwrap --unshare-all", "a list of words"),
        ([], "a list of words"),
        (lambda command: None, "a list of words"),
        (["env", 3], "must be strings"),
        (["sh", "-c", "echo no daemon >&2; exit 3"], r"(?s)'sh' ended.*exit status 3.*no daemon"),
        (["sh", "-c", 'echo Welcome aboard; exec "$@"', "-"], "wrote b'Welcome.* to stdout"),
    ],
)
def test_a_bad_launcher_gets_a_clear_error(launcher, message):
    with pytest.raises(LaunchError, match=message):
        start_worker(launcher=launcher)


def test_a_launcher_may_be_a_function_and_may_chatter_on_stderr():
    script = 'head -c 300000 /dev/zero >&2; exec "$@"'
    worker = start_worker(launcher=lambda command: ["sh", "-c", script, "-", *command])
    assert worker.isolation.full
    worker.close()


def test_a_launcher_that_lingers_is_killed():
    worker = start_worker(launcher=["sh", "-c", '"$@"; sleep 100', "-"])
    processes = family(worker)
    worker.close()
    assert eventually(lambda: not any(map(alive, processes)))


def test_under_bubblewrap_a_worker_outlasts_the_thread_that_started_it():
    from legionpy import Sandbox

    with Sandbox(launcher=bubblewrap()) as box:
        thread = threading.Thread(target=box.run, args=("x = 6",))
        thread.start()
        thread.join()
        wrappers = [p for p in psutil.Process().children(recursive=True) if p.name() == "bwrap"]
        assert box.run("x * 7").value == 42
        assert box.isolation.full
        assert wrappers
        assert all(map(alive, wrappers))
    assert eventually(lambda: not any(map(alive, wrappers)))


def test_the_relay_for_windows_carries_bytes_both_ways_until_the_process_ends():
    from legionpy_sandbox.launch import windows

    ours, theirs = socket.socketpair()
    data = os.urandom(1 << 20)
    with ours, windows.spawn(["head", "-c", str(len(data))], None, theirs):
        threading.Thread(target=ours.sendall, args=(data,)).start()
        assert b"".join(iter(lambda: ours.recv(1 << 16), b"")) == data


def test_running_out_of_descriptors_is_explained_and_passes():
    assert "ulimit -n" in run_host("""
        import resource
        from legionpy_sandbox.launch import LaunchError, start_worker
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        workers = []
        try:
            while True:
                workers.append(start_worker())
        except LaunchError as error:
            print(error)
        assert len(workers) >= 27, "a worker should take one descriptor"
        workers.pop().close()
        assert start_worker().isolation.full
    """)


def test_a_host_with_unusual_settings_can_start_workers():
    assert "segmentation fault" in run_host("""
        import os, signal, socket
        from legionpy_sandbox.launch import start_worker
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        socket.setdefaulttimeout(0.001)
        os.close(0)
        start_worker(launcher=["env"]).close()
        worker = start_worker()
        assert worker.socket.gettimeout() is None
        os.kill(worker.pid, signal.SIGSEGV)
        worker.socket.recv(1)
        print(worker.exit_reason())
    """)


def test_the_host_imports_nothing_of_the_worker():
    source = "import sys, legionpy_sandbox.launch; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    assert "legionpy_sandbox.launch" in loaded
    assert not loaded & {"legionpy_sandbox.guest", "RestrictedPython", "msgspec", "ctypes"}
