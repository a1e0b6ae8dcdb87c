"""Takes one call of a server's tool to its result, and puts its questions to a person."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from mcp_types import CallToolResult, ElicitResult

from legionpy._engine.bookmarks import Questioner
from legionpy._engine.current import this_call
from legionpy._mcp.flights import Questions
from legionpy._mcp.forms import Form, is_yes
from legionpy._mcp.link import IN_DOUBT, Forgotten, Link, ToolRequest

T = TypeVar("T")
OnLink = Callable[[Callable[[Link], Coroutine[Any, Any, Any]]], Awaitable[Any]]

_MOST_ROUNDS = 50
_MOST_STARTS = 3
_TRIES = 3  # for an answer that fits
_AGAIN = (
    "{label} no longer waits for your answer: it was restarted, or gave up. {name} can be called "
    "again with that answer, but whatever it has done already may then be done twice. Call it "
    "again? Answer yes or no."
)


class _Place(msgspec.Struct):
    """Where the call stands. It is stored with each question, so fields need defaults."""

    questions: Questions | None = None  # None where the call has to be made from its start
    starts: int = 0
    rounds: int = 0  # since the last start


class Dialogue:
    def __init__(
        self, on_link: OnLink, label: str, name: str, arguments: dict[str, Any], repeatable: bool
    ) -> None:
        self._on_link, self._label = on_link, label
        self._person = Questioner(this_call())
        self._request = ToolRequest(self._person.key, name, arguments, repeatable)
        self._place = msgspec.json.decode(self._person.bookmark or "{}", type=_Place)

    async def result(self) -> CallToolResult:
        place, request = self._place, self._request
        try:
            while place.rounds < _MOST_ROUNDS:
                outcome = await (self._answer(q) if (q := place.questions) else self._start())
                if isinstance(outcome, CallToolResult):
                    return outcome
                place.questions, place.rounds = outcome, place.rounds + 1
        except (Exception, asyncio.CancelledError):  # a pause is neither, and leaves it waiting
            if place.questions:
                self._on_link(lambda link: link.abandon(request))
            raise
        await self._on_link(lambda link: link.abandon(request))
        raise RuntimeError(f"{self._label} kept asking for more, and never finished. {IN_DOUBT}")

    async def _start(self) -> CallToolResult | Questions:
        place, request = self._place, self._request
        if place.starts:
            again = _AGAIN.format(label=self._label, name=request.name)
            may = place.starts < _MOST_STARTS and (
                request.repeatable or await self._ask(f"start {place.starts}", again, is_yes)
            )
            if not may:
                raise self._unfinished()
            await _in_thread(self._person.go_on)
        # From here the questions have the places that they had, and so their recorded answers.
        place.starts, place.rounds = place.starts + 1, 0
        outcome: CallToolResult | Questions = await self._on_link(lambda link: link.call(request))
        return outcome

    async def _answer(self, questions: Questions) -> CallToolResult | Questions | None:
        answers = {}
        for position, (key, params) in enumerate(questions.forms.items()):
            form = Form(params)
            question = f"{self._label} asks: {form.question()}"
            content = await self._ask(f"{self._place.rounds}.{position}", question, form.content)
            if content is None:
                answers[key] = ElicitResult(action="decline")
            else:
                sent = None if "url" in params else content
                answers[key] = ElicitResult(action="accept", content=sent)
        if not answers:
            await asyncio.sleep(0.25)  # it only wants to be asked again
        await _in_thread(self._person.go_on)
        try:
            outcome: CallToolResult | Questions = await self._on_link(
                lambda link: link.go_on(self._request, questions, answers)
            )
        except Forgotten:
            if any(answer.action != "accept" for answer in answers.values()):
                raise self._unfinished() from None
            return None
        return outcome

    async def _ask(self, place: str, question: str, read: Callable[[str], T]) -> T | None:
        """None if the person refuses, or nobody can be asked."""
        bookmark, asked = msgspec.json.encode(self._place).decode(), question
        for attempt in range(_TRIES):
            answer = await _in_thread(self._person.ask, f"{place}/{attempt}", asked, bookmark)
            if answer is None:
                break
            try:
                return read(answer)
            except ValueError as error:
                asked = f"That answer doesn't fit. {error}\n{question}"
        return None

    def _unfinished(self) -> ConnectionError:
        problem = f"stopped waiting for an answer to its question during {self._request.name}."
        return ConnectionError(f"{self._label} {problem} {IN_DOUBT}")


async def _in_thread(function: Callable[..., T], *args: object) -> T:
    """One of its own: a person may take long, and the event loop's pool is small."""
    pool = ThreadPoolExecutor(1, "legionpy-question")
    try:
        future = pool.submit(contextvars.copy_context().run, function, *args)
        return await asyncio.wrap_future(future)
    finally:
        pool.shutdown(wait=False)
