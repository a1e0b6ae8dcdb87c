"""What the client and the command refuse, with no worker running."""

import sys

import pytest

from legionpy import Agent, ConfigError, NotFoundError, Runs
from legionpy.testing import ScriptedModel
from support.temporal import PATIENCE, script

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(2 * PATIENCE)]


def test_what_cannot_reach_a_worker_is_refused_at_once(cluster):
    refusals = [
        ({"context": {"token": "x"}}, "context_for="),
        ({"tools": [len]}, "Give the tools to the Agent"),
        ({"inputs": {"thing": object()}}, "can't be copied"),
        ({"inputs": {"drawer": sys.modules["till"].Drawer()}}, "lives in this process"),
        ({"key": ""}, "can't be empty"),
        ({"key": 7}, "takes text"),
        ({"conversation": ""}, "can't be empty"),
        ({"conversation": "x" * 3000}, "at most"),
        ({"identity": 7}, "identity"),
    ]
    for options, message in refusals:
        with pytest.raises(ConfigError, match=message):
            cluster.client.submit("Go.", **options)
    with pytest.raises(ConfigError, match="task is empty"):
        cluster.client.submit(" ")
    with pytest.raises(NotFoundError, match="rob"):
        cluster.client.submit("Go.", without=["till.rob"])
    with pytest.raises(TypeError, match="conversation_id"):
        cluster.client.submit("Go.", conversation_id="x")
    for store in (None, "sqlite:///:memory:"):
        agent = Agent(ScriptedModel([]), store=store)
        with agent, pytest.raises(ConfigError, match="clients and workers share"):
            cluster.client_of(agent)


def test_a_queued_message_is_its_identitys_alone_and_goes_with_its_conversation(cluster):
    client = cluster.client
    turn = client.submit("Go.", conversation="c", key="k", identity="user-1")
    with pytest.raises(ConfigError, match="another identity"):
        client.turn("c", "k", identity="user-2")
    with pytest.raises(ConfigError, match="another identity"):
        client.submit("Go.", conversation="c", key="k", identity="user-2")
    with pytest.raises(ConfigError, match="used for another message"):
        client.submit("Stop.", conversation="c", key="k", identity="user-1")
    with pytest.raises(NotFoundError, match="no message with the key 'other'"):
        client.turn("c", "other", identity="user-1")
    with pytest.raises(NotFoundError, match="has not started"):
        turn.approve("call")

    Runs(cluster.agent.store).delete("c")
    with pytest.raises(NotFoundError, match="deleted"):
        turn.poll()


def test_an_unknown_namespace_is_named(cluster):
    from legionpy.temporal import QueueError

    with pytest.raises(QueueError, match="has the namespace 'nowhere'"):
        cluster.client_of(cluster.agent, namespace="nowhere").submit(script("1"))
    worker = cluster.worker("--namespace=nowhere")
    assert worker.exit_code() == 1
    assert "has the namespace 'nowhere'" in worker.log() and "Traceback" not in worker.log()
