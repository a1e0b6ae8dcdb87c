"""The agents of tests/cases/release-0.1.0.db, and how release 0.1.0 made that store.

Stores like it are in use, so if it stops working the fault is in the code, not in the file. Never
make it again with later code.

Each conversation has an agent of its own name. The last reply of each script is still to come, and
shows what has become of the variables. Those before it ran under the rules of 0.1.0, some of which
were not Python's, and what they computed then has to stay as it was.
"""

import contextlib
import sqlite3

from legionpy import Agent, ModelError, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import Human, Subagents
from support import release_shop
from support.bank import crashing, follows

SCRIPTS = {
    "loop": [
        "import random, time, uuid\n"
        "drawn = [random.random(), time.time(), str(uuid.uuid4())]\n"
        "def double(n):\n"
        "    return 2 * n\n"
        "numbers = (n for n in range(1, 9))\n"
        "first = next(numbers)\n"
        "final_answer(drawn)",
        "receipts = []\n"
        "for amount in (10, 20, 30, 40):\n"
        "    shop.pay(amount + 1)\n"
        "    try:\n"
        "        receipts.append(shop.refund(amount))\n"
        "    except PermissionError:\n"
        "        receipts.append('denied')",
        "final_answer([drawn, first, double(next(numbers)), receipts])",
    ],
    "subagent": [
        "before = shop.pay(1)",
        "report = Subagents.run('clerk', 'Refund.')\nafter = shop.pay(3)",
        "final_answer([before, report, after])",
    ],
    "records": [
        "order, ana, depot = shop.order(1), shop.customer('ana'), shop.depot()\n"
        "colour, speed, rank = order.colour, ana.speed, shop.Rank.HIGH\n"
        "print(order, ana, depot, colour, speed, rank)\n"
        "print(repr(colour), repr(speed), repr(rank), f'{colour} {speed} {rank}')\n"
        "box = shop.box()\n"
        "print(box, box.size)\n"
        "equal = [colour == 'red', speed == 'fast', rank == 2, box.size == 'small']\n"
        "by_colour = {colour: 1, shop.Colour.BLUE: 2}\n"
        "[order, ana, depot]",
        "order.status = 'packed'\n"
        "order.lines.append('jam')\n"
        "ana.email = 'ana@example.org'\n"
        "label = order.label()\n"
        "other = shop.order(2)\n"
        "said = other.cancel()\n"
        "lines = ['rice']\n"
        "count = shop.restock(lines)\n"
        "seen = [other.status, list(lines)]\n"
        "print(other, lines, order['status'], ana.model_dump())",
        "import pydantic\n"
        "class Note(pydantic.BaseModel):\n"
        "    text: str\n"
        "note = Note(text='fragile')\n"
        "note",
        "one = shop.ship(order, ana, depot, colour, speed, rank)\n"
        "two = shop.ship(\n"
        "    shop.Order(3, shop.Colour.BLUE, ['oil']), shop.Customer(name='bo'),\n"
        "    shop.Point(5, 6), shop.Colour.BLUE, shop.Speed.SLOW, shop.Rank.LOW,\n"
        ")",
        "final_answer({\n"
        "    'shipped': [one, two],\n"
        "    'order': [order.id, order.status, order.lines, label, order.label()],\n"
        "    'customer': [ana.name, ana.email, note.text],\n"
        "    'depot': [depot.x, depot[1]],\n"
        "    'box': box.weight,\n"
        "    'enums': [colour.name, speed.value, rank + 1, colour == shop.Colour.RED,\n"
        "              by_colour[shop.Colour.RED], by_colour[shop.Colour.BLUE]],\n"
        "    'then': [equal, said, count, seen],\n"
        "})",
    ],
    "handles": [
        "cart = shop.cart()\nsize = cart.add('jam')\nwith cart:\n    cart.add('oil')",
        "reached = 'before'\n"
        "with cart:\n"
        "    reached = 'inside'\n"
        "    raise ValueError('No stock.')\n"
        "reached = 'after'",
        "cart.items.append(1)\nitems = list(cart.items)\nprint(items)",
        "receipt = shop.refund(size)",
        "try:\n"
        "    old = cart.add('rye')\n"
        "except LookupError:\n"
        "    old = 'dead'\n"
        "final_answer([size, reached, items, receipt, old, shop.cart().add('egg')])",
    ],
    "headers": [
        "headers = shop.headers()\n"
        "found = [headers.get('Content-Type'), headers.get('content-type'), 'etag' in headers]\n"
        "print(headers, found)",
        "receipt = shop.refund(int(shop.headers()['ETag']))",
        "final_answer([found, headers['Content-Type'], sorted(headers), receipt])",
    ],
    "pandas": [
        "import pandas as pd\n"
        "sales = shop.sales()\n"
        "sales['double'] = sales['amount'] * 2\n"
        "totals = sales.groupby('region')['amount'].sum()\n"
        "print(sales)\n"
        "totals",
        "rows = shop.publish(totals.reset_index())",
        "final_answer([rows, totals.to_dict(), sales['double'].tolist(), len(pd.Series([1]))])",
    ],
    "asyncio": [
        "import asyncio\n"
        "async def tell(name):\n"
        "    await asyncio.sleep(0.01)\n"
        "    return await shop.notify(name)\n"
        "told = await asyncio.gather(tell('ana'), tell('bo'))",
        "async def settle(amount):\n"
        "    receipt = shop.refund(amount)\n"
        "    return [receipt, await tell('di')]\n"
        "async def main():\n"
        "    return await asyncio.gather(shop.notify('cy'), settle(5))\n"
        "settled = asyncio.run(main())",
        "final_answer([told, settled, await tell('ed')])",
    ],
    "refused": [
        "kept = shop.pay(1)",
        "mark = 'before'\nimport os\nmark = 'after'\nshop.pay(98)",
        "marks = [kept]",
        "marks.append('before')\nopen('notes.txt', 'w')\nmarks.append('after')\nshop.pay(99)",
        "try:\n    import os.path\n    caught = False\nexcept ImportError:\n    caught = True",
        "receipt = shop.refund(2)",
        "final_answer([kept, mark, marks, caught, receipt])",
    ],
    "crash": [
        "kept = shop.pay(1)",
        "receipts = []\nfor amount in (2, 13, 4):\n    receipts.append(shop.pay(amount))",
        "final_answer([kept, receipts, await shop.notify('ana')])",
    ],
    "failed": ["kept = shop.pay(1)", "final_answer([kept, shop.pay(2)])"],
    "json": [
        ScriptedModel.calls(("shop_order", {"id": 1}), ("shop_pay", {"amount": 1})),
        ScriptedModel.calls(
            ("shop_pay", {"amount": 2}),
            (
                "shop_ship",
                {
                    "order": {"id": 1, "colour": "red", "lines": ["tea"]},
                    "to": {"name": "bo"},
                    "at": [5, 6],
                    "colour": "blue",
                    "speed": "fast",
                    "rank": 1,
                },
            ),
            ("shop_refund", {"amount": 3}),
        ),
        Reply("Shipped."),
    ],
    "json-crash": [
        ScriptedModel.calls(*[("shop_pay", {"amount": amount}) for amount in (2, 13, 4)]),
        Reply("Checked."),
    ],
}
_CLERK = [
    "fee = shop.pay(2)",
    "receipt = shop.refund(20)\namount = int(Human.ask('How much more?'))",
    "final_answer([fee, receipt, shop.pay(amount)])",
]
_LIBRARIES = {"pandas": ["pandas"], "records": ["pydantic"]}


