"""What callers read: results and their steps, as views of the journal."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from legionpy._base.errors import NoAnswerError
from legionpy._base.files import File
from legionpy._base.text import one_line
from legionpy._journal import entries
from legionpy._journal.contents import Contents
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._journal.values import plain
from legionpy._journal.views import (
    Pending,
    StepError,
    ToolCall,
    Variable,
    call_of,
    error_of,
    files_of,
    pending_of,
)
from legionpy._models.protocol import Image, Usage
from legionpy._prompts.observation import describe_snippet
from legionpy._store.protocol import Status
from legionpy_sandbox.wire import WireError
from legionpy_sandbox.wire.protocol import QUESTIONS

Decoder = Callable[[bytes], Any]
_NOTHING = entries.SnippetFinished()


class Step:
    """One reply of the model and what came of it, or one snippet in a `Sandbox`."""

    def __init__(self, record: StepRecord, decode: Decoder = plain) -> None:
        self._record = record
        self._ran = record.finished or _NOTHING
        self._decode = decode
        # Now, so that their content lasts as long as this does.
        self._files = files_of([record]) if record.files else {}

    @property
    def number(self) -> int:
        return self._record.number

    @property
    def reply(self) -> str | None:
        return self._record.replied.reply.text if self._record.replied else None

    @property
    def reasoning(self) -> str:
        return self._record.replied.reply.reasoning if self._record.replied else ""

    @property
    def code(self) -> str | None:
        return self._record.code

    @property
    def stdout(self) -> str:
        return self._ran.stdout

    @property
    def text(self) -> str | None:
        """The repr of the last expression's value, or of the answer."""
        return self._ran.text

    @cached_property
    def value(self) -> Any:
        """A copy of the answer; in a `Sandbox`, also of a last expression that can cross."""
        try:
            return self._decode(self._ran.value) if self._ran.value else None
        except WireError:
            return None

    @property
    def finished(self) -> bool:
        return self._ran.finished

    @property
    def rolled_back(self) -> bool:
        """Whether the step was stopped, so that its changes to variables and files are undone."""
        return self._ran.rolled_back

    @property
    def error(self) -> StepError | None:
        observed = self._record.observed
        problem = self._ran.problem or (observed.problem if observed else None)
        return error_of(problem) if problem else None

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        calls = sorted(self._record.calls.items())
        return [call_of(call) for _, call in calls if call.made.name not in QUESTIONS]

    @property
    def variables(self) -> list[Variable]:
        return [Variable(v.name, v.type, v.size) for v in self._ran.variables]

    @property
    def images(self) -> list[Image]:
        return [Image(data) for data in self._ran.images]

    @property
    def files(self) -> dict[str, File]:
        """By name, the files that it made or changed, as it left them."""
        return self._files

    @property
    def observation(self) -> str:
        """What a model is told of this step."""
        if observed := self._record.observed:
            return "\n".join(filter(None, (*observed.results, observed.text)))
        return describe_snippet(self._record) if self._record.finished else ""

    @property
    def usage(self) -> Usage:
        return self._record.usage

    @property
    def seconds(self) -> float:
        return self._ran.seconds + (self._record.replied.seconds if self._record.replied else 0)

    def __repr__(self) -> str:
        error = self.error
        outcome = f"error={error.type}" if error else f"text={one_line(self.text or '', 60)!r}"
        return f"<Step {self.number} code={one_line(self.code or '', 60)!r} {outcome}>"


@dataclass(frozen=True, slots=True)
class Result:
    """One turn."""

    conversation_id: str
    task: str
    status: Status
    reason: str  # why it is not done
    steps: list[Step] = field(repr=False)
    usage: Usage = field(repr=False)
    pending: list[Pending]
    _answer: Any = field(repr=False)
    # By name, the files that it made or changed, as it left them.
    files: dict[str, File] = field(default_factory=dict, repr=False)

    @property
    def output(self) -> Any:
        """The answer. Raises `NoAnswerError`, with the reason, unless the turn is done."""
        if self.status != "done":
            guess = " The model's last guess is in .guess." if self.guess is not None else ""
            raise NoAnswerError(f"No answer (status '{self.status}'). {self.reason}{guess}")
        return self._answer

    @property
    def guess(self) -> Any:
        """What the model said when a limit forced it to answer, or None."""
        return self._answer if self.status == "limit" else None


def result_of(
    conversation_id: str, turn: TurnRecord, answer: Any, decode: Decoder, contents: Contents
) -> Result:
    pending = [pending_of(hold, contents) for hold in turn.holds]
    if turn.ended:
        reason = turn.ended.reason
    elif pending:
        names = ", ".join(dict.fromkeys(call.name for call in pending))
        reason = f"It waits for a person ({names}): call approve, deny or answer."
    else:
        reason = "It is still running, or its process died: call resume."
    steps = [Step(step, decode) for step in turn.steps]
    usage = sum((step.usage for step in steps), Usage())
    task, files = turn.started.task, files_of(turn.steps)
    return Result(conversation_id, task, turn.status, reason, steps, usage, pending, answer, files)
