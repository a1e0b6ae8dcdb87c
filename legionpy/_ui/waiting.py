"""The calls that wait for a person, as cards, and the decisions that are on their way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from legionpy._agent.agent import Agent, registry_of
from legionpy._base.files import File
from legionpy._engine.tray import Tray
from legionpy._journal.contents import Contents
from legionpy._journal.entries import Hold
from legionpy._journal.stored import StoredJournal
from legionpy._journal.views import pending_of
from legionpy._store.decisions import Row
from legionpy._store.protocol import ConversationInfo, Store
from legionpy._ui import editing, values
from legionpy._ui.desk import Queued, State
from legionpy._ui.markdown import markdown
from legionpy._ui.rendering import link
from legionpy._ui.values import Excerpt, excerpt

_MOST_CARDS = 25  # of one conversation
_FOR_APPROVAL = 100_000  # characters


@dataclass(frozen=True, slots=True)
class Card:
    hold: Hold
    reason: Excerpt
    question: Markup
    arguments: Excerpt
    boxes: list[editing.Box]
    files: list[File]
    refusal: str  # of an earlier edit
    lacks_rule: bool  # the agent that would go on is not one that asks before this function


@dataclass(frozen=True, slots=True)
class Waiting:
    cards: list[Card]
    count: int  # with those that have no card yet
    queued: list[Queued]

    @property
    def approvals(self) -> int:
        return sum(card.hold.kind == "approval" for card in self.cards)


def holds_in(store: Store, info: ConversationInfo) -> tuple[list[Hold], Contents]:
    """Reads only its last step."""
    return StoredJournal(info.id, info.agent, info.identity, store, info.parent).holds()


def tray_of(store: Store, info: ConversationInfo, state: State) -> dict[str, Row]:
    if info.status != "paused":
        return {}
    return Tray(StoredJournal(info.parent or info.id, store=store)).rows() | state.decisions


def waiting(
    id: str, holds: Sequence[Hold], contents: Contents, tray: Mapping[str, Row], agent: Agent | None
) -> Waiting:
    decided = {call: row for call, row in tray.items() if row.state != "failed"}
    undecided = [hold for hold in holds if hold.id not in decided]
    return Waiting(
        [_card(id, hold, contents, tray.get(hold.id), agent) for hold in undecided[:_MOST_CARDS]],
        len(undecided),
        [_queued(hold, decided[hold.id]) for hold in holds if hold.id in decided][:_MOST_CARDS],
    )


def files_in(value: Any) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from files_in(item)


def _card(
    id: str, hold: Hold, contents: Contents, refused: Row | None, agent: Agent | None
) -> Card:
    given = pending_of(hold, contents).arguments
    whole = {
        part: link("text", id=id, pending=hold.id, part=part) for part in ("question", "arguments")
    }
    reason = excerpt([hold.text], _FOR_APPROVAL, whole["question"])
    is_question = hold.kind == "question"
    whose = f" by {refused.decision.by}" if refused and refused.decision.by else ""
    return Card(
        hold=hold,
        reason=reason,
        question=markdown(reason.text) if is_question else Markup(),
        arguments=excerpt(_readable(given), _FOR_APPROVAL, whole["arguments"]),
        boxes=[] if is_question else editing.boxes(given),
        files=list(files_in(given))[:_MOST_CARDS],
        refusal=f"An edit{whose} was refused. {refused.error}" if refused else "",
        lacks_rule=agent is not None and hold.conversation_id == id and _lacks_rule(agent, hold),
    )


def _readable(arguments: Mapping[str, Any]) -> Iterator[str]:
    """A letter is read by its lines. Each is marked, so none can pass for another argument."""
    for position, (name, value) in enumerate(arguments.items()):
        yield "\n" if position else ""
        is_letter = isinstance(value, str) and "\n" in value and name.isidentifier()
        if is_letter and value.replace("\n", "").isprintable():
            yield f"{name}=" + f"\n{value}".replace("\n", "\n│ ")
        else:
            yield from values.arguments({name: value})


def _lacks_rule(agent: Agent, hold: Hold) -> bool:
    """`-t shop.py` gives the tools of the agent that held a call, but not its rules."""
    if hold.kind != "approval" or hold.text:  # a hook or the guard held it, and said why
        return False
    try:
        operation = registry_of(agent).setup.offering.operation(hold.name)
    except Exception:  # only the running turn knows what some names mean
        return False
    return not (operation.takes_instance or operation.callee.approval_rules)


def _queued(hold: Hold, row: Row) -> Queued:
    decision = row.decision
    verdict = {"approve": "approved", "deny": "denied", "answer": "answered"}[decision.verb]
    text = f"{hold.name} {verdict}{decision.by and f' by {decision.by}'}"
    text += f": {decision.text}" if decision.text else "."
    if row.state == "waiting":
        return Queued(hold.id, text)
    return Queued(hold.id, text, waits_for="Waiting for the call that is running")
