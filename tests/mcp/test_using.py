import datetime
import gc
import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from mcp.client.stdio import get_default_environment
from mcp.server import MCPServer
from pydantic import BaseModel, Field

import legionpy.mcp
from legionpy import Agent, ConfigError, Sandbox, ToolSet, tool
from legionpy.mcp import connect
from support import mcp_stub
from support.mcp_clients import TOKENS, serving
from support.processes import alive, eventually
from support.scripts import writes

STUB = mcp_stub.COMMAND
KEY = "sk-very-secret-1234"


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    with connect("stub", STUB, cwd=tmp_path_factory.mktemp("stub"), env={"API_KEY": KEY}) as stub:
        yield stub


@pytest.fixture(scope="module")
def box(stub):
    with Sandbox([stub]) as box:
        yield box


def value(box, code):
    step = box.run(code)
    assert step.error is None, str(step.error)
    return step.value


def process_of(box):
    return psutil.Process(value(box, "stub.about()['pid']"))


def calls(folder):
    return (folder / "calls.log").read_text().split()


def test_every_page_of_tools_becomes_a_function_with_a_legal_name_of_its_own(stub, box):
    assert len(ToolSet([stub]).functions) == len(mcp_stub.TOOLS)
    code = "import stub\n[f()['name'] for f in (stub.get_user, stub.get_user_2, stub.get_user_3)]"
    assert value(box, code) == ["get_user", "get-user", "get.user"]
    sent = value(box, "stub.import_('Peru', 'small', max_weight=3, note={'a': (1, 2)})")
    assert sent["arguments"] == {
        "from": "Peru",
        "size": "small",
        "max-weight": 3,
        "note": {"a": [1, 2]},
    }
    assert "'small' or 'large'" in box.run("stub.import_('Peru', 'huge')").error.message


def test_schemas_that_break_the_protocols_rules_work_too(box):
    assert value(box, "stub.untyped(1)['arguments'], stub.bare(a=2)['arguments']") == (
        {"x": 1},
        {"a": 2},
    )


@pytest.mark.parametrize("argument", ["float('nan')", "chr(0xD800)", "10 ** 5000", "bytes([255])"])
def test_what_json_cannot_hold_is_refused_before_it_is_sent(box, argument):
    server = process_of(box)
    assert "was not called" in box.run(f"stub.untyped({argument})").error.message
    assert process_of(box) == server


@pytest.mark.parametrize("content", ["text", [{"type": "image", "data": "a", "mimeType": "x"}]])
def test_a_malformed_result_warns_that_the_call_may_have_happened(box, content):
    error = box.run(f"stub.reply({{'content': {content!r}}})").error
    assert error.type == "RuntimeError"
    assert "can't be read" in error.message and "may or may not" in error.message


def test_help_and_search_show_signatures_and_the_servers_instructions(box):
    assert "size: Literal['small', 'large']" in box.run("help('customs parcel')").stdout
    assert "Weights are in grams." in box.run("help(stub)").stdout


def test_the_options_of_tools_apply(stub):
    assert ToolSet([stub]).read_only().functions == (
        "stub.get_user",
        "stub.die_once",
        "stub.ask_safely",
    )
    narrowed = tool(
        stub, only=["import", "get-user"], bind={"size": "large"}, needs_approval=["get-user"]
    )
    with Sandbox([narrowed]) as box:
        assert value(box, "stub.import_('Peru')")["arguments"]["size"] == "large"
        assert "needs approval" in box.run("stub.get_user_2()").error.message
        assert box.run("stub.about()").error.type == "AttributeError"


def said(*texts):
    return {"content": [{"type": "text", "text": text} for text in texts]}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (said('{"result": 1.0}') | {"structuredContent": {"result": 1}}, {"result": 1}),
        (said("a", "2", "") | {"structuredContent": {"x": ["a", 2]}}, {"x": ["a", 2]}),
        (
            said('{"n": 3}', "2 rows were skipped.") | {"structuredContent": {"n": 3}},
            {"n": 3, "_content": ["2 rows were skipped."]},
        ),
        (
            said("More.") | {"structuredContent": {"_content": 1}},
            {"_content": 1, "_content_2": ["More."]},
        ),
        (said('{"a": [1, null]}'), {"a": [1, None]}),
        (said("42", "true", "plain"), [42, True, "plain"]),
        (said("1.10", "12e4567", "NaN", "[" * 5000), ["1.10", "12e4567", "NaN", "[" * 5000]),
        (said(), None),
        ({"structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": [{"type": "video", "url": "x"}]}, {"type": "video", "url": "x"}),
        (
            {"content": [{"type": "resource", "resource": {"uri": "x://a", "blob": "aGk="}}]},
            {"uri": "x://a", "media_type": None, "data": b"hi"},
        ),
    ],
)
def test_results_arrive_as_data(box, result, expected):
    assert value(box, f"stub.reply({result!r})") == expected


