"""A server's elicitation is a question for a person, in both eras of the protocol."""

import asyncio
import contextlib
import subprocess
import sys
import time
from typing import Annotated

import mcp_types as types
import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from pydantic import BaseModel

from legionpy import Agent, Sandbox
from legionpy.mcp import connect
from support import mcp_stub
from support.mcp_clients import serving
from support.processes import eventually
from support.scripts import writes


def form(message="Which?", required=(), **fields):
    schema = {"type": "object", "properties": fields, "required": list(required)}
    return {"message": message, "requestedSchema": schema}


SEATS = form("How many seats?", ["seats"], seats={"type": "integer", "minimum": 1})
TWO_SEATS = {"action": "accept", "content": {"seats": 2}}
LINK_SECONDS = 1
TRIP = form(
    required=["city", "nights"],
    city={"type": "string", "oneOf": [{"const": "c1", "title": "Oslo"}]},
    nights={"type": "integer"},
    pets={"type": "boolean", "default": False},
    meals={"type": "array", "items": {"type": "string", "enum": ["lunch", "dinner"]}},
    note={"type": "string"},
)
BOOKED = {"city": "c1", "nights": 3, "pets": False}


def asks(*forms, name="ask"):
    return writes(f"final_answer(stub.{name}(forms={list(forms)!r})['answers'])")


def calls(folder):
    return (folder / "calls.log").read_text().split()


@pytest.fixture(scope="module")
def asking(tmp_path_factory):
    """Gives what the server got for a form, and the questions, when a person answers so."""
    replies, questions = [], []

    def approver(pending):
        questions.append(pending.question)
        return replies.pop(0)

    def run(params, *answers):
        replies[:], questions[:] = answers, []
        step = box.run("stub.ask(forms=[params])['answers'][0]", inputs={"params": params})
        assert not replies and step.error is None, step.observation
        return step.value, questions

    with (
        connect("stub", mcp_stub.COMMAND, cwd=tmp_path_factory.mktemp("stub")) as stub,
        Sandbox([stub], approver=approver) as box,
    ):
        yield run


@pytest.mark.parametrize(
    ("params", "answer", "content"),
    [
        (SEATS, " 2 ", {"seats": 2}),
        (SEATS, '{"seats": 2}', {"seats": 2}),
        (form(), "Yes.", {}),
        (form(ok={"type": "boolean"}), "no", {"ok": False}),
        (form(code={"type": "string"}), "007; a: b", {"code": "007; a: b"}),
        (TRIP, "city: oslo; nights: 3", BOOKED),
        (TRIP, "nights=3, city=c1", BOOKED),
        (TRIP, '{"city": "c1", "nights": 3, "note": "a; b"}', BOOKED | {"note": "a; b"}),
        (
            TRIP,
            "city: Oslo\r\nnights: 3\npets: yes\nmeals: Lunch, dinner\nnote: at 10:30, please",
            BOOKED | {"pets": True, "meals": ["lunch", "dinner"], "note": "at 10:30, please"},
        ),
    ],
)
def test_an_answer_in_plain_text_fills_the_form(asking, params, answer, content):
    assert asking(params, answer)[0] == {"action": "accept", "content": content}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Oslo", 'Write each as "name: value"'),
        ("city: Rome; nights: 3", "city: Choose from c1"),
        ("city: Oslo", "nights is required"),
        ("city: Oslo; nights: 2.5", "nights: Input should be a valid integer"),
        ("city: Oslo; nights: 3; pet: yes", "There is no field 'pet'"),
        ("city: Oslo; nights: 3; nights: 4", "A field is given twice"),
    ],
)
def test_an_answer_that_does_not_fit_is_asked_for_again(asking, answer, reason):
    sent, (first, second) = asking(TRIP, answer, "city: Oslo; nights: 3")
    assert sent["content"] == BOOKED
    assert first.startswith("The MCP server 'stub' asks: Which?\n- city (one of c1 (Oslo))")
    assert reason in second and second.endswith(first)


