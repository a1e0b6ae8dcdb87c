"""What a run has spent of its budget."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from legionpy._base.errors import ConfigError
from legionpy._base.limits import Budget
from legionpy._base.stop import Stop
from legionpy._journal.entries import Spent
from legionpy._models.protocol import Pricing, Usage

_NO_USAGE = Usage()
_STOP_CHECK_SECONDS = 0.1


class OutOfBudget(Exception):
    """The budget has no room for another request. The message says which part."""

    def __init__(self, message: str, tokens_left: int | None = None) -> None:
        super().__init__(message)
        self.tokens_left = tokens_left


class OutOfAllowance(OutOfBudget):
    """Nor has the identity's rate limit."""


class Need(NamedTuple):
    """The tokens of one request."""

    prompt: int  # an estimate
    reply: int  # the most that it can have
    # A tool's requests come in thousands, so each holds room for its reply, under the rate limit.
    holds_reply: bool = False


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
        self.lock: threading.Condition = parent.lock if parent else threading.Condition()
        # The outermost account keeps these for all.
        self.held_tokens = self.held_replies = 0  # by requests in progress
        self.allowance = math.inf  # the tokens that a rate limit leaves to the whole run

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
    def reserve(self, need: Need, price: Pricing, model: str, stop: Stop) -> Iterator[int | None]:
        """Sets room aside for one request, and gives the most tokens that its reply may have.

        The caller charges what was really used before it leaves the block. Requests in parallel
        thus can't each count on the same money. One that lacks room only because others hold it
        for their replies waits for those.
        """
        root, has_cost_cap = self.chain[-1], any(a.budget.cost is not None for a in self.chain)

        def at_worst(reply_tokens: int) -> Usage:
            cost = price.cost(_dearest(need.prompt, reply_tokens)) if has_cost_cap else None
            return Usage(need.prompt, reply_tokens, cost=cost or 0)

        prompt = at_worst(0)
        with self.lock:
            while True:
                try:
                    room = min(self._all_rooms(need, prompt, price, model), default=None)
                    if room is None or room >= need.reply or not root.held_replies:
                        break
                except OutOfBudget:
                    if not root.held_replies:
                        raise
                stop.check()
                self.lock.wait(_STOP_CHECK_SECONDS)
            holds_reply = need.holds_reply and room is not None
            held = at_worst(min(room or 0, need.reply)) if holds_reply else prompt
            self.charge(held)
            root.held_tokens += held.total_tokens
            root.held_replies += holds_reply
        try:
            yield room
        finally:
            with self.lock:
                self.charge(held, sign=-1)
                root.held_tokens -= held.total_tokens
                root.held_replies -= holds_reply
                self.lock.notify_all()

    def note_allowance(self, allowed: int, used: int) -> None:
        """`used` is what the identity has spent of its rate limit, in this run and in others."""
        root = self.chain[-1]
        with self.lock:
            # A sub-agent's tokens reach the store late, so the others' share may seem to shrink.
            by_others = max(used - (root.tokens - root.held_tokens), 0)
            root.allowance = min(root.allowance, allowed - by_others)

    def _all_rooms(self, need: Need, prompt: Usage, price: Pricing, model: str) -> Iterator[int]:
        root = self.chain[-1]
        if need.holds_reply and root.allowance < math.inf:
            if (room := int(root.allowance) - root.tokens - need.prompt) < 1:
                raise OutOfAllowance("The rate limit has too few tokens left.", room + need.prompt)
            yield room
        for account in self.chain:
            yield from account.rooms(prompt, price, model)

    def rooms(self, prompt: Usage, price: Pricing, model: str) -> Iterator[int]:
        """The tokens that each cap of this budget leaves for the reply to a prompt."""
        if self.budget.tokens is not None:
            if (room := self.budget.tokens - self.tokens - prompt.prompt_tokens) < 1:
                message = "The budget has too few tokens left for another request."
                raise OutOfBudget(message, room + prompt.prompt_tokens)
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
