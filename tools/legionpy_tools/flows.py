"""Agents run from Python: side by side, or one after another."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from typing import Any, TypeVar

from legionpy import Agent, ConfigError, Result, Untrusted, events

Job = tuple[Agent, str]
Stage = tuple[Agent, str | Callable[[Any], str]]
Outcome = Result | Exception
T = TypeVar("T")


def run_parallel(jobs: Iterable[Job], *, limit: int = 8, **options: Any) -> list[Outcome]:
    """Runs (agent, task) pairs, `limit` at a time. A run that raises leaves its exception.

    The options are those of `Agent.run`.
    """
    _check_limit(limit)
    jobs = _checked(jobs)
    leaving = Event()

    def attempt(agent: Agent, task: str) -> Outcome:
        try:
            # Streamed, so that after Ctrl-C each run is cancelled at its next event.
            with closing(agent.stream(task, **options)) as stream:
                for event in stream:
                    if isinstance(event, events.TurnFinished):
                        return event.result
                    if leaving.is_set():
                        break
        except Exception as error:
            return error
        return InterruptedError()

    pool = ThreadPoolExecutor(limit, "legionpy-flow")
    try:
        runs = [pool.submit(contextvars.copy_context().run, attempt, a, task) for a, task in jobs]
        return [run.result() for run in runs]
    finally:
        leaving.set()
        pool.shutdown(cancel_futures=True)


async def arun_parallel(jobs: Iterable[Job], *, limit: int = 8, **options: Any) -> list[Outcome]:
    """As `run_parallel`, for async code."""
    _check_limit(limit)
    places = asyncio.Semaphore(limit)

    async def attempt(agent: Agent, task: str) -> Outcome:
        async with places:
            try:
                return await agent.arun(task, **options)
            except Exception as error:
                return error

    return await asyncio.gather(*(attempt(*job) for job in _checked(jobs)))


def run_pipeline(jobs: Iterable[Stage], **options: Any) -> list[Outcome]:
    """Runs (agent, task) pairs in order. Each gets the answer before it as the input `previous`.

    For an agent that takes no inputs, give as its task a function from that answer to text.
    It stops at the first that raises or has no answer, which is then last in the list.
    """
    outcomes: list[Outcome] = []
    for agent, task in _checked(jobs):
        try:
            text, given = _with_previous(task, options, outcomes)
            outcomes.append(agent.run(text, **given))
        except Exception as error:
            outcomes.append(error)
        if not _is_done(outcomes[-1]):
            break
    return outcomes


async def arun_pipeline(jobs: Iterable[Stage], **options: Any) -> list[Outcome]:
    """As `run_pipeline`, for async code."""
    outcomes: list[Outcome] = []
    for agent, task in _checked(jobs):
        try:
            text, given = _with_previous(task, options, outcomes)
            outcomes.append(await agent.arun(text, **given))
        except Exception as error:
            outcomes.append(error)
        if not _is_done(outcomes[-1]):
            break
    return outcomes


def _with_previous(
    task: str | Callable[[Any], str], options: dict[str, Any], outcomes: list[Outcome]
) -> tuple[str, dict[str, Any]]:
    last = outcomes[-1] if outcomes else None
    previous = last.output if isinstance(last, Result) else None
    if callable(task):
        return task(previous), {**options, "inputs": None}
    if last is None:
        return task, options
    marked = {"previous": Untrusted(previous)}  # a model wrote it, after reading who knows what
    return task, {**options, "inputs": {**(options.get("inputs") or {}), **marked}}


def _checked(jobs: Iterable[T]) -> list[T]:
    """All of them before the first runs, so that a slip in the last loses nothing."""
    listed = list(jobs)
    for job in listed:
        if not (isinstance(job, tuple | list) and len(job) == 2 and isinstance(job[0], Agent)):
            raise ConfigError(f"Each job is a pair, (agent, task), not {job!r}.")
    return listed


def _is_done(outcome: Outcome) -> bool:
    return isinstance(outcome, Result) and outcome.status == "done"


def _check_limit(limit: object) -> None:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a whole number above 0, not {limit!r}.")
