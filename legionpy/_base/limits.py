"""Limits on one step, and budgets for a whole run."""

import math
from dataclasses import dataclass, fields

from legionpy._base.errors import ConfigError

MEGABYTE = 1024 * 1024


def require_number(name: str, value: object, *, whole: bool = True, zero: bool = False) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int if whole else int | float)
        or not -math.inf < value < math.inf
        or (value < 0 if zero else value <= 0)
    ):
        kind = "a whole number" if whole else "a number"
        least = "0 or more" if zero else "above 0"
        raise ConfigError(f"{name} must be {kind}, {least}, not {value!r}.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one step may use."""

    seconds: float = 30  # sleeping counts; waiting for a tool or a person doesn't
    memory_mb: int = 512  # on top of the interpreter and the allowed libraries
    output_chars: int = 20_000
    tool_calls: int = 1000
    snippet_chars: int = 100_000
    message_mb: int = 128  # one value, in or out
    parallel_calls: int = 8
    journal_mb: int = 256  # recorded results and inputs that variables can be rebuilt from
    disk_mb: int = 512  # the working folder; with 0 there is none

    def __post_init__(self) -> None:
        for field in fields(self):
            require_number(
                f"Limits.{field.name}",
                getattr(self, field.name),
                whole=field.name != "seconds",
                zero=field.name in ("tool_calls", "disk_mb"),
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What one run may spend, its sub-agents included. None means no cap."""

    tokens: int | None = None
    tool_calls: int | None = None
    seconds: float | None = None  # wall time; it starts again when a paused run continues
    depth: int = 3  # levels of sub-agents
    subagents: int = 32  # turns of sub-agents
    cost: float | None = None  # US dollars

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value, whole = getattr(self, name), name not in ("seconds", "cost")
            if value is not None or name in ("depth", "subagents"):
                require_number(f"Budget.{name}", value, whole=whole, zero=True)
