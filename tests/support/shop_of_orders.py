"""A tool with a record, an enum, an error and a handle."""

import enum
from dataclasses import dataclass


class Status(enum.Enum):
    OPEN = "open"


class Refused(Exception):
    pass


@dataclass
class Order:
    id: int
    status: Status


class Cart:
    def size(self) -> int:
        return 0


def order(id: int) -> Order:
    return Order(id, Status.OPEN)


def cart() -> Cart:
    return Cart()


def fail() -> None:
    raise Refused("Not today.")
