"""Runs tasks, appends each result to a file as it comes, and sums the file up."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

from .attempt import Attempt, Setup
from .grading import LONGEST_ANSWER, is_correct
from .tasks import QUESTIONS, TASKS, Task

CONTESTANTS = ["code", "json", "smolagents"]
BY_ID = {task.id: task for task in TASKS}


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(contestant: str, tasks: list[Task], setup: Setup, path: Path, jobs: int) -> Iterator[dict]:
    """Attempt the tasks that `path` doesn't have yet. A provider's error stops the run unscored."""
    saved = read(path)
    if any(row["setup"] != _comparable(setup) for row in saved):
        raise ValueError(f"{path} was made with another model or other limits. Name a new folder.")
    done = {row["task"] for row in saved}
    # Neighbours that share a tool set share a prompt prefix, which the server has cached.
    waiting = sorted((task for task in tasks if task.id not in done), key=lambda t: t.toolset)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Processes, because a tool set's state (its one failure) belongs to one attempt at a time.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"))
    try:
        futures = [pool.submit(_score, contestant, task.id, setup) for task in waiting]
        for future in as_completed(futures):
            row = future.result()
            with path.open("a") as file:
                file.write(json.dumps(row) + "\n")
            yield row
    finally:
        pool.shutdown(cancel_futures=True)


def _comparable(setup: Setup) -> dict:
    return {
        key: value for key, value in asdict(setup).items() if key not in ("base_url", "api_key")
    }


def _score(contestant: str, task_id: str, setup: Setup) -> dict:
    task = BY_ID[task_id]
    expected = task.expected()
    task.prepare()
    started = time.monotonic()
    try:
        attempt = _attempt(contestant, task, setup)
    except Exception as error:  # Not every library's errors survive the trip between processes.
        raise RuntimeError(f"{contestant} stopped on {task_id}: {error}") from error
    return {
        "task": task.id,
        "solved": is_correct(attempt.answer, expected, task.question),
        "expected": expected,
        "seconds": round(time.monotonic() - started, 1),
        "setup": _comparable(setup),
        **vars(attempt),
        "answer": str(attempt.answer)[: LONGEST_ANSWER + 1],
    }


def _attempt(contestant: str, task: Task, setup: Setup) -> Attempt:
    if contestant == "smolagents":
        from . import with_smolagents

        return with_smolagents.attempt(task, setup)
    from . import with_legionpy

    return with_legionpy.attempt(task, setup, mode=contestant)


def report(results: dict[str, list[dict]]) -> str:
    """A Markdown table with a column for each contestant."""

    def line(label: str, cells: list[str]) -> str:
        return "| " + " | ".join([label, *cells]) + " |"

    def solved(rows: list[dict]) -> str:
        return f"{sum(row['solved'] for row in rows)} of {len(rows)}"

    columns = list(results.values())
    lines = [line("", list(results)), line("---", ["---"] * len(columns))]
    lines.append(line("**Solved**", [solved(rows) for rows in columns]))
    for kind in QUESTIONS:
        of_kind = [[row for row in rows if BY_ID[row["task"]].kind == kind] for rows in columns]
        lines.append(line(kind, [solved(rows) for rows in of_kind]))
    for key in ("requests", "prompt_tokens", "completion_tokens", "seconds"):
        sums = [f"{sum(row[key] for row in rows):,.0f}" for rows in columns]
        lines.append(line(key.replace("_", " ").capitalize(), sums))
    return "\n".join(lines)
