"""Submits messages to workers, and follows their turns in the store."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, TypedDict, Unpack

from legionpy._agent.agent import Agent, registry_of
from legionpy._agent.decisions import Decision, Kept
from legionpy._agent.turns import Turns
from legionpy._base.content import Content
from legionpy._base.errors import ConfigError, NotFoundError, key_taken, optional
from legionpy._base.limits import Budget, require_number
from legionpy._base.runtime import Runtime
from legionpy._base.text import storable
from legionpy._engine.given_files import FileSources
from legionpy._engine.results import Result
from legionpy._engine.tray import message_id
from legionpy._journal.records import TurnRecord
from legionpy._models.protocol import Image, Usage
from legionpy._store.sql_store import SqlStore
from legionpy._store.text import check_name
from legionpy._temporal.inbox import (
    CANCEL,
    MESSAGE,
    Inbox,
    Item,
    Submission,
    given_up,
    shared_store,
    turn_of,
)
from legionpy._temporal.messages import pack, raise_failure
from legionpy._temporal.server import Cluster, QueueError
from legionpy._temporal.workflow import Signal


class SubmitOptions(TypedDict, total=False):
    conversation: str | None
    identity: str | None
    key: str | None
    inputs: Mapping[str, Any] | None
    files: FileSources | None
    images: Iterable[Image | str | PathLike[str]]
    without: Iterable[str]
    budget: Budget | None
    instructions: str | None
    model: str | None
    output: Any


class Client:
    """Has an agent's turns run by `legionpy worker`. Safe to share between threads and loops."""

    def __init__(
        self,
        agent: Agent,
        address: str | None = None,
        *,
        namespace: str | None = None,
        task_queue: str = "legionpy",
    ) -> None:
        if not isinstance(agent, Agent):
            raise ConfigError(f"Client takes the Agent that the workers serve, not {agent!r}.")
        self._agent = agent
        self._store = shared_store(agent)
        self._server = Cluster(address, namespace, task_queue)

    def submit(self, task: str, **options: Unpack[SubmitOptions]) -> "Turn":
        """Queues a message behind its conversation's earlier ones. Under one `key` it runs once."""
        conversation, identity = options.pop("conversation", None), options.pop("identity", None)
        key = options.pop("key", None)
        key = secrets.token_hex(16) if key is None else key
        message, contents = pack(registry_of(self._agent).setup, task, key, identity, options)
        turns = self._open(
            secrets.token_hex(16) if conversation is None else conversation, identity
        )
        turn = Turn(self._server, self._store, turns, message.key)
        turn._submit(message, contents)  # noqa: SLF001 (a Turn has no public way to begin)
        return turn

    async def asubmit(self, task: str, **options: Unpack[SubmitOptions]) -> "Turn":
        """As `submit`, for async code."""
        return await asyncio.to_thread(self.submit, task, **options)

    def turn(
        self, conversation: str, key: str | None = None, *, identity: str | None = None
    ) -> "Turn":
        """Finds a submitted message again. Without `key`, the last one that has started."""
        turns = self._open(conversation, identity)
        if optional("key", key, str) is None:
            with turns.stored.reading() as journal:
                key = journal.turn.started.key if journal.turns else None
        if key is None:
            raise NotFoundError(
                f"Conversation {conversation!r} has not started, or its last turn was not "
                "submitted to a worker. Check the id, or give the message's key."
            )
        turn = Turn(self._server, self._store, turns, storable(key))
        turn._look()  # noqa: SLF001 (a Turn has no public way to begin)
        return turn

    async def aturn(
        self, conversation: str, key: str | None = None, *, identity: str | None = None
    ) -> "Turn":
        """As `turn`, for async code."""
        return await asyncio.to_thread(self.turn, conversation, key, identity=identity)

    def __repr__(self) -> str:
        return f"<Client of {self._agent.name!r} at {self._server.address}>"

    def _open(self, conversation: str, identity: str | None) -> Turns:
        if conversation != "":  # the registry has the words for that
            check_name("conversation id", conversation)
        if identity is not None:
            check_name("identity", identity)
        return registry_of(self._agent).open_unshared(conversation, identity)


