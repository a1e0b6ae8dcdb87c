"""A parts depot, e.g. for v1.2 bikes. It has one of everything that a tool can offer."""

import asyncio
import os
import threading
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from os.path import basename  # noqa: F401
from typing import NamedTuple
from uuid import UUID

from pydantic import BaseModel, SecretStr

MAX_ITEMS = 4 * 25
SIZES = ["S", "M"]
API_KEY = "canary-literal"
SEARCH_PATH = os.environ["PATH"]

_effects = []


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class OutOfStock(LookupError):
    def __init__(self, part):
        super().__init__(f"no {part} left")
        self.part = part


@dataclass
class Part:
    name: str
    price: Decimal
    colour: Colour = Colour.RED
    tags: list[str] = field(default_factory=list)

    def doubled(self) -> Decimal:
        return self.price * 2


class Account(BaseModel):
    owner: str
    password: SecretStr


class Shelf(NamedTuple):
    row: int
    level: int


class Cart:
    def __init__(self, owner: str):
        self.owner = owner
        self._parts = []

    @property
    def size(self) -> int:
        return len(self._parts)

    def add(self, part: Part) -> "Cart":
        self._parts.append(part)
        return self

    def check_out(self) -> str:
        _effects.append("check_out")
        return "paid"

    def log(self):
        return threading.Event()


def parts(limit: int = 2) -> list[Part]:
    """The parts in stock."""
    return [Part(f"bolt{n}", Decimal("1.50")) for n in range(limit)]


def describe(part: Part, on: date, colour: Colour) -> str:
    return f"{type(part).__name__} {part.price!r} {on!r} {colour!r}"


def reserve(name: str) -> None:
    raise OutOfStock(name)


def account() -> Account:
    return Account(owner="ada", password="canary-field")


def is_known(account: Account) -> bool:
    return account.password.get_secret_value().endswith("-field")


def shelf() -> Shelf:
    return Shelf(3, 4)


def new_cart() -> Cart:
    return Cart("ada")


def owner_of(cart: Cart) -> str:
    _effects.append("owner_of")
    return cart.owner


def assorted():
    return [(1, 2), {3}, b"4", 10**30, date(2026, 1, 2), Decimal("0.10"), UUID(int=5), {1: None}]


async def later(n: int) -> int:
    await asyncio.sleep(0)
    return n + 1


def countdown(n: int):
    yield from range(n, 0, -1)


def _helper():
    return "private"
