"""The agents of tests/cases/format-1.db, and how that store was made.

Stores like it are in use, so if it stops working the fault is in the code, not in the file.
"""

import contextlib
import sqlite3

from legionpy import Agent, Image, Limits, ModelError, Usage, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import Human, Subagents
from support.bank import Bank, crashing, follows

_FIRST = """
import datetime, decimal, random, time
state = {"luck": random.random(), "time": time.time(), "balance": Bank.balance()}
state["given"] = [price * 2, day + datetime.timedelta(1), {3, 4}, b"\\x00"]
final_answer(state)"""
_SECOND = """
receipts = [Bank.pay(1), Bank.pay(50), Subagents.run("clerk", "Ask and pay.")]
final_answer([state, receipts])"""
_CALLS = ScriptedModel.calls(("Bank_pay", {"amount": 2}), ("Bank_pay", {"amount": 3}))


@contextlib.contextmanager
def agents(bank, store, json_model=None):
    large = {"pay": lambda arguments: arguments["amount"] >= 50}
    guarded = tool(bank, needs_approval=large, threads=False, description="A bank.")
    options = {"system_prompt": "Help.", "limits": Limits(memory_mb=64)}
    asks = follows("final_answer(Bank.pay(int(Human.ask('How much?'))))", usage=Usage(5, 1))
    model = follows(_FIRST, "Bank.pay(1)\nbytearray(2**30)", _SECOND, usage=Usage(7, 3))
    json_model = json_model or follows(_CALLS, Reply("Checked."))
    with (
        Agent(asks, "clerk", [guarded, Human], **options) as clerk,
        Agent(model, "code", [guarded, Subagents([clerk])], store=store, **options) as by_code,
        Agent(json_model, "json", [guarded], mode="tools", store=store, **options) as by_json,
    ):
        yield by_code, by_json


def make(path):
    import datetime
    import decimal

    model = ScriptedModel([ModelError("Down."), _CALLS])
    with agents(Bank(crash_after=[3]), path, model) as (by_code, by_json):
        chat = by_code.conversation("paused", identity="user-7")
        inputs = {"price": decimal.Decimal("1.25"), "day": datetime.date(2026, 1, 31)}
        chat.send("Look.", key="first", inputs=inputs, images=[Image(b"\x89PNG\r\n\x1a\n")])
        chat.approve(chat.send("Pay.").pending[0].id)
        with contextlib.suppress(ModelError):
            by_json.conversation("crashed").send("Pay.")
        with crashing():
            by_json.conversation("crashed").resume()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
