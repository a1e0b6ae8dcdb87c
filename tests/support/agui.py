"""A chat client for an AG-UI app in this process, and a way to drive the real one from npm."""

import asyncio
import contextlib
import itertools
import json
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

from support.processes import need

ROOT = Path(__file__).parents[2]
_ids = itertools.count()


def user_of(request):
    return request.headers.get("authorization")


def said(content, id=None):
    return {"id": id or f"m{next(_ids)}", "role": "user", "content": content}


def resolved(interrupt, **payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def cancelled(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}


class Events(list):
    def of(self, type):
        return [event for event in self if event["type"] == type]

    @property
    def text(self):
        return "".join(event["delta"] for event in self.of("TEXT_MESSAGE_CONTENT"))

    @property
    def outcome(self):
        """How the run finished, or else the code of its error."""
        return self[-1]["code"] if self[-1]["type"] == "RUN_ERROR" else self[-1]["outcome"]["type"]

    @property
    def interrupts(self):
        return self[-1]["outcome"]["interrupts"]


class Exchange:
    """One request, straight to the ASGI app, whose response can be read as it comes or dropped."""

    def __init__(self, app, method, url, headers, body=b""):
        path, _, query = url.partition("?")
        scope = {
            "type": "http",
            "method": method,
            "path": unquote(path),
            "query_string": query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        }
        self.status, self.headers, self.body = None, {}, b""
        self.is_sent_to, self.is_reading = False, asyncio.Event()
        self.is_reading.set()
        self._incoming = asyncio.Queue()
        self._incoming.put_nowait({"type": "http.request", "body": body})
        self.task = asyncio.create_task(app(scope, self._incoming.get, self._send))

    async def _send(self, message):
        self.is_sent_to = True
        await self.is_reading.wait()
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.headers = {name.decode(): value.decode() for name, value in message["headers"]}
        self.body += message.get("body", b"")

    @property
    def events(self):
        lines = self.body.decode().split("\n")
        return Events(json.loads(line[6:]) for line in lines if line.startswith("data: "))

    async def end(self):
        await asyncio.wait_for(self.task, 30)
        return self

    async def drop(self):
        self._incoming.put_nowait({"type": "http.disconnect"})
        await self.end()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


class Chat:
    """Keeps the messages of the last snapshot, as a front end does."""

    def __init__(self, app, user="ann", thread="t"):
        self.app, self.user, self.thread, self.messages = app, user, thread, []

    def post(self, path="/", **fields):
        given = {"threadId": self.thread, "runId": f"r{next(_ids)}", "messages": self.messages}
        headers = {"authorization": self.user, "content-type": "application/json"}
        return Exchange(self.app, "POST", path, headers, json.dumps(given | fields).encode())

    def start(self, content):
        self.messages = [*self.messages, said(content)]
        return self.post()

    async def finish(self, exchange):
        events = (await exchange.end()).events
        for snapshot in events.of("MESSAGES_SNAPSHOT"):
            self.messages = [each for each in snapshot["messages"] if each["role"] != "activity"]
        return events

    async def run(self, path="/", **fields):
        return await self.finish(self.post(path, **fields))

    async def say(self, content):
        return await self.finish(self.start(content))

    async def get(self, url):
        return await Exchange(self.app, "GET", url, {"authorization": self.user}).end()

    @property
    def words(self):
        spoken = (each for each in self.messages if each["role"] in ("user", "assistant"))
        return [each["content"] for each in spoken if each.get("content")]


@contextlib.contextmanager
def real_client():
    """Gives a function that runs the body of an async JavaScript function, as tests/agui has it."""
    modules = ROOT / ".services/agui/node_modules"
    need((modules / "@ag-ui/client").exists(), "@ag-ui/client: run scripts/services")
    command = [need(shutil.which("node"), "Node.js"), ROOT / "tests/agui/client.cjs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={"NODE_PATH": str(modules)}, **pipes) as node:

        def run(code, **given):
            print(json.dumps({"code": code, "given": given}), file=node.stdin, flush=True)
            reply = json.loads(node.stdout.readline())
            assert reply.keys() <= {"value"}, reply
            return reply.get("value")

        try:
            yield run
        finally:
            node.kill()
