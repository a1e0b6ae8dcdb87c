"""The host's side of a template: workers that are forked ahead of need.

Each message on the control socket is one atomic packet, so threads share it without a lock.
Only the template signals workers: as their parent, it alone knows that a pid is still theirs.
"""

import atexit
import contextlib
import errno
import os
import socket
import struct
import subprocess
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from legionpy_sandbox.launch import command, folders
from legionpy_sandbox.launch.folders import Plan
from legionpy_sandbox.launch.handle import NoGreeting, Worker, drop
from legionpy_sandbox.launch.messages import (
    GREETING,
    ORDER,
    SPARE,
    START_SECONDS,
    LaunchError,
    Order,
    describe_exit,
    parse_greeting,
)
from legionpy_sandbox.launch.stderr import Stderr
from legionpy_sandbox.per_process import PerProcess

_ATTEMPTS = 6  # more than there are spares, all of which may have been killed while they waited
_KEPT = 8  # templates that stay though they have no workers
_IDLE_SECONDS = 2  # long enough for whoever has just found a template to take its worker


class Recipe(NamedTuple):
    """What all the workers of one template have in common."""

    libraries: tuple[str, ...]
    plan: Plan
    load_parts: bool


class _TemplateGone(Exception):
    pass


class _TemplateHandle:
    def __init__(
        self,
        recipe: Recipe,
        root: folders.Root | None,
        on_loading: Callable[["_TemplateHandle"], None],
    ) -> None:
        self._root = root
        self.workers: weakref.WeakSet[Worker] = weakref.WeakSet()  # those not yet released
        libraries, plan, load_parts = recipe
        path, role = command.search_path(libraries), "template" if load_parts else "bare template"
        argv = command.command(role, path, libraries, plan, root.path if root else None)
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.settimeout(START_SECONDS)
        try:
            with theirs:
                theirs.setblocking(True)
                self._process = subprocess.Popen(
                    argv,
                    bufsize=0,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    env=command.environment(),
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the host to handle
                )
        except BaseException:
            self._control.close()
            raise
        try:
            on_loading(self)
            self._await_ready()
        except BaseException:
            self.stop()
            raise

    def _await_ready(self) -> None:
        stderr = Stderr(self._process.stderr)
        try:
            packet = self._control.recv(1 << 16)
        except TimeoutError:
            raise LaunchError(f"The sandbox wasn't ready after {START_SECONDS} seconds.") from None
        said = stderr.finish()
        if not packet:
            self.stop()
            reason = describe_exit(self._process.returncode)
            raise LaunchError(f"The sandbox's process ended as it started ({reason}).{said}")
        parse_greeting(packet[GREETING.size :])

    def take(self) -> "_ForkedWorker":
        try:
            self._send(Order.FORK, 0)
            packet, rights, _, _ = self._control.recvmsg(
                SPARE.size, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC
            )
        except OSError:
            raise _TemplateGone from None
        if not packet:
            raise _TemplateGone
        serial, pid = SPARE.unpack(packet)
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        if not rights or not rights[0][2]:  # the kernel had no room for the descriptor
            self.order(Order.RELEASE, serial)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        (descriptor,) = struct.unpack("i", rights[0][2])
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
        return _ForkedWorker(connection, pid, self._root.path if self._root else None, self, serial)

    def order(self, order: Order, serial: int) -> None:
        with contextlib.suppress(OSError):  # a dead template took its workers with it
            self._send(order, serial)

    def _send(self, order: Order, serial: int, attached: socket.socket | None = None) -> None:
        rights = [struct.pack("i", attached.fileno())] if attached else []
        self._control.sendmsg(
            [ORDER.pack(order, serial)],
            [(socket.SOL_SOCKET, socket.SCM_RIGHTS, right) for right in rights],
            socket.MSG_NOSIGNAL,
        )

    def exit_code(self, serial: int) -> int | None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._send(Order.EXPLAIN, serial, theirs)
            ours.settimeout(0.5)
            answer = ours.recv(16)
        return int(answer) if answer else None

    def stop(self) -> None:
        """Other threads may be using the control socket, so it is closed only with this object."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(0.5)  # it kills and reaps its workers first
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._root:
            self._root.remove()

    def cut_short(self) -> None:
        """While it imports, it heeds no order. The thread that waits for it then clears up."""
        self._process.kill()
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        if self._root:
            self._root.disown()
        drop(self._control)
        self._process.returncode = 0  # not this process's child, so nothing to wait for

    def __del__(self) -> None:
        if hasattr(self, "_control"):
            self._control.close()


class _ForkedWorker(Worker):
    def __init__(
        self,
        connection: socket.socket,
        pid: int,
        root: str | None,
        template: _TemplateHandle,
        serial: int,
    ) -> None:
        self._template = template
        self._serial = serial
        super().__init__(connection, pid, root)
        template.workers.add(self)

    def is_waiting(self) -> bool:
        """False for a spare that died after its greeting."""
        try:
            self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return True
        return False

    def _interrupt(self) -> None:
        self._template.order(Order.INTERRUPT, self._serial)

    def _kill(self) -> None:
        self._template.order(Order.KILL, self._serial)

    def _release(self) -> None:
        self._template.workers.discard(self)
        self._template.order(Order.RELEASE, self._serial)

    def _exit_reason(self) -> str:
        # A process's socket closes a moment before its parent can collect its exit code.
        for pause in (0.001, 0.004, 0.015, 0.05, 0.15, 0):
            try:
                code = self._template.exit_code(self._serial)
            except ConnectionError:
                return "killed"
            except OSError:
                break
            if code is not None:
                return describe_exit(code)
            time.sleep(pause)
        return "connection lost"


class _TemplateSlot:
    """Holds the template of one recipe, so that a slow import delays no other."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._lock = threading.Lock()
        self.template: _TemplateHandle | None = None
        self.used = 0.0
        self._has_begun = threading.Lock()  # never released, so that a failure is not repeated
        self._starter: threading.Thread | None = None
        self._loading: _TemplateHandle | None = None

    def start_beside(self) -> None:
        """Whoever needs the template tries again if this fails, and is told why."""

        def start() -> None:
            # A RuntimeError says that no thread can be started, as when Python is exiting.
            with contextlib.suppress(LaunchError, OSError, RuntimeError):
                self.running()

        if self.template is None and self._has_begun.acquire(blocking=False):
            self._starter = threading.Thread(target=start, name="legionpy-template", daemon=True)
            with contextlib.suppress(RuntimeError):
                self._starter.start()

    def running(self) -> _TemplateHandle:
        with self._lock:
            self.used = time.monotonic()
            if self.template is None:
                try:
                    with folders.root_for(self._recipe.plan) as root:
                        self.template = _TemplateHandle(self._recipe, root, self._note_loading)
                finally:
                    self._loading = None
            return self.template

    def _note_loading(self, template: _TemplateHandle) -> None:
        self._loading = template

    def stop(self) -> None:
        """A template that is still loading would otherwise outlast the program, with its folder."""
        while self._starter and self._starter.is_alive():
            if loading := self._loading:
                loading.cut_short()
            self._starter.join(0.01)
        if self.template:
            self.template.stop()

    def retire(self, template: _TemplateHandle) -> None:
        with self._lock:
            if self.template is template:
                self.template = None
                template.stop()

    def retire_if_idle(self) -> None:
        with self._lock:
            template = self.template
            if template and not template.workers and time.monotonic() - self.used > _IDLE_SECONDS:
                self.template = None
                template.stop()


