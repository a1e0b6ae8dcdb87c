"""Shortens the model's view of a long conversation. It asks no model, so it can't fail or lie."""

from legionpy._agent.transcript import messages_of, size_of, step_messages, task_message
from legionpy._base.text import clip, one_line
from legionpy._journal.entries import Compacted
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._prompts import notice
from legionpy._prompts.files import describe_folder
from legionpy._prompts.observation import describe_calls, describe_variables

_TASKS_RECALLED = 5
_SHORTEST_CUT = 200


def compact(journal: Journal, room: int) -> bool:
    """Keeps the task, and the latest steps that fit in `room` more characters. False if none go."""
    turns, earlier = journal.turns, journal.compaction
    turn, step, cut = _first_kept(turns, earlier, room * 3 // 4)
    summary = clip(_summary(journal, turn, step), max(room // 4, 1000))
    compaction = Compacted(turn, step, summary, cut, journal.steps)
    if size_of(messages_of(turns, compaction)) >= size_of(messages_of(turns, earlier)):
        return False
    journal.stage(compaction)
    return True


def _first_kept(
    turns: list[TurnRecord], earlier: Compacted | None, room: int
) -> tuple[int, int, int | None]:
    """The position of a turn, the number of a step, and the length to cut messages to."""
    last = len(turns) - 1
    kept = last, 1 + max((turn.steps[-1].number for turn in turns if turn.steps), default=0)
    for position in range(last, (earlier.turn if earlier else 0) - 1, -1):
        turn = turns[position]
        if position != last:
            room -= size_of([task_message(turn)])
        for step in reversed(turn.steps):
            if earlier and step.number < earlier.step:
                return *kept, None
            messages = list(step_messages(step, native=False))
            if size_of(messages) > room:
                if position == last and step is turn.steps[-1]:  # the model must see its result
                    return last, step.number, max(room // len(messages), _SHORTEST_CUT)
                return *kept, None
            room -= size_of(messages)
            kept = position, step.number
    return *kept, None


def _summary(journal: Journal, first_turn: int, first_step: int) -> str:
    turns = journal.turns
    parts = [notice("compacted")]
    if tasks := [_recall(turn) for turn in turns[:first_turn][-_TASKS_RECALLED:]]:
        parts.append(notice("earlier_tasks", tasks="\n".join(tasks)))
    dropped = [step for step in turns[first_turn].steps if step.number < first_step]
    if calls := [call for step in dropped for call in step.calls.values() if call.had_effect]:
        parts.append(notice("earlier_calls", calls=describe_calls(calls)))
    if journal.history and journal.history.variables:
        parts.append(describe_variables(journal.history.variables))
    if journal.files:
        parts.append(describe_folder(journal.files.values()))
    return "\n".join(parts)


def _recall(turn: TurnRecord) -> str:
    answer = _answer_text(turn.steps[-1]) if turn.status == "done" and turn.steps else "none"
    return f"- {one_line(turn.started.task, 200)} (answer: {one_line(answer, 200)})"


def _answer_text(step: StepRecord) -> str:
    if step.finished:
        return step.finished.text or "None"
    return (step.replied.kept or step.replied.reply.text) if step.replied else ""
