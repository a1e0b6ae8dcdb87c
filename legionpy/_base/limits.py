"""Limits on one step, and budgets for a whole run."""

import math
import threading
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from legionpy._base.errors import ConfigError

if TYPE_CHECKING:
    from legionpy._journal.entries import Spent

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

    def __post_init__(self) -> None:
        for field in fields(self):
            require_number(
                f"Limits.{field.name}",
                getattr(self, field.name),
                whole=field.name != "seconds",
                zero=field.name == "tool_calls",
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What one run may spend, its sub-agents included. None means no cap."""

    tokens: int | None = None
    tool_calls: int | None = None
    seconds: float | None = None  # wall time; it starts again when a paused run continues
    depth: int = 3  # levels of sub-agents
    subagents: int = 32  # turns of sub-agents

    def __post_init__(self) -> None:
        for name in ("tokens", "tool_calls", "seconds", "depth", "subagents"):
            value = getattr(self, name)
            if value is not None or name in ("depth", "subagents"):
                require_number(f"Budget.{name}", value, whole=name != "seconds", zero=True)


class Account:
    """What a run has spent of its budget. A sub-agent's spending is also its parents'."""

    def __init__(self, budget: Budget, parent: "Account | None" = None) -> None:
        self.budget = budget
        self.tokens = 0
        self.tool_calls = 0
        self.subagents = 0
        self.out_of_calls = False
        self._chain: tuple[Account, ...] = (self, *(parent._chain if parent else ()))
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()

    def charge(self, *, tokens: int = 0, tool_calls: int = 0, subagents: int = 0) -> None:
        with self._lock:
            for account in self._chain:
                account.tokens += tokens
                account.tool_calls += tool_calls
                account.subagents += subagents

    def charge_for(self, spent: "Spent", sign: int = 1) -> None:
        self.charge(
            tokens=sign * spent.usage.total_tokens,
            tool_calls=sign * spent.tool_calls,
            subagents=sign * spent.subagents,
        )

    def tokens_left(self) -> int | None:
        return min(
            (a.budget.tokens - a.tokens for a in self._chain if a.budget.tokens is not None),
            default=None,
        )

    def has_tool_call(self) -> bool:
        for account in self._chain:
            cap = account.budget.tool_calls
            if cap is not None and account.tool_calls >= cap:
                self.out_of_calls = True
                return False
        return True

    def take_tool_call(self) -> bool:
        with self._lock:
            if not self.has_tool_call():
                return False
            for account in self._chain:
                account.tool_calls += 1
            return True

    def take_subagent(self) -> str | None:
        """Counts one more sub-agent, or says why there can be none."""
        with self._lock:
            for level, account in enumerate(self._chain, 1):
                if level > account.budget.depth:
                    return f"Sub-agents may nest only {account.budget.depth} deep."
                if account.subagents >= account.budget.subagents:
                    return f"This run has used its {account.budget.subagents} sub-agent turns."
            for account in self._chain:
                account.subagents += 1
            return None