def test_images_arrive_as_bytes_with_their_type(box):
    result = {"content": [{"type": "image", "data": "aGk=", "mimeType": "image/gif"}]}
    code = f"image = stub.reply({result!r})\nimage.data, image.media_type"
    assert value(box, code) == (b"hi", "image/gif")


def test_an_image_beside_structured_content_is_kept(box):
    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
    result = {"content": [image], "structuredContent": {"width": 1}}
    code = f"got = stub.reply({result!r})\ngot['width'], got['_content'][0].data"
    assert value(box, code) == (1, b"hi")


@pytest.mark.slow
def test_what_the_python_sdk_sends_twice_arrives_once():
    class Row(BaseModel):
        row_id: int = Field(serialization_alias="id")
        day: datetime.date
        note: str | None = None

    row = Row(row_id=1, day=datetime.date(2026, 1, 2))
    sent = {"id": 1, "day": "2026-01-02", "note": None}
    cases = [
        (str, "1.10", "1.10"),
        (float, 5, 5.0),
        (bool, True, True),
        (int | None, None, None),
        (list[list[int]], [[1, 2], [3]], [[1, 2], [3]]),
        (dict[str, float], {"a": 1e-7}, {"a": 1e-7}),
        (datetime.date, row.day, "2026-01-02"),
        (Row, row, sent),
        (list[Row], [row, row], [sent, sent]),
    ]

    def returning(kind, returned):
        def function() -> kind:
            return returned

        return function

    server = MCPServer("kinds")
    for at, (kind, returned, _) in enumerate(cases):
        function = returning(kind, returned)
        server.add_tool(function, f"f{at}")
    with (
        serving(server.streamable_http_app()) as url,
        connect("kinds", url=url) as kinds,
        Sandbox([kinds]) as box,
    ):
        got = value(box, f"[getattr(kinds, f'f{{at}}')() for at in range({len(cases)})]")
    assert got == [expected for *_, expected in cases]


def links(*uris, **more):
    blocks = [{"type": "resource_link", "uri": uri, "name": "n", **more} for uri in uris]
    return f"stub.reply({{'content': {blocks!r}}})"


def test_links_are_read_from_the_server_and_a_dead_one_does_not_fail_the_call(box):
    text, blob, folder, dead = value(box, links("x://text", "x://blob", "x://both", "x://dead"))
    assert text == {"uri": "x://text", "name": "n", "media_type": "text/plain", "text": "héllo"}
    assert blob["data"] == b"hi"
    assert [part["uri"] for part in folder["contents"]] == ["x://text", "x://blob"]
    assert dead["error"] == "Not read: No such resource for ***."


def test_links_are_read_within_bounds(box):
    many = value(box, links(*(f"x://text?{n}" for n in range(52))))
    assert ["text" in link for link in many] == [True] * 50 + [False] * 2
    assert "up to 50 and 16 MB" in many[-1]["error"]
    assert "text" not in value(box, links("x://text", size=10**9))


def test_errors_are_raised_without_the_servers_credentials(box):
    result = said(f"No such user for {KEY}") | {"isError": True}
    code = f"try:\n    stub.reply({result!r})\nexcept RuntimeError as error:\n    print(error)"
    assert box.run(code).stdout == "No such user for ***\n"


def test_a_server_gets_only_the_named_environment(box):
    assert value(box, "stub.about()['env']").items() - {("LC_CTYPE", "C.UTF-8")} == (
        (get_default_environment() | {"API_KEY": KEY}).items()  # the stub's Python adds LC_CTYPE
    )


def test_a_server_that_dies_is_restarted_and_only_safe_calls_are_repeated(tmp_path):
    with connect("stub", STUB, cwd=tmp_path, env={"API_KEY": KEY}) as stub, Sandbox([stub]) as box:
        assert value(box, "stub.die_once()['name']") == "die_once"
        child = psutil.Process(value(box, "stub.spawn()['pid']"))
        error = box.run("stub.die()").error
        assert error.type == "ConnectionError"
        for part in ("'stub' was lost", "may or may not", "Out of luck with ***", "status 1"):
            assert part in error.message
        assert eventually(lambda: not alive(child))

        keeper = (server := process_of(box)).parent()
        server.kill()
        assert eventually(lambda: not keeper.is_running())
        last = process_of(box)
    assert not alive(last)
    assert calls(tmp_path) == ["die_once", "die_once", "spawn", "die", "about", "about"]


