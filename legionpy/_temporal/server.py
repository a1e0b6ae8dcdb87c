"""The connection to Temporal, for clients and workers."""

import hashlib
import logging
import re
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError, RPCStatusCode

from legionpy._base.errors import ConfigError, LegionError, optional
from legionpy._base.text import one_line
from legionpy._temporal.workflow import WORKFLOW, Backlog, Signal
from legionpy_sandbox.per_process import PerProcess

_TIMEOUT = timedelta(seconds=15)
_RETRIES = RetryConfig(max_elapsed_time_millis=4000)  # a caller is waiting
_NAME_BYTES = 400  # Temporal takes 1,000 for a workflow's id, which holds two names


class QueueError(LegionError):
    """Temporal could not be reached, or refused the request."""


class Cluster:
    """What isn't given comes from Temporal's own TEMPORAL_* variables and profile."""

    def __init__(
        self,
        address: str | None,
        namespace: str | None,
        task_queue: str,
        *,
        is_worker: bool = False,
    ) -> None:
        if not isinstance(task_queue, str) or not 0 < len(task_queue.strip()) <= 100:
            raise ConfigError(f"A task queue's name is 1 to 100 characters, not {task_queue!r}.")
        try:
            self._options: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
        except (RuntimeError, OSError, ValueError) as error:
            raise ConfigError(f"Temporal's settings can't be read: {error}") from None
        options = self._options
        self.task_queue = task_queue
        optional("address", address, str)
        optional("namespace", namespace, str)
        self.address = address or options.get("target_host") or "localhost:7233"
        self.namespace = namespace or options.get("namespace") or "default"
        if "/" in self.address or "@" in self.address:
            raise ConfigError("Temporal's address is a host and a port, such as localhost:7233.")
        options.update({"target_host": self.address, "namespace": self.namespace})
        if not is_worker:
            options["retry_config"] = _RETRIES
        self._clients = PerProcess[list[Client]](list)  # none survives a fork

    async def client(self) -> Client:
        if not (clients := self._clients.get()):
            connect = Client.connect(
                **self._options, runtime=_runtime.get(), connect_timeout=_TIMEOUT
            )
            try:
                clients.append(await connect)
            except (RuntimeError, ValueError, OSError, RPCError) as error:
                raise self.error(error) from None
        return clients[0]

    async def signal(self, signal: Signal, agent: str, conversation: str, message: str) -> None:
        """Starts the conversation's workflow too, unless it is open."""
        client = await self.client()
        try:
            await client.start_workflow(
                WORKFLOW,
                Backlog(agent, conversation),
                id=self.workflow_id(conversation),
                task_queue=self.task_queue,
                start_signal=signal,
                start_signal_args=[message],
                rpc_timeout=_TIMEOUT,
            )
        except RPCError as error:
            raise self.error(error) from None

    def workflow_id(self, conversation: str) -> str:
        if len(conversation.encode()) > _NAME_BYTES:
            conversation = hashlib.sha256(conversation.encode()).hexdigest()
        return f"{self.task_queue}/{conversation}"

    def error(self, cause: Exception) -> QueueError:
        advice = "Check the address, and that the server is running."
        if isinstance(cause, RPCError) and cause.status is RPCStatusCode.NOT_FOUND:
            advice = f"Check that it has the namespace {self.namespace!r}."
        # A failure to connect comes as a dump of nested Rust values, with the reason innermost.
        reasons = re.findall(r'message: "([^"]+)"|error: "([^"]+)"', str(cause))
        detail = one_line("".join(reasons[-1]) if reasons else str(cause), 400).rstrip(".")
        return QueueError(f"Can't use Temporal at {self.address}: {detail}. {advice}")


def _new_runtime() -> Runtime:
    # Left alone, Temporal's core writes to the application's stdout.
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


_runtime = PerProcess(_new_runtime)
