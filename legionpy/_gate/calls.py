"""Overlaps the open calls of one step, and gives their outcomes back in the order of calling."""

import contextvars
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from legionpy._gate.gate import Gate
from legionpy._gate.perform import Admitted
from legionpy._gate.scope import Paused
from legionpy._journal.entries import CallFinished
from legionpy_sandbox.protocol import Call

_Running = Future[CallFinished | None]


class OpenCalls:
    def __init__(self, gate: Gate) -> None:
        self.made = 0
        self.answered = 0
        self._gate = gate
        # A call is admitted only when it can start, so that a stored intent means "may have run".
        self._queued: deque[tuple[int, Call]] = deque()
        self._admitted: deque[_Running | CallFinished | None] = deque()
        self._running: set[_Running] = set()
        self._pool: ThreadPoolExecutor | None = None

    def next_outcome(self, calls: Sequence[Call]) -> CallFinished:
        """Adds these calls and waits for the oldest open one. Raises `Paused` if that is held."""
        if len(calls) == 1 and self.made == self.answered:
            self.made = self.answered = self.made + 1
            outcome = self._gate.admit(self.made - 1, calls[0])
            if isinstance(outcome, Admitted):
                outcome = outcome.perform()
        else:
            self._queued.extend(enumerate(calls, self.made))
            self.made += len(calls)
            outcome = self._wait_for_oldest()
        if outcome is None:
            self.finish_all()  # so that every call that needs a person is asked for at once
            raise Paused
        return outcome

    def finish_all(self) -> None:
        while self.answered < self.made:
            self._wait_for_oldest()

    def close(self) -> None:
        """Waits for running tools, which are never interrupted. Queued calls don't start."""
        if self._pool:
            self._pool.shutdown()

    def _wait_for_oldest(self) -> CallFinished | None:
        while True:
            self._start_what_fits()
            oldest = self._admitted[0] if self._admitted else None
            if self._admitted and (not isinstance(oldest, Future) or oldest.done()):
                self._admitted.popleft()
                self.answered += 1
                return oldest.result() if isinstance(oldest, Future) else oldest
            wait(self._running, return_when=FIRST_COMPLETED)

    def _start_what_fits(self) -> None:
        cap = self._gate.scope.limits.parallel_calls
        for future in [future for future in self._running if future.done()]:
            future.result()  # if its outcome couldn't be stored, nothing more may start
            self._running.remove(future)
        while self._queued and len(self._running) < cap:
            outcome = self._gate.admit(*self._queued.popleft())
            if not isinstance(outcome, Admitted):
                self._admitted.append(outcome)
            elif not outcome.operation.pooled:
                self._admitted.append(outcome.perform())
            else:
                self._pool = self._pool or ThreadPoolExecutor(cap, "legionpy-tool")
                future = self._pool.submit(contextvars.copy_context().run, outcome.perform, True)
                self._running.add(future)
                self._admitted.append(future)
