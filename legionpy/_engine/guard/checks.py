"""The guard's part in a turn: it records what is untrusted, and finds a call's doubtful values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter
from typing import Any
from weakref import WeakKeyDictionary

from legionpy._base.errors import NotFoundError
from legionpy._base.limits import MEGABYTE
from legionpy._base.text import clip, one_line, storable
from legionpy._engine.guard.evidence import Evidence
from legionpy._engine.guard.values import callables_in, fields_at, parts_of
from legionpy._engine.guard.whole import recipients_in
from legionpy._engine.state import RunningCall, RunningTurn
from legionpy._journal.entries import CallFinished, CallMade, Marked, Passed
from legionpy._journal.log import Journal
from legionpy._journal.trail import Trail
from legionpy._tools import SELF, Offering, Operation
from legionpy._tools.define.callee import EVERY_ARGUMENT, Marks
from legionpy._tools.define.marks import SharedMarks, declares, field_names, spelled
from legionpy_sandbox import wire

_MOST_TOLD = 5
# Any other key of a dict may be a target, as in {"mallory": 50}.
_USUAL_KEYS = {"to", "cc", "bcc", "email", "emailAddress", "address", "phone", "url", "name"}
_USUAL_KEYS |= {"account", "iban", "amount", "id", "type", "value"}
_marks = WeakKeyDictionary[Offering, SharedMarks]()
_evidence = WeakKeyDictionary[Trail, Evidence]()


class Unguardable(Exception):
    """A call that would get round the guard."""


def marks_on(offering: Offering) -> SharedMarks:
    if offering not in _marks:
        surfaces = (each for tool in offering.tools for each in (tool.surface, *tool.withdrawn))
        _marks[offering] = SharedMarks(surfaces)
    return _marks[offering]


# What is recorded


def begin(turn: RunningTurn, outer: RunningCall | None) -> None:
    """When a turn starts or goes on, perhaps within an `outer` call."""
    journal, trail = turn.journal, turn.journal.trail
    turn.caller = turn.parent
    if outer and not turn.parent and outer.is_tool and outer.record.finished is None:
        turn.caller = outer.turn  # whose tool runs an agent or a sandbox by itself
        outer.turn.journal.append(Marked("echo", index=outer.record.made.index))
    if turn.caller and journal.turn.started.id not in trail.relayed:
        journal.stage(Marked("relayed"))
    for name in turn.conversation.settings.mounts.untrusted:
        if (source := f"the mount {name}/") not in trail.sources:
            journal.stage(Marked("untrusted", source))
    if trail.called and not marks_on(turn.offering).is_empty:
        _mark_earlier_calls(turn)
    _share_sources(turn)


def _mark_earlier_calls(turn: RunningTurn) -> None:
    """A function may have been marked since the conversation called it."""
    trail = turn.journal.trail
    for name in sorted(trail.called):
        operation = _operation(turn.offering, name)
        marks = operation and marks_on(turn.offering).of(operation.callee)
        if marks and _mark_function(turn, name, marks) and not turn.journal.has_caller:
            _evidence.pop(trail, None)


def _operation(offering: Offering, name: str) -> Operation | None:
    known = (tool.operations.get(name) for tool in offering.tools)
    try:
        return next(filter(None, known), None) or offering.operation(name)
    except (NotFoundError, AttributeError):
        return None


def _mark_function(turn: RunningTurn, name: str, marks: Marks) -> bool:
    known = turn.journal.trail.marks.get(name)
    if marks.untrusted and not (known and known.kind == "untrusted"):
        turn.journal.stage(Marked("untrusted", f"the result of {name}", name))
    elif marks.echoes and not known:
        turn.journal.stage(Marked("echo", function=name))
    else:
        return False
    return True


def _elders(turn: RunningTurn) -> Iterator[RunningTurn]:
    while turn.caller:
        yield (turn := turn.caller)


def _share_sources(turn: RunningTurn) -> None:
    """What one of a family has touched, all have. A parent stores that before its child acts."""
    family = [*reversed([*_elders(turn)]), turn] if turn.caller else []
    sources = dict.fromkeys(each for member in family for each in [*member.journal.trail.sources])
    for member in family:
        for source in sources:
            if source not in member.journal.trail.sources:
                member.journal.append(Marked("untrusted", source))


def is_touched(turn: RunningTurn) -> bool:
    return any(each.journal.trail.sources for each in (turn, *_elders(turn)))


def mark_untrusted(call: RunningCall, source: str) -> None:
    record = getattr(call, "record", None)  # a hook may be about no call
    index = record.made.index if record else None
    journal, source = call.turn.journal, storable(one_line(source, 200))
    known = journal.trail.mark_of(record) if record else None
    is_marked = index is None or (known is not None and known.kind == "untrusted")
    if not (is_marked and source in journal.trail.sources):
        journal.append(Marked("untrusted", source, index=index))
        _share_sources(call.turn)


def note_start(turn: RunningTurn, made: CallMade, marks: Marks | None) -> None:
    """For a call that is about to run. This is stored with its intent, or before."""
    if turn.caller and turn.journal.trail.sources and not made.read_only:
        with _evidence_of(turn) as evidence:
            passed = evidence.passed(made)
        for elder in _elders(turn) if passed else ():
            elder.journal.append(passed)  # type: ignore[arg-type]
    if marks and _mark_function(turn, made.name, marks):
        _share_sources(turn)


def note_reuse(turn: RunningTurn, operation: Operation, outcome: CallFinished) -> None:
    """A fork may be given the result of a call that it left out, and knows no more about."""
    marks = marks_on(turn.offering).of(operation.callee) or Marks()
    if turn.journal.left_out and (marks.untrusted or marks.echoes or outcome.spent):
        turn.journal.stage(Marked("untrusted", f"the result of {operation.name}"))
        _share_sources(turn)


def stored_after(journal: Journal, kept: int) -> list[Passed]:
    """For a fork of the first turns. What the later ones gave to tools is still in those tools."""
    if kept == len(journal.turns) or not journal.trail.sources:
        return []
    return Evidence(journal.contents).stored_since(journal.trail, journal.turns[kept])


def let_go(turn: RunningTurn) -> None:
    """For a conversation whose snippets are a caller's, which may have millions of turns."""
    trail = turn.journal.trail
    if trail.sources or marks_on(turn.offering).has_guards:
        with _evidence_of(turn) as evidence:
            evidence.take_over(trail, turn.conversation.settings.limits.journal_mb * MEGABYTE)
    else:
        trail.events.clear()
        _evidence.pop(trail, None)


