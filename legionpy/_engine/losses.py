"""Ends a step that can't go on after a new worker took over, and says what that has cost."""

from legionpy._engine import endings
from legionpy._engine.restoring import Lost
from legionpy._journal import entries
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord
from legionpy._prompts import notice
from legionpy._prompts.losses import cannot_go_on, some_are_gone
from legionpy_sandbox.wire.protocol import Problem


def undo_step(journal: Journal, step: StepRecord, reason: str) -> None:
    """The variables are as they were before it."""
    endings.roll_back(journal, step, Problem("Interrupted", *cannot_go_on(reason)))


def record_loss(journal: Journal, step: StepRecord, lost: Lost, keeps_inputs: bool) -> None:
    history, lineage, reason = journal.history, journal.lineage(), lost.reason
    assert history
    names = {
        name for name, version in lost.versions.items() if lineage.current.get(name) is version
    }
    is_tail = lost.is_tail and step.last_mark is None
    if not (names or is_tail):  # they were the step's own work
        undo_step(journal, step, reason)
        return
    if history.reset.python != endings.PYTHON:
        reason += notice("other_python", then=history.reset.python, now=endings.PYTHON)
    if is_tail:
        names.update(lineage.reached_by_tail())
    kept = lineage.current.keys() - names
    if is_tail and not any(variable.name in kept for variable in history.variables):
        _lose_all(journal, step, reason, keeps_inputs)
        return
    gone = [
        v.name for v in history.variables if v.name in names or (is_tail and v.name not in kept)
    ]
    history.variables = tuple(v for v in history.variables if v.name not in gone)
    told = some_are_gone(list(dict.fromkeys([*gone, *sorted(names - {"_"} or names)])), reason)
    endings.roll_back(journal, step, Problem("VariablesLost", *told))
    kind = "loss" if is_tail else "addition"
    journal.stage(entries.Checkpointed(removed=tuple(sorted(names)), kind=kind))  # type: ignore[arg-type]


def _lose_all(journal: Journal, step: StepRecord, reason: str, keeps_inputs: bool) -> None:
    history = journal.history
    assert history
    # Without earlier turns, the earlier inputs were only in the history.
    has_lost_inputs = history.forgotten and step.replied is None
    kept = "The tools and the latest inputs" if has_lost_inputs else "Inputs and tools"
    kept = f"All files, and the {kept.lower().removeprefix('the ')}," if journal.files else kept
    message, hint = notice("variables_lost", reason=reason), notice("start_over", kept=kept)
    history.variables = ()
    endings.roll_back(journal, step, Problem("VariablesLost", message, hint=hint))
    endings.reset_variables(journal, keep_earlier_inputs=keeps_inputs)
