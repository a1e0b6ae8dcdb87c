"""One `Sandbox` for many users."""

import asyncio
import contextvars
import gc
import inspect
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from legionpy import ConfigError, File, Limits, Sandbox, SandboxError, from_context, tool

pytestmark = pytest.mark.slow
ENDED = "earlier session has ended"


class Door:
    """Holds a step inside a tool call."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def wait(self) -> None:
        self._reached.set()
        assert self._open.wait(30)


def who(user: str) -> str:
    return user


WHO = tool(who, bind={"user": from_context("user")})


def workers_of(box):
    spaces = (each.engine.replica._space for each in box._sessions._open.values())
    return [psutil.Process(space.folder._pid) for space in spaces if space]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_sessions_share_no_variables_files_or_random_numbers():
    look = "import os, random\n'secret' in globals(), os.listdir(), random.random()"
    with Sandbox(max_workers=1) as box:
        given = {"inputs": {"secret": 1}, "files": [File("given.txt", b"a")]}
        made = box.run("open('made.txt', 'w').write('b')", session=("ann", 1), **given)
        assert made.files["made.txt"].data == b"b"
        others = [box.run(look, session=key).value for key in ("ann", ("ann", "1"), 1, "1", 0)]
        others.append(box.run(look).value)
        assert [each[:2] for each in others] == [(False, [])] * 6
        assert len({each[2] for each in others}) == 6
        has_it, names, _ = box.run(look, session=("ann", 1)).value
        assert has_it and sorted(names) == ["given.txt", "made.txt"]


def test_a_key_that_is_missing_is_refused_and_not_shared():
    with Sandbox() as box:
        for key in (None, "", (), ("ann", None), object(), True, ["ann"]):
            with pytest.raises(ConfigError, match="session= takes"):
                box.run("x = 1", session=key)
        with pytest.raises(ConfigError, match="not None"):
            box.as_tool(session=lambda: None)("x = 1")
    with pytest.raises(ConfigError, match="max_sessions"):
        Sandbox(max_sessions=0)


def test_workers_are_capped_and_freed_and_variables_come_back_with_no_call_repeated():
    calls = []

    def pay(n: int) -> int:
        calls.append(n)
        return n

    with Sandbox([pay], max_workers=2, idle_seconds=0.5) as box:
        for n in range(4):
            box.run(f"paid = iter([pay({n})])", session=n)
            assert len(workers_of(box)) <= 2
        eventually(lambda: not workers_of(box))
        steps = [box.run("next(paid)", session=n) for n in range(4)]
        assert [step.value for step in steps] == calls == [0, 1, 2, 3]
        assert ENDED not in steps[0].observation
        last = workers_of(box)
    eventually(lambda: not any(each.is_running() for each in last))
    with pytest.raises(SandboxError, match="closed"):
        box.run("1", session="new")


def test_the_least_recently_used_session_is_ended_and_its_model_is_told_once():
    with Sandbox(max_sessions=2) as box:
        for key in ("a", "b", "a", "c"):
            assert "session" not in box.run("x = 1", session=key).observation
        assert box.run("x", session="a").value == 1
        box.run("", session="b", files=[File("new.txt", b"")])  # no model reads this step
        assert ENDED in box.run("1", session="b").observation
        step = box.run("x", session="b")
        assert step.error.type == "NameError" and ENDED not in step.observation


def test_an_idle_session_is_ended_with_no_further_call_and_its_memory_let_go():
    with Sandbox(session_seconds=0.1) as box:
        box.run("x = 1", session="a")
        journal = weakref.ref(box._sessions._open["a"].engine.conversation.stored.journal)
        eventually(lambda: not box._sessions._open)
        eventually(lambda: (gc.collect(), journal())[1] is None)
        assert ENDED in box.run("x", session="a").observation


def test_after_a_restart_a_missing_variable_is_explained():
    with Sandbox() as box:
        assert "first code of a new session" in box.run("total", session="a").observation


def test_a_session_in_use_outlasts_every_cap_and_holds_up_no_other():
    door = Door()
    with Sandbox([door], max_sessions=1, session_seconds=0.5) as box, ThreadPoolExecutor() as pool:
        first = pool.submit(box.run, "x = 1\nDoor.wait()", session="a")
        assert door._reached.wait(30)
        second = pool.submit(box.run, "x + 1", session="a")
        assert box.run("2", session="b").value == 2
        time.sleep(0.6)
        door._open.set()
        assert (first.result().error, second.result().value) == (None, 2)


def test_concurrent_calls_of_one_session_run_in_the_order_that_they_were_made():
    async def main(box):
        await asyncio.gather(*(box.arun("seen = []", session=key) for key in "abc"))
        calls = [box.arun(f"seen.append({n})", session=key) for n in range(8) for key in "abc"]
        await asyncio.gather(*calls)
        return [(await box.arun("seen", session=key)).value for key in "abc"]

    with Sandbox(max_workers=2) as box:
        assert asyncio.run(main(box)) == [[*range(8)]] * 3


def test_cancelling_undoes_a_running_step_and_drops_those_that_wait():
    started = threading.Event()

    def start() -> None:
        started.set()

    async def main(box):
        await box.arun("x = 1", session="a")
        running = asyncio.create_task(box.arun("x = 2\nstart()\nwhile True: pass", session="a"))
        await asyncio.to_thread(started.wait, 30)
        waiting = [asyncio.create_task(box.arun("x = 3", session=key)) for key in "ab"]
        last = asyncio.create_task(box.arun("x", session="a"))
        await asyncio.sleep(0.1)
        for task in (*waiting, running):
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        return (await last).value, (await box.arun("x", session="b")).error.type

    with Sandbox([start], max_workers=1, limits=Limits(seconds=60)) as box:
        assert asyncio.run(main(box)) == (1, "NameError")


def test_ending_a_session_stops_its_step_and_drops_its_files():
    door = Door()
    with Sandbox([door]) as box, ThreadPoolExecutor() as pool:
        box.run("open('a.txt', 'w').close()", session="a")
        running = pool.submit(box.run, "Door.wait()\nwhile True: pass", session="a")
        assert door._reached.wait(30)
        box.end_session("a")
        box.end_session("never used")
        door._open.set()
        assert running.result().error.message == "The session was ended."
        step = box.run("import os\nos.listdir()", session="a")
        assert step.value == [] and ENDED in step.observation


def test_a_tool_can_use_another_session_and_not_its_own():
    def run_in(key: str) -> int:
        return box.run("7", session=key).value

    with Sandbox([run_in], max_workers=1) as box:
        assert box.run("run_in('b')", session="a").value == 7
        assert "is calling it" in box.run("run_in('a')", session="a").error.message


def test_the_async_tool_asks_for_its_session_and_context_at_each_call():
    user, files = contextvars.ContextVar("user"), []

    async def keep(step):
        files.extend((user.get(), file.data) for file in step.files.values())

    async def visit(name):
        user.set(name)
        await run_python("me = who()\nopen('me.txt', 'w').write(me)")
        return await run_python("print(me)"), await run_python("who(user='eve')")

    async def main():
        return await asyncio.gather(visit("ann"), visit("bob"))

    with Sandbox([WHO]) as box:
        run_python = box.as_async_tool(
            session=user.get, context=lambda: {"user": user.get()}, on_step=keep
        )
        (ann, refused), (bob, _) = asyncio.run(main())
        assert "ann" in ann and "bob" in bob and "TypeError" in refused
        assert sorted(files) == [("ann", b"ann"), ("bob", b"bob")]
        assert [*inspect.signature(run_python).parameters] == ["code"]
        assert run_python.__doc__ == box.description != box.as_tool().__doc__
        assert "ann" in box.as_tool(session="ann", context={"user": "x"})("me")
        with pytest.raises(ConfigError, match="as_async_tool"):
            box.as_tool(on_step=keep)
