"""Records what people decide about a waiting turn, for it and for its sub-agents."""

import contextlib
import copy
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import msgspec

from legionpy._base.errors import BusyError, ConfigError, LegionError, NotFoundError, optional
from legionpy._base.stop import Stop
from legionpy._base.text import one_line, safe_repr, storable
from legionpy._base.threads import aside
from legionpy._engine.endings import end_turn
from legionpy._engine.state import RunningTurn
from legionpy._engine.tray import Tray, entry_of, name_of
from legionpy._journal.entries import Decided, Hold, TurnReopened
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord, random_id
from legionpy._journal.stored import StoredJournal
from legionpy._journal.values import plain
from legionpy._journal.views import Pending, decision_of, pending_of
from legionpy._store.decisions import Row, State, StoredDecision, Verb
from legionpy._store.protocol import Store
from legionpy._tools import SELF, Crossing, Offering
from legionpy._tools.define.masking import MASKED

PATIENCE_SECONDS = 3.0  # that a decision waits for another's turn, before it is left to that
_IF_STUCK = " If no process is running the turn, call resume()."


@dataclass(frozen=True, slots=True)
class Decision:
    verb: Verb
    ids: tuple[str, ...]
    text: str = ""
    by: str = ""
    arguments: Mapping[str, Any] | None = None
    rest: bool = False

    @classmethod
    def of(
        cls,
        verb: Verb,
        id: str | Iterable[str],
        text: str = "",
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        rest: bool = False,
    ) -> Self:
        """From what a caller gave."""
        ids = [*id] if isinstance(id, Iterable) and not isinstance(id, str) else [id]
        if not all(isinstance(each, str) for each in ids):
            raise ConfigError(f"{verb} takes a pending call's id: result.pending[0].id.")
        if not ids:
            raise ConfigError(f"{verb} was given no ids. Take them from result.pending.")
        if not isinstance(text, str):
            raise ConfigError(f"{verb} takes text, not a {type(text).__name__}.")
        if not isinstance(rest, bool):
            raise ConfigError(f"rest= takes True or False, not a {type(rest).__name__}.")
        ids = list(dict.fromkeys(ids))
        if arguments is not None:
            if not isinstance(arguments, Mapping) or not all(type(n) is str for n in arguments):
                raise ConfigError('arguments= takes a dict by name, such as {"amount": 5}.')
            if len(ids) > 1:
                raise ConfigError("arguments= edits one call. Approve the others separately.")
        by = storable(optional("by", by, str) or "")
        return cls(verb, tuple(ids), storable(text), by, arguments, rest)

    def check(self, journal: Journal, turn: TurnRecord) -> list[Hold]:
        """Gives the calls that it is about, which must all be pending."""
        pending = {hold.id: hold for hold in turn.holds}
        for id in self.ids:
            if (hold := pending.get(id)) is None:
                raise _not_pending(id, journal, turn)
            fitting = "answer" if hold.kind == "question" else "approve"
            if self.verb not in (fitting, "deny"):
                raise ConfigError(
                    f"{hold.name} waits for {fitting}() or deny(), not {self.verb}()."
                )
        return [pending[id] for id in self.ids]

    def changes(self, call: Pending) -> dict[str, Any]:
        """A value that is as it was shown is no change: the call keeps the object behind it."""
        shown, given = call.arguments, self.arguments or {}
        return {n: v for n, v in given.items() if not (n in shown and _is_same(v, shown[n]))}


def _is_same(value: Any, shown: Any) -> bool:
    """Unlike `==`, it tells 1 from True and from 1.0, however deep they lie."""
    with contextlib.suppress(Exception):  # frames and arrays give no one answer
        if type(value) is not type(shown) or (value == shown) is not True:
            return False
        if isinstance(shown, dict):
            return all(_is_same(value[key], shown[key]) for key in shown)
        return not isinstance(shown, list | tuple) or all(map(_is_same, value, shown))
    return False


