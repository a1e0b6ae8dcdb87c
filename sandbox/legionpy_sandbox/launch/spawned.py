"""The host's side of a worker that is a fresh interpreter: off Linux, or under a launcher."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence

from legionpy_sandbox.launch import command, folders
from legionpy_sandbox.launch.folders import NO_DISK, Plan
from legionpy_sandbox.launch.handle import NoGreeting, Worker
from legionpy_sandbox.launch.messages import START_SECONDS, LaunchError, describe_exit
from legionpy_sandbox.launch.stderr import Stderr

Launcher = Sequence[str] | Callable[[list[str]], Sequence[str]]
"""Words to put before the worker's command, or a function from it to the command to run."""

_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


def start(libraries: tuple[str, ...], launcher: Launcher | None, plan: Plan = NO_DISK) -> Worker:
    role = "spawned" if launcher is None else "launched"
    with folders.root_for(plan) as root:
        own = command.command(
            role, command.search_path(libraries), libraries, plan, root.path if root else None
        )
        argv = own if launcher is None else _apply(launcher, own)
        if root:
            argv = _with_binds(argv, own, root.path, plan)
        worker = _SpawnedWorker(argv, root, launched=launcher is not None)
    name = "The sandbox's process" if launcher is None else f"The launcher {argv[0]!r}"
    try:
        worker.await_greeting()
    except NoGreeting as error:
        if wrote := error.args[0]:
            problem = f"wrote {wrote!r}... to stdout, which it must leave to the worker"
        else:
            problem = f"ended before the worker was ready ({worker.exit_reason()})"
    except TimeoutError:
        problem = f"had no worker ready after {START_SECONDS} seconds"
    except BaseException:
        worker.close()
        raise
    else:
        return worker
    worker.close()
    raise LaunchError(f"{name} {problem}.{worker.stderr.finish()}")


def _apply(launcher: Launcher, argv: list[str]) -> list[str]:
    given = launcher(argv) if callable(launcher) else launcher
    if isinstance(given, str | bytes) or not isinstance(given, Sequence) or not given:
        raise LaunchError(
            "A launcher is a list of words, such as ['bwrap', '--unshare-all'], or a function "
            f"that returns one. Got {given!r}."
        )
    words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in given]
    for word in words:
        if not isinstance(word, str) or "\0" in word:
            raise LaunchError(f"A launcher's words must be strings without NUL. Got {word!r}.")
    if shutil.which(words[0]) is None:
        raise LaunchError(
            f"The launcher {words[0]!r} was not found, or isn't executable. "
            "Install it, or give its full path."
        )
    return words if callable(launcher) else words + argv


def _with_binds(argv: list[str], own: list[str], root: str, plan: Plan) -> list[str]:
    """bubblewrap shows only what it is told to, and nobody else knows the root's name yet."""
    words = argv[: -len(own)]
    if not any(os.path.basename(word) == "bwrap" for word in words) or argv[len(words) :] != own:
        return argv
    binds = ["--bind", root, root]
    for mount in plan.mounts:
        binds += ["--ro-bind", mount.path, mount.path]
    end = len(words) - (words[-1] == "--")
    return [*argv[:end], *binds, *argv[end:]]


class _SpawnedWorker(Worker):
    def __init__(self, argv: list[str], root: folders.Root | None, *, launched: bool) -> None:
        self._root = root
        self._launched = launched
        environment = None if launched else command.environment()  # docker needs DOCKER_HOST
        ours, theirs = socket.socketpair()
        theirs.setblocking(True)
        try:
            if sys.platform == "win32":
                from legionpy_sandbox.launch import windows

                self._process = windows.spawn(argv, environment, theirs)
            else:
                if launched:
                    facts = str(os.getpid()), root.path if root else ""
                    argv = [sys.executable, "-I", "-S", _KEEPER, *facts, *argv]
                with theirs:
                    self._process = subprocess.Popen(
                        argv,
                        bufsize=0,
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=subprocess.PIPE,
                        env=environment,
                        start_new_session=True,
                    )
        except BaseException:
            ours.close()
            theirs.close()
            raise
        self.stderr = Stderr(self._process.stderr)
        super().__init__(ours, self._process.pid, root.path if root else None)

    def _interrupt(self) -> None:
        if sys.platform != "win32" and not self._launched:  # SIGUSR1 would kill most launchers
            self._process.send_signal(signal.SIGUSR1)

    def _kill(self) -> None:
        # The hang-up makes the keeper kill the worker and reap it, which leaves no orphan.
        if sys.platform == "win32":
            self._process.kill()

    def _release(self) -> None:
        self._kill()
        try:
            self._process.wait(0.5)
        except subprocess.TimeoutExpired:
            if sys.platform != "win32":  # not reaped, so the pid is still its own
                with contextlib.suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        self.stderr.finish()
        if self._root:
            self._root.remove()

    def _exit_reason(self) -> str:
        with self._lock:
            try:
                code = self._process.wait(0.5)
            except subprocess.TimeoutExpired:
                return "connection lost"
        return describe_exit(128 - code if 128 < code < 160 else code)

    def disown(self) -> None:
        super().disown()
        if self._root:
            self._root.disown()
        self._process.returncode = 0  # not this process's child, so nothing to wait for
