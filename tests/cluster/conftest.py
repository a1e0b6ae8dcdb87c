import asyncio
import contextlib
import itertools
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from legionpy import Agent
from support.temporal import ObedientModel, TemporalMissing, TemporalServer, Worker, until

SETTINGS = """
name = "clerk"
context_for = "till:context_for"

[tools.till]
needs_approval = ["refund"]
read_only = ["confirm", "token"]

[agents.cashier]
output = "till:Receipt"

[agents.manager]
subagents = ["clerk"]

[agents.rationed]
rate_limit = { steps = 1 }
"""
_queues = (f"queue-{number}" for number in itertools.count())


class Cluster:
    """A database and a task queue of its own, on the shared servers."""

    def __init__(self, folder, temporal, postgres, stack):
        self.folder, self.temporal, self._stack = folder, temporal, stack
        self.url = postgres.create_database()
        self.queue = next(_queues)
        self.agent = self.open_agent("clerk")
        self.client = self.client_of(self.agent)

    def open_agent(self, name, /, **overrides):
        agent = Agent.from_config(self.folder / "legionpy.toml", name, store=self.url, **overrides)
        return self._stack.enter_context(agent)

    def client_of(self, agent, **options):
        from legionpy.temporal import Client

        return Client(agent, self.temporal.address, task_queue=self.queue, **options)

    def worker(self, *options):
        options = (f"--store={self.url}", f"--task-queue={self.queue}", *options)
        worker = Worker(self.folder, self.temporal.address, *options)
        self._stack.callback(lambda: (worker.kill(), print(worker.log())))
        return worker

    def lines(self, file):
        """The (name, pid) pairs that the till has written."""
        path = self.folder / file
        lines = path.read_text().splitlines() if path.exists() else []
        return [(name, int(pid)) for name, pid in map(str.split, lines)]

    def effects(self):
        return Counter(name for name, _ in self.lines("effects"))

    @contextlib.contextmanager
    def flag(self, name):
        (self.folder / name).touch()
        try:
            yield
        finally:
            (self.folder / name).unlink()

    def wait_for_stall(self, which):
        until(lambda: any(which in line for line in self.lines("stalled")), f"a stall of {which}")

    def wait_until_resting(self, conversation):
        """Until the worker has let go of it, and its workflow waits."""

        def has_timer():
            history = self.on_workflow(conversation, lambda workflow: workflow.fetch_history())
            return any(event.HasField("timer_started_event_attributes") for event in history.events)

        until(has_timer, "the workflow to wait")

    def on_workflow(self, conversation, action):
        """Acts as an operator would, with Temporal's own client."""
        from temporalio.client import Client

        async def act():
            client = await Client.connect(self.temporal.address)
            return await action(client.get_workflow_handle(f"{self.queue}/{conversation}"))

        return asyncio.run(act())


@pytest.fixture(scope="session", autouse=True)
def no_temporal_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            patch.delenv(name)
        patch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
        yield


@pytest.fixture(scope="session")
def temporal_server():
    try:
        server = TemporalServer()
    except TemporalMissing as missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))
    with server:
        yield server


@pytest.fixture(scope="session")
def model():
    with ObedientModel() as model:
        yield model


@pytest.fixture(scope="session")
def folder(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("cluster")
    shutil.copy(Path(__file__).with_name("till.py"), folder)
    priced = model.setting.replace(
        " }", ", price = { input = 0, output = 2000 } }"
    )  # a cent a step
    (folder / "legionpy.toml").write_text(priced + SETTINGS)
    return folder


def _cluster(folder, temporal_server, postgres_server):
    temporal_server.start()  # an earlier test may have left them stopped
    postgres_server.start()
    with contextlib.ExitStack() as stack:
        yield Cluster(folder, temporal_server, postgres_server, stack)


@pytest.fixture
def cluster(folder, temporal_server, postgres_server):
    """With no worker yet."""
    yield from _cluster(folder, temporal_server, postgres_server)


@pytest.fixture(scope="module")
def served(folder, temporal_server, postgres_server):
    """With one worker, which a module's tests share."""
    for cluster in _cluster(folder, temporal_server, postgres_server):
        cluster.only_worker = cluster.worker().ready()
        yield cluster
