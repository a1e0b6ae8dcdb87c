"""Copies the start of a conversation into a new one. Nothing runs, and no usage is counted."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from legionpy._base.content import MissingContent
from legionpy._journal import entries
from legionpy._journal.log import Journal, decode_all
from legionpy._journal.records import derive_id
from legionpy._journal.stored import StoredJournal


def log_of(stored: StoredJournal) -> list[entries.Entry]:
    """As it is now, although a turn may be adding to it."""
    if stored.store is None:
        return list(stored.journal.log or ())
    return decode_all(stored.store.read(stored.id))


def view_of(log: Iterable[entries.Entry], source: StoredJournal) -> Journal:
    journal = Journal(source.journal.contents.twin(), is_lazy=True)
    journal.stage(*log)
    return journal


def first_turns(log: list[entries.Entry], count: int) -> list[entries.Entry]:
    starts = [at for at, entry in enumerate(log) if _starts_turn(entry)]
    kept = log[: starts[count]] if count < len(starts) else log.copy()
    while kept and type(kept[-1]) is entries.ContentAdded:  # it is the next turn's
        kept.pop()
    return kept


def _starts_turn(entry: entries.Entry) -> bool:
    return type(entry.entry if type(entry) is entries.Large else entry) is entries.TurnStarted


def copy_id(fork_id: str, child_id: str) -> str:
    """Of a fork's copy of a sub-agent's conversation."""
    return derive_id(fork_id, child_id)


def named_child_id(parent: StoredJournal, *name: str) -> str:
    """In a fork it is the id of the copy, whether or not there was anything to copy."""
    first, *forks = (*parent.journal.sources, parent.id)
    id = derive_id(first, *name)
    for fork_id in forks:
        id = copy_id(fork_id, id)
    return id


def write_copy(log: list[entries.Entry], source: StoredJournal, copy: StoredJournal) -> None:
    """`copy` is empty and is being written. It gets all of the entries, or none."""
    then, journal = view_of(log, source), copy.journal
    if copy.store is None:
        journal.contents = then.contents
        for file in then.files.values():
            if not then.contents.has(file.hash):
                raise MissingContent(
                    f"The file {file.name!r} is no longer kept as it was then: without a store, "
                    "earlier versions are kept up to Limits.disk_mb. Give the Agent a store=."
                )
    blobs = then.lineage().blobs_of_turns(float("inf"))
    _hold(journal, {(each.hash, each.size) for each in (*_contents_in(log), *blobs) if each.hash})
    own = (_with_own_child(entry, copy.id) for entry in log if type(entry) is not entries.Forked)
    journal.inherit([entries.Forked((*then.sources, source.id)), *own])


def _hold(journal: Journal, contents: set[tuple[str, int]]) -> None:
    """So that they outlast the original. A checkpoint that it has let go of is replayed."""
    try:
        journal.contents.share(contents)
    except MissingContent:
        for each in contents:
            with contextlib.suppress(MissingContent):
                journal.contents.share([each])


def _contents_in(part: Any) -> Iterator[entries.FileVersion | entries.Stretch]:
    if isinstance(part, entries.FileVersion | entries.Stretch):
        yield part
    elif isinstance(part, Struct | dict):
        yield from _contents_in(astuple(part) if isinstance(part, Struct) else [*part.values()])
    elif isinstance(part, tuple | list):
        for each in part:
            yield from _contents_in(each)


def _with_own_child(entry: entries.Entry, fork_id: str) -> entries.Entry:
    if type(entry) is entries.ChildStarted:
        return replace(entry, conversation_id=copy_id(fork_id, entry.conversation_id))
    return entry