def _encoded(changes: dict[str, Any], hold: Hold, offering: Offering) -> bytes:
    if SELF in changes:
        raise bad_edit(hold.name, "The object whose method it is can't be changed.")
    crossing = Crossing()
    try:
        data = crossing.encode(changes, offering)
    except (TypeError, ValueError) as error:
        raise bad_edit(hold.name, str(error)) from None
    if crossing.handles.objects or MASKED.encode() in data:
        reason = "An edit is stored, so it can hold only data: no live object and no secret."
        raise bad_edit(hold.name, reason)
    return data


def _check_early(decision: Decision, call: Pending, offering: Offering) -> None:
    """Refuses an edit that doesn't fit the signature, where that can be told without the turn."""
    try:
        operation = offering.operation(call.name)
        operation.validate_named(copy.deepcopy(call.arguments))
    except Exception:  # it takes an object or a file, which only the running turn has
        return
    try:
        operation.validate_named(copy.deepcopy(call.arguments) | decision.changes(call))
    except TypeError as error:
        raise bad_edit(call.name, str(error)) from None


def bad_edit(name: str, reason: str) -> ConfigError:
    return ConfigError(f"The edit of {name} was refused, and the call is still pending. {reason}")


class Kept(NamedTuple):
    """A decision that is in the tray, or has been."""

    holds: list[Hold]
    row: Row

    def confirm(self, journal: Journal, turn: TurnRecord, tray: Tray) -> None:
        """Raises if another decision came first after all, or if its edit has been refused."""
        ours = self.row.decision
        for hold in self.holds:
            first = turn.decisions.get(hold.id)
            is_late = first is None and turn.status not in ("running", "paused", "failed")
            if is_late or (first and (first.time, first.by) != (ours.time, ours.by)):
                for each in self.holds:
                    tray.withdraw(each.id, self.row)
                raise _not_pending(hold.id, journal, turn)
        hold = self.holds[0]
        row = tray.rows().get(hold.id) if ours.changes else None
        if row and row.state == "failed" and row.decision.batch == ours.batch:
            tray.withdraw(hold.id, row)
            raise bad_edit(hold.name, row.error)


def keep(
    decision: Decision,
    stored: StoredJournal,
    tray: Tray,
    turn: TurnRecord,
    offering: Offering,
    state: State = "kept",
) -> Kept:
    """Stores it for whoever runs the turn, unless another came first for any of its calls."""
    holds = decision.check(stored.journal, turn)
    call = pending_of(holds[0], stored.journal.contents) if decision.arguments else None
    if call and state == "waiting" and call.conversation_id == stored.id:
        _check_early(decision, call, offering)
    changes = decision.changes(call) if call else {}
    data = _encoded(changes, holds[0], offering) if changes else b""
    verb, text, by, rest = decision.verb, decision.text, decision.by, decision.rest
    given = StoredDecision(verb, text, by, time.time(), data, rest, batch=random_id())
    row = Row(name_of(turn), state, given)
    if earlier := tray.add(decision.ids, row):
        id, first = next(iter(earlier.items()))
        if len(earlier) < len(holds) or not all(_is_resent(row, each) for each in earlier.values()):
            decided = entry_of(id, first.decision, first.decision.changes)
            raise NotFoundError(_already_decided(decided, None) + _IF_STUCK)
        return Kept(holds[:1], earlier[holds[0].id])
    kept = Kept(holds, row)
    with stored.reading() as journal:  # a turn may have taken another from the tray meanwhile
        kept.confirm(journal, turn_like(turn, journal), tray)
    return kept


def _is_resent(row: Row, first: Row) -> bool:
    """A client whose signal to Temporal failed gives its decision again."""
    undated = (msgspec.structs.replace(each.decision, time=0, batch="") for each in (row, first))
    return row.state == first.state == "waiting" and len(set(undated)) == 1


