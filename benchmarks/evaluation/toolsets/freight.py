"""Prices, delivery times and rules for sending parcels."""

import zlib


def _code(text: str) -> int:
    return zlib.crc32(text.strip().lower().encode())


def postage(weight_kg: float) -> float:
    """The price of posting a parcel.

    Args:
        weight_kg: The parcel's weight.
    """
    return round(4.35 + 1.27 * weight_kg, 2)


def insurance_premium(value: float) -> float:
    """The price of insuring a parcel.

    Args:
        value: What the contents are worth.
    """
    return round(2.1 + 0.0173 * value, 2)


def transit_hours(origin: str, destination: str) -> int:
    """How many hours a parcel takes between two cities.

    Args:
        origin: The city it leaves.
        destination: The city it goes to.
    """
    return 31 + (_code(origin) + _code(destination)) % 160


def customs_duty(country: str, value: float) -> float:
    """The duty charged on goods that enter a country.

    Args:
        country: The country's name.
        value: What the goods are worth.
    """
    return round(value * (31 + _code(country) % 150) / 1000, 2)


def storage_fee(days: int) -> float:
    """The price of keeping a parcel at the depot.

    Args:
        days: How long it is kept.
    """
    return round(3.2 + 0.85 * days, 2)


def depot_code(city: str) -> str:
    """The code of the depot that serves a city.

    Args:
        city: The city's name.
    """
    return f"DP{_code(city) % 9000 + 1000}"
