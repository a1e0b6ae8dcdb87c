"""A turn borrows a thread and a worker only to act, and an agent that is dropped keeps neither."""

import asyncio
import gc
import os
import threading
import weakref

import pytest

from legionpy import Agent, Budget, Sandbox, current_call, tool
from legionpy.testing import ScriptedModel
from support.processes import eventually, run_host
from support.scripts import py, writes


def in_step(turns, *snippets, each_round=lambda: None):
    """A model that answers nobody until every turn is waiting for it."""
    barrier = asyncio.Barrier(turns)

    async def reply(request):
        if await barrier.wait() == 0:
            each_round()
        code = snippets[sum(each.role == "assistant" for each in request.messages)]
        return f"```python\n{code}\n```"

    return ScriptedModel(reply)


def run_all(agent, turns, **options):
    async def main():
        every = (agent.arun("Go.", inputs={"n": n}, **options) for n in range(turns))
        return await asyncio.wait_for(asyncio.gather(*every), 100)

    with agent:
        return [result.output for result in asyncio.run(main())]


def test_more_turns_than_workers_or_threads_wait_at_once_and_keep_their_variables():
    calls, threads, before = [], [], threading.active_count()

    def double(n: int) -> int:
        calls.append(n)
        return 2 * n

    def count():
        threads.append(threading.active_count() - before)

    model = in_step(80, "twice = double(n)", "final_answer(twice + n)", each_round=count)
    agent = Agent(model, tools=[double], max_workers=4, budget=Budget(seconds=600))
    assert run_all(agent, 80) == [3 * n for n in range(80)]
    assert sorted(calls) == list(range(80))
    assert max(threads) < 40


def test_a_turn_that_has_taken_addresses_keeps_its_worker():
    async def reply(request):
        if len(request.messages) == 1:
            return py("rows = [[n] for n in range(50)]\nseen = {id(row) for row in rows}")
        await asyncio.sleep(0.1)  # for the other turn to ask for the worker
        return py("final_answer(all(id(row) in seen for row in rows))")

    assert run_all(Agent(ScriptedModel(reply), max_workers=1), 2) == [True, True]


def test_slow_tools_hold_up_no_other_turn():
    everyone = threading.Barrier(40)

    def meet() -> int:
        return everyone.wait(60)

    def reply(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else ScriptedModel.call("meet")

    async def main():
        with Agent(ScriptedModel(reply), tools=[meet], mode="tools") as agent:
            return await asyncio.gather(*(agent.arun("Go.") for _ in range(40)))

    assert sorted(int(result.output) for result in asyncio.run(main())) == list(range(40))


class Cursor:
    def __init__(self):
        self._thread = threading.get_ident()

    def is_at_home(self) -> bool:
        return self._thread == threading.get_ident()


def test_a_turn_that_holds_a_tools_object_stays_on_its_thread():
    def connect() -> Cursor:
        return Cursor()

    model = in_step(30, "cursor = connect()", "final_answer(cursor.is_at_home())")
    assert run_all(Agent(model, tools=[tool(connect, handles=[Cursor])]), 30) == [True] * 30


def test_a_turn_stays_on_the_thread_that_made_its_context():
    def check() -> bool:
        return current_call().context("cursor").is_at_home()

    model = in_step(20, "final_answer(check())")
    agent = Agent(model, tools=[check], context_for=lambda _: {"cursor": Cursor()})
    assert run_all(agent, 20, identity="ana") == [True] * 20


def test_a_turn_stays_on_the_thread_of_its_sub_agents_objects():
    def connect() -> Cursor:
        return Cursor()

    def hand_on(code: str) -> object:
        return current_call().delegate(clerk, code, conversation="desk")

    obedient = ScriptedModel(lambda request: py(request.messages[-1].text.splitlines()[0]))
    first, second = "final_answer(bool(cursor := connect()))", "final_answer(cursor.is_at_home())"
    model = in_step(14, f"hand_on({first!r})", f"final_answer(hand_on({second!r}))")
    with Agent(obedient, tools=[tool(connect, handles=[Cursor])], name="clerk") as clerk:
        assert run_all(Agent(model, tools=[tool(hand_on, idempotent=True)]), 14) == [True] * 14


def test_a_turn_whose_tool_is_tied_to_a_thread_stays_on_it():
    def where() -> int:
        return threading.get_ident()

    model = in_step(30, "first = where()", "final_answer(first == where())")
    assert run_all(Agent(model, tools=[tool(where, threads=False)]), 30) == [True] * 30


def test_one_async_turn_after_another_has_the_same_thread():
    def where() -> int:
        return threading.get_ident()

    with Agent(writes(*["final_answer(where())"] * 5), tools=[where]) as agent:
        assert len({asyncio.run(agent.arun("Go.")).output for _ in range(5)}) == 1


def descriptors():
    return len(os.listdir("/dev/fd"))


def with_an_agent(store):
    assert Agent(writes("final_answer(1)"), store=store).run("Go.").output == 1


def with_a_conversation(store):
    chat = Agent(writes("final_answer(1)"), store=store).conversation()
    assert chat.send("Go.").output == 1


def with_a_sandbox(_):
    assert Sandbox().run("1", session="a").value == 1


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("serve", [with_an_agent, with_a_conversation, with_a_sandbox])
def test_what_is_never_closed_leaks_nothing(serve, tmp_path, no_collector):
    serve(tmp_path / "runs.db")
    files, threads = descriptors(), threading.active_count()
    for _ in range(10):
        serve(tmp_path / "runs.db")
    eventually(lambda: descriptors() <= files + 4)
    assert threading.active_count() <= threads + 4


def test_an_agent_whose_tool_leads_back_to_it_is_freed_too():
    class Handler:
        def __init__(self):
            self.agent, self.box = (
                Agent(writes("final_answer(1)"), tools=[self.look]),
                Sandbox([self.look]),
            )

        def look(self) -> None:
            pass

    handler = Handler()
    handler.agent.conversation().send("Go.")
    handler.box.run("1", session="a")
    left = weakref.ref(handler)
    del handler
    eventually(lambda: gc.collect() >= 0 and left() is None)


def test_agents_that_tracebacks_keep_do_not_pile_up():
    program = """
        import gc, resource
        from legionpy import Agent
        from legionpy.testing import ScriptedModel

        gc.disable()
        resource.setrlimit(resource.RLIMIT_NOFILE, (70, 70))
        for _ in range(80):
            model = ScriptedModel(["```python\\nx = 1\\n```", ZeroDivisionError])
            try:
                Agent(model).conversation().send("Go.")
            except ZeroDivisionError:
                print(end=".")
    """
    assert run_host(program) == "." * 80


def test_a_conversation_keeps_its_worker_when_its_agent_is_dropped():
    made = []

    def note() -> None:
        made.append(1)

    model = writes(
        "rows = (x for x in [1, 2])\nnote()\nfinal_answer(next(rows))", "final_answer(next(rows))"
    )
    with Agent(model, tools=[note]).conversation() as chat:
        assert [chat.send("Go.").output, chat.send("Again.").output, made] == [1, 2, [1]]
