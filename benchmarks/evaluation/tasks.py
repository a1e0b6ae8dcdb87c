"""Forty-eight questions, six of each kind, with answers computed by plain Python."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import mean

import _data
import bank
import freight
import helpdesk
import humanize
import library
import shop
import weather

TOOLSETS = {
    module.__name__: module
    for module in (shop, library, weather, helpdesk, bank, freight, humanize)
}
HUMANIZE_FUNCTIONS = ["naturalsize", "intword", "metric"]


@dataclass(frozen=True)
class Task:
    id: str
    kind: str
    toolset: str
    question: str
    solve: Callable[[], object]

    def prepare(self) -> None:
        """Undo what an earlier attempt changed, and arm the tool that fails once."""
        shop._shop_data._tables.cache_clear()
        _data.outages_left = int(self.kind == "fails-once")

    def expected(self) -> object:
        self.prepare()
        _data.outages_left = 0
        return self.solve()


def where(rows: Iterable[dict], **wanted: object) -> list[dict]:
    return [row for row in rows if wanted.items() <= row.items()]


def total(rows: Iterable[dict], key: str) -> float:
    return sum(row[key] for row in rows)


def top(rows: Iterable[dict], group: str, amount: str | None = None) -> object:
    """The group with the most rows, or the greatest sum of `amount`. A tie is a broken task."""
    sums = Counter()
    for row in rows:
        sums[row[group]] += row[amount] if amount else 1
    (winner, most), (_, second) = sums.most_common(2)
    if most == second:
        raise ValueError(f"Two values of {group} tie.")
    return winner


def joined(rows: list[dict], key: str, others: list[dict]) -> list[dict]:
    by_id = {other["id"]: other for other in others}
    return [by_id[row[key]] | row for row in rows]


def tickets() -> list[dict]:
    return [ticket for page in range(1, 20) for ticket in helpdesk.list_tickets(page)]


def sales() -> list[dict]:
    return joined(shop.orders(), "product_id", shop.products())


def purchases() -> list[dict]:
    return joined(shop.orders(), "customer_id", shop.customers())


def lent_books() -> list[dict]:
    return joined(library.list_loans(), "book_id", library.list_books())


def borrowers() -> list[dict]:
    return joined(library.list_loans(), "member_id", library.list_members())


# fmt: off
QUESTIONS = {
    "lookup": [
        ("library", "Who wrote the book with id 57?",
         lambda: library.get_book(57)["author"]),
        ("library", "How many pages does the book titled The Hidden Harbour have?",
         lambda: where(library.list_books(), title="The Hidden Harbour")[0]["pages"]),
        ("helpdesk", "How many minutes were spent on ticket 812?",
         lambda: helpdesk.get_ticket(812)["minutes"]),
        ("shop", "What is the price of the Teapot?",
         lambda: where(shop.products(), name="Teapot")[0]["price"]),
        ("shop", "What is the name of customer 88?",
         lambda: where(shop.customers(), id=88)[0]["name"]),
        ("weather", "What was the temperature in Lima on 2025-03-14?",
         lambda: where(weather.get_readings("Lima"), date="2025-03-14")[0]["temperature"]),
    ],
    "filter": [
        ("shop", "How many orders have a quantity of at least 4?",
         lambda: sum(order["quantity"] >= 4 for order in shop.orders())),
        ("shop", "What do the totals of all shipped orders add up to?",
         lambda: total(shop.orders(status="shipped"), "total")),
        ("library", "How many loans lasted more than 30 days?",
         lambda: sum(loan["days"] > 30 for loan in library.list_loans())),
        ("library", "How much has member 12 been fined in all?",
         lambda: total(where(library.list_loans(), member_id=12), "fine")),
        ("weather", "What was the average temperature in Cairo, to two decimals?",
         lambda: mean(day["temperature"] for day in weather.get_readings("Cairo"))),
        ("weather", "On how many days was it below zero in Oslo?",
         lambda: sum(day["temperature"] < 0 for day in weather.get_readings("Oslo"))),
    ],
    "group": [
        ("shop", "On which date was the sum of order totals highest?",
         lambda: top(shop.orders(), "date", "total")),
        ("shop", "What is the id of the customer who ordered the greatest quantity overall?",
         lambda: top(shop.orders(), "customer_id", "quantity")),
        ("library", "Which author's books add up to the most pages?",
         lambda: top(library.list_books(), "author", "pages")),
        ("library", "What is the id of the member who has been fined the most in all?",
         lambda: top(library.list_loans(), "member_id", "fine")),
        ("weather", "Which city had the most rain in total?",
         lambda: top(weather.get_readings(), "city", "rain_mm")),
        ("weather", "On which date did the most rain fall, adding up all cities?",
         lambda: top(weather.get_readings(), "date", "rain_mm")),
    ],
    "join": [
        ("shop", "How many orders were placed by customers from Japan?",
         lambda: len(where(purchases(), country="Japan"))),
        ("shop", "What do the totals of all orders for garden products add up to?",
         lambda: total(where(sales(), category="garden"), "total")),
        ("shop", "How many orders has Greta Costa placed?",
         lambda: len(where(purchases(), name="Greta Costa"))),
        ("library", "How many loans were of poetry books?",
         lambda: len(where(lent_books(), genre="poetry"))),
        ("library", "How much have the members who live in Corby been fined in all?",
         lambda: total(where(borrowers(), town="Corby"), "fine")),
        ("library", "What is the title of the book that was lent for the most days in total?",
         lambda: top(lent_books(), "title", "days")),
    ],
    "paging": [
        ("helpdesk", "How many tickets are there in all?",
         lambda: len(tickets())),
        ("helpdesk", "How many tickets are urgent?",
         lambda: len(where(tickets(), priority="urgent"))),
        ("helpdesk", "How many minutes were spent on all tickets together?",
         lambda: total(tickets(), "minutes")),
        ("helpdesk", "How many tickets does the agent Marek have?",
         lambda: len(where(tickets(), agent="Marek"))),
        ("helpdesk", "How many minutes did the billing team spend on its tickets?",
         lambda: total(where(tickets(), team="billing"), "minutes")),
        ("helpdesk", "How many tickets took more than 200 minutes?",
         lambda: sum(ticket["minutes"] > 200 for ticket in tickets())),
    ],
    "fails-once": [
        ("bank", "What is the balance of account AC-104?",
         lambda: bank.get_account("AC-104")["balance"]),
        ("bank", "Who owns account AC-111?",
         lambda: bank.get_account("AC-111")["owner"]),
        ("bank", "How many payments were made from account AC-107?",
         lambda: len(bank.list_payments("AC-107"))),
        ("bank", "What was the largest payment from account AC-115?",
         lambda: max(bank.list_payments("AC-115"))),
        ("bank", "How many USD do 250 euros buy?",
         lambda: 250 * bank.get_rate("USD")),
        ("bank", "What do the payments from account AC-102 add up to?",
         lambda: sum(bank.list_payments("AC-102"))),
    ],
    "third-party": [
        ("humanize", "Write 48213977 bytes as a human-readable file size.",
         lambda: humanize.naturalsize(48213977)),
        ("humanize", "Write 7340032000 bytes as a file size in binary units.",
         lambda: humanize.naturalsize(7340032000, binary=True)),
        ("humanize", "Write 8361000000 as friendly text, with a word for its magnitude.",
         lambda: humanize.intword(8361000000)),
        ("humanize", "Write the product of 7919 and 6007 as friendly text, with a word for its "
                     "magnitude.",
         lambda: humanize.intword(7919 * 6007)),
        ("humanize", "Write 0.004718 with a metric prefix and the unit V.",
         lambda: humanize.metric(0.004718, "V")),
        ("humanize", "Write 92650000 with a metric prefix and the unit W.",
         lambda: humanize.metric(92650000, "W")),
    ],
    "help": [
        ("freight", "What does it cost to post a parcel of 12 kg?",
         lambda: freight.postage(12)),
        ("freight", "What does it cost to insure a parcel worth 640?",
         lambda: freight.insurance_premium(640)),
        ("freight", "How many hours does a parcel take from Lyon to Porto?",
         lambda: freight.transit_hours("Lyon", "Porto")),
        ("freight", "How much duty is charged on goods worth 900 that enter Norway?",
         lambda: freight.customs_duty("Norway", 900)),
        ("freight", "What does it cost to keep a parcel at the depot for 17 days?",
         lambda: freight.storage_fee(17)),
        ("freight", "What is the code of the depot that serves Ghent?",
         lambda: freight.depot_code("Ghent")),
    ],
}
# fmt: on

TASKS = [
    Task(f"{kind}-{number}", kind, *row)
    for kind, rows in QUESTIONS.items()
    for number, row in enumerate(rows, 1)
]


def _halves() -> dict[str, list[Task]]:
    """Of each kind, the three tasks whose ids hash lowest are set aside. Nobody chose them."""
    halves = {"set-aside": [], "tuning": []}
    for kind in QUESTIONS:
        ranked = sorted(
            (task for task in TASKS if task.kind == kind),
            key=lambda task: hashlib.sha256(task.id.encode()).digest(),
        )
        halves["set-aside"] += ranked[:3]
        halves["tuning"] += ranked[3:]
    return halves


HALVES = _halves()
