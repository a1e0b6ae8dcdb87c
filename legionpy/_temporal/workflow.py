"""One workflow for each conversation that has work: it keeps the order of its messages.

Open workflows are replayed against this code after an upgrade, so a change in the commands that it
issues needs `workflow.patched`, and the names below are kept for good.
"""

import contextlib
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

WORKFLOW = "legionpy.conversation"
ACTIVITY = "legionpy.turn"

Signal = Literal["submitted", "continued", "cancelled"]
Outcome = Literal[
    "ended",
    "paused",  # it waits for a person
    "blocked",  # another process holds the conversation, or left another turn unfinished
    "again",
]

_HEARTBEAT_TIMEOUT = timedelta(seconds=20)
_NO_TIMEOUT = timedelta(days=365)  # Temporal requires one; the agent's Budget is the real limit
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30))
_LONGEST_LOOK_SECONDS = 15
_IDLE_LOOK_SECONDS = 300


@dataclass
class Backlog:
    agent: str
    conversation: str
    messages: list[str] = field(default_factory=list)


@dataclass
class Work:
    agent: str
    conversation: str
    message: str


@workflow.defn(name=WORKFLOW, sandboxed=False)
class ConversationWorkflow:
    @workflow.init
    def __init__(self, backlog: Backlog) -> None:
        self._messages = backlog.messages
        # Of the messages that were signalled since their activity was last started.
        self._news: set[str] = set()
        self._cancelled: set[str] = set()

    @workflow.signal
    def submitted(self, message: str) -> None:
        self._news.add(message)
        if message not in self._messages:
            self._messages.append(message)

    @workflow.signal
    def continued(self, message: str) -> None:
        """For a turn that has started, so that every other message waits for it."""
        self._news.add(message)
        self._messages = [message, *(other for other in self._messages if other != message)]

    @workflow.signal
    def cancelled(self, message: str) -> None:
        self.continued(message)
        self._cancelled.add(message)

    @workflow.run
    async def run(self, backlog: Backlog) -> None:
        looks = 0
        while self._messages:
            message = self._messages[0]
            outcome = await self._advance(Work(backlog.agent, backlog.conversation, message))
            if outcome == "again" or message in self._news or message != self._messages[0]:
                looks = 0
            elif outcome == "ended":
                self._messages.remove(message)
                looks = 0
            else:
                is_urgent = outcome == "blocked" or len(self._messages) > 1
                await self._rest(
                    min(2**looks, _LONGEST_LOOK_SECONDS) if is_urgent else _IDLE_LOOK_SECONDS
                )
                looks += is_urgent
            if self._messages and workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(
                    Backlog(backlog.agent, backlog.conversation, self._messages)
                )

    async def _advance(self, work: Work) -> str:
        self._news.clear()
        self._cancelled.clear()  # the activity finds earlier cancellations in the inbox
        running = workflow.start_activity(
            ACTIVITY,
            work,
            result_type=str,
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=_RETRIES,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(lambda: running.done() or work.message in self._cancelled)
        was_cancelled = running.cancel()
        try:
            outcome: str = await running
        except ActivityError as error:
            if was_cancelled or isinstance(error.cause, CancelledError):
                return "again"
            return "blocked"  # an operator failed it by hand
        return outcome

    async def _rest(self, seconds: float) -> None:
        """Until a signal. Nothing signals when a turn is continued in-process, hence the timer."""
        self._news.clear()
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: bool(self._news), timeout=seconds)
