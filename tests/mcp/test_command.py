"""`legionpy mcp` and the example, as the processes that a client starts."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from click.testing import CliRunner
from mcp.client import Client
from mcp.client.stdio import StdioServerParameters, stdio_client

from legionpy._cli import cli
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch import start_worker
from support.mcp_clients import TOKENS, handle_of, http_client, repl, text
from support.processes import eventually

pytestmark = pytest.mark.anyio
COMMAND = [sys.executable, "-m", "legionpy", "mcp"]
NOTES = '''"""A notebook."""
import os, sqlite3, sys
from legionpy import current_call

print("noise at import", end="")
_db = sqlite3.connect(":memory:")  # usable only on this thread

def count() -> int:
    print("noise from print", end="")
    os.system("echo noise from a child")
    assert sys.stdin.read() == ""
    return _db.execute("SELECT 7").fetchone()[0]

def whoami() -> str:
    return current_call().context("identity")

def touch() -> None:
    open("touched", "w").close()

def erase() -> None:
    open("erased", "w").close()
'''


@pytest.fixture
def project(tmp_path):
    (tmp_path / "notes.py").write_text(NOTES)
    (tmp_path / "legionpy.toml").write_text(
        'model = "anthropic:needs-a-key"\nlimits.seconds = 600\n'
        '[tools.notes]\nneeds_approval = ["erase"]'
    )
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "era"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_stdio_needs_no_key_and_no_handle_and_survives_noisy_tools(
    project, mode, era, caplog
):
    program = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "--identity", "ann"], cwd=project
    )
    with open(project / "stderr", "w") as stderr:
        async with Client(stdio_client(program, stderr), mode=mode) as client:
            assert client.protocol_version == era
            assert "- notes: A notebook." in client.instructions
            assert not (await repl(client, "import time\nx = notes.count()")).is_error
            assert "needs approval" in text(await repl(client, "notes.erase()"))

            call = asyncio.create_task(repl(client, "x = 0; notes.touch(); time.sleep(500)"))
            assert await asyncio.to_thread(eventually, (project / "touched").exists)
            call.cancel()
            await asyncio.wait([call])
            assert "(7, 'ann')" in text(await repl(client, "x, notes.whoami()"))
    assert not (project / "erased").exists()
    assert caplog.text == ""  # the client logs each line that is not JSON
    assert (project / "stderr").read_text() == "noise at importnoise from printnoise from a child\n"


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("end of input", 0), ("Ctrl-C", 130)])
def test_stdio_ends_cleanly_while_a_snippet_runs(project, ending, status):
    hello = {
        "protocolVersion": "2024-11-05",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    call = {"name": "repl", "arguments": {"code": "import time; notes.touch(); time.sleep(500)"}}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(COMMAND, cwd=project, text=True, **pipes) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        assert eventually((project / "touched").exists, 120)
        server.send_signal(signal.SIGINT) if status else server.stdin.close()
        assert server.wait(60) == status
        assert "Traceback" not in server.stderr.read()


@pytest.mark.slow
async def test_http_is_on_loopback_and_takes_its_token_from_the_environment(project):
    environment = {**os.environ, "LEGIONPY_MCP_TOKEN": TOKENS["ann"]}
    command = [*COMMAND, "--http", "--port", "0"]
    with subprocess.Popen(
        command, cwd=project, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/mcp", server.stderr.readline())[0]
            for mode in ("auto", "legacy"):
                async with http_client(url, "ann", mode) as client:
                    first = await repl(client, "x = notes.whoami()")
                    assert "'mcp'" in text(await repl(client, "x", handle_of(first)))
            for headers in ({}, {"Authorization": f"Bearer {TOKENS['bob']}"}):
                async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
                    assert (await http.post(url, json={})).status_code == 401
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    ("options", "token", "message"),
    [
        (["--host", "0.0.0.0"], None, "needs authentication. Set LEGIONPY_MCP_TOKEN"),
        (["--allow-host", "tools.test"], None, "needs authentication"),
        (["--host", "0.0.0.0"], TOKENS["ann"], "needs the kernel jail"),
    ],
)
def test_other_addresses_need_a_token_and_the_jail(monkeypatch, capfd, options, token, message):
    def on_an_old_kernel(*args, **named):
        worker = start_worker(*args, **named)
        worker.isolation = Isolation(True, True, False, True, True, ("There is no Landlock.",))
        return worker

    monkeypatch.setattr("legionpy._engine.settings.start_worker", on_an_old_kernel)
    monkeypatch.setattr("legionpy._cli.mcp.reserved_stdout", contextlib.nullcontext)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It would listen."))
    arguments = ["mcp", "--no-config", "--http", *options]
    ran = CliRunner().invoke(cli, arguments, env={"LEGIONPY_MCP_TOKEN": token})
    assert ran.exit_code == 2 and message in capfd.readouterr().err


@pytest.mark.slow
def test_a_server_that_is_listed_in_its_own_settings_does_not_start_itself_forever(tmp_path):
    # The count is this test's own stop, should the product's fail.
    script = 'echo >>starts; [ $(wc -l <starts) -le 2 ] && exec "$@"'
    entry = {"command": "sh", "args": ["-c", script, "sh", *COMMAND]}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"me": entry}}))
    (tmp_path / "legionpy.toml").write_text('mcp_servers = ".mcp.json"')
    ran = subprocess.run(COMMAND, cwd=tmp_path, input="", capture_output=True, text=True)
    assert ran.returncode == 2 and "would start itself" in ran.stderr, ran.stderr


@pytest.mark.slow
async def test_the_sqlite_example_answers_queries_and_refuses_changes():
    example = Path(__file__).parents[2] / "examples/sqlite_mcp_server/server.py"
    program = StdioServerParameters(command=sys.executable, args=[str(example)])
    async with Client(stdio_client(program, sys.__stderr__)) as client:
        assert "def query" in text(await client.call_tool("help", {"topic": "db"}))
        assert "book_id" in text(await repl(client, "db.schema()"))
        await repl(client, "rows = db.query('SELECT * FROM loans JOIN books b ON b.id = book_id')")
        code = "import statistics\nstatistics.mode(row['title'] for row in rows['rows'])"
        assert "Value: 'Frankenstein'" in text(await repl(client, code))
        refused = await repl(client, "db.query('DELETE FROM loans')")
        assert refused.is_error and "readonly database" in text(refused)
        assert (await client.list_tools()).tools[0].annotations.read_only_hint
