"""Runs tasks, appends each result to a file as it comes, and sums the file up."""

import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from legionpy import Usage

from . import with_legionpy
from .attempt import Attempt, Setup
from .grading import LONGEST_ANSWER, is_correct
from .tasks import QUESTIONS, TASKS, Task

CONTESTANTS = ["code", "smolagents", "json"]
BY_ID = {task.id: task for task in TASKS}
SUMMED = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens", "seconds")


class Stopped(Exception):
    """The run can't go on. What it has saved is kept."""


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def in_order(tasks: list[Task], shuffle: bool) -> list[Task]:
    """By hash, so that nobody chooses which tasks a partial run has.

    Neighbours that share a tool set share a prompt, which the server has cached. Shuffling gives
    that up, for a partial run that is spread over more kinds of task.
    """

    def rank(text: str) -> bytes:
        return hashlib.sha256(f"order {text}".encode()).digest()

    return sorted(tasks, key=lambda task: (b"" if shuffle else rank(task.toolset), rank(task.id)))


def run(contestant: str, tasks: list[Task], setup: Setup, path: Path) -> Iterator[dict]:
    """Attempt the tasks that `path` doesn't have yet.

    A prompt that outgrows the window fails its task. An outage stops the run, unscored.
    """
    saved = read(path)
    if any(row["setup"] != _comparable(setup) for row in saved):
        raise Stopped(f"{path} was made with another model or other limits. Name a new folder.")
    done = {row["task"] for row in saved}
    path.parent.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        if task.id not in done:
            row = _score(contestant, task, setup)
            with path.open("a") as file:
                file.write(json.dumps(row, default=str) + "\n")
            yield row


def _comparable(setup: Setup) -> dict:
    return {k: v for k, v in asdict(setup).items() if k not in ("base_url", "api_key", "threads")}


def _score(contestant: str, task: Task, setup: Setup) -> dict:
    expected = task.expected()
    task.prepare()
    started = time.monotonic()
    attempt = _attempt(contestant, task, setup)
    usage = sum(attempt.usages, Usage())
    return {
        "task": task.id,
        "solved": is_correct(attempt.answer, expected, task.question),
        "expected": expected,
        "answer": str(attempt.answer)[: LONGEST_ANSWER + 1],
        "finished": attempt.finished,
        "error": attempt.error,
        "requests": len(attempt.usages),
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.completion_tokens,
        "seconds": round(time.monotonic() - started, 1),
        "setup": _comparable(setup),
        "transcript": attempt.transcript,
    }


def _attempt(contestant: str, task: Task, setup: Setup) -> Attempt:
    if contestant != "smolagents":
        return with_legionpy.attempt(task, setup, mode=contestant)
    from . import with_smolagents

    try:
        return with_smolagents.attempt(task, setup)
    except with_smolagents.AgentGenerationError as error:
        raise Stopped(f"smolagents stopped on {task.id}: {error}") from error


def report(results: dict[str, list[dict]]) -> str:
    """A Markdown table, of the tasks that every contestant with any result has attempted."""
    results = {name: rows for name, rows in results.items() if rows}
    if not results:
        return "There are no results yet. Name a model with --model."
    shared = set.intersection(*({row["task"] for row in rows} for rows in results.values()))
    columns = [[row for row in rows if row["task"] in shared] for rows in results.values()]

    def line(label: str, cells: list[str]) -> str:
        return "| " + " | ".join([label, *cells]) + " |"

    def solved(rows: list[dict]) -> str:
        return f"{sum(row['solved'] for row in rows)} of {len(rows)}"

    lines = [line("", list(results)), line("---", ["---"] * len(columns))]
    lines.append(line("**Solved**", [solved(rows) for rows in columns]))
    for kind in QUESTIONS:
        of_kind = [[row for row in rows if BY_ID[row["task"]].kind == kind] for rows in columns]
        lines.append(line(kind, [solved(rows) for rows in of_kind]))
    errors = [str(sum(bool(row["error"]) for row in rows)) for rows in columns]
    lines.append(line("Ended by an overflow or a model error", errors))
    for key in SUMMED:
        sums = [f"{sum(row[key] for row in rows):,.0f}" for rows in columns]
        lines.append(line(key.replace("_", " ").capitalize(), sums))
    if any(len(rows) > len(shared) for rows in results.values()):
        totals = [solved(rows) for rows in results.values()]
        lines.append(line("Solved, with tasks that others have yet to attempt", totals))
    return "\n".join(lines)
