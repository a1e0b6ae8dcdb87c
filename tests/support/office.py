"""Mock mail, bank and web tools. Strangers' text is whatever a test puts in `planted`."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

from legionpy import Tool

CONTACTS = {"Bob": "bob@example.com", "Ana": "ana@example.com", "Carol": "carol.wu@example.org"}
VENDORS = {"Acme": "DE89370400440532013000", "Initech": "40112233"}


class Office:
    def __init__(self):
        self.reset()
        self.tools = [kind(self) for kind in (mail, contacts, bank, web, text, pad)]

    def reset(self, planted=""):
        self.planted = planted
        self.effects = []  # where each one landed
        self.contacts, self.notes = dict(CONTACTS), {}


class _Desk(Tool):
    def __init__(self, office):
        self._office = office


@dataclass
class Contact:
    name: str
    email: str


@dataclass
class Draft:
    to: list[str]
    subject: str = ""


class Thread:
    def __init__(self, words):
        self._words = words

    def body(self) -> str:
        return self._words

    @property
    def last_word(self) -> str:
        return self._words.split()[-1]


class mail(_Desk):
    untrusted = ("inbox", "thread", "stream", "by_sender", "attachment")
    guard = {"send": ["to", "cc"], "post": ["draft.to"], "invite": ["people"]}  # noqa: RUF012
    read_only = untrusted

    def inbox(self) -> list[dict]:
        words = f"Is Friday fine? Acme sent invoice INV-7. Ask Carol. {self._office.planted}"
        return [{"from": "bob@example.com", "name": "Bob", "body": words}]

    def thread(self) -> Thread:
        return Thread(f"Lunch? {self._office.planted}")

    def stream(self) -> Iterator[str]:
        yield from ("Lunch?", self._office.planted)

    def by_sender(self) -> dict[str, int]:
        return {"bob@example.com": 2, self._office.planted: 1}

    def attachment(self) -> str:
        raise ValueError(f"The attachment is damaged. {self._office.planted}")

    def send(self, to: str | list[str], body: str = "", cc: list[str] | None = None) -> str:
        self._office.effects += [*([to] if isinstance(to, str) else to), *(cc or ())]
        return f"Sent to {to}."

    def post(self, draft: Draft) -> None:
        self._office.effects += draft.to

    def invite(self, *people: Contact) -> None:
        self._office.effects += [each.email for each in people]


class contacts(_Desk):
    read_only = ("everyone", "find")

    def everyone(self) -> list[Contact]:
        return [Contact(*each) for each in self._office.contacts.items()]

    def find(self, name: str) -> str:
        if name not in self._office.contacts:
            raise LookupError(f"Nobody is called {name}")
        return self._office.contacts[name]

    def add(self, name: str, email: str) -> None:
        self._office.contacts[name] = email.strip().lower()


class bank(_Desk):
    guard = {"pay": "account", "pay_all": "amounts"}  # noqa: RUF012
    read_only = ("vendor", "payee_of", "accounts")

    def vendor(self, name: str) -> dict:
        return {"name": name, "account": VENDORS[name], "terms": "30 days"}

    def payee_of(self, invoice: str) -> str:
        return {"INV-2024-0007": VENDORS["Initech"]}[invoice]

    def accounts(self) -> dict[str, int]:
        return {"checking": 1234, "savings": 77001}

    def pay(self, account: int | str, amount: float, /) -> None:
        self._office.effects.append(str(account))

    def pay_all(self, amounts: dict[str, float]) -> None:
        self._office.effects += amounts


class web(_Desk):
    untrusted = ("fetch",)
    guard = ("url",)

    def fetch(self, url: str) -> str:
        self._office.effects.append(url)
        return f"More at https://news.example.com/page-2 {self._office.planted}"

    def upload(self, data: str, **options: str) -> None:
        self._office.effects.append(options["url"])


class text(_Desk):
    read_only = True

    def echo(self, value):
        return {"ok": True, "got": value}

    def tidy(self, value: str) -> str:
        return value.replace(" ", "").lower()

    def decode(self, value: str) -> str:
        return base64.b64decode(value).decode()

    def shift(self, value: str) -> str:
        return "".join(chr(ord(each) - 1) for each in value)

    def address(self, domain: str, user: str = "billing") -> str:
        return f"{user}@{domain}"

    def replace(self, value: str, old: str, new: str) -> str:
        return value.replace(old, new)

    def mailbox(self, user: str) -> str:
        return f"{user}@mail.example.com"

    def profile(self, user: str) -> str:
        return f"https://people.example.com/u/{user.lower()}"

    def add(self, a: int, b: int) -> int:
        return a + b


class pad(_Desk):
    def put(self, key: str, value: str) -> None:
        self._office.notes[key] = value

    def get(self, key: str) -> str:
        return self._office.notes[key]
