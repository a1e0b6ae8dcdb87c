"""From a client's thread to conversations: the first one, and a branch for each edit."""

import hashlib
import json
import threading
from collections import OrderedDict

from legionpy._agent.agent import Agent, registry_of
from legionpy._agent.turns import Turns
from legionpy._agui.errors import Refusal
from legionpy._base.errors import BusyError, ConfigError

MOST_BRANCHES = 100
_LONGEST_GAP = 10  # old branches that may have been deleted, before one that is still found
MOST_UNSTORED = 1000  # threads that are remembered without a store


class Threads:
    """Its methods block."""

    def __init__(self, agent: Agent) -> None:
        self.registry = registry_of(agent)
        self._unstored: OrderedDict[str, list[Turns]] = OrderedDict()
        self._lock = threading.Lock()

    def branches(self, thread: "Thread") -> list[str]:
        """The ids of its conversations, oldest first. The last one is what the client sees."""
        if (store := self.registry.store) is None:
            with self._lock:
                return [turns.stored.id for turns in self._unstored.get(thread.stem, ())]
        found: list[str] = []
        number = last = 0
        while number < min(last + _LONGEST_GAP, MOST_BRANCHES):
            # One with no entries is still being made, or its maker has died.
            if (info := store.info(thread.branch(number))) and info.entries:
                found.append(info.id)
                last = number
            number += 1
        return found

    def keep(self, thread: "Thread", turns: Turns) -> None:
        """Notes that it is in use, which matters only without a store."""
        if self.registry.store is not None:
            return
        with self._lock:
            known = self._unstored.setdefault(thread.stem, [])
            if turns not in known:
                known.append(turns)
            self._unstored.move_to_end(thread.stem)
            idle = (stem for stem, kept in self._unstored.items() if not kept[-1].stored.running)
            oldest = next(idle, None) if len(self._unstored) > MOST_UNSTORED else None
            forgotten = self._unstored.pop(oldest) if oldest else []
        for each in forgotten:
            self.registry.forget(each)


class Thread:
    """One identity's. Its ids derive from that, so no thread id leads to another's."""

    def __init__(self, threads: Threads, identity: str, id: str) -> None:
        self.id, self.identity = id, identity
        names = json.dumps([threads.registry.setup.name, identity, id]).encode()
        self.stem = f"agui-{hashlib.sha256(names).hexdigest()[:32]}-"
        self._threads = threads

    def branch(self, number: int) -> str:
        return f"{self.stem}{number}"

    def branches(self) -> list[str]:
        return self._threads.branches(self)

    def open(self, branch: str) -> Turns:
        return self._threads.registry.open(branch, self.identity)

    def use(self, branch: str) -> Turns:
        self._threads.keep(self, turns := self.open(branch))
        return turns

    def fork(self, branches: list[str], source: str | None, turns: int) -> Turns:
        """The branch after these, with the first turns of `source`."""
        number = int(branches[-1].removeprefix(self.stem)) + 1 if branches else 0
        if number >= MOST_BRANCHES:
            raise Refusal("invalid", "This conversation has had too many edits. Start a new one.")
        id = self.branch(number)
        if source:
            try:
                self._threads.registry.fork(self.open(source), turns, id)
            except ConfigError:
                raise BusyError("Another request has made this branch.") from None
        return self.use(id)
