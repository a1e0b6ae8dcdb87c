"""The journals of the conversations that were looked at last, so that only news is read."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from markupsafe import Markup

from legionpy._base.errors import NotFoundError
from legionpy._journal.contents import Contents
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord
from legionpy._store.protocol import ConversationInfo, Store

_MOST_CONVERSATIONS = 64
_MOST_BYTES = 256 * 2**20


@dataclass(eq=False)
class LoadedJournal:
    journal: Journal
    # Steps and answers that can no longer change.
    drawn: dict[tuple[str, int], Markup] = field(default_factory=dict)
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Shelf:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._readings: OrderedDict[tuple[str, float], LoadedJournal] = OrderedDict()
        self._lock = threading.Lock()

    def info(self, id: str) -> ConversationInfo:
        if info := self.store.info(id):
            return info
        raise NotFoundError(f"There is no conversation {id[:200]!r}. It may have been deleted.")

    @contextmanager
    def open(self, info: ConversationInfo) -> Iterator[LoadedJournal]:
        key = info.id, info.created  # an id can be deleted and used again
        with self._lock:
            new = LoadedJournal(Journal(Contents(self.store, info.id), is_lazy=True))
            reading = self._readings.setdefault(key, new)
            self._readings.move_to_end(key)
            while len(self._readings) > 1 and self._is_full():
                self._readings.popitem(last=False)
        with reading.lock:
            if reading.journal.failure:
                raise reading.journal.failure.with_traceback(None)
            if reading.journal.stored < info.entries:
                documents = self.store.read(info.id, reading.journal.stored)
                reading.size += sum(map(len, documents))
                reading.journal.load(documents)
            yield reading

    def turns(self, id: str) -> list[TurnRecord]:
        if (info := self.store.info(id)) is None:
            return []
        with self.open(info) as reading:
            return list(reading.journal.turns)

    def _is_full(self) -> bool:
        size = sum(reading.size for reading in self._readings.values())
        return size > _MOST_BYTES or len(self._readings) > _MOST_CONVERSATIONS
