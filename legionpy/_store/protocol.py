"""What an agent needs from a store. Every method blocks, and is safe to call from any thread."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from legionpy._base.content import Content
from legionpy._base.limits import require_number

Status = Literal["running", "paused", "done", "limit", "cancelled", "failed"]


@dataclass(frozen=True, slots=True)
class RateLimit:
    """What one identity may use, across every process that shares the store."""

    tokens: int | None = None  # per window
    steps: int | None = None  # per window
    concurrent_turns: int | None = None
    window_seconds: float = 3600.0

    def __post_init__(self) -> None:
        for name in ("tokens", "steps", "concurrent_turns"):
            if (value := getattr(self, name)) is not None:
                require_number(f"RateLimit.{name}", value, zero=True)
        require_number("RateLimit.window_seconds", self.window_seconds, whole=False)


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """A stored conversation as a list shows it: whose it is, its status and what it has spent."""

    id: str
    agent: str
    identity: str | None
    parent: str | None  # the conversation that this one is a sub-agent of
    title: str  # the start of the first task
    status: Status  # of the latest turn
    tokens: int
    steps: int
    entries: int
    created: float  # seconds since the epoch
    updated: float
    cost: float | None = None  # in US dollars; None if the price of any part is unknown


@dataclass(frozen=True, slots=True)
class Progress:
    """What an append changes in a conversation's `ConversationInfo` and its identity's usage."""

    status: Status | None = None
    title: str | None = None  # kept only if there is none yet
    tokens: int = 0
    steps: int = 0
    cost: float | None = None  # of those tokens, in US dollars, if it is known


class Writer(Protocol):
    """The sole right to append to one conversation."""

    def append(self, entries: Sequence[bytes], progress: Progress | None = None) -> None:
        """Stores all the entries (JSON documents) durably, or none.

        Raises `BusyError` if another writer has taken over, else `StoreError`.
        """
        ...

    def close(self) -> None:
        """Gives the conversation up. Never raises."""
        ...


@runtime_checkable
class Store(Protocol):
    """Keeps conversations' logs. `open_store` gives a built-in one, or write your own."""

    def acquire(
        self,
        id: str,
        *,
        agent: str,
        identity: str | None,
        parent: str | None = None,
        rate_limit: RateLimit | None = None,
        take_over: bool = False,
    ) -> Writer:
        """Creates the conversation if it is new, and becomes its only writer.

        Raises `ConfigError` if it belongs to another agent or identity, `RateLimitError` if
        the identity is over the limit, and `BusyError` if a living writer holds it (unless
        `take_over`, which fences that writer out). A refusal changes nothing.
        """
        ...

    def read(self, id: str, start: int = 0) -> list[bytes]:
        """The entries from position `start` on; none for an unknown conversation."""
        ...

    def info(self, id: str) -> ConversationInfo | None:
        """What `find` lists of it, or None for an unknown conversation."""
        ...

    def find(
        self,
        *,
        agent: str | None = None,
        identity: str | None = None,
        status: Status | None = None,
        parent: str | None = None,
        search: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[ConversationInfo]:
        """Most recently updated first. Without `parent`, sub-agents' conversations are left out.

        `search` is plain text, looked for in the id, title, agent and identity, in any case. The
        built-in stores take its words in any order, and also look in all that was said.
        """
        ...

    def delete(self, id: str) -> bool:
        """Deletes it with its sub-agents' conversations; `BusyError` while it is being written."""
        ...

    def close(self) -> None:
        """Ends its connections."""
        ...


class ContentStore(Protocol):
    """What the built-in stores add: content by its hash, shared between conversations."""

    def put_contents(self, id: str, new: Iterable[Content]) -> None:
        """Keeps each until every conversation that has put it releases it, or is deleted."""
        ...

    def release_contents(self, id: str, hashes: Iterable[str]) -> None:
        """This conversation no longer holds these. Content that nobody holds is deleted."""
        ...

    def read_content(self, hash: str) -> Iterator[bytes]:
        """The pieces that it has of it. This works after `close` too, as results outlive that."""
        ...
