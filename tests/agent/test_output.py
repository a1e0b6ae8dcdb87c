"""`output=`, on every path to an answer."""

import datetime
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from legionpy import Agent, ConfigError
from legionpy.testing import ScriptedModel
from support.scripts import py, writes


class Report(BaseModel):
    name: str
    total: float = Field(gt=0)


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: datetime.date


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        (int, "'7'", 7),
        (list[Report], "[{'name': 'a', 'total': 1}]", [Report(name="a", total=1)]),
        (Point, "{'x': 1}", Point(1)),
        (Strict, "{'day': '2026-01-02'}", Strict(day=datetime.date(2026, 1, 2))),
        (Literal["yes", "no"], "'no'", "no"),
        (int | None, "None", None),
        (Annotated[int, Field(lt=3)], "2", 2),
        (None, "{(1, 2): {3}}", {(1, 2): {3}}),
    ],
)
def test_any_type_that_pydantic_validates(kind, written, expected):
    assert Agent(writes(f"final_answer({written})"), output=kind).run("Go.").output == expected


def test_a_wrong_value_goes_back_with_the_reason():
    model = writes("final_answer({'total': -1})", "final_answer({'name': 'a', 'total': 2})")
    result = Agent(model, output=Report).run("Go.")
    told = model.requests[1].messages[-1].text
    assert "name: Field required" in told and "greater than 0" in told
    assert result.output == Report(name="a", total=2) and '"total"' in model.requests[0].system


@pytest.mark.parametrize("mode", ["code", "tools"])
def test_a_wrong_text_goes_back_with_the_reason(mode):
    model = ScriptedModel(["Ann did.", '{"name": "a"}', '```json\n{"name": "a", "total": 2}\n```'])
    assert Agent(model, output=Report, mode=mode).run("Go.").output == Report(name="a", total=2)
    assert "total: Field required" in model.requests[2].messages[-1].text


@pytest.mark.parametrize(("kind", "text"), [(str, "42"), (Literal["yes", "no"], "yes")])
def test_text_is_the_answer_where_text_is_wanted(kind, text):
    assert Agent(ScriptedModel([text]), output=kind).run("Go.").output == text


@pytest.mark.parametrize(
    ("last", "guess"), [("many", None), (py("final_answer('x')"), None), ("5", 5)]
)
def test_a_last_guess_is_validated_too(last, guess):
    result = Agent(ScriptedModel([py("x = 1"), last]), output=int, max_steps=1).run("Go.")
    assert (result.status, result.guess) == ("limit", guess)


def test_a_stored_answer_comes_back_as_its_type(tmp_path):
    model = writes("final_answer({'name': 'a', 'total': 2})")
    with Agent(model, output=Report, store=tmp_path / "runs.db") as agent:
        agent.conversation("c").send("Go.")
    with Agent(model, output=Report, store=tmp_path / "runs.db") as agent:
        assert agent.conversation("c").results()[0].output == Report(name="a", total=2)


@pytest.mark.parametrize("wrong", [py("final_answer(7)"), "7"])
def test_an_answer_that_trips_a_validator_goes_back_to_the_model(wrong, caplog):
    kind = Annotated[str, BeforeValidator(lambda value: value.strip())]
    result = Agent(ScriptedModel([wrong, py("final_answer(' a ')")]), output=kind).run("Go.")
    assert result.output == "a" and "AttributeError" in result.steps[0].observation
    assert "has no attribute" in caplog.text


def test_an_undefined_type_has_caller_error():
    with pytest.raises(ConfigError, match="not fully defined"):
        Agent(ScriptedModel(["[1]"]), output=list["Nowhere"]).run("Go.")  # noqa: F821
