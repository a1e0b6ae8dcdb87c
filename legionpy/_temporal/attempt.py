"""One attempt to take a message's turn as far as it can go. Everything blocks."""

from legionpy._agent.agent import Agent, registry_of
from legionpy._agent.request import TurnRequest
from legionpy._agent.turns import Turns
from legionpy._base.driver import finish
from legionpy._base.errors import (
    BusyError,
    ConfigError,
    LegionError,
    RateLimitError,
    StoreError,
)
from legionpy._base.runtime import Runtime
from legionpy._base.stop import Stopped
from legionpy._engine.tracing import logger
from legionpy._store.decisions import StoredError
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
from legionpy._temporal.messages import failure_of, unpack
from legionpy._temporal.workflow import Outcome, Work

ATTEMPTS = 3  # then an error goes to the caller, unless it is the store's


class Attempt:
    def __init__(self, agent: Agent, work: Work, runtime: Runtime, number: int) -> None:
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
        turns = None
        try:
            if owner.agent != self._agent.name:
                raise ConfigError(
                    f"Conversation {self._work.conversation!r} has messages for agent "
                    f"{self._agent.name!r}, not {owner.agent!r}. Use another id."
                )
            turns = registry_of(self._agent).open(self._work.conversation, owner.identity)
            return self._advance(turns, message, items)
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
            self._give_up(turns, message, items, failure_of(error))
            return "ended"

    def _advance(self, turns: Turns, message: Submission | None, items: dict[str, Item]) -> Outcome:
        turn = turn_of(turns, self._work.message)
        if given_up(items, turn):
            return "ended"
        if MESSAGE in items and items[MESSAGE].failure:  # it was resumed in-process since
            self._inbox.remove(MESSAGE)
        if turn is None:
            if message is None or items[MESSAGE].state == "cancelled":
                return "ended"
            with turns.stored.reading() as journal:
                if journal.turns and not journal.turn.ended:
                    return "blocked"
            if items[MESSAGE].state != "taken" and not self._inbox.move("waiting", "taken"):
                return "again"
            request = unpack(message, self._store, registry_of(self._agent).setup)
            self._start(turns, request, cancelled=CANCEL in items)
        elif CANCEL in items:
            if turn.status in ("running", "paused", "failed"):  # failed: between two attempts
                turns.cancel(only=turn)
        elif turn.status == "paused" and turns.tray.has_news(turn):
            finish(turns.resume(TurnRequest(), self._runtime))
        elif turn.status in ("running", "failed"):
            finish(turns.start(TurnRequest(turn.started.task, turn.started.key), self._runtime))
        return self._settle(turns, items)

    def _start(self, turns: Turns, request: TurnRequest, *, cancelled: bool) -> None:
        if cancelled:
            # Recorded as a turn all the same, so that a stalled worker that took it can't run it.
            request.context = {}
            self._runtime.stop.trip()
        finish(turns.start(request, self._runtime))

    def _settle(self, turns: Turns, items: dict[str, Item]) -> Outcome:
        """Removes the rows that the journal now accounts for. Later ones have their own signal."""
        turn = turn_of(turns, self._work.message)
        if turn is None:
            return "ended"  # deleted
        if turn.status == "running" or (CANCEL in items and not turn.ended):
            return "again" if self._runtime.stop.kind else "blocked"
        if not turn.ended and turns.tray.has_news(turn):
            return "again"
        for item in items:
            # A refused edit stays for whoever made it, and a new decision may take its place.
            if turn.ended or item in (MESSAGE, CANCEL) or item in turn.decisions:
                self._inbox.remove(item)
        return "ended" if turn.ended else "paused"

    def _give_up(
        self,
        turns: Turns | None,
        message: Submission | None,
        items: dict[str, Item],
        why: StoredError,
    ) -> None:
        if turns and not _is_someone_elses(turns) and (turn := turn_of(turns, self._work.message)):
            started, identity = turn.started, turns.stored.identity
            message = Submission(started.key or "", started.task, self._agent.name, identity)
            if not turn.ended:  # it would hold up later turns
                turns.give_up(started.key, f"{why.kind}: {why.message}")
        if message:
            self._inbox.fail(message, why)
        if turns:
            turns.tray.leave_to_any_process()
        if CANCEL in items:
            self._inbox.remove(CANCEL)


def _is_someone_elses(turns: Turns) -> bool:
    try:
        turns.stored.check_stored_owner()
    except ConfigError:
        return True
    return False


def log_error(work: Work, error: BaseException, what: str) -> None:
    is_ours = isinstance(error, LegionError)
    detail = f"{type(error).__name__}: {error}"
    logger.warning(
        "Conversation %a %s. %s", work.conversation, what, detail, exc_info=not is_ours and error
    )
