"""Outcomes that this process has, and that the store failed to take.

They belong to no agent or journal, since the turn may be resumed through new ones.
"""

from typing import NamedTuple

from legionpy._base.content import Content
from legionpy._journal.entries import CallFinished
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord
from legionpy_sandbox.per_process import PerProcess

_MOST = 10_000  # beyond these, the oldest is unknown, as it would be in another process


class _Outcome(NamedTuple):
    finished: CallFinished
    contents: list[Content]  # of its files


_outcomes = PerProcess[dict[tuple[str, int, int], _Outcome]](dict)


def store(journal: Journal, call: CallRecord, finished: CallFinished) -> None:
    """Appends the outcome, and keeps it here if that fails."""
    try:
        journal.append(finished)
    except BaseException:
        outcomes = _outcomes.get()
        contents = [journal.contents.get(file.hash, file.size) for file in finished.files]
        outcomes[_name(call)] = _Outcome(finished, contents)
        for name in list(outcomes)[:-_MOST]:
            outcomes.pop(name, None)
        raise


def recover(journal: Journal, call: CallRecord) -> CallFinished | None:
    """Stores the outcome of a call that has started, if it is here."""
    if (kept := _outcomes.get().pop(_name(call), None)) is None:
        return None
    for content in kept.contents:
        journal.contents.add(content)
    store(journal, call, kept.finished)
    return kept.finished


def _name(call: CallRecord) -> tuple[str, int, int]:
    return call.key, call.step_number, call.made.index  # a retry shares only the key
