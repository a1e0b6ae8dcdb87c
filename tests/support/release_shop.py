"""The tool of tests/cases/release-0.1.0.db, as it was when that store was made."""

import dataclasses
import enum
import typing

import pandas
import pydantic
from requests.structures import CaseInsensitiveDict

from support.bank import Crash

_effects = []
_crash_after = []


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Speed(str, enum.Enum):  # noqa: UP042
    SLOW = "slow"
    FAST = "fast"


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 2


# Types from another module, which the tool returns and doesn't offer.
_Size = enum.Enum("Size", {"SMALL": "small"}, module="support")
_Box = dataclasses.make_dataclass("Box", ["size", "weight"])
_Box.__module__ = "support"


class Point(typing.NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Order:
    id: int
    colour: Colour
    lines: list[str]
    status: str = "open"

    def label(self) -> str:
        return f"order {self.id}"

    def cancel(self) -> str:
        _effects.append(("cancel", self.id))
        self.status = "cancelled"
        return self.status


class Customer(pydantic.BaseModel):
    name: str
    email: str | None = None
    speed: Speed = Speed.SLOW


class Cart:
    def __init__(self):
        self.items = ["tea"]

    def add(self, item: str) -> int:
        _effects.append(("add", item))
        self.items.append(item)
        return len(self.items)

    def __enter__(self):
        _effects.append(("enter",))
        return self

    def __exit__(self, kind, error, traceback):
        _effects.append(("exit", kind is None))


def order(id: int) -> Order:
    return Order(id, Colour.RED, ["tea"])


def customer(name: str) -> Customer:
    return Customer(name=name, email=f"{name}@example.com", speed=Speed.FAST)


def box():
    return _Box(_Size.SMALL, 2)


def depot() -> Point:
    return Point(3, 4)


def cart() -> Cart:
    return Cart()


def headers():
    return CaseInsensitiveDict({"Content-Type": "text/csv", "ETag": "7"})


def sales():
    return pandas.DataFrame({"region": ["north", "south", "north"], "amount": [5, 7, 11]})


def restock(lines: list[str]) -> int:
    _effects.append(("restock", *lines))
    lines.append("milk")
    return len(lines)


def pay(amount: int) -> str:
    _effects.append(("pay", amount))
    if amount in _crash_after:
        _crash_after.remove(amount)
        raise Crash
    return f"paid {amount}"


async def notify(name: str) -> str:
    _effects.append(("notify", name))
    return f"told {name}"


def refund(amount: int) -> str:
    _effects.append(("refund", amount))
    return f"refunded {amount}"


def ship(order: Order, to: Customer, at: Point, colour: Colour, speed: Speed, rank: Rank) -> str:
    _effects.append(("ship", order, to, at, colour, speed, rank))
    return f"shipped {order.id}"


def publish(table: pandas.DataFrame) -> int:
    _effects.append(("publish", table.to_dict("list")))
    return len(table)
