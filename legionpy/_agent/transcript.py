"""The messages that a model is sent, as a view of the journal."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from legionpy._journal.entries import Compacted, Said
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._models.protocol import Image, Message, Request, ToolRequest
from legionpy._prompts import earlier, notice
from legionpy._prompts.marking import clip_marked

CHARS_PER_TOKEN = 4
_IMAGE_CHARS = 4000  # about what providers charge for one


def messages_of(
    turns: list[TurnRecord], compaction: Compacted | None, before: int | None = None
) -> list[Message]:
    """With `before`, what the model saw when it wrote the step of that number."""
    messages: list[Message] = []
    if turns and turns[0].history and compaction is None:  # else the summary has what fits of it
        has_failed = len(turns) > 2 and all(map(_got_no_reply, turns[:2]))
        messages += _history_messages(turns[0].history, with_images=not has_failed)
    first_turn, first_step = (compaction.turn, compaction.step) if compaction else (0, 0)
    for number, turn in enumerate(turns[first_turn:], first_turn):
        task = task_message(turn)
        # An image that the provider rejects would fail every later turn too. It gets two tries.
        if task.images and all(map(_got_no_reply, turns[number : number + 2])):
            task = task if turn is turns[-1] else Message("user", task.text)
        messages.append(task)
        if compaction and turn is turns[first_turn]:
            messages.append(Message("user", compaction.summary))
        # Providers sign reasoning against all that came before it, and refuse it once that changes.
        same_start = _prefix_of(turn) == _prefix_of(turns[-1])
        for position, step in enumerate(turn.steps):
            if turn.last_request and position == turn.steps_before_last_request:
                messages.append(Message("user", turn.last_request.text))
            if step.number == before:
                return messages
            if step.number >= first_step:
                cut = compaction.clip if compaction and step.number <= compaction.until else None
                is_native = same_start and step.compaction is compaction
                if turn is not turns[-1] and _may_have_failed_on_images(turn, step):
                    messages += (replace(m, images=()) for m in step_messages(step, is_native, cut))
                elif is_native and step.observed:  # the usual case, and the same at every request
                    step.messages = step.messages or tuple(step_messages(step, native=True))
                    messages += step.messages
                else:
                    messages += step_messages(step, is_native, cut)
        if turn.last_request and len(turn.steps) == turn.steps_before_last_request:
            messages.append(Message("user", turn.last_request.text))
    return messages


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
