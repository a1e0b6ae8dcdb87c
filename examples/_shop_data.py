"""The shop's rows, generated from a seed. Kept apart so that a model reads only shop.py."""

import random
from datetime import date, timedelta
from functools import cache

FIRST_NAMES = "Ada Bruno Chen Dara Elif Femi Greta Hugo Ines Jonas Kira Luis Mina Noor Omar"
LAST_NAMES = "Abara Berg Costa Dubois Eriksen Fischer Gupta Haddad Ito Jansen"
COUNTRIES = ["Brazil", "Canada", "France", "Germany", "India", "Japan", "Kenya", "Spain"]
CATALOGUE = {
    "kitchen": "Kettle Toaster Blender Skillet Teapot Grater",
    "garden": "Spade Hose Rake Planter Trowel Sprinkler",
    "office": "Stapler Notebook Lamp Chair Desk Binder",
    "sports": "Helmet Racket Skates Tent Paddle Backpack",
}
STATUS_WEIGHTS = {"delivered": 78, "shipped": 12, "cancelled": 7, "refunded": 3}


@cache
def _tables() -> dict[str, list[dict]]:
    rng = random.Random(2026)
    names = [f"{first} {last}" for first in FIRST_NAMES.split() for last in LAST_NAMES.split()]
    rng.shuffle(names)
    customers = [
        {"id": number, "name": name, "country": rng.choice(COUNTRIES)}
        for number, name in enumerate(names, 1)
    ]
    goods = [(name, category) for category, line in CATALOGUE.items() for name in line.split()]
    products = [
        {"id": number, "name": name, "category": category, "price": rng.randint(400, 18000) / 100}
        for number, (name, category) in enumerate(goods, 1)
    ]
    orders = [_order(rng, number, customers, products) for number in range(1, 3001)]
    return {"customers": customers, "products": products, "orders": orders}


def _order(rng: random.Random, number: int, customers: list[dict], products: list[dict]) -> dict:
    product, quantity = rng.choice(products), rng.randint(1, 5)
    return {
        "id": number,
        "customer_id": rng.choice(customers)["id"],
        "product_id": product["id"],
        "quantity": quantity,
        "total": round(product["price"] * quantity, 2),
        "date": (date(2026, 1, 1) + timedelta(days=number // 10)).isoformat(),
        "status": rng.choices(list(STATUS_WEIGHTS), list(STATUS_WEIGHTS.values()))[0],
    }


def rows(table: str, **filters: object) -> list[dict]:
    """Copies of the rows that match every filter that isn't None."""
    if filters.get("status") not in (None, *STATUS_WEIGHTS):
        raise ValueError(f"Unknown status {filters['status']!r}. Use one of {[*STATUS_WEIGHTS]}.")
    wanted = {key: value for key, value in filters.items() if value is not None}
    return [dict(row) for row in _tables()[table] if wanted.items() <= row.items()]


def refund(order_id: int, reason: str) -> dict:
    order = next((row for row in _tables()["orders"] if row["id"] == order_id), None)
    if order is None:
        raise ValueError(f"There is no order {order_id}.")
    if order["status"] in ("cancelled", "refunded"):
        raise ValueError(f"Order {order_id} is already {order['status']}.")
    order["status"] = "refunded"
    return {**order, "reason": reason}
