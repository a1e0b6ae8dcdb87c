"""The right to append to one conversation."""

import secrets
import threading
from collections.abc import Sequence
from functools import partial

from legionpy._base.errors import BusyError, StoreError
from legionpy._store import contents, digest, text, usage
from legionpy._store.database import Database
from legionpy._store.lease import Lease
from legionpy._store.protocol import Progress
from legionpy_sandbox.per_process import PerProcess

# The count also stops a writer whose last entries a restored or failed-over database has lost.
_FENCE = """
    UPDATE legionpy_conversations SET
        entries = entries + :count, tokens = tokens + :tokens, steps = steps + :steps,
        status = coalesce(:status, status), updated = :now,
        cost = cost + :cost, decided = coalesce(:decided, decided),
        title = CASE WHEN title = '' THEN :title ELSE title END,
        search = CASE WHEN title = '' THEN search || :search ELSE search END
    WHERE id = :id AND writer = :token AND entries = :position"""
_IS_STORED = """
    SELECT 1 FROM legionpy_conversations
    WHERE id = :id AND writer = :token AND entries - :count = :position"""
_INSERT = """
    INSERT INTO legionpy_entries (conversation, position, body)
    SELECT id, entries - :count + number - 1, body FROM fenced, batch"""


class SqlWriter:
    def __init__(
        self, database: Database, lease: PerProcess[Lease], id: str, kept_seconds: float | None
    ) -> None:
        """`kept_seconds` is how long its usage is remembered; None if it doesn't count."""
        # Random rather than a counter, which would start again with a deleted and recreated id.
        self.token = secrets.token_hex(16)
        self.position = 0
        self._database = database
        self._lease = lease
        self._id = id
        self._kept_seconds = kept_seconds
        self._lock = threading.Lock()
        self._refusal: tuple[type[StoreError], str] | None = None

    def append(self, entries: Sequence[bytes], progress: Progress | None = None) -> None:
        if not self._lease.get().covers(self.token):
            raise StoreError(
                f"The writer of conversation {self._id!r} is closed, or was opened before this "
                "process forked. Open the conversation again."
            )
        with self._lock:
            if self._refusal:
                kind, message = self._refusal
                raise kind(message)
            # Set first, so that it holds however the attempt ends. The caller can't know whether
            # a failed append was stored, and going on would leave a gap or a duplicate.
            self._refusal = (
                StoreError,
                f"An earlier write to conversation {self._id!r} failed. Resume the conversation "
                "to continue from what was stored.",
            )
            if not self._store(text.bodies(entries), progress or Progress()):
                message = (
                    f"Conversation {self._id!r} was taken over by another turn, deleted or "
                    "restored from a backup, so this turn can no longer write to it."
                )
                self._refusal = (BusyError, message)
                raise BusyError(message)
            self.position += len(entries)
            self._refusal = None

    def _store(self, bodies: list[str], progress: Progress) -> bool:
        title = text.title(progress.title or "")
        said = digest.digest_of(bodies, partial(contents.read, self._database))
        parameters = {
            "id": self._id,
            "token": self.token,
            "position": self.position,
            "count": len(bodies),
            "tokens": progress.tokens,
            "steps": progress.steps,
            "cost": progress.cost if progress.tokens or progress.cost else 0.0,
            "status": progress.status,
            "words": said.words,
            "part": digest.part_of(self.position),
            "decided": said.decided,
            "title": title,
            "search": text.searchable(title),
            "kept_seconds": self._kept_seconds,
        }
        counts = self._kept_seconds is not None and (progress.tokens or progress.steps)
        inserts = [_INSERT, usage.RECORD] if counts else [_INSERT]
        inserts += [digest.RECORD] if said.words else []
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            if self._database.append(_FENCE, inserts, parameters, bodies):
                return True
            if attempts == 1:
                return False
            # An earlier attempt may have been committed, and only its answer lost. The count
            # then kept this one out.
            with self._database.reading() as cursor:
                return bool(cursor.rows(_IS_STORED, parameters))

        return self._database.persist(attempt)

    def close(self) -> None:
        lease = self._lease.get()
        if not lease.covers(self.token):
            return
        released = False
        try:
            lease.release(self._id, self.token)
            released = True
        except StoreError:
            pass
        finally:
            lease.discard(self.token, released=released)
