"""Hands the page's messages and decisions to workers, through Temporal."""

import threading
from collections.abc import Mapping
from dataclasses import replace

from legionpy._agent.agent import Agent
from legionpy._agent.decisions import Decision
from legionpy._base.errors import LegionError
from legionpy._temporal.client import Client, Turn
from legionpy._ui.desk import Queued, Recipient, State

_MOST_REMEMBERED = 1000


class QueueDesk:
    def __init__(self, agents: Mapping[str, Agent], task_queue: str) -> None:
        self.agents = agents
        self._clients = {
            name: Client(agent, task_queue=task_queue) for name, agent in agents.items()
        }
        # Only to show that they wait: the store has them, and they outlast this process.
        self._sent: dict[tuple[str, str], tuple[Turn, Queued]] = {}
        self._lock = threading.Lock()

    def send(self, to: Recipient, text: str, key: str) -> None:
        self._remember(self._submit(to, text, key), Queued(key, text))

    def resume(self, to: Recipient, decision: Decision | None) -> None:
        turn = self._latest(to)
        if decision:
            texts = () if decision.verb == "approve" else (decision.text,)
            for id in decision.ids:
                getattr(turn, decision.verb)(id, *texts, by=decision.by)
                self._remember(turn, Queued.decision(id, decision.verb, decision.text))
        else:  # a message that is submitted again goes on from where it stopped
            chat = self.agents[to.agent].conversation(to.id, identity=to.identity)
            self._submit(to, chat.results()[-1].task, turn.key)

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

    def _submit(self, to: Recipient, text: str, key: str) -> Turn:
        client = self._clients[to.agent]
        return client.submit(text, conversation=to.id, identity=to.identity, key=key)

    def _latest(self, to: Recipient) -> Turn:
        return self._clients[to.agent].turn(to.id, identity=to.identity)

    def _remember(self, turn: Turn, item: Queued) -> None:
        with self._lock:
            self._sent[turn.conversation_id, item.key] = turn, item
            if len(self._sent) > _MOST_REMEMBERED:
                del self._sent[next(iter(self._sent))]
