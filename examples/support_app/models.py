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


def create_tables() -> None:
    """With a few orders for customers 7 and 8, the first time."""
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        if session.get(Order, 1) is None:
            kettle, lamp = Product(name="Kettle"), Product(name="Lamp")
            rows = [
                (7, kettle, Status.DELIVERED),
                (7, lamp, Status.SHIPPED),
                (8, lamp, Status.SHIPPED),
            ]
            session.add_all(
                Order(customer_id=who, product=what, status=status, total=25, payment_token="dummy")
                for who, what, status in rows
            )
