"""The host's side of a running worker: it keeps the time limit, and believes nothing it is told."""

import contextlib
from collections.abc import Iterable

from legionpy_sandbox.launch.handle import Worker
from legionpy_sandbox.text import clip
from legionpy_sandbox.wire import WireError
from legionpy_sandbox.wire.channel import HostChannel
from legionpy_sandbox.wire.protocol import Done, HostMessage, Problem, Run, Start, WorkerMessage

_GRACE_SECONDS = 0.3  # for an interrupted worker to say where it was
_ENVELOPE_BYTES = 2**20
_MOST_VARIABLES = 1000
_MOST_IMAGES = 50


class Overrun(Exception):
    """The step broke a limit or its worker died. The worker is of no further use."""

    def __init__(self, problem: Problem, stdout: str = "") -> None:
        self.problem = problem
        self.stdout = stdout


class Supervisor:
    def __init__(self, worker: Worker, start: Start, step_seconds: float) -> None:
        self.outbox: list[HostMessage] = [start]
        self.kill = worker.kill
        self.close = worker.close
        self._worker = worker
        self._channel = HostChannel(worker.socket, start.message_bytes + _ENVELOPE_BYTES)
        self._most_chars = start.output_chars + 2000
        self._step_seconds = step_seconds
        self._has_run = False

    def is_usable(self) -> bool:
        """An idle worker says nothing, so anything to read means that it has died."""
        return not self._worker.inherited and self._channel.is_quiet()

    def exchange(self, seconds: float) -> WorkerMessage:
        """Sends the outbox, and gives the worker this long to answer. Raises `Overrun`."""
        try:
            if seconds <= 0:
                raise TimeoutError
            if self.outbox:
                if type(self.outbox[-1]) is Run:
                    if self._has_run:  # the first write of all is counted from scratch
                        self._worker.note_new_step()
                    self._has_run = True
                self._channel.send(*self.outbox, timeout=seconds)
                self.outbox.clear()
            message = self._channel.receive(seconds)
        except (TimeoutError, EOFError, WireError) as error:
            raise self._overrun(error) from None
        return self._bounded(message) if type(message) is Done else message

    def send_with(self, blobs: Iterable[bytes | memoryview], seconds: float) -> None:
        """Sends the outbox, and then raw bytes."""
        try:
            self._channel.send(*self.outbox, timeout=seconds)
            self.outbox.clear()
            for data in blobs:
                self._channel.send_raw(data, seconds)
        except (TimeoutError, EOFError, WireError) as error:
            raise self._overrun(error) from None

    def _overrun(self, error: Exception) -> Overrun:
        if isinstance(error, TimeoutError):
            return self._timed_out()
        if isinstance(error, EOFError):
            return crashed(f"The worker crashed ({self._worker.exit_reason()}).")
        return crashed(f"The worker was stopped: {error}.")

    def _timed_out(self) -> Overrun:
        seconds = self._step_seconds
        problem = Problem(
            "TimeoutError",
            f"The step ran past its limit of {seconds:g} second{'' if seconds == 1 else 's'}.",
            hint="Look for an endless loop, or do less in one step.",
        )
        self._worker.interrupt()
        with contextlib.suppress(TimeoutError, EOFError, WireError):
            last = self._channel.receive(_GRACE_SECONDS)
            if isinstance(last, Done) and self._bounded(last).problem and last.problem:
                problem.line, problem.traceback = last.problem.line, last.problem.traceback
                return Overrun(problem, last.stdout)
        return Overrun(problem)

    def _bounded(self, done: Done) -> Done:
        """A worker bounds all this itself, unless it has been subverted."""
        done.stdout = clip(done.stdout, self._most_chars)
        done.text = done.text and clip(done.text, self._most_chars)
        done.digest = done.digest[:64]
        done.variables = done.variables[-_MOST_VARIABLES:]
        for variable in done.variables:
            if len(variable.name) + len(variable.type) + len(variable.size) > 300:
                variable.name, variable.type = variable.name[:100], variable.type[:100]
                variable.size = variable.size[:100]
        if done.images:
            pictures = (data for data in done.images if data.startswith(b"\x89PNG\r\n\x1a\n"))
            done.images = tuple(pictures)[:_MOST_IMAGES]
        if problem := done.problem:
            problem.type, problem.hint = problem.type[:100], clip(problem.hint, 4000)
            problem.message = clip(problem.message, 8000)
            problem.traceback = clip(problem.traceback, 8000)
        return done


def crashed(message: str) -> Overrun:
    hint = "Very deep recursion or very large values can do this. Try another way."
    return Overrun(Problem("WorkerCrashed", message, hint=hint))
