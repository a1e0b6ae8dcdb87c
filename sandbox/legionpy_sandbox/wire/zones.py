"""What crosses in place of another library's time zone."""

from contextlib import suppress
from datetime import datetime, time, timezone, tzinfo
from zoneinfo import ZoneInfo


class Rules:
    are_first = False  # while a worker replays stored format 1, which sent only an offset


def standard_zone(moment: datetime | time) -> tzinfo | None:
    zone = moment.tzinfo
    if type(zone) is timezone or (type(zone) is ZoneInfo and zone.key):
        return zone
    if hasattr(type(zone), "_legionpy_key"):  # a tool's own, which goes back as itself
        return zone
    if (offset := moment.utcoffset()) is None:
        return None
    if Rules.are_first:
        return timezone(offset)
    # These follow the clock across a change of daylight saving time. pytz's keep their offset.
    key = getattr(zone, "key", None) or str(getattr(zone, "_filename", ""))
    with suppress(Exception):
        named = ZoneInfo(key.rpartition("zoneinfo/")[2])
        if moment.replace(tzinfo=named).utcoffset() == offset:
            return named
    with suppress(NotImplementedError, TypeError):  # it may have no name
        return timezone(offset, moment.tzname())  # type: ignore[arg-type]
    return timezone(offset)
