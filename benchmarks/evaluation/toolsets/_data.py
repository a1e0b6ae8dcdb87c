"""Seeded rows behind the tool sets. No model reads this file."""

import random
from datetime import date, timedelta

_rng = random.Random(9)
_SURNAMES = "Okafor Lindqvist Moreau Tanaka Novak Silva Hughes Rahman Kowalski Ferrari Yilmaz Park"
_GIVEN = "Anna Boris Clara David Esme Farid Gwen Henry Iris Jamal"
_PEOPLE = [f"{given} {surname}" for given in _GIVEN.split() for surname in _SURNAMES.split()]
_rng.shuffle(_PEOPLE)
_ADJECTIVES = "Silent Broken Golden Hidden Distant Frozen Last Crimson Hollow Wild Pale Bitter"
_NOUNS = "River Garden Tower Letter Harbour Winter Mirror Orchard Voyage Lantern Bridge Island"
_TITLES = [f"The {first} {second}" for first in _ADJECTIVES.split() for second in _NOUNS.split()]
_rng.shuffle(_TITLES)

GENRES = ["mystery", "history", "poetry", "science", "travel"]
TOWNS = ["Ashford", "Brill", "Corby", "Dunmow", "Epping", "Frome"]
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Dakar", "Riga"]
TEAMS = ["billing", "network", "accounts", "hardware"]
AGENTS = ["Priya", "Marek", "Sofia", "Tariq", "Wendy", "Yusuf"]

BOOKS = [
    {
        "id": number,
        "title": title,
        "author": _rng.choice(_PEOPLE[:30]),
        "genre": _rng.choice(GENRES),
        "pages": _rng.randint(90, 900),
    }
    for number, title in enumerate(_TITLES, 1)
]
MEMBERS = [
    {"id": number, "name": name, "town": _rng.choice(TOWNS)}
    for number, name in enumerate(_PEOPLE[30:], 1)
]
LOANS = [
    {
        "id": number,
        "book_id": _rng.choice(BOOKS)["id"],
        "member_id": _rng.choice(MEMBERS)["id"],
        "days": _rng.randint(1, 45),
        "fine": _rng.choice([0, 0, 0, _rng.randint(50, 900) / 100]),
    }
    for number in range(1, 4001)
]
READINGS = [
    {
        "city": city,
        "date": (date(2025, 1, 1) + timedelta(days=day)).isoformat(),
        "temperature": round(_rng.gauss(normal, 6), 1),
        "rain_mm": round(max(0.0, _rng.gauss(0, 7)), 1),
    }
    for city, normal in zip(CITIES, [6, 19, 23, 18, 14, 24, 25, 7], strict=True)
    for day in range(365)
]
TICKETS = [
    {
        "id": number,
        "team": _rng.choice(TEAMS),
        "agent": _rng.choice(AGENTS),
        "priority": _rng.choice(["low", "low", "normal", "normal", "urgent"]),
        "minutes": _rng.randint(2, 240),
    }
    for number in range(1, 1238)
]
EURO_RATES = {"USD": 1.0842, "GBP": 0.8531, "JPY": 163.27, "CHF": 0.9418}
ACCOUNTS = {
    f"AC-{100 + number}": {
        "owner": owner,
        "balance": _rng.randint(10_000, 900_000) / 100,
        "payments": [_rng.randint(100, 50_000) / 100 for _ in range(_rng.randint(150, 400))],
    }
    for number, owner in enumerate(_PEOPLE[:20])
}

outages_left = 0


def copies(rows, **filters):
    wanted = {key: value for key, value in filters.items() if value is not None}
    return [dict(row) for row in rows if wanted.items() <= row.items()]


def one(rows, number):
    if found := copies(rows, id=number):
        return found[0]
    raise LookupError(f"Nothing has the id {number!r}.")


def connect():
    global outages_left
    if outages_left:
        outages_left -= 1
        raise ConnectionError("The service is busy. Try again.")
