"""The threads that async turns and overlapping calls borrow."""

import contextvars
import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from legionpy_sandbox.per_process import PerProcess

_AT_WORK = 16  # turns that do our own work at once, such as building a prompt or storing a reply
_KEPT = 8  # turns that keep their threads while they wait, though nothing ties them to one
_MOST_THREADS = 1024  # with this many in use, a new turn waits before it starts
_IDLE_SECONDS = 5

# Gives what is to be done once its thread is free again, so that the next piece can have that one.
Piece = Callable[[], Callable[[], object] | None]


class Threads:
    """Daemons, so that a tool that never returns can't hold up the exit."""

    def __init__(self, name: str, *, keeps_one: bool = False) -> None:
        self._name, self._keeps_one = name, keeps_one
        self._idle: list[queue.SimpleQueue[Piece]] = []

    def run(self, piece: Piece) -> None:
        """At once, on the thread that was used last, or else on a new one."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            thread = threading.Thread(
                target=self._serve, args=[inbox], name=self._name, daemon=True
            )
            contextvars.Context().run(thread.start)  # or it may keep its first turn alive
        inbox.put(piece)

    def _serve(self, inbox: queue.SimpleQueue[Piece]) -> None:
        while piece := self._next(inbox):
            then = piece()
            del piece
            self._idle.append(inbox)
            if then:
                then()
            del then

    def _next(self, inbox: queue.SimpleQueue[Piece]) -> Piece | None:
        while True:
            try:
                return inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if self._keeps_one and self._idle[-1:] == [inbox]:
                    continue
            try:
                self._idle.remove(inbox)
            except ValueError:  # it has just been taken
                continue
            return None


spare_threads = PerProcess(partial(Threads, "legionpy-tool"))


class Borrower:
    """One async turn, which runs in pieces between its waits."""

    def __init__(self, lender: "Lender") -> None:
        self.lender = lender
        self.asides = 0  # how many `aside` blocks it is in
        self.keeps_thread = False


class _Current(threading.local):
    borrower: Borrower | None = None


_current = _Current()


class Lender:
    """Lends threads to async turns, in order of asking.

    More than a few at our own work would only queue for the interpreter. A turn that steps
    `aside` isn't counted among those, so slow tools hold up nobody else.
    """

    def __init__(self) -> None:
        # One thread stays, so a connection that a tool opened in one turn works in the next.
        self._threads = Threads("legionpy-turn", keeps_one=True)
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._new: deque[tuple[int, Borrower, Piece]] = deque()
        self._resumed: deque[tuple[int, Borrower, Piece]] = deque()
        self._at_work = self._in_use = self._kept = 0

    def run(self, borrower: Borrower, piece: Piece, *, is_new: bool = False) -> None:
        (self._new if is_new else self._resumed).append((next(self._numbers), borrower, piece))
        self.count(0)

    def may_keep_thread(self, borrower: Borrower) -> bool:
        """Under a light load each turn has one thread throughout, which saves handing it over."""
        with self._lock:
            if not borrower.keeps_thread and self._kept < _KEPT:
                borrower.keeps_thread, self._kept = True, self._kept + 1
        return borrower.keeps_thread

    def count(self, at_work: int, in_use: int = 0) -> None:
        """Notes a change, and starts what there is now room for."""
        starting = []
        with self._lock:
            self._at_work += at_work
            self._in_use += in_use
            while self._at_work < _AT_WORK and (line := self._next_line()):
                _, borrower, piece = line.popleft()
                self._at_work += not borrower.asides
                self._in_use += 1
                starting.append(partial(self._lend, borrower, piece))
        for each in starting:
            self._threads.run(each)

    def _next_line(self) -> deque[tuple[int, Borrower, Piece]] | None:
        # A turn that has started always goes on, since those with threads may be waiting for it.
        if not self._new or self._in_use >= _MOST_THREADS:
            return self._resumed
        return self._resumed if self._resumed and self._resumed[0] < self._new[0] else self._new

    def write_off(self, borrower: Borrower) -> None:
        """A hung tool has its thread, which no new turn is to wait for. It has stepped aside."""
        self._release_kept(borrower)
        self.count(0, -1)

    def _release_kept(self, borrower: Borrower) -> None:
        if borrower.keeps_thread:  # so that was its last piece
            with self._lock:
                self._kept -= 1

    def _lend(self, borrower: Borrower, piece: Piece) -> Callable[[], None] | None:
        _current.borrower = borrower
        then = piece()
        _current.borrower = None
        if then is None:  # it has been written off
            return None
        at_work = not borrower.asides
        self._release_kept(borrower)

        def give_back() -> None:
            then()
            self.count(-at_work, -1)

        return give_back


class _Aside:
    """Around whatever may take long: the user's code, a snippet, or a wait that blocks."""

    def __enter__(self) -> None:
        if borrower := _current.borrower:
            borrower.asides += 1
            if borrower.asides == 1:
                borrower.lender.count(-1)

    def __exit__(self, *_: object) -> None:
        if borrower := _current.borrower:
            borrower.asides -= 1
            if not borrower.asides:
                borrower.lender.count(1)


aside = _Aside()
_lenders = PerProcess[dict[int, Lender]](dict)


def lender_for(level: int) -> Lender:
    lenders = _lenders.get()
    return lenders.get(level) or lenders.setdefault(level, Lender())
