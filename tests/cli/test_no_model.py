"""The commands that need no model."""

import json

import pytest

from legionpy import Sandbox
from support.provider import KEY


@pytest.mark.slow
def test_a_piped_repl_runs_statement_by_statement(cli):
    cli.write("rows.jsonl", '{"n": 1}\n\n{"n": 2}\n')
    script = "def f(n):\n    n += 1\n\n    return n\nf(bank.balance())\nimport socket\nrows[1]\n"
    ran = cli("repl", "-t", "bank.py", "-i", "rows.jsonl", stdin=script)
    assert (ran.returncode, ran.stdout) == (1, "41\n{'n': 2}\n")
    assert "import socket" in ran.stderr


@pytest.mark.slow
def test_a_typed_repl_takes_blocks_and_keeps_its_variables_through_ctrl_c(cli):
    terminal = cli.terminal("repl", "-t", "bank.py")
    for prompt, line in [(">>> ", "def f():"), ("... ", "  return 6 * 707"), ("... ", "")]:
        terminal.expect(prompt)
        terminal.type(f"{line}\n")
    terminal.expect(">>> ")
    terminal.type("while bank.balance(): sum(range(10**12))\n\n")
    terminal.expect("from C")
    terminal.type("\x03")
    terminal.expect(">>> ")
    terminal.type("f()\n")
    terminal.expect("4242")
    terminal.expect(">>> ")
    terminal.type("exit()\n")
    assert terminal.finish() == 0


def test_tools_prints_what_the_model_reads_and_its_size_without_a_key(cli):
    del cli.env["OPENAI_API_KEY"]
    cli.write("legionpy.toml", 'model = "openai:any"\nstore = "runs.db"\ntools.bank.bind.to = "me"')
    ran = cli("tools")
    assert "def pay(amount: int)" in ran.stdout
    assert f"{len(ran.stdout) - 1:,} characters" in ran.stderr
    assert ran.stdout.strip() in cli("tools", "--format", "prompt").stdout
    schemas = {each["name"]: each for each in json.loads(cli("tools", "--format", "mcp").stdout)}
    (pay,) = (schema for name, schema in schemas.items() if name.endswith("pay"))
    assert list(pay["inputSchema"]["properties"]) == ["amount"]
    assert not (cli.folder / "runs.db").exists()


def test_doctor_reports_the_walls_that_stand_and_never_a_key(cli):
    ran = cli("doctor", "--json", "-t", "bank.py")
    report = {check["name"]: check for part in json.loads(ran.stdout).values() for check in part}
    with Sandbox() as box:
        for wall in ("process", "policy", "landlock", "seccomp", "memory_limit", "full"):
            assert (report[wall]["state"] == "yes") is getattr(box.isolation, wall)
    assert (report["openai"]["state"], report["gemini"]["state"]) == ("yes", "no")
    assert (ran.returncode, report["agent"]["detail"]) == (0, "tools: bank")
    assert KEY not in ran.stdout


@pytest.mark.slow
def test_doctor_finds_the_extras_that_are_installed(cli):
    extras = json.loads(cli("doctor", "--json").stdout)["extras"]
    installed = {check["name"] for check in extras if check["state"] == "yes"}
    assert installed >= {"anthropic", "local", "mcp", "postgres", "temporal", "ui"}


@pytest.mark.slow
def test_doctor_takes_the_extras_from_the_metadata_and_names_what_one_lacks(cli):
    (cli.folder / "legionpy-9.dist-info").mkdir()  # found before the real one
    cli.write(
        "legionpy-9.dist-info/METADATA",
        """Name: legionpy
Version: 9
Requires-Dist: rich>=14
Requires-Dist: Click[more]<99,>=8; extra == "whole"
Requires-Dist: absent; sys_platform == "other" and extra == "whole"
Requires-Dist: click; extra == "half"
Requires-Dist: absent>=1; extra == "half"
""",
    )
    whole, half = json.loads(cli("doctor", "--json").stdout)["extras"]
    assert (whole["name"], whole["state"], half["state"]) == ("whole", "yes", "no")
    assert half["detail"].startswith('lacks absent: pip install ".[half]"')


@pytest.mark.slow
def test_doctor_fails_on_broken_settings_and_still_checks_the_rest(cli):
    cli.write("legionpy.toml", "max_step = 1")
    ran = cli("doctor")
    assert ran.returncode == 1
    assert "Did you mean 'max_steps'?" in ran.stdout
    assert "yes   process" in ran.stdout


def test_a_mistyped_store_is_not_created(cli):
    ran = cli("runs", "list", "--store", "rnus.db")
    assert ran.returncode == 1
    assert "no store" in ran.stderr and "rnus.db" in ran.stderr
    assert not (cli.folder / "rnus.db").exists()


def test_help_loads_no_heavy_library(cli):
    cli.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.split("|")[-1].strip() for line in cli("run", "--help").stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"rich", "openai", "pydantic", "httpx2"}
