"""Workers that are killed, frozen or drained, and servers that go away."""

import os
import signal

import pytest

from legionpy import Runs, StoreError
from support.temporal import PATIENCE, script, until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(3 * PATIENCE)]

CONVERSATIONS = int(os.environ.get("LEGIONPY_TEST_CONVERSATIONS", "200"))


def order(number):
    """Two steps with a payment each, and for every tenth a refund that needs approval."""

    def pay(name):
        return (
            f"try:\n    {name} = till.pay('{name}-{number}')\nexcept Exception:\n    {name} = 0\n"
        )

    refund = f"till.refund('r-{number}')" if number % 10 == 0 else "None"
    return script(pay("a"), f"{pay('b')}final_answer([a, b, {refund}])")


def test_every_conversation_finishes_once_while_workers_are_killed_frozen_and_stopped(cluster):
    workers = [cluster.worker("--concurrency=4") for _ in range(3)]
    killed, frozen, healthy = (worker.ready() for worker in workers)

    def submit(numbers):
        return [cluster.client.submit(order(n), conversation=f"order-{n}") for n in numbers]

    # Both are caught inside a tool, after its effect and before the record of its outcome.
    turns = submit(range(CONVERSATIONS // 10))
    with cluster.flag(f"stall-{killed.pid}"), cluster.flag(f"stall-{frozen.pid}"):
        while len({pid for _, pid in cluster.lines("stalled")} & {killed.pid, frozen.pid}) < 2:
            turns.extend(submit([len(turns)]))
            until(lambda: turns[-1].poll() or stalled(cluster, len(turns) - 1), "progress")
        killed.kill()
        frozen.signal(signal.SIGSTOP)
        os.waitpid(frozen.pid, os.WUNTRACED)  # its threads run on until each has had the signal
    caught = {name for name, pid in cluster.lines("stalled") if pid in (killed.pid, frozen.pid)}
    turns.extend(submit(range(len(turns), CONVERSATIONS)))

    for name in caught:
        turns[int(name.partition("-")[2])].result(PATIENCE)
    frozen.signal(signal.SIGCONT)  # it wakes inside turns that another worker has taken
    results = [turn.result(PATIENCE) for turn in turns]
    assert [r.status for r in results] == [
        "done" if n % 10 else "paused" for n in range(len(turns))
    ]
    for worker in (frozen, healthy):
        worker.drain()

    for turn, result in zip(turns[::10], results[::10], strict=True):
        turn.approve(result.pending[0].id)
        assert turn.poll() is None
    assert not any(name.startswith("r-") for name in cluster.effects())
    cluster.worker()
    results = [turn.result(PATIENCE) for turn in turns]

    effects, unknown = cluster.effects(), set()
    for number, result in enumerate(results):
        calls = [call for step in result.steps for call in step.tool_calls]
        names = [f"{part}-{number}" for part in ("ab" if number % 10 else "abr")]
        assert (result.status, [call.arguments["name"] for call in calls]) == ("done", names)
        for name, call, answer in zip(names, calls, result.output, strict=False):
            if call.outcome == "unknown":
                unknown.add(name)
                assert effects[name] <= 1
            else:
                assert (effects[name], answer.split()[1]) == (1, name)
        assert len(Runs(cluster.agent.store).read(f"order-{number}")) == 1
    assert caught <= unknown


def stalled(cluster, number):
    return any(name.endswith(f"-{number}") for name, _ in cluster.lines("stalled"))


def test_sigterm_lets_a_tool_finish_and_no_outage_loses_the_turn(cluster, postgres_server):
    """One story, because starting workers and servers is what takes the time."""
    from legionpy.temporal import QueueError

    task = script(
        "first = till.pay('drained')",
        "second = till.pay('outage')",
        "final_answer([first, till.refund('late')])",
    )
    worker = cluster.worker("--drain-seconds=0").ready()
    turn = cluster.client.submit(task, conversation="story")
    with cluster.flag("stall-outage"):
        with cluster.flag("stall-drained"):
            cluster.wait_for_stall("drained")
            worker.signal(signal.SIGTERM)
            until(lambda: "handed back" in worker.log(), "the turn to be suspended")
            assert worker.process.poll() is None
        assert worker.exit_code() == 0
        assert (turn.poll(), cluster.effects()["outage"]) == (None, 0)

        worker = cluster.worker(f"--drain-seconds={PATIENCE}")
        cluster.wait_for_stall("outage")
        postgres_server.stop()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("legionpy._store.outage.PATIENCE_SECONDS", 0.3)
            with pytest.raises(StoreError, match="Can't use the store"):
                cluster.client.submit(task)
    postgres_server.start()
    call = turn.result(PATIENCE).pending[0].id
    assert "will be tried again" not in worker.log()

    cluster.temporal.stop()
    assert turn.poll().status == "paused"
    unreachable = f"Can't use Temporal at {cluster.temporal.address}"
    with pytest.raises(QueueError, match=unreachable):
        cluster.client_of(cluster.agent).submit(task)
    with pytest.raises(QueueError, match=f"{unreachable}.*The decision is stored"):
        turn.approve(call)
    cluster.temporal.start()
    turn.approve(call)

    assert turn.result(PATIENCE).output == ["paid drained", "refunded late"]
    assert [cluster.effects()[name] for name in ("drained", "outage", "late")] == [1, 1, 1]

    # Given time, a draining worker finishes the turn that it has.
    with cluster.flag("stall-last"):
        last = cluster.client.submit(script("till.pay('last')", "final_answer(1)"))
        cluster.wait_for_stall("last")
        worker.signal(signal.SIGTERM)
        until(lambda: "Draining" in worker.log(), "the drain")
    assert (worker.exit_code(), last.poll().output) == (0, 1)
