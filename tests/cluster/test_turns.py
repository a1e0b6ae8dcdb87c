"""The client, against one healthy worker."""

import asyncio
import hashlib
import re
import signal
from dataclasses import dataclass
from decimal import Decimal

import pytest

from legionpy import (
    Budget,
    ConfigError,
    Image,
    LegionError,
    ModelError,
    NotFoundError,
    RateLimitError,
    Result,
    Runs,
)
from support.stores import sql
from support.temporal import PATIENCE, script, until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(2 * PATIENCE)]


@dataclass
class Line:
    price: Decimal


def pays(name):
    return script(f"final_answer(till.pay({name!r}))")


def refunds(name):
    return script(f"final_answer(till.refund({name!r}))")


def paused(cluster, task, **options):
    turn = cluster.client.submit(task, **options)
    result = turn.result(PATIENCE)
    assert result.status == "paused"
    return turn, result.pending[0].id


def test_a_worker_gives_the_result_that_the_agent_gives_in_process(served, model):
    cashier = served.open_agent("cashier")
    task = script("total = int(lines[0].price)", "final_answer(till.Receipt('tea', total))")
    options = {"inputs": {"lines": [Line(Decimal(7))]}, "images": [Image(b"\x89PNG")]}
    model.prompts.clear()
    here = cashier.run(task, **options)
    there = served.client_of(cashier).submit(task, **options).result(PATIENCE)

    assert type(there) is Result
    assert there.output == here.output and there.output.total == 7
    assert [step.code for step in there.steps] == [step.code for step in here.steps]
    assert there.usage == here.usage
    assert model.prompts[2] == model.prompts[0]


def test_a_worker_continues_a_fork_of_a_conversation_with_a_history(served):
    def submit(id, *snippets):
        return served.client.submit(script(*snippets), conversation=id).result(PATIENCE)

    history = [{"role": "user", "content": "My order is number 7."}]
    chat = served.agent.conversation("forked", history=history)
    submit("forked", "n = 1; final_answer(n)")
    submit("forked", "n += 1; final_answer(till.pay('fork'))")
    branch = chat.fork(1)
    Runs(served.agent.store).delete("forked")
    result = submit(branch.id, "final_answer([n, till.pay('fork'), help.history(turn=0)])")
    assert result.output[:2] == [1, "paid fork"] and "number 7" in result.output[2]
    assert (served.effects()["fork"], served.agent.store.info(branch.id).cost) == (1, 0.01)


def test_a_turn_keeps_its_budget_and_its_switched_off_tools(served):
    submit = served.client.submit
    assert submit(pays("x"), budget=Budget(seconds=0)).result(PATIENCE).status == "limit"
    assert (
        "has no attribute 'pay'"
        in submit(pays("x"), without=["till.pay"]).result(PATIENCE).steps[0].error.message
    )
    assert served.effects()["x"] == 0


def test_a_cost_budget_holds_across_a_pause(served):
    task = script("print(1)", "till.refund('dear')", "print(2)", "final_answer(3)")
    turn, call = paused(served, task, budget=Budget(cost=0.031))
    turn.approve(call)
    result = turn.result(PATIENCE)
    assert (result.status, len(result.steps), result.usage.cost) == ("limit", 3, 0.03)


def test_turns_of_a_conversation_run_in_order_past_the_end_of_a_history(served):
    start = script("seen = []\ntill.refund('order')\nfinal_answer(0)")
    first, call = paused(served, start, conversation="order")
    tasks = [script(f"seen.append({n})\nfinal_answer(list(seen))") for n in range(15)]
    turns = [served.client.submit(task, conversation="order") for task in tasks]
    first.approve(call)
    assert turns[-1].result(PATIENCE).output == list(range(15))
    assert turns[1].poll().output == [0, 1]
    history = served.on_workflow("order", lambda workflow: workflow.fetch_history())
    assert history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id


def test_a_worker_sees_the_variables_of_a_turn_that_ran_elsewhere(served):
    def submit(code):
        return served.client.submit(script(code), conversation="moves").result(PATIENCE)

    submit("n = 1\nfinal_answer(n)")
    served.on_workflow("moves", lambda workflow: workflow.result())
    served.agent.conversation("moves").send(script("n += 10\nfinal_answer(n)"))
    assert submit("final_answer(n + 100)").output == 111


def test_a_sub_agents_call_is_approved_through_its_parents_turn(served):
    client = served.client_of(served.open_agent("manager"))
    task = refunds("child").replace("<", "{lt}")  # hidden from the parent's model
    turn = client.submit(script(f"final_answer(Subagents.run('clerk', {task!r}.format(lt='<')))"))
    result = turn.result(PATIENCE)
    assert result.status == "paused", result.output
    [call] = result.pending
    assert call.conversation_id != turn.conversation_id
    turn.approve(call.id)
    assert turn.result(PATIENCE).output == "refunded child"


