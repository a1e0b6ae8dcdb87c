"""One attempt to take a message's turn as far as it can go. Everything blocks."""

from typing import TYPE_CHECKING

from legionpy._agent.decisions import Decision
from legionpy._agent.request import Ask
from legionpy._agent.turns import Driver
from legionpy._base.errors import (
    BusyError,
    ConfigError,
    LegionError,
    NotFoundError,
    RateLimitError,
    StoreError,
)
from legionpy._base.runtime import Runtime, Stop, Stopped
from legionpy._engine.tracing import logger
from legionpy._journal.entries import TurnEnded, TurnReopened
from legionpy._journal.records import TurnRecord
from legionpy._temporal.inbox import (
    CANCEL,
    MESSAGE,
    Failure,
    Inbox,
    Item,
    Message,
    given_up,
    shared_store,
    turn_of,
)
from legionpy._temporal.messages import failure_of, unpack
from legionpy._temporal.workflow import Outcome, Work

if TYPE_CHECKING:
    from legionpy import Agent

ATTEMPTS = 3  # then an error goes to the caller, unless it is the store's


class Attempt:
    def __init__(self, agent: "Agent", work: Work, runtime: Runtime, number: int) -> None:
        self._agent = agent
        self._work = work
        self._runtime = runtime
        self._number = number
        self._store = shared_store(agent)
        self._inbox = Inbox(self._store, work.conversation, work.message)

    def run(self) -> Outcome:
        """Raises what is worth another attempt."""
        items = self._inbox.items()
        message = self._inbox.message() if MESSAGE in items else None
        owner = message or self._store.info(self._work.conversation)
        if owner is None:
            logger.warning(
                "Conversation %a is not in the store: it was deleted, or its client uses another.",
                self._work.conversation,
            )
            return "ended"
        driver = None
        try:
            if owner.agent != self._agent.name:
                raise ConfigError(
                    f"Conversation {self._work.conversation!r} has messages for agent "
                    f"{self._agent.name!r}, not {owner.agent!r}. Use another id."
                )
            driver = self._agent._driver(self._work.conversation, owner.identity)
            return self._advance(driver, message, items)
        except BusyError:
            # No take_over: the holder may be alive and inside a tool. If not, its lease runs out.
            return "blocked"
        except StoreError:
            raise
        except Stopped:
            return "again"
        except BaseException as error:  # a tool's sys.exit() must not end the worker
            is_final = isinstance(error, ConfigError | RateLimitError)
            if isinstance(error, Exception) and not is_final and self._number < ATTEMPTS:
                raise
            log_error(self._work, error, "failed")
            self._give_up(driver, message, items, failure_of(error))
            return "ended"

    def _advance(self, driver: Driver, message: Message | None, items: dict[str, Item]) -> Outcome:
        turn = self._turn(driver)
        if given_up(items, turn):
            return "ended"
        if MESSAGE in items and items[MESSAGE].failure:  # it was resumed in-process since
            self._inbox.remove(MESSAGE)
        if turn is None:
            if message is None or items[MESSAGE].state == "cancelled":
                return "ended"
            with driver.custody.reading() as journal:
                if journal.turns and not journal.turn.ended:
                    return "blocked"
            if not self._take(items):
                return "again"
            self._start(driver, unpack(message), cancelled=CANCEL in items)
        elif CANCEL in items:
            self._cancel(driver, turn)
        elif decision := self._next_decision(turn, items):
            try:
                driver.resume(Ask(), self._runtime, decision)
            except NotFoundError:
                if any(hold.id == decision.id for hold in (self._turn(driver) or turn).holds):
                    raise
                return "again"  # someone decided it in-process just now
        elif turn.status in ("running", "failed"):
            driver.send(Ask(turn.started.task, turn.started.key), self._runtime)
        return self._settle(driver, items)

    def _take(self, items: dict[str, Item]) -> bool:
        return items[MESSAGE].state == "taken" or self._inbox.move("waiting", "taken")

    def _start(self, driver: Driver, ask: Ask, *, cancelled: bool) -> None:
        if cancelled:
            # Recorded as a turn all the same, so that a stalled worker that took it can't run it.
            ask.context = {}
            self._runtime.stop.trip()
        driver.send(ask, self._runtime)

    def _cancel(self, driver: Driver, turn: TurnRecord) -> None:
        if turn.status == "failed":  # between two attempts
            with driver.custody.writing(Stop()) as journal:
                if turn_of(journal, self._work.message) is journal.turn:
                    journal.append(TurnReopened())
        if (current := self._turn(driver)) and not current.ended:
            driver.cancel()

    def _next_decision(self, turn: TurnRecord, items: dict[str, Item]) -> Decision | None:
        pending = {hold.id for hold in turn.holds}
        for call in items:
            if call in pending and (verdict := self._inbox.verdict(call)):
                return Decision(verdict.verb, call, verdict.text)
        return None

    def _settle(self, driver: Driver, items: dict[str, Item]) -> Outcome:
        """Removes the rows that the journal now accounts for. Later ones have their own signal."""
        turn = self._turn(driver)
        if turn is None:
            return "ended"  # deleted
        if turn.status == "running" or (CANCEL in items and not turn.ended):
            return "again" if self._runtime.stop.kind else "blocked"
        if any(hold.id in items for hold in turn.holds):
            return "again"
        for item in items:
            self._inbox.remove(item)
        return "ended" if turn.ended else "paused"

    def _give_up(
        self, driver: Driver | None, message: Message | None, items: dict[str, Item], why: Failure
    ) -> None:
        if driver and not _is_someone_elses(driver) and (turn := self._turn(driver)):
            started, custody = turn.started, driver.custody
            message = Message(started.key or "", started.task, custody.agent, custody.identity)
            unapplied = items.keys() - {MESSAGE, CANCEL, *turn.decisions}
            if not turn.ended or unapplied:
                self._record_failure(driver, items, why)
        if message:
            self._inbox.fail(message, why)
        for item in items.keys() - {MESSAGE}:
            self._inbox.remove(item)

    def _record_failure(self, driver: Driver, items: dict[str, Item], why: Failure) -> None:
        """Ends the turn, which would hold up later ones, and keeps its decisions for a retry."""
        with driver.custody.writing(Stop()) as journal:
            turn = turn_of(journal, self._work.message)
            if turn is None or turn is not journal.turn or (turn.ended and turn.status != "failed"):
                return
            ended = turn.ended or TurnEnded("failed", f"{why.kind}: {why.message}")
            if turn.ended:
                journal.stage(TurnReopened())  # only an open turn has calls to decide
            while decision := self._next_decision(turn, items):
                journal.stage(decision.entry())
            journal.append(ended)

    def _turn(self, driver: Driver) -> TurnRecord | None:
        with driver.custody.reading() as journal:
            return turn_of(journal, self._work.message)


def _is_someone_elses(driver: Driver) -> bool:
    try:
        driver.custody.check_stored_owner()
    except ConfigError:
        return True
    return False


def log_error(work: Work, error: BaseException, what: str) -> None:
    is_ours = isinstance(error, LegionError)
    detail = f"{type(error).__name__}: {error}"
    logger.warning(
        "Conversation %a %s. %s", work.conversation, what, detail, exc_info=not is_ours and error
    )
