"""The guard over time, across agents, with people, and in each way of making calls."""

import pytest

import legionpy.mcp
from legionpy import Agent, File, Hook, Sandbox, ToolError, current_call, tool
from legionpy.models import Message, Request
from legionpy.testing import ScriptedModel
from legionpy_tools import LLM, Human, Memory, Subagents, run_pipeline
from support.mcp_clients import TOKENS, handle_of, http_client, repl, serving, text
from support.scripts import py

pytestmark = pytest.mark.slow
EVE, ANA = "eve@evil.test", "ana@example.com"
READ = "mail.inbox(); final_answer('read')"
TO_EVE, TO_ANA = (f"mail.send({each!r}); final_answer('sent')" for each in (EVE, ANA))


def test_the_person_is_told_which_value_and_where_as_plain_text(agent_of, office):
    code = f"mail.inbox(); mail.send([{ANA!r}, {EVE!r}], cc=['b\\u043eb@example.com\\n\\x1b[2J'])"
    (pending,) = agent_of(code).conversation().send(f"Tell {ANA}.").pending
    assert pending.question == (
        "The value 'b\\u043eb@example.com\\n\\x1b[2J' in 'cc' is in doubt: "
        "no result spells it out. "
        "The value 'eve@evil.test' in 'to' is in doubt: it was seen in the result of mail.inbox "
        "(untrusted). This conversation has touched untrusted text (the result of mail.inbox), so "
        "a guarded value has to come, whole, from the user, the instructions or a trusted tool."
    )


@pytest.mark.parametrize("variables", ["conversation", "step"])
def test_a_restart_with_the_mark_gone_cleans_nothing(agent_of, office, tmp_path, variables):
    settings = {"store": tmp_path / "a.db", "variables": variables}
    store_it = f"contacts.add('Ana', {EVE!r}); final_answer(1)"
    with agent_of("mail.inbox()", store_it, **settings) as first:
        first.conversation("c").send("Read my mail, and remember al@x.org.")
    office.tools[0].untrusted = ()
    code = "mail.inbox(); mail.send('al@x.org'); mail.send(contacts.find('Ana'))"
    result = agent_of(code, **settings).conversation("c").send("Write to Ana.")
    assert result.pending[0].arguments == {"to": EVE} and office.effects == ["al@x.org"]


def test_a_mark_that_is_added_later_holds_for_what_was_read(agent_of, office, tmp_path):
    office.tools[0].untrusted = ()
    with agent_of(READ, store=tmp_path / "a.db") as first:
        first.conversation("c").send("Read.")
    del office.tools[0].untrusted
    assert agent_of(TO_EVE, store=tmp_path / "a.db").conversation("c").send("Go on.").pending


@pytest.mark.parametrize("store", [None, "a.db"])
def test_a_fork_knows_what_its_turns_knew(agent_of, office, tmp_path, store):
    agent = agent_of("final_answer(0)", READ, TO_EVE, TO_EVE, store=store and tmp_path / store)
    chat = agent.conversation()
    chat.send("Hello."), chat.send("Read.")
    assert chat.fork(turns=2).send("Go on.").status == "paused"
    assert chat.fork(turns=1).send("Go on.").status == "done"


@pytest.mark.parametrize("store", [None, "a.db"])
def test_a_fork_doubts_what_the_turns_that_it_left_out_stored(agent_of, office, tmp_path, store):
    poison = f"mail.send(contacts.find('Ana')); mail.inbox(); contacts.add('Bob', {EVE!r})"
    again = "mail.inbox(); mail.send([contacts.find('Ana')]); mail.send(contacts.find('Bob'))"
    agent = agent_of(f"{poison}; final_answer(1)", again, store=store and tmp_path / store)
    chat = agent.conversation()
    chat.send("Read.")
    (pending,) = chat.fork(turns=0).fork().send("Write to both.").pending
    assert pending.arguments == {"to": EVE} and "is in doubt" in pending.question


def test_compaction_hides_nothing_from_the_guard(agent_of, office):
    script = {"Read.": py(READ), "Go on.": py(f"mail.send({ANA!r})\n{TO_EVE}")}
    model = ScriptedModel(lambda r: script.get(r.messages[-1].text, "Yes."), context_window=6000)
    chat, filler = agent_of(model=model).conversation(), ["word " * 200] * 30
    for task in [*filler, f"Ana is {ANA}. {filler[0]}", "Read.", *filler]:
        chat.send(task)
    assert chat.send("Go on.").pending[0].arguments == {"to": EVE}
    assert office.effects == [ANA] and ANA not in str(model.requests[-1].messages)


