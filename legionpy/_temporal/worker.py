"""Serves agents from a task queue."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from legionpy._agent.agent import Agent
from legionpy._base.errors import ConfigError
from legionpy._base.runtime import Runtime
from legionpy._engine.tracing import logger
from legionpy._temporal.attempt import Attempt, log_error
from legionpy._temporal.inbox import shared_store
from legionpy._temporal.server import Cluster
from legionpy._temporal.workflow import ACTIVITY, ConversationWorkflow, Work

_HEARTBEAT = timedelta(seconds=2)  # the reply to one is also how a cancellation arrives


async def serve(
    agents: Mapping[str, Agent],
    server: Cluster,
    concurrency: int,
    drain_seconds: float,
    stopping: asyncio.Event,
    on_ready: Callable[[], object],
) -> None:
    """Until `stopping` is set, and then until every turn has ended or been handed back."""
    for agent in agents.values():
        shared_store(agent)
        agent.model  # noqa: B018 - a missing key or extra should stop the worker, not each turn
    client = await server.client()
    try:
        request = DescribeNamespaceRequest(namespace=server.namespace)
        await client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=30))
    except RPCError as error:
        if error.status is not RPCStatusCode.PERMISSION_DENIED:  # it may still be allowed to poll
            raise server.error(error) from None
    with ThreadPoolExecutor(concurrency, thread_name_prefix="legionpy-turn") as threads:
        worker = Worker(
            client,
            task_queue=server.task_queue,
            workflows=[ConversationWorkflow],
            activities=[_Turns(agents, threads).advance],
            max_concurrent_activities=concurrency,
            max_heartbeat_throttle_interval=_HEARTBEAT,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
            # How long a workflow waits for the worker that has it cached, which may be dead.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=5),
        )
        running, stopped = asyncio.create_task(worker.run()), asyncio.create_task(stopping.wait())
        on_ready()
        await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        try:
            await asyncio.gather(running, worker.shutdown())
        except RuntimeError as error:
            raise server.error(error) from None


class _Turns:
    def __init__(self, agents: Mapping[str, Agent], threads: ThreadPoolExecutor) -> None:
        self._agents = agents
        self._threads = threads

    @activity.defn(name=ACTIVITY)
    async def advance(self, work: Work) -> str:
        try:
            return await self._advance(work)
        except Exception as error:
            log_error(work, error, "will be tried again")
            kind = type(error).__name__
        # Outside the handler, so that nothing of the error's text is chained into the history.
        raise ApplicationError(
            "The worker's log has the details.", type=kind, category=ApplicationErrorCategory.BENIGN
        )

    async def _advance(self, work: Work) -> str:
        if work.agent not in self._agents:  # another worker may have it, as in a rolling deploy
            raise ConfigError(
                f"This worker has no agent {work.agent!r}, only {', '.join(self._agents)}. "
                "Give all workers of a task queue the same agents."
            )
        # Not this loop: an async tool that blocked it would stop every turn's heartbeat.
        runtime = Runtime()
        attempt = Attempt(self._agents[work.agent], work, runtime, activity.info().attempt)
        turn = asyncio.wrap_future(self._threads.submit(contextvars.Context().run, attempt.run))
        while not turn.done():
            try:
                await asyncio.wait([turn], timeout=_HEARTBEAT.total_seconds() / 2)
                if not turn.done():
                    activity.heartbeat()
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                if why and why.cancel_requested:
                    runtime.stop.trip()
                else:  # we are draining, or Temporal has given the turn to another worker
                    runtime.stop.trip("suspended", "The turn was handed back.")
                    logger.warning("Conversation %a is being handed back.", work.conversation)
        return turn.result()
