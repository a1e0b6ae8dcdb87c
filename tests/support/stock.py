"""A stock of parts: a tool for the tests of the sandbox."""

import asyncio
import os
from dataclasses import dataclass

LIMIT = 10
shipped = list()  # noqa: C408 (computed, so that no snippet is offered it)


class OutOfStock(LookupError):
    def __init__(self, sku: str) -> None:
        super().__init__(f"no {sku} left")
        self.sku = sku


@dataclass
class Item:
    sku: str
    price: float


def item(sku: str) -> Item:
    """Looks an item up."""
    if sku == "gone":
        raise OutOfStock(sku)
    return Item(sku, 2.5)


def ship(sku: str, count: int = 1, *, express: bool = False) -> int:
    """Ships it, and gives the shipment's number."""
    shipped.append(sku)
    return len(shipped)


async def double(number: int) -> int:
    await asyncio.sleep(0)
    return 2 * number


def price(sku: str) -> float:
    return {"nut": 0.1}[sku]


def echo(value):
    return value


def _pid() -> int:
    return os.getpid()
