"""What callers read: results and their steps, as views of the journal."""

import copy
from dataclasses import InitVar, dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, Self, cast

from typing_extensions import TypeVar

from legionpy._base.data import View, encoded_whole
from legionpy._base.errors import NoAnswerError
from legionpy._base.files import File
from legionpy._base.json import jsonable
from legionpy._base.text import one_line
from legionpy._engine.carried import Carried
from legionpy._engine.carried import Decoder as Decoder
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

Output = TypeVar("Output", default=Any, covariant=True)
Own = TypeVar("Own")  # a turn's, in place of the agent's
_NOTHING = entries.SnippetFinished()
_NO_VALUE = Carried(None)
_OF_STEP = (
    *("number", "reply", "reasoning", "code", "stdout", "text", "finished", "rolled_back", "error"),
    *("tool_calls", "variables", "images", "files", "observation", "usage", "seconds"),
)


class Step(View):
    """One reply of the model and what came of it, or one snippet in a `Sandbox`."""

    # Each member is read from the record when first wanted. A copy has them all, and no record.

    def __init__(self, record: StepRecord, decode: Decoder = plain) -> None:
        self._record = record
        self._ran = record.finished or _NOTHING
        self._decode = decode
        # Now, so that their content lasts as long as this does.
        self._files = files_of([record]) if record.files else {}

    @cached_property
    def number(self) -> int:
        """Its place in the whole conversation, from 1."""
        return self._record.number

    @cached_property
    def reply(self) -> str | None:
        """All the text that the model wrote. None in a `Sandbox`."""
        return self._record.replied.reply.text if self._record.replied else None

    @cached_property
    def reasoning(self) -> str:
        """The model's thinking, where the provider shows it."""
        return self._record.replied.reply.reasoning if self._record.replied else ""

    @cached_property
    def code(self) -> str | None:
        """The snippet, or None if the reply had none."""
        return self._record.code

    @cached_property
    def stdout(self) -> str:
        """What the snippet printed, up to `Limits.output_chars`."""
        return self._ran.stdout

    @cached_property
    def text(self) -> str | None:
        """The repr of the last expression's value, or of the answer."""
        return self._ran.text

    @property
    def value(self) -> Any:
        """A copy of the answer; in a `Sandbox`, also of a last expression that can cross."""
        return self._value.value

    @cached_property
    def _value(self) -> Carried:
        data = self._ran.value
        try:
            return Carried(self._decode(data) if data else None, data, self._decode)
        except WireError:
            return _NO_VALUE

    @cached_property
    def finished(self) -> bool:
        """Whether the snippet called `final_answer`."""
        return self._ran.finished

    @cached_property
    def rolled_back(self) -> bool:
        """Whether the step was stopped, so that its changes to variables and files are undone."""
        return self._ran.rolled_back

    @cached_property
    def error(self) -> StepError | None:
        """Why it failed, or None."""
        observed = self._record.observed
        problem = self._ran.problem or (observed.problem if observed else None)
        return error_of(problem) if problem else None

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """Its calls in order, refused ones too, with arguments and results as plain data."""
        calls = sorted(self._record.calls.items())
        return [call_of(call) for _, call in calls if call.made.name not in QUESTIONS]

    @cached_property
    def variables(self) -> list[Variable]:
        """The sandbox's variables after it, without their values."""
        return [Variable(v.name, v.type, v.size) for v in self._ran.variables]

    @cached_property
    def images(self) -> list[Image]:
        """The figures that it drew, as PNG."""
        return [Image(data) for data in self._ran.images]

    @cached_property
    def files(self) -> dict[str, File]:
        """By name, the files that it made or changed, as it left them."""
        return self._files

    @cached_property
    def observation(self) -> str:
        """What a model is told of this step."""
        if observed := self._record.observed:
            return "\n".join(filter(None, (*observed.results, observed.text)))
        return describe_snippet(self._record) if self._record.finished else ""

    @cached_property
    def usage(self) -> Usage:
        """The tokens and cost of its reply, and of the sub-agents that it ran."""
        return self._record.usage

    @cached_property
    def seconds(self) -> float:
        """The time that the reply and the snippet took."""
        return self._ran.seconds + (self._record.replied.seconds if self._record.replied else 0)

    def to_dict(self) -> dict[str, Any]:
        """Its members, as data that strict JSON can hold."""
        members = {name: jsonable(getattr(self, name)) for name in _OF_STEP}
        return members | {"value": self._value.to_json()}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Step):
            return NotImplemented
        return self is other or (self.files, self.to_dict()) == (other.files, other.to_dict())

    def __hash__(self) -> int:
        return hash((self.number, self.code))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_OF_STEP, "_value")}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        error = self.error
        outcome = f"error={error.type}" if error else f"text={one_line(self.text or '', 60)!r}"
        return f"<Step {self.number} code={one_line(self.code or '', 60)!r} {outcome}>"