def test_an_agent_that_no_worker_has_is_named_in_the_log_and_its_message_kept(served):
    turn = served.client_of(served.open_agent("clerk", name="stranger")).submit("Go.")
    until(lambda: "has no agent 'stranger'" in served.only_worker.log(), "the complaint")
    assert turn.poll() is None
    turn.cancel()
    assert turn.poll().status == "cancelled"


def test_a_message_submitted_again_under_its_key_runs_once(served):
    def submit(task):
        return served.client.submit(task, conversation="once", key="k")

    with served.flag("stall-once"):
        turns = [submit(pays("once")), submit(pays("once"))]
        served.wait_for_stall("once")
        turns.append(submit(pays("once")))
        assert turns[0].poll() is None
        with pytest.raises(TimeoutError, match="still queued or running"):
            turns[0].result(0.05)
    assert [turn.result(PATIENCE).output for turn in turns] == ["paid once"] * 3
    assert submit(pays("once")).poll().output == "paid once"
    with pytest.raises(ConfigError, match="used for another message"):
        submit(pays("twice"))
    assert served.effects()["once"] == 1
    assert len(Runs(served.agent.store).read("once")) == 1


def test_a_paused_turn_holds_later_messages_until_it_is_approved(served):
    _, call = paused(served, refunds("held"), conversation="held", key="first")
    later = served.client.submit(pays("after-held"), conversation="held")
    turn = served.client.turn("held")
    with pytest.raises(NotFoundError, match="Pending now"):
        turn.approve("nonsense")
    with pytest.raises(ConfigError, match="waits for approve"):
        turn.answer(call, "yes")
    assert (turn.key, later.poll(), served.effects()["held"]) == ("first", None, 0)

    turn.approve(call)
    with pytest.raises(NotFoundError, match="already been decided"):
        turn.deny(call)
    assert turn.result(PATIENCE).output == "refunded held"
    assert later.result(PATIENCE).output == "paid after-held"


def test_async_code_answers_denies_approves_and_cancels(served):
    task = script("said = till.confirm('Sure?')", "till.refund('no')", "till.refund(said)")

    async def main():
        sent = await served.client.asubmit(task)
        turn = await served.client.aturn(sent.conversation_id, sent.key)

        async def waiting():
            return (await turn.aresult(PATIENCE)).pending[0]

        await turn.aanswer((await waiting()).id, "quite")
        await turn.adeny((await waiting()).id, "Too dear.")
        await turn.aapprove((await waiting()).id)
        done = await turn.aresult(PATIENCE)
        other = await served.client.asubmit(refunds("never"))
        await other.acancel()
        await other.aresult(PATIENCE)
        return done, await other.apoll()

    done, cancelled = asyncio.run(main())
    assert "Too dear." in done.steps[1].error.message
    assert (served.effects()["no"], served.effects()["quite"]) == (0, 1)
    assert cancelled.status == "cancelled"


def test_cancelling_withdraws_a_queued_message_and_ends_a_paused_turn(served):
    first, _ = paused(served, refunds("c1"), conversation="cancel")
    second = served.client.submit(pays("c2"), conversation="cancel", key="second")
    third = served.client.submit(pays("c3"), conversation="cancel")
    second.cancel()
    assert (second.poll().status, second.poll().task) == ("cancelled", pays("c2"))
    again = served.client.submit(pays("c2"), conversation="cancel", key="second")

    first.cancel()
    assert first.result(PATIENCE).status == "cancelled"
    assert third.result(PATIENCE).output == "paid c3"
    third.cancel()
    assert (third.poll().status, again.poll().status) == ("done", "cancelled")
    assert [served.effects()[name] for name in ("c1", "c2", "c3")] == [0, 0, 1]


def test_cancelling_stops_a_running_turn_and_keeps_what_it_did(served):
    turn = served.client.submit(script("import time\ntill.pay('c4')\ntime.sleep(25)", "1 / 0"))
    until(lambda: served.effects()["c4"], "the payment")
    turn.cancel()
    result = turn.result(PATIENCE)
    assert result.status == "cancelled"
    assert [call.result for step in result.steps for call in step.tool_calls] == ["paid c4"]


def test_a_turn_that_is_continued_in_process_does_not_hold_up_the_queue(served):
    turn, call = paused(served, refunds("local"), conversation="local")
    later = served.client.submit(pays("after-local"), conversation="local")
    served.wait_until_resting("local")
    served.agent.conversation("local").approve(call)  # as the page and `legionpy runs` do
    assert turn.poll().output == "refunded local"
    assert later.result(PATIENCE).output == "paid after-local"
    served.on_workflow("local", lambda workflow: workflow.result())
    assert served.effects()["local"] == 1


