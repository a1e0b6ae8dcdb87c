"""One loopback server that answers as several SDKs' services do."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BUCKETS = (
    "<ListAllMyBucketsResult><Buckets><Bucket><Name>reports</Name></Bucket></Buckets>"
    "</ListAllMyBucketsResult>"
)
CUSTOMER = {"id": "cus_1", "object": "customer", "email": "ann@example.com"}


def answers(url, path):
    repository = {"full_name": "ann/tools", "url": f"{url}/repos/ann/tools"}
    message = {"role": "assistant", "content": "Hello"}
    return {
        "/": BUCKETS,
        "/reports/a": "sums",
        "/echo": {"path": path},
        "/repos/ann/tools": {**repository, "stargazers_count": 7, "owner": {"login": "ann"}},
        "/repos/ann/tools/issues": [{"number": 1, "title": "A"}, {"number": 2, "title": "B"}],
        "/slack/chat.postMessage": {"ok": True, "message": {"text": "Hello"}},
        "/slack/conversations.list": {"ok": False, "error": "missing_scope"},
        "/v1/customers": {"object": "list", "data": [CUSTOMER], "has_more": False},
        "/v1/customers/cus_1": CUSTOMER,
        "/v1/refunds": {"id": "re_1", "object": "refund"},
        "/v1/files/f1": {"id": "f1", "object": "file", "deleted": True},
        "/v1/chat/completions": {
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        },
        "/v1/messages": {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": "Hello"}],
            "usage": {"input_tokens": 1, "output_tokens": 1},
        },
    }


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = self.path.partition("?")[0]
        self.server.requests.append(f"{self.command} {route}")
        found = answers(self.server.url, self.path).get(route)
        body = found if isinstance(found, str) else json.dumps(found or {"error": {}})
        self.send_response(200 if found else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body.encode())

    do_GET = do_HEAD = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def redis_port():
    from fakeredis import TcpFakeServer

    server = TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


def keep_sdks_at_home(monkeypatch):
    """No telemetry, no search for cloud credentials, and no proxy."""
    import stripe

    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent")
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
