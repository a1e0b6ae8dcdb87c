"""The shop's tables. The agent is shown these classes, and can call none of their methods."""

import enum
import os
from decimal import Decimal

from sqlalchemy import ForeignKey, Numeric, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

engine = create_engine(os.environ.get("SUPPORT_DATABASE", "sqlite:///shop.db"))
Session = sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Status(enum.Enum):
    SHIPPED = "shipped"
    DELIVERED = "delivered"
    REFUNDED = "refunded"


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    role: Mapped[str]  # "personal" or "business"


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int]
    product_id: Mapped[int] = mapped_column(ForeignKey("products.id"))
    product: Mapped[Product] = relationship(lazy="joined")
    total: Mapped[Decimal] = mapped_column(Numeric(10, 2))
    status: Mapped[Status]
    refund_reason: Mapped[str | None]
    payment_token: Mapped[str]  # named like a credential, so the agent never sees it


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    amount: Mapped[Decimal] = mapped_column(Numeric(10, 2))


def role_of(customer_id: int) -> str:
    with Session() as session:
        customer = session.get(Customer, customer_id)
        return customer.role if customer else "personal"


def create_tables() -> None:
    """With a few orders for customers 7, 8 and 9, the first time. The last is a business."""
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        if session.get(Order, 1) is None:
            kettle, lamp, desk = Product(name="Kettle"), Product(name="Lamp"), Product(name="Desk")
            rows = [
                (7, kettle, Status.DELIVERED, 25),
                (7, lamp, Status.SHIPPED, 25),
                (8, lamp, Status.SHIPPED, 25),
                (8, desk, Status.DELIVERED, 300),
                (9, desk, Status.DELIVERED, 300),
            ]
            session.add(Customer(id=9, role="business"))
            session.add_all(
                Order(customer_id=who, product=what, status=now, total=total, payment_token="dummy")
                for who, what, now, total in rows
            )