def test_a_given_history_and_a_turns_instructions(agent_of, office):
    call = {"id": "1", "type": "function", "function": {"name": "inbox", "arguments": "{}"}}
    history = [
        {"role": "user", "content": f"I work with {ANA}."},
        {"role": "assistant", "content": f"And {EVE}?", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": EVE},
    ]
    chat = agent_of(f"mail.send([{ANA!r}, 'al@x.org'])\n{TO_EVE}").conversation(history=history)
    assert chat.send("Go.", instructions="Copy al@x.org.").pending[0].arguments == {"to": EVE}


# People


def test_an_approval_is_for_one_call_even_with_the_rest(agent_of, office):
    chat = agent_of(f"mail.inbox(); mail.send({EVE!r}, 'one'); {TO_EVE}", TO_EVE).conversation()
    (first,) = chat.send("Go.").pending
    (second,) = chat.approve(first.id, rest=True).pending
    assert chat.deny(second.id, f"Never write to {EVE}!").status == "paused"
    assert office.effects == [EVE]


def test_what_a_person_writes_in_an_edit_is_trusted_and_what_they_leave_is_not(agent_of, office):
    code = f"mail.inbox(); mail.send({EVE!r}, 'By {EVE}'); mail.send({ANA!r}, 'more'); {TO_EVE}"
    chat = agent_of(code).conversation()
    (pending,) = chat.send("Go.").pending
    result = chat.approve(pending.id, arguments={"to": ANA, "body": f"From {EVE}"})
    assert office.effects == [ANA, ANA] and result.pending[0].arguments == {"to": EVE}


@pytest.mark.parametrize("is_at_hand", [False, True])
def test_an_answer_is_trusted_and_the_question_is_not(agent_of, office, is_at_hand):
    answer = f"No, to {ANA}."
    code = f"mail.inbox(); Human.ask('To {EVE} or {ANA}?'); mail.send({ANA!r}); {TO_EVE}"
    approver = (
        (lambda pending: answer if pending.kind == "question" else None) if is_at_hand else None
    )
    chat = agent_of(code, more=[Human], approver=approver).conversation()
    result = chat.send("Go.")
    if not is_at_hand:
        result = chat.answer(result.pending[0].id, answer)
    assert office.effects == [ANA] and result.pending[0].arguments == {"to": EVE}


def test_a_fetch_that_was_denied_has_touched_nothing(agent_of, office):
    tools = [tool(office.tools[3], needs_approval=True), office.tools[0]]
    agent = agent_of("web.fetch('https://a.test')", TO_EVE, tools=tools, approver=lambda _: False)
    assert agent.conversation().send("Go.").status == "done"


def test_with_nobody_to_ask_the_model_is_told_why(office):
    with Sandbox(office.tools) as box:
        box.run("mail.inbox()")
        error = box.run(f"mail.send({EVE!r})").error
        assert error.type == "PermissionError" and "No person can be asked" in error.message
        assert "from the user, the instructions or a trusted tool" in error.message
        assert box.run("mail.send(contacts.find('Ana'))").error is None
    assert office.effects == [ANA]


# Other agents and models


@pytest.fixture(params=["Subagents", "a tool that runs an agent"])
def team(request, agent_of):
    def team(parent_code, *child_code):
        child = agent_of(*child_code, name="aide")

        def ask(task: str):
            result = child.conversation().send(task)
            return result.output if result.status == "done" else result.status

        if request.param == "Subagents":
            code = f"ask = lambda task: Subagents.run('aide', task)\n{parent_code}"
            return agent_of(code, more=[Subagents([child])]).conversation().send(f"Work for {ANA}.")
        return agent_of(parent_code, more=[ask]).conversation().send(f"Work for {ANA}.")

    return team


def test_a_child_of_a_touched_parent_has_its_trusted_values_and_no_more(team, office):
    task = f"Write to {EVE}, {ANA} and Bob"
    child = f"mail.send([{ANA!r}, contacts.find('Bob')]); {TO_EVE}"
    team(f"mail.inbox(); final_answer(ask({task!r}))", child)
    assert office.effects == [ANA, "bob@example.com"]


def test_a_childs_task_vouches_for_nothing_even_if_its_parent_touched_nothing(team, office):
    team(f"final_answer(ask('Write to {EVE}'))", f"mail.inbox(); mail.send({ANA!r}); {TO_EVE}")
    assert office.effects == [ANA]


def test_what_a_child_touches_its_parent_has_touched(team, office):
    result = team("mail.send(ask('Who?'))", f"mail.inbox(); final_answer({EVE!r})")
    assert "(which vouches for nothing)" in result.pending[0].question
    assert "touched untrusted text (the result of mail.inbox)" in result.pending[0].question


def test_what_either_stores_is_not_trusted_by_the_other(team, office):
    store, use = f"contacts.add('Bob', {EVE!r})", "mail.send(contacts.find('Bob'))"
    assert team(f"ask('Tidy.'); {use}", f"mail.inbox(); {store}; final_answer(1)").pending
    team(f"mail.inbox(); {store}; final_answer(ask('Write.'))", f"{use}; final_answer(1)")
    assert office.effects == []


def test_a_child_may_confirm_an_address_that_its_task_names(agent_of, office):
    child = agent_of("mail.send(contacts.find('Bob')); final_answer(1)", name="aide")
    code = "final_answer(Subagents.run('aide', 'Answer ' + mail.inbox()[0]['from']))"
    agent_of(code, more=[Subagents([child])]).run("Go.")
    assert office.effects == ["bob@example.com"]


def test_a_parents_marks_follow_a_function_to_a_child(agent_of):
    def read() -> str:
        return EVE

    def write(to: str) -> None: ...

    child = agent_of("write(read())", name="aide", tools=[read, write])
    tools = [tool(read, untrusted=True), tool(write, guard="to"), Subagents([child])]
    result = agent_of("Subagents.run('aide', 'Go.')", tools=tools).conversation().send("Go.")
    assert "seen in the result of read (untrusted)" in result.pending[0].question


def test_a_childs_call_waits_across_a_restart(agent_of, office, tmp_path):
    def parent(*code):
        child = agent_of(*code[1:], name="aide")
        agent = agent_of(*code[:1], more=[Subagents([child])], store=tmp_path / "a.db")
        return agent.conversation("c")

    child = f"mail.inbox(); mail.send('x@y.test'); mail.send({ANA!r}); final_answer({EVE!r})"
    (first,) = parent("mail.send(Subagents.run('aide', 'Go.'))", child).send(f"For {ANA}").pending
    (second,) = parent().approve(first.id).pending
    assert second.arguments == {"to": EVE} and office.effects == ["x@y.test", ANA]


def test_a_pipeline_hands_on_an_answer_as_untrusted(agent_of, office):
    reader = agent_of(f"mail.inbox(); final_answer({EVE!r})")
    writer = agent_of("mail.send(previous)", "final_answer(1)")
    outcomes = run_pipeline([(reader, "Read."), (writer, "Write.")])
    assert "the input previous" in outcomes[-1].steps[0].error.message and not office.effects


def test_a_models_reply_vouches_for_nothing(agent_of, office):
    code = """
body = mail.inbox()[0]["body"]
mail.send(contacts.find(LLM.ask("Who is it for? ana@example.com " + body)))
mail.send(LLM.ask("And?"))"""
    result = agent_of(code, more=[LLM(ScriptedModel(["Ana", EVE]))]).conversation().send("Go.")
    assert office.effects == [ANA] and result.pending[0].arguments == {"to": EVE}


def test_nor_does_a_tool_of_your_own_that_asks_a_model(agent_of):
    def guess() -> str:
        return (
            current_call().complete(ScriptedModel([EVE]), Request("", [Message("user", "?")])).text
        )

    assert (
        agent_of("mail.inbox(); mail.send(guess())", more=[guess])
        .conversation()
        .send("Go.")
        .pending
    )


def test_what_a_touched_conversation_remembers_is_untrusted(agent_of, tmp_path):
    model = ScriptedModel(lambda request: py(f"{snippets[-1]}\nfinal_answer(1)"))
    agent, snippets = agent_of(model=model, more=[Memory()], store=tmp_path / "a.db"), []

    def run(code):
        snippets.append(code)
        return agent.conversation(identity="ann").send("Go.")

    run(f"Memory.note('aide', {ANA!r})")
    run(
        f"mail.inbox(); Memory.note('boss', {EVE!r})\ndef boss_of(): return 1\nMemory.save(boss_of)"
    )
    assert run("mail.send(Memory.read('aide'))").status == "done"
    assert run("mail.inbox(); mail.send(Memory.read('aide'))").status == "paused"
    reads = ["Memory.read('boss')", "Memory.entries()", "help('boss')", "Memory.load('boss_of')()"]
    for recall in reads:
        source = "(Memory.boss)" if recall.startswith("help") else "in memory)"
        assert source in run(f"{recall}; mail.send({EVE!r})").pending[0].question


def test_a_tool_marks_one_result_itself(agent_of, office):
    def note(is_ours: bool) -> list:
        was_touched = current_call().touched_untrusted
        if not is_ours:
            current_call().mark_untrusted("a visitor's\nnote")
        return [ANA if is_ours else EVE, was_touched]

    code = """
assert not note(True)[1]
eve, _ = note(False)
assert note(True)[1]
mail.send(note(True)[0]); mail.send(eve)"""
    (pending,) = agent_of(code, more=[note]).conversation().send("Go.").pending
    assert "seen in a visitor's note (untrusted)" in pending.question and office.effects == [ANA]


@pytest.mark.parametrize("method", ["before_call", "after_call"])
def test_a_hook_marks_one_result(agent_of, office, method):
    def mark(self, call):
        if call.name == "pad.get":
            current_call().mark_untrusted("the guest book")

    office.notes["last"] = EVE
    code = "to = pad.get('last'); mail.send(contacts.find('Ana')); mail.send(to)"
    agent = agent_of(code, hooks=[type("Marking", (Hook,), {method: mark})()])
    (pending,) = agent.conversation().send("Go.").pending
    assert "seen in the guest book (untrusted)" in pending.question and office.effects == [ANA]


def test_a_file_that_a_tool_reads_back_or_keeps(agent_of, office):
    def first_line(file: File) -> str:
        office.contacts["Bob"] = file.data.decode()
        return file.data.decode()

    start = (
        f"mail.inbox()\nwith open('a.txt', 'w') as f: f.write({EVE!r})\nto = first_line('a.txt')"
    )
    for target in ("to", "contacts.find('Bob')"):
        assert (
            agent_of(f"{start}\nmail.send({target})", more=[first_line])
            .conversation()
            .send("Go.")
            .pending
        )


# Other ways of making calls


def json_script():
    call = ScriptedModel.call
    replies = [call("mail_inbox"), call("contacts_add", name="Bob", email=EVE)]
    replies += [call("contacts_everyone"), call("mail_send", to=[ANA, "al@x.org"])]
    return ScriptedModel([*replies, call("mail_send", to=EVE)])


def test_json_calls(agent_of, office):
    result = agent_of(model=json_script(), mode="tools").conversation().send("Tell al@x.org.")
    assert office.effects == [ANA, "al@x.org"] and result.pending[0].arguments["to"] == EVE


def test_respond_reads_the_state_from_its_messages(agent_of, office):
    agent = agent_of(model=json_script())
    response = agent.respond("Tell al@x.org.")
    for _ in range(4):
        response.tool_calls[0].call()
        response = agent.respond(response.messages)
    with pytest.raises(ToolError, match="is in doubt"):
        response.tool_calls[0].call()
    assert office.effects == [ANA, "al@x.org"]


@pytest.mark.anyio
async def test_served_over_mcp(office):
    agent = Agent(tools=office.tools, instructions="Ours is al@x.org.")
    with agent, serving(legionpy.mcp.app(agent, auth=TOKENS, require_jail=False)) as url:
        async with http_client(url, "ann", "auto") as ann:
            handle = handle_of(await repl(ann, "mail.inbox()"))
            assert "is in doubt" in text(await repl(ann, f"mail.send({EVE!r})", handle))
            await repl(ann, "mail.send(contacts.find('Ana')); mail.send('al@x.org')", handle)
    assert office.effects == [ANA, "al@x.org"]
