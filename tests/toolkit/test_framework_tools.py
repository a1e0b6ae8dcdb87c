"""Tools written for LangChain, pydantic-ai, smolagents and the OpenAI Agents SDK, as they are."""

import asyncio
import json
import subprocess
import sys

import pytest

from legionpy import Agent, ConfigError, ToolSet, tool
from legionpy.testing import ScriptedModel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Function .* has decorators other than @tool"),
]


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "OPENAI_AGENTS_DISABLE_TRACING"):
        monkeypatch.setenv(name, "1")
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")


class Person:
    def __init__(self, approves):
        self.approves, self.asked = approves, []

    def __call__(self, request):
        self.asked.append(request.name)
        return self.approves


DECORATORS = {
    "langchain": "from langchain_core.tools import tool\ndecorate = tool(parse_docstring=True)",
    "pydantic-ai": "from pydantic_ai import Tool as decorate",
    "smolagents": "from smolagents import tool as decorate",
    "agents": "from agents import function_tool as decorate",
}
SHOP = '''
"""A shop."""
{}
_paid = []

@decorate
def pay(account: str, amount: int = 5) -> dict:
    """Pays an account.

    Args:
        account: Who is paid.
        amount: In whole euros.
    """
    if amount < 0:
        raise ValueError("no refunds")
    _paid.append(amount)
    return {{"to": account, "amounts": [amount]}}

@decorate
async def wait(seconds: float) -> float:
    """Waits.

    Args:
        seconds: How long.
    """
    return seconds * 2

def plain() -> int:
    return 1
'''


@pytest.fixture(params=DECORATORS)
def shop(request, load):
    source = SHOP.format(DECORATORS[request.param])
    return load(shop=source.replace("async ", "") if request.param == "smolagents" else source)


def test_a_tool_is_a_function_alone_and_in_a_module(shop, sandbox):
    box = sandbox(shop.pay, shop.wait, shop)
    for pay in ("pay", "shop.pay"):
        assert box.value(f"{pay}('ana')") == {"to": "ana", "amounts": [5]}
        assert box.value(f"{pay}(amount='7', account='bo')['amounts']") == [7]
        assert "ValueError: no refunds" in box.error(f"{pay}('ana', -1)")
        assert "amount" in box.error(f"{pay}('ana', 'many')")
        shown = box.printed(f"help('{pay}')")
        assert "def pay(account: str, amount: int = 5) -> dict:" in shown
        assert shown.count("amount: In whole euros.") == 1
        for method in ("invoke", "run", "from_code", "save", "push_to_hub", "func", "function"):
            box.refuses(f"{pay}.{method}", f"has no attribute '{method}'")
    assert shop._paid == [5, 7, 5, 7]
    assert box.value("wait(1.5), shop.wait(seconds=2), shop.plain()") == (3, 4, 1)
    assert asyncio.run(box.arun("wait(1), pay('c')['to']")).value == (2, "c")
    page = box.printed("help('shop')")
    assert page.count("def pay(") == 1
    assert "@decorate" not in page
    assert "def plain() -> int:\n    return 1" in page


def test_its_schema_is_exported_and_called_as_json(shop):
    (exported,) = ToolSet(shop.pay).export("anthropic")
    schema = exported["input_schema"]
    assert (exported["name"], exported["description"]) == ("pay", "Pays an account.")
    assert schema["required"] == ["account"]
    expected = {"type": "integer", "default": 5, "description": "In whole euros."}
    assert expected.items() <= schema["properties"]["amount"].items()
    assert ToolSet(tool(shop.pay, name="send")).export("mcp")[0]["name"] == "send"
    model = ScriptedModel([ScriptedModel.call("pay", account="ana", amount=3), "Done."])
    with Agent(model, tools=[shop], mode="tools") as agent:
        agent.run("Pay.")
    assert shop._paid == [3]


