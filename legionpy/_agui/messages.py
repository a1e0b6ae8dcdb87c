"""A journal as the messages of a chat. Their ids are the same in every process, for good."""

import json
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from ag_ui import core

from legionpy._agent.replies.markdown import read_reply
from legionpy._agent.turns import Turns
from legionpy._agui.answers import Answers
from legionpy._agui.files import Links, figures_of, outputs_of
from legionpy._agui.prose import remark_in
from legionpy._agui.tasks import words_of
from legionpy._agui.values import as_text, literal, shown_arguments
from legionpy._base.files import size_text
from legionpy._base.text import clip, storable
from legionpy._engine.results import Step
from legionpy._journal.large import size_of
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.values import plain
from legionpy._journal.views import arguments_of, files_of
from legionpy_sandbox.wire.protocol import QUESTIONS

CODE_TOOL, FILES = "python", "legionpy.files"
_MOST_CALLS = 100  # of a step, besides those that wait for a person
_MOST_FILES = 100
_VALUE_CHARS = 4000
_VALUE_BYTES = 2**20  # a larger result isn't even read


def task_id(turn: TurnRecord) -> str:
    return turn.started.key or f"{turn.started.id}-task"


def step_id(turn: TurnRecord, number: int) -> str:
    return f"{turn.started.id}-{number}"


def call_id(turn: TurnRecord, call: CallRecord) -> str:
    return f"{step_id(turn, call.step_number)}-call-{call.made.index}"


@dataclass(frozen=True, slots=True)
class View:
    turns: Turns
    links: Links
    answers: Answers
    show_steps: bool
    takes_prose: bool
    streams: bool  # False where a reply in prose may yet be refused as an answer

    def task(self, turn: TurnRecord) -> core.UserMessage:
        text, contents = words_of(turn), self.turns.stored.journal.contents
        parts: list[core.ContentPart] = [core.TextPart(text=text)]
        for version in turn.given:
            file = contents.file(version)
            source = core.UrlSource(value=self.links.url(file), mime_type=file.media_type)
            kind = core.ImagePart if file.media_type.startswith("image/") else core.DocumentPart
            parts.append(kind(source=source, metadata={"filename": file.name}))
        return core.UserMessage(id=task_id(turn), content=parts if turn.given else text)

    def replies(self, turn: TurnRecord) -> Iterator[core.Message]:
        for step in list(turn.steps):
            yield from self.step(turn, step)
        yield from self.ending(turn)

    def step(
        self, turn: TurnRecord, step: StepRecord, sent: Container[str] = ()
    ) -> Iterator[core.Message]:
        """Without the calls and results that have been `sent`, so that each is decoded once."""
        if step.replied is None:
            return
        id, reasoning = step_id(turn, step.number), step.replied.reply.reasoning
        if reasoning and self.show_steps:
            yield core.ReasoningMessage(id=f"{id}-thought", content=reasoning)
        calls, results = self._work(turn, step, sent) if self.show_steps else ([], [])
        if (text := self._text(step)) or calls:
            yield core.AssistantMessage(id=id, content=text or None, tool_calls=calls or None)
        yield from results
        if not step.is_open and (files := outputs_of(step)[:_MOST_FILES]):
            content = {"files": [self.links.describe(file) for file in files]}
            yield core.ActivityMessage(id=f"{id}-files", activity_type=FILES, content=content)

    def ending(self, turn: TurnRecord) -> Iterator[core.Message]:
        """An answer that was no prose, and links to what the turn has made."""
        if (ended := turn.ended) is None or ended.status == "failed":
            return
        id = turn.started.id
        is_said = ended.is_text and self.takes_prose
        if not is_said and (text := self.answers.text(self.turns, turn)):
            yield core.AssistantMessage(id=f"{id}-answer", content=text)
        files = [figure for step in turn.steps for figure in figures_of(step)]
        lines = [
            f"{'!' * (file.media_type in ('image/png', 'image/jpeg'))}"
            f"[{literal(file.name)}]({self.links.url(file)})"
            for file in [*files, *files_of(turn.steps).values()][:_MOST_FILES]
        ]
        if lines:
            yield core.AssistantMessage(id=f"{id}-links", content="\n\n".join(lines))

    def _text(self, step: StepRecord) -> str:
        assert step.replied
        reply = step.replied.reply
        if step.code is not None or reply.tool_requests:
            return remark_in(read_reply(reply.text).text) if self.streams or self.show_steps else ""
        is_answer = step.observed is not None and not step.observed.failed
        return read_reply(reply.text).text if is_answer and self.takes_prose else ""

    def _work(
        self, turn: TurnRecord, step: StepRecord, sent: Container[str]
    ) -> tuple[list[core.ToolCall], list[core.ToolMessage]]:
        calls, results = [], []
        code_id = f"{step_id(turn, step.number)}-code"
        if step.code is not None and code_id not in sent:
            calls.append(_call(code_id, CODE_TOOL, {"code": step.code}))
        for record in _shown_calls(step):
            if (id := call_id(turn, record)) not in sent:
                calls.append(_call(id, record.made.name, _arguments(record)))
            if record.finished and f"{id}-result" not in sent:
                results.append(_call_result(id, record))
        if step.code is not None and not step.is_open:
            results.append(_code_result(code_id, Step(step)))
        return calls, results


def _shown_calls(step: StepRecord) -> list[CallRecord]:
    calls = [call for call in list(step.calls.values()) if call.made.name not in QUESTIONS]
    return calls[:_MOST_CALLS] + [call for call in calls[_MOST_CALLS:] if call.was_held]


def _arguments(record: CallRecord) -> dict[str, Any]:
    arguments = arguments_of(record.made, record.contents)
    if record.was_held:
        return shown_arguments(arguments)
    return shown_arguments(arguments, _VALUE_CHARS)


def _call(id: str, name: str, arguments: dict[str, Any]) -> core.ToolCall:
    text = json.dumps(arguments, ensure_ascii=False)
    return core.ToolCall(id=id, function=core.FunctionCall(name=storable(name), arguments=text))


def _call_result(id: str, record: CallRecord) -> core.ToolMessage:
    finished = record.finished
    assert finished
    if failure := finished.failure:
        return _result(id, "", f"{failure.name}: {failure.message}")
    if (size := size_of(finished, "value")) > _VALUE_BYTES:
        return _result(id, f"(A result of {size_text(size)}.)")
    return _result(id, as_text(plain(finished.value)))


def _code_result(id: str, step: Step) -> core.ToolMessage:
    value = "" if step.finished else step.text or ""  # an answer has a message of its own
    error = f"{step.error.type}: {step.error.message}" if step.error else None
    return _result(id, step.stdout + value, error)


def _result(id: str, output: str, error: str | None = None) -> core.ToolMessage:
    """The content has the error too, since the event for a result has no field for one."""
    error = error and storable(clip(error, _VALUE_CHARS))
    content = "\n".join(filter(None, (storable(clip(output, _VALUE_CHARS)).rstrip("\n"), error)))
    return core.ToolMessage(id=f"{id}-result", tool_call_id=id, content=content, error=error)
