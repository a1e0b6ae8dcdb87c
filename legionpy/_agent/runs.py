"""`Runs`: stored conversations, with no agent and no tools at hand."""

import json
import os
from dataclasses import asdict
from typing import Any, Self

from legionpy._base.errors import BusyError, NotFoundError
from legionpy._base.json import jsonable
from legionpy._engine.results import Result, Step, result_of
from legionpy._journal.contents import Contents
from legionpy._journal.log import Journal
from legionpy._journal.values import plain
from legionpy._store import open_store
from legionpy._store.protocol import ConversationInfo, Status, Store


class Runs:
    """Lists, reads, exports and deletes the conversations in a store."""

    def __init__(self, store: str | os.PathLike[str] | Store) -> None:
        self._owns_store = not isinstance(store, Store)
        # A mistyped path is an error, not a new and empty store.
        self._store = store if isinstance(store, Store) else open_store(store, create=False)

    def find(
        self,
        *,
        agent: str | None = None,
        identity: str | None = None,
        status: Status | None = None,
        parent: str | None = None,
        search: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[ConversationInfo]:
        """Most recently updated first. Sub-agents' conversations are listed by their `parent`."""
        return self._store.find(
            agent=agent,
            identity=identity,
            status=status,
            parent=parent,
            search=search,
            limit=limit,
            offset=offset,
        )

    def read(self, id: str) -> list[Result]:
        """Its turns, oldest first. Records and typed answers come as plain data."""
        return self._results(id, self._documents(id))

    def export(self, id: str) -> str:
        """JSON: its turns in readable form, its whole log, and the same for its sub-agents."""
        return json.dumps(self._export(id), indent=2)

    def delete(self, id: str) -> None:
        """For good, with its sub-agents' conversations."""
        info = self._store.info(id)
        parent = self._store.info(info.parent) if info and info.parent else None
        if parent and parent.status in ("running", "paused", "failed"):
            # Resuming the parent would start it afresh, and repeat what it has done.
            raise BusyError(
                f"Conversation {id!r} is a sub-agent's, and its parent's turn can still continue. "
                f"Delete the parent, {parent.id!r}, or finish its turn first."
            )
        if not self._store.delete(id):
            raise _not_found(id)

    def close(self) -> None:
        """Closes the store, if it was opened here."""
        if self._owns_store:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _documents(self, id: str) -> list[bytes]:
        documents = self._store.read(id)
        if not documents and self._store.info(id) is None:
            raise _not_found(id)
        return documents

    def _results(self, id: str, documents: list[bytes]) -> list[Result]:
        journal = Journal(Contents(self._store, id))
        journal.load(documents)
        answers = [turn.ended.answer if turn.ended else b"" for turn in journal.turns]
        return [
            result_of(id, turn, plain(answer) if answer else None, plain, journal.contents)
            for turn, answer in zip(journal.turns, answers, strict=True)
        ]

    def _export(self, id: str) -> dict[str, Any]:
        info, documents = self._store.info(id), self._documents(id)
        if info is None:
            raise _not_found(id)
        children = self._store.find(parent=id, limit=1_000_000)
        return {
            **asdict(info),
            "turns": [jsonable(_turn(result)) for result in self._results(id, documents)],
            "log": [json.loads(document) for document in documents],
            "subagents": [self._export(child.id) for child in children],
        }


def _turn(result: Result) -> dict[str, Any]:
    shown = ("task", "status", "reason", "guess", "pending", "usage")
    return {
        **{name: getattr(result, name) for name in shown},
        "output": result.output if result.status == "done" else None,
        "steps": [_step(step) for step in result.steps],
    }


def _step(step: Step) -> dict[str, Any]:
    shown = ("number", "reply", "code", "stdout", "text", "error", "tool_calls", "usage", "seconds")
    files = [{"name": file.name, "size": file.size} for file in step.files.values()]
    return {**{name: getattr(step, name) for name in shown}, "files": files}


def _not_found(id: str) -> NotFoundError:
    return NotFoundError(f"There is no conversation {id!r} in this store. find() lists them.")