def test_options_apply(shop, sandbox):
    assert ToolSet(tool(shop, only=["pay"])).functions == ("shop.pay",)
    assert "Pays" not in tool(shop, exclude=["pay"]).description()
    assert ToolSet([shop.pay, shop.wait]).exclude("pay").functions == ("wait",)
    bound = tool(shop.pay, bind={"account": "ana"}, needs_approval=lambda _, a: a["amount"] > 4)
    assert "account" not in json.dumps(ToolSet(bound).export("mcp")[0]["inputSchema"])
    box = sandbox(bound, approver=Person(False))
    assert box.value("pay(1)['to']") == "ana"
    assert "denied" in box.error("pay()")
    box.refuses("pay(1, account='eve')", "unexpected keyword argument 'account'")
    assert shop._paid == [1]


def test_the_settings_file_names_a_tool_or_a_list(load, tmp_path):
    shop = load(shop=SHOP.format(DECORATORS["langchain"]) + "TOOLS = [pay, wait]")
    for at, setting in enumerate(['["shop:pay"]', '["shop:TOOLS"]', '{pay.source = "shop:pay"}']):
        (file := tmp_path / "legionpy.toml").write_text(f'mode = "tools"\ntools = {setting}')
        model = ScriptedModel([ScriptedModel.call("pay", account="ana", amount=at), "Done."])
        with Agent.from_config(file, model=model) as agent:
            agent.run("Pay.")
    assert shop._paid == [0, 1, 2]


def test_no_framework_is_imported():
    names = "{'agents', 'langchain_core', 'pydantic_ai', 'smolagents'}"
    code = f"import sys, legionpy; legionpy.ToolSet([len]); assert not {names} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


MODELS = """
from typing import Annotated
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator
{}
class Line(BaseModel):
    cents: int
    @field_validator("cents")
    @classmethod
    def _from_euros(cls, value): return value * 100
class Fee(BaseModel):
    cents: int
    @model_validator(mode="after")
    def _with_tax(self):
        self.cents += 1
        return self
@decorate
def total(lines: list[Line], fee: Fee, tip: Annotated[int, AfterValidator(lambda n: n * 2)],
          times: int = Field(1, ge=1), tags: list[str] = Field(default_factory=list)) -> Line:
    "Adds up."
    return Line.model_construct(cents=(lines[0].cents + fee.cents + tip) * times + len(tags))
"""


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai", "agents"])
def test_validators_change_a_value_once(framework, load, sandbox):
    box = sandbox(load(app=MODELS.format(DECORATORS[framework].replace("True", "False"))).total)
    assert box.value("total([{'cents': 3}], {'cents': 10}, 2).cents") == 315
    assert "greater than or equal to 1" in box.error("total([{'cents': 3}], {'cents': 1}, 2, 0)")
    assert "fee.cents" in box.error("total([], {}, 2)")


LANGCHAIN = """
from typing import Annotated
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (BaseTool, BaseToolkit, InjectedToolArg, InjectedToolCallId,
                                  StructuredTool, Tool, ToolException, tool)
from pydantic import BaseModel, Field, field_validator

class Query(BaseModel):
    words: list[str] = Field(description="What to find.")
    sender: str = Field("all", alias="from")
    @field_validator("words", mode="before")
    @classmethod
    def _split(cls, value): return value.split() if isinstance(value, str) else value

@tool("web-search", args_schema=Query)
def search(words, sender):
    "Searches."
    return [*words, sender]
echo = Tool(name="Echo Back", func=lambda text: text * 2, description="Echoes.")
raw = StructuredTool(name="raw", description="Raw.", func=lambda **given: given, args_schema={
    "type": "object", "required": ["class"],
    "properties": {"class": {"type": "string"}, "n": {"type": "integer", "default": 2},
                   "note": {"type": "string"}}})
@tool(response_format="content_and_artifact")
def chart() -> tuple[str, bytes]:
    "Draws."
    return "drawn", b"not for the model"
@tool
def mine(what: str, user: Annotated[str, InjectedToolArg], config: RunnableConfig,
         call: Annotated[str, InjectedToolCallId], tier: Annotated[int, InjectedToolArg] = 1):
    "Lists."
    return [what, user, tier, config["configurable"].get("region"), bool(call)]
@tool
def message(ok: bool):
    "Answers."
    return ToolMessage("so", tool_call_id="1", status="success" if ok else "error")
class Counter(BaseTool):
    name: str = "count"
    description: str = "Counts."
    handle_tool_error: str = "Count upwards."
    total: int = 0
    def _run(self, by: int = 1, run_manager=None):
        if by < 0: raise ToolException("internal")
        self.total += by
        return {"total": self.total}
class Later(BaseTool):
    name: str = "later"
    description: str = "Waits."
    def _run(self, n: int): raise NotImplementedError
    async def _arun(self, n: int): return n + 1
class Kit(BaseToolkit):
    def get_tools(self): return [echo, Later()]
counter = Counter()
"""


