"""Runs that make 50 side effects, and a process that forks hosts to be killed in the middle.

As a program it reads one point per line, forks a host for it, and prints the host's exit code.
"""

import importlib
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
import traceback
from datetime import datetime

from legionpy import Agent, current_call, tool
from legionpy._engine.workspace import Workspace
from legionpy.testing import ScriptedModel
from legionpy_tools import Subagents
from support.scripts import py

EFFECTS = 50
KINDS = ("plain", "keyed", "varied")
_MARKS = len(KINDS) * (EFFECTS + 7)  # each effect, each request to a model, and the start
_CHECKPOINTS = len(KINDS) * 8

_PAY = """
def pay(n):
    try:
        return bill(n)
    except Exception as error:
        print(error)
"""
_BILL = "def bill(n): return charge(n)\n"
# No two attempts are alike: each has a new key, a later time and other words.
_VARIED_BILL = """
import datetime, uuid
def bill(n):
    return charge(n, str(uuid.uuid4()), datetime.datetime.now(), "{words}")
"""
# Large enough to be stored apart, and made before the step's calls, so that it is saved at a mark.
_BALLAST = "ballast = bytes([{stage}]) * 400_000 + bytes(len(set()))\n"
_PARENT = [
    "paid = [{pay}(n) for n in range(20)]",
    "more = parallel(lambda n: {pay}(n), range(20, 40))\n"
    "for each in more:\n    if isinstance(each, Exception):\n        raise each\n"
    "paid += more",
    "paid += Subagents.run('clerk', 'Charge the rest.')",
    "assert earlier == {{2}}\nfinal_answer(paid)",
]
_CLERK = ["paid = [{pay}(n) for n in range(40, 50)]", "final_answer(paid)"]


def mark():
    """Called at each effect and request. A victim replaces it."""


def _stubborn(stages, kind):
    """A model that answers an error by making all the calls of that step again."""

    def reply(request):
        mark()
        told = [message.text for message in request.messages if message.role == "user"]
        done = sum("Stage complete" in text for text in told)
        is_retry = len(told) > 1 and "Stage complete" not in told[-1]
        code = stages[done].format(pay="pay" if is_retry else "bill")
        words = "Charging it, " + "once more " * len(told)
        bill = _VARIED_BILL.format(words=words) if kind == "varied" else _BILL
        bill += "earlier = set(ballast[::1000])\n" * (done > 0 and not is_retry)
        bill += _BALLAST.format(stage=done)
        return py(f"{bill}{_PAY if is_retry else ''}{code}\nprint('Stage', 'complete')")

    return ScriptedModel(reply)


def ledger(path):
    """The (key, n) of each effect."""
    try:
        with open(path) as file:
            return [(key, int(n)) for key, n in map(str.split, file)]
    except FileNotFoundError:
        return []


def charge(n: int, mine: str = "", sent: datetime | None = None, words: str = "") -> int:
    mark()
    call = current_call()
    path, key = call.context("ledger"), call.idempotency_key
    # As a payment service does, it ignores a request whose key it has seen.
    if not (call.context("keyed") and (key, n) in ledger(path)):
        with open(path, "a") as file:
            file.write(f"{key} {n}\n")
    return n * n


_TOOLS = {"plain": tool(charge), "keyed": tool(charge, idempotent=True), "varied": tool(charge)}


def agent_for(kind, store):
    clerk = Agent(_stubborn(_CLERK, kind), "clerk", [_TOOLS[kind]], idle_seconds=0)
    tools = [_TOOLS[kind], Subagents([clerk])]
    return Agent(_stubborn(_PARENT, kind), kind, tools, store=store, approver=lambda _: False)


def send(agent, folder, point):
    """The same for the first attempt and for recovery."""
    id = f"{agent.name}-{point}"
    context = {"ledger": os.path.join(folder, id), "keyed": agent.name == "keyed"}
    with agent.conversation(id, identity="user") as chat:
        return chat.send("Charge everyone.", key="order", context=context)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _arm(point):
    """Death comes a random number of Python calls, or a random time, after a random mark.

    At every fourth point the marks are the starts of checkpoints, which it takes about that many
    calls to receive and store.
    """
    chance = random.Random(point)
    at_a_checkpoint = point % 4 == 3
    marks = itertools.count(-chance.randrange(_CHECKPOINTS if at_a_checkpoint else _MARKS - 4))
    events = itertools.count(-int(chance.expovariate(1 / 300)))
    by_time, delay = chance.random() < 0.3, chance.uniform(0, 0.01)

    def count(*_):
        if next(events) >= 0:
            _die()

    def armed():
        number = next(marks)
        if number == 0 and by_time:  # these can land inside a commit
            threading.Thread(target=lambda: (time.sleep(delay), _die())).start()
        elif number >= 0 and not by_time:
            sys.setprofile(count)

    receive = Workspace.receive_checkpoint

    def receive_checkpoint(space, **options):
        armed()
        return receive(space, **options)

    global mark
    if at_a_checkpoint:
        Workspace.receive_checkpoint = receive_checkpoint
    else:
        mark = armed


def _victim(url, folder, point):
    from legionpy.stores import open_store

    def run(agent):
        try:
            mark()
            send(agent, folder, point)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    store = open_store(url)
    threads = [threading.Thread(target=run, args=(agent_for(kind, store),)) for kind in KINDS]
    _arm(point)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    _die()


if __name__ == "__main__":
    for lazy in ("_agent.subagents", "_store.sql_store", "_store.sqlite"):
        importlib.import_module(f"legionpy.{lazy}")
    for kind in KINDS:
        agent_for(kind, None).system_prompt()
    for line in sys.stdin:
        arguments = json.loads(line)
        if arguments[0].startswith("postgres"):
            importlib.import_module("legionpy._store.postgres")
        if (pid := os.fork()) == 0:
            try:
                _victim(*arguments)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