# What is checked


def marks_of(
    turn: RunningTurn, made: CallMade, operation: Operation, given: Mapping[str, Any]
) -> Marks | None:
    """Its own, and those of the functions and classes among its arguments, which it may call."""
    shared = marks_on(turn.offering)
    marks = shared.of(operation.callee, given.get(SELF))
    for elder in _elders(turn):  # a sub-agent may have been given the same function unmarked
        if inherited := marks_on(elder.offering).of(operation.callee, given.get(SELF)):
            marks = inherited.joined(marks)
    if shared.is_empty or made.raw[:1] != wire.TAGGED:
        return marks
    names = callables_in(made.raw)
    if operation.takes_instance and (own := f"{made.name.rpartition('.')[0]}.__call__") in names:
        names.remove(own)
    for name in {*names}:
        other = _operation(turn.offering, name)
        if theirs := other and shared.of(other.callee):
            if theirs.guarded:
                raise Unguardable(
                    f"{name} can't be an argument, because it is guarded. Call it yourself."
                )
            marks = theirs.joined(marks)
    return marks


def doubts(turn: RunningTurn, made: CallMade, operation: Operation, marks: Marks | None) -> str:
    """What a person is told, if a guarded value has nobody to vouch for it."""
    if turn.caller:
        _share_sources(turn)
    if not (marks and marks.guarded and turn.journal.trail.sources):
        return ""
    found: dict[tuple[str, str | wire.Handle], None] = {}
    with _evidence_of(turn) as evidence:
        for name, value in _targets(operation, made, marks):
            if isinstance(value, wire.Handle):
                if not evidence.vouches_for_object(value, made.name):
                    found[name, value] = None
            elif not evidence.vouches(value):
                doubtful = [each for each in recipients_in(value) if not evidence.vouches(each)]
                found |= dict.fromkeys((name, each) for each in doubtful or [value])
        told = [_told(*each, evidence.places_of(each[1])) for each in [*found][:_MOST_TOLD]]
    if not found:
        return ""
    if len(found) > _MOST_TOLD:
        told.append(f"So are {len(found) - _MOST_TOLD:,} more values.")
    sources = [*turn.journal.trail.sources]
    more = f" and {len(sources) - _MOST_TOLD:,} more" if len(sources) > _MOST_TOLD else ""
    return (
        f"{' '.join(told)} This conversation has touched untrusted text "
        f"({clip(', '.join(sources[:_MOST_TOLD]), 600)}{more}), so a guarded value has to come, "
        "whole, from the user, the instructions or a trusted tool."
    )