def test_langchains_ways_of_writing_a_tool(load, sandbox):
    app = load(app=LANGCHAIN)
    box = sandbox(app.search, app.raw, app.chart, app.message, app.counter, app.Kit())
    assert box.value("web_search('a b'), web_search(['c'], 'bo')") == (
        ["a", "b", "all"],
        ["c", "bo"],
    )
    assert box.value("Echo_Back('a'), Echo_Back(text='b'), later(1)") == ("aa", "bb", 2)
    assert box.value("raw('x', note=None)") == {"class": "x", "n": 2}
    assert box.value("chart(), message(True)") == ("drawn", "so")
    assert "ToolException: so" in box.error("message(False)")
    assert box.value("count(), count(2)") == ({"total": 1}, {"total": 3})
    assert app.counter.total == 3
    assert "ToolException: Count upwards." in box.error("count(-1)")
    assert ToolSet(app.search).export("openai-responses")[0]["name"] == "web-search"
    assert ToolSet(tool(app.Kit(), only=["Echo Back"])).functions == ("Echo_Back",)
    assert ToolSet([app.Later, app.Later(name="soon")]).functions == ("later", "soon")


def test_an_injected_argument_is_never_the_models(load, sandbox, caplog):
    app = load(app=LANGCHAIN)
    with pytest.raises(ConfigError, match=r"injected argument 'user'.*bind="):
        ToolSet(app.mine)
    assert "mine" not in ToolSet(app)
    assert "injected argument 'user'" in caplog.text
    box = sandbox(tool(app.mine, bind={"user": "ana"}))
    context = {"configurable": {"region": "eu"}}
    assert box.value("mine('x')", context=context) == ["x", "ana", 1, "eu", True]
    assert "def mine(what: str):" in box.printed("help('mine')")
    for name in ("user", "tier", "config", "call"):
        assert name in box.error(f"mine('x', {name}=2)")


def test_a_graphs_state_is_refused(load):
    app = load(
        app="""
        from typing import Annotated
        from langchain_core.tools import InjectedToolArg, tool
        class InjectedState(InjectedToolArg): pass  # as LangGraph has it
        @tool
        def peek(state: Annotated[dict, InjectedState]):
            "Peeks."
        """
    )
    for target in (app, app.peek):
        with pytest.raises(ConfigError, match="'state' is filled by a running graph"):
            tool(target)


PYDANTIC_AI = """
from pydantic import BaseModel
from pydantic_ai import (Agent, ApprovalRequired, FunctionToolset, ModelRetry, RunContext, Tool,
                         ToolReturn)
ran = []
bank = FunctionToolset(instructions="Amounts are in euros.")
@bank.tool
def balance(ctx: RunContext[dict], account: str) -> ToolReturn[int]:
    "Reads a balance."
    if account not in ctx.deps: raise ModelRetry("Try ana.")
    return ToolReturn(ctx.deps[account], metadata="ours")
@bank.tool_plain(name="wire-money", requires_approval=True)
def wire(amount: int): ran.append(amount)
@bank.tool
def close(ctx: RunContext):
    if not ctx.tool_call_approved: raise ApprovalRequired
    ran.append("closed")
def _positive(ctx, n):
    if n < 0: raise ModelRetry("Too low.")
@bank.tool_plain(prepare=lambda ctx, it: it if ctx.deps else None, args_validator=_positive)
def audit(n: int): return n

class Box(BaseModel):
    width: int
    height: int = 2
def _area(box: Box): return box.width * box.height
area = Tool(_area, name="area")
add = Tool.from_schema(lambda **given: sum(given.values()), "add", "Adds.", {
    "type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"]})
def greet(ctx: RunContext[dict], word: str): return f"{word}, {list(ctx.deps)}"
_agent = Agent()
@_agent.tool_plain(requires_approval=True)
def erase(): ran.append("erased")
"""
DEPS = {"deps": {"ana": 7}}


