"""Results, steps and events as JSON, copies and pickles, and from FastAPI routes."""

import copy
import dataclasses
import json
import math
import pickle
import threading
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import pytest
from fastapi import FastAPI
from fastapi.encoders import jsonable_encoder
from pydantic import BaseModel, ConfigDict, field_serializer

from legionpy import (
    Agent,
    Budget,
    File,
    ModelError,
    NoAnswerError,
    Pending,
    Response,
    Result,
    Runs,
    Sandbox,
    Step,
    StoreError,
    Tool,
    ToolError,
    Usage,
    events,
    tool,
)
from legionpy._base.json import jsonable
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.bank import Bank, Crash
from support.processes import run_host
from support.scripts import py, writes

SECRET = "hunter2"
COPIERS = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


class Link:
    def __init__(self):
        self._key, self._lock = SECRET, threading.Lock()

    def ping(self) -> str:
        return "pong"

    def __repr__(self):
        return f"Link({self._key})"


class Desk(Tool):
    def link(self) -> Link:
        return Link()

    def echo(self, value: Any) -> Any:
        return value


class Report(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    day: date
    total: float = 0
    link: Link | None = None


def strictly(data):
    return json.loads(json.dumps(data, allow_nan=False, ensure_ascii=False).encode())


def get(value, returns=None):
    """What a client of a route that returns it receives."""
    from starlette.testclient import TestClient

    def route():
        return value

    route.__annotations__ = {"return": returns} if returns else {}
    app = FastAPI()
    app.get("/")(route)
    with TestClient(app) as client:
        assert client.get("/openapi.json").status_code == 200
        return client.get("/").json()


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    """The events of a turn with values of every awkward kind."""
    first = """
import pandas as pd, matplotlib.pyplot as plt
frame = Desk.echo(pd.DataFrame({"n": [1.5, None]}))
odd = Desk.echo([float("nan"), b"\\xff", {1}])
open("big.bin", "wb").write(b"x" * 300_000)
plt.plot([1, 2])
1 / 0"""
    last = "final_answer({'frame': frame, 'odd': odd, 'link': Desk.link()})"
    model = ScriptedModel([Reply(py(first), "Hm.", native={"signed": "n"}), py(last)])
    store = tmp_path_factory.mktemp("data") / "runs.db"
    with Agent(model, tools=[Desk], allow=["pandas", "matplotlib"], store=store) as agent:
        yield list(agent.stream("Go.", context={"key": SECRET})), store


@pytest.mark.slow
def test_the_shape(streamed):
    found, _ = streamed
    data = strictly(found[-1].result.to_dict())
    odd = [None, "/w==", [1]]
    assert data["output"] == {"frame": [{"n": 1.5}, {"n": None}], "odd": odd, "link": "<Desk.Link>"}
    assert data["files"] == {
        "big.bin": {"name": "big.bin", "size": 300_000, "media_type": "application/octet-stream"}
    }
    step = data["steps"][0]
    assert step["tool_calls"][1]["result"] == odd and step["error"]["type"] == "ZeroDivisionError"
    assert step["images"][0]["data"].startswith("iVBOR") and data["usage"]["total_tokens"] > 0
    for kind, shape in ((Result, data), (Step, step)):
        assert shape.keys() == {name for name in dir(kind) if name[0] != "_"} - {"to_dict"}
    every = strictly([event.to_dict() for event in found])
    assert {each["type"] for each in every} == set(events.__all__) - {"Event"}
    assert SECRET not in str(every) and "signed" not in str(every)


@pytest.mark.slow
@pytest.mark.parametrize("is_annotated", [False, True])
def test_a_route_returns_the_same_shape(streamed, is_annotated):
    found, _ = streamed
    result = found[-1].result
    for value, kind in (
        (result, Result),
        (result, Result[dict] | None),
        (result.steps[0], Step),
        (found[-1], events.TurnFinished),
        (found[-1], events.Event[dict]),
    ):
        assert get(value, is_annotated and kind) == value.to_dict()
    assert get(found, is_annotated and list[events.Event]) == [each.to_dict() for each in found]
    for kind in (Any, dict):
        both = {"last": found[-1], "files": result.files}
        shape = {"last": found[-1].to_dict(), "files": result.to_dict()["files"]}
        assert get(both, is_annotated and kind) == shape
    assert get(result.files) == result.to_dict()["files"]
    assert get({"a": 1}, is_annotated and Result | dict) == {"a": 1}


@pytest.mark.slow
@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_has_the_same_values(streamed, copier):
    found, _ = streamed
    for event in found:
        assert (type(copied := copier(event)), copied.to_dict()) == (type(event), event.to_dict())
    result = found[-1].result
    copied = copier(result)
    assert copied == result and copied.output["frame"].equals(result.output["frame"])
    assert math.isnan(copied.steps[1].value["odd"][0])
    assert copied.steps[0].images == result.steps[0].images
    copied.output["odd"].clear()
    assert len(result.output["odd"]) == 3
    is_pickled = copier is COPIERS[2]
    assert copied.output["link"] == ("<Desk.Link>" if is_pickled else result.output["link"])
    assert SECRET.encode() not in pickle.dumps([copied, found])


@pytest.mark.slow
def test_copies_outlive_the_store_and_the_process(streamed, tmp_path):
    found, store = streamed
    id = found[0].conversation_id
    with Runs(store) as runs:
        (read,) = runs.read(id)
        assert read.to_dict() == found[-1].result.to_dict()
        copies = [copier(read) for copier in COPIERS]
        (tmp_path / "kept").write_bytes(pickle.dumps([read, found[-1].result]))
        runs.delete(id)
        with pytest.raises(StoreError, match="missing"):
            assert not COPIERS[2](read).files["big.bin"].data
    assert [len(each.files["big.bin"].data) for each in copies] == [300_000] * 3
    program = """
        import pickle, pathlib
        for result in pickle.loads(pathlib.Path("kept").read_bytes()):
            print(result.output["frame"].n.sum(), len(result.steps[0].files["big.bin"].data))"""
    assert run_host(program, cwd=tmp_path).split() == ["1.5", "300000"] * 2


def test_a_typed_answer_keeps_its_type_and_leaves_the_hosts_objects_behind():
    model = writes("final_answer({'day': '2026-01-02', 'link': Desk.link()})")
    result = Agent(model, tools=[Desk], output=Report).run("Go.")
    assert result.to_dict()["output"] == {"day": "2026-01-02", "total": 0, "link": "<Desk.Link>"}
    assert copy.deepcopy(result).output == result.output and result.output.link.ping() == "pong"
    pickled = pickle.dumps(result)
    assert pickle.loads(pickled).output.day == date(2026, 1, 2) and SECRET.encode() not in pickled


def test_a_typed_answer_takes_its_own_json_form():
    class Card(BaseModel):
        number: str
        valid: timedelta

        @field_serializer("number", when_used="json")
        def masked(self, number):
            return f"*{number[-2:]}"

    result = Agent(writes("final_answer([{'number': '1234', 'valid': 60}])")).run(
        "Go.", output=list[Card]
    )
    assert result.to_dict()["output"] == [{"number": "*34", "valid": "PT1M"}]


@pytest.mark.slow
def test_every_status_can_be_copied(tmp_path):
    bank = tool(Bank(crash_after=[2]), needs_approval=["balance"])
    replies = [*map(py, ["Bank.balance()", "1", "final_answer(7)", "Bank.pay(2)"]), ModelError("x")]
    with Agent(ScriptedModel(replies), tools=[bank], max_steps=1, store=tmp_path / "s") as agent:
        chat = agent.conversation()
        paused = chat.send("Wait.")
        before = copy.copy(paused)
        assert get(paused.pending, list[Pending]) == [paused.pending[0].to_dict()]
        chat.cancel()
        chat.send("Guess.")
        with pytest.raises(Crash):
            chat.send("Crash.", budget=Budget())
        results = [paused, *chat.results()]
        chat.cancel()
        with pytest.raises(ModelError):
            chat.send("Fail.")
        results.append(chat.results()[-1])
        assert {each.status for each in results} >= {"paused", "cancelled", "limit", "failed"}
        for result in results:
            assert jsonable_encoder(result) == strictly(result.to_dict())
            for copied in (copier(result) for copier in COPIERS):
                assert (copied, copied.guess) == (result, result.guess)
                with pytest.raises(NoAnswerError):
                    print(copied.output)
    assert before.steps[0].tool_calls[0].outcome == "open" and before.steps[0].error is None
    assert results[2].to_dict()["guess"] == 7


@pytest.mark.slow
def test_an_orm_row_in_a_typed_answer_is_given_by_its_fields():
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

    class Base(DeclarativeBase):
        pass

    class User(Base):
        __tablename__ = "users"
        id: Mapped[int] = mapped_column(primary_key=True)

    def user() -> User:
        return User(id=1)

    result = Agent(writes("final_answer([user()])"), tools=[user]).run("Go.", output=list[User])
    assert (result.output[0].id, result.to_dict()["output"]) == (1, [{"id": 1}])


def test_a_step_of_a_sandbox_outlives_it():
    @dataclasses.dataclass
    class Local:
        price: Decimal

    def line() -> Local:
        return Local(Decimal("1.10"))

    with Sandbox([line]) as box:
        step = box.run("x = line()\nprint('hi')\nx")
    assert copy.copy(step).value == Local(Decimal("1.10"))
    loaded = COPIERS[2](step)
    assert (loaded.value, loaded.observation) == ({"price": Decimal("1.10")}, step.observation)
    assert loaded.to_dict()["value"] == {"price": "1.10"} and repr(loaded) == repr(step)


@pytest.mark.parametrize("copier", COPIERS)
def test_the_copy_of_a_response_continues_the_exchange_and_runs_nothing(copier):
    bank = Bank()
    agent = Agent(ScriptedModel([ScriptedModel.call("Bank_pay", amount=5)]), tools=[bank])
    response = agent.respond("Pay.", context={"key": SECRET})
    copied = copier(response)
    assert (type(copied), copied.messages) == (Response, response.messages)
    assert jsonable_encoder(copied) == response.to_dict()
    assert response.to_dict()["tool_calls"][0]["arguments"] == {"amount": 5}
    with pytest.raises(ToolError, match="this is a copy"):
        copied.tool_calls["pay"].call()
    assert bank.paid == [] and SECRET.encode() not in pickle.dumps(response)


def test_results_and_events_still_match_and_compare_by_their_fields():
    *found, last = Agent(ScriptedModel(["Hi."])).stream("Go.")
    assert found[0] == events.TurnStarted(last.conversation_id, "Go.")
    assert dataclasses.replace(found[0], task="x").to_dict()["task"] == "x"
    match last:
        case events.TurnFinished(_, Result(_, task, status)):
            assert (task, status) == ("Go.", "done")
        case _:
            pytest.fail("no match")
    with pytest.raises(AttributeError):
        last.result.task = "x"


def test_an_event_is_a_dataclass_of_its_own_fields():
    model = writes("Desk.echo(1)", "final_answer(2)")
    found = list(Agent(model, tools=[Desk]).stream("Go."))
    for event in found:
        assert dataclasses.replace(event) == event
        assert type(event)(**dataclasses.asdict(event)).type == type(event).__name__
    call = next(each for each in found if isinstance(each, events.CallFinished))
    assert dataclasses.asdict(call)["call"]["arguments"] == {"value": 1}
    assert dataclasses.astuple(events.TextDelta("c", "Hi")) == ("c", "Hi")


def test_a_result_is_a_dataclass_that_holds_its_answer():
    made = Result("c", "Go.", "done", "", [], Usage(), [], {1})
    assert (COPIERS[2](made).output, made.to_dict()["output"]) == ({1}, [1])
    assert dataclasses.is_dataclass(Result) and dataclasses.fields(made)[7].name == "_answer"
    assert dataclasses.asdict(made)["_answer"] == {1}
    assert dataclasses.replace(made, _answer=5).to_dict()["output"] == 5
    match Result[int]("c", "Go.", "done", "", [], Usage(), [], _answer=5):
        case Result(_, _, _, _, _, _, _, answer):
            assert answer == 5

    result = Agent(writes("final_answer([Desk.link()])"), tools=[Desk]).run("Go.")
    changed = dataclasses.replace(result, task="x")
    assert changed.output == result.output and changed.to_dict()["output"] == ["<Desk.Link>"]


def test_results_that_only_look_alike_as_json_are_not_equal():
    def result(answer, data=b""):
        return Result("c", "Go.", "done", "", [], Usage(), [], answer, files={"f": File("f", data)})

    assert result(Decimal("1.0")) == result(Decimal("1.00")) != result("1.00")
    assert result([(1,)]) != result([[1]]) and result(math.nan) != result(None)
    assert result(1, b"a") != result(1, b"b")


@pytest.mark.slow
def test_tables_and_arrays_lose_no_value():
    import numpy as np
    import pandas as pd
    import polars as pl

    times = pd.DataFrame({"at": pd.to_datetime(["2026-01-02", None]), "n": pd.array([1, None])})
    cases = [
        (times, [{"at": "2026-01-02T00:00:00", "n": 1}, {"at": None, "n": None}]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [{"a": 1, "a (2)": 2}]),
        (pd.DataFrame({"a": [1]}, index=pd.Index(["x"], name="k")), [{"k": "x", "a": 1}]),
        (pd.Series([1, 2], index=["a", "a"]), {"a": 1, "a (2)": 2}),
        (pd.Series({"rows": 3, "columns": 2}), {"rows": 3, "columns": 2}),
        (pl.DataFrame({"a": [1, None]}), [{"a": 1}, {"a": None}]),
        (pl.DataFrame({"a": [1]}).to_arrow(), [{"a": 1}]),
        (np.array(["2026-01-02", "NaT"], "M8[ns]"), ["2026-01-02T00:00:00.000000000", None]),
        ([np.float32(1.5), np.int64(2), np.array([np.inf])], [1.5, 2, [None]]),
        ({1: "a", "1": "b", (1, 2): "\ud800"}, {"1": "a", "1 (2)": "b", "(1, 2)": "\\ud800"}),
    ]
    assert [strictly(jsonable(value)) for value, _ in cases] == [data for _, data in cases]
