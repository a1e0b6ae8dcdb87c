import copy
import re
from typing import Annotated, Literal, TypedDict

import pytest
from jsonschema import Draft202012Validator
from pydantic import Field, TypeAdapter

from legionpy import Agent, ConfigError, NotFoundError, ToolSet, tool
from legionpy.testing import ScriptedModel
from support import depot


class Window(TypedDict):
    start: int


def search(
    query: Annotated[str, Field(description="What to find.")],
    order: Literal["new", "old"] = "new",
    window: Window | None = None,
    limit: int = Field(5, ge=1),
):
    """Finds things."""
    return [query, order, window, limit]


TOOLS = ToolSet(
    [tool(depot, read_only=["parts", "shelf"]), search], subsets={"agent": ["parts", "search"]}
)
DEFINITIONS = [
    {
        "name": "issues.create-one",
        "description": "Opens an issue.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "owner": {"type": "string"},
                "from": {"type": "integer", "description": "A line."},
                "labels": {"type": "array", "items": {"$ref": "#/$defs/label"}},
            },
            "required": ["owner", "from"],
            "$defs": {"label": {"enum": ["bug", "idea"]}},
        },
    },
    {
        "name": "issues_create-one",
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": True},
    },
    {"name": "x" * 100 + "a", "inputSchema": {"type": "object"}},
    {"name": "x" * 100 + "b", "inputSchema": {"type": "object"}},
]


def test_a_set_is_narrowed_by_subset_filter_and_list():
    assert TOOLS.names == TOOLS.subset("all").names == ("depot", "search")
    assert TOOLS.subset("agent").functions == ("depot.parts", "search")
    assert TOOLS.subset("read_only").functions == ("depot.parts", "depot.shelf")
    assert TOOLS.subset("agent").read_only().functions == ("depot.parts",)
    assert TOOLS.only(["depot.shelf"]).functions == ("depot.shelf",)
    assert TOOLS.exclude("depot").functions == ("search",)
    assert "parts" not in TOOLS.exclude(["parts"])
    assert TOOLS.pick(["nope", "search"]).names == ("search",)
    assert TOOLS["search"].name == TOOLS.get("search").name == "search"


def test_an_unknown_or_ambiguous_name_is_an_error():
    for lookup in (TOOLS.get, TOOLS.only, TOOLS.exclude):
        with pytest.raises(NotFoundError, match=r"'serch'\. Did you mean 'search'"):
            lookup("serch")
    with pytest.raises(NotFoundError, match="Did you mean 'agent'"):
        TOOLS.subset("agents")
    with pytest.raises(ConfigError, match=r"depot\.parts or other\.parts"):
        ToolSet([TOOLS, tool(TOOLS["depot"], name="other")]).get("parts")
    with pytest.raises(ConfigError, match="Did you mean 'anthropic'"):
        TOOLS.export("antropic")


def test_a_subset_is_enforced_for_snippets_and_json_calls(sandbox):
    box = sandbox(TOOLS.subset("agent"))
    assert box.value("search('a', window={'start': '1'})") == ["a", "new", {"start": 1}, 5]
    box.refuses("getattr(depot, 'new_' + 'cart')()", "has no attribute 'new_cart'")
    model = ScriptedModel([ScriptedModel.call("depot_new_cart"), "No"])
    with Agent(model, tools=TOOLS.subset("agent"), mode="tools") as agent:
        (call,) = agent.run("Try").steps[0].tool_calls
    assert [each.name for each in model.requests[0].tools] == ["depot_parts", "search"]
    assert call.outcome == "refused"


def test_excluding_a_function_excludes_its_other_names(load):
    bank = load(bank="def refund(): pass\npay_back = refund\ndef balance(): pass")
    assert ToolSet(bank).exclude("refund").functions == ("bank.balance",)


def test_a_schema_accepts_and_refuses_what_the_function_does():
    schemas = {each["name"]: each["input_schema"] for each in TOOLS.export("anthropic")}
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    assert schemas["search"]["properties"]["query"]["description"] == "What to find."
    accepts = Draft202012Validator(schemas["search"]).is_valid
    assert accepts({"query": "a", "order": "old", "window": {"start": 1}, "limit": 1})
    assert not accepts({})
    for wrong in ({"order": "x"}, {"window": {}}, {"limit": 0}, {"other": 1}):
        assert not accepts({"query": "a", **wrong})
    accepts = Draft202012Validator(schemas["depot_describe"]).is_valid
    assert accepts({"part": {"name": "a", "price": 1}, "on": "2026-01-02", "colour": "red"})
    assert not accepts({"part": {"name": "a"}, "on": "2026-01-02", "colour": "red"})


def test_a_provider_name_chooses_its_format():
    one = TOOLS.only("search")
    for provider in ("openai", "deepseek", "ollama", "gemini", "openrouter", "ollama:qwen3"):
        assert one.export(provider) == one.export("openai-chat")


@pytest.mark.slow
def test_exports_fit_the_sdks_own_types():
    from anthropic.types import ToolParam
    from mcp.types import Tool
    from openai.types.chat import ChatCompletionFunctionToolParam
    from openai.types.responses import FunctionToolParam

    imported = ToolSet.from_mcp([Tool.model_validate(each) for each in DEFINITIONS])
    tools = ToolSet([TOOLS, imported])
    for format, kind in {
        "openai-chat": ChatCompletionFunctionToolParam,
        "openai-responses": FunctionToolParam,
        "anthropic": ToolParam,
    }.items():
        exported = tools.export(format)
        # Validation drops the keys that a type doesn't know, so equality shows there are none.
        assert TypeAdapter(list[kind]).validate_python(exported) == exported
    for each in tools.export("mcp"):
        assert Tool.model_validate(each).model_dump(by_alias=True, exclude_none=True) == each


def test_mcp_definitions_convert_both_ways_with_legal_distinct_names():
    given = copy.deepcopy(DEFINITIONS)
    tools = ToolSet.from_mcp(given)
    assert tools.export("mcp") == given == DEFINITIONS
    chat = [each["function"] for each in tools.export("openai")]
    names = [each["name"] for each in chat]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert len(set(names)) == 4
    assert names[1] == "issues_create-one"
    assert chat[0]["parameters"] == DEFINITIONS[0]["inputSchema"]
    assert [each["name"] for each in tools.read_only().export("mcp")] == ["issues_create-one"]


def test_an_imported_tool_is_called_by_its_original_names(sandbox):
    tools = ToolSet.from_mcp(DEFINITIONS[:1], "gh", lambda name, arguments: [name, arguments])
    bound = tool(tools, bind={"owner": "me"})
    box = sandbox(bound)
    expected = ["issues.create-one", {"from": 3, "owner": "me"}]
    assert box.value("gh.issues_create_one('3', labels=None)") == expected
    assert "'bug' or 'idea'" in box.error("gh.issues_create_one(3, ['nope'])")
    assert "owner" not in str(ToolSet(bound).export("mcp")) + box.printed("help(gh)")


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        ([{"description": "x"}], "definition 1 has no name"),
        ([{"name": "a"}, {"name": "a"}], "Two MCP definitions are named 'a'"),
        ([{"name": "a", "inputSchema": "x"}], "must be an object"),
        ([], "no MCP definitions"),
    ],
)
def test_bad_mcp_definitions_are_named(definitions, message):
    with pytest.raises(ConfigError, match=message):
        ToolSet.from_mcp(definitions)
