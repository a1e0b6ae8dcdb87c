"""A server's list of tools may change while an agent uses it."""

import json

import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from legionpy import Agent, ConfigError, Sandbox, ToolSet, tool
from legionpy.mcp import connect
from legionpy.testing import ScriptedModel
from support import mcp_stub
from support.mcp_clients import serving
from support.processes import eventually
from support.scripts import writes


def named(name, *parameters, **hints):
    schema = {"properties": {each: {} for each in parameters}}
    return {"name": name, "inputSchema": schema, "annotations": hints}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stub")
    with (
        connect("stub", mcp_stub.COMMAND, cwd=folder, later=["wipe-all"]) as stub,
        Sandbox([stub]) as admin,
    ):
        yield stub, admin


@pytest.fixture
def relist(server):
    def relist(*add, drop=()):
        step = server[1].run(f"stub.relist(add={list(add)!r}, drop={list(drop)!r})")
        assert step.error is None, step.observation

    relist()
    return relist


@pytest.fixture
def stub(server, relist):
    return server[0]


def test_a_tool_that_is_added_can_be_called_in_the_next_step_and_turn(stub):
    model = writes(
        f"stub.relist(add=[{named('measure')!r}], drop=['bare'])",
        "final_answer(stub.measure()['name'])",
        "final_answer(stub.measure()['name'])",
    )
    with Agent(model, tools=[stub]) as agent:
        chat = agent.conversation()
        assert chat.send("Unlock.").output == chat.send("Again.").output == "measure"
    first, second, third = model.requests
    assert "The tools have changed. New: stub.measure. Gone: stub.bare." in second.messages[-1].text
    assert second.system == first.system and "def measure" not in first.system
    assert "def measure" in third.system and "def bare" not in third.system


def test_json_calls_are_offered_the_new_list(stub, relist):
    model = ScriptedModel(["Hello."])
    with Agent(model, tools=[stub], mode="tools") as agent:
        relist(named("measure"), named("secret"))
        agent.run("Hi.", without=["stub.secret"])
    offered = " ".join(each.name for each in model.requests[0].tools)
    assert "measure" in offered and "secret" not in offered


@pytest.mark.parametrize(
    ("options", "callable_", "refusal"),
    [
        ({"only": ["about"]}, [], "has no"),
        ({"only": ["about", "wipe-all"]}, ["wipe_all"], "has no"),
        ({"exclude": ["wipe-all"]}, ["look"], "has no"),
        ({"exclude": ["wipe_all"]}, ["look"], "has no"),
        ({"needs_approval": True}, [], "needs approval"),
        ({"needs_approval": ["wipe-all"]}, ["look"], "needs approval"),
        ({"needs_approval": lambda name, _: "wipe" in name}, ["look"], "needs approval"),
    ],
)
def test_rules_hold_for_tools_that_appear_later(stub, relist, options, callable_, refusal):
    with Sandbox([tool(stub, **options)]) as box:
        relist(named("look"), named("wipe-all"))
        steps = {name: box.run(f"stub.{name}()") for name in ("look", "wipe_all")}
    assert [name for name, step in steps.items() if step.error is None] == callable_
    assert all(refusal in step.error.message for step in steps.values() if step.error)


def test_a_name_that_was_not_announced_is_still_a_mistake(stub):
    with pytest.raises(ConfigError, match="names 'wipe-al', which the tool doesn't offer"):
        tool(stub, exclude=["wipe-al"])


def test_a_read_only_set_and_bound_values_follow_the_new_list(stub, relist):
    tools = ToolSet([tool(stub, bind={"size": "small"})]).read_only()
    with Sandbox([tools]) as box:
        relist(
            named("look", "size", readOnlyHint=True),
            named("wipe"),
            named("die_once"),  # no longer read-only
            drop=["die_once"],
        )
        assert box.run("stub.look()['arguments']").value == {"size": "small"}
        assert box.run("[n for n in dir(stub) if n in ('look', 'wipe', 'die_once')]").value == [
            "look"
        ]


def test_a_newcomer_takes_neither_the_name_nor_the_place_of_a_ruled_tool(stub, relist):
    with Sandbox([tool(stub, exclude=["get-user"])]) as box:
        relist(named("get user"), named("get_user_2"), drop=["get_user"])
        code = "{getattr(stub, name)()['name'] for name in dir(stub) if name.startswith('get')}"
        assert box.run(code).value == {"get user", "get_user_2", "get.user"}
        assert box.run("stub.get_user_3()['name']").value == "get.user"


@pytest.mark.slow
def test_stored_steps_replay_after_their_tool_has_gone(stub, relist, tmp_path):
    first = writes(
        "try:\n    stub.measure()\nexcept AttributeError:\n    early = 'missing'",
        f"stub.relist(add=[{named('measure')!r}])",
        "late = stub.measure()['name']\nfinal_answer(0)",
    )
    with Agent(first, tools=[stub], store=tmp_path / "runs.db") as agent:
        assert agent.conversation("c").send("Go.").output == 0
    relist()
    second = writes("final_answer([early, late, hasattr(stub, 'measure')])")
    with Agent(second, tools=[stub], store=tmp_path / "runs.db") as agent:
        assert agent.conversation("c").send("And?").output == ["missing", "measure", False]


@pytest.mark.slow
def test_a_list_may_become_empty_and_a_restart_reads_it_again(tmp_path):
    with connect("stub", mcp_stub.COMMAND, cwd=tmp_path) as stub, Sandbox([stub]) as box:
        box.run(f"stub.relist(add=[{named('measure')!r}])")
        assert box.run("stub.measure(); stub.die()").error.type == "ConnectionError"
        assert box.run("stub.about()").error is None
        assert box.run("hasattr(stub, 'measure')").value is False
        box.run(f"stub.relist(drop={json.dumps([each['name'] for each in mcp_stub.TOOLS])})")
        assert box.run("hasattr(stub, 'about')").value is False


@pytest.mark.slow
def test_the_newest_protocol_is_listened_to():
    server = MCPServer("lab")

    @server.tool()
    async def unlock(ctx: Context) -> None:
        server.add_tool(lambda: 7, "measure")
        await ctx.notify_tools_changed()

    with (
        serving(server.streamable_http_app()) as url,
        connect("lab", url=url) as lab,
        connect("lab", url=url) as bystander,
        Sandbox([lab]) as box,
    ):
        box.run("lab.unlock()")
        assert box.run("lab.measure()").value == 7
        assert eventually(lambda: "lab.measure" in ToolSet([bystander]))
