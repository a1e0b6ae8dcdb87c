"""The tools of a framework that we can't run are refused, and its methods never offered."""

import pytest

from legionpy import ConfigError, ToolSet, tool

# The shape that such frameworks share, under their real module names.
FRAMEWORK = """
class BaseTool:
    name, description = "weather", "Forecasts."
    def push_to_hub(self): pass
    @classmethod
    def from_code(cls, code): pass
class StructuredTool(BaseTool):
    def __init__(self, func): self.func = func
"""
USER = """
from {} import BaseTool, StructuredTool
def _forecast(city: str): return f"Rain in {{city}}"
weather = StructuredTool(_forecast)
class Private(BaseTool):
    def _run(self): pass
class Tides(BaseTool):
    def forward(self): return "high"
def plain() -> StructuredTool: return weather
"""


@pytest.fixture(params=["langchain_mock", "pydantic_ai_mock"])
def app(request, load):
    return load(**{request.param: FRAMEWORK, "app": USER.format(request.param)})


def test_a_frameworks_tool_is_refused_with_the_cause_and_the_fix(app):
    with pytest.raises(ConfigError, match=r"weather is a tool of \w+_mock.*function.*its \.func"):
        ToolSet([app.plain, [app.weather]])
    for target in (app.Private(), app.Private, app.StructuredTool):
        with pytest.raises(ConfigError, match="never offered"):
            tool(target)
    with pytest.raises(ConfigError, match="never offered"):
        tool(app.weather, only=["push_to_hub"])
    with pytest.raises(ConfigError, match="never offered"):
        tool(app.plain, handles=[app.StructuredTool])


def test_what_the_user_wrote_is_still_offered(app, sandbox, caplog):
    assert ToolSet(app.Tides()).functions == ("Tides.forward",)
    assert set(ToolSet(app).functions) == {
        "app.Private",
        "app.Tides",
        "app.Tides.forward",
        "app.plain",
    }
    assert "Left out: app.weather is a tool of" in caplog.text
    box = sandbox(app)
    assert box.value("app.Tides().forward()") == "high"
    box.refuses("app.Tides.from_code('1')", "has no attribute 'from_code'")


def test_dunder_all_lets_none_of_them_in(app):
    app.__all__ = ["BaseTool", "StructuredTool", "weather", "plain"]
    assert ToolSet(app).functions == ("app.plain",)
    app.__all__.remove("plain")
    with pytest.raises(ConfigError, match=r"app\.BaseTool is a tool of"):
        tool(app)


def test_a_users_own_package_may_be_called_agents(load):
    agents = load(agents="class SearchTool:\n    def search(self): pass")
    assert ToolSet(agents.SearchTool()).functions == ("SearchTool.search",)
