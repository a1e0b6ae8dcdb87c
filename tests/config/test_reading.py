import inspect
import os
import re
from collections.abc import Iterable
from typing import Literal

import pytest

from legionpy import Agent, Budget, ConfigError, Limits, RateLimit, tool
from legionpy._config import Config

TEXT = '# réglages\ninstructions = """\nSois brève.\nMerci."""\nallow = "numpy"\n'


class Arguments(Agent):
    """Keeps what `from_config` passes, most of which an agent doesn't show again."""

    def __init__(self, **given):
        self.given = given


def read(path, agent=None, **overrides):
    return Arguments.from_config(path, agent, **overrides).given


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_loads_however_it_was_saved(write, encoding, newline):
    arguments = read(write(TEXT.replace("\n", newline).encode(encoding)))
    assert (arguments["instructions"], arguments["allow"]) == ("Sois brève.\nMerci.", ["numpy"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("cp1252"), "not UTF-8 text (byte 0xe9 on line 1)"),
        (b"#" * 1_000_001, "too large"),
        ("model = “local”", "straight quotes"),
        ("model = local", "needs quotes"),
        ("require_jail = True", "lower case"),
        ('store = "C:\\Users\\me\\runs.db"', "backslash"),
        ('tools = ["depot"]\n[tools.depot]', "either tools = [...] or [tools.NAME]"),
        ('modle = "local"', "modle: unknown key. Did you mean 'model'?"),
        ("max-steps = 3", "Did you mean 'max_steps'?"),
        ('max_steps = "3"', "max_steps: expected a whole number"),
        ("max_steps = true", "but found true or false"),
        ('tool_docs = "on-demand"', "Did you mean 'on_demand'?"),
        ('allow = "numpy, pandas"', "several names as a list"),
        ("limits = 30", "limits: expected a table"),
        ("[limits]\nsecs = 3", "limits.secs: unknown key. Did you mean 'seconds'?"),
        ("[limits]\nmemory_mb = 0", "limits: Limits.memory_mb must be"),
        ('[tools.depot]\nmodel = "local"', "Move it above [tools.depot]"),
        ("[tools.depot]\nneeds_aproval = true", "Did you mean 'needs_approval'?"),
        ("x = 1\n[agents.a]", "x: unknown key. Choose from:"),
        ("[agents.a]\n[agents.b]\nmax_step = 1", "agents.b.max_step: unknown key"),
        ('instructions = "${UNSET_IN_TEST}"', "instructions: the environment variable UNSET_IN"),
        ('instructions = "${oops"', "write ${NAME}"),
        ("[model]\ntemperature = 0", "needs a name"),
        ('output = "Report"', 'expected "module:name"'),
        ('approver = "depot:stok"', "approver: depot has no 'stok'. Did you mean 'stock'?"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_mistake_is_reported_with_the_file_and_the_fix(write, content, message):
    path = write(content)
    with pytest.raises(ConfigError, match=f"^{re.escape(str(path))}.*{re.escape(message)}"):
        read(path)


def test_variables_fill_text_numbers_and_flags_once(write, monkeypatch):
    monkeypatch.setenv("WHO", "${STEPS}")
    monkeypatch.setenv("STEPS", "4")
    path = write("""
        instructions = "${WHO} $${KEPT} $5 ${UNSET_IN_TEST:-usual}"
        max_steps = "${STEPS}"
        show_images = "${UNSET_IN_TEST:-false}"
    """)
    arguments = read(path)
    assert arguments["instructions"] == "${STEPS} ${KEPT} $5 usual"
    assert (arguments["max_steps"], arguments["show_images"]) == (4, False)
    monkeypatch.setenv("STEPS", "canary")
    with pytest.raises(ConfigError, match=r"in \$\{STEPS\}") as caught:
        read(path)
    assert "canary" not in str(caught.value)


def test_arguments_beat_an_agents_table_which_beats_the_top_level(write):
    path = write("""
        model = "${UNSET_IN_TEST}"
        max_steps = 3
        max_failures = 4
        limits = { seconds = 5, memory_mb = 64 }
        [agents.triage]
        max_steps = 5
        limits = { seconds = 1.5 }
    """)
    assert read(path, "triage", model="local", max_failures=9) == {
        "name": "triage",
        "model": "local",
        "max_steps": 5,
        "max_failures": 9,
        "limits": Limits(seconds=1.5, memory_mb=64),
        "tools": [],
    }
    with pytest.raises(ConfigError, match=r"no agent 'triag'\. Did you mean 'triage'"):
        read(path, "triag")


def test_the_nearest_file_that_is_about_legionpy_is_found(write, monkeypatch):
    with pytest.raises(ConfigError, match=r"No legionpy\.toml"):
        read(None)
    write("[tool.legionpy]\nmax_steps = 2", "pyproject.toml")
    monkeypatch.chdir(write("not even TOML", "a/b/pyproject.toml").parent)
    assert read(None)["max_steps"] == 2
    write("max_steps = 3")
    assert read(None)["max_steps"] == 3


def test_a_key_in_pyproject_is_named_in_full(write):
    with pytest.raises(ConfigError, match=r"pyproject\.toml: tool\.legionpy\.mod: unknown key"):
        read(write("[tool.legionpy]\nmod = 1", "pyproject.toml"))


def test_a_strangers_file_in_a_shared_folder_is_used_only_by_name(write, monkeypatch):
    path = write("max_steps = 3")
    if os.geteuid() == 0:
        os.chown(path, 65534, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    path.parent.chmod(0o1777)
    monkeypatch.chdir(path.parent)
    with pytest.raises(ConfigError, match="another user"):
        read(None)
    assert read(path)["max_steps"] == 3


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("data/runs.db", "{here}/data/runs.db"),
        ("sqlite:///runs.db", "sqlite:///{here}/runs.db"),
        ("sqlite:////var/runs.db", "sqlite:////var/runs.db"),
        ("postgresql://localhost/runs", "postgresql://localhost/runs"),
        (":memory:", ":memory:"),
    ],
)
def test_the_store_is_relative_to_the_file_and_read_without_the_tools(write, written, meant):
    write("raise SystemExit", "broken.py")
    path = write(f'store = "{written}"\n[tools.broken]\nbind.key = "${{UNSET_IN_TEST}}"')
    store = Config(Agent, path).arguments(None, {}, only=["store"])["store"]
    assert store == meant.format(here=path.parent)


@pytest.mark.parametrize(
    ("table", "function", "own"),
    [
        ("", Agent, {"extra_source_modules", "subagents", "mcp", "mcp_servers", "agents"}),
        ("[tools.depot]", tool, {"source", "arguments"}),
        ("[limits]", Limits, set()),
        ("[budget]", Budget, set()),
        ("[rate_limit]", RateLimit, set()),
    ],
)
def test_every_option_of_the_python_api_has_a_key(write, table, function, own):
    with pytest.raises(ConfigError) as caught:
        read(write(f"{table}\nqqq = 1"))
    keys = str(caught.value).partition("Choose from: ")[2].removesuffix(".").split(", ")
    assert set(keys) == inspect.signature(function).parameters.keys() - {"target"} | own


def test_a_new_option_that_is_data_needs_no_listing(write):
    def later(name: str, tools: object, pace: Literal["slow", "fast"], tags: Iterable[str] | None):
        return pace, tags

    path = write('pace = "fast"\ntags = "new"')
    assert Config(later, path).agents({}) == {"agent": ("fast", ["new"])}
    with pytest.raises(ConfigError, match=r"pace: 'fsat' is not a choice\. Did you mean 'fast'"):
        Config(later, write('pace = "fsat"'))
