import gzip
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from legionpy import ConfigError, Sandbox
from legionpy_tools import Http


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.seen.append({name.lower(): value for name, value in self.headers.items()})
        with suppress(ConnectionError):
            match url.path:
                case "/redirect":
                    self.reply(b"", 307, location=query.get("to", self.path), set_cookie="s=1")
                case "/packed":
                    self.reply(gzip.compress(b"0" * 3_000_000), content_encoding="gzip")
                case "/latin":
                    self.reply(b"caf\xe9", 404, content_type="text/plain; charset=latin-1")
                case "/picture":
                    self.reply(b"\x89PNG\xff", content_type="image/png")
                case "/drip":
                    self.wfile.write(b"HTTP/1.0 200 OK\r\n" + query["then"].encode())
                    while not self.server.closing.wait(0.02):
                        self.wfile.write(b"x")
                case _:
                    echo = {"method": self.command, "query": query, "body": body}
                    data = json.dumps(echo).encode()
                    self.reply(data, content_type="application/json", set_cookie="s=1")

    do_POST = do_GET

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.closing = [], threading.Event()
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@pytest.fixture
def site():
    with serve() as server:
        yield server


@pytest.fixture
def other():
    with serve() as server:
        yield server


def test_a_snippet_gets_json_and_is_told_the_hosts_but_not_the_credentials(site):
    with Sandbox([Http(site.host, headers={"X-Key": "canary"})]) as box:
        response = box.run(f"Http.get('{site.url}/?a=1', {{'b': 'é &'}})").value
        shown = box.run("help(Http)").stdout
        assert "no attribute 'send'" in box.run(f"Http.send('POST', '{site.url}')").error.message
    assert (response["status"], response["body"]["query"]) == (200, {"a": "1", "b": "é &"})
    assert "set-cookie" not in response["headers"]
    assert [headers["x-key"] for headers in site.seen] == ["canary"]
    assert site.host in shown
    assert "canary" not in shown


def test_bodies_are_text_in_their_charset_or_bytes(site):
    http = Http(site.host)
    response = http.get(f"{site.url}/latin")
    assert (response["status"], response["body"]) == (404, "café")
    assert http.get(f"{site.url}/picture")["body"] == b"\x89PNG\xff"


def test_sending_needs_write(site):
    with pytest.raises(PermissionError, match="Only GET"):
        Http(site.host).send("POST", site.url)
    echo = Http(site.host, write=True).send("POST", f"{site.url}/redirect?to=/", {"n": 1})["body"]
    assert (echo["method"], json.loads(echo["body"])) == ("POST", {"n": 1})


@pytest.mark.parametrize(
    "url",
    [
        "http://{other}/",
        "http://{site}@{other}/",
        "http://{other}/#@{site}",
        "ftp://{site}/",
        "/relative",
        "http://{site}/redirect?to=http://{other}/",
        "http://{site}/redirect?to=//{other}/",
    ],
)
def test_a_host_that_is_not_listed_is_never_contacted(site, other, url):
    with pytest.raises(PermissionError, match=f"not allowed.*{site.host}"):
        Http(site.host).get(url.format(site=site.host, other=other.host))
    assert other.seen == []


def test_a_pattern_needs_a_subdomain_and_a_scheme_is_kept_to(site):
    port = site.server_port
    for host in (
        f"http://*.localhost:{port}",
        f"http://*.host:{port}",
        f"https://localhost:{port}",
    ):
        with pytest.raises(PermissionError):
            Http(host).get(f"http://localhost:{port}")
    assert site.seen == []


def test_credentials_stay_with_their_host(site, other):
    headers = {site.host: {"X-Key": "one"}, other.host: {"Authorization": "two"}}
    http = Http([site.host, other.host], headers=headers)
    http.get(f"{site.url}/redirect?to={other.url}/", headers={"X-Own": "3", "x-key": "forged"})
    (first,), (second,) = site.seen, other.seen
    assert (first["x-key"], first["x-own"], first.get("authorization")) == ("one", "3", None)
    assert second["authorization"] == "two"
    assert not second.keys() & {"x-key", "x-own", "cookie"}


def test_headers_that_steer_or_split_a_request_are_refused(site, other):
    with pytest.raises(PermissionError, match="'Host'"):
        Http(site.host).get(site.url, headers={"Host": other.host})
    with pytest.raises(ValueError, match="not valid") as caught:
        Http(site.host, headers={"X-Key": "canary\r\nX-More: 1"}).get(site.url)
    assert "canary" not in str(caught.value)
    assert site.seen == []


def test_a_circle_of_redirects_ends(site):
    with pytest.raises(ConnectionError, match="10 redirects"):
        Http(site.host).get(f"{site.url}/redirect")


def test_the_size_cap_counts_decompressed_bytes(site):
    assert len(Http(site.host).get(f"{site.url}/packed")["body"]) == 3_000_000
    with pytest.raises(ValueError, match="limit of 100,000 bytes"):
        Http(site.host, max_bytes=100_000).get(f"{site.url}/packed")


@pytest.mark.parametrize("then", ["x-endless: ", "\r\n"], ids=["headers", "body"])
def test_the_time_cap_stops_a_server_that_drips(site, then):
    with pytest.raises(TimeoutError, match=r"0\.3 seconds"):
        Http(site.host, seconds=0.3).get(f"{site.url}/drip", {"then": then})


@pytest.mark.parametrize(
    ("hosts", "headers", "fix"),
    [
        ([], None, "at least one host"),
        (["*"], None, "Write each"),
        (["https://example.com/v1"], None, "no path"),
        (["a.example", "b.example"], {"Authorization": "x"}, "which of Http's hosts"),
    ],
)
def test_wrong_settings_name_the_fix(hosts, headers, fix):
    with pytest.raises(ConfigError, match=fix):
        Http(hosts, headers=headers)
