"""The signed-in customer's orders."""

from models import Order, Session, Status
from sqlalchemy import select


def mine(customer_id: int, status: Status | None = None) -> list[Order]:
    """Your orders, each with its product."""
    query = select(Order).where(Order.customer_id == customer_id)
    with Session() as session:
        return list(session.scalars(query.where(Order.status == status) if status else query))


def refund(customer_id: int, order_id: int, reason: str) -> Order:
    """Refund one of your orders. A member of staff has to approve it."""
    with Session.begin() as session:
        order = session.get(Order, order_id)
        if order is None or order.customer_id != customer_id:
            raise ValueError(f"You have no order {order_id}.")
        if order.status is Status.REFUNDED:
            raise ValueError(f"Order {order_id} has been refunded already.")
        order.status, order.refund_reason = Status.REFUNDED, reason
        return order