def test_pydantic_ais_ways_of_writing_a_tool(load, sandbox):
    app = load(app=PYDANTIC_AI)
    box = sandbox(app.bank, app.area, app.add, app.greet)
    assert box.value("balance('ana'), greet('Hi')", context=DEPS) == (7, "Hi, ['ana']")
    assert "ModelRetry: Try ana." in box.error("balance('bo')", context=DEPS)
    assert "context={'deps': ...}" in box.error("balance('ana')")
    assert "ctx" in box.error("balance('ana', ctx={})", context=DEPS)
    shown = box.printed("help('balance')")
    assert "def balance(account: str) -> int:" in shown
    assert "Amounts are in euros." in shown
    assert box.value("area(3), area(width=1, height=5), add(1, b=2)") == (6, 5, 3)
    assert box.value("audit(1)", context=DEPS) == 1
    assert "Too low." in box.error("audit(-1)", context=DEPS)
    assert "not enabled" in box.error("audit(1)")
    assert ToolSet(tool(app.bank, name="b", only=["wire-money"])).functions == ("b.wire_money",)


@pytest.mark.parametrize("approves", [False, True])
def test_pydantic_ais_approvals_hold_by_every_name(load, sandbox, approves):
    app, person = load(app=PYDANTIC_AI), Person(approves)
    box = sandbox(app, app.bank, approver=person)
    for code in ("wire_money(1)", "app.wire_money(2)", "app.wire(3)", "close()", "app.erase()"):
        assert (box.run(code).error is None) is approves
    assert len(person.asked) == 5
    assert app.ran == ([1, 2, 3, "closed", "erased"] if approves else [])
    assert not {"wire", "wire_money"} & {
        f[4:] for f in ToolSet(tool(app, exclude="wire")).functions
    }


def test_pydantic_ais_wrapped_toolsets(load, sandbox):
    from pydantic_ai import ExternalToolset

    app, person = load(app=PYDANTIC_AI), Person(False)
    asking = app.bank.approval_required(lambda _, it, args: it.name == "audit" and args["n"] > 5)
    kit = asking.prefixed("eu").filtered(lambda _, it: it.name != "eu_balance")
    box = sandbox(kit, approver=person)
    assert box.value("eu_audit(5)", context=DEPS) == 5
    assert "denied" in box.error("eu_audit(6)", context=DEPS)
    assert "not enabled" in box.error("eu_balance('ana')", context=DEPS)
    person.approves = True
    assert box.value("eu_audit(7)", context=DEPS) == 7
    with pytest.raises(ConfigError, match=r"ExternalToolset.*known only in a run"):
        tool(ExternalToolset([]))


SMOLAGENTS = '''
from smolagents import FinalAnswerTool, Tool, tool
from smolagents.agent_types import AgentText
__all__ = ["Tool", "FinalAnswerTool", "Tides", "forecast", "tides"]
@tool
def weather(city: str) -> str:
    """Forecasts.

    Args:
        city: Where.
    """
    return AgentText(f"Rain in {city}")
forecast = weather
class Tides(Tool):
    name, description, output_type = "tides", "Tides.", "string"
    inputs = {"day": {"type": "integer", "description": "From today.", "nullable": True},
              "port": {"type": "string", "description": "Which port."}}
    level = "unknown"
    def setup(self):
        self.level = "high"
        super().setup()
    def forward(self, port, day=0): return f"{self.level} in {port} on {day}"
    def ports(self): return ["Oslo"]
tides = Tides()
'''


