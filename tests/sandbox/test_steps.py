"""`Sandbox` on its own: steps, values, inputs, threads and its life cycle."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

from legionpy import ConfigError, Limits, Sandbox, SandboxError
from support import stock


@pytest.fixture
def box():
    with Sandbox([stock]) as box:
        yield box


def test_a_step_has_its_output_value_and_variables(box):
    step = box.run("x = [1, 2]\nprint('hi')\nx + [3]")
    assert (step.stdout, step.value, step.text) == ("hi\n", [1, 2, 3], "[1, 2, 3]")
    assert (step.error, step.finished) == (None, False)
    assert [(v.name, v.type, v.size) for v in step.variables] == [("x", "list", "2 items")]


def test_an_error_keeps_what_came_before_it_and_shows_only_the_snippets_lines(box):
    box.run("def half(n):\n    return 1 / n")
    step = box.run("x = 1\nprint('before')\nhalf(0)")
    assert (step.error.type, step.stdout) == ("ZeroDivisionError", "before\n")
    assert "return 1 / n" in step.error.traceback
    assert ".py" not in str(step.error)
    assert (step.rolled_back, box.run("x").value) == (False, 1)


def test_a_value_that_cannot_cross_still_has_its_text_and_is_not_used_up(box):
    step = box.run("numbers = iter([1, 2])\nnumbers")
    assert (step.value, step.error) == (None, None)
    assert "iterator" in step.text
    assert box.run("list(numbers)").value == [1, 2]


def test_inputs_are_copied_into_variables_with_their_types(box):
    rows = [{"day": date(2030, 1, 1), "sum": Decimal("1.10"), "tags": {("a", 2**80)}}]
    assert box.run("rows.append(1)\nrows[:1]", inputs={"rows": rows}).value == rows
    assert (len(rows), box.run("len(rows)").value) == (1, 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a b": 1}, "name that a Python variable"),
        ({"stock": 1}, "hide the tool"),
        ({"lock": threading.Lock()}, "'lock' can't be copied"),
        ([1], "takes a dict"),
    ],
)
def test_a_bad_input_is_named(box, inputs, message):
    with pytest.raises(ConfigError, match=message):
        box.run("1", inputs=inputs)
    assert box.run("1").value == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow": ["pandsa"]}, "not installed"),
        ({"limits": 5}, "takes legionpy.Limits"),
        ({"launcher": "bwrap --unshare-all"}, "as a list"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Sandbox(**options)


@pytest.mark.parametrize("code", ["", "# nothing", "\n\n"])
def test_an_empty_snippet_does_nothing(box, code):
    step = box.run(code)
    assert (step.error, step.text) == (None, None)


@pytest.mark.parametrize(
    "code",
    [
        "x = (",
        "\0",
        "raise SystemExit(3)",
        "raise KeyboardInterrupt",
        "raise ValueError('\\ud800')",
    ],
)
def test_nothing_that_a_snippet_does_is_raised(box, code):
    box.run("x = 1")
    step = box.run(code)
    assert step.error.type.encode() in step.observation.encode()
    assert box.run("x").value == 1


def test_sandboxes_share_nothing():
    with Sandbox() as first, Sandbox() as second:
        draw = "import random, decimal\nrandom.random(), decimal.getcontext().prec"
        first.run("import decimal\nx = decimal.getcontext().prec = 5")
        (mine, my_precision), (theirs, their_precision) = (
            first.run(draw).value,
            second.run(draw).value,
        )
        assert (mine != theirs, my_precision, their_precision) == (True, 5, 28)
        assert second.run("x").error.type == "NameError"


def test_threads_take_turns(box):
    box.run("n = 0")
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: box.run("n = stock.echo(n) + 1\nn").value, range(20))
        assert sorted(seen) == list(range(1, 21))


def test_a_tool_cannot_run_code_in_the_sandbox_that_calls_it():
    def again() -> None:
        box.run("1")

    with Sandbox([again]) as box:
        assert "sandbox that is calling it" in box.run("again()").error.message


def test_closing_ends_a_step_in_another_thread():
    started = threading.Event()

    def start() -> None:
        started.set()

    box = Sandbox([start], limits=Limits(seconds=600))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.run, "start()\nwhile True: pass")
        assert started.wait(60)
        box.close()
        assert running.result(60).error.message == "The sandbox was closed."
    with pytest.raises(SandboxError, match="closed"):
        box.run("1")


def test_cancelling_arun_rolls_the_step_back():
    async def main():
        started = asyncio.Event()

        async def start() -> None:
            started.set()

        async with Sandbox([start], limits=Limits(seconds=600)) as box:
            await box.arun("x = 1")
            running = asyncio.create_task(box.arun("x = 2\nstart()\nwhile True: pass"))
            await started.wait()
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            return (await box.arun("x")).value, box.run("x").value

    assert asyncio.run(main()) == (1, 1)


def test_as_tool_is_one_function_that_describes_the_tools_and_keeps_variables(box):
    run_python = box.as_tool()
    assert run_python.__name__ == "run_python"
    assert str(inspect.signature(run_python)) == "(code: str) -> str"
    assert "def ship(" in run_python.__doc__
    run_python("x = stock.item('nut')")
    assert "2.5" in run_python(code="print(x.price)")
    assert "NameError" in run_python("y")


def test_as_tool_can_be_the_tool_of_another_sandbox(box):
    with Sandbox([box.as_tool()]) as outer:
        assert "42" in outer.run("run_python('6 * 7')").value
