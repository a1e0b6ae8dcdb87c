"""`output=`, as a snippet would write it."""

import enum
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from legionpy import OutputType, Sandbox, Tool, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import LLM

pytestmark = pytest.mark.slow


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


@dataclass
class Line:
    sku: str
    due: date


class Order(BaseModel):
    id: int = Field(gt=0)
    total: Decimal
    level: Level
    lines: list[Line]


class Desk(Tool):
    def file(self, order: Order, level: Level, line: Line | None = None) -> str:
        return f"{type(order).__name__} {order.total!r} {order.lines[0].due!r}"

    def zeros(self, kind: OutputType) -> object:
        return [0] if kind["type"] == "array" else 0


DEFINITIONS = """
import asyncio, enum, typing
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, NotRequired, Optional, TypedDict

class Mood(enum.Enum):
    GLAD = enum.auto()
    CROSS = enum.auto()
class Size(str, enum.Enum):
    S = "small"
@dataclass(frozen=True)
class Bill:
    'What is owed.'
    total: Annotated[float, "in euros"]
    due: Optional[date] = None
    moods: list[Mood] = field(default_factory=list)
class Person(TypedDict):
    name: str
    age: NotRequired[int]
class Point(NamedTuple):
    x: int
    y: int = 0
@dataclass
class Node:
    name: "str"
    children: "list[Node]"
@dataclass
class Cat:
    kind: Literal["cat"]
@dataclass
class Dog:
    kind: Literal["dog"]
class Plain:
    x: int
"""


@pytest.fixture(scope="module")
def shared():
    replies = []
    model = ScriptedModel(lambda request: replies.pop(0))
    with Sandbox([LLM(model, retries=1), Desk]) as box:
        assert box.run(DEFINITIONS).error is None
        yield box, model, replies


@pytest.fixture
def run(shared):
    box, model, waiting = shared

    def run(code, *replies):
        waiting[:] = replies
        model.requests.clear()
        step = box.run(code)
        assert waiting == [], step.observation
        return step

    run.requests = model.requests
    return run


FITTING = [
    ("str", " Some text.\n", "'Some text.'"),
    ("None", "<think>Hm.</think>\n12", "'12'"),
    ("str", "Perhaps 3.\n</think>\n\nFour.", "'Four.'"),
    ("int", "12", "12"),
    ("int", "**12**.", "12"),
    ("int", "12.0", "12"),
    ("float", "3", "3.0"),
    ("bool", "Yes.", "True"),
    ("bool", "False", "False"),
    ("int | None", "None", "None"),
    ("float | int", "3", "3"),
    ("int | float", "1e23", "1e+23"),
    ("Annotated[float, 'a share'] | Annotated[int, 'a count']", "3", "3"),
    ("Annotated[str, 'if vague'] | date", "2026-02-01", "datetime.date(2026, 2, 1)"),
    ("date", "**2026-02-01**.", "datetime.date(2026, 2, 1)"),
    ("datetime | date", "2026-02-01", "datetime.date(2026, 2, 1)"),
    ("list[str]", '```python\n["a ```b``` c"]\n```', "['a ```b``` c']"),
    ("list[int]", "```json\n[1]```", "[1]"),
    ("str | None", "```json\nnull\n```", "None"),
    ("str | None", "Set it to:\n```\nnull\n```", repr("Set it to:\n```\nnull\n```")),
    ("{'$id': 'urn:count', 'type': 'integer'}", "1", "1"),
    ("['A', 'A*']", "A*", "'A*'"),
    ("['A', 'A*']", "**a***.", "'A*'"),
    ("['Acme Inc', 'Acme Inc.']", "Acme Inc.", "'Acme Inc.'"),
    ("['mW', 'MW']", "MW.", "'MW'"),
    ("{'mood': ['glad', 'cross']}", '{"mood": "glad"}', "{'mood': 'glad'}"),
    ("str | None", "No", "'No'"),
    ("str | None", "null", "None"),
    ("str | None", "Ann's.", '"Ann\'s."'),
    ("str | None", "Run:\n```\nls\n```", repr("Run:\n```\nls\n```")),
    ("typing.NewType('Id', int)", "7", "7"),
    ("date", "2026-02-01", "datetime.date(2026, 2, 1)"),
    ("Decimal", "0.10", "Decimal('0.10')"),
    ("list", "[1]", "[1]"),
    ("list[str]", 'Here it is:\n```json\n["a", "b"]\n```', "['a', 'b']"),
    ("typing.List[int]", "They are: [1, 2]", "[1, 2]"),
    ("[str]", '["a"]', "['a']"),
    ("set[int]", "[2, 2]", "{2}"),
    ("tuple[str, float]", '["a", 1]', "('a', 1.0)"),
    ("tuple[int, ...]", "[1, 2, 3]", "(1, 2, 3)"),
    ("dict[int, Size]", '{"4": "small"}', "{4: <Size.S: 'small'>}"),
    ("Literal['spam', 'ham']", "Spam.", "'spam'"),
    ("['yes', 'no']", "No", "'no'"),
    ("['1', '2']", "1", "'1'"),
    ("['[a]', 'b']", "[a]", "'[a]'"),
    ("{'b', 'a'}", '"a"', "'a'"),
    ("range(1, 6)", "4", "4"),
    ("[1, True]", "true", "True"),
    ("Mood", "CROSS", "<Mood.CROSS: 2>"),
    (
        "Bill",
        '{"total": 5, "moods": ["GLAD"]}',
        "Bill(total=5.0, due=None, moods=[<Mood.GLAD: 1>])",
    ),
    ("list[Person]", '[{"name": "Ann"}]', "[{'name': 'Ann'}]"),
    ("Point", '{"x": 1}', "Point(x=1, y=0)"),
    ("Cat | Dog", '{"kind": "dog"}', "Dog(kind='dog')"),
    (
        "Node",
        '{"name": "a", "children": [{"name": "b", "children": []}]}',
        "Node(name='a', children=[Node(name='b', children=[])])",
    ),
    ("{'type': str, 'tags': [str]}", '{"type": "a", "tags": []}', "{'type': 'a', 'tags': []}"),
    ("{'type': 'object', 'required': ['a']}", 'Sure! {"a": [1]} Bye.', "{'a': [1]}"),
    ("Desk.Level", "HIGH", "<Level.HIGH: 2>"),
]


