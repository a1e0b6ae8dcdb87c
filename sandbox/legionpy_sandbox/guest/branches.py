"""Concurrent branches of a snippet: one runs at a time, and they switch in a fixed order.

A tool call blocks its caller's whole Python stack, so a branch needs a thread. Only the thread
that holds the baton runs. It passes the baton on when it has to wait: to a branch that can go
on, else to a new branch for queued work, else to the owner of the oldest open call once the host
has answered it, else to the earliest timer. None of this looks at a clock, so a replay switches
at the same points.
"""

import _thread
import heapq
import mmap
import sys
from collections import deque
from collections.abc import Callable
from itertools import accumulate, count
from time import monotonic

from legionpy_sandbox.guest.language.processes import Process
from legionpy_sandbox.wire.protocol import Call, Outcome, Start

Job = Callable[[], None]

ENVELOPE_BYTES = 256  # of a message, around a call's arguments
_STACK_BYTES = 4 * 2**20  # counts against the memory limit; ample for the recursion limit
# Free-threaded Python gives each thread a heap of 32 MB, and one that gets none ends unseen.
_HEAP_BYTES = 33 * 2**20 if "t" in getattr(sys, "abiflags", "") else 0
_CALL_SECONDS = 1e-4  # virtual time per call, so that a loop of calls can't starve the timers
_POLLS = 100  # a loop that polls lets the other branches run this often
_POLL_SECONDS = 1e-3


class _Branch:
    def __init__(self, thread: int = 0) -> None:
        self.thread = thread
        self.baton = _thread.allocate_lock()
        self.baton.acquire()
        self.outcome: Outcome | None = None


class Workload:
    """The jobs of one parallel(), one asyncio.run() or one pool of threads.

    A pool's has `most_helpers`. It runs in the background: no branch owns it and takes part.
    """

    def __init__(self, most_helpers: int = 0) -> None:
        self.most_helpers = most_helpers
        self.process = Process.current
        self.jobs: deque[Job] = deque()
        self.helpers = 0
        self.idle_owner: _Branch | None = None
        self.failure: BaseException | None = None  # ends the work, and is raised in its owner


class _Sleeper:
    """A branch that waits for a condition."""

    def __init__(self, branch: _Branch, condition: Callable[[], object]) -> None:
        self.branch = branch
        self.condition = condition
        self.is_late = self.is_stuck = False

    def give_up(self) -> None:
        self.is_late = True

    def may_go_on(self) -> bool:
        try:
            return self.is_late or bool(self.condition())
        except BaseException:  # it tests the condition again, and is the one to see the error
            return True


class Timer:
    def __init__(self, action: Job, work: Workload, seconds: float) -> None:
        self.action: Job | None = action
        self.work = work
        self.real_deadline = monotonic() + seconds

    def cancel(self) -> None:
        self.action = None


