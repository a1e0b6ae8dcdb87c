"""What code mode saves on a 1,000-row join, with no model: python benchmarks/code_mode_savings.py

A script plays a perfect model through the real Agent. With JSON calls it makes every call that it
can at once, and joins the rows in its head without an error or a token of reasoning.
"""

import json
import random

from legionpy import Agent, Limits
from legionpy.testing import ScriptedModel

QUESTION = "What is the sum of the totals of the orders by customers from Kenya?"
COUNTRIES = ["Brazil", "Canada", "France", "India", "Japan", "Kenya"]

rng = random.Random(1)
CUSTOMERS = [
    {"id": n, "name": f"Customer {n}", "country": rng.choice(COUNTRIES)} for n in range(1, 101)
]
ORDERS = [
    {"id": n, "customer_id": rng.randint(1, 100), "total": rng.randint(5, 500)}
    for n in range(1, 1001)
]


def orders() -> list[dict]:
    """Every order. Keys: id, customer_id, total."""
    return ORDERS


def customers() -> list[dict]:
    """Every customer. Keys: id, name, country."""
    return CUSTOMERS


def customer(id: int) -> dict:
    """One customer. Keys: id, name, country."""
    return CUSTOMERS[id - 1]


def join(orders: list[dict], customers: list[dict]) -> int:
    kenyans = {row["id"] for row in customers if row["country"] == "Kenya"}
    return sum(row["total"] for row in orders if row["customer_id"] in kenyans)


def seen(request) -> list:
    """The JSON model works from what it was sent, so a clipped result would fail the check."""
    return [json.loads(message.text) for message in request.messages if message.role == "tool"]


def look_up_customers(request):
    ids = sorted({row["customer_id"] for row in seen(request)[0]})
    return ScriptedModel.calls(*(("customer", {"id": id}) for id in ids))


CODE_FOR_TABLES = """```python
kenyans = {c["id"] for c in customers() if c["country"] == "Kenya"}
final_answer(sum(o["total"] for o in orders() if o["customer_id"] in kenyans))
```"""
CODE_FOR_LOOKUPS = """```python
rows = orders()
kenyans = {id for id in {o["customer_id"] for o in rows} if customer(id)["country"] == "Kenya"}
final_answer(sum(o["total"] for o in rows if o["customer_id"] in kenyans))
```"""
JSON_FOR_TABLES = [
    ScriptedModel.calls(("orders", {}), ("customers", {})),
    lambda request: str(join(*seen(request))),
]
JSON_FOR_LOOKUPS = [
    ScriptedModel.call("orders"),
    look_up_customers,
    lambda request: str(join(seen(request)[0], seen(request)[1:])),
]
CASES = [
    ("Both tables whole", [orders, customers], [CODE_FOR_TABLES], JSON_FOR_TABLES),
    ("Customers one by one", [orders, customer], [CODE_FOR_LOOKUPS], JSON_FOR_LOOKUPS),
]


def cost(tools: list, replies: list, mode: str) -> tuple[int, int]:
    """Requests, and tokens at four characters each."""
    roomy = {"limits": Limits(output_chars=10**6), "context_window": 10**6}
    with Agent(ScriptedModel(replies), tools=tools, mode=mode, **roomy) as agent:
        result = agent.run(QUESTION)
    if int(result.output) != join(ORDERS, CUSTOMERS):
        raise SystemExit(f'mode="{mode}" gave the wrong answer, {result.output}.')
    return len(result.steps), result.usage.total_tokens


def main() -> None:
    print("| Tools | Requests: code | JSON | Tokens: code | JSON | JSON ÷ code |")
    print("|---|---|---|---|---|---|")
    for label, tools, by_code, by_json in CASES:
        trips, tokens = cost(tools, by_code, "code")
        json_trips, json_tokens = cost(tools, by_json, "tools")
        cells = trips, json_trips, f"{tokens:,}", f"{json_tokens:,}", f"{json_tokens / tokens:.0f}"
        print("| " + " | ".join([label, *map(str, cells)]) + " |")


if __name__ == "__main__":
    main()
