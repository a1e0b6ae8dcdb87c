"""What a snippet makes the host spend stays within the limits."""

import collections
import dataclasses
import tracemalloc
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple, TypedDict

import pytest
from pydantic import BaseModel, field_validator

from legionpy import Agent, Limits, Sandbox, tool
from legionpy.testing import ScriptedModel
from support import orders
from support.processes import linux_only

SMALL = Limits(message_mb=1)  # so a value may take 32 MB
WRONG = "['a'] * 100_000"  # an error for each would take 90 MB
KEYS = "dict.fromkeys(map(str, range(50_000)), 'a')"


class Basket(BaseModel, extra="forbid"):
    ids: list[int] = []


class Custom(BaseModel):
    ids: list[int]

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)


@dataclasses.dataclass
class Box:
    ids: list[int]


class Row(TypedDict):
    ids: list[int]


class Pair(NamedTuple):
    ids: list[int]


class Sum(BaseModel):
    of: "Sum | Product | int"


class Product(BaseModel):
    of: "Sum | Product | int"


class Day(BaseModel, strict=True, extra="forbid"):
    on: date


def taking(hint):
    def take(value):
        return len(value)

    take.__annotations__ = {"value": hint}
    return take


def code(*snippets):
    return ScriptedModel([f"```python\n{snippet}\n```" for snippet in snippets])


@pytest.fixture
def peak_mb():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()


FAULTS = [
    (list[int], WRONG, "value[0]: Input should be a valid integer"),
    (tuple[int, ...], WRONG, "value[0]"),
    (set[int], WRONG, "value[0]"),
    (Sequence[int], WRONG, "value[0]"),
    (Iterable[int], WRONG, "valid integer"),
    (collections.deque[int], WRONG, "value[0]"),
    (dict[str, int], KEYS, "value.0"),
    (list[int] | list[float], WRONG, "value.list[0]"),
    (list[list[int]], "[['a']] * 100_000", "value[0][0]"),
    (Basket, f"{{'ids': {WRONG}}}", "value.ids[0]"),
    (Custom, f"{{'ids': {WRONG}}}", "value.ids[0]"),
    (Box, f"{{'ids': {WRONG}}}", "value.ids[0]"),
    (Row, f"{{'ids': {WRONG}}}", "value.ids[0]"),
    (Pair, f"[{WRONG}]", "[0]: Input should be a valid integer"),
    (Basket, KEYS, "it has 50,000 keys"),
    (Row, "dict.fromkeys(range(50_000))", "it has 50,000 keys"),
]


@pytest.mark.parametrize(("hint", "value", "message"), FAULTS, ids=lambda each: str(each)[:24])
@pytest.mark.slow
def test_a_large_value_is_refused_at_its_first_fault(hint, value, message):
    with Sandbox([taking(hint)], limits=SMALL) as box:
        error = box.run(f"take({value})").error
    assert (error.type, message in error.message) == ("TypeError", True), error
    assert error.message.count("Input should") <= 2
    model = code(f"final_answer({value})", "1")
    if hint not in (Iterable[int], Sequence[int]):
        result = Agent(model, output=hint, limits=SMALL, max_steps=1).run("Go.")
        assert result.steps[0].error.type == "WrongAnswer"
        assert "more problems" not in result.steps[0].observation


def test_a_small_value_hears_of_all_its_faults():
    with Sandbox([taking(list[int])]) as box:
        assert box.run("take(['a', 1, 'b'])").error.message.count("Input should") == 2


@pytest.mark.parametrize(
    "snippet",
    [
        f"orders.Order(ids={WRONG})",
        f"orders.Pallet(ids={WRONG})",
        f"order = orders.Order(ids=[])\norder.ids += {WRONG}\norders.count(order)",
        f"order = orders.Checked(ids=[])\norder.ids = {WRONG}\norders.count(order)",
    ],
)
def test_constructors_and_edited_records_stop_at_the_first_fault_too(snippet, peak_mb):
    with Sandbox([tool(orders)], limits=SMALL) as box:
        step = box.run(snippet)
    assert step.error.message.count("valid integer") == 1, step.error
    assert peak_mb() < 32