@pytest.mark.parametrize(
    ("params", "answers"), [(SEATS, [False]), (form(), ["no"]), (SEATS, ["0", "x", ""])]
)
def test_a_refusal_or_three_misfits_decline(asking, params, answers):
    assert asking(params, *answers)[0] == {"action": "decline"}


def test_a_page_to_visit_is_shown_and_never_opened(asking):
    params = {"mode": "url", "message": "Pay.", "url": "x://pay", "elicitationId": "1"}
    sent, (question,) = asking(params, "yes")
    assert sent == {"action": "accept"} and "Open x://pay if you trust it" in question


@pytest.fixture
def stub(tmp_path):
    with connect("stub", mcp_stub.COMMAND, cwd=tmp_path) as stub:
        yield stub


@pytest.mark.slow
def test_a_turn_pauses_for_each_question_while_the_call_stays_open(stub, tmp_path):
    with Agent(asks(SEATS, SEATS), tools=[stub], store=tmp_path / "runs.db") as agent:
        chat = agent.conversation()
        (first,) = chat.send("Book.").pending
        assert (first.kind, first.name) == ("question", "stub.ask")
        (second,) = chat.answer(first.id, "2").pending
        result = chat.deny(second.id)
    assert result.output == [TWO_SEATS, {"action": "decline"}]
    assert calls(tmp_path) == ["ask", "answered"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "consent", "made"),
    [
        ("ask", "yes", ["ask", "ask", "answered"]),
        ("ask", "no", ["ask"]),
        ("ask_safely", None, ["ask_safely", "ask_safely", "answered"]),
    ],
)
def test_after_a_restart_only_a_person_has_an_effect_repeated(tmp_path, name, consent, made):
    @contextlib.contextmanager
    def process(model):
        with (
            connect("stub", mcp_stub.COMMAND, cwd=tmp_path) as stub,
            Agent(model, tools=[stub], store=tmp_path / "runs.db") as agent,
        ):
            yield agent.conversation("c")

    with process(asks(SEATS, name=name)) as chat:
        (question,) = chat.send("Book.").pending
    with process(writes("final_answer('gave up')")) as chat:
        result = chat.answer(question.id, "2")
        if consent:
            (again,) = result.pending
            assert "may then be done twice" in again.question and calls(tmp_path) == ["ask"]
            result = chat.answer(again.id, consent)
    assert calls(tmp_path) == made
    if consent == "no":
        assert "may or may not have taken effect" in result.steps[0].error.message
    else:
        assert result.output == [TWO_SEATS]


@pytest.mark.parametrize("is_error", [True, False])
@pytest.mark.slow
def test_a_server_that_gave_up_waiting_does_not_pass_for_one_that_was_answered(
    stub, tmp_path, is_error
):
    said = {"giveUp": True, "isError": is_error, "content": [{"type": "text", "text": "1 seat"}]}
    model = writes(f"stub.ask(forms=[{SEATS!r}])", "final_answer(0)")
    with Agent(model, tools=[stub]) as agent, Sandbox([stub]) as box:
        chat = agent.conversation()
        (question,) = chat.send("Book.").pending
        box.run(f"stub.reply({said!r})")
        result = chat.answer(question.id, "2")
    if is_error:
        assert "Call it again?" in result.pending[0].question
    else:
        assert "finished ask without it: 1 seat" in result.steps[0].error.message
    assert calls(tmp_path) == ["ask", "reply"]


@pytest.mark.slow
def test_a_crash_after_the_answer_was_sent_leaves_the_outcome_unknown(tmp_path):
    (tmp_path / "hang").touch()
    reply = f"```python\nstub.ask(forms=[{SEATS!r}])\n```"
    code = f"""
from legionpy import Agent, mcp
from legionpy.testing import ScriptedModel
model = ScriptedModel([{reply!r}])
agent = Agent(model, tools=[mcp.connect("stub", {mcp_stub.COMMAND})], store="runs.db")
chat = agent.conversation("c")
chat.answer(chat.send("Book.").pending[0].id, "2")
"""
    log = tmp_path / "calls.log"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as host:
        has_answered = eventually(lambda: log.exists() and "answered" in calls(tmp_path), 120)
        host.kill()
    assert has_answered
    with (
        connect("stub", mcp_stub.COMMAND, cwd=tmp_path) as stub,
        Agent(writes("final_answer(0)"), tools=[stub], store=tmp_path / "runs.db") as agent,
    ):
        result = agent.conversation("c").resume(take_over=True)
    assert result.steps[0].tool_calls[0].outcome == "unknown"
    assert calls(tmp_path) == ["ask", "answered"]


