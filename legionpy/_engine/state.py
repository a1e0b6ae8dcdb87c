"""What a running turn gives the gate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from legionpy._base.limits import Account, Limits
from legionpy._base.runtime import Runtime
from legionpy._engine.hooks import Hook
from legionpy._engine.results import Pending
from legionpy._engine.tracing import Tracing
from legionpy._journal.entries import Hold
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord
from legionpy._store.protocol import Store
from legionpy._tools import Crossing, Offering

Approver = Callable[[Pending], Any]


@dataclass(slots=True, kw_only=True)
class Scope:
    journal: Journal
    offering: Offering
    crossing: Crossing
    runtime: Runtime
    tracing: Tracing
    account: Account
    limits: Limits
    hooks: tuple[Hook, ...]
    approver: Approver | None
    context: Mapping[str, Any] | None
    children: dict[str, Any]  # sub-agents' conversations that must outlast one call
    can_pause: bool = False
    identity: str | None = None
    store: Store | None = None
    parent: "Scope | None" = None  # of a sub-agent

    def in_doubt(self) -> list[CallRecord]:
        """A parent's count too, or it could have a sub-agent make the call again."""
        inherited = self.parent.in_doubt() if self.parent else ()
        return [*self.journal.in_doubt, *(call for call in inherited if not call.made.idempotent)]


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
