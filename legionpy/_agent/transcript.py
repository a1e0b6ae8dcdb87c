"""The messages that a model is sent, as a view of the journal."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal
from weakref import WeakKeyDictionary

from legionpy._journal.entries import Compacted, Said
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._models.protocol import Image, Message, Request, ToolRequest
from legionpy._prompts import earlier, notice
from legionpy._prompts.marking import clip_marked

CHARS_PER_TOKEN = 4
_IMAGE_CHARS = 4000  # about what providers charge for one


class Transcript:
    """It only grows from one request to the next, so a step costs no more for being late."""

    def __init__(self) -> None:
        self._clear(None, None)

    def _clear(self, compaction: Compacted | None, prefix: object) -> None:
        self.messages: list[Message] = []
        self.size = 0  # in characters
        self._compaction, self._prefix = compaction, prefix
        self._turn = compaction.turn if compaction else 0
        self._position: int | None = None  # of that turn's next step, once its task is in
        self._has_last_request = self.has_images = False

    def catch_up(
        self, turns: list[TurnRecord], compaction: Compacted | None, before: int | None = None
    ) -> None:
        prefix = _prefix_of(turns[-1])
        # Whether an image is sent again depends on how the turns after it went.
        is_doubtful = self.has_images and self._turn < len(turns) - 1
        if compaction is not self._compaction or prefix != self._prefix or is_doubtful:
            self._clear(compaction, prefix)
        new = list(self._news(turns, before))
        self.messages += new
        self.size += size_of(new)
        self.has_images |= any(message.images for message in new)

    def _news(self, turns: list[TurnRecord], before: int | None) -> Iterator[Message]:
        while True:
            turn = turns[self._turn]
            if self._position is None:
                yield from _opening(turns, self._turn, self._compaction)
                self._position, self._has_last_request = 0, False
            while True:
                is_due = turn.last_request and self._position == turn.steps_before_last_request
                if turn.last_request and is_due and not self._has_last_request:
                    self._has_last_request = True
                    yield Message("user", turn.last_request.text)
                if self._position == len(turn.steps):
                    break
                if (step := turn.steps[self._position]).number == before:
                    return
                yield from self._of_step(step, turn, is_latest=turn is turns[-1])
                self._position += 1
            if turn is turns[-1]:
                return
            self._turn, self._position = self._turn + 1, None

    def _of_step(self, step: StepRecord, turn: TurnRecord, *, is_latest: bool) -> Iterable[Message]:
        compaction = self._compaction
        if compaction and step.number < compaction.step:
            return ()
        cut = compaction.clip if compaction and step.number <= compaction.until else None
        # Providers sign reasoning against all that came before it, and refuse it once that changes.
        is_native = _prefix_of(turn) == self._prefix and step.compaction is compaction
        messages = step_messages(step, is_native, cut)
        if not is_latest and _may_have_failed_on_images(turn, step):
            return (replace(message, images=()) for message in messages)
        return messages


_transcripts = WeakKeyDictionary[Journal, Transcript]()


def transcript_of(journal: Journal) -> Transcript:
    """For the next request, when no step is open."""
    transcript = _transcripts.get(journal) or _transcripts.setdefault(journal, Transcript())
    transcript.catch_up(journal.turns, journal.compaction)
    return transcript


def messages_of(
    turns: list[TurnRecord], compaction: Compacted | None, before: int | None = None
) -> list[Message]:
    """With `before`, what the model saw when it wrote the step of that number."""
    transcript = Transcript()
    if turns:
        transcript.catch_up(turns, compaction, before)
    return transcript.messages


def _opening(
    turns: list[TurnRecord], number: int, compaction: Compacted | None
) -> Iterator[Message]:
    turn = turns[number]
    if turn.history and compaction is None:  # else the summary has what fits of it
        has_failed = len(turns) > 2 and all(map(_got_no_reply, turns[:2]))
        yield from _history_messages(turn.history, with_images=not has_failed)
    task = task_message(turn)
    # An image that the provider rejects would fail every later turn too. It gets two tries.
    is_rejected = task.images and all(map(_got_no_reply, turns[number : number + 2]))
    yield Message("user", task.text) if is_rejected and turn is not turns[-1] else task
    if compaction and number == compaction.turn:
        yield Message("user", compaction.summary)


def _history_messages(history: Sequence[Said], *, with_images: bool) -> Iterator[Message]:
    if history[0].role == "assistant":  # some APIs let only the user begin
        yield Message("user", earlier.BEGINNING)
    for said in history:
        role: Literal["assistant", "user"] = "assistant" if said.role == "assistant" else "user"
        yield Message(role, earlier.shown(said), said.images if with_images else ())


def task_message(turn: TurnRecord) -> Message:
    return Message("user", turn.started.prompt or turn.started.task, turn.started.images)


def _got_no_reply(turn: TurnRecord) -> bool:
    return not turn.steps and turn.status == "failed"


def _may_have_failed_on_images(turn: TurnRecord, step: StepRecord) -> bool:
    has_images = bool(step.observed and step.observed.images)
    return has_images and step is turn.steps[-1] and turn.status == "failed"


def _prefix_of(turn: TurnRecord) -> object:
    return turn.system, turn.started.tools, turn.started.without, turn.started.model


def step_messages(step: StepRecord, native: bool, cut: int | None = None) -> Iterator[Message]:
    assert step.replied
    reply, observed = step.replied.reply, step.observed

    def fit(text: str) -> str:
        return text if cut is None else clip_marked(text, cut)

    text = reply.text if step.replied.kept is None else step.replied.kept
    requests, code_calls = reply.tool_requests, step.replied.code_calls
    made = requests or tuple(_cut_call(call, cut) for call in code_calls)
    yield Message("assistant", fit(text), (), made, reply.native if native else None)
    if observed is None:
        return
    for index, (request, result) in enumerate(zip(requests, observed.results, strict=True)):
        call = step.calls.get(index)
        failed = not (call and call.finished and call.finished.failure is None)
        own = () if cut else tuple(image for at, image in observed.images if at == index)
        yield Message("tool", fit(result), own, request_id=request.id, is_error=failed)
    figures = step.finished.images if step.finished and observed.with_images else ()
    images = () if cut else (*(image for _, image in observed.images), *map(Image, figures))
    if code_calls:
        first, *others = code_calls
        yield Message(
            "tool", fit(observed.text), images, request_id=first.id, is_error=observed.failed
        )
        is_unrun = bool(reply.broken_call) or step.code is None
        told = notice("call_not_run" if is_unrun else "with_first_call")
        yield from (Message("tool", told, request_id=e.id, is_error=is_unrun) for e in others)
    elif observed.text:
        yield Message("user", fit(observed.text), images)


def _cut_call(call: ToolRequest, cut: int | None) -> ToolRequest:
    if cut is None or len(call.arguments) <= cut:
        return call
    arguments = json.dumps({"shortened": clip_marked(call.arguments, cut)}, ensure_ascii=False)
    return ToolRequest(call.id, call.name, arguments)


def size_of(messages: Iterable[Message]) -> int:
    """In characters."""
    size = 0
    for message in messages:
        size += len(message.text) + 16 + _IMAGE_CHARS * len(message.images)
        for request in message.tool_requests:
            size += len(request.name) + len(request.arguments) + 32
    return size


def fixed_size_of(request: Request) -> int:
    """The characters that no compaction can save."""
    schemas = (len(t.name) + len(t.description) + len(str(t.parameters)) for t in request.tools)
    return len(request.system) + sum(schemas)