@pytest.mark.slow
def test_a_question_is_never_shown_beside_the_arguments_of_another_call(stub):
    seen = []

    def approver(pending):
        seen.append((pending.arguments["forms"][0]["message"], pending.question))
        return "yes"

    forms = [form("Erase A?"), form("Erase B?")]
    with Sandbox([stub], approver=approver) as box:
        code = f"parallel(lambda f: stub.ask(forms=[f], after=0.2)['answers'][0], {forms!r})"
        answers = box.run(code).value
    assert seen and all(message in question for message, question in seen)
    refused = [each for each in answers if each.get("action") != "accept"]
    assert len(refused) == 2 - len(seen)
    assert all("one at a time" in each["message"] for each in refused)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stream", "arun"])
def test_a_person_may_take_longer_than_the_timeout(tmp_path, how):
    def approver(pending):
        time.sleep(1.1 * LINK_SECONDS)
        return "2"

    with (
        connect("stub", mcp_stub.COMMAND, cwd=tmp_path) as stub,
        Agent(asks(SEATS), tools=[stub], approver=approver) as agent,
    ):
        stub._remote._link.get().timeout = LINK_SECONDS  # too short for a busy machine to start it
        if how == "stream":
            result = list(agent.stream("Book."))[-1].result
        else:
            result = asyncio.run(agent.arun("Book."))
    assert result.output == [TWO_SEATS]


class Seats(BaseModel):
    seats: int


def how_many() -> Elicit[Seats]:
    return Elicit("How many seats?", Seats)


def booking_office(done):
    """Of the newest protocol. Each one has a key of its own for the state that it hands out."""
    server = MCPServer("office")

    @server.tool()
    def book(show: str, wanted: Annotated[Seats, Resolve(how_many)]) -> str:
        done.append(f"{wanted.seats} for {show}")
        return done[-1]

    @server.tool()
    def reserve(ctx: Context) -> str | types.InputRequiredResult:
        if ctx.request_state is None:
            done.append("reserved")
            asked = types.ElicitRequest(params=types.ElicitRequestFormParams.model_validate(SEATS))
            return types.InputRequiredResult(input_requests={"n": asked}, request_state="r1")
        return f"{ctx.request_state}: {ctx.input_responses['n'].content['seats']}"

    return server.streamable_http_app()


@pytest.mark.slow
def test_the_newest_protocol_asks_the_approver_also_for_calls_side_by_side():
    done = []
    with serving(booking_office(done)) as url, connect("office", url=url) as office:
        with Sandbox([office], approver=lambda asked: str(len(asked.arguments["show"]))) as box:
            assert box.run("parallel(office.book, ['a', 'bb'])").value == ["1 for a", "2 for bb"]
        with Sandbox([office]) as box:
            assert "decline" in box.run("office.book('nobody is there')").error.message
    assert sorted(done) == ["1 for a", "2 for bb"]


@pytest.mark.slow
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_the_newest_protocol_goes_on_from_the_stored_state_after_a_restart(tmp_path, is_forgotten):
    done, store = [], tmp_path / "runs.db"
    with serving(booking_office(done)) as url, serving(booking_office(done)) as other:
        with connect("office", url=url) as office:
            model = writes("final_answer(office.reserve())")
            with Agent(model, tools=[office], store=store) as agent:
                (question,) = agent.conversation("c").send("Book.").pending
        with (
            connect("office", url=other if is_forgotten else url) as office,
            Agent(writes(), tools=[office], store=store) as agent,
        ):
            result = agent.conversation("c").answer(question.id, "2")
            assert done == ["reserved"]
            if is_forgotten:
                result = agent.conversation("c").answer(result.pending[0].id, "yes")
    assert result.output == "r1: 2" and len(done) == 1 + is_forgotten
