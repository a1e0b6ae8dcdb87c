"""A throwaway Temporal server, a model and `legionpy worker` processes, all on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

PATIENCE = 600  # seconds; it only matters when a test is about to fail
_SERVICES = Path(__file__).resolve().parents[2] / ".services" / "bin"


class TemporalMissing(Exception):
    pass


def until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return value


def _environment():
    """With none of the Temporal settings of whoever runs this."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    return {**kept, "TEMPORAL_CONFIG_FILE": os.devnull}


class TemporalServer:
    def __init__(self):
        if find_spec("temporalio") is None:
            raise TemporalMissing('temporalio is not installed: pip install ".[temporal]"')
        self._program = shutil.which("temporal", path=_SERVICES) or shutil.which("temporal")
        if self._program is None:
            raise TemporalMissing("Temporal is not installed: run scripts/services")
        self._process = None
        self._folder = Path(tempfile.mkdtemp(prefix="legionpy-temporal-"))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Starts it, on the same port and data as before, unless it is running."""
        if self._process:
            return
        command = [self._program, "server", "start-dev", "--headless", "--log-level=error"]
        command += ["--ip=127.0.0.1", f"--port={self._port}", "--db-filename=temporal.db"]
        command += ["--sqlite-pragma=journal_mode=wal", "--sqlite-pragma=synchronous=off"]
        # Low, so that a test can make a workflow continue as new.
        command += ["--dynamic-config-value=limit.historyCount.suggestContinueAsNew=100"]
        log = self._folder / "log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._folder,
                env=_environment(),
            )

        def is_ready():
            assert self._process.poll() is None, log.read_text()
            return self.address in log.read_text() or f"localhost:{self._port}" in log.read_text()

        until(is_ready, "Temporal to start")

    def stop(self):
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()


class Worker:
    """`legionpy worker`, with the legionpy.toml in a folder."""

    def __init__(self, folder, address, *options):
        descriptor, path = tempfile.mkstemp(".log", "worker-", folder)
        self._log = Path(path)
        with open(descriptor, "wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "legionpy", "worker", f"--address={address}", *options],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=_environment(),
            )
        self.pid = self.process.pid

    def log(self):
        return self._log.read_text()

    def ready(self):
        until(lambda: "Serving" in self.log() or self.process.poll() is not None, "a worker")
        assert self.process.poll() is None, self.log()
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def exit_code(self):
        return self.process.wait(PATIENCE)

    def drain(self):
        self.signal(signal.SIGTERM)
        assert self.exit_code() == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()


def script(*snippets):
    """A task that makes `ObedientModel` write these snippets, one for each step."""
    return f"<script>{json.dumps(snippets)}</script>"


class ObedientModel(ThreadingHTTPServer):
    """A Chat Completions server with no state, so that any worker can ask it for any step."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.setting = (  # for legionpy.toml
            'model = { name = "openai:obedient", api_key = "none", max_retries = 0, '
            f'base_url = "http://127.0.0.1:{self.server_port}/v1" }}'
        )
        self.prompts = []  # the last message of each request
        self.refuses = lambda snippet: False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # its worker was killed
            super().handle_error(request, client_address)

    def next_snippet(self, messages):
        self.prompts.append(messages[-1]["content"])
        steps = 0
        for message in reversed(messages):
            if message["role"] == "assistant":
                steps += 1
            elif found := re.findall(r"<script>(.*?)</script>", _text(message)):
                snippets = json.loads(found[-1])
                if steps >= len(snippets):  # a step failed: make the error the answer
                    return f"final_answer({_text(messages[-1])!r})"
                return snippets[steps]
        raise ValueError("no script in the messages")


def _text(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        snippet = self.server.next_snippet(request["messages"])
        message = {"role": "assistant", "content": f"```python\n{snippet}\n```"}
        status, reply = (
            200,
            {
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
            },
        )
        if self.server.refuses(snippet):
            status, reply = 503, {"error": {"message": f"Too busy for {snippet}"}}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
