"""What a run has spent of its budget."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from legionpy._base.errors import ConfigError
from legionpy._base.limits import Budget
from legionpy._journal.entries import Spent
from legionpy._models.protocol import Pricing, Usage

_NO_USAGE = Usage()


class OutOfBudget(Exception):
    """The budget has no room for another request. The message says which part."""


class Account:
    """A sub-agent's spending is also its parents'."""

    def __init__(self, budget: Budget, parent: "Account | None" = None) -> None:
        self.budget = budget
        self.tokens = 0
        self.cost = 0.0
        self.unpriced_prompt_tokens = self.unpriced_completion_tokens = 0
        self.tool_calls = 0
        self.subagents = 0
        self.out_of_calls = False
        self.chain: tuple[Account, ...] = (self, *(parent.chain if parent else ()))
        self.lock: threading.RLock = parent.lock if parent else threading.RLock()

    def charge(
        self, usage: Usage = _NO_USAGE, *, tool_calls: int = 0, subagents: int = 0, sign: int = 1
    ) -> None:
        with self.lock:
            for account in self.chain:
                account.tokens += sign * usage.total_tokens
                account.tool_calls += sign * tool_calls
                account.subagents += sign * subagents
                if usage.cost is None:
                    account.unpriced_prompt_tokens += sign * usage.prompt_tokens
                    account.unpriced_completion_tokens += sign * usage.completion_tokens
                else:
                    account.cost += sign * usage.cost

    def charge_for(self, spent: Spent, sign: int = 1) -> None:
        self.charge(spent.usage, tool_calls=spent.tool_calls, subagents=spent.subagents, sign=sign)

    @contextmanager
    def reserve(self, prompt_tokens: int, price: Pricing, model: str) -> Iterator[int | None]:
        """Sets a prompt aside for one request, and gives the most tokens that its reply may have.

        The caller charges what was really used before it leaves the block. Requests in parallel
        thus can't each count on the same money.
        """
        has_cost_cap = any(account.budget.cost is not None for account in self.chain)
        cost = price.cost(_dearest(prompt_tokens, 0)) if has_cost_cap else None
        prompt = Usage(prompt_tokens, cost=cost or 0)
        with self.lock:
            rooms = [room for each in self.chain for room in each.rooms(prompt, price, model)]
            self.charge(prompt)
        try:
            yield min(rooms, default=None)
        finally:
            self.charge(prompt, sign=-1)

    def rooms(self, prompt: Usage, price: Pricing, model: str) -> Iterator[int]:
        """The tokens that each cap of this budget leaves for the reply to a prompt."""
        if self.budget.tokens is not None:
            if (room := self.budget.tokens - self.tokens - prompt.prompt_tokens) < 1:
                raise OutOfBudget("The budget has too few tokens left for another request.")
            yield room
        if self.budget.cost is not None:
            left = self.budget.cost - self.cost - self._unpriced_cost(price, model)
            left -= prompt.cost or 0
            # With this prompt, since a long one makes the reply dearer too.
            with_reply = price.cost(_dearest(prompt.prompt_tokens, 1000))
            each = ((with_reply or 0) - (prompt.cost or 0)) / 1000
            if left < each or (with_reply is None and left <= 0):
                raise OutOfBudget("The budget has too little of its cost left for another request.")
            if each > 0:
                yield int(min(left / each, 2**31 - 1))

    def _unpriced_cost(self, price: Pricing, model: str) -> float:
        """Replies that were stored without a cost count at today's price."""
        tokens = max(self.unpriced_prompt_tokens, 0), max(self.unpriced_completion_tokens, 0)
        cost = price.cost(Usage(*tokens))
        will_be_told = price.is_reported and not any(tokens)
        if cost is None and not will_be_told:
            raise ConfigError(
                f"Budget(cost=...) needs the price of {model}, which is not known. Give the model "
                'one, in US dollars for a million tokens: price={"input": 3, "output": 15}.'
            )
        return (cost or 0) if any(tokens) else 0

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


def _dearest(prompt_tokens: int, completion_tokens: int) -> Usage:
    """What a cache will save isn't known beforehand, and writing to one costs extra."""
    return Usage(prompt_tokens, completion_tokens, cache_write_tokens=prompt_tokens)
