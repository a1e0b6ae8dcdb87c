"""A fork has what its original had then, and neither it nor its next turn repeats an effect."""

import dataclasses

import pytest

from legionpy import (
    BusyError,
    Component,
    ConfigError,
    File,
    Limits,
    ModelError,
    RateLimit,
    Runs,
    StoreError,
    Usage,
    current_call,
    tool,
)
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import LLM, Subagents
from support.bank import Bank, outcomes
from support.scripts import py, writes


def obeys(request):
    """Runs the first paragraph of its task as code, and answers with its output if it has to."""
    if (last := request.messages[-1].text).startswith("<sandbox_data>"):
        return last
    return py(last.partition("\n\n")[0])


class OwnStore:
    """Has only what `Store` asks for."""

    def __init__(self, store):
        for name in ("acquire", "read", "info", "find", "delete", "close"):
            setattr(self, name, getattr(store, name))


@pytest.fixture(params=["built-in", "own", "none"])
def any_store(request, store):
    return {"built-in": store, "own": OwnStore(store), "none": None}[request.param]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(start, paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return current_call().idempotency_key

    def shop(*tools, **options):
        return start(ScriptedModel(obeys), pay, *tools, **options)

    return shop


def test_a_fork_has_the_messages_variables_and_files_of_then(shop, paid, any_store):
    agent = shop(store=any_store)
    chat = agent.conversation("c", identity="ana")
    given = File("in.txt", b"x" * 100_000)
    chat.send("a = [pay(1)]; rest = iter('xyz'); next(rest); final_answer(1)", files=[given])
    chat.send("open('f', 'w').write('then'); final_answer(a)", inputs={"big": "y" * 100_000})
    chat.send("a.append(pay(2)); next(rest); open('f', 'w').write('later'); final_answer(3)")

    branch = chat.fork(turns=2)
    look = "final_answer([a, next(rest), open('f').read(), len(big), len(open('in.txt').read())])"
    assert branch.send(look).output == [chat.results()[1].output, "y", "then", 100_000, 100_000]
    assert "later" not in str(agent.model.requests[-1].messages)
    assert (branch.identity, len(branch.results()), paid) == ("ana", 3, [1, 2])
    assert chat.send(look).output[1:3] == ["z", "later"]


def test_a_fork_outlasts_its_original_and_its_process(shop, paid, store_url):
    def chat_of(id):
        return shop(Subagents([shop(name="clerk")]), store=store_url).conversation(id)

    def clerk(code):
        return f"Subagents.run('clerk', {code!r}, conversation='k')"

    chat = chat_of("c")
    chat.send("x = big[:70_000]; final_answer(x)", inputs={"big": "y" * 100_000})
    noted = clerk("open('g', 'w').write('w' * 8000); final_answer(0)")
    chat.send(f"open('f', 'w').write('z' * 9000); final_answer({noted})")
    receipt = chat.send("x = None; final_answer(pay(5))").output
    chat.fork(2, id="d")
    with Runs(store_url) as runs:
        runs.delete("c")
        branch = chat_of("d")
        assert len(branch.results()[0].output) == 70_000
        theirs = clerk("final_answer(len(open('g').read()))")
        look = f"final_answer([pay(5), len(x), len(open('f').read()), {theirs}])"
        assert (branch.send(look).output, paid) == ([receipt, 70_000, 9000, 8000], [5])
        assert [info.title[:7] for info in runs.find()] == ["x = big"]


@pytest.mark.parametrize("turns", [0, 1])
def test_a_fork_has_the_history_that_its_original_was_given(shop, any_store, turns):
    history = [{"role": "user", "content": "Order 7."}, {"role": "assistant", "content": "Yes?"}]
    agent = shop(store=any_store)
    chat = agent.conversation(history=history)
    chat.send("final_answer(1)")
    chat.fork(turns, id="d")
    branch = agent.conversation("d", history=history)
    assert "Order 7." in branch.send("final_answer(help.history(turn=0))").output
    assert [each.text for each in agent.model.requests[-1].messages].count("Order 7.") == 1
    with pytest.raises(ConfigError, match="another history"):
        agent.conversation("d", history=history[:1])


def test_what_a_tool_asked_a_model_is_neither_paid_nor_counted_again(shop, store):
    asked = ScriptedModel(lambda _: Reply("ab", usage=Usage(900, 100, cost=0.25)))
    chat = shop(LLM(asked)).conversation("c")
    chat.send("rest = (c for c in LLM.ask('Two letters.')); final_answer(next(rest))")
    before = store.info("c")
    chat.fork(id="d")
    assert (store.info("d").tokens, store.info("d").cost) == (0, 0)
    branch = shop(LLM(asked)).conversation("d")  # a generator comes back only by a replay
    result = branch.send("final_answer(next(rest))")
    assert (result.output, len(asked.requests), store.info("c")) == ("b", 1, before)
    assert store.info("d").tokens == result.usage.total_tokens < 1000 < before.tokens


def test_an_overwritten_value_comes_back_as_it_was_and_is_not_recomputed(shop, tmp_path):
    (tmp_path / "rate").write_text("1")
    agent = shop(mounts={"data": tmp_path})
    chat = agent.conversation()
    chat.send("table = open('data/rate').read() * 50_000; final_answer(0)")
    for number in range(3):
        chat.send(f"table = '{number + 5}' * 50_000; final_answer(0)")
    (tmp_path / "rate").write_text("2")
    assert chat.fork(1).send("final_answer(table[0])").output == "1"


def test_regenerating_a_turn_gives_its_calls_their_recorded_results(shop, paid, any_store):
    chat, task = shop(store=any_store).conversation(), "final_answer([pay(5), pay(5)])"
    first = chat.send(task)
    again = chat.fork(0)
    assert again.send(task).output == first.output
    third = again.fork(0)
    assert [call.outcome for call in third.send(task).steps[0].tool_calls] == ["reused"] * 2
    assert paid == [5, 5]
    third.send(task)  # after an answer, it is a new request
    assert paid == [5, 5, 5, 5]


@pytest.mark.parametrize(
    ("earlier", "edited", "made"),
    [
        (["final_answer(pay(5))"], "pay(6); final_answer(pay(5))", [5, 6]),
        (["final_answer(pay(5))", "final_answer(pay(6))"], "final_answer(pay(5))", [5, 6]),
    ],
)
def test_a_repeat_is_held_once_more_has_happened(shop, paid, earlier, edited, made):
    chat = shop().conversation()
    for task in earlier:
        chat.send(task)
    branch = chat.fork(0)
    [pending] = branch.send(edited).pending
    assert ("pay(amount=5)" in pending.question, paid) == (True, made)
    key = shop().conversation(branch.id).approve(pending.id).output
    assert (paid, key != chat.results()[0].output) == ([*made, 5], True)


@pytest.mark.parametrize("mishap", ["1 / 0", "while True: pass"])
def test_a_step_of_a_fork_that_is_written_again_repeats_nothing(start, bank, mishap):
    task = "final_answer(Bank.pay(5))"
    model = writes(task, f"Bank.pay(5)\n{mishap}", task)
    chat = start(model, bank, limits=Limits(seconds=0.3)).conversation()
    chat.send("Pay.")
    result = chat.fork(0).send("Pay.")
    assert ([outcomes(step) for step in result.steps], bank.paid) == ([["reused"]] * 2, [5])


def test_a_fork_of_a_fork_that_never_answered_knows_what_both_left_out(start, bank):
    pay, other = (py(f"final_answer(Bank.pay({amount}))") for amount in (5, 6))
    chat = start(ScriptedModel([pay, ModelError("Down."), other, pay]), bank).conversation()
    chat.send("Pay.")
    first = chat.fork(0)
    with pytest.raises(ModelError):
        first.send("Pay.")
    first.send("Pay another.")
    assert (first.fork(1).send("Pay.").status, bank.paid) == ("paused", [5, 6])


def test_the_result_of_an_edited_call_does_not_pass_for_that_of_the_proposed_one(start, bank):
    model = writes(*["final_answer(Bank.pay(50))"] * 2)
    chat = start(model, tool(bank, needs_approval=["pay"])).conversation()
    chat.approve(chat.send("Pay.").pending[0].id, arguments={"amount": 5})
    (held,) = chat.fork(0).send("Pay.").pending
    assert ("amount=5" in held.question, "50" in held.question, bank.paid) == (True, False, [5])


def test_a_read_is_made_again(shop):
    prices = iter([1, 2])

    def price() -> int:
        return next(prices)

    chat = shop(tool(price, read_only=True)).conversation()
    chat.send("final_answer(price())")
    assert chat.fork(0).send("final_answer(price())").output == 2


def test_a_failed_turn_can_be_resumed_in_the_original_alone(start, paid):
    replies = [py("x = 1"), ModelError("Down."), py("final_answer(x)"), py("final_answer(x + 1)")]
    chat = start(ScriptedModel(replies)).conversation()
    with pytest.raises(ModelError):
        chat.send("Go.")
    branch = chat.fork()
    assert (branch.resume().status, chat.resume().output) == ("cancelled", 1)
    assert branch.send("Go on.").output == 2


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_sub_agents_conversation_is_forked_with_it(shop, store, is_stored):
    def tell(chat, code):
        return chat.send(f"final_answer(Subagents.run('clerk', {code!r}, conversation='k'))").output

    def agent():
        return shop(Subagents([shop(name="clerk")]), store=store if is_stored else None)

    chat = agent().conversation()
    tell(chat, "n = 1; final_answer(n)")
    tell(chat, "n += 1; final_answer(n)")
    branch = chat.fork(1)
    if is_stored:
        branch = agent().conversation(branch.id)
    assert tell(branch, "n += 10; final_answer(n)") == 11
    assert tell(branch.fork(), "final_answer(n)") == 11
    assert tell(chat, "final_answer(n)") == 2
    children = {result.steps[0].tool_calls[0].children for result in branch.results()}
    assert len(children) == 1
    assert chat.results()[0].steps[0].tool_calls[0].children not in children


def test_a_sub_agents_effect_is_not_repeated_unasked(shop, paid):
    chat = shop(Subagents([shop(name="clerk")])).conversation()
    task = "final_answer(Subagents.run('clerk', 'final_answer(pay(5))'))"
    chat.send(task)
    assert ([each.name for each in chat.fork(0).send(task).pending], paid) == (["pay"], [5])


@pytest.mark.parametrize("is_stored", [True, False])
def test_nor_is_that_of_a_sub_agent_that_is_still_at_work(shop, store, is_stored):
    branches = []
    bank = Bank(during=lambda _: branches.append(chat.fork(0)))
    clerks = Subagents([shop(bank, name="clerk")])
    chat = shop(clerks, store=store if is_stored else None).conversation()
    task = "final_answer(Subagents.run('clerk', 'final_answer(Bank.pay(5))'))"
    chat.send(task)
    assert (branches[0].send(task).status, bank.paid) == ("paused", [5])


@dataclasses.dataclass
class Order:
    status: str


def test_the_hosts_objects_and_a_components_tools_are_there_in_this_process(shop):
    kept = Order("open")

    def order() -> Order:
        return kept

    def close(order: Order) -> bool:
        order.status = "closed"
        return order is kept

    class Desk(Component):
        def prompt(self):
            return ""

        def tools(self):
            return [order, close]

    chat = shop().conversation()
    chat.send("mine = order(); final_answer(0)", components=[Desk()])
    assert chat.fork().send("final_answer([close(mine), mine.status])").output == [True, "closed"]


def test_a_fork_is_not_charged_for_what_it_copies(shop):
    chat = shop(rate_limit=RateLimit(steps=2)).conversation()
    chat.send("final_answer(1)")
    assert chat.fork().fork().send("final_answer(2)").output == 2


def test_what_cant_be_forked_is_refused_and_leaves_nothing(shop, store):
    def wire() -> None: ...

    agent = shop(tool(wire, needs_approval=True))
    chat = agent.conversation("c")
    chat.send("final_answer(1)")
    chat.send("wire()")
    with pytest.raises(BusyError, match="pass turns=1"):
        chat.fork()
    with pytest.raises(ConfigError, match="has 2 turns, not 3"):
        chat.fork(3)
    with pytest.raises(ConfigError, match="turns"):
        chat.fork(-1)
    with pytest.raises(ConfigError, match="exists"):
        chat.fork(1, id="c")
    assert [info.id for info in store.find()] == ["c"]
    assert (chat.fork(1).pending, len(chat.pending)) == ([], 1)


def test_without_a_store_a_file_that_is_no_longer_kept_is_named(shop):
    chat = shop(store=None, limits=Limits(disk_mb=1)).conversation()
    for letter in "abcd":
        chat.send(f"open('f', 'w').write('{letter}' * 700_000); final_answer(0)")
    with pytest.raises(StoreError, match="'f' is no longer kept"):
        chat.fork(1)
