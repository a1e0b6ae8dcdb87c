import os
import pty
import select
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from support.provider import Provider

BANK = '''
"""A small bank."""

import os
import sys
import time
import time
from pathlib import Path

print("importing the bank")


def balance(note: str = "") -> int:
    """How much there is."""
    print("printed", note)
    print("logged", note, file=sys.stderr)
    os.write(1, b"from C\\n")
    return 40


def pay(amount: int, to: str) -> str:
    """Send money."""
    with open("paid.txt", "a") as ledger:
        print(amount, file=ledger)
    return "paid"


def audit() -> str:
    """Takes until it is released."""
    print("auditing")
    while not Path("release").exists():
        time.sleep(0.02)
    return "audited"
'''


class Terminal:
    """A person at a real pseudo-terminal."""

    def __init__(self, command, folder, environment):
        self._master, slave = pty.openpty()
        # Makes the terminal the command's own, so that it turns Ctrl-C into a signal.
        attach = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
        self.process = subprocess.Popen(
            [sys.executable, "-c", attach, *command], cwd=folder, env=environment, stdin=slave
        )
        os.close(slave)
        self.screen, self._position = b"", 0

    def expect(self, text):
        while (found := self.screen.find(text.encode(), self._position)) < 0:
            assert self._read(), f"{text!r} never appeared in:\n{self.screen.decode()}"
        self._position = found + len(text.encode())

    def type(self, text):
        if text == "\x03":
            self._let_it_wait()
        os.write(self._master, text.encode())

    def _let_it_wait(self):
        """Python's readline misses a signal that comes between its prompt and its wait for keys."""
        process, asleep = psutil.Process(self.process.pid), 0
        for _ in range(100):
            asleep = asleep + 1 if process.status() == psutil.STATUS_SLEEPING else 0
            if asleep == 5:
                return
            time.sleep(0.02)

    def finish(self):
        while self._read():
            pass
        return self.process.wait(60)

    def _read(self):
        try:
            ready = select.select([self._master], [], [], 60)[0]
            data = os.read(self._master, 65536) if ready else b""
        except OSError:  # the other end has closed
            data = b""
        self.screen += data
        return data

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


class Cli:
    def __init__(self, folder, provider, stack):
        self.folder, self.provider, self._stack = folder, provider, stack
        unwanted = ("_API_KEY", "_BASE_URL", "_TOKEN", "_COLOR", "LEGIONPY_DEBUG")
        self.env = {
            name: value for name, value in os.environ.items() if not name.endswith(unwanted)
        }
        self.env |= provider.env | {"TERM": "xterm", "COLUMNS": "100", "HF_HUB_OFFLINE": "1"}
        self.write("bank.py", BANK)

    def __call__(self, *words, stdin=""):
        ran = subprocess.run(
            [sys.executable, "-m", "legionpy", *words],
            cwd=self.folder,
            env=self.env,
            input=stdin.encode(),
            capture_output=True,
            timeout=120,
        )
        ran.stdout, ran.stderr = ran.stdout.decode(), ran.stderr.decode()
        assert 'File "/' not in ran.stderr or "--debug" in words, ran.stderr  # no host traceback
        return ran

    def terminal(self, *words):
        terminal = Terminal([sys.executable, "-m", "legionpy", *words], self.folder, self.env)
        self._stack.callback(terminal.close)
        return terminal

    def script(self, *snippets):
        self.provider.replies += [f"```python\n{snippet}\n```" for snippet in snippets]

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    @property
    def paid(self):
        ledger = self.folder / "paid.txt"
        return ledger.read_text().split() if ledger.exists() else []


@pytest.fixture
def cli(tmp_path):
    with Provider() as provider, ExitStack() as stack:
        yield Cli(tmp_path, provider, stack)
