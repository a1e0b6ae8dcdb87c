"""One run of the protocol: from a client's input to the last event of its response."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial

from ag_ui import core

from legionpy._agent.decisions import Decision
from legionpy._agent.request import TurnRequest, resumption
from legionpy._agent.turns import Turns
from legionpy._agui.background import Work
from legionpy._agui.errors import FAILED, Refusal, as_invalid, refusal_for, shutting_down
from legionpy._agui.feed import Feed
from legionpy._agui.files import Links
from legionpy._agui.following import POLL_SECONDS, Following, Standing
from legionpy._agui.history import History, Send, Watch
from legionpy._agui.interrupts import Responses, check_settled, interrupt_for, read_responses
from legionpy._agui.messages import View, task_id
from legionpy._agui.service import Service
from legionpy._agui.snapshots import is_small, snapshot
from legionpy._agui.threads import Thread
from legionpy._agui.users import User, is_allowed
from legionpy._agui.values import as_result
from legionpy._base.errors import BusyError, ConfigError, NotFoundError
from legionpy._base.runtime import Runtime
from legionpy._engine.given_files import find_files
from legionpy._engine.results import answer_to_show
from legionpy._journal.entries import FileVersion
from legionpy._journal.records import TurnRecord
from legionpy._journal.views import Pending

Batches = AsyncGenerator[Sequence[core.BaseEvent], None]
_DENIED = "Denied: "
_MOST_TRIES = 40  # of a message, while other requests keep taking the conversation


class Run:
    def __init__(
        self, service: Service, user: User, given: core.RunAgentInput, root: str, *, acts: bool
    ) -> None:
        """Unless it `acts`, the input's messages and responses ask for nothing."""
        self._service, self._user, self._given, self._acts = service, user, given, acts
        self._thread = Thread(service.threads, user.identity, given.thread_id)
        self._links = Links(root, given.thread_id)
        self._responses = (given.resume or ()) if acts else ()
        self._feed: Feed | None = None
        self._is_over = False

    async def events(self) -> Batches:
        """`RUN_STARTED` waits for other news, so whoever has it can drop and lose nothing."""
        thread, run = self._given.thread_id, self._given.run_id
        version = core.PROTOCOL_VERSION
        opening = [core.RunStartedEvent(thread_id=thread, run_id=run, protocol_version=version)]
        try:
            async for batch in self._act():
                if batch:
                    yield [*opening, *batch]
                    opening = []
        except Exception as error:
            is_closed = self._service.background.is_closed
            refusal = shutting_down() if is_closed else refusal_for(error)
            yield [*opening, *(self._feed.close() if self._feed else ()), _error(refusal)]

    async def _act(self) -> Batches:
        has_responses = bool(self._responses)
        for _ in range(_MOST_TRIES):
            history = await asyncio.to_thread(
                History, self._thread, self._given, self._service.receipts
            )
            plan = await asyncio.to_thread(history.plan) if self._acts else history.watch()
            if isinstance(plan, Watch):
                batches = self._watch(plan, has_responses)
            elif plan.must_wait or has_responses:
                batches = self._make_way(history.watch(), has_responses)
            else:
                batches = self._send(plan)
            try:
                async for batch in batches:
                    yield batch
            except BusyError:  # another request came first, perhaps with the same message
                await asyncio.sleep(POLL_SECONDS)
                continue
            if self._is_over:
                return
            has_responses = False
        raise BusyError

    async def _watch(self, plan: Watch, has_responses: bool) -> Batches:
        if plan.branch is None or (turn := plan.turn) is None:
            check_settled(self._responses, [])
            self._is_over = True
            yield [_error(plan.refusal) if plan.refusal else self._finished()]
            return
        view = await self._view(plan.branch)
        work = await self._respond(view.turns, has_message=False) if has_responses else None
        if work is None and plan.retries and turn.status == "failed":
            work = partial(view.turns.resume, self._resumption())
        self._feed = feed = self._new_feed(view)
        first = [await asyncio.to_thread(self._rewind, view, turn, feed, has_responses)]
        async for batch in self._follow(view, task_id(turn), work, plan.refusal, has_responses):
            yield [*first, *batch]
            first = []

    async def _make_way(self, plan: Watch, has_responses: bool) -> Batches:
        """A message waits for the turn before it, unless that waits for a person."""
        if plan.branch is None or plan.turn is None:
            check_settled(self._responses, [])
            return
        view = await self._view(plan.branch)
        work = await self._respond(view.turns, has_message=True) if has_responses else None
        following = self._following(view.turns, task_id(plan.turn), work)
        async for batch in following.events(None):
            yield batch
        standing = following.standing
        if following.refusal and not (standing and standing.status == "failed"):
            raise following.refusal
        if has_responses and (lost := await asyncio.to_thread(self._lost, view)):
            raise lost
        if standing is None or standing.status != "paused":
            return
        if not has_responses:
            raise Refusal("pending", "An earlier request is still waiting for a decision.")
        # A snapshot without the message, which isn't stored yet, would take it from the client.
        if is_small(self._message):
            yield [await asyncio.to_thread(self._snapshot, view, unsent=self._message)]
        self._is_over = True
        yield [await self._outcome(view, standing, None)]

    async def _send(self, plan: Send) -> Batches:
        view, request = await asyncio.to_thread(self._prepare, plan)
        has_missed = await asyncio.to_thread(self._has_missed, view)
        self._feed = self._new_feed(view)
        work = partial(view.turns.start, request)
        async for batch in self._follow(view, plan.task.id, work):
            if batch and has_missed:  # so the turn is stored
                yield await asyncio.to_thread(self._reorder, view, plan.task.id)
                has_missed = False
            yield batch

    async def _follow(
        self,
        view: View,
        message: str,
        work: Work | None,
        refusal: Refusal | None = None,
        has_responses: bool = False,
    ) -> Batches:
        assert self._feed
        note = partial(self._service.receipts.note, self._thread, message, self._given.run_id)
        following = self._following(view.turns, message, work)
        note(None)
        async for batch in following.events(self._feed):
            yield batch
        if (standing := following.standing) is None:
            assert following.refusal
            raise BusyError if following.refusal.code == "busy" else following.refusal
        whole = await asyncio.to_thread(self._snapshot, view)
        if has_responses:
            refusal = refusal or await asyncio.to_thread(self._lost, view)
        last = await self._outcome(view, standing, refusal or following.refusal)
        self._is_over = True
        yield [*self._feed.close(), whole, last]
        if standing.status not in ("running", "paused"):
            said = (each.id for each in whole.messages if each.role == "assistant")
            note([id for id in said if id.startswith(standing.turn.started.id)])

    def _prepare(self, plan: Send) -> tuple[View, TurnRequest]:
        """What is wrong with a message is found before any branch is made for it."""
        setup, thread = self._service.setup, self._thread
        request = plan.task.request(self._user, plan.unknown, setup.show_images)
        present: Mapping[str, FileVersion] = {}
        if request.files and plan.source and plan.kept:
            with thread.open(plan.source).stored.reading() as journal:
                present = dict(journal.files_after(journal.turns[plan.kept - 1]))
        try:
            find_files(request.files, present, setup.sandbox.limits, setup.sandbox.mounts)
        except ConfigError as error:
            raise as_invalid(error) from None
        if plan.forks or plan.source is None:
            turns = thread.fork(plan.branches, plan.source, plan.kept)
        else:
            turns = thread.use(plan.source)
        return self._service.view(turns, self._links), request

    async def _respond(self, turns: Turns, *, has_message: bool) -> Work | None:
        """Checks the responses to interrupts, and gives the work that applies them."""
        user, service = self._user, self._service

        def read() -> Responses:
            pending, entries, offering = turns.pending(), self._responses, service.setup.offering
            return read_responses(entries, _turns_of(turns), pending, offering, user.identity)

        responses = await asyncio.to_thread(read)
        for _, forms in responses.decisions:
            if not all([await is_allowed(service.may_decide, user, call) for call in forms]):
                raise Refusal("forbidden", f"You may not make this decision about {forms[0].name}.")
        decisions, given_up = [decision for decision, _ in responses.decisions], responses.given_up
        may_deny = all([await is_allowed(service.may_decide, user, call) for call in given_up])
        # Whoever may not decide can still withdraw the request, and so can one who has moved on.
        if given_up and (not may_deny or (has_message and not decisions)):
            await service.background.cancel(turns)
            return None
        if given_up:
            decisions.append(Decision.of("deny", [call.id for call in given_up], by=user.identity))
        return partial(_decide, turns, self._resumption(), decisions) if decisions else None

    async def _outcome(
        self, view: View, standing: Standing, refusal: Refusal | None
    ) -> core.BaseEvent:
        turn, status = standing.turn, standing.status
        reason = turn.ended.reason if turn.ended else ""
        if status == "failed" and reason.startswith(_DENIED):  # by a hook, in the app's own words
            return _error(Refusal("denied", reason.removeprefix(_DENIED)))
        if refusal or status == "failed":
            return _error(refusal or Refusal("failed", FAILED))
        if status == "limit":
            words = f"The assistant stopped at a limit. {reason if view.show_steps else ''}"
            return _error(Refusal("limit", words.strip()))
        if status == "cancelled":
            return self._finished(core.RunFinishedCancelledOutcome())
        if status == "paused":
            interrupts = [await self._interrupt(call, turn) for call in standing.pending]
            return self._finished(core.RunFinishedInterruptOutcome(interrupts=interrupts))
        result = await asyncio.to_thread(lambda: as_result(answer_to_show(view.turns.result(turn))))
        return self._finished(result=result)

    async def _interrupt(self, call: Pending, turn: TurnRecord) -> core.Interrupt:
        may_decide = await is_allowed(self._service.may_decide, self._user, call)
        return interrupt_for(call, turn, may_decide=may_decide, show_steps=self._service.show_steps)

    def _finished(
        self, outcome: core.RunFinishedOutcome | None = None, result: object = None
    ) -> core.BaseEvent:
        return core.RunFinishedEvent(
            thread_id=self._given.thread_id,
            run_id=self._given.run_id,
            outcome=outcome or core.RunFinishedSuccessOutcome(),
            result=result,
        )

    def _rewind(self, view: View, turn: TurnRecord, feed: Feed, resumes: bool) -> core.BaseEvent:
        """A turn is told from its start, unless the client has it up to an interrupt."""
        turns = _turns_up_to(view.turns, task_id(turn))
        replies = feed.skip(turns[-1]) if resumes else []
        return snapshot(view, turns, self._given.messages, last_replies=replies)

    def _has_missed(self, view: View) -> bool:
        """Whether the client has sent its message without having the answer before it."""
        turns = _turns_of(view.turns)
        replies = view.replies(turns[-1]) if turns else ()
        said = [message for message in replies if message.role == "assistant"]
        return bool(said) and said[-1].id not in {each.id for each in self._given.messages}

    def _reorder(self, view: View, message: str) -> list[core.BaseEvent]:
        """A snapshot moves no message, so the new one is taken out, and then put back last."""
        turns, theirs = _turns_up_to(view.turns, message), self._given.messages
        return [snapshot(view, turns[:-1], theirs), snapshot(view, turns, theirs, last_replies=[])]

    def _lost(self, view: View) -> Refusal | None:
        """Another's decision may have been on its way when these responses were read."""
        try:
            check_settled(self._responses, _turns_of(view.turns))
        except Refusal as refusal:
            return refusal
        return None

    def _snapshot(
        self, view: View, unsent: core.Message | None = None
    ) -> core.MessagesSnapshotEvent:
        return snapshot(view, _turns_of(view.turns), self._given.messages, unsent=unsent)

    @property
    def _message(self) -> core.Message:
        return next(each for each in reversed(self._given.messages) if each.role == "user")

    async def _view(self, branch: str) -> View:
        return self._service.view(await asyncio.to_thread(self._thread.use, branch), self._links)

    def _new_feed(self, view: View) -> Feed:
        return Feed(view, [each.id for each in self._given.messages if each.role == "reasoning"])

    def _following(self, turns: Turns, message: str, work: Work | None) -> Following:
        background = self._service.background
        job = background.start(turns, work) if work else None
        return Following(background, turns, self._user, message, job)

    def _resumption(self) -> TurnRequest:
        return resumption({"context": self._user.context})


async def _decide(
    turns: Turns, request: TurnRequest, decisions: Sequence[Decision], runtime: Runtime
) -> None:
    try:
        await turns.resume(request, runtime, decision=decisions)
    except (ConfigError, NotFoundError) as error:
        if turns.stored.journal.turn.status == "failed":  # so it is not about the decision
            raise
        # If another decision came first, the run learns in the end whether that was the same.
        if isinstance(error, ConfigError):
            raise as_invalid(error) from None


def _turns_of(turns: Turns) -> list[TurnRecord]:
    with turns.stored.reading() as journal:
        return list(journal.turns)


def _turns_up_to(turns: Turns, message: str) -> list[TurnRecord]:
    every = _turns_of(turns)
    return every[: [task_id(turn) for turn in every].index(message) + 1]


def _error(refusal: Refusal) -> core.BaseEvent:
    return core.RunErrorEvent(message=str(refusal), code=refusal.code)
