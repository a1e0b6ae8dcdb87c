"""All that a front end does with one conversation: start, resume, decide, suspend and cancel.

Everything here blocks, and does the user's work on the `Runtime` that it is given. The coroutines
are for `_base/driver.py`, and not for an event loop.
"""

import contextlib
import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from legionpy._agent import decisions
from legionpy._agent.actions import Answer
from legionpy._agent.decisions import Decision, Kept, cancel_children, cancel_turn
from legionpy._agent.instructions import Caller
from legionpy._agent.loop import Loop
from legionpy._agent.request import TurnRequest
from legionpy._agent.selection import Draft, Selection
from legionpy._agent.setup import Setup
from legionpy._base.errors import BusyError, ConfigError, NotFoundError, key_taken
from legionpy._base.runtime import Runtime
from legionpy._base.stop import Stop, Stopped
from legionpy._base.text import storable
from legionpy._engine import events
from legionpy._engine.depots import RecordedFiles
from legionpy._engine.endings import abandon_step, reset_variables
from legionpy._engine.engine import Engine
from legionpy._engine.given_files import give, read_files
from legionpy._engine.inputs import check_context, encode_inputs
from legionpy._engine.parked import end_blocks
from legionpy._engine.results import Result, Step, result_of
from legionpy._engine.state import RunningTurn
from legionpy._engine.tracing import Tracing
from legionpy._journal.entries import TurnEnded, TurnReopened, TurnStarted
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord, random_id
from legionpy._journal.stored import StoredJournal
from legionpy._journal.values import plain
from legionpy._journal.views import Pending, pending_of
from legionpy._prompts import paragraphs
from legionpy._prompts.files import describe_given
from legionpy._prompts.observation import describe_inputs
from legionpy._prompts.reminders import reminders
from legionpy._store import outage
from legionpy._tools import Offering

Context = Mapping[str, Any] | None
_CANCELLED = "The turn was cancelled."
_PLAIN = (str, bytes, int, float, UUID, type(None))