class Turn:
    """A submitted message. Get one from `Client.submit` or `Client.turn`."""

    def __init__(self, server: Cluster, store: SqlStore, turns: Turns, key: str) -> None:
        self._server = server
        self._store = store
        self._turns = turns
        self._key = key
        self._id = message_id(key)
        self._inbox = Inbox(store, turns.stored.id, self._id)
        self._task: str | None = None
        self._edits: list[Kept] = []  # given here, and perhaps not yet checked

    @property
    def conversation_id(self) -> str:
        """With `key`, it is what `Client.turn` finds this by."""
        return self._turns.stored.id

    @property
    def key(self) -> str:
        """The message's: the one that was given, or a random one."""
        return self._key

    def poll(self) -> Result | None:
        """The result if the turn has ended or waits for a person, else None."""
        items, turn = self._look()
        if failure := given_up(items, turn):
            raise_failure(failure)
        if turn is None:
            if items[MESSAGE].state != "cancelled":
                return None
            task, reason = self._task or "", "The message was cancelled before its turn started."
            return Result(self.conversation_id, task, "cancelled", reason, [], Usage(), [], None)
        has_work = any(item.state not in ("failed", "kept") for item in items.values())
        if turn.status == "running" or (has_work and turn.status in ("paused", "failed")):
            return None
        if (result := self._turns.standing(turn)).status == "running":
            return None
        while self._edits and result.status == "paused":
            self._edits.pop().confirm(self._turns.stored.journal, turn, self._turns.tray)
        return result

    async def apoll(self) -> Result | None:
        """As `poll`, for async code."""
        return await asyncio.to_thread(self.poll)

    def result(self, timeout: float | None = None) -> Result:
        """Waits until `poll` has a result. The turn goes on after a `TimeoutError`."""
        pauses = self._pauses(timeout)
        while (result := self.poll()) is None:
            time.sleep(next(pauses))
        return result

    async def aresult(self, timeout: float | None = None) -> Result:
        """Cancelling this ends only the wait."""
        pauses = self._pauses(timeout)
        while (result := await self.apoll()) is None:
            await asyncio.sleep(next(pauses))
        return result

    def approve(
        self,
        id: str | Iterable[str],
        *,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
        by: str | None = None,
    ) -> None:
        """As `Conversation.approve`. `result` then waits for what follows.

        An edit that a worker refuses is raised by `result`, once.
        """
        self._decide(Decision.of("approve", id, arguments=arguments, rest=rest, by=by))

    async def aapprove(
        self,
        id: str | Iterable[str],
        *,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
        by: str | None = None,
    ) -> None:
        """As `approve`, for async code."""
        await asyncio.to_thread(self.approve, id, arguments=arguments, rest=rest, by=by)

    def deny(self, id: str | Iterable[str], reason: str = "", *, by: str | None = None) -> None:
        """Makes pending calls raise `PermissionError` with this reason."""
        self._decide(Decision.of("deny", id, reason, by=by))

    async def adeny(
        self, id: str | Iterable[str], reason: str = "", *, by: str | None = None
    ) -> None:
        """As `deny`, for async code."""
        await asyncio.to_thread(self.deny, id, reason, by=by)

    def answer(self, id: str, text: str, *, by: str | None = None) -> None:
        """Answers a pending question."""
        self._decide(Decision.of("answer", id, text, by=by))

    async def aanswer(self, id: str, text: str, *, by: str | None = None) -> None:
        """As `answer`, for async code."""
        await asyncio.to_thread(self.answer, id, text, by=by)

    def cancel(self) -> None:
        """Withdraws a queued message, or has its turn stopped. `result` tells how it ended."""
        items, turn = self._look()
        if turn is None and (
            items[MESSAGE].state == "cancelled" or self._inbox.move("waiting", "cancelled")
        ):
            return
        is_over = turn and turn.ended and not (turn.status == "failed" and items)
        if not is_over and not given_up(items, turn):
            self._inbox.add(CANCEL)
            self._signal("cancelled", "The request is stored. Cancel again to deliver it.")

    async def acancel(self) -> None:
        """As `cancel`, for async code."""
        await asyncio.to_thread(self.cancel)

    def __repr__(self) -> str:
        return f"<Turn {self.key!r} of conversation {self.conversation_id!r}>"

    def _submit(self, message: Submission, contents: list[Content]) -> None:
        turn = turn_of(self._turns, self._id)
        if turn and turn.started.task != message.task:
            raise key_taken(self.key)
        self._task = message.task
        if turn and turn.ended and turn.status != "failed":
            return
        Runtime().wait(self._server.client())  # so that a wrong address leaves nothing behind
        # A turn that is under way needs only the signal, in case Temporal has lost its workflow.
        is_under_way = turn is not None and not turn.ended
        if not is_under_way:
            self._store.put_contents(self.conversation_id, contents)
        if not is_under_way and not self._inbox.add(MESSAGE, message):
            earlier = self._own_message()
            if earlier and earlier.task != message.task:
                raise key_taken(self.key)
            self._inbox.move("failed", "waiting")
        self._signal(
            "continued" if is_under_way else "submitted",
            f"The message may not be queued. Submit it again with conversation="
            f"{self.conversation_id!r} and key={self.key!r}, and it will run once.",
        )

    def _decide(self, decision: Decision) -> None:
        _, turn = self._look()
        if turn is None:
            raise NotFoundError("No call is pending: the turn has not started.")
        if (kept := self._turns.keep_for_workers(decision, turn)).row.decision.changes:
            self._edits.append(kept)
        self._signal("continued", "The decision is stored. Give it again to deliver it.")

    def _signal(self, signal: Signal, advice: str) -> None:
        agent = self._turns.stored.agent
        try:
            Runtime().wait(self._server.signal(signal, agent, self.conversation_id, self._id))
        except QueueError as error:
            raise QueueError(f"{error} {advice}") from None

    def _look(self) -> tuple[dict[str, Item], TurnRecord | None]:
        items = self._inbox.items()
        if self._task is None and MESSAGE in items and (message := self._own_message()):
            self._task = message.task
        turn = turn_of(self._turns, self._id)
        if turn is None and MESSAGE not in items:
            raise NotFoundError(
                f"Conversation {self.conversation_id!r} has no message with the key {self.key!r}. "
                "Check both, and that it was not deleted."
            )
        return items, turn

    def _own_message(self) -> Submission | None:
        """Until a conversation has started, only its messages say whose it is."""
        if message := self._inbox.message():
            self._turns.stored.check_owner(message.agent, message.identity, None)
        return message

    def _pauses(self, timeout: float | None) -> Iterator[float]:
        if timeout is not None:
            require_number("timeout", timeout, whole=False, zero=True)
        start = time.monotonic()

        def pauses() -> Iterator[float]:
            while True:
                waited = time.monotonic() - start
                left = 1.0 if timeout is None else timeout - waited
                if left <= 0:
                    raise TimeoutError(
                        f"No result after {timeout:g} s; the turn is still queued or running. If "
                        "it never starts, check that a worker with this store serves the agent "
                        f"{self._turns.stored.agent!r} on the queue {self._server.task_queue!r}."
                    )
                yield min(max(waited / 10, 0.02), 1.0, left)  # late by a tenth, at most

        return pauses()
