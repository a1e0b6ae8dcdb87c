"""Real installed packages of different build, with no wrapper."""

import builtins
import importlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import humanize
import mdurl
import msgspec
import packaging.version
import pytest

from legionpy import ConfigError, ToolSet, tool


def test_pure_python(sandbox):
    box = sandbox(tool(humanize))
    code = """
from datetime import timedelta
humanize.intcomma(1234567), humanize.naturalsize(3000), humanize.naturaldelta(timedelta(days=2))
"""
    assert box.value(code) == ("1,234,567", "3.0 kB", "2 days")
    assert "def naturalsize(" in box.printed("help(humanize)")
    assert "    return " in box.printed("help(humanize.ordinal)")
    assert "humanize.naturalsize(" in box.printed("help('file size')")


def test_a_facade_over_private_submodules(sandbox):
    box = sandbox(tool(mdurl))
    code = "url = mdurl.parse('https://a.example/x?y=1')\nurl.hostname, mdurl.format(url)"
    assert box.value(code) == ("a.example", "https://a.example/x?y=1")
    assert box.value("from mdurl import encode\nencode('a b')") == "a%20b"
    assert "def encode(" in box.printed("help(mdurl)")
    box.refuses("import mdurl._parse", "No module named 'mdurl._parse'")


def test_a_c_extension(sandbox):
    box = sandbox(tool(msgspec.msgpack, only=["encode", "decode"]))
    assert box.value("msgpack.decode(msgpack.encode({'a': [1]}))") == {"a": [1]}
    assert "MessagePack" in box.printed("help(msgpack.encode)")
    assert "truncated" in box.error("msgpack.decode(b'')")


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"path": "%b"}' % self.path.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_http_client(sandbox, url):
    box = sandbox(tool(httpx2, only=["get", "Response.json"], bind={"trust_env": False}))
    code = f"r = httpx2.get('{url}', params={{'a': 1}})\nr.status_code, r.json()"
    assert box.value(code) == (200, {"path": "/?a=1"})
    assert box.value("r.headers['content-type'], r.text[:7]") == ("application/json", '{"path"')
    for refused in (f"httpx2.post('{url}')", "httpx2.Client()", "r.close()"):
        box.refuses(refused, "rules leave it out|can't be created here")
    shown = box.printed("help(httpx2)")
    assert "def get(" in shown
    assert "class Response" in shown
    assert "def post(" not in shown
    assert "class Auth" not in shown


def test_a_package_that_returns_its_own_objects(sandbox):
    box = sandbox(tool(packaging.version))
    code = """
from packaging.version import InvalidVersion, Version, parse
v = parse("1.10rc1")
try:
    Version("no")
except InvalidVersion:
    refused = True
v.minor, v.is_prerelease, isinstance(v, Version), refused
"""
    assert box.value(code) == (10, True, True, True)
    code = "str(v), v > parse('1.9'), v == parse('1.10.0rc1'), str(max(map(parse, ['2', '10'])))"
    assert box.value(code) == ("1.10rc1", True, True, "10")
    assert box.value("len({v, parse('1.10.0rc1')}), f'{v}'") == (1, "1.10rc1")


@pytest.mark.parametrize("name", ["os", "os.path", "subprocess", "builtins", "shutil", "pickle"])
def test_a_module_that_amounts_to_a_shell_is_refused_whole(name):
    with pytest.raises(ConfigError, match=r"amounts to a shell.*this process's rights"):
        tool(importlib.import_module(name), exclude=[])


def test_naming_its_functions_offers_those_alone(sandbox):
    narrow = tool(os, only=["getpid"])
    assert ToolSet([narrow, tool(builtins, name="b", only=["abs"])]).functions == (
        "os.getpid",
        "b.abs",
    )
    box = sandbox(narrow)
    assert box.value("os.getpid()") == os.getpid()
    for name in ("getcwd", "environ", "path"):
        box.refuses(f"os.{name}", f"has no attribute '{name}'")
