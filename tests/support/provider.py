"""A model provider on loopback that speaks Chat Completions, Responses and Anthropic Messages.

    with Provider(["```python\\nfinal_answer(1)\\n```"]) as provider:
        Agent(provider.model()).run("...")         # or provider.model("anthropic")
        subprocess.run(["legionpy", "run", "-m", "openai:any", ...], env=os.environ | provider.env)
        provider.requests[-1].text                 # the last message that it was sent

A reply is a string, a `Say`, a `Fail`, a `Raw`, or a function from the `Received` request to one of
those. One function in place of the list answers every request. `rules` are those of
`provider_rules`: a request that breaks one is refused in that provider's words, and uses no reply.
"""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.provider_formats import FORMATS, overflow

APIS = tuple(FORMATS)
KEY = "loopback-key-0123456789"


@dataclass
class Say:
    text: str | None = ""  # None is sent as null
    reasoning: str = ""
    calls: tuple = ()  # (name, arguments as a dict or as written)
    finish: str = "stop"  # or "length" or "refusal"; None is sent as null
    usage: bool = True  # 100 prompt tokens (30 cached) and 20 completion tokens (5 reasoning)
    # "cut": a stream ends cleanly but early. "drop": the connection is lost. "hang": silence.
    fault: str = ""


@dataclass
class Fail:
    status: int = 500
    message: str = "Something broke"
    headers: dict = field(default_factory=lambda: {"retry-after": "0"})


@dataclass
class Raw:
    """A response as given: JSON data or text, or a list of events for a streamed request."""

    body: object
    status: int = 200


HANG = Say("Let me think about that", fault="hang")


def OVERFLOW(request):
    return Raw(overflow(request.api), 400)


@dataclass
class Ollama:
    window: int
    loaded: str = ""

    def listing(self):
        return {
            "models": [{"name": self.loaded, "context_length": self.window}] * bool(self.loaded)
        }


@dataclass
class Received:
    api: str
    path: str
    headers: dict  # lower-case names
    body: dict
    port: int  # the client's: equal for requests that shared a connection

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def text(self):
        """The text of the last message."""
        return _text(self.messages[-1])


def _text(value):
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):
        return _text(value.get("content") or value.get("text") or value.get("output") or "")
    return value


class Provider:
    def __init__(self, replies=(), rules=()):
        self.rules = list(rules)
        self.replies = replies if callable(replies) else list(replies)
        self.requests = []
        self.ollama = None  # an `Ollama`, to have its routes too
        self.hanging = threading.Event()  # a request has reached a "hang"
        self.hung_up = threading.Event()  # and its client has closed the connection
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._server.connections = []
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        self.env = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.root,
            "ANTHROPIC_API_KEY": KEY,
        }
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()

    def model(self, api="chat", name="test-model", **settings):
        from legionpy.models import Anthropic, OpenAIChat, OpenAIResponses

        kind = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic}[api]
        if "client" not in settings:
            url = self.root if api == "anthropic" else self.url
            settings = {"base_url": url, "api_key": KEY, **settings}
        return kind(name, **settings)

    def close(self):
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()
        for connection in self._server.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            if refusal := next(filter(None, (rule(request) for rule in self.rules)), None):
                reply = refusal
            elif callable(self.replies):
                reply = self.replies
            else:
                reply = self.replies.pop(0) if self.replies else Fail(400, "No reply is scripted")
        reply = reply(request) if callable(reply) else reply
        return Say(reply) if isinstance(reply, str) else reply, number


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        ollama = self.server.provider.ollama
        self._send(*(200, ollama.listing()) if ollama and self.path == "/api/ps" else (404, "No"))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/api/generate":
            self.server.provider.ollama.loaded = f"{body['model']}:latest"
            self._send(200, {"done_reason": "load"})
            return
        ending = self.path.partition("?")[0].rpartition("/")[2]
        api = {"completions": "chat", "responses": "responses"}.get(ending, "anthropic")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(api, self.path, headers, body, self.client_address[1])
        reply, number = self.server.provider._reply_to(request)
        if isinstance(reply, Fail):
            self._send(reply.status, {"error": {"message": reply.message}}, reply.headers)
        elif isinstance(reply, Raw):
            if body.get("stream") and reply.status == 200 and isinstance(reply.body, list):
                self._stream(reply.body)
            else:
                self._send(reply.status, reply.body)
        else:
            response, events = FORMATS[api](reply, body, number)
            if body.get("stream"):
                self._stream(events, reply.fault)
            elif reply.fault:
                self._break_off(reply.fault)
            else:
                self._send(200, response)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, status, body, headers=None):
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        kind = "text/html" if is_text else "application/json"
        self._head(status, {"content-type": kind, "content-length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _stream(self, events, fault=""):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events[: len(events) // 2] if fault else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            text = event if isinstance(event, str) else json.dumps(event)
            data = f"{name}data: {text}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if fault in ("drop", "hang"):
            self._break_off(fault)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _break_off(self, fault):
        self.close_connection = True
        if fault == "hang":
            self.server.provider.hanging.set()
            with suppress(OSError):
                self.connection.recv(1)
            self.server.provider.hung_up.set()
