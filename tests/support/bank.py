"""A tool with side effects that can be counted, and ways to interrupt a turn that uses it."""

import contextlib

from legionpy import StoreError, Tool, current_call
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.scripts import py


class Crash(BaseException):
    """Leaves a call with no outcome, as the death of its process would."""


class Account:
    def __init__(self, bank, number):
        self._bank, self._number = bank, number

    def close(self) -> str:
        return self._bank.pay(self._number)


class Bank(Tool):
    """Pays people."""

    read_only = ("balance", "account")

    def __init__(self, crash_after=(), during=None):
        self._crash_after = list(crash_after)
        self._during = during
        self.paid, self.keys, self.reads = [], [], 0

    def pay(self, amount: int, note: str = "") -> str:
        self.paid.append(amount)
        self.keys.append(current_call().idempotency_key)
        if self._during:
            self._during(amount)
        if amount in self._crash_after:
            self._crash_after.remove(amount)
            raise Crash
        return f"receipt {amount}"

    def balance(self) -> int:
        self.reads += 1
        return 100 - sum(self.paid)

    def account(self, number: int) -> Account:
        return Account(self, number)


def follows(*replies, usage=None):
    """A model that picks its reply by the conversation's length, so it serves any number of them.

    Text is a snippet.
    """

    def reply(request):
        chosen = replies[sum(message.role == "assistant" for message in request.messages)]
        return Reply(py(chosen), usage=usage) if isinstance(chosen, str) else chosen

    return ScriptedModel(reply)


def outcomes(step):
    return [call.outcome for call in step.tool_calls]


@contextlib.contextmanager
def crashing():
    try:
        yield
    except Crash:
        return
    raise AssertionError("It did not crash.")


class FailingStore:
    """A store that is lost at its nth write, which with `commits` is stored all the same."""

    def __init__(self, store, nth, commits):
        self._store, self._left, self._commits = store, nth, commits
        self.read, self.info, self.find = store.read, store.info, store.find
        self.delete, self.close = store.delete, store.close

    def acquire(self, id, **options):
        return _FailingWriter(self, self._store.acquire(id, **options))


class _FailingWriter:
    def __init__(self, store, writer):
        self._store, self._writer, self.close = store, writer, writer.close

    def append(self, entries, progress=None):
        store = self._store
        store._left -= 1
        if store._left > 0 or (store._left == 0 and store._commits):
            self._writer.append(entries, progress)
        if store._left <= 0:
            raise StoreError("The database is gone.")
