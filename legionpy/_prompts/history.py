"""What `help.history()` gives a snippet: the whole conversation, however much was compacted."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from legionpy._base.text import one_line
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._prompts import notice
from legionpy._prompts.earlier import speaker_of, text_of
from legionpy._prompts.observation import describe_output, describe_replies

_MOST_MATCHES = 20
_MOST_EXCERPTS = 3
_MOST_WORDS = 20
_AROUND = 150  # characters on each side of a match
_MOST_LISTED = 100


class _Passage(NamedTuple):
    place: str
    text: str
    is_the_users: bool = False


def words_of_user(turn: TurnRecord) -> str:
    """The task, and what a person wrote in answering or denying its calls."""
    replies = [text for step in turn.steps for text in describe_replies(turn, step)]
    return "\n".join([turn.started.task, *replies])


def look_back(turns: Sequence[TurnRecord], words: str, turn: int | None, step: int | None) -> str:
    if turns[0].started.mode == "repl":
        return "The conversation is in your own loop, so the sandbox doesn't have it."
    if sum([bool(words.strip()), turn is not None, step is not None]) > 1:
        return notice("history_usage")
    if turn == 0 and turns[0].history:
        return "\n".join(f"[{speaker_of(said)}]\n{text_of(said)}" for said in turns[0].history)
    if turn is not None:
        if not 1 <= turn <= len(turns):
            return f"There is no such turn. They go from 1 to {len(turns)}."
        return words_of_user(turns[turn - 1])
    if step is not None:
        found = [each for turn_ in turns for each in turn_.steps if each.number == step]
        texts = [f"[{each.place}]\n{each.text}" for one in found for each in _of_step(one)]
        return "\n".join(texts) or f"There is no such finished step. {notice('history_usage')}"
    return _search(turns, words.split()[:_MOST_WORDS]) if words.strip() else _outline(turns)


def _passages(turns: Sequence[TurnRecord]) -> Iterator[_Passage]:
    for said in turns[0].history:
        yield _Passage(f"turn=0, {speaker_of(said)}", text_of(said), said.role == "user")
    for number, turn in enumerate(turns, 1):
        yield _Passage(f"turn={number}, the user", words_of_user(turn), is_the_users=True)
        for step in turn.steps:
            # An earlier search would match again, and crowd out what it found.
            if "help.history(" not in (step.code or ""):
                yield from _of_step(step)


def _of_step(step: StepRecord) -> Iterator[_Passage]:
    if step.is_open:
        return
    yield _Passage(f"step={step.number}, you", _said(step))
    told = "\n".join([*step.observed.results, step.observed.text]) if step.observed else ""
    if output := describe_output(step) if step.finished else told.strip():
        yield _Passage(f"step={step.number}, its output", output)


def _said(step: StepRecord) -> str:
    assert step.replied
    reply, kept = step.replied.reply, step.replied.kept
    calls = [f"{call.name}({call.arguments})" for call in reply.tool_requests]
    code = step.code if step.replied.code_calls else None
    return "\n".join(filter(None, [reply.text if kept is None else kept, code, *calls]))


def _search(turns: Sequence[TurnRecord], words: list[str]) -> str:
    """The passages with the most of the words; among equals, the user's and then the latest."""
    patterns = [re.compile(re.escape(word), re.I) for word in words]
    ranked = []
    for position, passage in enumerate(_passages(turns)):
        if found := [match for each in patterns if (match := each.search(passage.text))]:
            ranked.append((len(found), passage.is_the_users, position, passage, found))
    if not ranked:
        return f"Nothing in the conversation has any of these words. {notice('history_usage')}"
    ranked.sort(reverse=True)
    phrase = re.compile(r"\s+".join(map(re.escape, words)), re.I)
    lines = []
    for *_, passage, found in ranked[:_MOST_MATCHES]:
        places = phrase.finditer(passage.text) if phrase.search(passage.text) else iter(found)
        lines.append(f"[{passage.place}] {' '.join(_excerpts(passage.text, places))}")
    if len(ranked) > _MOST_MATCHES:
        lines.append(f"{len(ranked) - _MOST_MATCHES:,} more match. Try rarer words.")
    return "\n".join([*lines, notice("history_whole")])


def _excerpts(text: str, matches: Iterator[re.Match[str]]) -> Iterator[str]:
    shown: list[range] = []
    for match in matches:
        if any(match.start() in each for each in shown):
            continue
        if len(shown) == _MOST_EXCERPTS:
            yield "(It has more matches.)"
            return
        start, end = max(match.start() - _AROUND, 0), match.end() + _AROUND
        shown.append(range(start, end))
        yield "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))


def _outline(turns: Sequence[TurnRecord]) -> str:
    lines = [
        f"[turn={number}{_steps_of(turn)}] {one_line(turn.started.task, 100)}"
        for number, turn in enumerate(turns, 1)
    ]
    if len(lines) > _MOST_LISTED:
        lines[:-_MOST_LISTED] = [f"({len(lines) - _MOST_LISTED:,} earlier turns)"]
    if said := turns[0].history:
        lines.insert(0, f"[turn=0] {len(said):,} messages from before the first turn")
    return "\n".join([*lines, notice("history_usage")])


def _steps_of(turn: TurnRecord) -> str:
    return f", steps {turn.steps[0].number} to {turn.steps[-1].number}" if turn.steps else ""
