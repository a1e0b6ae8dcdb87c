"""Limits stop the code, and the sandbox goes on with its earlier variables."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from legionpy import ConfigError, Limits, Sandbox
from support import stock
from support.processes import linux_only

OUT_OF_MEMORY = "bytes(2**31)"  # the quickest way to have a step killed

ENDLESS = {
    "power": "9**9**9",
    "regex": "import re\nre.match('(a+)+$', 'a' * 99 + '!')",
    "bare except": "while True:\n    try:\n        while True: pass\n    except: pass",
    "native loop": "import itertools\nsum(itertools.repeat(1))",
    "sleep": "import time\ntime.sleep(1000)",
    "async sleep": "import asyncio\nawait asyncio.sleep(1000)",
    "branch": "def f(n):\n    stock.echo(n)\n    while n: pass\nparallel(f, [0, 1])",
    "repr": "class A:\n    def __repr__(self):\n        while True: pass\nA()",
    "finaliser": "class A:\n    def __del__(self):\n        while True: pass\nA()\nNone",
    "printing": "while True: print('x' * 1000)",
}


def run_to_the_limit(code):
    with Sandbox([stock], limits=Limits(seconds=1.5)) as box:
        box.run("x = 1")
        step = box.run(f"x = 2\n{code}")
        return step, box.run("x")


@pytest.mark.parametrize("names", [["power"], pytest.param(list(ENDLESS), marks=pytest.mark.slow)])
def test_endless_code_is_stopped_from_any_thread_and_rolled_back(names):
    with ThreadPoolExecutor(3) as pool:
        outcomes = pool.map(run_to_the_limit, map(ENDLESS.get, names))
        for name, (step, after) in zip(names, outcomes, strict=True):
            assert (name, step.error.type, step.rolled_back) == (name, "TimeoutError", True)
            assert "1.5 seconds" in step.error.message
            assert (name, after.value) == (name, 1)


@pytest.mark.slow
def test_waiting_for_a_tool_does_not_count_and_a_timeout_tells_where_it_was():
    def slow() -> None:
        time.sleep(1.1)

    with Sandbox([slow], limits=Limits(seconds=1)) as box:
        step = box.run("import time\nslow()\nprint('after')\ntime.sleep(1000)")
    assert (step.error.type, step.error.line, step.stdout) == ("TimeoutError", 4, "after\n")


@pytest.mark.parametrize(
    "code",
    [
        "def f(): f()\nf()",
        "def f(): stock.LIMIT + sorted([1], key=lambda _: f())\nf()",
        "class A:\n    def __getattr__(self, name): return self.other\nA().x",
        "def f(): return stock.echo(1) + f()\nf()",
    ],
)
def test_endless_recursion_is_an_ordinary_error(code):
    with Sandbox([stock]) as box:
        step = box.run(f"x = 1\n{code}")
        assert step.error.type == "RecursionError"
        assert len(step.observation) < 3000
        assert box.run("stock.echo(x)").value == 1


@linux_only
@pytest.mark.parametrize(
    "code",
    [
        OUT_OF_MEMORY,
        "rows = []\nwhile True: rows.append('x' * 1000 + str(len(rows)))",
        "rows = None\nwhile True: rows = (rows, 1)",
        "try:\n    bytes(2**31)\nexcept BaseException:\n    pass",
        "parallel(bytes, [2**31])",
        "large()",
    ],
)
@pytest.mark.slow
def test_running_out_of_memory_rolls_the_step_back(code):
    def large() -> bytes:
        return bytes(20 << 20)

    with Sandbox([large], limits=Limits(memory_mb=16)) as box:
        box.run("x = 1")
        step = box.run(f"x = 2\n{code}")
        assert (step.error.type, step.rolled_back) == ("MemoryError", True)
        assert "16 MB" in step.error.message
        assert box.run("x").value == 1


@linux_only
@pytest.mark.slow
def test_a_value_with_no_room_to_leave_does_not_crash_the_worker():
    for megabytes in (12, 14, 16, 20, 28):
        with Sandbox(limits=Limits(memory_mb=64, message_mb=100)) as box:
            assert box.run(f"b'x' * ({megabytes} << 20)").error is None
            error = box.run(f"final_answer('x' * ({megabytes} << 20))").error
            assert error is None or error.type == "MemoryError"


@linux_only
@pytest.mark.slow
def test_an_input_that_does_not_fit_in_memory_does_not_spoil_later_steps():
    with Sandbox(limits=Limits(memory_mb=16)) as box:
        box.run("x = 1")
        for big in (bytes(20 << 20), [{"n": n} for n in range(150_000)]):
            step = box.run("len(big)", inputs={"big": big})
            assert (step.error.type, "16 MB" in step.error.message) == ("MemoryError", True)
            assert box.run("x").value == 1


def test_long_output_and_values_keep_their_head_and_tail():
    with Sandbox(limits=Limits(output_chars=200)) as box:
        step = box.run("for n in range(5000): print(n)\nnumbers = list(range(5000))\nnumbers")
    assert (step.stdout[:4], step.stdout[-5:]) == ("0\n1\n", "4999\n")
    assert (step.text[:5], step.text[-5:]) == ("[0, 1", "4999]")
    assert max(len(step.stdout), len(step.text)) <= 200
    assert len(step.value) == 5000


def test_tool_calls_stop_at_their_limit_even_if_the_refusal_is_caught():
    with Sandbox([stock], limits=Limits(tool_calls=3)) as box:
        assert "at most 3 tool calls" in box.run("while True: stock.echo(1)").error.message
        step = box.run("while True:\n    try: stock.echo(1)\n    except Exception: pass")
    assert "limit of 3 tool calls" in step.error.message
    assert [call.outcome for call in step.tool_calls].count("returned") == 3


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1" + " " * 100_000, "over the limit of 100,000"),
        ("(" * 5000 + ")" * 5000, "nested"),
        ("-" * 50_000 + "1", "nested"),
        ("x" + ".a" * 40_000, "nested"),
        ("stock.echo('x' * 2**21)", "too large"),
        ("final_answer('x' * 2**21)", "too large"),
        ("a = []\nfor _ in range(5000): a = [a]\nstock.echo(a)", "nested too deeply"),
        ("a = []\na.append(a)\nfinal_answer(a)", "contains itself"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_too_large_or_too_deep_is_refused(code, message):
    with Sandbox([stock], limits=Limits(message_mb=1)) as box:
        box.run("x = 1")
        step = box.run(code)
        assert message in step.error.message
        assert (step.tool_calls, step.finished, box.run("x").value) == ([], False, 1)


def test_a_value_or_input_over_the_message_limit_stays_where_it_is():
    with Sandbox(limits=Limits(message_mb=1)) as box:
        step = box.run("'x' * 2**21")
        assert (step.error, step.value, step.text[:3]) == (None, None, "'xx")
        with pytest.raises(ConfigError, match="message_mb"):
            box.run("1", inputs={"text": "x" * 2**21})


STATE = """
import dataclasses, datetime, random, time, uuid
@dataclasses.dataclass
class Point:
    x: int