def _disown(slots: dict[Recipe, _TemplateSlot]) -> None:
    for slot in slots.values():
        if slot.template:
            slot.template.disown()


_slots = PerProcess(dict, _disown)


def _slot_for(recipe: Recipe) -> _TemplateSlot:
    slots = _slots.get()
    slot = slots.get(recipe) or slots.setdefault(recipe, _TemplateSlot(recipe))
    if slot.template is None:  # a server may give each of its users another mount
        running = [each for each in list(slots.values()) if each.template]
        for old in sorted(running, key=lambda each: each.used)[:-_KEPT]:
            old.retire_if_idle()
    return slot


def prepare(recipe: Recipe) -> None:
    _slot_for(recipe).start_beside()


def start(recipe: Recipe) -> Worker:
    slot = _slot_for(recipe)
    failure: Exception = LaunchError("The sandbox's template keeps being killed.")
    for _ in range(_ATTEMPTS):
        template = slot.running()
        try:
            worker = template.take()
        except _TemplateGone:
            slot.retire(template)
            continue
        except OSError as error:  # a failed fork waits in line like a spare, and may be old news
            failure = error
            continue
        try:
            with contextlib.suppress(NoGreeting):
                worker.await_greeting()
                if worker.is_waiting():
                    return worker
            failure = LaunchError(f"The sandbox's process ended early ({worker.exit_reason()}).")
        except BaseException:
            worker.close()
            raise
        worker.close()
    raise failure


@atexit.register
def _stop_all() -> None:
    for slot in list(_slots.get().values()):
        slot.stop()
