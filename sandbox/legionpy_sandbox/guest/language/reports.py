"""Describes an exception in terms of the snippets' own lines."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from types import TracebackType

from legionpy_sandbox.guest.language import not_allowed
from legionpy_sandbox.guest.language.hints import Scene, hint_for
from legionpy_sandbox.guest.language.names import exact
from legionpy_sandbox.guest.language.ownership import name_of
from legionpy_sandbox.wire.protocol import Problem

_MESSAGE_CHARS = 2000
_LINE_CHARS = 200
_FRAMES_AT_EACH_END = 4
_RELATED_ERRORS = 5
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

_traceback_of = vars(BaseException)["__traceback__"].__get__


def explain(
    error: BaseException, sources: Mapping[str, str], filename: str, provided: Mapping[str, object]
) -> Problem:
    """Never raises: an exception's text and attributes may be snippet code that fails."""
    with contextlib.suppress(Exception):
        not_allowed.correct(error)
    entries = [entry for entry in _entries(error) if _filename(entry) in sources]
    places = [(_filename(e), e.tb_lineno or 1, e.tb_frame.f_code.co_name) for e in entries]
    problem = Problem(_shorten(name_of(type(error)), _LINE_CHARS), _message(error))
    try:
        if isinstance(error, SyntaxError) and not entries and error.filename == filename:
            problem.message = _shorten(error.msg, _MESSAGE_CHARS)
            places = [(filename, int(error.lineno or 1), "<module>")]
        problem.line = next((line for name, line, _ in reversed(places) if name == filename), None)
        problem.traceback = _render(places, sources)
        problem.message += _related(error)
        innermost = entries[-1] if entries else None
        source = sources[places[-1][0]] if places else ""
        scene = Scene(innermost, source, places[-1][1] if places else 0, provided)
        problem.hint = _shorten(hint_for(error, problem.message, scene), _MESSAGE_CHARS)
    except BaseException:  # what has been gathered so far is still a useful report
        pass
    return problem


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = _traceback_of(error)
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _filename(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _message(error: BaseException) -> str:
    try:
        return _shorten(str(error), _MESSAGE_CHARS)
    except BaseException:
        return "<the exception's __str__ failed>"


def _related(error: BaseException) -> str:
    """Notes, the members of a group and an explicit cause, a line each."""
    lines = [exact(note) for note in getattr(error, "__notes__", [])[:_RELATED_ERRORS]]
    if isinstance(error, BaseExceptionGroup):
        lines += [f"- {_summary(member)}" for member in error.exceptions[:_RELATED_ERRORS]]
    if error.__cause__ is not None:
        lines.append(f"Caused by {_summary(error.__cause__)}")
    return "".join(f"\n{_shorten(line, _LINE_CHARS)}" for line in lines)


def _summary(error: BaseException) -> str:
    return f"{name_of(type(error))}: {_message(error)}"


def _render(places: list[tuple[str, int, str]], sources: Mapping[str, str]) -> str:
    # A comprehension has a frame of its own, which would show its line a second time.
    places = [
        place
        for before, place in zip([("", 0, ""), *places], places, strict=False)
        if place[2] not in _COMPREHENSIONS or place[:2] != before[:2]
    ]
    runs = [(place, len(list(same))) for place, same in itertools.groupby(places)]
    omitted = runs[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    blocks = [
        _render_place(*place, sources) + (f"\n  [{count - 1} more times]" if count > 1 else "")
        for place, count in runs[:_FRAMES_AT_EACH_END] + runs[_FRAMES_AT_EACH_END + len(omitted) :]
    ]
    if omitted:
        blocks.insert(_FRAMES_AT_EACH_END, f"  [{sum(count for _, count in omitted)} more calls]")
    return "\n".join(blocks)


def _render_place(filename: str, line: int, function: str, sources: Mapping[str, str]) -> str:
    lines = re.split(r"\r\n|\r|\n", sources[filename])
    text = lines[line - 1].strip() if 0 < line <= len(lines) else ""
    inside = "" if function == "<module>" else f", in {_shorten(function, _LINE_CHARS)}"
    return f'  File "{filename}", line {line}{inside}\n    {_shorten(text, _LINE_CHARS)}'.rstrip()


def _shorten(text: str, limit: int) -> str:
    text = exact(text)
    if len(text) > limit:
        text = f"{text[: limit * 3 // 4]} [...] {text[-(limit // 4) :]}"
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate can't be sent