class _Carrier(View):
    __slots__ = ("_carried",)


@encoded_whole
@dataclass(frozen=True, slots=True, eq=False)
class Result(_Carrier, Generic[Output]):
    """One turn: how it ended, its answer, and all that was done on the way."""

    conversation_id: str
    """What `Agent.conversation` opens to continue it."""
    task: str
    """The message that started it."""
    status: Status
    """One of "done", "paused", "limit", "cancelled", "failed" and "running"."""
    reason: str
    """Why it is not done, and what to do about that."""
    steps: list[Step] = field(repr=False)
    """One for each reply of the model, in order."""
    usage: Usage = field(repr=False)
    """The tokens and cost of all its steps, and of their sub-agents."""
    pending: list[Pending]
    """The calls that wait for a person."""
    _answer: Any = field(repr=False)
    files: dict[str, File] = field(default_factory=dict, repr=False, kw_only=True)
    """By name, the files that it made or changed, as it left them."""
    # How the answer is copied and encoded. It is no field, but `dataclasses.replace` passes it on.
    _carried: InitVar[Carried] = field(default=_NO_VALUE, kw_only=True)

    def __post_init__(self, carried: Carried) -> None:
        is_its_own = carried.value is self._answer
        object.__setattr__(self, "_carried", carried if is_its_own else Carried(self._answer))

    @property
    def output(self) -> Output:
        """The answer. Raises `NoAnswerError`, with the reason, unless the turn is done."""
        if self.status != "done":
            guess = " The model's last guess is in .guess." if self.guess is not None else ""
            raise NoAnswerError(f"No answer (status '{self.status}'). {self.reason}{guess}")
        return cast(Output, self._answer)

    @property
    def guess(self) -> Output | None:
        """What the model said when a limit forced it to answer, or None."""
        return self._answer if self.status == "limit" else None

    def to_dict(self) -> dict[str, Any]:
        """Its members, as data that strict JSON can hold. `output` is None unless it is done."""
        answer = _state_of(self)["_carried"].to_json()
        shown = ("conversation_id", "task", "status", "reason", "pending", "usage", "steps")
        return {
            "output": answer if self.status == "done" else None,
            "guess": answer if self.status == "limit" else None,
            **{name: jsonable(getattr(self, name)) for name in shown},
            "files": jsonable(self.files),
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            return NotImplemented
        return _state_of(self) == _state_of(other)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), _state_of(self))


delattr(Result, "_carried")  # its default would hide the slot


def _state_of(result: Result) -> dict[str, Any]:
    names = ("_carried", *(each.name for each in fields(result) if each.name != "_answer"))
    return {name: getattr(result, name) for name in names}


def _restored(cls: type[Result], state: dict[str, Any]) -> Result:
    result = object.__new__(cls)
    for name, value in (*state.items(), ("_answer", state["_carried"].value)):
        object.__setattr__(result, name, value)
    return result


def answer_to_show(result: Result) -> Any:
    """Or its guess. A record in it has only the fields that the snippet was given."""
    answer = result.output if result.status == "done" else result.guess
    is_table = hasattr(answer, "to_csv") or hasattr(type(answer), "columns")
    if answer is None or is_table or isinstance(answer, float):
        return answer
    return _state_of(result)["_carried"].to_show()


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
    is_typed = turn.started.output is None or turn.started.output.name != "Any"
    carried = Carried(answer, turn.ended.answer, decode, is_typed) if turn.ended else _NO_VALUE
    return Result(
        conversation_id=conversation_id,
        task=task,
        status=turn.status,
        reason=reason,
        steps=steps,
        usage=usage,
        pending=pending,
        files=files,
        _answer=answer,
        _carried=carried,
    )
