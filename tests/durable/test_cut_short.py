"""What an interruption leaves behind, when a snippet is the caller's or a block is open."""

import asyncio
import threading

import pytest
from pydantic import Field

import legionpy.mcp
from legionpy import Agent, Limits, ModelError, Sandbox, StoreError, current_call, tool
from legionpy._agent.agent import registry_of
from legionpy.models import Reply
from legionpy.stores import open_store
from legionpy.testing import ScriptedModel
from support.bank import follows
from support.mcp_clients import TOKENS, handle_of, http_client, repl, serving
from support.scripts import py


def test_a_sub_agent_does_not_repeat_a_call_that_its_sandbox_has_in_doubt():
    paid = []

    def pay(who: str):
        paid.append(who)
        if len(paid) == 1:
            raise KeyboardInterrupt

    def helper(task: str):
        return current_call().delegate(payer, task)

    payer = Agent(follows("pay('ann')", Reply("I could not.")), tools=[pay])
    with payer, Sandbox([pay, tool(helper, idempotent=True)]) as box:
        with pytest.raises(KeyboardInterrupt):
            box.run("pay('ann')")
        assert box.run("helper('Pay Ann.')").value == "I could not."
    assert paid == ["ann"]


def test_a_failed_snippet_of_an_mcp_client_is_closed_with_its_turn(tmp_path, monkeypatch):
    paid, store = [], open_store(tmp_path / "runs.db")
    acquire = store.acquire

    class LostOnce:
        def __init__(self, *args, **options):
            self.writer = acquire(*args, **options)
            self.close = self.writer.close

        def append(self, entries, progress=None):
            if len(paid) == 2 and any(b"SnippetFinished" in each for each in entries):
                monkeypatch.undo()
                raise StoreError("The database is gone.")
            self.writer.append(entries, progress)

    def pay(who: str):
        paid.append(who)
        if len(paid) == 2:
            raise SystemExit

    async def session(url):
        async with http_client(url, "ann") as client:
            handle = handle_of(await repl(client, "x = 1"))
            for _ in range(2):
                await repl(client, "pay('a'); pay('b')", handle)

    monkeypatch.setattr(store, "acquire", LostOnce)
    with (
        Agent(tools=[pay], store=store) as agent,
        serving(legionpy.mcp.app(agent, auth=TOKENS, require_jail=False)) as url,
    ):
        asyncio.run(session(url))
    store.close()
    assert paid == ["a", "b"]


def test_past_the_journals_limit_a_variable_is_lost_alone_and_only_if_it_needs_replay():
    def big() -> str:
        return "x" * 600_000

    with Sandbox([big], limits=Limits(journal_mb=1, memory_mb=64)) as box:
        box.run("a", inputs={"a": 7})
        box.run("text = big()")
        box.run("letters = (c for c in text + big())")
        for code in ("len(big()), next(letters)", "len(big()), next(letters)", "bytearray(2**30)"):
            box.run(code)
        assert box.run("a, len(text)").value == (7, 600_000)
        lost = box.run("next(letters)")
        assert lost.error.type == "VariablesLost"
        assert "limit of 1 MB. Gone: letters." in lost.error.message
        assert "as they were" not in lost.observation
        assert {variable.name for variable in box.run("a").variables} == {"text", "a"}


def test_cancelling_a_failed_turn_leaves_a_later_one_alone(tmp_path):
    def pay(): ...

    model = ScriptedModel([ModelError("Down."), py("pay()")])
    with Agent(model, tools=[tool(pay, needs_approval=True)], store=tmp_path / "r.db") as agent:
        chat = agent.conversation("c")
        with pytest.raises(ModelError):
            chat.send("First.")
        chat.send("Second.")
        turns = registry_of(agent).open("c", None)  # as a Temporal worker does it
        turns.cancel(only=turns.stored.journal.turns[0])
        assert [each.status for each in chat.results()] == ["failed", "paused"]


def test_a_rule_whose_defaults_fail_leaves_the_call_to_a_person(tmp_path):
    def send(tag: str = Field(default_factory=lambda: 1 / 0)): ...

    tools = [tool(send, needs_approval=lambda name, arguments: False)]
    with Agent(follows("send()"), tools=tools, store=tmp_path / "r.db") as agent:
        assert agent.run("Go.").status == "paused"


class Block:
    def __init__(self):
        self._log, self._inside, self._go = [], threading.Event(), threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self._log.append(str(error))

    def write(self):
        self._inside.set()
        assert self._go.wait(60)
        self._log.append("written")


def test_closing_the_agent_does_not_end_a_block_under_an_approved_call(tmp_path):
    block = Block()
    tools = [
        tool(
            lambda: block,
            name="begin",
            handles=[Block],
            needs_approval=["Block.write"],
            idempotent=["Block.__enter__"],
        )
    ]
    agent = Agent(follows("with begin() as b: b.write()"), tools=tools, store=tmp_path / "r.db")
    chat = agent.conversation()
    approving = threading.Thread(target=chat.approve, args=[chat.send("Go.").pending[0].id])
    approving.start()
    assert block._inside.wait(60)
    agent.close()
    block._go.set()
    approving.join()
    agent.store.close()
    assert block._log == ["written", "The step was stopped."]


def test_a_block_hears_of_the_limit_that_ended_it():
    block = Block()
    begin = tool(lambda: block, name="begin", handles=[Block])
    with Sandbox([begin], limits=Limits(seconds=0.5)) as box:
        step = box.run("with begin():\n    sum(range(10**12))")
    assert block._log == [step.error.message]
