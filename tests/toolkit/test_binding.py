import asyncio
import json
from dataclasses import dataclass

import pytest

from legionpy import Agent, ConfigError, LegionError, ToolSet, current_call, tool
from legionpy.testing import ScriptedModel
from support.scripts import py, writes

SOURCE = '''
SOURCES = ["canary", "other"]
NOTE = "canarybird"

def query(data_source: str, sql: str, limit: int = 5):
    """Runs a query.

    Args:
        data_source: Where to look.
        sql: What to ask.
    """
    return [data_source, sql, limit]

def loose(data_source="canary", *args, **kwargs):
    return [data_source, args, kwargs]

def passes_on(**kwargs):
    return kwargs

def broken(*, data_source):
    error = ConnectionError(f"can't reach {data_source!r}")
    error.where = data_source
    raise error
'''


@pytest.fixture
def db(load):
    return tool(load(db=SOURCE), bind={"data_source": "canary"})


def test_a_bound_value_reaches_every_function_that_takes_it(db, sandbox):
    box = sandbox(db)
    assert box.value("db.query('a', 2)") == ["canary", "a", 2]
    assert box.value("db.loose(1, b=2)") == ["canary", (1,), {"b": 2}]
    assert box.value("db.passes_on(b=2)") == {"b": 2, "data_source": "canary"}


def test_the_model_cannot_set_it(db, sandbox):
    box = sandbox(db)
    for call in (
        "db.query('a', data_source='x')",
        "db.query(*['x', 'a', 2])",
        "db.query('a', **{'data_source': 'x'})",
        "db.loose(**{'data_source': 'x'})",
        "db.passes_on(data_source='x')",
    ):
        assert "TypeError" in box.error(call)


def test_a_json_call_cannot_set_it_either(db):
    calls = ScriptedModel.calls(("db_loose", {"data_source": "x"}), ("db_query", {"sql": "a"}))
    with Agent(ScriptedModel([calls, "Done"]), tools=[db], mode="tools") as agent:
        refused, ran = agent.run("Ask").steps[0].tool_calls
    assert (refused.outcome, ran.result) == ("refused", ["canary", "a", 5])


def test_it_is_gone_from_source_help_schemas_and_errors(db, sandbox):
    box = sandbox(db)
    source = box.printed("help(db)")
    assert "def query(sql: str, limit: int=5):" in source
    assert "Where to look" not in source
    derived = [
        box.printed("help('runs a query')"),
        box.error("db.query()"),
        json.dumps(ToolSet(db).export("openai")),
    ]
    assert "data_source" not in str(derived)
    caught = box.printed("try:\n    db.broken()\nexcept OSError as e:\n    print(e, e.args)")
    assert "can't reach '***'" in caught
    box.refuses(
        "try:\n    db.broken()\nexcept OSError as e:\n    e.where", "has no attribute 'where'"
    )
    box.refuses("db.SOURCES", "has no attribute 'SOURCES'")
    assert "canary" not in str([source.replace("canarybird", ""), derived, caught])
    assert box.value("db.NOTE") == "canarybird"


def test_a_bound_object_need_not_be_able_to_cross(sandbox):
    def has(registry, key: str):
        return registry is marker

    marker = object()
    step = sandbox(tool(has, bind={"registry": marker})).run("has('a')")
    assert (step.value, step.tool_calls[0].arguments) == (True, {"key": "a"})


def test_binding_a_name_that_no_function_takes_is_an_error(db):
    with pytest.raises(ConfigError, match=r"'limt', which no function takes.*'limit'"):
        tool(db, bind={"limt": 1})
    with pytest.raises(ConfigError, match="bound already"):
        tool(db, bind={"data_source": "other"})


@dataclass
class User:
    name: str
    token: str = "canary"


def whoami() -> str:
    return current_call().context("user", User).name


def test_context_reaches_a_tool_with_its_type_checked_and_lasts_one_run(sandbox):
    box = sandbox(whoami)
    assert box.value("whoami()", context={"user": User("ada")}) == "ada"
    assert "no 'user' in its context" in box.error("whoami()")
    assert "is a str, not a User" in box.error("whoami()", context={"user": "ada"})
    for name in ("user", "context", "current_call()"):
        assert "NameError" in box.error(name, context={"user": User("ada")})
    with pytest.raises(LegionError, match="only inside a tool"):
        whoami()


def test_context_is_neither_stored_nor_sent_to_the_model(tmp_path):
    model = writes("final_answer(whoami())")
    with Agent(model, tools=[whoami], store=tmp_path / "runs.db") as agent:
        assert agent.run("Who?", context={"user": User("adelaide")}).output == "adelaide"
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"adelaide" in stored
    assert b"canary" not in stored
    assert "canary" not in repr(model.requests)


def test_context_never_leaks_between_concurrent_runs():
    async def main():
        barrier = asyncio.Barrier(3)

        async def meet() -> str:
            await barrier.wait()
            return whoami()

        code = "final_answer([meet(), whoami(), *parallel(lambda _: whoami(), [1, 2])])"
        async with Agent(ScriptedModel(lambda _: py(code)), tools=[meet, whoami]) as agent:
            runs = (agent.arun("Who?", context={"user": User(name)}) for name in "abc")
            return [result.output for result in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == [[name] * 4 for name in "abc"]