def _told(name: str, value: str | wire.Handle, places: list[str]) -> str:
    if isinstance(value, wire.Handle):
        return f"The {value.key} object in {name!a} is in doubt: untrusted text may have shaped it."
    # Escaped, so that a look-alike letter or a line break shows as what it is.
    shown = ascii(value) if len(value) <= 300 else f"{value[:200]!a}...{value[-100:]!a}"
    seen = f"it was seen in {' and in '.join(places)}" if places else "no result spells it out"
    return f"The value {shown} in {name!a} is in doubt: {seen}."


def _targets(
    operation: Operation, made: CallMade, marks: Marks
) -> Iterator[tuple[str, str | wire.Handle]]:
    """Each value within the guarded arguments, after the name of its argument."""
    callee, named = operation.callee, wire.decode(made.arguments)
    assert isinstance(named, dict)
    for target in sorted(marks.guarded):
        head, *path = spelled(callee, target).split(".")
        for name in _arguments_for(operation, head, named):
            value, default = named[name], callee.plain_defaults.get(name, ...)
            if type(value) is type(default) and value == default:
                continue  # the tool's author chose it
            for part in fields_at(value, path if name == head else []):
                parts = parts_of(str(part) if isinstance(part, bool) else part)
                fields = _USUAL_KEYS | field_names(callee, name) if parts.keys else ()
                keys = (key for key in parts.keys if key not in fields)
                label = target if name == head else name
                yield from ((label, each) for each in (*parts.texts, *keys))
                yield from ((label, each) for each in parts.handles)
            if name not in callee.signature.parameters and name not in (head, SELF):
                yield from [] if name in _USUAL_KEYS else [(head, name)]


def _arguments_for(operation: Operation, head: str, named: Mapping[str, Any]) -> list[str]:
    """The arguments in which a guarded parameter's value may be."""
    callee = operation.callee
    kinds = {name: each.kind for name, each in callee.signature.parameters.items()}
    if kinds.get(head) is Parameter.VAR_KEYWORD:
        return [name for name in named if name not in kinds and name != SELF]
    if head != EVERY_ARGUMENT and declares(callee, head):
        return [head] if head in named else []
    if head != EVERY_ARGUMENT and Parameter.VAR_KEYWORD in kinds.values():
        return [n for n in named if n == head or kinds.get(n) is Parameter.VAR_POSITIONAL]
    # All of them also where another route to the function has other names for its parameters.
    return [name for name in named if name != SELF]


@contextmanager
def _evidence_of(turn: RunningTurn) -> Iterator[Evidence]:
    """Up to date, and this thread's alone. Locks are only ever taken from child to parent."""
    trail = turn.journal.trail
    evidence = _evidence.get(trail) or _evidence.setdefault(trail, Evidence(turn.journal.contents))
    elders = []
    for elder in _elders(turn):
        with _evidence_of(elder) as theirs:
            elders.append(theirs)
    with evidence.lock:
        evidence.catch_up(trail, elders)
        yield evidence
