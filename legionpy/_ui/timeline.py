"""A stretch of a conversation, cut to what a page can show quickly."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from markupsafe import Markup

from legionpy._base.text import one_line
from legionpy._engine.results import Step
from legionpy._journal.entries import Hold
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.views import DecisionInfo, arguments_of, decisions_of
from legionpy._ui import parts, values
from legionpy._ui.highlight import highlighted
from legionpy._ui.rendering import link, render
from legionpy._ui.shelf import LoadedJournal
from legionpy._ui.values import Excerpt, excerpt, too_large
from legionpy_sandbox.wire.protocol import QUESTIONS

ROWS = 25  # a row is a task or a step
_MOST_ROWS = 100  # what a page that is left open grows to
_CALLS_AT_EACH_END = 5
_SHORT, _LONG = 1500, 8000  # characters
_FOR_APPROVAL = 100_000


@dataclass
class ShownTurn:
    position: int
    record: TurnRecord
    task: Excerpt
    images: list[str]
    steps: list[Markup] = field(default_factory=list)
    shows_end: bool = False
    answer: Excerpt | None = None
    reason: Excerpt | None = None


@dataclass
class Window:
    turns: list[ShownTurn]
    start: int
    end: int
    total: int


class Timeline:
    def __init__(self, id: str, reading: LoadedJournal) -> None:
        self._id = id
        self._reading = reading
        self._whole = partial(link, "text", id=id)

    def window(self, start: int | None, end: int | None, call_key: str = "") -> Window:
        """The rows before `end`. Without one, the latest, back to `start` if that is near.

        With `call_key`, only the turns that this call of the parent began.
        """
        rows = [
            (position, turn, step)
            for position, turn in enumerate(self._reading.journal.turns)
            if not call_key or (turn.started.key or "").startswith(f"{call_key}/")
            for step in (None, *turn.steps)
        ]
        end = len(rows) if end is None else min(end, len(rows))
        start = max(0, end - ROWS if start is None or start > end else max(start, end - _MOST_ROWS))
        turns: list[ShownTurn] = []
        for position, turn, step in rows[start:end]:
            if not turns or turns[-1].record is not turn:
                turns.append(self._turn(position, turn))
            if step:
                turns[-1].steps.append(self._drawn(turn, step))
            turns[-1].shows_end = step is (turn.steps[-1] if turn.steps else None)
        return Window(turns, start, end, len(rows))

    def pending(self) -> list[dict[str, Any]]:
        turns = self._reading.journal.turns
        return [self._hold(hold) for hold in (turns[-1].holds[:ROWS] if turns else ())]

    def call(self, turn: TurnRecord, step: StepRecord, call: CallRecord) -> dict[str, Any]:
        made, finished = call.made, call.finished
        whole = partial(self._whole, step=step.number, call=made.index)
        given = too_large(made.arguments or made.raw, whole(part="arguments"))
        if given is None:
            by_name = arguments_of(made)
            given = excerpt(values.arguments(by_name), _SHORT, whole(part="arguments"))
            brief = excerpt(values.arguments(by_name, ", "), 100, "").text
        else:
            brief = "…"
        result = None
        if finished:
            result = too_large(finished.value, whole(part="result"))
            result = result or excerpt(parts.of_call(call, "result"), _SHORT, whole(part="result"))
        decisions = decisions_of(call)
        own = None if call.children else next(iter(decisions), None)
        return {
            "index": made.index,
            "name": one_line(made.name, 200),
            "brief": brief,
            "arguments": given,
            "result": result,
            "preview": one_line(result.text.replace("[\n  ", "[", 1), 120) if result else "",
            "failed": bool(finished and finished.failure),
            "state": _state(turn, call),
            "decision": own.verdict if own and own.verdict != "answered" else None,
            "decisions": [_decided(each, made.name) for each in decisions[-ROWS:]],
            "seconds": finished.seconds if finished and call.started else None,
            "children": [(child, call.key) for child in call.children[:ROWS]],
        }

    def image(self, data: bytes) -> str:
        return link("image", id=self._id, name=parts.image_name(data))

    def _turn(self, position: int, turn: TurnRecord) -> ShownTurn:
        def text(part: str) -> Excerpt:
            return excerpt(parts.of_turn(turn, part), _LONG, self._whole(turn=position, part=part))

        images = [self.image(image.data) for image in turn.started.images]
        shown = ShownTurn(position, turn, text("task"), images)
        if ended := turn.ended:
            shown.reason = text("reason")
            if ended.answer:
                large = too_large(ended.answer, self._whole(turn=position, part="answer"))
                shown.answer = large or text("answer")
        return shown

    def _hold(self, hold: Hold) -> dict[str, Any]:
        def text(part: str) -> Excerpt:
            whole = self._whole(pending=hold.id, part=part)
            return excerpt(parts.of_hold(hold, part), _FOR_APPROVAL, whole)

        return {"hold": hold, "question": text("question"), "arguments": text("arguments")}

    def _drawn(self, turn: TurnRecord, step: StepRecord) -> Markup:
        drawn = self._reading.drawn
        if step.is_open:
            return self._draw(turn, step)
        if step.number not in drawn:
            if len(drawn) > 2 * _MOST_ROWS:
                drawn.clear()
            drawn[step.number] = self._draw(turn, step)
        return drawn[step.number]

    def _draw(self, turn: TurnRecord, record: StepRecord) -> Markup:
        def text(part: str, limit: int = 2 * _SHORT) -> Excerpt:
            whole = self._whole(step=record.number, part=part)
            return excerpt(parts.of_step(record, part), limit, whole)

        step, calls, code = Step(record), calls_of(record), text("code", _LONG)
        hidden = calls[_CALLS_AT_EACH_END:-_CALLS_AT_EACH_END]
        if hidden:
            calls = calls[:_CALLS_AT_EACH_END] + calls[-_CALLS_AT_EACH_END:]
        # With nothing run, only this says why the model was asked again.
        only_told = record.observed and not (record.snippet or calls or step.error)
        return render(
            "step.html",
            id=self._id,
            step=step,
            record=record,
            text=text,
            prose=excerpt([_prose(record)], _LONG, self._whole(step=step.number, part="reply")),
            code=code,
            lines=highlighted(code.text) if code.text else [],
            calls=[self.call(turn, record, call) for call in calls],
            hidden=len(hidden),
            hidden_after=_CALLS_AT_EACH_END,
            hidden_failures=sum(bool(c.finished and c.finished.failure) for c in hidden),
            told=text("observation") if only_told else None,
            figures=[self.image(image.data) for image in step.images],
        )


def calls_of(step: StepRecord) -> list[CallRecord]:
    return [call for _, call in sorted(step.calls.items()) if call.made.name not in QUESTIONS]


def _decided(decision: DecisionInfo, name: str) -> dict[str, Any]:
    verdict = decision.verdict if decision.name == name else f"{decision.name}: {decision.verdict}"
    proposed = decision.proposed and excerpt(values.arguments(decision.proposed, ", "), 300, "")
    return {
        "id": decision.id,
        "what": one_line(verdict, 200) + " with the rest of its step" * decision.rest,
        "by": one_line(decision.by, 200),
        "time": decision.time,
        "is_edited": decision.proposed is not None,
        "proposed": proposed.text if proposed else "",
    }


def _state(turn: TurnRecord, call: CallRecord) -> str:
    if call.finished:
        return call.finished.how
    if turn.ended:
        return "interrupted"
    return "waiting" if any(hold.id not in turn.decisions for hold in call.holds) else "running"


def _prose(step: StepRecord) -> str:
    """What the model said besides its code. A reply that is the answer is shown as that."""
    if not (replied := step.replied):
        return ""
    said = replied.reply.text if replied.kept is None else replied.kept
    if step.code is not None:
        before = said.partition(step.code.strip() or "```")[0]
        return before.partition("```")[0].strip()
    is_answer = step.observed and not (step.observed.text or replied.reply.tool_requests)
    return "" if is_answer else said.strip()
