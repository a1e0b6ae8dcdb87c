"""Where the page's messages and decisions go."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Protocol

from legionpy._agent.agent import Agent, registry_of
from legionpy._agent.decisions import Decision
from legionpy._agent.request import TurnRequest, new_turn
from legionpy._agent.turns import Turns
from legionpy._base.driver import finish
from legionpy._base.errors import BusyError, LegionError
from legionpy._base.files import File
from legionpy._base.limits import MEGABYTE
from legionpy._base.runtime import Runtime, Work
from legionpy._engine.tracing import logger
from legionpy._store.decisions import Row

_PATIENCE = 10  # seconds that a message waits for the turn before it, and an edit for its check
_MOST_ERRORS = 1000


@dataclass(frozen=True, slots=True)
class Recipient:
    id: str
    agent: str
    identity: str | None


@dataclass(frozen=True, slots=True)
class Queued:
    key: str  # a message's key, or the id of the call that was decided
    text: str
    error: str = ""  # why the workers gave up
    waits_for: str = "Waiting for a worker"


@dataclass(frozen=True, slots=True)
class State:
    """What a desk knows of a conversation and its journal doesn't say."""

    is_running: bool = False  # in this process
    error: str = ""  # what stopped the latest turn
    queued: tuple[Queued, ...] = ()  # messages
    decisions: dict[str, Row] = field(default_factory=dict)  # a user's own store has none of them


class Desk(Protocol):
    """A method returns once the request is stored, or raises. The turn goes on after that."""

    @property
    def agents(self) -> Mapping[str, Agent]: ...

    @property
    def most_file_bytes(self) -> int: ...

    def send(self, to: Recipient, text: str, key: str, files: Sequence[File] = ()) -> None: ...

    def resume(self, to: Recipient, decision: Decision | None) -> None: ...

    def cancel(self, to: Recipient) -> None: ...

    def state(self, id: str, entries: int) -> State:
        """`entries` is the conversation's length, which tells when an error is out of date."""
        ...

    def close(self) -> None: ...


class LocalDesk:
    """Runs turns in this process, each on a thread of its own."""

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self.agents = agents
        self.most_file_bytes = largest_folder(agents)
        self._running: dict[str, list[Turns]] = {}  # decisions may join a running turn
        self._errors: dict[str, tuple[int | None, str]] = {}
        self._changed = threading.Condition()

    def send(self, to: Recipient, text: str, key: str, files: Sequence[File] = ()) -> None:
        turns = self._open(to)
        self._start(turns, partial(turns.start, new_turn(text, {"files": files}, key)))

    def resume(self, to: Recipient, decision: Decision | None) -> None:
        turns = self._open(to)
        work = partial(turns.resume, TurnRequest(), decision=decision)
        self._start(turns, work, decision)

    def cancel(self, to: Recipient) -> None:
        self._open(to).cancel()

    def state(self, id: str, entries: int) -> State:
        with self._changed:
            seen_at, error = self._errors.get(id, (entries, ""))
            if seen_at is None:  # counted only now: at the time, the store may have been the fault
                self._errors[id] = entries, error
            running = self._running.get(id, [])[:1]
        rows = {call: row for turns in running for call, row in turns.tray.rows().items()}
        return State(bool(running), error if seen_at in (None, entries) else "", decisions=rows)

    def close(self) -> None:
        """Leaves running turns to be resumed, once their running tools have finished."""
        with self._changed:
            while self._running:  # again and again, since one may be about to start
                for turns in chain.from_iterable(self._running.values()):
                    turns.suspend("The page was stopped.")
                self._changed.wait(0.01)

    def _open(self, to: Recipient) -> Turns:
        return registry_of(self.agents[to.agent]).open(to.id, to.identity)

    def _start(self, turns: Turns, work: Work[object], decision: Decision | None = None) -> None:
        id, joins = turns.stored.id, decision is not None
        edited = decision.ids[0] if decision and decision.arguments else None
        stored: Future[None] = Future()

        def settle(error: BaseException | None = None) -> bool:
            with suppress(InvalidStateError):
                stored.set_exception(error) if error else stored.set_result(None)
                return True
            return False

        def hear(_: object) -> None:
            # A turn's first event follows the write of what began it. An edit is checked later.
            if not stored.done() and (not edited or edited in turns.stored.journal.turn.decisions):
                settle()

        def run() -> None:
            try:
                finish(work(runtime))
                settle()
            except BaseException as error:
                if not settle(error):
                    self._keep_error(id, error)
            finally:
                with self._changed:
                    self._running[id].remove(turns)
                    if not self._running[id]:
                        del self._running[id]
                    self._changed.notify_all()

        runtime = Runtime(listener=hear)
        with self._changed:
            if not self._changed.wait_for(lambda: joins or id not in self._running, _PATIENCE):
                raise BusyError("A turn is running here. Try again when it pauses or ends.")
            threading.Thread(target=run, name="legionpy-ui-turn", daemon=True).start()
            self._running.setdefault(id, []).append(turns)
            self._errors.pop(id, None)
        if edited and not wait([stored], _PATIENCE).done:
            settle()
        stored.result()

    def _keep_error(self, id: str, error: BaseException) -> None:
        message = describe(error)
        with self._changed:
            self._errors[id] = None, message
            if len(self._errors) > _MOST_ERRORS:
                del self._errors[next(iter(self._errors))]


def largest_folder(agents: Mapping[str, Agent]) -> int:
    limits = (registry_of(agent).setup.sandbox.limits for agent in agents.values())
    return max((each.disk_mb for each in limits), default=0) * MEGABYTE


def describe(error: BaseException) -> str:
    if isinstance(error, LegionError):
        return str(error)
    # Only our own errors are known to hold no key and no context.
    logger.error("The page met an error.", exc_info=error)
    return f"{type(error).__name__}. The terminal that runs `legionpy ui` has the details."