def counter():
    yield from range(100)
def shifted(n, by=stock.ship('setup')):
    return n + by
numbers, point, item = counter(), Point(given), stock.item('nut')
next(numbers)
drawn = random.random(), uuid.uuid4(), time.time(), datetime.datetime.now()
drawn"""


@linux_only
def test_a_rollback_brings_back_everything_and_calls_no_tool():
    with Sandbox([stock], limits=Limits(memory_mb=64)) as box:
        drawn = box.run(STATE, inputs={"given": 7}).value
        shipments = len(stock.shipped)
        assert box.run("next(numbers)\npoint.x += 1\n1 / 0").error.type == "ZeroDivisionError"
        for _ in range(2):
            killed = box.run(f"next(numbers)\npoint.x = 0\ndel shifted\nnew = 1\n{OUT_OF_MEMORY}")
            assert "new" not in [variable.name for variable in killed.variables]
        step = box.run("next(numbers), repr(point), shifted(0), item.price, drawn")
    assert step.value == (2, "Point(x=8)", shipments, 2.5, drawn)
    assert len(stock.shipped) == shipments


@linux_only
def test_the_calls_of_a_killed_step_are_told_and_not_made_again():
    with Sandbox([stock], limits=Limits(memory_mb=64)) as box:
        killed = box.run(f"stock.ship('nut')\n{OUT_OF_MEMORY}")
        shipments = len(stock.shipped)
        assert "stock.ship(" in killed.observation.replace(killed.error.traceback, "")
        assert box.run("stock.ship('nut')").value == shipments == len(stock.shipped)


@linux_only
@pytest.mark.slow
def test_a_replay_that_differs_is_told_and_keeps_all_inputs():
    with Sandbox([stock], allow=["os"], limits=Limits(memory_mb=64)) as box:
        unsaved = "import os\nleft = (c for c in 'ab')\nstock.ship(str(os.getpid()))"
        box.run(unsaved, inputs={"first": 1})
        shipments = len(stock.shipped)
        box.run(OUT_OF_MEMORY, inputs={"second": 2})
        lost = box.run("stock.ship(next(left))")
        assert (lost.error.type, len(stock.shipped)) == ("VariablesLost", shipments)
        assert box.run("first, second").value == (1, 2)


@linux_only
def test_past_the_journals_limit_saved_variables_outlast_the_worker():
    with Sandbox([stock], limits=Limits(memory_mb=64, journal_mb=1)) as box:
        for _ in range(4):
            assert box.run("text = stock.echo('x' * 200_000)").error is None
        assert box.run("len(text)").value == 200_000
        box.run(OUT_OF_MEMORY)
        assert box.run("len(text)").value == 200_000


@linux_only
@pytest.mark.slow
def test_a_worker_that_dies_in_or_between_steps_is_replaced():
    def crash(pid: int) -> None:
        psutil.Process(pid).send_signal(11)

    with Sandbox([crash], allow=["os"]) as box:
        box.run("import os\nx = 1")
        step = box.run("x = 2\ncrash(os.getpid())\nwhile True: pass")
        assert (step.error.type, step.rolled_back) == ("WorkerCrashed", True)
        assert "segmentation fault" in step.error.message
        assert box.run("x").value == 1
