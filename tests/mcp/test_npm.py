"""Against the reference servers and the TypeScript SDK, which scripts/services installs."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import legionpy.mcp
from legionpy import Agent, Sandbox, ToolSet
from support.mcp_clients import TOKENS, serving
from support.processes import need
from support.scripts import writes

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MODULES = ROOT / ".services/node/node_modules"


@pytest.fixture
def node():
    need((MODULES / "@modelcontextprotocol").exists(), "the npm packages: run scripts/services")
    return need(shutil.which("node"), "Node.js")


def script(server):
    return MODULES / f"@modelcontextprotocol/server-{server}/dist/index.js"


def value(box, code):
    step = box.run(code)
    assert step.error is None, str(step.error)
    return step.value


@contextlib.contextmanager
def everything(node, transport):
    if transport == "stdio":
        yield {"command": [node, script("everything")]}
        return
    command = [node, "--require", HERE / "loopback.cjs", script("everything"), transport]
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = next(line for line in server.stdout if line.startswith("port ")).split()[1]
            yield {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
        finally:
            server.kill()


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_server_everything_is_a_module(node, transport):
    with (
        everything(node, transport) as where,
        legionpy.mcp.connect("demo", **where) as demo,
        Sandbox(
            [demo], approver=lambda _: "name: Ann; titledSingleSelectEnum: green lantern"
        ) as box,
    ):
        assert value(box, "import demo\ndemo.echo('hi')") == "Echo: hi"
        sums = value(box, "parallel(lambda n: demo.get_sum(n, 1), [1, 2.5])")
        assert sums == ["The sum of 1 and 1 is 2.", "The sum of 2.5 and 1 is 3.5."]
        assert "humidity" in value(box, "demo.get_structured_content('Chicago')")
        assert value(box, "demo.get_tiny_image()[1].data[:4]") == b"\x89PNG"
        _, blob, text = value(box, "demo.get_resource_links(2)")
        assert blob["data"].startswith(b"Resource 1") and text["text"].startswith("Resource 2")
        code = "import gzip\nlink = demo.gzip_file_as_resource('a.gz', 'data:text/plain,hi')\n"
        assert value(box, code + "gzip.decompress(link['data'])") == b"hi"
        filled = value(box, "demo.trigger_elicitation_request()[-1]")
        assert '"name": "Ann"' in filled and '"hero-2"' in filled and '"integer": 42' in filled
        assert "text" in value(box, "demo.get_resource_reference()[1]")
        assert "Invalid arguments" in box.run("demo.get_resource_links(99)").error.message
        model = writes("final_answer(demo.trigger_elicitation_request()[1])")
        with Agent(model, tools=[demo]) as agent:
            chat = agent.conversation()
            (asked,) = chat.send("Sign me up.").pending
            assert "- name (text): Your full, legal name" in asked.question
            assert "Name: Bo" in chat.answer(asked.id, "Bo").output


def test_server_filesystem_is_a_module(node, tmp_path):
    with legionpy.mcp.connect("files", [node, script("filesystem"), tmp_path]) as files:
        with Sandbox([files]) as box:
            box.run("pass", inputs={"path": str(tmp_path / "a.txt")})
            value(box, "files.write_file(path, 'héllo')")
            value(box, "files.edit_file(path, [{'oldText': 'llo', 'newText': 'ron'}])")
            assert value(box, "files.read_text_file(path)") == {"content": "héron"}
            assert "ENOENT" in box.run("files.read_text_file(path + '.gone')").error.message
        assert (tmp_path / "a.txt").read_text("utf-8") == "héron"
        reading = ToolSet([files]).read_only()
        assert "read_text_file" in reading and "write_file" not in reading


def test_the_typescript_sdk_drives_the_server_over_http_and_stdio(node, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import shop

    stdio = [sys.executable, "-m", "legionpy", "mcp", "--no-config", "-t", shop.__file__]
    with Agent(tools=[shop]) as agent:
        mounted = Mount("/mcp", legionpy.mcp.app(agent, auth=TOKENS, require_jail=False))
        with serving(Starlette(routes=[mounted])) as url:
            printed = subprocess.check_output(
                [node, HERE / "typescript_client.cjs", url, TOKENS["ann"], *stdio],
                env={"NODE_PATH": str(MODULES)},
                timeout=170,
            )
    over_http, over_stdio = json.loads(printed)
    for seen in (over_http, over_stdio):
        assert "- shop: A small online shop" in seen["instructions"]
        assert seen["tools"] == ["repl", "help"]
        assert "def refund" in seen["help"]["content"][0]["text"]
        assert "Value: True" in seen["kept"]["content"][0]["text"]
        assert seen["failed"]["isError"]
        assert "ZeroDivisionError" in seen["failed"]["content"][0]["text"]
