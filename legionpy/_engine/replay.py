"""Talks to one worker, believing nothing that it says."""

import contextlib
from time import monotonic

from legionpy._base.limits import MEGABYTE, Limits
from legionpy._base.text import clip
from legionpy._engine import weights
from legionpy._engine.calls import OpenCalls
from legionpy._engine.gate import NAME_CHARS
from legionpy._journal.entries import ClockRead
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord
from legionpy_sandbox.launch import Worker
from legionpy_sandbox.wire import WireError
from legionpy_sandbox.wire.channel import HostChannel
from legionpy_sandbox.wire.protocol import Call, Done, HostMessage, Outcome, Problem, Run, Start

_GRACE_SECONDS = 0.3  # for an interrupted worker to say where it was
_LOADING_SECONDS = 2  # for the host to import what it checks arguments with
_SPARE_CALLS = 200  # refusals past the limit that a snippet may shrug off before it is stopped
_MOST_VARIABLES = 1000
_MOST_IMAGES = 50


class Overrun(Exception):
    """The step broke a limit or its worker died."""

    def __init__(self, problem: Problem, stdout: str = "") -> None:
        self.problem = problem
        self.stdout = stdout


class Diverged(Exception):
    """A replay did not do what the record says. The message follows "because"."""


class Link:
    def __init__(self, worker: Worker, limits: Limits, seed: bytes) -> None:
        self._worker = worker
        self._limits = limits
        size = limits.message_mb * MEGABYTE
        self._channel = HostChannel(worker.socket, size + MEGABYTE)
        self._outbox: list[HostMessage] = [
            Start(seed, limits.memory_mb, limits.output_chars, size, limits.parallel_calls)
        ]
        self.kill = worker.kill
        self.close = worker.close

    def is_usable(self) -> bool:
        """An idle worker says nothing, so anything to read means that it has died."""
        return not self._worker.inherited and self._channel.is_quiet()

    def queue(self, message: HostMessage) -> None:
        self._outbox.append(message)

    def run(self, step: StepRecord, calls: OpenCalls, journal: Journal) -> Done:
        limits, recorded = self._limits, len(step.calls)
        left = limits.seconds
        self._queue_run(step, replaying=recorded > 0)
        while True:
            sent = monotonic()
            try:
                if left <= 0:
                    raise TimeoutError
                self._channel.send(*self._outbox, timeout=left)
                message = self._channel.receive(left)
            except (TimeoutError, EOFError, WireError) as error:
                raise self._overrun(error) from None
            left -= monotonic() - sent
            self._outbox.clear()
            if message.readings:
                journal.stage(ClockRead(message.readings))
            if isinstance(message, Done):
                break
            if calls.made < recorded:
                _match(step, calls.made, message.calls[: recorded - calls.made])
            self._check_volume(step, calls, len(message.calls))
            outcome = calls.next_outcome(message.calls)
            live = calls.answered >= recorded
            self._outbox.append(Outcome(outcome.value, outcome.failure, live, outcome.changes))

        done = self._bounded(message)
        if done.fatal:
            raise Overrun(done.problem or Problem("RuntimeError", "The worker ended."), done.stdout)
        if calls.made < recorded:
            raise Diverged(f"step {step.number} made fewer tool calls when it was replayed")
        calls.finish_all()
        if not weights.is_tiny(done.value):
            self._weigh(done)
        return done

    def _weigh(self, done: Done) -> None:
        """Drops a value that the host has no room for, before it is stored or decoded."""
        try:
            weights.weight_of(done.value, "the answer", self._limits)
        except WireError as error:
            done.value = b""
            if done.finished:
                done.finished, done.text = False, None
                done.problem = Problem("ValueError", str(error), hint=weights.ADVICE)

    def replay(self, step: StepRecord) -> None:
        """Runs a finished step again, with every call answered from the record."""
        assert step.finished
        # Generous, because a step that just made the limit may now run on a busier machine.
        deadline = monotonic() + 3 * max(self._limits.seconds, step.finished.seconds) + 5
        made = answered = 0
        self._queue_run(step, replaying=True)
        while True:
            try:
                self._channel.send(*self._outbox, timeout=deadline - monotonic())
                message = self._channel.receive(deadline - monotonic())
            except (TimeoutError, EOFError, WireError):
                raise Diverged(f"step {step.number} did not finish when it was replayed") from None
            self._outbox.clear()
            if isinstance(message, Done):
                break
            _match(step, made, message.calls)
            made += len(message.calls)
            outcome = step.calls[answered].finished if answered < made else None
            if outcome is None:
                raise Diverged(f"step {step.number} waited for a call that is not on record")
            answered += 1
            self._outbox.append(Outcome(outcome.value, outcome.failure, False, outcome.changes))
        if message.fatal or made != len(step.calls) or message.digest != step.finished.digest:
            raise Diverged(f"step {step.number} gave other results when it was replayed")

    def _queue_run(self, step: StepRecord, *, replaying: bool) -> None:
        assert step.snippet
        wants_value = step.replied is None  # a model is only ever shown the text
        readings = b"".join(step.readings)
        code, rules = step.snippet.code, step.snippet.rules
        self._outbox.append(Run(code, step.number, wants_value, replaying, readings, rules))

    def _check_volume(self, step: StepRecord, calls: OpenCalls, new: int) -> None:
        limits = self._limits
        if calls.made + new == calls.answered:
            raise self._overrun(WireError("it waited without making a call"))
        if calls.made + new > limits.tool_calls + _SPARE_CALLS:
            message = f"The step went on past its limit of {limits.tool_calls:,} tool calls."
            hint = "Fetch more in each call, or spread the work over several steps."
            raise Overrun(Problem("RuntimeError", message, hint=hint))
        if calls.seconds > limits.seconds + _LOADING_SECONDS:
            message = f"Checking the step's tool calls took over {limits.seconds:g} seconds."
            raise Overrun(Problem("TimeoutError", message, hint="Send the tools less data."))
        if step.size > limits.journal_mb * MEGABYTE:
            message = f"The step's tool calls moved more than {limits.journal_mb} MB."
            raise Overrun(Problem("RuntimeError", message, hint="Ask the tools for less data."))

    def _overrun(self, error: Exception) -> Overrun:
        if isinstance(error, TimeoutError):
            return self._timed_out()
        if isinstance(error, EOFError):
            message = f"The worker crashed ({self._worker.exit_reason()})."
        else:
            message = f"The worker was stopped: {error}."
        hint = "Very deep recursion or very large values can do this. Try another way."
        return Overrun(Problem("WorkerCrashed", message, hint=hint))

    def _timed_out(self) -> Overrun:
        seconds = self._limits.seconds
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
        most = self._limits.output_chars + 2000
        done.stdout = clip(done.stdout, most)
        done.text = done.text and clip(done.text, most)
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


def _match(step: StepRecord, first: int, calls: list[Call]) -> None:
    for index, call in enumerate(calls, first):
        record = step.calls.get(index)
        if not (
            record
            and record.made.name == call.name[:NAME_CHARS]
            and weights.stands_for(record.made.raw, call.arguments)
        ):
            raise Diverged(f"step {step.number} made a different tool call when it was replayed")
