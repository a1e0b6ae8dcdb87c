"""Shortens the model's view of a long conversation. It asks no model, so it can't fail or lie.

The room goes first to the latest step, then to the user's own words, and last to older steps.
"""

from legionpy._agent.transcript import messages_of, size_of, step_messages, task_message
from legionpy._base.text import clip, one_line
from legionpy._journal.entries import Compacted, Said
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._prompts import notice
from legionpy._prompts.earlier import LATEST, shown, speaker_of
from legionpy._prompts.files import describe_folder
from legionpy._prompts.history import words_of_user
from legionpy._prompts.marking import as_data, clip_marked, fair_share
from legionpy._prompts.observation import describe_calls, describe_replies, describe_variables

_ANSWERS_RECALLED = 5
_SHORTEST_CUT = 200
_LEAST_ROOM = 1000  # for each part of the summary
_HEADING_CHARS = 20


def compact(journal: Journal, room: int) -> bool:
    """Keeps the task, and what fits in about `room` more characters. False if nothing goes."""
    turns, earlier = journal.turns, journal.compaction
    for_steps = room * 3 // 4
    last_step = journal.turn.steps[-1:]
    latest = min(sum(size_of(step_messages(each, native=False)) for each in last_step), for_steps)
    for_words = max(room - latest, _LEAST_ROOM)
    words = sum(len(text) + _HEADING_CHARS for _, text in _said_by_user(turns, len(turns) - 1))
    for_steps = max(latest, min(for_steps, room - words))
    turn, step, cut = _first_kept(turns, earlier, for_steps)
    dropped = [each for each in turns[turn].steps if each.number < step]
    replies = [text for each in dropped for text in describe_replies(turns[turn], each)]
    # Before a first turn there are no steps to keep, so its history has their room.
    for_history = max(room // 3, _LEAST_ROOM) if turn == 0 and turns[0].history else 0
    parts = (
        notice("compacted" if journal.turn.started.mode == "tools" else "compacted_by_code"),
        _users_words(_said_by_user(turns, turn), max(for_words - for_history, _LEAST_ROOM)),
        _latest_of(turns[0].history, for_history),
        clip("\n".join(replies), max(room // 4, _LEAST_ROOM)),
        _facts(journal, turn, dropped, max(room // 4, _LEAST_ROOM)),
        notice("back_to_task"),
    )
    compaction = Compacted(turn, step, "\n".join(filter(None, parts)), cut, journal.steps)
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


def _said_by_user(turns: list[TurnRecord], count: int) -> list[tuple[int, str]]:
    """In the history and the first `count` turns, each after the number of its turn."""
    given = [(0, said.text) for said in turns[0].history if said.role == "user" and said.text]
    return [*given, *enumerate(map(words_of_user, turns[:count]), 1)]


def _latest_of(history: tuple[Said, ...], room: int) -> str:
    lines: list[str] = []
    for said in reversed(history):
        if room < _SHORTEST_CUT:
            break
        lines.append(f"[{speaker_of(said)}] {clip_marked(shown(said), room * 2 // 3)}")
        room -= len(lines[-1]) + 1
    return "\n".join([LATEST, *reversed(lines)]) if lines else ""


def _users_words(messages: list[tuple[int, str]], room: int) -> str:
    """Short messages stay whole, and long ones keep their ends. Of too many, the middle ones go."""
    said = {number: text for number, (_, text) in enumerate(messages, 1)}
    turn_of = {number: turn for number, (turn, _) in enumerate(messages, 1)}
    # From both ends inwards: standing rules tend to come first, and the latest bear on the task.
    order = sorted(said, key=lambda number: min(number - 1, len(said) - number))
    kept, spare = [], room
    for number in order:
        spare -= min(len(said[number]), _SHORTEST_CUT) + _HEADING_CHARS
        if spare < 0:
            break
        kept.append(number)
    lengths = [len(said[number]) for number in kept]
    most = max(fair_share(lengths, room - _HEADING_CHARS * len(kept)), _SHORTEST_CUT)
    lines = {number: f"[turn={turn_of[number]}] {clip(said[number], most)}" for number in kept}
    if gone := sorted(order[len(kept) :]):
        first, last = turn_of[gone[0]], turn_of[gone[-1]]
        lines[gone[0]] = notice("turns_left_out", first=first, last=last)
    words = "\n".join(lines[number] for number in sorted(lines))
    return words and notice("earlier_words", words=words)


def _facts(journal: Journal, first_turn: int, dropped: list[StepRecord], room: int) -> str:
    turns, parts = journal.turns, []
    answered = [(n, t) for n, t in enumerate(turns[:first_turn], 1) if t.status == "done"]
    if answers := [
        f"[turn={number}] {one_line(_answer_text(turn.steps[-1]), 200)}"
        for number, turn in answered[-_ANSWERS_RECALLED:]
        if turn.steps
    ]:
        parts.append(notice("earlier_answers", answers="\n".join(answers)))
    if calls := [call for step in dropped for call in step.calls.values() if call.had_effect]:
        parts.append(notice("earlier_calls", calls=describe_calls(calls)))
    if journal.history and journal.history.variables:
        parts.append(describe_variables(journal.history.variables))
    if journal.files:
        parts.append(describe_folder(journal.files.values()))
    most = max(fair_share([*map(len, parts)], room), _SHORTEST_CUT)
    return as_data("\n".join(clip(part, most) for part in parts)) if parts else ""


def _answer_text(step: StepRecord) -> str:
    if step.finished:
        return step.finished.text or "None"
    return (step.replied.kept or step.replied.reply.text) if step.replied else ""
