"""Follows one turn until it ends or waits for a person, whichever process is running it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from ag_ui import core

from legionpy._agent.request import resumption
from legionpy._agent.turns import Turns
from legionpy._agui.background import Background, Draft, Job
from legionpy._agui.errors import Refusal, shutting_down
from legionpy._agui.feed import Feed
from legionpy._agui.messages import task_id
from legionpy._agui.users import User
from legionpy._journal.records import TurnRecord
from legionpy._journal.views import Pending
from legionpy._store.protocol import Status

_GATHER_SECONDS = 0.02  # so that a quick model costs one look for many tokens
POLL_SECONDS = 0.25
CLAIM_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Standing:
    turn: TurnRecord
    status: Status
    pending: list[Pending]


class Following:
    """After `events`, `standing` is how the turn was left and `refusal` is what went wrong."""

    def __init__(
        self, background: Background, turns: Turns, user: User, message: str, job: Job | None
    ) -> None:
        self.standing: Standing | None = None
        self.refusal: Refusal | None = None
        self._background, self._turns, self._user = background, turns, user
        self._message, self._job = message, job
        self._activity = background.activity(turns)
        self._claimed = -CLAIM_SECONDS

    async def events(self, feed: Feed | None) -> AsyncIterator[list[core.BaseEvent]]:
        """Gives a list at each look, which may be empty."""
        activity = self._activity
        while True:
            # Noted before the look, which then has all that a finished job has done.
            news, job_is_over = activity.news, self._job is None or self._job.done()
            is_idle = not activity.jobs and self._turns.stored.running is None
            self.standing, events = await asyncio.to_thread(self._look, feed, activity.draft)
            yield events
            if job_is_over and self._is_over(is_idle):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if job_is_over else 1):
                    await news.wait()
            if self._job is None or not self._job.done():
                await asyncio.sleep(_GATHER_SECONDS)

    def _look(
        self, feed: Feed | None, draft: Draft | None
    ) -> tuple[Standing | None, list[core.BaseEvent]]:
        with self._turns.stored.reading() as journal:
            turns = (turn for turn in reversed(journal.turns) if task_id(turn) == self._message)
            if (turn := next(turns, None)) is None:
                return None, []
            status = turn.status
            pending = self._turns.pending() if status == "paused" else []
            events = list(feed.news(turn, draft, journal.steps + 1)) if feed else []
        # Its calls may be decided, and the decisions on their way to it.
        status = "running" if status == "paused" and not pending else status
        return Standing(turn, status, pending), events

    def _is_over(self, is_idle: bool) -> bool:
        job, self._job = self._job, None
        refusal = (shutting_down() if job.cancelled() else job.result()) if job else None
        if self.standing is None:
            self.refusal = refusal or Refusal("invalid", "The conversation has been deleted.")
            return True
        if self.standing.status not in ("running", "paused"):
            self.refusal = refusal if self.standing.status == "failed" else None
            return True
        if refusal and refusal.code not in ("busy", "cancelled"):
            self.refusal = refusal
            return True
        if self.standing.status == "paused":
            return is_idle
        if is_idle and self._background.is_closed:
            self.refusal = shutting_down()
            return True
        if is_idle and time.monotonic() > self._claimed + CLAIM_SECONDS:
            self._claim()
        return False

    def _claim(self) -> None:
        """Only trying tells a turn whose process has died from one that runs in another."""
        self._claimed = time.monotonic()
        request = resumption({"context": self._user.context})
        self._job = self._background.start(self._turns, partial(self._turns.resume, request))