@pytest.mark.parametrize(("kind", "reply", "expected"), FITTING)
def test_a_reply_comes_back_as_a_value_of_the_type(run, kind, reply, expected):
    step = run(f"print(repr(LLM.ask('Go.', output={kind})))", reply)
    assert (step.error, step.stdout) == (None, f"{expected}\n")


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        ("int", "Between 3 and 4"),
        ("int", "3.5"),
        ("int", "true"),
        ("int", "1e23"),
        ("int", "6'"),
        ("['A', 'B']", "A*"),
        ("[{'mood': ['glad', 'cross']}]", '[{"mood": "sleepy"}]'),
        ("int", "1,200"),
        ("float", "NaN"),
        ("float", "1e999"),
        ("bool", "1"),
        ("bool", ""),
        ("date", "2026-02-30"),
        ("Decimal", "NaN"),
        ("['spam', 'ham']", "not spam"),
        ("list[int]", "As [1] says, there are none."),
        ("list[int]", "```json\n[1]\n```\nor\n```json\n[2]\n```"),
        ("Bill", '{"totl": 5}'),
        ("Person", '{"name": "Ann", "agee": 4}'),
        ("TypedDict('Id', {'id': 'typing.Required[int]'}, total=False)", "{}"),
        ("Desk.Order", '{"id": 0, "total": "1", "level": 1, "lines": []}'),
        ("{'type': 'string', 'pattern': '^(a+)+$'}", "a" * 200 + "!"),
    ],
)
def test_a_reply_that_does_not_fit_is_asked_for_again_and_then_an_error(run, kind, reply):
    step = run(f"LLM.ask('Go.', {kind})", reply, reply)
    assert step.error.type == "ValueError"
    assert "didn't fit the type, in 2 tries" in step.error.message


def test_the_second_try_is_told_what_was_wrong(run):
    step = run("LLM.ask('Owed?', Bill).total", '{"total": "five"}', '{"total": 5.5}')
    first, second = run.requests
    assert step.value == 5.5
    assert "in euros" in first.system and "What is owed." in first.system and not first.tools
    assert [message.role for message in second.messages] == ["user", "assistant", "user"]
    assert "$.total: 'five' is not of type 'number'" in second.messages[-1].text


@pytest.mark.parametrize(
    ("kind", "told", "reply", "value"),
    [
        ("int", '"answer" (a whole number)', '{"answer": 412}', 412),
        ("int", '"answer" (a whole number)', "412", 412),
        ("['a', 'b']", '"answer" ("a" or "b")', '```json\n{"answer": "b"}\n```', "b"),
        ("list[bool]", "each item is true or false", '{"answer": [true]}', [True]),
        ("{'answer': str}", 'keys "answer" (text),', '{"answer": "x"}', {"answer": "x"}),
        ("dict[str, int]", "fits this JSON Schema", '{"answer": 1}', {"answer": 1}),
        ("{'type': 'integer', 'minimum': 3}", '"minimum": 3', "4", 4),
    ],
)
def test_a_small_model_is_told_a_simple_type_last_and_in_words(kind, told, reply, value):
    model = ScriptedModel([reply])
    model.needs_examples = True
    with Sandbox([LLM(model)]) as box:
        assert box.run(f"LLM.ask('Go.', {kind})").value == value
    [request] = model.requests
    assert request.messages[0].text.startswith("Go.\n\n") and told in request.messages[0].text
    assert not request.system


