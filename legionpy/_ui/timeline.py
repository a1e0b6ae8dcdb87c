"""A stretch of a conversation, cut to what a page can show quickly."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from markupsafe import Markup, escape

from legionpy._base.files import File
from legionpy._base.text import one_line
from legionpy._engine.results import Step
from legionpy._journal import effects
from legionpy._journal.entries import CallMade
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.values import plain
from legionpy._journal.views import DecisionInfo, arguments_of, decision_of, decisions_of, files_of
from legionpy._ui import parts, tables, values
from legionpy._ui.answers import Answer
from legionpy._ui.highlight import highlighted
from legionpy._ui.markdown import LocalFile, markdown
from legionpy._ui.rendering import counted, file_link, link, picture_link, render
from legionpy._ui.shelf import LoadedJournal, Shelf
from legionpy._ui.values import Excerpt, excerpt, too_large
from legionpy_sandbox.wire.protocol import QUESTIONS

ROWS = 25  # a row is a task, a step, or a message of a given history
_MOST_ROWS = 100  # what a page that is left open grows to
_CALLS_AT_EACH_END = 5
_SHORT, _LONG = 1500, 8000  # characters
_LARGEST_ANSWER = 32_000_000  # bytes that are decoded without being asked for
_RESULT_ROWS = 10
_EFFECTS = 20  # of one kind that are listed; the others are counted


@dataclass
class ShownTurn:
    position: int
    record: TurnRecord
    task: Excerpt
    images: list[str]
    given: list[File]
    steps: list[Markup] = field(default_factory=list)
    shows_end: bool = False
    answer: Markup | None = None
    files: list[File] = field(default_factory=list)
    pictures: list[str] = field(default_factory=list)  # of those, unless the answer shows them
    reason: Excerpt | None = None


@dataclass
class Window:
    id: str
    said: list[dict[str, Any]]  # the messages that it was started with
    turns: list[ShownTurn]
    start: int
    end: int
    total: int


class Timeline:
    def __init__(self, shelf: Shelf, id: str, reading: LoadedJournal, *, is_unheld: bool) -> None:
        """`is_unheld` says that no process is running its unfinished turn."""
        self._shelf = shelf
        self._is_unheld = is_unheld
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
            if not call_key or turn.parent_call == call_key
            for step in (None, *turn.steps)
        ]
        before = 0 if call_key else len(self._reading.journal.said)
        total = before + len(rows)
        end = total if end is None else min(end, total)
        start = max(0, end - ROWS if start is None or start > end else max(start, end - _MOST_ROWS))
        turns: list[ShownTurn] = []
        for position, turn, step in rows[max(start - before, 0) : max(end - before, 0)]:
            if not turns or turns[-1].record is not turn:
                turns.append(self._turn(position, turn))
            if step:
                turns[-1].steps.append(self._drawn(turn, step))
            turns[-1].shows_end = step is (turn.steps[-1] if turn.steps else None)
        said = [self._said(position) for position in range(start, min(end, before))]
        return Window(self._id, said, turns, start, end, total)

    def call(self, turn: TurnRecord, step: StepRecord, call: CallRecord) -> dict[str, Any]:
        made, finished = call.made, call.finished
        whole = partial(self._whole, step=step.number, call=made.index)
        given = too_large(made.arguments or made.raw, whole(part="arguments"))
        given = given or excerpt(parts.of_call(call, "arguments"), _SHORT, whole(part="arguments"))
        result, table, preview = None, None, ""
        if finished and finished.failure:
            result = excerpt(parts.of_call(call, "result"), _SHORT, whole(part="result"))
        elif finished and not (result := too_large(finished.value, whole(part="result"))):
            value = values.decoded(finished.value)
            if rows := tables.table_of(value):
                download = link("table", id=self._id, step=step.number, call=made.index)
                table, preview = (
                    tables.drawn(rows, _RESULT_ROWS, download),
                    counted(rows.length, "row"),
                )
            else:
                result = excerpt(values.text(value), _SHORT, whole(part="result"))
        if result:
            preview = one_line(result.text.replace("[\n  ", "[", 1), 120)
        decisions = decisions_of(call)
        own = None if call.children else next(iter(decisions), None)
        return {
            "index": made.index,
            "name": one_line(made.name, 200),
            "brief": _brief(made, 100),
            "arguments": given,
            "result": result,
            "table": table,
            "preview": preview,
            "failed": bool(finished and finished.failure),
            "state": _state(turn, call, is_halted=self._is_halted(turn)),
            "decision": own.verdict if own and own.verdict != "answered" else None,
            "decisions": [_decided(each, made.name) for each in decisions[-ROWS:]],
            "seconds": finished.seconds if finished and call.started else None,
            "children": [(child, call.key) for child in call.children[:ROWS]],
        }

    def image(self, data: bytes) -> str:
        return link("image", id=self._id, name=parts.image_name(data))

    def _said(self, position: int) -> dict[str, Any]:
        said = self._reading.journal.said[position]
        text = excerpt([said.text], _LONG, self._whole(said=position))
        return {
            "position": position,
            "role": said.role,
            "call": one_line(said.call, 200),
            "text": text,
            "html": markdown(text.text) if said.role == "assistant" else None,
            "images": [self.image(image.data) for image in said.images],
        }

    def _turn(self, position: int, turn: TurnRecord) -> ShownTurn:
        def text(part: str) -> Excerpt:
            return excerpt(parts.of_turn(turn, part), _LONG, self._whole(turn=position, part=part))

        images = [self.image(image.data) for image in turn.started.images]
        given = list(map(self._reading.journal.contents.file, turn.given))
        shown = ShownTurn(position, turn, text("task"), images, given)
        if ended := turn.ended:
            shown.reason = text("reason")
            shown.files = list(files_of(turn.steps).values())
            if ended.answer:
                draw = partial(self._answer, position, turn, ended.answer)
                shown.answer = self._once(("answer", position), draw)
            pictures = filter(None, (picture_link(self._id, file) for file in shown.files[:ROWS]))
            shown.pictures = [each for each in pictures if escape(each) not in (shown.answer or "")]
        return shown

    def _answer(self, position: int, turn: TurnRecord, data: bytes) -> Markup:
        def find_file(name: str) -> LocalFile | None:
            if (version := self._reading.journal.files_after(turn).get(name)) is None:
                return None
            file = self._reading.journal.contents.file(version)
            return LocalFile(file_link(self._id, file), picture_link(self._id, file))

        def download(path: str) -> str:
            return link("table", id=self._id, turn=position, path=path)

        whole = self._whole(turn=position, part="answer")
        large = too_large(data, whole, _LARGEST_ANSWER)
        answer = Answer(large.text if large else values.decoded(data), find_file, download)
        return render("answer.html", answer=answer, whole=whole)

    def _drawn(self, turn: TurnRecord, step: StepRecord) -> Markup:
        has_children = any(call.children for call in step.calls.values())
        if step.is_open or (has_children and effects.was_stopped(step)):  # they may yet finish
            return self._draw(turn, step)
        return self._once(("step", step.number), partial(self._draw, turn, step))

    def _once(self, key: tuple[str, int], draw: Callable[[], Markup]) -> Markup:
        drawn = self._reading.drawn
        if key not in drawn:
            if len(drawn) > 2 * _MOST_ROWS:
                drawn.clear()
            drawn[key] = draw()
        return drawn[key]

    def _is_halted(self, turn: TurnRecord) -> bool:
        return bool(turn.ended) or self._is_unheld

    def _effects(self, turn: TurnRecord, step: StepRecord) -> list[dict[str, Any]] | None:
        """None unless the step was stopped."""
        if not effects.was_stopped(step, is_abandoned=self._is_halted(turn) and not turn.holds):
            return None
        return [
            {
                "kind": kind,
                "heading": effects.HEADINGS[kind],
                "calls": [
                    (one_line(each.made.name, 200), _brief(each.made, 200), each.is_delegated)
                    for each in found[:_EFFECTS]
                ],
                "others": Counter(each.made.name for each in found[_EFFECTS:]).most_common(),
            }
            for kind, found in effects.effects_of(step, self._shelf.turns).items()
        ]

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
        prose = excerpt([_prose(record)], _LONG, self._whole(step=step.number, part="reply"))
        return render(
            "step.html",
            id=self._id,
            step=step,
            record=record,
            text=text,
            prose=prose,
            prose_html=markdown(prose.text),
            effects=self._effects(turn, record),
            no_effects=effects.NO_EFFECTS,
            dropped=effects.DROPPED,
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


def decisions_in(journal: Journal, created: float) -> list[dict[str, Any]]:
    """The latest, first. One for the rest of a step is given once, by the call that was shown."""
    found = [
        (decided, hold)
        for turn in journal.turns
        for step in (turn.steps if turn.decisions else ())
        for call in step.calls.values()
        for hold, decided in call.decisions
        if hold and not (journal.sources and decided.time < created)  # it is the original's
    ]
    found.sort(key=lambda each: -each[0].time)
    return [
        _decided(decision_of(decided, hold), hold.name)
        | {"name": hold.name, "brief": _each_briefly(plain(decided.arguments or hold.arguments))}
        for decided, hold in found[:_MOST_ROWS]
    ]


def _brief(made: CallMade, chars: int) -> str:
    return "…" if too_large(made.arguments or made.raw, "") else _listed(arguments_of(made), chars)


def _each_briefly(arguments: dict[str, Any]) -> str:
    return ", ".join(_listed({name: arguments[name]}, 300) for name in islice(arguments, ROWS))


def _listed(arguments: dict[str, Any], chars: int) -> str:
    return excerpt(values.arguments(arguments, ", "), chars, "").text


def _decided(decision: DecisionInfo, name: str) -> dict[str, Any]:
    verdict = decision.verdict if decision.name == name else f"{decision.name}: {decision.verdict}"
    return {
        "id": decision.id,
        "verdict": decision.verdict,
        "what": one_line(verdict, 200) + " with the rest of its step" * decision.rest,
        "rest": decision.rest,
        "by": one_line(decision.by, 200),
        "time": decision.time,
        # An answer is shown as the call's result, unless the tool kept it secret.
        "reason": one_line(decision.text, 500) if decision.verdict == "denied" else "",
        "proposed": None if decision.proposed is None else _each_briefly(_replaced(decision)),
    }


def _replaced(edit: DecisionInfo) -> dict[str, Any]:
    def text(arguments: Mapping[str, Any], name: str) -> str:
        return "".join(values.literal(arguments.get(name)))

    before, after = edit.proposed or {}, edit.arguments or {}
    return {name: before[name] for name in before if text(before, name) != text(after, name)}


def _state(turn: TurnRecord, call: CallRecord, *, is_halted: bool) -> str:
    if call.finished:
        return call.finished.how
    if not turn.ended and any(hold.id not in turn.decisions for hold in call.holds):
        return "waiting"
    if is_halted:
        return "interrupted" if call.started else "not run"
    return "running"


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
