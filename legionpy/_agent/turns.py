"""One conversation in this process: starts, resumes and cancels its turns. Everything blocks."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from legionpy import events
from legionpy._agent.actions import Answer, abandon_step
from legionpy._agent.decisions import Decision, cancel_children, cancel_turn, record_decisions
from legionpy._agent.loop import Loop
from legionpy._agent.request import Ask
from legionpy._agent.selection import Selection
from legionpy._agent.setup import Setup
from legionpy._base.errors import BusyError, ConfigError, NotFoundError, key_taken
from legionpy._base.limits import MEGABYTE, Account
from legionpy._base.runtime import Runtime, Stop
from legionpy._base.text import storable
from legionpy._engine.engine import Session, end_blocks, reset_variables
from legionpy._engine.inputs import check_context, decode_value, encode_inputs
from legionpy._engine.results import Result, result_of
from legionpy._engine.state import Scope
from legionpy._engine.tracing import Tracing
from legionpy._journal.entries import TurnReopened, TurnStarted
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord, random_id
from legionpy._journal.stored import Custody
from legionpy._journal.values import plain
from legionpy._prompts import paragraphs
from legionpy._prompts.observation import describe_inputs
from legionpy._tools import Crossing, Offering


class Driver:
    def __init__(self, setup: Setup, custody: Custody, *, can_pause: bool = True) -> None:
        self.setup = setup
        self.custody = custody
        self.children: dict[str, Any] = {}
        self._can_pause = can_pause
        self._selection = Selection(setup)
        self._crossing = setup.parked.find(custody) or Crossing(
            setup.sandbox.limits.journal_mb * MEGABYTE
        )
        self._crossing.originals.recall = partial(_sent_records, weakref.ref(custody))
        self._session = Session(
            setup.sandbox, keeps_earlier_inputs=setup.variables == "conversation"
        )
        self._decode = partial(decode_value, crossing=self._crossing, offering=setup.offering)
        self._closing = False
        self._cancellations = 0  # one may come before a turn has the conversation

    def send(
        self, ask: Ask, runtime: Runtime, parent: Scope | None = None, *, take_over: bool = False
    ) -> Result:
        """Runs a new turn. One with the same key is continued or reported instead."""
        return self._report(self._send(ask, runtime, parent, take_over), runtime)

    def _send(self, ask: Ask, runtime: Runtime, parent: Scope | None, take_over: bool) -> Result:
        cancellations = self._cancellations
        with self.custody.reading() as journal:
            repeated = self._turn_with_key(journal, ask)
            if repeated is None:  # bad input is refused before anything is stored or counted
                start, seen = self._prepare(ask, journal), (journal, len(journal.turns))
            elif parent is None and not _should_go_on(repeated, journal):
                return self.result(repeated)
        context = self.context(ask, runtime)
        limit = None if repeated or parent else self.setup.rate_limit
        with self.custody.writing(runtime.stop, limit, take_over=take_over) as journal:
            if self._cancellations != cancellations:
                runtime.stop.trip()
            if turn := self._turn_with_key(journal, ask):
                if turn is not journal.turn:
                    return self._recalled(turn, parent)
                return self._resume(journal, ask, context, runtime, parent)
            if repeated or seen != (journal, len(journal.turns)):
                start = self._prepare(ask, journal)
            return self._advance(start(bool(context)), context, runtime, parent)

    def resume(
        self,
        ask: Ask,
        runtime: Runtime,
        decision: Decision | None = None,
        *,
        take_over: bool = False,
    ) -> Result:
        with self.custody.reading() as journal:
            self._require_turn(journal)
        context = self.context(ask, runtime)
        with self.custody.writing(runtime.stop, take_over=take_over) as journal:
            self._require_turn(journal)  # it may just have been deleted
            result = self._resume(journal, ask, context, runtime, None, decision)
        return self._report(result, runtime)

    def cancel(self) -> None:
        """Stops the turn that is running here, or ends one that waits or has lost its process."""
        self._cancellations += 1
        if self.custody.interrupt("The turn was cancelled."):
            return
        with self.custody.reading() as journal:
            if not journal.turns or journal.turn.ended:
                return
        cancel_turn(self.custody, "The turn was cancelled.")
        self.setup.parked.release(self.custody, "The turn was cancelled.")

    def results(self) -> list[Result]:
        with self.custody.reading() as journal:
            return [self.result(turn) for turn in list(journal.turns)]

    def result(self, turn: TurnRecord, answer: Answer | None = None) -> Result:
        value = answer.value if answer else self._stored_answer(turn)
        return result_of(self.custody.id, turn, value, self._decode)

    def close(self) -> None:
        """Gives up the worker. A later turn would rebuild it."""
        self._closing = True
        self._cancellations += 1
        if not self.custody.interrupt("The conversation was closed."):
            self._drop_workers()

    def _drop_workers(self) -> None:
        self._closing = False
        self.setup.pool.drop(self)
        if self.custody.store is None and self.custody.parent is None:
            self.setup.parked.release(self.custody, "The conversation was closed.")
        for child in list(self.children.values()):
            child.close()

    def discard_worker(self) -> None:
        self._session.discard_worker()

    def context(self, ask: Ask, runtime: Runtime) -> Mapping[str, Any] | None:
        rebuild, identity = self.setup.context_for, self.custody.identity
        if ask.context is not None or rebuild is None or identity is None:
            return ask.context
        context: Mapping[str, Any] | None = runtime.call(rebuild, identity)
        check_context(context)
        return context

    def scope(
        self,
        offering: Offering,
        context: Mapping[str, Any] | None,
        runtime: Runtime,
        parent: Scope | None = None,
    ) -> Scope:
        setup, custody = self.setup, self.custody
        turn = custody.journal.turn
        account = Account(turn.started.budget or setup.budget, parent.account if parent else None)
        if turn.steps:
            account.charge_for(turn.spent)
        return Scope(
            journal=custody.journal,
            offering=offering,
            crossing=self._crossing,
            runtime=runtime,
            tracing=Tracing(custody.id, runtime.listener, setup.trace_content),
            account=account,
            limits=setup.sandbox.limits,
            hooks=setup.hooks,
            approver=setup.approver or (parent.approver if parent else None),
            context=context,
            children=self.children,
            can_pause=parent.can_pause if parent else self._can_pause,
            identity=custody.identity,
            store=custody.store,
            parent=parent,
        )

    @contextlib.contextmanager
    def worker(self, stop: Stop) -> Iterator[Callable[[], Session]]:
        """Gives a function that gives the session. Its first call waits for a place in the pool."""
        give_back: Callable[[], None] | None = None

        def session() -> Session:
            nonlocal give_back
            give_back = give_back or self.setup.pool.take(self, stop)
            return self._session

        try:
            yield session
        finally:
            if give_back:
                give_back()
            if self._closing:
                self._drop_workers()

    def _prepare(self, ask: Ask, journal: Journal) -> Callable[[bool], Offering]:
        """Checks a request, and returns the function that records it as a new turn."""
        setup = self.setup
        if ask.inputs and setup.mode == "tools":
            raise ConfigError('inputs= become variables, so they need mode="code".')
        if journal.turns and journal.turns[0].started.mode == "repl":
            # The client's code would then run with the tools that were kept from it.
            raise ConfigError(
                f"Conversation {self.custody.id!r} is an MCP client's. Use another id."
            )
        offering, origins, brought = self._selection.for_new_turn(ask, journal.turns)
        inputs, sent = encode_inputs(ask.inputs, self._crossing, offering, setup.sandbox)
        system = setup.system_prompt(offering)
        extras = [*(c.prompt() for c in ask.components), describe_inputs(ask.inputs or {})]

        def start(had_context: bool) -> Offering:
            self._close_last_turn(journal)
            started = TurnStarted(
                id=random_id(),
                time=time.time(),
                mode=setup.mode,
                task=ask.task,
                prompt=storable(paragraphs(ask.task, *extras)) if any(extras) else "",
                system=None if journal.turns and journal.turn.system == system else system,
                images=ask.images,
                inputs=inputs,
                key=ask.key,
                had_context=had_context,
                tools=origins,
                without=ask.without,
                budget=ask.budget,
                origins=sent,
            )
            journal.stage(started)
            if journal.history is None or setup.variables != "conversation":
                reset_variables(journal)
            journal.flush()
            self._selection.remember(started.id, brought, ask.tools)
            return offering

        return start

    def _close_last_turn(self, journal: Journal) -> None:
        if not journal.turns:
            return
        turn = journal.turn
        if turn.ended is None:
            how = "Approve, deny or answer its pending calls" if turn.holds else "Call resume()"
            raise BusyError(
                f"Conversation {self.custody.id!r} has an unfinished turn ({turn.status}). "
                f"{how}, or call cancel(), before you send another message."
            )
        if turn.open_step:  # it failed, and isn't going to be resumed
            abandon_step(journal, "It was interrupted.")
            cancel_children(turn, self.custody.store)

    def _resume(
        self,
        journal: Journal,
        ask: Ask,
        context: Mapping[str, Any] | None,
        runtime: Runtime,
        parent: Scope | None,
        decision: Decision | None = None,
    ) -> Result:
        turn = journal.turn
        if decision:
            decision.check(turn)
        if turn.started.mode == "repl" or turn.status not in ("running", "paused", "failed"):
            return self._recalled(turn, parent)
        if turn.started.had_context and not context:
            raise ConfigError(
                "This turn was started with a context, which is never stored. Pass context= "
                "again, or give the Agent context_for= to rebuild it from the identity."
            )
        offering = self._selection.for_resumed_turn(ask, journal.turns)
        if turn.ended:
            journal.stage(TurnReopened())
        record_decisions(journal, decision, parent)
        return self._advance(offering, context, runtime, parent)

    def _advance(
        self,
        offering: Offering,
        context: Mapping[str, Any] | None,
        runtime: Runtime,
        parent: Scope | None,
    ) -> Result:
        scope = self.scope(offering, context, runtime, parent)
        turn, tracing, name = scope.journal.turn, scope.tracing, self.setup.name
        self._decode = partial(decode_value, crossing=self._crossing, offering=offering)
        tracing.emit(events.TurnStarted, turn.started.task)
        with tracing.span("invoke_agent", name, {"agent.name": name}) as span:
            self.setup.parked.remove(self.custody)
            try:
                with self.worker(runtime.stop) as session:
                    loop = Loop(self.setup, scope, session, self._decode)
                    loop.run()
            finally:
                if turn.status == "paused":
                    self.setup.parked.add(self.custody, self._crossing)
                else:
                    end_blocks(scope, "The turn was stopped.")
            if turn.ended:
                cancel_children(turn, self.custody.store)
            result = self.result(turn, loop.answer)
            span.set_usage(result.usage)
            span.set({"status": result.status}, prefix="legionpy.")
        return result

    def _recalled(self, turn: TurnRecord, parent: Scope | None) -> Result:
        if parent:
            parent.account.charge_for(turn.spent)
        return self.result(turn)

    def _report(self, result: Result, runtime: Runtime) -> Result:
        """Once the conversation is free again, so that a listener can continue it at once."""
        if result.status == "paused" and runtime.stop.kind == "cancelled":
            self.cancel()  # the request came just as the turn was pausing
            result = self.result(self.custody.journal.turn)
        if self._closing:
            self._drop_workers()
        tracing = Tracing(self.custody.id, runtime.listener, self.setup.trace_content)
        tracing.emit(events.TurnFinished, result)
        return result

    def _require_turn(self, journal: Journal) -> None:
        if not journal.turns:
            raise NotFoundError(
                f"Conversation {self.custody.id!r} has no turn to continue. Check the id and "
                "the store, or send a message."
            )

    def _turn_with_key(self, journal: Journal, ask: Ask) -> TurnRecord | None:
        if ask.key is None:
            return None
        turn = next((turn for turn in journal.turns if turn.started.key == ask.key), None)
        if turn and turn.started.task != ask.task:
            raise key_taken(ask.key)
        return turn

    def _stored_answer(self, turn: TurnRecord) -> Any:
        ended, output = turn.ended, self.setup.output
        if ended is None or not ended.answer:
            return None
        try:
            if ended.is_text:
                return output.from_text(plain(ended.answer))
            return output.from_value(self._decode(ended.answer))
        except Exception:  # the output type has changed since; the data is still of use
            return plain(ended.answer)


def _sent_records(custody: "weakref.ref[Custody]") -> Iterable[tuple[bytes, bytes, bytes]]:
    """Weakly, so that the objects of a paused turn don't keep its whole journal in memory."""
    return found.journal.sent_records() if (found := custody()) else ()


def _should_go_on(turn: TurnRecord, journal: Journal) -> bool:
    return turn is journal.turn and turn.status in ("running", "failed")
