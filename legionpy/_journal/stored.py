"""Keeps a conversation's journal level with its store, and lets one turn at a time write it."""

import contextlib
import threading
from collections.abc import Iterator

import msgspec

from legionpy._base.errors import BusyError, ConfigError, LegionError, other_agent, other_identity
from legionpy._base.stop import Stop, StopKind
from legionpy._journal import entries
from legionpy._journal.contents import Contents
from legionpy._journal.log import Journal
from legionpy._store.protocol import ConversationInfo, RateLimit, Store


class _Typed(msgspec.Struct):
    type: str


_read_type = msgspec.json.Decoder(_Typed).decode


class StoredJournal:
    def __init__(
        self,
        id: str,
        agent: str = "",
        identity: str | None = None,
        store: Store | None = None,
        parent: str | None = None,
    ) -> None:
        self.id = id
        self.agent = agent
        self.identity = identity
        self.parent = parent
        self.store = store
        self.journal = Journal(Contents(store, id), is_lazy=True)
        self.journal.log = [] if store is None else None
        self.running: Stop | None = None  # that of the turn that this process is running
        self._lock = threading.RLock()

    def check_owner(self, agent: str, identity: str | None, parent: str | None) -> None:
        """Compares whose it is with who is asking."""
        if agent != self.agent:
            raise other_agent(self.id, agent, self.agent)
        if identity != self.identity:
            raise other_identity(self.id, self.identity)
        if parent != self.parent:
            raise ConfigError(
                f"Conversation {self.id!r} is a sub-agent's. Continue its parent, {parent!r}."
            )

    def check_stored_owner(self) -> None:
        if self.store and (info := self.store.info(self.id)):
            self.check_owner(info.agent, info.identity, info.parent)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Journal]:
        with self._lock:
            if self.running is None:
                self._refresh()
            yield self.journal

    def holds(self) -> tuple[list[entries.Hold], Contents]:
        """What waits for a person. It reads no more of a stored log than its last step."""
        store, contents = self.store, self.journal.contents
        if store is None or self.journal.stored or contents.is_in_log:
            with self.reading() as journal:
                return journal.turn.holds if journal.turns else [], journal.contents
        if (info := store.info(self.id)) is None or info.status != "paused":
            return [], contents
        self.check_owner(info.agent, info.identity, info.parent)
        step = Journal(Contents(store, self.id), is_lazy=True)
        step.stage(entries.TurnStarted("", 0, "code"), entries.VariablesReset(b"", ""))
        step.load(_last_step(store, info))
        return step.turn.holds, contents

    @contextlib.contextmanager
    def writing(
        self, stop: Stop, rate_limit: RateLimit | None = None, *, take_over: bool = False
    ) -> Iterator[Journal]:
        with self._lock:
            if self.running:
                raise BusyError(
                    f"Conversation {self.id!r} is running a turn. Wait for it, or cancel it."
                )
            self.running = stop
        try:
            with self._writer(rate_limit, take_over):
                yield self.journal
        finally:
            with self._lock:
                self.running = None

    def interrupt(self, reason: str, kind: StopKind = "cancelled") -> bool:
        """Whether a turn was running here. If so, its stop is tripped before it lets go."""
        with self._lock:
            if running := self.running:
                running.trip(kind, reason)
            return running is not None

    @contextlib.contextmanager
    def _writer(self, rate_limit: RateLimit | None, take_over: bool) -> Iterator[None]:
        if self.store is None:
            yield
            return
        writer = self.store.acquire(
            self.id,
            agent=self.agent,
            identity=self.identity,
            parent=self.parent,
            rate_limit=rate_limit,
            take_over=take_over,
        )
        with contextlib.closing(writer):
            with self._lock:
                self._refresh()
            journal = self.journal
            journal.writer = writer
            try:
                yield
                journal.flush()
            except BaseException:
                with contextlib.suppress(LegionError):  # the first error is the one to report
                    journal.flush()
                raise
            finally:
                journal.writer = None

    def _refresh(self) -> None:
        if self.store is None:
            return
        journal = self.journal
        if journal.stored and not journal.failure:
            # Reading the last entry again shows whether it is still the same conversation.
            documents = self.store.read(self.id, journal.stored - 1)
            if documents[:1] == [journal.last_stored]:
                journal.load(documents[1:])
                return
        if documents := self.store.read(self.id):
            self.check_stored_owner()
        if journal.stored or journal.failure:
            self.journal = Journal(Contents(self.store, self.id), is_lazy=True)
        self.journal.load(documents)


def _last_step(store: Store, info: ConversationInfo) -> list[bytes]:
    start, count = info.entries, 2
    while start:
        start, count = max(info.entries - count, 0), count * 2
        documents = store.read(info.id, start)
        for position in reversed(range(len(documents))):
            if _read_type(documents[position]).type == "ModelReplied":
                return documents[position:]
    return []
