"""Generated sessions, and a host that takes each of them to its next break and is then killed.

Before a break a session tells the tool `note` what each variable holds, and after it again.
"""

import json
import os
import random
import signal
import sys
import threading
from typing import NamedTuple

from legionpy import Agent, Limits, current_call, tool
from support.bank import follows

BREAKS = 3
_IMPORTS = """import datetime, io, os, random, sqlite3, time, uuid, zipfile
import numpy as np, pandas as pd
class Item:
    def __init__(self, n): self.n = n"""
_OWN = "hash(os.getcwd()) % 10**9"  # differs in each worker


class Kind(NamedTuple):
    make: str
    change: str
    look: str = "repr(V)"
    look_again: str = ""  # where looking moves it on
    may_be_lost: bool = False

    @property
    def needs_replay(self):
        return "sqlite3" in self.make or "next(V)" in self.look


KINDS = [
    Kind("V = datetime.datetime.now()", "V += datetime.timedelta(random.random())"),
    Kind("V = [time.localtime()[:6], uuid.uuid4()]", "V.append(time.time())"),
    Kind("V = list({(n, None) for n in range(9)})", "V += {(1, None), (None, 2)}"),
    Kind("V = {str(random.random()) for _ in range(40)}", "V.pop(); V.add(str(time.time()))"),
    Kind("V = {Item(n) for n in range(9)}", f"V.add(Item({_OWN}))", "sorted(i.n for i in V)"),
    Kind("V = {'a': (W := [])}", f"W.append({_OWN})", "repr([V, V['a'] is W])"),
    Kind("V = pd.Timestamp.now() - pd.Timedelta(days=30)", "V = max(V, pd.Timestamp('now'))"),
    Kind(
        "V = pd.DataFrame({'a': np.random.rand(30_000), 't': np.datetime64('now')})",
        f"V.loc[15_000, 'a'] = {_OWN}",
        "int(pd.util.hash_pandas_object(V).sum())",
    ),
    Kind(
        "V = io.BytesIO()\nwith zipfile.ZipFile(V, 'w') as W: W.writestr('a', 'a')",
        "with zipfile.ZipFile(V, 'a') as W: W.writestr(str(uuid.uuid4()), 'b')",
        "V.getvalue().hex()",
    ),
    Kind(
        f"V = os.path.abspath('V.txt')\nwith open(V, 'w') as f: f.write(str({_OWN}))",
        f"with open(V, 'a') as f: f.write(str({_OWN}))",
        "open(V).read()",
    ),
    Kind(
        "V = sqlite3.connect(':memory:'); V.execute('create table t(a)')",
        "V.execute('insert into t values (?)', [time.time()])",
        "V.execute('select * from t').fetchall()",
    ),
    Kind("V = (n for n in range(int(time.time()), 2**40))", "next(V)", "next(V) + 1", "next(V)"),
    Kind(f"V = (n for n in range({_OWN}, 2**40))", "next(V)", "next(V) + 1", "next(V)", True),
]


def session(seed):
    """Its snippets, and the kind of each variable."""
    choose, snippets, kinds = random.Random(seed), [_IMPORTS], {}

    def about(name, code):
        return code.replace("V", name).replace("W", f"{name}_too")

    for number in range(BREAKS):
        lines, alive = [], [name for name, kind in kinds.items() if not kind.may_be_lost]
        for _ in range(choose.randint(3, 6)):
            if alive and choose.random() < 0.4:
                name = choose.choice(alive)
                lines.append(about(name, kinds[name].change))
            else:
                kinds[name := f"v{len(kinds)}"] = choose.choice(KINDS)
                lines.append(about(name, kinds[name].make))
                alive.append(name)
            if choose.random() < 0.4:
                snippets.append("\n".join(lines))
                lines = []
        lines += [about(n, f"note({number}, 'before', 'V', {kinds[n].look})") for n in alive]
        stop = choose.choice(["wait", "crash", "rollback"])
        if stop == "rollback":
            snippets.append("\n".join(lines))
            lines = [*(about(name, kinds[name].change) for name in alive), "bytearray(2**40)"]
            snippets += ["\n".join(lines), f"wait({number})"]
        else:
            snippets.append("\n".join([*lines, f"{stop}({number})"]))
        for name in alive:
            look = kinds[name].look_again or kinds[name].look
            snippets.append(about(name, f"note({number}, 'after', 'V', {look})"))
    return [*snippets, "final_answer('Done.')"], kinds


def _host(store, notes, number, seeds):
    stopped = threading.Semaphore(0)

    def note(number: int, when: str, name: str, value: object) -> None:
        with open(notes, "a") as file:
            file.write(
                json.dumps([current_call().conversation_id, number, when, name, value]) + "\n"
            )

    def wait(number: int) -> None: ...

    def crash(at: int) -> None:
        if at == number:
            stopped.release()
            threading.Event().wait()

    def advance(seed):
        tools = [tool(note, read_only=True), tool(crash, read_only=True)]
        tools.append(tool(wait, needs_approval=True))
        model, limits = follows(*session(seed)[0]), Limits(seconds=60)
        options = {"store": store, "limits": limits, "max_steps": 200, "max_failures": 50}
        agent = Agent(model, tools=tools, allow=["pandas", "numpy"], **options)
        chat = agent.conversation(str(seed))
        try:
            if not number:
                chat.send("Go.")
            elif pending := chat.pending:
                chat.approve(pending[0].id)
            else:
                chat.resume()
        finally:
            stopped.release()

    for seed in seeds:
        threading.Thread(target=advance, args=(seed,), daemon=True).start()
        stopped.acquire()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _host(*json.loads(sys.argv[1]))
