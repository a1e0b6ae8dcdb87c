"""What belongs to a conversation, to a turn and to a call while they run in this process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from legionpy._base.files import File
from legionpy._base.runtime import Runtime
from legionpy._engine.budget import Account
from legionpy._engine.folder import Folder
from legionpy._engine.settings import Approver, Settings
from legionpy._engine.tracing import Tracing
from legionpy._engine.tray import Tray
from legionpy._journal.entries import Hold, ModelAsked, Spent
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord
from legionpy._journal.stored import StoredJournal
from legionpy._tools import Crossing, Offering


@dataclass(slots=True)
class ConversationState:
    stored: StoredJournal  # with the conversation's id and owner
    settings: Settings
    crossing: Crossing  # the host's objects that its snippets have been given
    protected: Any  # the `Protected` calls, which its sub-agents must not double either
    children: dict[str, Any] = field(default_factory=dict)  # sub-agents that outlast one call
    folder: Folder | None = None  # its worker's, while a snippet runs
    tray: Tray = field(init=False)  # decisions that its journal doesn't have yet

    def __post_init__(self) -> None:
        self.tray = Tray(self.stored)


@dataclass(slots=True, kw_only=True)
class RunningTurn:
    """From its start or resumption until it ends or pauses."""

    conversation: ConversationState
    journal: Journal
    offering: Offering
    context: Mapping[str, Any] | None
    runtime: Runtime
    tracing: Tracing
    account: Account
    approver: Approver | None
    can_pause: bool
    parent: "RunningTurn | None"  # of a sub-agent
    caller: "RunningTurn | None" = None  # that, or any turn within whose tool this one runs


class RunningCall:
    """While its tool runs. One is made for every call, so the defaults are shared."""

    is_tool = True  # and not a hook or a rule
    questions = 0
    delegations = 0
    replies: list[ModelAsked] | None = None  # on record from before its tool was entered again
    spent: Spent | None = None  # by its sub-agents
    tallies: tuple[Callable[[], object], ...] = ()  # each adds one of them to `spent`, once
    files: tuple[File, ...] = ()  # that its sub-agents made

    def __init__(self, turn: RunningTurn, record: CallRecord) -> None:
        self.turn = turn
        self.record = record


class Paused(BaseException):
    """Unwinds a step that can't go on until a person decides."""


class Waiting(BaseException):
    """Unwinds a tool that needs a person. The tool is entered again afterwards."""

    def __init__(self, holds: tuple[Hold, ...]) -> None:
        self.holds = holds


class CallersError(BaseException):
    """Carries an error past a tool, because it is the caller's to see and not the model's."""

    def __init__(self, error: Exception) -> None:
        self.error = error
