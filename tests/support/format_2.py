"""The agent of tests/cases/format-2.db, and how that store was made.

Once it is released, stores like it are in use, and the file must never be made again.
"""

import contextlib
import sqlite3

from legionpy import Agent, File, Usage, tool
from support.bank import Bank, follows

TEXT = "abc" * 25_000  # large enough to be stored apart from its entry

_FIRST = """
import dataclasses, datetime, random
@dataclasses.dataclass
class Note:
    text: str
notes = [Note(open("given.txt").read())]
same, seen, when = notes, {"a", "b"}, datetime.datetime.now()
squares = (n * n for n in range(9))
next(squares)
wide = text[:20_000]
final_answer([when, list(seen)])"""
_SECOND = """
luck = {random.random()}
with open("made.txt", "w") as file:
    file.write("made")
receipts = [Bank.pay(1)]
receipts.append(Bank.pay(2))
state = [when, list(seen)]
final_answer([state, same is notes, notes[0].text, next(squares), len(text + wide), receipts])"""


def agent(bank, store):
    guarded = tool(bank, needs_approval="pay", description="A bank.")
    model = follows(_FIRST, _SECOND, usage=Usage(7, 3))
    return Agent(model, "code", [guarded], store=store, system_prompt="Help.")


def make(path):
    with agent(Bank(), path) as maker:
        chat = maker.conversation("paused", identity="user-7")
        given = {"inputs": {"text": TEXT}, "files": [File("given.txt", b"given")]}
        chat.send("Look.", key="first", **given)
        chat.approve(chat.send("Pay.").pending[0].id, arguments={"amount": 5}, by="ana")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
