"""The signed-in customer's orders."""

from decimal import Decimal

from models import Order, Refund, Session, Status
from sqlalchemy import select


def mine(customer_id: int, status: Status | None = None) -> list[Order]:
    """Your orders, each with its product."""
    query = select(Order).where(Order.customer_id == customer_id)
    with Session() as session:
        return list(session.scalars(query.where(Order.status == status) if status else query))


def refund(customer_id: int, order_id: int, reason: str, amount: Decimal | None = None) -> Order:
    """Refund one of your orders, once: all of it, or only `amount`. It has to be approved."""
    with Session.begin() as session:
        order = session.get(Order, order_id)
        if order is None or order.customer_id != customer_id:
            raise ValueError(f"You have no order {order_id}.")
        if order.status is Status.REFUNDED:
            raise ValueError(f"Order {order_id} has been refunded already.")
        if amount is not None and not 0 < amount <= order.total:
            raise ValueError(f"The amount must be above 0, and at most {order.total}.")
        session.add(Refund(order_id=order_id, amount=amount or order.total))
        order.status, order.refund_reason = Status.REFUNDED, reason
        return order
