"""The whole chat at once, within what a client takes in one event."""

from collections.abc import Sequence

from ag_ui import core

from legionpy._agui.messages import FILES, View, task_id
from legionpy._journal.records import TurnRecord

# The TypeScript client refuses an event of 10 MB, and sends every message back with each run.
_DETAIL_CHARS, _MOST_CHARS = 2 * 2**20, 6 * 2**20
_ECHO_CHARS = 256 * 2**10
_OUR_ACTIVITY = {"@ag-ui/client": {"authoritativeActivityTypes": [FILES]}}


def snapshot(
    view: View,
    turns: Sequence[TurnRecord],
    theirs: Sequence[core.Message],
    *,
    last_replies: list[core.Message] | None = None,
    unsent: core.Message | None = None,
) -> core.MessagesSnapshotEvent:
    """`theirs` is the client's history, and `last_replies` stand in for the last turn's.

    The oldest turns lose their steps first, and then are left out.
    """
    small = {m.id: m for m in theirs if m.role == "user" and is_small(m)}
    parts: list[list[core.Message]] = []
    size = 0
    for turn in reversed(turns):
        task = view.task(turn)
        if turn.given and task.id in small and _has_same_parts(small[task.id], task):
            task = small[task.id]  # its previews need no request
        replies = last_replies if turn is turns[-1] else None
        replies = list(view.replies(turn)) if replies is None else replies
        # The steps of an unfinished turn are kept for longer, since its interrupts refer to them.
        room = (_DETAIL_CHARS if turn.ended else _MOST_CHARS) - size
        if (more := _size(part := [task, *replies])) > room:
            more = _size(part := [task, *_only_words(replies)])
        if (size := size + more) > _MOST_CHARS and parts:
            break
        parts.append(part)
    ours = [message for part in reversed(parts) for message in part]
    messages = [*_opening(turns, theirs, unsent), *ours, *filter(None, [unsent])]
    return core.MessagesSnapshotEvent(messages=messages, metadata=_OUR_ACTIVITY)


def is_small(message: core.Message) -> bool:
    """Enough to be sent back to its client."""
    return _size([message]) < _ECHO_CHARS


def _opening(
    turns: Sequence[TurnRecord], theirs: Sequence[core.Message], unsent: core.Message | None
) -> list[core.Message]:
    """What the client has before our first message, such as a greeting, is its own to keep."""
    first = task_id(turns[0]) if turns else unsent and unsent.id
    ids = [message.id for message in theirs]
    opening = list(theirs[: ids.index(first)]) if first in ids else []
    return opening if _size(opening) < _DETAIL_CHARS else []


def _has_same_parts(theirs: core.UserMessage, ours: core.UserMessage) -> bool:
    def outline(message: core.UserMessage) -> list[str]:
        parts = message.content if isinstance(message.content, list) else []
        return sorted(part.text if isinstance(part, core.TextPart) else "" for part in parts)

    return outline(theirs) == outline(ours)


def _only_words(messages: list[core.Message]) -> list[core.Message]:
    said = (m for m in messages if isinstance(m, core.AssistantMessage) and m.content)
    return [core.AssistantMessage(id=message.id, content=message.content) for message in said]


def _size(messages: Sequence[core.Message]) -> int:
    return sum(len(message.model_dump_json()) for message in messages)