def test_a_snippets_pydantic_model_is_checked_by_its_own_rules():
    code = """from datetime import date
from pydantic import BaseModel, Field
class Review(BaseModel, strict=True):
    stars: int = Field(le=5)
    day: date
repr(LLM.ask('Go.', list[Review]))"""
    model = ScriptedModel(json.dumps([{"stars": n, "day": "2026-02-01"}]) for n in (9, 4))
    with Sandbox([LLM(model)], allow=["pydantic"]) as box:
        assert box.run(code).value == "[Review(stars=4, day=datetime.date(2026, 2, 1))]"


def test_a_classs_own_check_is_heard_through_a_union(run):
    code = """@dataclass
class Age:
    years: int
    def __post_init__(self):
        if self.years < 0:
            raise ValueError("No age is negative.")
LLM.ask('Go.', Age | None)"""
    assert run(code, '{"years": -1}').error.message == "No age is negative."


def test_reasoning_is_never_the_reply_and_a_tag_of_the_prompts_is_kept(run):
    assert "never finished" in run("LLM.ask('Go.')", "<think>It may be").error.message
    for text in ("<think> opens it.", "It ends at </think>, always."):
        assert run(f"LLM.ask('Correct this: {text}')", text).value == text


def test_a_tools_class_can_be_the_type_and_goes_back_to_the_tool(run):
    order = {"id": 1, "total": "2.50", "level": 2, "lines": [{"sku": "a", "due": "2026-03-04"}]}
    code = """(order,) = LLM.ask('Go.', output=list[Desk.Order])
isinstance(order, Desk.Order), Desk.file(order, order.level)"""
    step = run(code, json.dumps([order]))
    assert step.value == (True, "Order Decimal('2.50') datetime.date(2026, 3, 4)")


def test_a_class_that_the_rules_keep_from_being_made_is_not_made_from_a_reply():
    model = ScriptedModel([])
    with Sandbox([LLM(model), tool(Desk, needs_approval=["Line"])]) as box:
        assert "needs approval" in box.run("LLM.ask('Go.', Desk.Line)").error.message
    assert model.requests == []


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("Plain", "@dataclass"),
        ("bytes", "JSON has no form for bytes"),
        ("'int'", "'int' is not a type"),
        ("len", "is not a type"),
        ("[]", "at least one"),
        ("Annotated[int, range(1, 6)]", "no rule there is checked"),
        ("dict[float, int]", "keys"),
        ("{'name': 'string'}", "'string' is not a type"),
        ("[{'name': 'string'}]", "'string' is not a type"),
        ("{'type': 'text'}", "not a valid JSON Schema"),
        ("{'$ref': 'other.json'}", "is not in this JSON Schema"),
        ("{'type': 'object', 'patternProperties': {'a': {}}}", "patternProperties"),
        ("{'type': 'string', 'pattern': '(?=a)'}", "looks ahead"),
    ],
)
def test_a_type_that_cannot_be_used_is_refused_before_any_request(run, kind, advice):
    step = run(f"LLM.ask('Go.', output={kind})")
    assert (step.error.type, run.requests) == ("TypeError", [])
    assert advice in step.error.message


def test_a_schema_that_would_take_years_to_check_is_given_up(run, monkeypatch):
    monkeypatch.setattr("legionpy_tools._json_schema._CHECK_SECONDS", 0.05)
    code = """links = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
LLM.ask("Go.", {"$ref": "#/$defs/0", "$defs": links | {"60": {"type": "null"}}})"""
    assert "too long to check" in run(code, "1").error.message


@pytest.mark.parametrize("kind", ["str", "int"])
def test_a_reply_that_was_cut_off_is_an_error(run, kind):
    step = run(f"LLM.ask('Go.', {kind})", Reply("12", finish="length"))
    assert "cut off" in step.error.message


def test_types_hold_in_concurrent_calls(run):
    code = """a = await asyncio.gather(LLM.ask('1', Mood), LLM.ask('2', output=Mood))
a + parallel(lambda n: LLM.ask(n, Node).children, '34') == [Mood.GLAD] * 2 + [[], []]"""
    node = '{"name": "a", "children": []}'
    assert run(code, "GLAD", "GLAD", node, node).value is True


def test_any_tool_can_take_the_type_of_its_result(run):
    assert run("repr((Desk.zeros(float), Desk.zeros(kind=set[int])))").value == "(0.0, {0})"
