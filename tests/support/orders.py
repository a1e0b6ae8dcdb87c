"""Classes that validate lists themselves."""

from pydantic import BaseModel
from pydantic.dataclasses import dataclass


class Order(BaseModel):
    ids: list[int]


class Checked(Order, validate_assignment=True):
    pass


@dataclass
class Pallet:
    ids: list[int]


def count(order: Order) -> int:
    return len(order.ids)