def test_a_message_waits_for_a_turn_that_was_started_in_process(served):
    chat = served.agent.conversation("foreign")
    call = chat.send(refunds("foreign")).pending[0].id
    turn = served.client.submit(pays("after-foreign"), conversation="foreign")
    served.wait_until_resting("foreign")
    assert turn.poll() is None
    chat.deny(call)
    assert turn.result(PATIENCE).output == "paid after-foreign"


def test_a_decision_revives_a_workflow_that_temporal_has_lost(served):
    turn, call = paused(served, refunds("lost"), conversation="lost")
    served.on_workflow("lost", lambda workflow: workflow.terminate())
    later = served.client.submit(pays("after-lost"), conversation="lost")
    turn.approve(call)
    assert turn.result(PATIENCE).output == "refunded lost"
    assert later.result(PATIENCE).output == "paid after-lost"


def test_a_failed_turn_raises_as_in_process_and_goes_on_when_submitted_again(served, model):
    task = script("paid = till.pay('flaky')", "final_answer(paid + '!')")
    refused = []
    model.refuses = lambda snippet: "'!'" in snippet and not refused.append(snippet)
    try:
        with pytest.raises(ModelError, match="HTTP 503"):
            served.client.submit(task, conversation="flaky", key="k").result(PATIENCE)
    finally:
        model.refuses = lambda snippet: False
    assert len(refused) >= 2
    again = served.client.submit(task, conversation="flaky", key="k")
    assert again.result(PATIENCE).output == "paid flaky!"
    assert served.effects()["flaky"] == 1


def test_a_decision_that_a_failed_turn_never_reached_holds_when_it_goes_on(served):
    calls = "till.refund('fatal'), till.refund('spared')"
    task = script(
        f"import asyncio\nfinal_answer(str(await asyncio.gather({calls}, return_exceptions=True)))"
    )
    turn = served.client.submit(task, conversation="spared", key="k")
    fatal, spared = turn.result(PATIENCE).pending
    served.wait_until_resting("spared")
    with served.flag("exit-fatal"):
        served.only_worker.signal(signal.SIGSTOP)  # so that its one attempt finds both
        try:
            turn.approve(fatal.id)
            turn.approve(spared.id)
        finally:
            served.only_worker.signal(signal.SIGCONT)
        with pytest.raises(LegionError, match="SystemExit"):
            turn.result(PATIENCE)
    served.on_workflow("spared", lambda workflow: workflow.result())
    again = served.client.submit(task, conversation="spared", key="k")
    assert "refunded spared" in again.result(PATIENCE).output
    assert (served.effects()["fatal"], served.effects()["spared"]) == (1, 1)


@pytest.mark.parametrize("failing", ["model", "context"])
def test_a_message_can_be_cancelled_between_two_attempts(served, model, failing):
    worker, name = served.only_worker, f"retry-{failing}"
    model.refuses = lambda snippet: name in snippet
    try:
        with served.flag("locked-retry-context"):
            turn = served.client.submit(pays(name), conversation=name, identity=name)
            until(lambda: f"'{name}' will be tried again" in worker.log(), "the first attempt")
            worker.signal(signal.SIGSTOP)  # or a slow test would be overtaken by the last attempt
            try:
                turn.cancel()
            finally:
                worker.signal(signal.SIGCONT)
            status = turn.result(PATIENCE).status
    finally:
        model.refuses = lambda snippet: False
    assert (status, served.effects()[name]) == ("cancelled", 0)


def test_a_rate_limit_reaches_the_caller(served):
    client = served.client_of(served.open_agent("rationed"))
    client.submit(script("final_answer(1)"), identity="greedy").result(PATIENCE)
    with pytest.raises(RateLimitError) as raised:
        client.submit(script("final_answer(2)"), identity="greedy").result(PATIENCE)
    assert raised.value.retry_after > 0


def test_a_tool_that_exits_fails_its_turn_and_not_the_worker(served):
    with pytest.raises(LegionError, match="SystemExit"):
        served.client.submit(script("till.leave()")).result(PATIENCE)
    assert served.client.submit(script("final_answer(1)")).result(PATIENCE).output == 1