@pytest.mark.slow
def test_a_large_value_is_built_as_a_small_one_is():
    class Pay(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def scaled(cls, cents: int) -> int:
            return cents * 100

    def total(pays: list[Pay | Custom]) -> int:
        return sum(pay.cents for pay in pays if isinstance(pay, Pay))

    with Sandbox([total, tool(orders)]) as box:
        assert box.run("total([{'cents': 1}, {'ids': ['2']}] * 5000)").value == 500_000
        assert box.run("orders.count(orders.Order(ids=['1'] * 50_000))").value == 50_000
        assert box.run("sum(orders.Pallet(ids=['1'] * 50_000).ids)").value == 50_000
    model = code("final_answer([{'on': '2030-01-02'}] * 5000)")
    assert Agent(model, output=list[Day]).run("Go.").output[-1].on == date(2030, 1, 2)


@pytest.mark.slow
def test_json_calls_and_answers_in_text_stop_at_the_first_fault():
    wrong = ["a"] * 100_000
    call = ScriptedModel.call("take", value=wrong)
    model = ScriptedModel([call, str(wrong).replace("'", '"'), "[1]"])
    result = Agent(model, tools=[taking(list[int])], output=list[int], mode="tools").run("Go.")
    assert [step.observation.count("Input should") for step in result.steps] == [1, 1, 0]


@pytest.mark.parametrize(
    ("hint", "snippet"),
    [
        (list[Basket], "x = [{}] * 200_000"),
        (Sum, "x = 'a'\nfor _ in range(40): x = {'of': x}"),
        (Iterable[float], "x = bytes(900_000)"),
    ],
    ids=["defaults", "nested unions", "bytes"],
)
@pytest.mark.slow
def test_validation_may_build_only_so_much(hint, snippet):
    with Sandbox([taking(hint)], limits=SMALL) as box:
        assert "too large: checking it takes over" in box.run(f"{snippet}\ntake(x)").error.message


HEAVY = [
    "[{}] * 700_000",
    "[[]] * 700_000",
    "[set()] * 200_000",
    "[{'a': ()}] * 200_000",
    "[[[[-1]]]] * 140_000",
    "range(10**7)",
    "[range(10**5)] * 20",
]


@pytest.mark.parametrize("hint", [set[int], frozenset[tuple[int]]])
@pytest.mark.slow
def test_keys_that_share_a_hash_are_refused(hint):
    item = "k * step" if hint == set[int] else "(k * step,)"
    with Sandbox([taking(hint)]) as box:
        code = f"take([{item} for k in range(16_000)])"
        assert "same hash" in box.run(code, inputs={"step": 2**61 - 1}).error.message
        assert box.run(code, inputs={"step": 2**61}).value == 16_000


@pytest.mark.parametrize("value", HEAVY)
@pytest.mark.slow
def test_a_short_message_that_would_take_much_memory_is_refused(value):
    with Sandbox([taking(Any)], limits=SMALL) as box:
        last = box.run(f"x = {value}\nx")
        assert (last.error, last.value) == (None, None)
        call, answer = box.run("take(x)"), box.run("final_answer(x)")
        assert [(each.outcome, each.arguments) for each in call.tool_calls] == [("refused", {})]
        assert (answer.finished, answer.value) == (False, None)
        for step in (call, answer):
            assert "too large: it would take over the limit of 32 MB" in step.error.message
            assert "Send less at once" in step.observation
        assert box.run("take(x[:2])").value == 2


@pytest.mark.slow
def test_refusing_it_takes_little_memory(peak_mb):
    with Sandbox([taking(Any)], limits=SMALL) as box:
        for use in ("x = [set()] * 200_000\nx", "take(x)", "final_answer(x)"):
            assert box.run(use).value is None
    assert peak_mb() < 32


def test_the_model_can_mend_an_answer_that_is_too_large():
    model = code("rows = [{}] * 10**6\nfinal_answer(rows)", "final_answer(len(rows))")
    result = Agent(model, limits=Limits(memory_mb=64)).run("Go.")
    assert "the answer is too large" in result.steps[0].observation
    assert result.output == 10**6


@linux_only
def test_a_refused_call_is_refused_again_in_a_replay():
    with Sandbox([taking(Any)], limits=Limits(memory_mb=64)) as box:
        box.run("try:\n    take(range(10**7))\nexcept ValueError as error:\n    why = str(error)")
        assert box.run("bytes(2**31)").rolled_back
        assert "the call of take is too large" in box.run("why").value


def test_calls_share_the_memory_at_one_time_and_in_one_step():
    running, most = [], []

    def hold(numbers: Any) -> None:
        running.append(1)
        most.append(len(running))
        sum(numbers)
        running.pop()

    with Sandbox([hold], limits=Limits(memory_mb=64)) as box:
        assert box.run("parallel(hold, [range(10**6)] * 4)").value == [None] * 4
        assert max(most) == 1
        step = box.run("while True: hold(range(10**6))")
        assert "one step's calls may take 256 MB" in step.error.message
        assert len(step.tool_calls) == 7
        assert box.run("hold(range(10**6))").error is None


@pytest.mark.slow
def test_the_time_for_checking_calls_is_limited():
    snippet = "x = 'a'\nfor _ in range(40): x = {'of': x}\nwhile True:\n"
    with Sandbox([taking(Sum)], limits=Limits(seconds=1)) as box:
        step = box.run(f"{snippet}    try: take(x)\n    except TypeError: pass")
    assert (step.error.type, step.rolled_back) == ("TimeoutError", True)
    assert "Checking the step's tool calls" in step.error.message
