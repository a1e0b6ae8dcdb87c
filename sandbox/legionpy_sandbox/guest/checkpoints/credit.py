"""The time that saving large values may take, which is a fixed share of the worker's life."""

import time

_SHARE = 0.02  # of the time that passes, and of the replay that saving a value spares
ADVANCE_SECONDS = 0.1  # on that share, for what a replay might get wrong
MOST_SECONDS = 3.0


class Credit:
    def __init__(self, born: float) -> None:
        self.seconds, self._earned_at = 0.0, born

    def earn(self) -> None:
        now = time.monotonic()
        earned = (now - self._earned_at) * _SHARE
        self.seconds = min(max(self.seconds, -ADVANCE_SECONDS) + earned, MOST_SECONDS)
        self._earned_at = now

    def allowance(self, debt: float, *, is_repeatable: bool, is_in_doubt: bool) -> float:
        """The seconds that a large group may take, whose replay would take `debt`."""
        credit = self.seconds + (0 if is_repeatable else ADVANCE_SECONDS)
        return max(credit if is_in_doubt else min(credit, debt * _SHARE), 0.0)