def test_a_subclass_keeps_its_methods_and_gains_its_name(load, sandbox):
    app = load(app=SMOLAGENTS)
    box = sandbox(app.Tides(), tool(app.Tides(), name="sea"), app)
    assert box.value("tides('Oslo'), sea('Rio', 1)") == ("high in Oslo on 0", "high in Rio on 1")
    assert box.value("Tides.forward('Oslo'), sea.ports()") == ("high in Oslo on 0", ["Oslo"])
    assert box.value("app.forecast('Oslo'), app.weather('Rio')") == ("Rain in Oslo", "Rain in Rio")
    assert box.value("app.tides('Oslo')") == "high in Oslo on 0"
    assert "def tides(port: str, day: int | None = 0) -> str:" in box.printed("help('tides')")
    assert "def sea(port: str" in box.printed("help('sea')")
    for code in ("Tides.from_code", "sea.save", "app.Tides.push_to_hub", "app.Tool"):
        box.refuses(code, f"has no attribute {code.rpartition('.')[2]!r}")
    other = app.Tides()
    other.name = "currents"
    assert ToolSet([app.Tides(), other]).functions == ("tides", "currents")


def test_a_rule_about_a_tool_or_its_method_holds_for_both(load, sandbox):
    app = load(app=SMOLAGENTS)
    assert ToolSet(tool(app.tides, only=["forward"])).functions == ("Tides.forward",)
    assert ToolSet(tool(app.tides, only=["tides"])).functions == ("tides",)
    assert ToolSet(app.tides).exclude("Tides").functions == ()
    rest = ("Tides.setup", "Tides.ports")
    for name in ("forward", "tides"):
        assert ToolSet(tool(app.tides, exclude=[name])).functions == rest
        assert ToolSet(app.tides).exclude(name).functions == rest
        box = sandbox(tool(app.tides, needs_approval=[name]), approver=Person(False))
        assert "denied" in box.error("tides('a')")
        assert "denied" in box.error("Tides.forward('a')")
    for name in ("Tides", "Tides.forward"):
        assert "app.tides" not in ToolSet(tool(app, exclude=[name])).functions


AGENTS = """
import asyncio, json
from agents import FunctionTool, RunContextWrapper, ToolOutputText, WebSearchTool, function_tool
ran = []
@function_tool(name_override="who-am-i")
def who(ctx: RunContextWrapper[str], polite: bool = False) -> ToolOutputText:
    return ToolOutputText(text="Dear " * polite + ctx.context)
async def _invoke(ctx, text): return [ctx.context, json.loads(text)]
by_hand = FunctionTool("by_hand", "By hand.", {"type": "object", "properties": {
    "from": {"type": "string"}, "n": {"type": "integer", "default": 3}}}, _invoke)
@function_tool(failure_error_function=lambda ctx, error: "Try later.")
def flaky(): raise OSError("internal")
@function_tool(timeout=0.01)
async def slow(): await asyncio.sleep(30)
@function_tool(needs_approval=True)
def wipe(): ran.append("wiped")
async def _is_large(ctx, arguments, call_id): return arguments["amount"] > len(ctx.context)
@function_tool(needs_approval=_is_large)
def spend(amount: int): ran.append(amount)
@function_tool(is_enabled=False)
def off(): ran.append("off")
@function_tool(is_enabled=lambda ctx, agent: ctx.context == "root")
def admin(): ran.append("admin")
web = WebSearchTool()
"""


def test_the_agents_sdks_ways_of_writing_a_tool(load, sandbox):
    box, context = sandbox(load(app=AGENTS)), {"deps": "ana"}
    assert box.value("app.who_am_i(), app.who_am_i(True)", context=context) == ("ana", "Dear ana")
    assert box.value("app.by_hand('x')", context=context) == ["ana", {"from": "x", "n": 3}]
    assert "RuntimeError: Try later." in box.error("app.flaky()")
    assert "TimeoutError" in box.error("app.slow()")


