"""async, await, asyncio and parallel() in snippets."""

import asyncio
import contextlib
import io
import threading
from pathlib import Path

import pytest

from legionpy import Limits, Sandbox
from support import stock
from support.programs import programs


@pytest.fixture
def box():
    with Sandbox([stock]) as box:
        yield box


@pytest.mark.parametrize("source", programs(Path(__file__).with_name("asyncio_programs.txt")))
def test_an_asyncio_program_prints_what_it_does_under_cpython(box, source):
    source = f"import asyncio\n{source}\nasyncio.run(main())"
    with contextlib.redirect_stdout(io.StringIO()) as expected:
        exec(source, {"__name__": "__main__"})
    step = box.run(source)
    assert (step.error, step.stdout) == (None, expected.getvalue())


@pytest.mark.parametrize("call", ["stock.double(2)", "stock.echo(4)"], ids=["async", "sync"])
@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "await {}",
        "asyncio.run({})",
        "(await asyncio.gather({}))[0]",
        "await asyncio.create_task({})",
        "await asyncio.wait_for({}, 5)",
        "async def f(): return await {}\nasyncio.run(f())",
        "async def f(): return {}\nawait f()",
        "asyncio.get_event_loop().run_until_complete(asyncio.gather({}))[0]",
    ],
)
def test_a_tool_call_gives_its_result_with_or_without_await(box, form, call):
    step = box.run("import asyncio\n" + form.format(call))
    assert (step.error, step.value) == (None, 4)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync tool", "async tool"])
@pytest.mark.parametrize(
    "code",
    [
        "parallel(meet, range(6))",
        "parallel(lambda n: meet(n), range(6))",
        "async def f(n): return await meet(n)\nparallel(f, range(6))",
        "async def f(n): return await meet(n)\nawait asyncio.gather(*map(f, range(6)))",
        "await asyncio.gather(*[asyncio.to_thread(meet, n) for n in range(6)])",
        "await asyncio.gather(*[meet(n) for n in range(6)])",
        "await asyncio.gather(meet(0), meet(1), meet(2), meet(3), meet(4), meet(5))",
        "tasks = []\nfor n in range(6): tasks.append(meet(n))\nawait asyncio.gather(*tasks)",
        "async with asyncio.TaskGroup() as group:\n"
        "    tasks = [group.create_task(meet(n)) for n in range(6)]\n[t.result() for t in tasks]",
    ],
)
def test_calls_overlap_up_to_the_cap_and_come_back_in_order(code, is_async):
    barrier, inside, most = threading.Barrier(3), set(), []

    def wait_for_two_others(number):
        inside.add(number)
        most.append(len(inside))
        barrier.wait(10)
        inside.remove(number)
        return number

    if is_async:

        async def meet(number: int) -> int:
            return await asyncio.to_thread(wait_for_two_others, number)
    else:

        def meet(number: int) -> int:
            return wait_for_two_others(number)

    with Sandbox([meet], limits=Limits(parallel_calls=3)) as box:
        step = box.run(f"import asyncio\n{code}")
    assert (step.error, step.value, max(most)) == (None, list(range(6)), 3)


def test_parallel_keeps_the_successes_and_says_what_failed(box):
    step = box.run("r = parallel(stock.price, ['nut', 'bolt', 'nut'])\n[repr(x) for x in r]")
    assert step.value == ["0.1", "KeyError('bolt')", "0.1"]
    assert "1 of 3 failed" in step.stdout


@pytest.mark.parametrize(
    "arguments", ["stock.price('nut'), stock.price('bolt')", "*[stock.price(s) for s in skus]"]
)
def test_gather_can_return_the_exception_of_a_tool_called_in_its_arguments(box, arguments):
    box.run("import asyncio\nskus = ['nut', 'bolt']")
    step = box.run(f"repr(await asyncio.gather({arguments}, return_exceptions=True))")
    assert (step.error, step.value) == (None, "[0.1, KeyError('bolt')]")
    assert box.run(f"await asyncio.gather({arguments})").error.type == "KeyError"


@pytest.mark.parametrize(
    ("imports", "gather"),
    [("from asyncio import gather", "gather"), ("import asyncio as aio", "aio.gather")],
)
def test_gather_is_recognised_by_the_name_that_an_earlier_step_gave_it(box, imports, gather):
    box.run(imports)
    box.run("class Unrelated:\n    def gather(self): pass")
    step = box.run(f"repr(await {gather}(stock.price('bolt'), return_exceptions=True))")
    assert (step.error, step.value) == (None, "[KeyError('bolt')]")
    assert box.run("def gather(n):\n    return n + 1\ngather(stock.double(1))").value == 3


@pytest.mark.parametrize(
    "steps",
    [
        ["from asyncio import gather", "(lambda gather: gather(stock.double(1)))(abs)"],
        ["from asyncio import gather", "from math import floor as gather\ngather(stock.double(1))"],
        ["gather = abs", "from asyncio import gather\nstock.nothing()", "gather(stock.double(1))"],
    ],
)
def test_a_name_that_no_longer_means_gather_is_given_values(box, steps):
    assert [box.run(code) for code in steps][-1].value == 2


def test_a_tool_that_an_asyncio_import_once_hid_is_given_values():
    def create_task(number: int) -> int:
        return number + 1

    with Sandbox([create_task]) as box:
        box.run("from asyncio import create_task")
        assert box.run("create_task(create_task(1))").value == 3


def test_results_that_the_snippet_also_looks_at_are_values_at_once(box):
    code = "import asyncio\nr = [stock.double(n) for n in (1, 2)]\nsum(r), await asyncio.gather(*r)"
    assert box.run(code).value == (6, [2, 4])
    code = "await asyncio.gather(stock.echo(stock.double(1) + 1), max([1], key=stock.double))"
    assert box.run(code).value == [3, 1]


def test_parallel_nests(box):
    step = box.run("parallel(lambda a: parallel(lambda b: stock.echo(a * b), [1, 2]), range(12))")
    assert step.value == [[a, 2 * a] for a in range(12)]


def test_tasks_that_wait_for_each_other_are_an_error_at_once(box):
    step = box.run("import asyncio\nawait asyncio.Event().wait()")
    assert "deadlock" in step.error.message
    assert box.run("await asyncio.sleep(0, 1)").value == 1


def test_a_replay_interleaves_branches_as_the_run_did():
    code = """
import asyncio
order = []
async def work(n):
    for turn in range(3):
        order.append((n, await stock.double(turn)))
        await asyncio.sleep(0.001 * (n % 3))
await asyncio.gather(*map(work, range(10)))
parallel(lambda n: order.append(stock.echo(n)), range(20))
order"""
    with Sandbox([stock], limits=Limits(memory_mb=64)) as box:
        order = box.run(code).value
        assert box.run("bytes(2**30)").rolled_back
        assert (len(order), box.run("order").value) == (50, order)
