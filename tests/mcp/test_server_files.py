"""Files of MCP servers, as editors save them."""

import gc
import json

import pytest
from mcp.server import MCPServer

from legionpy import Agent, ConfigError
from support import mcp_stub
from support.mcp_clients import TOKENS, serving
from support.processes import eventually
from support.scripts import writes


def agent_for(folder, content, *snippets, more=""):
    (folder / ".vscode").mkdir()
    (folder / ".vscode/mcp.json").write_bytes(content)
    (folder / "legionpy.toml").write_text(f'mcp_servers = ".vscode/mcp.json"\n{more}')
    return Agent.from_config(folder / "legionpy.toml", model=writes(*snippets))


@pytest.mark.parametrize(
    ("opening", "closing", "encoding"),
    [('"servers": {', "}", "utf-8-sig"), ('"mcp": {"servers": {', "}}", "utf-16")],
)
@pytest.mark.slow
def test_comments_and_trailing_commas_change_nothing(tmp_path, opening, closing, encoding):
    text = rf"""// Don't edit C:\by "hand
    {{ {opening}
        /* "old": {{"command": "gone"}}, */
        "stub": {{
            "type": "stdio", "auth": {{"CLIENT_ID": "another client's"}},
            "command": {json.dumps(mcp_stub.COMMAND)},
            "env": {{
                "A": "http://a/*b*/,]", // a note
                "B": "C:\\new \ud83d\ude00 é",
                "C": "${{workspaceFolder}}/data",
            }},
        }},
    {closing}, }}"""
    content = text.replace("\n", "\r\n").encode(encoding)
    with agent_for(tmp_path, content, "final_answer(stub.about()['env'])") as agent:
        env = agent.run("Who are you?").output
    assert [env[name] for name in "ABC"] == ["http://a/*b*/,]", "C:\\new 😀 é", f"{tmp_path}/data"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"servers": {\n"a": {"command": "C:\\Users\\me"}}}', "line 2 has a lone backslash"),
        ('{"servers": {"a": {}, /**/ "a": {}}}', "the key 'a' twice"),
        ('{"servers": {\n"a": {} "b": {}}}', "line 2, column 9. Check the commas"),
        ("{“servers”: {}}", "line 1, .*straight quotes"),
        ("", "it is empty"),
        ("```json\n{}\n```", "Remove the ``` lines"),
        ("//\n" + "[" * 5000, "nested too deeply"),
        ("{}//" + "x" * 100_000, "at most 100,000 characters"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        agent_for(tmp_path, text.encode())


@pytest.mark.slow
def test_the_type_selects_sse_and_a_table_adds_a_sign_in(tmp_path):
    server, seen, running = MCPServer("sums"), set(), []
    server.add_tool(lambda: 3, "three")
    app = server.sse_app(sse_path="/mcp")

    async def watched(scope, receive, send):
        if scope["type"] == "http":
            seen.add(dict(scope["headers"]).get(b"authorization"))
        running.append(None)
        await app(scope, receive, send)
        running.pop()

    (tmp_path / "sums_auth.py").write_text(
        f"from mcp.client.oauth import BearerAuth\nauth = BearerAuth({TOKENS['ann']!r})"
    )
    more = '[mcp.sums]\nauth = "sums_auth.py:auth"\nlater = ["wipe"]\nexclude = ["wipe"]'
    with serving(watched) as url:
        content = json.dumps({"mcpServers": {"sums": {"type": "sse", "url": url}}}).encode()
        with agent_for(tmp_path, content, "final_answer(sums.three())", more=more) as agent:
            assert agent.run("Count.").output == 3
        del agent
        gc.collect()  # which ends its connection
        assert eventually(lambda: len(running) == 1)  # the app's lifespan
    assert seen == {f"Bearer {TOKENS['ann']}".encode()}
