"""What release 0.1.0 made public still works. Its files in tests/cases are never edited."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from legionpy import Agent, ConfigError
from support.surface import breaks, command_surface, python_surface

CASES = Path(__file__).parents[1] / "cases"
RELEASED = json.loads((CASES / "release-0.1.0.json").read_text("utf-8"))
PARTS = """
def anything(*args):
    return True

class Till:
    def __init__(self, size: int): ...
    def pay(self, amount: int, user: str): ...
    def count(self): ...
    def empty(self): ...
"""


def test_the_signatures_are_kept():
    assert breaks(RELEASED["python"], python_surface()) == {}


def test_the_commands_are_kept():
    assert breaks(RELEASED["commands"], command_surface()) == {}


def send(self, task, count=1, *, key=None): ...
async def awaited(self, task, count=1, *, key=None): ...


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (send, True),
        (lambda self, task, count=1, more=0, *, other=0, key=None: 0, True),
        (lambda self, task="", count=1, key=None: 0, True),
        (lambda self, task, count=1: 0, False),
        (lambda self, text, count=1, *, key=None: 0, False),
        (lambda self, task, more=0, count=1, *, key=None: 0, False),
        (lambda self, task, count=2, *, key=None: 0, False),
        (lambda self, task, count, *, key=None: 0, False),
        (lambda self, task, *, count=1, key=None: 0, False),
        (lambda self, task, /, count=1, *, key=None: 0, False),
        (lambda self, task, count=1, *, key=None, needed: 0, False),
        (awaited, False),
        (property(send), False),
    ],
)
def test_only_additions_to_a_signature_pass(monkeypatch, later, is_kept):
    monkeypatch.setattr(Agent, "send", send, raising=False)
    then = python_surface()
    monkeypatch.setattr(Agent, "send", later)
    assert list(breaks(then, python_surface())) == ([] if is_kept else ["legionpy.Agent.send"])


@pytest.mark.parametrize(
    ("then", "now", "is_kept"),
    [
        ("attribute", None, False),
        ("class ValueError", "class LookupError ValueError", True),
        ("class ValueError", "class LookupError", False),
        ("flag", "option", False),
        ("choice code", "choice code tools", True),
        ("choice code tools", "choice code", False),
        ("command ID CALL", "command ID [CALL] [MORE]...", True),
        ("command ID CALL", "command CALL ID", False),
        ("command ID CALL", "command ID", False),
        ("command ID", "command ID CALL", False),
    ],
)
def test_only_additions_to_the_rest_pass(then, now, is_kept):
    later = {"new": ["flag"]} | ({"name": now.split()} if now else {})
    assert list(breaks({"name": then.split()}, later)) == ([] if is_kept else ["name"])


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "release_parts.py").write_text(PARTS)
    (tmp_path / "servers.json").write_text('{"mcpServers": {}}')
    yield shutil.copyfile(CASES / "release-0.1.0.toml", tmp_path / "legionpy.toml")
    sys.modules.pop("release_parts", None)


def test_the_settings_keys_are_kept(settings):
    with Agent.from_config(settings, tools=["till", "humanize"]) as agent:
        assert (agent.name, agent.instructions, agent.model.name) == ("front", "Be brief.", "any")
        assert set(agent.tools.names) == {"desk", "humanize", "Subagents"}
    with Agent.from_config(settings, "back") as agent:
        assert (agent.instructions, agent.tools.functions) == ("Count.", ("desk.pay", "desk.count"))


@pytest.mark.parametrize("table", ["limits", "tools.till", "mcp.program", "agents.back"])
def test_a_key_that_was_dropped_would_be_noticed(settings, table):
    settings.write_text(settings.read_text().replace(f"[{table}]\n", f"[{table}]\ndropped = 1\n"))
    with pytest.raises(ConfigError, match="dropped"):
        Agent.from_config(settings, tools=["till"])


@pytest.fixture
def page(tmp_path):
    """A client of `legionpy ui`, which serves a store that has an image in it."""
    shutil.copyfile(CASES / "format-1.db", tmp_path / "runs.db")
    command = [sys.executable, "-m", "legionpy", "ui", "--no-config", "--store=runs.db", "--port=0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            with httpx2.Client(trust_env=False, follow_redirects=True, timeout=60) as client:
                client.base_url = client.get(link).url
                client.headers["Origin"] = link.partition("/?")[0]
                yield client
        finally:
            process.terminate()


def test_the_routes_of_the_page_are_kept(page):
    shown = {
        "?q=look&status=paused&page=1": "Look.",
        "conversation?id=paused": "How much?",
        "calls?id=paused&step=1": "Bank.balance",
        "prompt?id=paused&step=1": "Help.",
        "text?id=paused&step=1&part=code": "random.random()",
    }
    for address, text in shown.items():
        response = page.get(address)
        assert (address, response.status_code, text in response.text) == (address, 200, True)
    image = re.search(r'"(image\?[^"]*)"', page.get("conversation?id=paused").text)[1]
    assert page.get(html.unescape(image)).content.startswith(b"\x89PNG")
    assert page.get(page.base_url.join("/static/page.css")).status_code == 200
    refusal = page.post("act", data={"verb": "resume", "id": "crashed"})
    assert (refusal.status_code, "json" in refusal.text) == (400, True)  # that agent isn't loaded
    assert page.get("absent").status_code == 404