@pytest.mark.slow
def test_a_call_that_hangs_times_out_and_only_a_stuck_server_is_replaced(tmp_path):
    with connect("stub", STUB, cwd=tmp_path, timeout=4) as stub, Sandbox([stub]) as box:
        first = process_of(box)
        assert "did not answer ignore within 4 s" in box.run("stub.ignore()").error.message
        assert process_of(box) == first
        assert box.run("stub.hang()").error.type == "TimeoutError"
        assert process_of(box) != first
        assert not alive(first)
    assert calls(tmp_path).count("hang") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "no-such-program --flag"}, "Can't run no-such-program.*Install it"),
        ({"command": ["sh", "-c", "echo no licence >&2; exit 3"]}, "no licence.*status 3"),
        ({}, "either command= .* or url="),
        ({"command": []}, "a program and its arguments"),
        ({"command": "http://localhost/mcp"}, "Pass it as url="),
        ({"command": STUB, "cwd": "no/such/folder"}, "folder that exists"),
        ({"command": STUB, "env": {"PORT": 1}}, "env= has an entry .*'PORT'"),
        ({"command": STUB, "headers": {"a": "b"}}, "headers= with url="),
        ({"command": STUB, "transport": "sse"}, "transport= and headers= with url="),
        ({"url": "http://localhost", "auth": "token"}, "auth= takes an httpx2.Auth, not a str"),
        ({"url": "http://localhost", "transport": "ws"}, 'takes "http" or "sse"'),
        ({"url": "http://[::1/mcp"}, "host that can't be read"),
        ({"url": "localhost:80"}, "starts with http"),
        ({"url": "http://localhost", "headers": {"Key": "a\nb"}}, "headers= has an entry"),
    ],
)
def test_a_server_that_cannot_start_says_why(options, message):
    with pytest.raises(ConfigError, match=f"(?s){message}"):
        connect("broken", **options)


@pytest.mark.slow
def test_a_program_that_never_answers_is_ended(tmp_path):
    with pytest.raises(ConfigError, match="did not answer within 3 s"):
        connect("mute", ["sh", "-c", "echo $$ >pid; exec sleep 600"], cwd=tmp_path, timeout=3)
    pid = int((tmp_path / "pid").read_text())
    assert not (psutil.pid_exists(pid) and alive(psutil.Process(pid)))


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True])
def test_a_server_that_lingers_does_not_outlive_its_host(tmp_path, killed):
    code = f"import legionpy.mcp as m; s = m.connect('s', {[*STUB, '--linger']}); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-W", "error", "-c", code], **pipes) as host:
        host.stdout.readline()
        family = psutil.Process(host.pid).children(recursive=True)
        assert len(family) == 2
        if killed:
            host.send_signal(signal.SIGKILL)
        assert host.communicate(None if killed else b"\n")[1] == b""
    assert eventually(lambda: not any(map(alive, family)))


def test_servers_come_from_the_config_and_end_with_their_agent(tmp_path):
    servers = {"from-json": {"command": STUB[0], "args": STUB[1:], "env": {"A": "1"}}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    config = tmp_path / "legionpy.toml"
    config.write_text(f'mcp_servers = "mcp.json"\n[mcp.stub]\ncommand = {json.dumps(STUB)}')
    model = writes("final_answer([from_json.about(), stub.about()])")
    with Agent.from_config(config, model=model) as agent:
        answers = agent.run("Who are you?").output
        processes = [psutil.Process(answer["pid"]) for answer in answers]
    assert [answer["env"].get("A") for answer in answers] == ["1", None]
    del agent
    gc.collect()
    assert eventually(lambda: not any(map(alive, processes)))


@pytest.mark.slow
def test_an_http_server_is_used_again_after_it_was_away():
    def new_app():
        server = MCPServer("sums")

        @server.tool()
        def add(a: int, b: int) -> int:
            return a + b

        return server.streamable_http_app()

    with serving(new_app()) as url:
        sums = connect("sums", url=url)
    with sums, Sandbox([sums]) as box:
        error = box.run("sums.add(1, 2)").error
        assert error.type == "ConnectionError" and "may or may not" not in error.message
        with serving(new_app(), urlsplit(url).port):
            assert value(box, "sums.add(1, 2)") == 3


def test_http_headers_are_sent_and_a_refusal_is_explained():
    with Agent() as agent, serving(legionpy.mcp.app(agent, auth=TOKENS, require_jail=False)) as url:
        with pytest.raises(ConfigError, match=r"HTTP 401 Unauthorized\. Check the token"):
            connect("remote", url=url)
        headers = {"Authorization": f"Bearer {TOKENS['ann']}"}
        with connect("remote", url=url, headers=headers) as remote, Sandbox([remote]) as box:
            assert "Value: 42" in value(box, "remote.repl('6 * 7')")
            remote.close()
            assert "was closed" in box.run("remote.repl('1')").error.message


def test_an_address_where_nothing_listens_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="'gone' could not be reached"):
            connect("gone", url=f"http://127.0.0.1:{unused.getsockname()[1]}/mcp")
