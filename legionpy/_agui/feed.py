"""The events that bring one client level with a turn. It remembers only what has been sent."""

from collections.abc import Collection, Iterator

from ag_ui import core

from legionpy._agui.background import Draft
from legionpy._agui.messages import View, step_id
from legionpy._agui.prose import sure_prose
from legionpy._base.text import storable
from legionpy._journal.records import TurnRecord

Events = Iterator[core.BaseEvent]


class Feed:
    def __init__(self, view: View, kept_thoughts: Collection[str]) -> None:
        """A client may keep its reasoning through a snapshot, and would add to what it has."""
        self._view = view
        self._sent: set[str] = set(kept_thoughts)  # messages and calls that are complete
        self._open: tuple[str, bool, str] | None = None  # a text: id, whether reasoning, so far
        self._step: int | None = None  # the number of the one that has started
        self._steps_done = 0

    def news(self, turn: TurnRecord, draft: Draft | None, next_step: int) -> Events:
        has_ended = turn.ended is not None  # before its steps are read, as it may be running
        for step in turn.steps[self._steps_done :]:
            is_open = step.is_open
            yield from self._enter(step.number)
            for message in self._view.step(turn, step, self._sent):
                yield from self._message(message)
            if is_open:
                return
            yield from self.close()
            self._steps_done += 1
        if has_ended:
            yield from self.close()
            for message in self._view.ending(turn):
                yield from self._message(message)
        elif draft and draft.step == next_step and not self._has_passed(turn, draft):
            yield from self._draft(step_id(turn, draft.step), draft)

    def skip(self, turn: TurnRecord) -> list[core.Message]:
        """Takes the turn so far as sent, and gives its messages for a snapshot."""
        self._steps_done = sum(not step.is_open for step in turn.steps)
        messages = list(self._view.replies(turn))
        for message in messages:
            self._sent.add(message.id)
            if isinstance(message, core.AssistantMessage):
                self._sent.update(call.id for call in message.tool_calls or ())
        return messages

    def close(self) -> Events:
        yield from self._close_text()
        if self._step is not None:
            yield core.StepFinishedEvent(step_name=f"step {self._step}")
            self._step = None

    def _has_passed(self, turn: TurnRecord, draft: Draft) -> bool:
        return any(step.number >= draft.step for step in turn.steps[-1:])

    def _enter(self, number: int) -> Events:
        if self._step != number:
            yield from self.close()
            self._step = number
            yield core.StepStartedEvent(step_name=f"step {number}")

    def _draft(self, id: str, draft: Draft) -> Events:
        yield from self._enter(draft.step)
        text = sure_prose(storable("".join(draft.text))) if self._view.streams else ""
        if self._view.show_steps:
            yield from self._text(f"{id}-thought", storable("".join(draft.reasoning)), True)
        yield from self._text(id, text, False)

    def _message(self, message: core.Message) -> Events:
        id = message.id
        match message:
            case core.ReasoningMessage():
                yield from self._text(id, message.content, True)
            case core.AssistantMessage():
                yield from self._text(id, message.content or "", False)
                yield from self._close_text()
                for call in message.tool_calls or ():
                    yield from self._call(call, id)
            case core.ToolMessage() if id not in self._sent:
                self._sent.add(id)
                yield core.ToolCallResultEvent(
                    message_id=id,
                    tool_call_id=message.tool_call_id,
                    content=message.content,
                    role="tool",
                )
            case core.ActivityMessage() if id not in self._sent:
                self._sent.add(id)
                yield core.ActivitySnapshotEvent(
                    message_id=id, activity_type=message.activity_type, content=message.content
                )

    def _call(self, call: core.ToolCall, parent: str) -> Events:
        self._sent.add(id := call.id)
        name = call.function.name
        yield core.ToolCallStartEvent(
            tool_call_id=id, tool_call_name=name, parent_message_id=parent
        )
        yield core.ToolCallArgsEvent(tool_call_id=id, delta=call.function.arguments)
        yield core.ToolCallEndEvent(tool_call_id=id)

    def _text(self, id: str, text: str, is_thought: bool) -> Events:
        """Text that doesn't continue what was sent is left to the snapshot that ends the run."""
        if not text or id in self._sent:
            return
        if self._open is None or self._open[0] != id:
            yield from self._close_text()
            self._open = id, is_thought, ""
            if is_thought:
                yield core.ReasoningStartEvent(message_id=id)
                yield core.ReasoningMessageStartEvent(message_id=id)
            else:
                yield core.TextMessageStartEvent(message_id=id, role="assistant")
        so_far = self._open[2]
        if len(text) > len(so_far) and text.startswith(so_far):
            self._open = id, is_thought, text
            kind = core.ReasoningMessageContentEvent if is_thought else core.TextMessageContentEvent
            yield kind(message_id=id, delta=text[len(so_far) :])

    def _close_text(self) -> Events:
        if self._open is None:
            return
        (id, is_thought, _), self._open = self._open, None
        self._sent.add(id)
        if is_thought:
            yield core.ReasoningMessageEndEvent(message_id=id)
            yield core.ReasoningEndEvent(message_id=id)
        else:
            yield core.TextMessageEndEvent(message_id=id)
