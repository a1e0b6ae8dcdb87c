"""Finds one thing in a journal: a step, a prompt, an image, or a text in full."""

import hashlib
from collections.abc import Iterable, Iterator

from legionpy._agent.transcript import messages_of
from legionpy._base.errors import NotFoundError
from legionpy._engine.results import Step
from legionpy._journal.entries import Hold
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._journal.views import arguments_of, pending_of
from legionpy._models.protocol import Message, image_type
from legionpy._ui import values


def find_step(journal: Journal, number: int) -> tuple[TurnRecord, StepRecord]:
    for turn in journal.turns:
        if turn.steps and turn.steps[0].number <= number <= turn.steps[-1].number:
            return turn, turn.steps[number - turn.steps[0].number]
    raise NotFoundError(f"This conversation has no step {number}.")


def prompt_of(journal: Journal, number: int) -> list[tuple[str, str, Message | None]]:
    """What the model was sent for this step, as (role, text, message)."""
    turn, step = find_step(journal, number)
    if step.replied is None:
        raise NotFoundError(f"No model wrote step {number}, so it has no prompt.")
    turns = journal.turns[: journal.turns.index(turn) + 1]
    messages = messages_of(turns, step.compaction, before=number)
    return [("system", turn.system, None), *((m.role, _message_text(m), m) for m in messages)]


def _message_text(message: Message) -> str:
    calls = (f"{request.name}({request.arguments})" for request in message.tool_requests)
    return "\n".join(filter(None, (message.text, *calls)))


def of_turn(turn: TurnRecord, part: str) -> Iterable[str]:
    match part:
        case "task":
            return [turn.started.task]
        case "answer" if turn.ended:
            return values.text(values.decoded(turn.ended.answer))
        case "reason" if turn.ended:
            return [turn.ended.reason]
    raise _no_part(part)


def of_step(record: StepRecord, part: str) -> Iterable[str]:
    if part not in ("reply", "reasoning", "code", "stdout", "text", "error", "observation"):
        raise _no_part(part)
    return [str(getattr(Step(record), part) or "")]


def of_call(call: CallRecord, part: str) -> Iterable[str]:
    match part, call.finished:
        case "arguments", _:
            return values.arguments(arguments_of(call.made))
        case "result", finished if finished:
            if failure := finished.failure:
                return [f"{failure.name}: {failure.message}"]
            return values.text(values.decoded(finished.value))
    raise _no_part(part)


def of_hold(hold: Hold, part: str) -> Iterable[str]:
    match part:
        case "question":
            return [hold.text]
        case "arguments":
            return values.arguments(pending_of(hold).arguments)
    raise _no_part(part)


def image_name(data: bytes) -> str:
    return f"{len(data)}-{hashlib.sha256(data).hexdigest()[:32]}"


def find_image(journal: Journal, name: str) -> tuple[bytes, str]:
    """With a type read from its bytes. The stored one might be SVG or HTML, which can run."""
    for data in _images(journal):
        is_named = name.startswith(f"{len(data)}-") and image_name(data) == name
        if is_named and (media_type := image_type(data)):
            return data, media_type
    raise NotFoundError("This conversation has no such PNG, JPEG, GIF or WebP image.")


def _images(journal: Journal) -> Iterator[bytes]:
    yield from (image.data for said in journal.said for image in said.images)
    for turn in journal.turns:
        yield from (image.data for image in turn.started.images)
        for step in turn.steps:
            yield from step.finished.images if step.finished else ()


def _no_part(part: str) -> NotFoundError:
    return NotFoundError(f"There is no text {part[:50]!r} here.")
