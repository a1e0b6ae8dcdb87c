"""Daily weather readings from 2025."""

import _data


def list_cities() -> list[str]:
    """The names of the cities that have readings."""
    return list(_data.CITIES)


def get_readings(city: str | None = None) -> list[dict]:
    """Daily readings. Keys: city, date (YYYY-MM-DD), temperature, rain_mm.

    Args:
        city: Only this city's readings. Leave it out for all cities.
    """
    return _data.copies(_data.READINGS, city=city)