def turn_like(turn: TurnRecord, journal: Journal) -> TurnRecord:
    """The same turn in a journal that may have been read again."""
    for each in reversed(journal.turns):
        if each.started.id == turn.started.id:
            return each
    raise NotFoundError("The conversation has been deleted.")


def _not_pending(id: str, journal: Journal, turn: TurnRecord) -> NotFoundError:
    for each in reversed(journal.turns):
        if first := each.decisions.get(id):
            holds = (step.held[id][1] for step in each.steps if id in step.held)
            can_go_on = each is journal.turn and each.status in ("running", "failed")
            return NotFoundError(_already_decided(first, next(holds, None)) + _IF_STUCK * can_go_on)
    waiting = ", ".join(hold.id for hold in turn.holds) or "none"
    return NotFoundError(f"No call {id[:100]!r} is pending. Pending now: {waiting}.")


def _already_decided(first: Decided, hold: Hold | None) -> str:
    details = [first.text] if first.text else [plain(first.arguments)] if first.arguments else []
    what = "".join(f" ({one_line(safe_repr(each), 300)})" for each in details)
    return f"The call {first.id!r} has already been decided: {decision_of(first, hold)}{what}."


@contextlib.contextmanager
def when_free(stored: StoredJournal, tray: Tray, stop: Stop) -> Iterator[Journal | None]:
    """Becomes the writer. Gives None if another turn stays that, and will look in the tray."""
    started, pause = time.monotonic(), 0.01
    with contextlib.ExitStack() as stack:
        journal = None
        while journal is None:
            try:
                journal = stack.enter_context(stored.writing(stop))
            except BusyError:
                can_leave = tray.is_shared or stored.running is not None
                if stop.kind or (can_leave and time.monotonic() - started > PATIENCE_SECONDS):
                    break
                with aside:
                    time.sleep(pause := min(2 * pause, 0.1))
        yield journal


def still_pending(calls: list[Pending], tray: Tray) -> list[Pending]:
    """Without those whose decision is on its way, and with word of an edit that was refused."""
    rows = tray.rows() if calls else {}
    pending = []
    for call in calls:
        if (row := rows.get(call.id)) is None:
            pending.append(call)
        elif row.state == "failed":
            whose = f"An edit by {row.decision.by}" if row.decision.by else "An edit"
            warning = f"{call.question} {whose} was refused. {row.error}".strip()
            pending.append(replace(call, question=warning))
    return pending


def hand_down(parent: RunningTurn, journal: Journal) -> None:
    """Gives a sub-agent the decisions about its calls."""
    for hold in journal.turn.holds:
        if decided := parent.journal.turn.decisions.get(hold.id):
            journal.stage(decided)
    journal.flush()


def cancel_children(turn: TurnRecord, store: Store | None) -> None:
    """Ends the stored turns of sub-agents that nobody will come back to."""
    if store is None:
        return
    for call in (call for step in turn.steps for call in step.calls.values() if call.children):
        if call.finished and call.finished.how == "returned":
            continue
        for child in call.children:
            # Only their listed status is at stake, so a failure here isn't worth an error.
            with contextlib.suppress(LegionError):
                _cancel_stored(store, child)


def _cancel_stored(store: Store, id: str) -> None:
    info = store.info(id)
    if info is None or info.status not in ("running", "paused"):
        return
    stored = StoredJournal(id, info.agent, info.identity, store, info.parent)
    cancel_turn(stored, "Its parent's turn has ended.", take_over=True)


def cancel_turn(
    stored: StoredJournal, reason: str, *, only: TurnRecord | None = None, take_over: bool = False
) -> None:
    """Ends an unfinished turn that isn't running here, and those of its sub-agents."""
    with stored.writing(Stop(), take_over=take_over) as journal:
        if only and not (journal.turns and journal.turn is only):
            return
        if only and only.status == "failed":
            journal.stage(TurnReopened())
        if journal.turns and not journal.turn.ended:
            end_turn(journal, "cancelled", reason)
            cancel_children(journal.turn, stored.store)
