"""Agents run from Python: side by side, or one after another."""

import asyncio
import contextvars
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from typing import Any

from legionpy import Agent, ConfigError, Result, events

Job = tuple[Agent, str]
Outcome = Result | Exception


def run_parallel(jobs: Iterable[Job], *, limit: int = 8, **options: Any) -> list[Outcome]:
    """Runs (agent, task) pairs, `limit` at a time. A run that raises leaves its exception.

    The options are those of `Agent.run`.
    """
    _check_limit(limit)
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
    _check_limit(limit)
    places = asyncio.Semaphore(limit)

    async def attempt(agent: Agent, task: str) -> Outcome:
        async with places:
            try:
                return await agent.arun(task, **options)
            except Exception as error:
                return error

    return await asyncio.gather(*(attempt(*job) for job in jobs))


def run_pipeline(jobs: Iterable[Job], **options: Any) -> list[Outcome]:
    """Runs (agent, task) pairs in order. Each gets the answer before it as the input `previous`.

    It stops at the first that raises or has no answer, which is then last in the list.
    """
    outcomes: list[Outcome] = []
    for agent, task in jobs:
        try:
            outcomes.append(agent.run(task, **_with_previous(options, outcomes)))
        except Exception as error:
            outcomes.append(error)
        if not _is_done(outcomes[-1]):
            break
    return outcomes


async def arun_pipeline(jobs: Iterable[Job], **options: Any) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for agent, task in jobs:
        try:
            outcomes.append(await agent.arun(task, **_with_previous(options, outcomes)))
        except Exception as error:
            outcomes.append(error)
        if not _is_done(outcomes[-1]):
            break
    return outcomes


def _with_previous(options: dict[str, Any], outcomes: list[Outcome]) -> dict[str, Any]:
    if not outcomes or not isinstance(last := outcomes[-1], Result):
        return options
    return {**options, "inputs": {**(options.get("inputs") or {}), "previous": last.output}}


def _is_done(outcome: Outcome) -> bool:
    return isinstance(outcome, Result) and outcome.status == "done"


def _check_limit(limit: object) -> None:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a whole number above 0, not {limit!r}.")
