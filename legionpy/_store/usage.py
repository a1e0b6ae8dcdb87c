"""Rate limits: what each identity has spent, and whether it may start another turn."""

import hashlib
import json
import math

from legionpy._base.errors import RateLimitError
from legionpy._store.database import Cursor, Database
from legionpy._store.protocol import RateLimit

# Usage is kept even with no limit set, since another process, or tomorrow's, may have one.
_KEPT_SECONDS = 32 * 24 * 3600.0

RECORD = """
    INSERT INTO legionpy_usage (account, spent, expires, tokens, steps)
    SELECT account, updated, updated + :kept_seconds, :tokens, :steps FROM fenced"""

# In batches, so that a long backlog never holds up a turn.
PRUNE = """
    DELETE FROM legionpy_usage WHERE expires <= (
        SELECT max(expires) FROM (
            SELECT expires FROM legionpy_usage WHERE expires < :now ORDER BY expires LIMIT 10000
        ) AS oldest)"""

# Going back in time, the use that reaches the limit: there is room again once it leaves the window.
_WAIT = """
    SELECT spent + :window - :now FROM (
        SELECT spent, sum({unit}) OVER (ORDER BY spent DESC) AS total
        FROM legionpy_usage WHERE account = :account AND spent > :now - :window
    ) AS recent WHERE total >= :allowed ORDER BY spent DESC LIMIT 1"""

_USED = """
    SELECT coalesce(sum(tokens), 0) FROM legionpy_usage
    WHERE account = :account AND spent > :now - :window"""


def account(agent: str, identity: str | None) -> str:
    # A digest, so that the usage that outlives a deleted conversation names nobody.
    return hashlib.sha256(json.dumps([agent, identity]).encode()).hexdigest()[:32]


def kept_seconds(limit: RateLimit | None) -> float:
    return max(_KEPT_SECONDS, float(limit.window_seconds) if limit else 0.0)


def check_spending(cursor: Cursor, agent: str, identity: str | None, limit: RateLimit) -> None:
    window = {"account": account(agent, identity), "window": float(limit.window_seconds)}
    waits: list[tuple[float, str]] = []
    for unit, allowed in (("tokens", limit.tokens), ("steps", limit.steps)):
        if allowed is None:
            continue
        if allowed <= 0:
            raise RateLimitError(f"{_who(agent, identity)} is allowed no {unit}.")
        rows = cursor.rows(_WAIT.format(unit=unit), {**window, "allowed": float(allowed)})
        waits += [(max(wait, 0.0), f"{allowed:,} {unit}") for (wait,) in rows]
    if waits:
        wait, allowance = max(waits)
        raise RateLimitError(
            f"{_who(agent, identity)} has used its {allowance} per {limit.window_seconds:g} s. "
            f"Try again in {math.ceil(wait)} s.",
            retry_after=wait,
        )


def tokens_used(database: Database, agent: str, identity: str | None, seconds: float) -> int:
    window = {"account": account(agent, identity), "window": float(seconds)}
    return int(database.rows(_USED, window)[0][0])


def too_many_turns(agent: str, identity: str | None, allowed: int) -> RateLimitError:
    return RateLimitError(
        f"{_who(agent, identity)} is at its limit of concurrent turns ({allowed}). "
        "Try again when one has finished."
    )


def _who(agent: str, identity: str | None) -> str:
    caller = "the anonymous identity" if identity is None else f"identity {identity!r}"
    return f"For agent {agent!r}, {caller}"
