"""A small online shop: its customers, products and orders."""

import _shop_data


def customers() -> list[dict]:
    """Every customer. Keys: id, name, country."""
    return _shop_data.rows("customers")


def products() -> list[dict]:
    """Every product. Keys: id, name, category, price."""
    return _shop_data.rows("products")


def orders(customer_id: int | None = None, status: str | None = None) -> list[dict]:
    """Every order, or only those of one customer or with one status.

    Keys: id, customer_id, product_id, quantity, total, date (YYYY-MM-DD) and
    status ("delivered", "shipped", "cancelled" or "refunded").
    """
    return _shop_data.rows("orders", customer_id=customer_id, status=status)


def refund(order_id: int, reason: str) -> dict:
    """Pay an order back and return it. Raises ValueError if it can't be refunded."""
    return _shop_data.refund(order_id, reason)