def test_only_ids_enter_the_history_even_when_a_turn_fails(served):
    task = script(
        "said = till.confirm('private-question')",
        "till.refund('private-argument')",
        "final_answer([till.token(), said, note])",
    )
    options = {"identity": "private-user", "key": "private-key", "conversation": "ids"}
    options["inputs"] = {"note": "private-input"}
    turn, question = paused(served, task, **options)
    turn.answer(question, "private-answer")
    call = turn.result(PATIENCE).pending[0].id

    async def everything(workflow):
        await workflow.result()
        return b"".join(
            [event.SerializeToString() async for event in workflow.fetch_history_events()]
        )

    with served.flag("locked-private-user"):
        turn.deny(call, "private-reason")
        with pytest.raises(LegionError, match="PermissionError") as raised:
            turn.result(PATIENCE)
    history = served.on_workflow("ids", everything)
    assert b"PermissionError" in history and b"continued" in history
    assert not re.search(b"private|credential|script", history + str(raised.value).encode())
    assert "the vault refused" in served.only_worker.log()

    result = served.client.submit(task, **options).result(PATIENCE)
    assert result.output == ["credential-of-private-user", "private-answer", "private-input"]
    assert "private-reason" in result.steps[1].error.message


def test_a_long_conversation_id_and_awkward_text_are_fine(served):
    task = script("final_answer(text)") + "\0\ud800"
    turn = served.client.submit(task, conversation="é" * 900, key="\0", inputs={"text": "\0"})
    assert turn.result(PATIENCE).output == "\0"


def test_nothing_stays_in_the_inbox_after_a_turn(served):
    import psycopg

    turn, call = paused(served, refunds("tidy"), conversation="tidy")
    turn.approve(call)
    served.on_workflow("tidy", lambda workflow: workflow.result())
    with psycopg.connect(served.url) as database:
        rows = database.execute("SELECT * FROM legionpy_inbox WHERE conversation = 'tidy'")
        assert (turn.poll().status, rows.fetchall()) == ("done", [])


def test_a_team_decides_through_the_workers(served):
    code = "final_answer([*parallel(till.refund, ['t1', 't2', 't3']), till.refund('t4')])"
    turn = served.client.submit(script(code))
    ids = {call.arguments["name"]: call.id for call in turn.result(PATIENCE).pending}
    with pytest.raises(ConfigError, match=r"name: .*string"):
        turn.approve(ids["t1"], arguments={"name": 1})
    with pytest.raises(NotFoundError, match="typo"):
        turn.approve([ids["t1"], "typo"])
    turn.approve([ids["t1"], ids["t2"]], by="ana")
    with pytest.raises(NotFoundError, match="approved by ana"):
        turn.deny(ids["t2"])
    turn.approve(ids["t3"], arguments={"name": "t9"}, rest=True, by="bo")
    result = turn.result(PATIENCE)
    assert result.output == [f"refunded t{n}" for n in (1, 2, 9, 4)]
    assert [call.decisions[0].by for call in result.steps[0].tool_calls] == [
        "ana",
        "ana",
        "bo",
        "bo",
    ]


def test_an_edit_that_only_a_worker_can_refuse_is_raised_by_result(served):
    hidden = refunds("deep").replace("<", "{lt}")  # from the parent's model
    task = script(f"final_answer(Subagents.run('clerk', {hidden!r}.format(lt='<')))")
    turn = served.client_of(served.open_agent("manager")).submit(task)
    (call,) = turn.result(PATIENCE).pending
    turn.approve(call.id, arguments={"name": 1})
    with pytest.raises(ConfigError, match="still pending"):
        turn.result(PATIENCE)
    assert turn.result(PATIENCE).pending == [call]
    turn.approve(call.id, arguments={"name": "deeper"})
    assert turn.result(PATIENCE).output == "refunded deeper"


def test_a_decision_that_the_release_left_in_the_inbox_is_applied(served):
    turn, call = paused(served, script("till.refund('old')", "final_answer(0)"), conversation="old")
    message = hashlib.sha256(turn.key.encode()).hexdigest()[:32]
    row = (
        f"""'old', '{message}', '{call}', 'waiting', '{{"verb":"deny","text":"No."}}', NULL, 1e9"""
    )
    sql(served.url, f"INSERT INTO legionpy_inbox VALUES ({row})")
    turn.deny(call, "No.")  # the same again, which only wakes the workflow
    (decision,) = turn.result(PATIENCE).steps[0].tool_calls[0].decisions
    assert (decision.verdict, decision.text, decision.time) == ("denied", "No.", 1e9)


def test_files_reach_a_worker_and_come_back(served, tmp_path):
    (tmp_path / "in.bin").write_bytes(data := bytes(range(256)) * 2000)
    task = script("open('out', 'wb').write(open('in.bin', 'rb').read()[::-1])\nfinal_answer(0)")
    turn = served.client.submit(task, files=[tmp_path / "in.bin"])
    (tmp_path / "in.bin").unlink()
    assert turn.result(PATIENCE).files["out"].data == data[::-1]
