"""A shop whose objects have state of every kind. Tests load a fresh copy for each run."""

import enum
import http.client
import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

import httpx2
import requests
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    HttpUrl,
    PrivateAttr,
    computed_field,
    field_validator,
    model_validator,
    validate_call,
)
from pydantic.dataclasses import dataclass as checked_dataclass

_log = []
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class Pay(BaseModel):
    cents: int
    note: str = ""

    @field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100


class Fee(BaseModel):
    model_config = ConfigDict(revalidate_instances="always", validate_assignment=True)
    cents: Cents


class Bill(BaseModel):
    total: int

    @model_validator(mode="after")
    def add_tax(self):
        self.total += 1
        return self


@checked_dataclass
class Tip:
    cents: Cents


class Ticket(BaseModel):
    title: str
    _seen: int = PrivateAttr(0)

    def read(self):
        self._seen += 1
        return self._seen


class Link(BaseModel):
    url: HttpUrl
    file: Path
    more: list[Path] = []


@dataclass
class Page:
    title: str

    def __post_init__(self):
        _log.append("made a page")
        self.slug = self.title.lower()


@dataclass(frozen=True)
class Span:
    days: int

    def __post_init__(self):
        _log.append("made a span")


@dataclass(slots=True)
class Line:
    name: str
    count: int = 1

    def add(self, more: int):
        self.count += more


@dataclass
class Order:
    id: int
    status: str = "open"
    lines: list[Line] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)

    @property
    def label(self):
        return self.status

    @label.setter
    def label(self, status):
        self.status = status

    def cancel(self):
        self.status = "cancelled"

    def tag(self, text: str):
        self.tags.append(text)
        return self

    def untag(self):
        self.tags = []

    def add(self, line: Line):
        self.lines.append(line)

    def fail(self):
        self.status = "failing"
        raise ValueError("no")


class Point(NamedTuple):
    x: Cents
    y: int


class Options(TypedDict):
    size: int


class Cart:
    def __init__(self):
        self.items = []

    def add(self, item: str):
        self.items.append(item)

    @property
    def names(self):
        return list(self.items)


class Declined(Exception):
    pass


class Transaction:
    def __init__(self, swallows: bool = False, fails: bool = False):
        self._swallows, self._fails = swallows, fails

    def __enter__(self):
        _log.append("begin")
        return self

    def write(self, text: str):
        if text == "twice":
            raise sqlite3.IntegrityError("not unique")
        _log.append(text)

    def __exit__(self, kind, error, traceback):
        if self._fails:
            raise Declined("at the commit")
        _log.append("commit" if kind is None else f"rollback {kind.__name__} {error}")
        _log.append([isinstance(error, each) for each in (LookupError, Declined, sqlite3.Error)])
        return self._swallows


class Size(enum.StrEnum):
    SMALL = "s"


class Rank(int, enum.Enum):
    LOW = 1


class Colour(enum.Enum):
    RED = "red"

    def __str__(self):
        return self.value


def _elsewhere(kind, name, members):
    return kind(name, members, module="elsewhere")


_State = _elsewhere(enum.Enum, "State", {"OPEN": "open", "ONE": 1})
_Level = _elsewhere(enum.IntEnum, "Level", {"HIGH": 2})
_Word = _elsewhere(enum.StrEnum, "Word", {"YES": "yes"})
_orders = {n: Order(n, lines=[Line("tea")]) for n in (1, 2, 3)}
_cart = Cart()


def everything():
    """All that has happened, as text."""
    return repr([_orders, _cart.items, _log])


def order(id: int) -> Order:
    return _orders[id]


def orders() -> list[Order]:
    return list(_orders.values())


def cancel_all():
    for each in _orders.values():
        each.status = "cancelled"


def save(order: Order):
    _orders[order.id] = order


def is_stored(order: Order) -> bool:
    return any(order is each for each in _orders.values())


def show(value) -> str:
    return repr(value)


def cart() -> Cart:
    return _cart


def update(patch: Patch):
    _log.append(patch.model_dump(exclude_unset=True))


def charge(pay: Pay | Fee | Tip):
    _log.append(pay.cents)


def settle(bills: list[Bill]):
    _log.append([bill.total for bill in bills])


@validate_call
def donate(cents: Cents):
    _log.append(cents)


def slug(page: Page) -> str:
    return page.slug


def length(span: Span) -> int:
    return span.days


def plot(point: Point):
    _log.append(tuple(point))


def follow(link: Link) -> str:
    return f"{link.url.host} {link.file.suffix} {[each.stem for each in link.more]}"


def configure(options: Options, others: list[Options] = ()):
    _log.append([options, *others])


def tidy(rows: list[dict], *, seen: set[int] | None = None):
    rows.sort(key=lambda row: row["n"])
    for row in rows:
        row["tidy"] = True
    if seen is not None:
        seen.add(len(rows))


def headers(library: str):
    pairs = {"Content-Type": "text/csv", "X-Count": "3"}
    return {"requests": requests.structures.CaseInsensitiveDict, "httpx": httpx2.Headers}[library](
        pairs
    )


def kind_of(headers) -> str:
    return headers.get("CONTENT-TYPE")


def members():
    return [_State.OPEN, _State.ONE, _Level.HIGH, _Word.YES, http.client.OK]


@dataclass
class Tally:
    counts: dict = field(default_factory=lambda: defaultdict(int))

    def count(self, word: str):
        self.counts[word] += 1


@dataclass
class Shelf:
    books: list

    def __len__(self):
        return len(self.books)

    def __iter__(self):
        return iter(self.books)

    def __getitem__(self, at):
        return self.books[at]

    def __contains__(self, book):
        return book in self.books


class Box(BaseModel):
    width: int

    @computed_field
    @property
    def double(self) -> int:
        return self.width * 2


def rework(entries: dict, numbers: list, pair):
    entries["b"] = entries.pop("b")
    numbers[:] = map(float, numbers)
    pair[0].append(1)


@dataclass
class Rack:
    slots: str

    def __getitem__(self, at):
        return self.slots[at]


def file_away(entry: dict):
    entry.update(token=entry["token"].upper(), object_key="k/1", word_tokens=["a"])
    entry["n"] += ["sk-blue-large-01", "https://a.example/?page_token=abcdef12"]


def bury(nested):
    while nested:
        nested = nested[0]
    nested.append(1)
