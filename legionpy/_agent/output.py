"""Checks answers against `output=`."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from legionpy._agent.recipes import name_of, recipe_of
from legionpy._base.errors import ConfigError
from legionpy._base.text import one_line
from legionpy._engine.tracing import logger
from legionpy._journal.entries import OutputChoice
from legionpy._tools import TooCostly, Validator, supported

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.S)
_MOST_PROBLEMS = 10


class WrongAnswer(Exception):
    """Its message is the reason, written for the model."""


@contextlib.contextmanager
def _blaming_the_answer() -> Iterator[None]:
    """Pydantic passes on most errors of a validator, such as one that met the wrong type."""
    try:
        yield
    except WrongAnswer:
        raise
    except TooCostly as error:
        raise WrongAnswer(f"- the answer: {error}") from None
    except Exception as error:
        from pydantic import PydanticUserError

        if isinstance(error, PydanticUserError):  # such as a name in the type that is undefined
            raise ConfigError(f"output= can't be used. {error.message}") from None
        logger.exception("A validator of output= raised, so the answer is refused.")
        # Its message wasn't written for the model.
        raise WrongAnswer(f"- the answer: could not be checked ({type(error).__name__})") from None


class AnswerType:
    def __init__(self, kind: Any) -> None:
        self._adapter = None if kind is None or kind is Any else _adapter_for(kind)
        self.kind = Any if kind is None else kind
        self.name = name_of(self.kind)
        self.takes_prose = self._adapter is None or kind is str

    @cached_property
    def schema(self) -> str:
        """For the prompt; empty where anything will do."""
        if self._adapter is None:
            return ""
        from pydantic import PydanticUserError

        try:
            schema = self._adapter.json_schema()
        except PydanticUserError:  # a class that JSON has no form for, such as a DataFrame
            schema = {"description": f"a {getattr(self.kind, '__name__', self.kind)}"}
        return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))

    @cached_property
    def choice(self) -> OutputChoice:
        """What the log says of it, where it is a turn's own."""
        schema = hashlib.sha256(self.schema.encode(errors="replace")).hexdigest()[:16]
        return OutputChoice(self.name, True, schema, recipe_of(self.kind))

    @cached_property
    def _validator(self) -> Validator:
        assert self._adapter
        self._adapter.validator.title  # noqa: B018 (builds it, if a name was undefined at first)
        return Validator(self._adapter.core_schema, self._adapter.validator)

    @_blaming_the_answer()
    def from_value(self, value: Any) -> Any:
        if self._adapter is None:
            return value
        from pydantic import ValidationError

        try:
            return self._validator.validate_python(value, from_attributes=True)
        except ValidationError as error:
            reason = _reason(error)
        # Strict types take only their own instances, which a snippet can't make, or JSON.
        try:
            return self._validator.validate_json(json.dumps(value))
        except (TypeError, ValueError):
            raise WrongAnswer(reason) from None

    @_blaming_the_answer()
    def from_text(self, text: str) -> Any:
        if self._adapter is None:
            return text
        from pydantic import ValidationError

        fenced = _FENCED.search(text)
        try:
            if self.kind is not str:
                return self._validator.validate_json(fenced[1] if fenced else text)
            return text
        except ValidationError as error:
            as_json = error
        try:
            return self._validator.validate_python(text)
        except ValidationError as as_text:
            was_json = as_json.errors()[0]["type"] != "json_invalid"
            raise WrongAnswer(_reason(as_json if was_json else as_text)) from None


def _adapter_for(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    problem = f"output= takes a type that pydantic can validate, such as int, not {kind!r}."
    is_hint = type(kind).__module__ in ("typing", "types", "typing_extensions")
    if not (is_hint or isinstance(kind, type)):
        raise ConfigError(problem)
    kind = supported(kind)
    try:
        try:
            return TypeAdapter(kind)
        except PydanticUserError:
            return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError as error:
        raise ConfigError(f"{problem} {error.message}") from None


def _reason(error: "ValidationError") -> str:
    problems = error.errors(include_url=False)
    lines = []
    for problem in problems[:_MOST_PROBLEMS]:
        place = ".".join(map(str, problem["loc"])) or "the answer"
        got = "" if problem["type"] == "missing" else f" (got {type(problem['input']).__name__})"
        lines.append(one_line(f"- {place}: {problem['msg']}{got}", 400))
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"- and {len(problems) - _MOST_PROBLEMS:,} more problems")
    return "\n".join(lines)
