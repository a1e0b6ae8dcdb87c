"""The worked examples, and what the model is told when it goes round in circles."""

import re
from dataclasses import replace
from types import SimpleNamespace

from legionpy import Agent, Limits
from legionpy._models.local.model import as_turns
from legionpy.models import Message, Request
from legionpy.testing import ScriptedModel
from support.scripts import py, writes


def double(n: int) -> int:
    """Twice n."""
    return 2 * n


def rows(page: int) -> list[int]:
    """One page."""
    return []


def prompt(**options):
    return Agent(ScriptedModel([]), worked_examples=True, **options).system_prompt()


def requested(**options):
    model = ScriptedModel(["Eight."])
    Agent(model, worked_examples=True, **options).run("Double 4.")
    return model.requests[0]


def unfolded(**options):
    return as_turns(requested(**options))


def test_examples_become_turns_and_the_real_tools_come_with_the_task():
    system = prompt(tools=[double], instructions="Be kind.")
    request = unfolded(tools=[double], instructions="Be kind.")
    *examples, task = request.messages
    assert [message.role for message in examples] == ["user", "assistant"] * (len(examples) // 2)
    assert examples and all(message.text.startswith("```python") for message in examples[1::2])
    assert "final_answer" in request.system and "double" not in request.system
    assert re.search(r"def double.*Functions: double.*Be kind.\n\nDouble 4.$", task.text, re.S)
    sent = " ".join([request.system, *(message.text for message in request.messages)])
    unmarked = re.sub(r"</?examples>|\[User\]|\[You\]", "", system)
    assert sent.split() == [*unmarked.split(), "Double", "4."]


def test_a_users_examples_follow_the_tools_and_outlast_a_replaced_prompt():
    examples = [("Double 1.", "final_answer(double(1))")]
    request = unfolded(tools=[double], system_prompt="Mine.", examples=examples)
    assert request.system.startswith("Mine.") and "def double" in request.system
    texts = [message.text for message in request.messages]
    assert texts == ["Double 1.", py("final_answer(double(1))"), "Double 4."]

    *_, asked, answered, _ = unfolded(tools=[double], examples=examples).messages
    assert "def double" in asked.text and asked.text.endswith("Double 1.")
    assert answered.text == py("final_answer(double(1))")


def test_a_prompt_without_examples_of_ours_is_left_alone():
    for system in ("", "Mine.", "<examples>\n[User]\nA question, never answered.\n</examples>"):
        assert unfolded(system_prompt=system) == Request(system, [Message("user", "Double 4.")])


def test_a_model_that_wraps_the_local_one_may_rewrite_the_prompt():
    request = requested(tools=[double])
    system = request.system
    added = as_turns(replace(request, system=f"{system} Be brief."))
    assert added.messages[-1].text.endswith("Be brief.\n\nDouble 4.")
    assert as_turns(replace(request, system="Mine.")).messages == list(request.messages)


def test_help_is_demonstrated_only_where_it_is_needed():
    assert '```python\nhelp("' in prompt(tools=[double], tool_docs="on_demand")
    assert '```python\nhelp("' not in prompt(tools=[double])


def test_paging_is_demonstrated_only_to_an_agent_with_pages():
    assert "page += 1" in prompt(tools=[double, rows])
    assert "page += 1" not in prompt(tools=[double])


def answers_of_the_examples(request, **names):
    answers = []
    for reply in as_turns(request).messages[1::2]:
        code = reply.text.removeprefix("```python").removesuffix("```")
        exec(code, {"final_answer": answers.append, **names})
    return answers


def test_an_agent_without_tools_is_shown_none():
    assert answers_of_the_examples(requested()) == [67, "eirrv", 14]


def test_the_code_in_every_example_is_right():
    sales = [
        [{"crop": "rye", "tons": 2}, {"crop": "oats", "tons": 9}],
        [{"crop": "rye", "tons": 3}],
    ]
    trips = [{"train_id": 7, "day": "Mon", "km": 90}, {"train_id": 8, "day": "Tue", "km": 50}]
    trains = [{"id": 8, "name": "Elk", "depot": "York"}, {"id": 7, "name": "Fox", "depot": "Leeds"}]
    pupils = [{"id": 8, "name": "Ann", "house": "red"}, {"id": 7, "name": "Bo", "house": "blue"}]
    awards = [
        {"pupil_id": 7, "subject": "art", "points": 5},
        {"pupil_id": 8, "subject": "law", "points": 3},
        {"pupil_id": 8, "subject": "law", "points": 3},
    ]
    answers = answers_of_the_examples(
        requested(tools=[rows]),
        spell=lambda number, language: (number, language),
        farm=SimpleNamespace(get_field=lambda code: {"crop": "rye"}, get_yields=lambda _: [1, 6]),
        railway=SimpleNamespace(trains=lambda: trains, trips=lambda: trips),
        school=SimpleNamespace(pupils=lambda: pupils, awards=lambda: awards),
        mill=SimpleNamespace(list_sales=lambda page: [*sales, []][page - 1]),
    )
    assert answers == [(41, "de"), "rye", "rye", 7, 1, "Mon", 90, "Bo", "Ann", 2, "law", 5, 2]
    assert answers_of_the_examples(
        requested(tools=[rows], tool_docs="on_demand"),
        help=lambda topic: None,
        paint=SimpleNamespace(litres_for=lambda area: area / 10),
        oven=SimpleNamespace(minutes_for=lambda meat, pounds: 20 * pounds),
    ) == [3, 80]


def test_a_model_that_repeats_itself_is_told_what_to_do_instead():
    model = writes("print(6 * 7)", "print(6 * 7)", "1 / 0", "# Again.\n1 / 0", "final_answer(42)")
    steps = Agent(model, max_failures=4).run("Go.").steps
    assert "42" in steps[1].observation and "pass it to final_answer" in steps[1].observation
    assert ["same way twice" in step.observation for step in steps[2:4]] == [False, True]


def test_a_call_inside_a_loop_is_named_as_the_cause_and_listed_once():
    model = writes(
        "[double(1) for _ in range(9)]", "[double(n) for n in range(9)]", "final_answer(0)"
    )
    same, varied, _ = Agent(model, tools=[double], limits=Limits(tool_calls=4)).run("Go.").steps
    assert "double is called again and again" in same.observation
    assert same.observation.endswith(">\n- double(n=1), 4 times\n</sandbox_data>")
    assert same.observation.count("File ") == 1
    assert "Fetch more in each call" in varied.observation
    assert varied.observation.count("\n- double(") == 4


def test_a_guessed_function_is_answered_with_those_that_exist():
    class Maths:
        def half(self, n: int) -> float:
            return n / 2

        def root(self, n: int) -> float:
            return n**0.5

    step = Agent(writes("Maths.halve(4)", "final_answer(0)"), tools=[Maths()]).run("Go.").steps[0]
    assert "Maths.half(n: int) -> float\nMaths.root(n: int) -> float" in step.observation
