"""This machine's time zone."""

import os
import time
from functools import cache


def time_zone() -> str:
    """As a value for TZ that means the same on another machine."""
    return _zone_for(os.environ.get("TZ"), time.timezone)


@cache
def _zone_for(setting: str | None, seconds_west: int) -> str:
    path = "/etc/localtime" if setting is None else setting.removeprefix(":")
    if not os.path.isabs(path):
        return path or "UTC0"
    if name := os.path.realpath(path).partition("/zoneinfo/")[2]:
        return name
    return ""  # a copied file has no name, so each machine goes by its own
