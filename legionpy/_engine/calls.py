"""Overlaps the open calls of one step, and gives their outcomes back in the order of calling."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from time import thread_time

from legionpy._base.driver import start_beside
from legionpy._base.limits import MEGABYTE
from legionpy._engine import weights
from legionpy._engine.gate import NAME_CHARS, Gate
from legionpy._engine.perform import Admitted, Held, Settled
from legionpy._engine.state import Paused
from legionpy._journal.entries import CallFinished
from legionpy_sandbox.wire import WireError
from legionpy_sandbox.wire.protocol import Call, Problem

_LOADING_SECONDS = 2  # for the host to import what it checks arguments with
_SPARE_CALLS = 200  # refusals past the limit that a snippet may shrug off before it is stopped
_Running = Future[Settled | Held]


class OpenCalls:
    def __init__(self, gate: Gate) -> None:
        self.made = 0
        self.answered = 0
        self._seconds = 0.0  # of the host's processor, spent on checking arguments
        self._gate = gate
        self._limits = gate.settings.limits
        self._is_alone = False  # whether one call is open, which then needs no thread
        self._weight = 0  # of all the calls so far
        # A call is admitted only when it can start, so that a stored intent means "may have run".
        self._queued: deque[tuple[int, Call, int]] = deque()
        self._admitted: deque[_Running | Settled | Held] = deque()
        self._running: dict[_Running, int] = {}  # each with its weight

    def start_at(self, index: int) -> None:
        """For a step that goes on from the middle."""
        self.made = self.answered = index

    async def next_outcome(self, calls: Sequence[Call]) -> CallFinished:
        """Adds these calls and waits for the oldest open one. Raises `Paused` if that is held."""
        self._is_alone = len(calls) == 1 and self.made == self.answered
        if self._is_alone and weights.is_tiny(calls[0].arguments):
            self.made = self.answered = self.made + 1
            outcome = await self._gate.pass_through(self.made - 1, calls[0])
        else:
            self._queued.extend(self._weighed(*each) for each in enumerate(calls, self.made))
            self.made += len(calls)
            outcome = await self._wait_for_oldest()
        if isinstance(outcome, Held):
            await self.finish_all()  # so that every call that needs a person is asked for at once
            raise Paused
        return outcome.finished

    def excess(self, new: int) -> Problem | None:
        """Why the step must be stopped rather than make this many more calls."""
        limits = self._limits
        over = self.made + new - limits.tool_calls - _SPARE_CALLS
        if over > 0 and over > self._gate.free_calls():
            message = f"The step went on past its limit of {limits.tool_calls:,} tool calls."
            hint = "Fetch more in each call, or spread the work over several steps."
            return Problem("RuntimeError", message, hint=hint)
        if self._seconds > limits.seconds + _LOADING_SECONDS:
            message = f"Checking the step's tool calls took over {limits.seconds:g} seconds."
            return Problem("TimeoutError", message, hint="Send the tools less data.")
        if self._gate.step.size > limits.journal_mb * MEGABYTE:
            message = f"The step's tool calls moved more than {limits.journal_mb} MB."
            return Problem("RuntimeError", message, hint="Ask the tools for less data.")
        return None

    async def finish_all(self) -> None:
        while self.answered < self.made:
            await self._wait_for_oldest()

    def close(self) -> None:
        """Waits for running tools, unless a stop gives up on them. Queued calls don't start."""
        if self._running:
            wait(self._running)

    def _weighed(self, index: int, call: Call) -> tuple[int, Call, int]:
        """Arguments that there is no room for give way to some that the gate will refuse."""
        limits, record = self._limits, self._gate.step.calls.get(index)
        call.name = call.name[:NAME_CHARS]
        data = record.made.raw if record else call.arguments
        if weights.is_tiny(data):
            return index, call, 0
        started, weight = thread_time(), 0
        try:
            weight = weights.weight_of(data, f"the call of {call.name}", limits, self._weight)
        except WireError as error:
            if record is None:  # one on record was let in under the limits of its day
                call.arguments = weights.withheld(data, f"{error} {weights.ADVICE}")
        self._weight += weight
        self._seconds += thread_time() - started
        return index, call, weight

    async def _wait_for_oldest(self) -> Settled | Held:
        while True:
            await self._start_what_fits()
            oldest = self._admitted[0] if self._admitted else None
            if oldest and (not isinstance(oldest, Future) or oldest.done()):
                self._admitted.popleft()
                self.answered += 1
                return oldest.result() if isinstance(oldest, Future) else oldest
            wait(self._running, return_when=FIRST_COMPLETED)

    async def _start_what_fits(self) -> None:
        for future in [future for future in self._running if future.done()]:
            future.result()  # if its outcome couldn't be stored, nothing more may start
            del self._running[future]
        while self._queued and len(self._running) < self._limits.parallel_calls:
            weight = self._queued[0][2]
            room = weights.allowance(self._limits) - sum(self._running.values())
            if weight > room:
                return
            # What a hook leaves is validated a second time.
            with weights.metered(
                weight, self._limits, passes=2 if self._gate.settings.hooks else 1
            ):
                await self._start(*self._queued.popleft())

    async def _start(self, index: int, call: Call, weight: int) -> None:
        started = thread_time() if weight else 0.0
        outcome = self._gate.admit(index, call)
        self._seconds += thread_time() - started if weight else 0.0
        if not isinstance(outcome, Admitted):
            self._admitted.append(outcome)
        elif not outcome.operation.pooled or self._is_alone:
            self._admitted.append(await outcome.perform_alone())
        else:
            future = start_beside(outcome.perform(on_pool=True))
            self._running[future] = weight
            self._admitted.append(future)
