"""The demo: with a real model, and its verdict with a scripted one."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from legionpy import Agent, tool
from legionpy.models import model
from support.scripts import writes

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import demo
import shop

RIGHT = """countries = {c["id"]: c["country"] for c in shop.customers()}
final_answer([countries[o["customer_id"]] for o in shop.orders()].count("Japan"))"""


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
    # 135M can't even adapt an example, and 360M needs examples with the very same tools.
    examples = [
        (
            "What is the price of the Teapot?",
            'final_answer([p["price"] for p in shop.products() if p["name"] == "Teapot"][0])',
        ),
        ("How many customers are there?", "final_answer(len(shop.customers()))"),
        (
            "How many customers are from Japan?",
            'final_answer(len([c for c in shop.customers() if c["country"] == "Japan"]))',
        ),
    ]
    countries = Counter(customer["country"] for customer in shop.customers())
    prices = {product["name"]: product["price"] for product in shop.products()}
    questions = {
        "How many customers are from Kenya?": countries["Kenya"],
        "What is the price of the Lamp?": prices["Lamp"],
        "What is the price of the Tent?": prices["Tent"],
    }
    with Agent(
        model("local:HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=50),
        tools=[tool(shop, only=["customers", "products", "orders"], show="signatures")],
        system_prompt="Answer with one Python block that calls final_answer.",
        examples=examples,
        max_steps=1,
    ) as agent:
        # Rounding differs between CPUs and can tip so small a model, so it has several tries.
        for question, expected in questions.items():
            result = demo.ask(agent, question)
            if result.status == "done" and result.output == expected:
                assert result.steps[-1].tool_calls[0].name.startswith("shop.")
                return
    pytest.fail("It answered none of the questions.")
