"""What a run has spent of its budget."""

import threading

from legionpy._base.limits import Budget
from legionpy._journal.entries import Spent


class Account:
    """A sub-agent's spending is also its parents'."""

    def __init__(self, budget: Budget, parent: "Account | None" = None) -> None:
        self.budget = budget
        self.tokens = 0
        self.tool_calls = 0
        self.subagents = 0
        self.out_of_calls = False
        self.chain: tuple[Account, ...] = (self, *(parent.chain if parent else ()))
        self.lock: threading.Lock = parent.lock if parent else threading.Lock()

    def charge(self, *, tokens: int = 0, tool_calls: int = 0, subagents: int = 0) -> None:
        with self.lock:
            for account in self.chain:
                account.tokens += tokens
                account.tool_calls += tool_calls
                account.subagents += subagents

    def charge_for(self, spent: Spent, sign: int = 1) -> None:
        self.charge(
            tokens=sign * spent.usage.total_tokens,
            tool_calls=sign * spent.tool_calls,
            subagents=sign * spent.subagents,
        )

    def tokens_left(self) -> int | None:
        return min(
            (a.budget.tokens - a.tokens for a in self.chain if a.budget.tokens is not None),
            default=None,
        )

    def has_tool_call(self) -> bool:
        for account in self.chain:
            cap = account.budget.tool_calls
            if cap is not None and account.tool_calls >= cap:
                self.out_of_calls = True
                return False
        return True

    def take_tool_call(self) -> bool:
        with self.lock:
            if not self.has_tool_call():
                return False
            for account in self.chain:
                account.tool_calls += 1
            return True

    def take_subagent(self) -> str | None:
        """Counts one more sub-agent, or says why there can be none."""
        with self.lock:
            for level, account in enumerate(self.chain, 1):
                if level > account.budget.depth:
                    return f"Sub-agents may nest only {account.budget.depth} deep."
                if account.subagents >= account.budget.subagents:
                    return f"This run has used its {account.budget.subagents} sub-agent turns."
            for account in self.chain:
                account.subagents += 1
            return None
