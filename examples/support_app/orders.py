"""The signed-in customer's orders."""

import shop

from legionpy import current_call


def mine() -> list[dict]:
    """Your orders. Keys: id, product_id, quantity, total, date, status."""
    return shop.orders(customer_id=current_call().context("customer_id", int))


def refund(order_id: int, reason: str) -> dict:
    """Refund one of your orders. A member of staff has to approve it."""
    if order_id not in {order["id"] for order in mine()}:
        raise ValueError(f"You have no order {order_id}.")
    return shop.refund(order_id, reason)
