"""A conversation's large values, by hash. Entries name them, so each is kept and stored once."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import cast

from legionpy._base.content import Content, copy_of
from legionpy._base.content import MissingContent as MissingContent
from legionpy._base.files import File, file_of
from legionpy._journal.entries import ContentAdded, FileVersion
from legionpy._store.protocol import ContentStore, Store


class Contents:
    """A store that is no `ContentStore` gets each content in the log itself, as entries."""

    def __init__(self, store: Store | None = None, id: str = "") -> None:
        self._id = id
        self._store = cast(ContentStore, store) if hasattr(store, "put_contents") else None
        self.is_in_log = store is not None and self._store is None
        self._here: dict[str, Content] = {}  # oldest first
        self._unsaved: list[Content] = []
        self._arriving: list[bytes] = []
        self._inputs: set[str] = set()  # those that no replay could make again
        self._added = 0  # since it was trimmed
        self._blobs: dict[str, Content | None] = {}  # of checkpoints; None if only the store has it
        self._superseded: set[str] = set()

    @property
    def takes_values(self) -> bool:
        return self._store is not None or self.is_in_log

    @property
    def has_blobs(self) -> bool:
        return bool(self._blobs)

    def twin(self) -> "Contents":
        """It has all that this one has now, and changes apart from it."""
        twin = Contents()
        twin._store, twin._here, twin._blobs = self._store, self._here.copy(), self._blobs.copy()
        twin._inputs = self._inputs.copy()
        return twin

    def share(self, others: Iterable[tuple[str, int]]) -> None:
        """Holds what another conversation has stored. Each is a hash and a size."""
        if self._store:
            self._store.put_contents(self._id, [Stored(self._store, *each) for each in others])

    def add_value(self, content: Content) -> None:
        """For the store alone, where that can give it back: its entry has it in memory."""
        if self.is_in_log:
            self.add(content)
        else:
            self._unsaved.append(content)

    def add_blob(self, content: Content) -> None:
        self._superseded.discard(content.hash)
        self._blobs[content.hash] = content
        if self._store or self.is_in_log:
            self._unsaved.append(content)

    def note_blobs(self, hashes: Iterable[str]) -> None:
        for hash in hashes:
            self._blobs.setdefault(hash, None)

    def keep_blobs(self, needed: Iterable[str]) -> None:
        """The store lets go of the others once the entries that supersede them are in it."""
        for hash in self._blobs.keys() - set(needed):
            del self._blobs[hash]
            if self._store:
                self._superseded.add(hash)
        self._unsaved[:] = [each for each in self._unsaved if each.hash not in self._superseded]

    def release(self) -> None:
        if self._store and self._superseded:
            hashes, self._superseded = self._superseded, set()
            self._store.release_contents(self._id, hashes)

    def add(self, content: Content, *, is_output: bool = False) -> None:
        """It is stored before the next entry is."""
        known = self._here.pop(content.hash, None)
        self._here[content.hash] = known or content
        self._added += _weight(content)
        if not is_output:
            self._inputs.add(content.hash)
        if known is None and (self._store or self.is_in_log):
            self._unsaved.append(content)

    def get(self, hash: str, size: int) -> Content:
        """Reading it raises `StoreError` if it is gone."""
        return self._here.get(hash) or self._blobs.get(hash) or Stored(self._store, hash, size)

    def file(self, version: FileVersion) -> File:
        return file_of(version.name, self.get(version.hash, version.size))

    def has(self, hash: str) -> bool:
        return self._store is not None or hash in self._here

    def trim(self, needed: Iterable[FileVersion], most_bytes: int) -> None:
        """Keeps about this much that isn't `needed`. The oldest outputs go first."""
        if self.is_in_log or self._added <= most_bytes // 8:
            return
        self._added, kept = 0, {file.hash for file in needed}
        spare = [hash for hash in self._here if hash not in kept]
        excess = sum(_weight(self._here[hash]) for hash in spare) - most_bytes
        for hash in sorted(spare, key=self._inputs.__contains__):
            if excess <= 0:
                return
            excess -= _weight(self._here.pop(hash))
            self._inputs.discard(hash)

    def save(self) -> Iterator[ContentAdded]:
        """Stores what is new. Gives the entries to append in place of that, if there are any."""
        new = [self._unsaved.pop() for _ in range(len(self._unsaved))]  # a tool may be adding one
        if new and self._store:
            self._store.put_contents(self._id, new)
            self._blobs.update((each.hash, None) for each in new if each.hash in self._blobs)
        for content in () if self._store else new:
            start = 0
            for piece in content.pieces() if content.size else [b""]:
                yield ContentAdded(content.size, start, piece)
                start += len(piece)

    def load(self, entry: ContentAdded) -> None:
        if entry.start == 0:  # a crash may have cut the last one short
            self._arriving = []
        self._arriving.append(entry.data)
        if entry.start + len(entry.data) == entry.size:
            content, self._arriving = copy_of(self._arriving), []
            self._here[content.hash] = content


def _weight(content: Content) -> int:
    """Small ones are in memory, of which there is less."""
    return max(content.size, 16 * 1024)


class Stored(Content):
    is_here = False

    def __init__(self, store: ContentStore | None, hash: str, size: int) -> None:
        self._store = store
        self.hash = hash
        self.size = size

    def pieces(self) -> Iterator[bytes]:
        if self._store is None:
            raise MissingContent(
                "This version of the file is no longer kept: without a store, earlier versions "
                "are kept up to Limits.disk_mb. Give the Agent a store= to keep them all."
            )
        digest = hashlib.sha256()
        for piece in self._store.read_content(self.hash):
            digest.update(piece)
            yield piece
        if digest.hexdigest() != self.hash:
            raise MissingContent(
                f"The content of a file (SHA-256 {self.hash[:12]}) is missing from the store, or "
                "damaged. Its conversation may have been deleted; if not, restore a backup."
            )
