"""Runs turns apart from the requests that ask for them, so that a client may drop."""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from legionpy._agent.registry import Registry
from legionpy._agent.turns import Turns
from legionpy._agui.errors import Refusal, refusal_for, shutting_down
from legionpy._base.driver import Steps
from legionpy._base.errors import BusyError, ConfigError
from legionpy._base.runtime import Runtime, run_async
from legionpy._base.stop import Stop, StopKind, Stopped
from legionpy._engine import events

MOST_TURNS = 32  # of one identity at once, in one process
_STOPPED = "The server was stopped."

Work = Callable[[Runtime], Steps[object]]
Job = asyncio.Task[Refusal | None]


@dataclass(slots=True)
class Draft:
    """A reply that is still arriving, and so is in no journal."""

    step: int
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)


class Activity:
    """What this process is doing in one conversation."""

    def __init__(self) -> None:
        self.jobs: set[Job] = set()
        self.draft: Draft | None = None
        self.news = asyncio.Event()  # set, and replaced, whenever there may be some
        self._loop = asyncio.get_running_loop()
        self._is_due = False

    def hear(self, event: object) -> None:
        """From any thread."""
        match event, self.draft:
            case events.ModelStarted(step=step), _:
                self.draft = Draft(step)
            case events.TextDelta(text=text), Draft() as draft:
                draft.text.append(text)
            case events.ReasoningDelta(text=text), Draft() as draft:
                draft.reasoning.append(text)
        if not self._is_due:
            self._is_due = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._tell)

    def end(self, job: Job) -> None:
        self.jobs.discard(job)
        if not self.jobs:
            self.draft = None
        self._tell()

    def _tell(self) -> None:
        self._is_due = False
        news, self.news = self.news, asyncio.Event()
        news.set()


class _ServersStop(Stop):
    """Closing the agent or the event loop would cancel a turn. A server's is to be resumed."""

    def __init__(self, is_ending: Callable[[], bool]) -> None:
        super().__init__()
        self._is_ending = is_ending

    def trip(self, kind: StopKind = "cancelled", reason: str = "The turn was cancelled.") -> None:
        if kind == "cancelled" and self._is_ending():
            kind, reason = "suspended", _STOPPED
        super().trip(kind, reason)


class Background:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._activities = weakref.WeakValueDictionary[str, Activity]()
        self._jobs: dict[Job, tuple[Turns, Stop]] = {}
        self._is_closed = False

    @property
    def is_closed(self) -> bool:
        try:
            self._registry.check_open()
        except ConfigError:
            return True
        return self._is_closed

    def activity(self, turns: Turns) -> Activity:
        id = turns.stored.id
        return self._activities.get(id) or self._activities.setdefault(id, Activity())

    def start(self, turns: Turns, work: Work) -> Job:
        """The job gives what went wrong, if anything, and never raises it."""
        if self.is_closed:
            raise shutting_down()
        running = Counter(each.stored.identity for each, _ in self._jobs.values())
        if running[turns.stored.identity] >= MOST_TURNS:
            raise Refusal("rate_limit", "You have too many answers under way. Wait for one.")
        activity = self.activity(turns)
        stop = _ServersStop(lambda: self.is_closed or bool(job.cancelling()))

        async def act(runtime: Runtime) -> Refusal | None:
            runtime.stop = stop
            try:
                stop.check()
                await work(runtime)
            except Stopped:  # before it had the conversation
                return shutting_down() if self.is_closed else Refusal("cancelled", stop.reason)
            except Exception as error:
                return shutting_down() if self.is_closed else refusal_for(error)
            return None

        job: Job = asyncio.create_task(run_async(act, activity.hear))
        self._jobs[job] = turns, stop
        activity.jobs.add(job)
        job.add_done_callback(self._jobs.pop)
        job.add_done_callback(activity.end)
        return job

    def stop_all(self, prefix: str) -> None:
        """In the conversations whose ids start so, which the store may not have heard of yet."""
        for turns, stop in self._jobs.values():
            if turns.stored.id.startswith(prefix):
                stop.trip()

    async def cancel(self, turns: Turns) -> None:
        """Returns once the latest turn has ended, wherever it was running."""
        turn = await asyncio.to_thread(_unfinished, turns)
        for each, stop in self._jobs.values():
            if each.stored.id == turns.stored.id:
                stop.trip()
        # Again and again: what is stopped here may be a mere attempt to take the conversation.
        while turn and not self.is_closed:
            if not await asyncio.to_thread(_cancel, turns, turn):
                return
            await asyncio.sleep(0.02)

    def open(self) -> None:
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        for _, stop in self._jobs.values():
            stop.trip("suspended", _STOPPED)
        if self._jobs:
            await asyncio.wait(list(self._jobs))


def _unfinished(turns: Turns) -> str | None:
    with turns.stored.reading() as journal:
        return journal.turn.started.id if journal.turns and not journal.turn.ended else None


def _cancel(turns: Turns, turn: str) -> bool:
    """False if it has ended. The turn after it is not touched."""
    if _unfinished(turns) != turn:
        return False
    with contextlib.suppress(BusyError):
        turns.cancel(take_over=True)
    return True