@contextlib.contextmanager
def opened(name, store, model=None):
    """Gives one conversation, and the list of the effects that happen from now on."""
    release_shop._effects.clear()
    listed = dict.fromkeys(["Cart", "Order"], False)
    shop = tool(
        release_shop,
        name="shop",
        description="A shop.",
        needs_approval=dict.fromkeys(["refund", "ship", "publish"], True) | listed,
        read_only=["order", "customer", "box", "depot", "cart", "headers", "sales"],
    )
    with contextlib.ExitStack() as stack:
        tools = [shop]
        if name == "subagent":
            clerk = Agent(follows(*_CLERK), "clerk", [shop, Human], system_prompt="Help.")
            tools.append(Subagents([stack.enter_context(clerk)]))
        agent = Agent(
            model or follows(*SCRIPTS[name]),
            name,
            tools,
            mode="tools" if name.startswith("json") else "code",
            allow=_LIBRARIES.get(name, ()),
            system_prompt="Help.",
            store=store,
        )
        yield stack.enter_context(agent).conversation(name), release_shop._effects


def make(path):
    with opened("loop", path) as (chat, _):
        chat.send("Draw.")
        second = chat.approve(chat.send("Refund.").pending[0].id).pending[0]
        chat.deny(second.id, "Too late.")
    for name in ("subagent", "records", "handles", "headers", "pandas", "asyncio", "refused"):
        with opened(name, path) as (chat, _):
            assert chat.send("Go.").status == "paused"
    with opened("json", path) as (chat, _):
        assert chat.send("Go.").status == "paused"
    for name in ("crash", "json-crash"):
        release_shop._crash_after.append(13)
        with opened(name, path) as (chat, _), crashing():
            chat.send("Go.")
    model = ScriptedModel([f"```python\n{SCRIPTS['failed'][0]}\n```", ModelError("Down.")])
    with opened("failed", path, model) as (chat, _), contextlib.suppress(ModelError):
        chat.send("Go.")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