def test_the_agents_sdks_rules_hold(load, sandbox, caplog):
    app, ana = load(app=AGENTS), {"deps": "ana"}
    box = sandbox(app, tool(app.spend, bind={"amount": 9}), approver=Person(False))
    assert "Left out of app: WebSearchTool" in caplog.text
    box.value("app.spend(3)", context=ana)
    box.value("app.admin()", context={"deps": "root"})
    for code in ("app.spend(4)", "spend()", "app.wipe()"):
        assert "denied" in box.error(code, context=ana)
    assert "not enabled" in box.error("app.admin()", context=ana)
    box.refuses("app.off()", "has no attribute 'off'")
    assert app.ran == [3, "admin"]
    app.wipe.tool_input_guardrails = [object()]
    for target, reason in ((app.off, "disabled"), (app.web, "own API"), (app.wipe, "guardrails")):
        with pytest.raises(ConfigError, match=reason):
            tool(target)


def test_a_default_that_is_a_credential_is_not_shown(load, sandbox):
    app = load(
        app="""
        from pydantic_ai import Tool
        def _fetch(api_key: str = "a8Fk2LmQ" * 3): return len(api_key)
        fetch = Tool(_fetch, name="fetch")
        """
    )
    assert "a8Fk" not in tool(app.fetch).description() + str(ToolSet(app.fetch).export("mcp"))
    assert sandbox(app.fetch).value("fetch()") == 24


def test_an_error_hides_the_credentials_that_the_tool_holds(load, sandbox):
    app = load(
        app="""
        from langchain_core.tools import BaseTool
        class Mail(BaseTool):
            name: str = "mail"
            description: str = "Mails."
            password: str
            def _run(self): raise OSError(f"{self.password} was refused")
        mail = Mail(password="open" + "sesame")
        """
    )
    box = sandbox(app, app.mail)
    for code in ("mail()", "app.mail()"):
        assert "OSError: *** was refused" in box.error(code)


def test_a_toolsets_own_classes_are_shown_where_they_are_used(load, sandbox):
    app = load(
        app="""
        import dataclasses, enum
        from pydantic_ai import FunctionToolset
        class Size(enum.Enum):
            SMALL = "s"
        @dataclasses.dataclass
        class Cup:
            size: Size
        def pour(size: Size = Size.SMALL) -> Cup: return Cup(size)
        def total(first: int, *rest: int): return first + sum(rest)
        kit = FunctionToolset([pour, total])
        """
    )
    box = sandbox(app.kit)
    assert box.value("pour().size is pour.Size.SMALL, total(1), total(1, [2])") == (True, 1, 3)
    shown = box.printed("help('pour')")
    assert "class Cup" in shown
    assert "size: Size = Size.SMALL" in shown
    assert "Cup" not in box.printed("help('total')")


def test_a_tool_whose_name_is_taken_keeps_that_of_its_class(load, sandbox):
    tides = load(app=SMOLAGENTS).Tides()
    tides.name = "final_answer"
    assert sandbox(tides).value("Tides('a'), Tides.ports()") == ("high in a on 0", ["Oslo"])


def test_a_function_that_its_framework_refuses_is_left_out(load, caplog):
    app = load(
        app="""
        import socket
        from pydantic_ai import RunContext
        def helper(ctx: RunContext[str], link: socket.socket): pass
        def plain(): pass
        """
    )
    assert ToolSet(app).functions == ("app.plain",)
    assert "helper couldn't be read" in caplog.text


def test_an_approval_pauses_the_turn_and_runs_the_call_once(load):
    app = load(app=AGENTS)
    model = ScriptedModel([ScriptedModel.call("spend", amount=9), "Done."])
    with Agent(model, tools=[app.spend], mode="tools") as agent:
        chat = agent.conversation()
        (request,) = chat.send("Spend.", context={"deps": "ana"}).pending
        assert (request.arguments, app.ran) == ({"amount": 9}, [])
        chat.approve(request.id, context={"deps": "ana"})
    assert app.ran == [9]
