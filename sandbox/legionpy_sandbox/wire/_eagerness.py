"""In a loop of quick tool calls, waking a sleeping process takes as long as the call itself."""

import select
from time import monotonic

_SECONDS = 0.0002
_LONGEST_REST = 1024  # waits


class Eagerness:
    """Looks out for an answer for a moment, before the caller sleeps until it comes.

    That is wasted if the other side is slow, or needs this very core. So each miss leaves out
    four times as many of the next waits as the one before it did.
    """

    def __init__(self, descriptor: int) -> None:
        self._rest = self._next_rest = 0
        self._poll = None
        if hasattr(select, "poll") and descriptor >= 0:
            self._poll = select.poll()
            self._poll.register(descriptor, select.POLLIN)

    def finds_data(self) -> bool:
        if self._rest or self._poll is None:
            self._rest -= 1
            return False
        poll, deadline = self._poll.poll, monotonic() + _SECONDS
        while not poll(0):
            if monotonic() > deadline:
                self._rest = self._next_rest
                self._next_rest = min(4 * self._rest + 1, _LONGEST_REST)
                return False
        self._next_rest //= 2
        return True
