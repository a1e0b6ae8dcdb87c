"""The demo: with a real model, and its verdict with a scripted one."""

import sys
from pathlib import Path

import pytest

from legionpy import Agent, tool
from legionpy.models import model
from support.scripts import writes

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import demo
import shop

RIGHT = 'final_answer(len([o for o in shop.orders() if o["total"] > 500]))'


@pytest.mark.parametrize(("code", "status"), [(RIGHT, 0), ("final_answer(len(shop.orders()))", 1)])
def test_the_demo_shows_the_steps_and_fails_on_a_wrong_answer(code, status, capsys):
    assert demo.main(writes("print('\\x1b[2J')\n1 / 0", code)) == status
    shown = capsys.readouterr().out
    assert code.strip() in shown and "ZeroDivisionError" in shown and "\x1b" not in shown
    assert "shop.orders: 3,000 rows" in shown
    assert shown.endswith(f"Plain Python gives: {demo.by_plain_python()}\n")


def test_the_demo_explains_a_bad_model_name(capsys):
    assert demo.main("local:nonsense") == 1
    assert "Hugging Face repo" in capsys.readouterr().out


@pytest.mark.model
@pytest.mark.timeout(600)
def test_the_smallest_model_that_serves_answers_with_code_that_calls_the_shop():
    small = model("local:HuggingFaceTB/SmolLM2-360M-Instruct", threads=1, max_tokens=60)
    prices = {product["name"]: product["price"] for product in shop.products()}
    # A short prompt saves time, and a model this small copies the bodies of functions.
    catalogue = tool(shop, only=["customers", "products"], show="signatures")
    with Agent(small, tools=[catalogue], max_steps=2) as agent:
        # Rounding differs between CPUs and can tip so small a model, so it has several tries.
        for name in ("Teapot", "Kettle", "Lamp", "Tent"):
            result = demo.ask(agent, f"What is the price of the {name}?")
            if result.status == "done" and result.output == prices[name]:
                assert "shop.products" in [call.name for call in result.steps[-1].tool_calls]
                return
    pytest.fail("It answered none of the questions.")
