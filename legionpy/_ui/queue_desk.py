"""Hands the page's messages and decisions to workers, through Temporal."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from legionpy._agent.agent import Agent
from legionpy._agent.decisions import Decision
from legionpy._base.errors import LegionError, NotFoundError
from legionpy._base.files import File
from legionpy._temporal.client import Client, Turn
from legionpy._ui.desk import Queued, Recipient, State, largest_folder

_MOST_REMEMBERED = 1000


class QueueDesk:
    def __init__(self, agents: Mapping[str, Agent], task_queue: str) -> None:
        self.agents = agents
        self.most_file_bytes = largest_folder(agents)
        self._clients = {
            name: Client(agent, task_queue=task_queue) for name, agent in agents.items()
        }
        # Only to show that they wait: the store has them, and they outlast this process.
        self._sent: dict[tuple[str, str], tuple[Turn, Queued]] = {}
        self._lock = threading.Lock()

    def send(self, to: Recipient, text: str, key: str, files: Sequence[File] = ()) -> None:
        self._remember(self._submit(to, text, key, files), Queued(key, text))

    def resume(self, to: Recipient, decision: Decision | None) -> None:
        turn = self._latest(to)
        if decision is None:  # a message that is submitted again goes on from where it stopped
            chat = self.agents[to.agent].conversation(to.id, identity=to.identity)
            self.send(to, chat.results()[-1].task, turn.key)
        elif decision.verb == "approve":
            ids, by = decision.ids, decision.by
            turn.approve(ids, arguments=decision.arguments, rest=decision.rest, by=by)
        elif decision.verb == "deny":
            turn.deny(decision.ids, decision.text, by=decision.by)
        else:
            turn.answer(decision.ids[0], decision.text, by=decision.by)

    def cancel(self, to: Recipient) -> None:
        self._latest(to).cancel()

    def state(self, id: str, entries: int) -> State:
        with self._lock:
            sent = [each for (conversation, _), each in self._sent.items() if conversation == id]
        queued = []
        for turn, item in sent:
            try:
                if turn.poll() is None:
                    queued.append(item)
                else:
                    with self._lock:
                        self._sent.pop((id, item.key), None)
            except LegionError as error:
                queued.append(replace(item, error=str(error)))
        return State(queued=tuple(queued))

    def close(self) -> None:
        """Nothing runs here."""

    def _submit(self, to: Recipient, text: str, key: str, files: Sequence[File] = ()) -> Turn:
        client = self._clients[to.agent]
        return client.submit(text, conversation=to.id, identity=to.identity, key=key, files=files)

    def _latest(self, to: Recipient) -> Turn:
        try:
            return self._clients[to.agent].turn(to.id, identity=to.identity)
        except NotFoundError:
            raise NotFoundError(
                "This turn was not submitted to workers, so they can't continue it. Use "
                "`legionpy ui` without --task-queue, or `legionpy runs`."
            ) from None

    def _remember(self, turn: Turn, item: Queued) -> None:
        with self._lock:
            self._sent[turn.conversation_id, item.key] = turn, item
            if len(self._sent) > _MOST_REMEMBERED:
                del self._sent[next(iter(self._sent))]