class Scheduler:
    def __init__(
        self,
        exchange: Callable[[list[Call]], Outcome],
        sleep: Callable[[float], None],
        limits: Start,
    ) -> None:
        self._exchange = exchange
        self._sleep = sleep
        self._spare_threads = max(0, limits.parallel_calls - 1)
        self._message_bytes = limits.message_bytes
        self.main_thread = _thread.get_ident()
        self._current = _Branch(self.main_thread)
        self._runnable: deque[_Branch] = deque()
        self._callers: deque[_Branch] = deque()
        self._unsent: list[Call] = []
        self._works: list[Workload] = []
        self._sleepers: list[_Sleeper] = []
        self._background: dict[Workload, list[Callable[[], object]]] = {}  # to cancel its jobs
        self._fatal: BaseException | None = None  # from the background; it ends the step
        self._polls = 0
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = count()
        self.now = 0.0  # virtual seconds

    @property
    def running_thread(self) -> int:
        return self._current.thread

    def has_waiters(self) -> bool:
        return bool(self._callers or self._timers or self._runnable or self._background)

    def has_background(self) -> bool:
        """Whether a pool has work, and the caller is a branch that can wait for it."""
        return bool(self._background) and _thread.get_ident() == self._current.thread

    def add_in_background(self, work: Workload, job: Job, cancel: Callable[[], object]) -> None:
        if work not in self._background:
            self._background[work] = []
            self._works.append(work)
        self._background[work].append(cancel)
        work.jobs.append(job)

    def finish_background(self) -> None:
        """Waits for all of the pools' work, unless the caller is one of several branches."""
        if not self._background or _thread.get_ident() != self.main_thread:
            return
        if len(self._works) > len(self._background):
            return
        try:
            while not self._is_background_idle():
                self._sleep_until(self._is_background_idle)
        finally:
            fatal, self._fatal = self._fatal, None
        pools, self._background = self._background, {}
        self._works.clear()
        for work, cancellers in pools.items():
            work.failure = None
            for cancel in cancellers if fatal else ():
                cancel()
        if fatal is not None:
            raise fatal

    def stop_background(self, reason: BaseException) -> None:
        """No further job starts, and each branch that waits for a condition raises `reason`."""
        if self._background:
            self._fatal = self._fatal or reason
            for work in self._background:
                work.jobs.clear()
            for sleeper in self._sleepers:
                sleeper.give_up()

    def _is_background_idle(self) -> bool:
        return not any(work.jobs or work.helpers for work in self._background)

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Lets other branches run until the condition holds. False if the time ran out first."""
        if condition():
            return True
        if timeout is not None and timeout <= 0:
            self.poll()
            return bool(condition())
        deadline = None if timeout is None else self.now + float(timeout)
        while not condition():
            if self._fatal is not None:
                raise self._fatal
            if deadline is not None and self.now >= deadline:
                return False
            if self._sleep_until(condition, deadline).is_stuck:
                raise RuntimeError("deadlock: this waits for what no running job can bring about")
        if self._fatal is not None:
            raise self._fatal
        return True

    def poll(self) -> None:
        if self.has_background():
            self._polls += 1
            if self._polls % _POLLS == 0:
                self.wait_until(bool, _POLL_SECONDS)

    def _sleep_until(
        self, condition: Callable[[], object], deadline: float | None = None
    ) -> _Sleeper:
        branch = self._current
        if _thread.get_ident() != branch.thread:
            raise RuntimeError("a library's thread can't wait for a future or a queue")
        _require_stack()
        sleeper, timer = _Sleeper(branch, condition), None
        if deadline is not None:
            timer = Timer(sleeper.give_up, Workload(), deadline - self.now)
            heapq.heappush(self._timers, (deadline, next(self._order), timer))
        self._sleepers.append(sleeper)
        self._wait(branch)
        if timer is not None and not sleeper.is_late:
            self._timers = [entry for entry in self._timers if entry[2] is not timer]
            heapq.heapify(self._timers)
        elif timer is not None:
            timer.cancel()
        return sleeper

    def call(self, call: Call) -> Outcome:
        branch = self._current
        if _thread.get_ident() != branch.thread:
            raise RuntimeError("a tool can't be called from a library's thread; use parallel()")
        _require_stack()
        if not self._works:
            return self._exchange([call])
        self._unsent.append(call)
        self._callers.append(branch)
        self._wait(branch)
        outcome, branch.outcome = branch.outcome, None
        assert outcome is not None
        return outcome

    def add(self, work: Workload, job: Job) -> None:
        work.jobs.append(job)
        self._wake_owner(work)

    def call_later(self, seconds: float, action: Job, work: Workload) -> Timer:
        timer = Timer(action, work, seconds)
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), timer))
        return timer

    def run(self, work: Workload, is_finished: Callable[[], bool]) -> None:
        """Does `work` until it is finished or fails, in which case no branch of it is left."""
        _require_stack()
        branch = self._current
        self._works.append(work)
        try:
            while True:
                self._do_jobs(work, is_finished)
                if work.failure is not None or is_finished():
                    break
                work.idle_owner = branch
                self._wait(branch)
            if work.failure is not None:
                self._abandon(work)
                raise work.failure
        finally:
            self._works.remove(work)

    def _abandon(self, work: Workload) -> None:
        work.jobs.clear()
        self._timers = [entry for entry in self._timers if entry[2].work is not work]
        heapq.heapify(self._timers)
        while work.helpers:
            work.idle_owner = self._current
            self._wait(self._current)

    def _do_jobs(self, work: Workload, is_finished: Callable[[], bool] = bool) -> None:
        try:
            while work.jobs and work.failure is None and not is_finished():
                work.jobs.popleft()()
        except BaseException as error:
            work.failure = work.failure or error

    def _wake_owner(self, work: Workload) -> None:
        if work.idle_owner is not None:
            self._runnable.append(work.idle_owner)
            work.idle_owner = None

    def _wait(self, branch: _Branch) -> None:
        self._current = successor = self._choose()
        if successor is not branch:
            process = Process.current
            successor.baton.release()
            branch.baton.acquire()
            process.resume()

    def _choose(self) -> _Branch:
        while not self._runnable:
            if self._sleepers and (sleeper := self._first_to_wake()):
                return sleeper.branch
            if helper := self._start_helper(self._has_room):
                return helper
            if self._timers and (not self._callers or self._timers[0][0] <= self.now):
                self._fire_timer()
            elif self._callers:
                self._callers[0].outcome = self._exchange(self._take_unsent())
                self.now += _CALL_SECONDS
                return self._callers.popleft()
            elif helper := self._start_helper(lambda work: work.helpers < work.most_helpers):
                return helper  # a pool's threads all wait, perhaps for a job that is yet to start
            else:
                self._break_deadlock()
        return self._runnable.popleft()

    def _first_to_wake(self) -> _Sleeper | None:
        sleeper = next((each for each in self._sleepers if each.may_go_on()), None)
        if sleeper is not None:
            self._sleepers.remove(sleeper)
        return sleeper

    def _break_deadlock(self) -> None:
        """Fails the main branch last, since it may only be waiting for one of the others."""
        stuck = next((w for w in reversed(self._works) if w.idle_owner and not w.failure), None)
        jobs = [each for each in self._sleepers if each.branch.thread != self.main_thread]
        if stuck is not None and not jobs:
            self._fail(stuck, RuntimeError("deadlock: every task waits for another one"))
        else:
            sleeper = (jobs or self._sleepers)[0]
            sleeper.is_stuck = True
            sleeper.give_up()

    def _has_room(self, work: Workload) -> bool:
        if work.most_helpers:  # one thread more, since the branch that submitted does no job
            return self._spare_threads >= 0 and work.helpers < work.most_helpers
        return self._spare_threads > 0

    def _take_unsent(self) -> list[Call]:
        """As many as fit in one message. The rest follow with the next."""
        sizes = accumulate(len(call.arguments) + ENVELOPE_BYTES for call in self._unsent)
        fitting = max(1, sum(size <= self._message_bytes for size in sizes))
        calls, self._unsent = self._unsent[:fitting], self._unsent[fitting:]
        return calls

    def _fail(self, work: Workload, error: BaseException) -> None:
        work.failure = work.failure or error
        if work.most_helpers:
            self.stop_background(error)
        self._wake_owner(work)

    def _fire_timer(self) -> None:
        due, _, timer = heapq.heappop(self._timers)
        if timer.action is None:
            return
        self.now = max(self.now, due)
        try:
            self._sleep(max(0.0, timer.real_deadline - monotonic()))
            timer.action()
        except BaseException as error:
            self._fail(timer.work, error)

    def _start_helper(self, has_room: Callable[[Workload], bool]) -> _Branch | None:
        waiting = (work for work in self._works if work.jobs and work.failure is None)
        work = next(filter(has_room, waiting), None)
        if work is None:
            return None
        helper = _Branch()
        _thread.stack_size(_STACK_BYTES)
        try:
            if _HEAP_BYTES:
                mmap.mmap(-1, _STACK_BYTES + _HEAP_BYTES, access=mmap.ACCESS_COPY).close()
            helper.thread = _thread.start_new_thread(self._help, (work, helper))
        except (RuntimeError, OSError):
            # Going on with fewer threads would change the order of calls, and so break replay.
            self._fail(work, MemoryError("no memory is left for another concurrent branch"))
            return None
        self._spare_threads -= 1
        work.helpers += 1
        return helper

    def _help(self, work: Workload, branch: _Branch) -> None:
        branch.baton.acquire()
        work.process.resume()
        self._do_jobs(work)
        if work.most_helpers and work.failure is not None:
            self.stop_background(work.failure)
        self._spare_threads += 1
        work.helpers -= 1
        self._wake_owner(work)
        if work.most_helpers and not (work.jobs or work.helpers or self._fatal):
            del self._background[work]
            self._works.remove(work)
        del work  # whatever it keeps alive must be finalised while this thread holds the baton
        self._current = self._choose()
        self._current.baton.release()


def _require_stack(frames: int = 10) -> None:
    """Raises RecursionError now, not halfway through an exchange or a change of branch."""
    if frames:
        _require_stack(frames - 1)
