"""Every name here is kept for good. Add to these lists with care, and never take away."""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import legionpy

PUBLIC = {
    "legionpy": """
        Agent Budget BusyError Caller Code Component ConfigError Conversation Denied File Hook Image
        Isolation Launcher LegionError Limits ModelError NeedsApproval NoAnswerError
        NotFoundError OutputType Pending
        RateLimit RateLimitError Response Result Runs Sandbox SandboxError SandboxInfo Step
        StoreError Tool ToolCall ToolError ToolSet Topic Untrusted Usage current_call from_context
        override tool""",
    "legionpy.events": """
        CallFinished CallStarted Event ModelFinished ModelStarted ReasoningDelta SnippetStarted
        StepFinished TextDelta TurnFinished TurnStarted""",
    "legionpy.models": """
        Anthropic ContextOverflow LocalModel Message Model OpenAIChat OpenAIResponses Price Reply
        Request ToolRequest ToolSchema model""",
    "legionpy.stores": "ConversationInfo Item Progress Storage Store Writer open_store",
    "legionpy.testing": "ScriptedModel",
    "legionpy.agui": "App User app",
    "legionpy.mcp": "Connection app connect serve",
    "legionpy.temporal": "Client QueueError Turn",
    "legionpy_tools": """
        Files Http Human LLM Memory Skills Sql Subagents
        arun_parallel arun_pipeline run_parallel run_pipeline""",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_exported_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(hasattr(module, each) for each in module.__all__)


def test_all_other_modules_are_private():
    found = {f"legionpy.{m.name}" for m in pkgutil.iter_modules(legionpy.__path__)}
    assert {name for name in found if "._" not in name} <= PUBLIC.keys()


def test_importing_loads_no_sdk_and_does_no_io():
    program = """
import sys, threading
seen = []
def audit(event, args):
    if event == "open" and not str(args[0]).endswith((".py", ".pyc")):
        seen.append(args[0])
    elif event.startswith(("socket.", "subprocess.", "os.fork", "os.posix_spawn", "sqlite3.")):
        seen.append(event)
sys.addaudithook(audit)
from legionpy import *
import legionpy_tools
heavy = {"openai", "anthropic", "mcp", "httpx2", "temporalio", "psycopg", "xllamacpp", "pydantic"}
print(seen, sorted(heavy & sys.modules.keys()), threading.active_count())
"""
    code = f"import sys; sys.dont_write_bytecode = True\n{program}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout == "[] [] 1\n"


@pytest.mark.parametrize("name", legionpy.__all__)
def test_the_reference_names_every_export_argument_and_member(name):
    words = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")))
    expected = {name}
    if name in ("Agent", "Conversation", "Sandbox", "Runs", "ToolSet", "Step", "Result", "Pending"):
        cls = getattr(legionpy, name)
        members = {member for member in dir(cls) if not member.startswith("_")}
        expected |= members - {f"a{member}" for member in members}
        if name in ("Agent", "Sandbox"):
            expected |= inspect.signature(cls).parameters.keys()
    assert expected - words == set()


@pytest.mark.slow
def test_any_name_can_be_the_first_that_is_imported():
    """The root loads its names lazily, so a circular import would show for only some of them."""
    program = """
import os, sys, legionpy
for name in [*(names[0] for names in legionpy._HOMES.values()), *sys.argv[1:]]:
    if os.fork() == 0:
        exec(f"from legionpy import {name}")
        os._exit(0)
    if os.wait()[1]:
        sys.exit(name)
"""
    modules = ["events", "models", "stores", "testing", "mcp", "temporal", "agui"]
    subprocess.run([sys.executable, "-c", program, *modules], check=True)