class Turns:
    def __init__(self, setup: Setup, stored: StoredJournal, *, can_pause: bool = True) -> None:
        self.stored = stored
        self._setup = setup
        self._engine = Engine(stored, setup.sandbox, setup.pool, self)
        self.tray = self._engine.conversation.tray
        self.crossing = self._engine.conversation.crossing
        self.children = self._engine.conversation.children
        self._can_pause = can_pause
        self.selection = Selection(setup)
        self._decode = self._engine.decoder(setup.offering)
        self._closing = False
        self._preparing: set[Stop] = set()  # of turns whose context or instructions are due
        self._cancellations = 0  # one may come before a turn has the conversation

    async def start(
        self,
        request: TurnRequest,
        runtime: Runtime,
        parent: RunningTurn | None = None,
        *,
        take_over: bool = False,
    ) -> Result:
        """Runs a new turn. One with the same key is continued or reported instead."""
        with self._stoppable(runtime):
            return await self._start(request, runtime, parent, take_over)

    async def _start(
        self, request: TurnRequest, runtime: Runtime, parent: RunningTurn | None, take_over: bool
    ) -> Result:
        cancellations = self._cancellations
        with self.stored.reading() as journal:
            repeated = _turn_with_key(journal, request)
            seen = journal, len(journal.turns)
            # Bad input is refused before anything is stored or counted.
            draft = None if repeated else self._draft(request, journal)
            is_over = repeated and not parent and not _should_go_on(repeated, journal)
            result = self.result(repeated) if repeated and is_over else None
        if result:
            return self._report(result, runtime)
        context = self._context(request.context, runtime)
        told = self._instructions(draft, context, runtime) if draft else None
        limit = None if repeated or parent else self._setup.rate_limit
        with self.stored.writing(runtime.stop, limit, take_over=take_over) as journal:
            if self._cancellations != cancellations:
                runtime.stop.trip()
            if (turn := _turn_with_key(journal, request)) is None:
                if draft is None or seen != (journal, len(journal.turns)):
                    draft = self._draft(request, journal)
                told = self._instructions(draft, context, runtime) if told is None else told
                self._record(draft, request, told, journal, had_context=bool(context))
                result = await self._advance(draft.offering, context, runtime, parent)
            elif turn is journal.turn:
                result = await self._resume(journal, request, context, runtime, parent)
            else:
                result = self._recalled(turn, parent)
            turn = turn or journal.turn
        if parent is None and self._has_news(turn, runtime):
            return await self._catch_up(turn, request, context, runtime)
        return self._report(result, runtime)

    async def resume(
        self,
        request: TurnRequest,
        runtime: Runtime,
        *,
        decision: Decision | Sequence[Decision] | None = None,
        take_over: bool = False,
    ) -> Result:
        """Continues the latest turn, or reports one that has ended. Decisions are stored first."""
        with self._stoppable(runtime):
            with self.stored.reading() as journal:
                self._require_turn(journal)
                turn = journal.turn
            context = self._context(request.context, runtime)
            if decision:
                given = [decision] if isinstance(decision, Decision) else decision
                for each in given:
                    each.check(journal, turn)  # a wrong id is told before a missing context
                offering = self._offering_for(request, context, journal)
                kept = [decisions.keep(d, self.stored, self.tray, turn, offering) for d in given]
                return await self._catch_up(turn, request, context, runtime, kept)
            with self.stored.writing(runtime.stop, take_over=take_over) as journal:
                self._require_turn(journal)  # it may just have been deleted
                turn = journal.turn
                result = await self._resume(journal, request, context, runtime, None)
            if self._has_news(turn, runtime):
                return await self._catch_up(turn, request, context, runtime)
            return self._report(result, runtime)

    def keep_for_workers(self, decision: Decision, turn: TurnRecord) -> Kept:
        """Stores a decision, and runs nothing."""
        offering = self._setup.offering
        return decisions.keep(decision, self.stored, self.tray, turn, offering, "waiting")

    def pending(self) -> list[Pending]:
        holds, contents = self.stored.holds()
        calls = [pending_of(hold, contents) for hold in holds]
        return decisions.still_pending(calls, self.tray)

    def standing(self, turn: TurnRecord) -> Result:
        """Of a turn that may be running elsewhere, with decisions on their way to it."""
        result = self.result(turn)
        pending = decisions.still_pending(result.pending, self.tray)
        if result.pending and not pending:
            reason = "Its calls are decided. It is still running, or its process died: call resume."
            return replace(result, status="running", reason=reason, pending=[])
        return replace(result, pending=pending)

    def _has_news(self, turn: TurnRecord, runtime: Runtime) -> bool:
        """Asked once the conversation is free, so whoever decides later can take it themselves."""
        return not (turn.ended or runtime.stop.kind) and self.tray.has_news(turn)

    async def _catch_up(
        self,
        turn: TurnRecord,
        request: TurnRequest,
        context: Context,
        runtime: Runtime,
        own: Sequence[Kept] = (),
    ) -> Result:
        """Continues a turn until it has taken every decision in the tray, or another has it."""
        while True:
            with decisions.when_free(self.stored, self.tray, runtime.stop) as journal:
                if journal is None:
                    break
                turn = decisions.turn_like(turn, journal)
                if turn is journal.turn and (turn.status != "paused" or self.tray.has_news(turn)):
                    result = await self._resume(journal, request, context, runtime, None)
                else:  # whoever had the conversation has done it all
                    result = self.result(turn)
            if not self._has_news(turn, runtime):
                for kept in () if result.status in ("cancelled", "limit") else own:
                    kept.confirm(journal, turn, self.tray)
                return self._report(result, runtime)
        with self.stored.reading() as journal:
            turn = decisions.turn_like(turn, journal)
            for kept in own:
                kept.confirm(journal, turn, self.tray)
            result = self.standing(turn)
        self._announce(result, runtime)
        return result

    @contextlib.contextmanager
    def _stoppable(self, runtime: Runtime) -> Iterator[None]:
        """Lets a cancellation end a wait for the store, which may hold the lock that it needs."""
        before = self._cancellations
        outer = outage.is_cancelled.get()
        outage.is_cancelled.set(
            lambda: runtime.stop.kind == "cancelled" or self._cancellations != before
        )
        try:
            yield
        finally:
            outage.is_cancelled.set(outer)

    def suspend(self, reason: str) -> None:
        """Has the turn that is running here stop after its running tools, and stay resumable."""
        for stop in self._preparing.copy():
            stop.trip("suspended", reason)
        self.stored.interrupt(reason, "suspended")

    def cancel(self, only: TurnRecord | None = None, *, take_over: bool = False) -> None:
        """Stops the turn that is running here, or ends one that waits or has lost its process.

        `only` names a stored turn, and no other is touched. Unless named, a failed one is left.
        `take_over` also ends one that another process is running.
        """
        if only is None:
            self._cancellations += 1
            if self.stored.interrupt(_CANCELLED):
                return
        with self.stored.reading() as journal:
            last = journal.turn if journal.turns else None
        if last is None or (last is not only if only else last.ended):
            end_blocks(journal)  # another process may have ended it
            return
        cancel_turn(self.stored, _CANCELLED, only=only, take_over=take_over)
        self._engine.release(_CANCELLED)

    def give_up(self, key: str | None, reason: str) -> None:
        """Fails the latest turn if it has this key. Decisions in the tray stay for a retry."""
        with self.stored.writing(Stop()) as journal:
            if journal.turns and journal.turn.started.key == key and not journal.turn.ended:
                journal.append(TurnEnded("failed", reason))

    async def run_snippet(self, code: str, runtime: Runtime) -> Step:
        """A turn in which the caller is the model, as over MCP. It is stored, and rate limited."""
        setup, identity = self._setup, self.stored.identity
        try:
            context = {"identity": identity} if identity is not None else {}
            context |= self._context(None, runtime) or {}
            with self._stoppable(runtime), self.stored.writing(runtime.stop, setup.rate_limit):
                step = await self._engine.run_snippet(
                    code,
                    setup.offering,
                    context,
                    runtime,
                    setup.budget,
                    instructions=setup.instructions,
                )
        except Stopped:  # while the context was being built
            step = None
        finally:
            if self._closing:
                self._drop_workers()
        if step is None:
            raise BusyError(f"The code was not run. {runtime.stop.reason}")
        return Step(step)

    def results(self) -> list[Result]:
        with self.stored.reading() as journal:
            results = [self.standing(turn) for turn in list(journal.turns)]
        end_blocks(journal)
        return results

    def result(self, turn: TurnRecord, answer: Answer | None = None) -> Result:
        value = answer.value if answer else self._stored_answer(turn)
        return result_of(self.stored.id, turn, value, self._decode, self.stored.journal.contents)

    def close(self) -> None:
        """Gives up the worker. A later turn would rebuild it."""
        self._closing = True
        self._cancellations += 1
        if not self.stored.interrupt("The conversation was closed."):
            self._drop_workers()

    def discard_worker(self) -> None:
        self._engine.replica.discard_worker()

    def _drop_workers(self) -> None:
        self._closing = False
        self._setup.pool.places.get().drop(self)
        if self.stored.store is None and self.stored.parent is None:
            self._engine.release("The conversation was closed.")
        for child in list(self.children.values()):
            child.close()

    def _context(self, given: Context, runtime: Runtime) -> Context:
        rebuild, identity = self._setup.context_for, self.stored.identity
        if given is not None or rebuild is None or identity is None:
            return given
        self._preparing.add(runtime.stop)
        try:
            context: Context = runtime.call(rebuild, identity)
        finally:
            self._preparing.discard(runtime.stop)
        check_context(context)
        if context and not inspect.iscoroutinefunction(rebuild):  # it may have opened a connection
            runtime.keeps_thread |= not all(map(_is_plain, context.values()))
        return context

    def _instructions(self, draft: Draft, context: Context, runtime: Runtime) -> str:
        caller = Caller(self.stored.id, self.stored.identity, context)
        self._preparing.add(runtime.stop)
        try:
            return draft.instructions_for(caller, runtime)
        finally:
            self._preparing.discard(runtime.stop)

    def _draft(self, request: TurnRequest, journal: Journal) -> Draft:
        setup = self._setup
        if journal.has_caller:
            # The client's code would then run with the tools that were kept from it.
            id = self.stored.id
            raise ConfigError(f"Conversation {id!r} is an MCP client's. Use another id.")
        setup.check_inputs(request.inputs)
        draft = self.selection.for_new_turn(request, journal.turns)
        crossing, sandbox = self.crossing, setup.sandbox
        draft.files = read_files(request.files, journal.files, sandbox.limits, sandbox.mounts)
        draft.inputs = encode_inputs(request.inputs, crossing, draft.offering, sandbox)
        extras = [*(c.prompt() for c in request.components), describe_inputs(request.inputs or {})]
        extras.append(describe_given(draft.files, by_code=setup.mode == "code"))
        earlier = (turn.started.prompt for turn in journal.turns)
        extras += reminders(draft.offering, self.stored.store, self.stored.identity, earlier)
        draft.prompt = storable(paragraphs(request.task, *extras)) if any(extras) else ""
        return draft

    def _record(
        self, draft: Draft, request: TurnRequest, told: str, journal: Journal, *, had_context: bool
    ) -> None:
        system = draft.setup.prompt_for(draft.offering, told)
        if journal.turns:
            self._close_last_turn(journal)
        started = TurnStarted(
            id=random_id(),
            time=time.time(),
            mode=self._setup.mode,
            task=request.task,
            prompt=draft.prompt,
            system=None if journal.turns and journal.turn.system == system else system,
            images=request.images,
            key=request.key,
            had_context=had_context,
            tools=draft.origins,
            without=request.without,
            untrusted=request.untrusted,
            budget=request.budget,
            instructions=None if journal.turns and journal.turn.instructions == told else told,
            model=draft.model,
            output=draft.output,
        )
        started.inputs, started.origins = draft.inputs
        journal.stage(started)
        give(journal, draft.files)
        if journal.history is None or self._setup.variables != "conversation":
            reset_variables(journal)
        journal.flush()
        self.selection.remember(started.id, draft.brought, request.tools)
        self.selection.choices.remember(started, draft.setup)

    def _close_last_turn(self, journal: Journal) -> None:
        turn = journal.turn
        if turn.ended is None:
            how = "Approve, deny or answer its pending calls" if turn.holds else "Call resume()"
            raise BusyError(
                f"Conversation {self.stored.id!r} has an unfinished turn ({turn.status}). "
                f"{how}, or call cancel(), before you send another message."
            )
        if turn.open_step:  # it failed, and isn't going to be resumed
            abandon_step(journal, "It was interrupted.")
            cancel_children(turn, self.stored.store)

    async def _resume(
        self,
        journal: Journal,
        request: TurnRequest,
        context: Context,
        runtime: Runtime,
        parent: RunningTurn | None,
    ) -> Result:
        turn = journal.turn
        if journal.has_caller or turn.status not in ("running", "paused", "failed"):
            return self._recalled(turn, parent)
        offering = self._offering_for(request, context, journal)
        if turn.ended:
            journal.stage(TurnReopened())
        if parent:
            decisions.hand_down(parent, journal)
        else:
            self.tray.take(journal)
        result = await self._advance(offering, context, runtime, parent)
        if turn.status != "failed" and runtime.stop.kind != "suspended":
            for id in list(self.tray.edits):
                self.tray.refuse(id, "The turn did not reach the call.")
        return result

    def _offering_for(self, request: TurnRequest, context: Context, journal: Journal) -> Offering:
        """The tools of the latest turn, for a request that can continue it."""
        if journal.turn.started.had_context and not context:
            raise ConfigError(
                "This turn was started with a context, which is never stored. Pass context= "
                "again, or give the Agent context_for= to rebuild it from the identity."
            )
        return self.selection.for_resumed_turn(request, journal.turns)

    async def _advance(
        self, offering: Offering, context: Context, runtime: Runtime, parent: RunningTurn | None
    ) -> Result:
        setup = self.selection.choices.setup_of(self.stored.journal.turn.started)
        engine = self._engine
        turn = engine.enter(
            offering, context, runtime, setup.budget, can_pause=self._can_pause, parent=parent
        )
        record, self._decode = turn.journal.turn, engine.decoder(offering)
        turn.tracing.emit(events.TurnStarted, record.started.task)
        with turn.tracing.span("invoke_agent", setup.name, {"agent.name": setup.name}) as span:
            try:
                answer = await Loop(setup, engine, turn).run()
            finally:
                if self._closing:
                    self._drop_workers()
            if record.ended:
                cancel_children(record, self.stored.store)
            result = self.result(record, answer)
            span.set_usage(result.usage)
            span.set({"status": result.status}, prefix="legionpy.")
        return result

    def _recalled(self, turn: TurnRecord, parent: RunningTurn | None) -> Result:
        if parent:
            parent.account.charge_for(turn.spent)
        return self.result(turn)

    def _report(self, result: Result, runtime: Runtime) -> Result:
        """Once the conversation is free again, so that a listener can continue it at once."""
        if result.status == "paused" and runtime.stop.kind == "cancelled":
            self.cancel()  # the request came just as the turn was pausing
            result = self.result(self.stored.journal.turn)
        end_blocks(self.stored.journal)
        if self._closing:
            self._drop_workers()
        self._announce(result, runtime)
        return result

    def _announce(self, result: Result, runtime: Runtime) -> None:
        tracing = Tracing(self.stored.id, runtime.listener, self._setup.sandbox.trace_content)
        tracing.emit(events.TurnFinished, result)

    def _require_turn(self, journal: Journal) -> None:
        if not journal.turns:
            raise NotFoundError(
                f"Conversation {self.stored.id!r} has no turn to continue. Check the id and "
                "the store, or send a message."
            )

    def _stored_answer(self, turn: TurnRecord) -> Any:
        ended = turn.ended
        if ended is None or not ended.answer:
            return None
        output = self.selection.choices.type_of_answer(turn.started)
        journal = self.stored.journal
        try:
            with RecordedFiles(partial(journal.files_after, turn), journal.contents):
                if ended.is_text:
                    return output.from_text(plain(ended.answer))
                return output.from_value(self._decode(ended.answer))
        except Exception:  # the output type has changed since; the data is still of use
            return plain(ended.answer)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple | set | frozenset | dict):
        items = value.values() if isinstance(value, dict) else value
        return all(isinstance(each, _PLAIN) for each in items)
    return isinstance(value, _PLAIN)


def _turn_with_key(journal: Journal, request: TurnRequest) -> TurnRecord | None:
    if request.key is None:
        return None
    turn = next((turn for turn in journal.turns if turn.started.key == request.key), None)
    if turn and turn.started.task != request.task:
        raise key_taken(request.key)
    return turn


def _should_go_on(turn: TurnRecord, journal: Journal) -> bool:
    return turn is journal.turn and turn.status in ("running", "failed")
