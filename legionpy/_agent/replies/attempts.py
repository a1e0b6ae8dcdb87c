"""Calls in a form that the agent didn't ask for: put in its own form, or explained to the model."""

import json
import keyword
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from legionpy._agent.replies.markdown import Reading, read_reply
from legionpy._agent.replies.written_calls import NAME, WrittenCall, json_at
from legionpy._base.text import clip, storable
from legionpy._journal.entries import ModelReplied
from legionpy._journal.records import random_id
from legionpy._models.protocol import Reply, ToolRequest
from legionpy._prompts import CODE_TOOL, notice
from legionpy._tools import Offering, Operation, parameters_schema

_NAMESPACE = re.compile(r"^(?:(?:call|declaration|functions|default_api|tools?)[.:])++|:\d++$")
_INTERPRETER = re.compile(
    r"(?:(?:run|exec|execute)_)?(?:i?python3?|py|code|repl)"
    r"(?:_(?:code|interpreter|repl|exec|execution|executor|tool))?",
    re.I,
)
_FENCE_OR_PLAN = re.compile(r"```|~~~|[^<\[{\n]{0,300}\w\(")
_CODE_KEYS = ("code", "source", "script", "input", "query", "command")
_JSON_TYPES = {"integer", "number", "boolean", "array", "object", "null"}
_CALL_CHARS = 2000
_MOST_NAMES = 30


class Callables:
    """The functions on offer, under every name that a model may give them."""

    def __init__(self, offering: Offering, answer_schema: str) -> None:
        self._offering = offering
        self._answer_schema = answer_schema

    @property
    def by_json_name(self) -> dict[str, Operation]:
        return self._offering.json_operations

    @cached_property
    def _json_names(self) -> dict[str, str | None]:
        names: dict[str, str | None] = {}
        for name, operation in self.by_json_name.items():  # None where a short name is shared
            names[operation.short_name] = None if operation.short_name in names else name
        names |= {operation.name: name for name, operation in self.by_json_name.items()}
        return names | {name: name for name in self.by_json_name}

    def json_name(self, written: str) -> str | None:
        return self._json_names.get(written) or self._json_names.get(_bare(written))

    def has(self, name: str, /, *, parameter: str | None = None) -> bool:
        if parameter:
            found = self.json_name(name)
            return bool(
                found and parameter in (p.name for p in self.by_json_name[found].parameters)
            )
        known = name in self._json_names or _bare(name) in self._json_names
        return known or _bare(name) in ("final_answer", "python", "code_interpreter", CODE_TOOL)

    def asks_for(self, answer: object, /) -> bool:
        record = answer[0] if isinstance(answer, list) else answer
        return isinstance(record, dict) and all(f'"{k}":{{' in self._answer_schema for k in record)

    def first_named(self, text: str) -> str | None:
        return next(filter(None, map(self.json_name, re.findall(NAME, text[:300]))), None)


def interpret(
    reply: Reply, seconds: float, callables: Callables, *, by_code: bool, by_call: bool = False
) -> ModelReplied:
    """A call that came to nothing is in `broken_call`. No markup is kept for the history."""
    cut_off = reply.finish == "length"
    reading = read_reply(reply.text, cut_off=cut_off, tools=callables, runs_code=by_code)
    if reading.reasoning and not reply.reasoning:
        reply = replace(reply, reasoning=reading.reasoning)
    if by_code and by_call and reply.tool_requests:
        return _in_code_calls(reply, seconds, callables)
    code, kept = None, reply.text
    if by_code and by_call and _may_only_show_code(reading):
        kept = reading.text
    elif by_code:
        reply, code, kept = _in_code_mode(reply, reading, callables)
    elif reading.attempt:
        reply, kept = _in_tools_mode(reply, reading, callables), reading.attempt.preamble
    elif reading.text != reply.text and "<|channel|>" in reply.text:
        kept = reading.text  # gpt-oss's chat template refuses its own tokens in a message
    return ModelReplied(reply, seconds, code, None if kept == reply.text else kept)


def _in_code_calls(reply: Reply, seconds: float, callables: Callables) -> ModelReplied:
    """The calls stay in the history as they were made, since providers sign them."""
    native = reply.tool_requests
    calls = [WrittenCall(each.name, each.arguments) for each in native]
    code, is_whole = _given_code(calls[0]), len(calls) == 1
    if code is None:
        code, is_whole = _as_code(calls, callables)
    if reply.finish == "length":
        code, is_whole = None, False
    reply = replace(reply, tool_requests=(), broken_call="" if is_whole else _written(native))
    return ModelReplied(reply, seconds, code, code_calls=native)


def _may_only_show_code(reading: Reading) -> bool:
    """A model that was told to run code by a call, and that goes on to explain its block."""
    if not reading.code or reading.attempt or reading.dropped or "final_answer(" in reading.code:
        return False
    return len(reading.text) > len(reading.kept)


def _written(calls: Sequence[ToolRequest]) -> str:
    return clip("\n".join(f"{each.name}({each.arguments})" for each in calls), _CALL_CHARS)


def _in_code_mode(
    reply: Reply, reading: Reading, callables: Callables
) -> tuple[Reply, str | None, str]:
    native, attempt = reply.tool_requests, reading.attempt
    if reading.code and attempt and _FENCE_OR_PLAN.match(attempt.markup):
        attempt = None  # a block is how to act here, and words about it may name its calls
    if not native and not attempt:
        return reply, reading.code, reading.kept
    written = _written(native) or clip(attempt.markup if attempt else "", _CALL_CHARS)
    if native:  # none were offered, so nothing will answer them
        reply = replace(reply, tool_requests=(), native=None)
    code = reading.code
    if code is None and not reading.unfinished:
        calls = [WrittenCall(each.name, each.arguments) for each in native] or _calls(reading)
        code, is_whole = _as_code(calls, callables)
        code = code if is_whole else None  # the history could not show which call was left
    # A Python block wins over a call beside it. Markup that only wraps the block is no call.
    is_lost = native or callables.first_named(written.partition("```")[0])
    reply = replace(reply, broken_call=written if not code or (reading.code and is_lost) else "")
    if reading.code and (not attempt or len(attempt.preamble) >= len(reading.kept)):
        return reply, code, reading.kept
    kept = attempt.preamble if attempt else reading.kept
    return reply, code, f"{kept}\n```python\n{code}\n```".lstrip() if code else kept


def _in_tools_mode(reply: Reply, reading: Reading, callables: Callables) -> Reply:
    assert reading.attempt
    if reply.tool_requests:  # the markup is a server's echo of them, or will be written again
        return reply
    try:
        requests = tuple(_as_request(call, callables) for call in _calls(reading))
    except (ValueError, RecursionError):
        requests = ()
    if requests:
        return replace(reply, tool_requests=requests, broken_call="")
    return replace(reply, broken_call=clip(reading.attempt.markup, _CALL_CHARS))


def _calls(reading: Reading) -> list[WrittenCall]:
    return reading.attempt.calls if reading.attempt and not reading.unfinished else []


def _as_request(call: WrittenCall, callables: Callables) -> ToolRequest:
    if not (name := callables.json_name(call.name)):
        raise ValueError("not on offer")
    arguments = _arguments(call, callables.by_json_name[name])
    return ToolRequest(call_id(), name, json.dumps(arguments, allow_nan=False))


def call_id() -> str:
    return random_id()[:9]  # Mistral takes nine letters or digits, and nothing else


def _as_code(calls: list[WrittenCall], callables: Callables) -> tuple[str | None, bool]:
    """The snippet, and whether it stands for all the calls. As with blocks, only one runs."""
    try:
        if calls and not callables.json_name(calls[0].name):
            return _given_code(calls[0]) or _own_code(calls[0]), len(calls) == 1
        lines = [_call_source(call, callables) for call in calls]
    except (ValueError, RecursionError):
        return None, False
    code = "[" + ", ".join(lines) + "]" if len(lines) > 1 else next(iter(lines), None)
    return code, code is not None


def _given_code(call: WrittenCall) -> str | None:
    """From a well-formed call of our own tool. It is taken as it is: Python will judge it."""
    with suppress(ValueError, RecursionError):
        code = _object(call.arguments).get("code") if _bare(call.name) == CODE_TOOL else None
        if isinstance(code, str) and storable(code) == code and code.lstrip()[:1] not in ("", "`"):
            return code
    return None


def _own_code(call: WrittenCall) -> str:
    """For a call of the interpreter that the model was trained with, or of `final_answer`."""
    code = call.arguments
    if _bare(call.name) == "final_answer" and not call.is_untyped:
        [(key, answer)] = _object(code).items()
        if key in ("answer", "value"):
            return f"final_answer({answer!r})"
    if not _INTERPRETER.fullmatch(_bare(call.name)):
        raise ValueError("not on offer")
    if not isinstance(code, str) or code.lstrip().startswith("{"):
        [(key, code)] = (item for item in _object(code).items() if item != ("language", "python"))
        code = code if key in _CODE_KEYS else None
    elif code.startswith('"') and (string := json_at(code, 0))[1] == len(code):
        code = string[0]
    if not isinstance(code, str) or storable(code) != code:
        raise ValueError("no code")
    # As a block that was left open, so that code which stops midway is found out.
    block = read_reply(code if code.lstrip().startswith("```") else f"```python\n{code}")
    if not block.code or block.dropped:
        raise ValueError("not one whole block")
    return block.code


def _call_source(call: WrittenCall, callables: Callables) -> str:
    if not (name := callables.json_name(call.name)):
        raise ValueError("not on offer")
    operation = callables.by_json_name[name]
    arguments = _arguments(call, operation)
    if not all(key.isidentifier() and not keyword.iskeyword(key) for key in arguments):
        raise ValueError("not a parameter")
    return f"{operation.name}({', '.join(f'{key}={item!r}' for key, item in arguments.items())})"


def _arguments(call: WrittenCall, operation: Operation) -> dict[str, Any]:
    arguments = _object(call.arguments)
    if not call.is_untyped:
        return arguments
    schemas = parameters_schema(operation).get("properties", {})
    return {key: _typed(text, schemas.get(key)) for key, text in arguments.items()}


def _typed(text: str, schema: Any) -> object:
    """XML doesn't say whether 007 is a number, so the parameter's own type has to."""
    options = schema.get("anyOf", [schema]) if isinstance(schema, dict) else [{}]
    types = {str(option.get("type")) if isinstance(option, dict) else "" for option in options}
    if types <= _JSON_TYPES:
        return json.loads(text)
    may_be_null = "null" in types and text.strip().lower() in ("null", "none", "")
    if types <= {"string", "null"} and not may_be_null:
        return text
    raise ValueError("its type would be a guess")


def _object(arguments: object) -> dict[str, Any]:
    if isinstance(arguments, str):
        arguments = json.loads(arguments.strip() or "{}", strict=False)
    if not isinstance(arguments, dict):
        raise ValueError("not an object")
    return arguments


def _bare(name: str) -> str:
    return _NAMESPACE.sub("", name[:200])


def how_to_call(written: str, callables: Callables, *, by_code: bool, by_call: bool) -> str:
    functions, meant = callables.by_json_name, callables.first_named(written)
    if not by_code:
        names = ", ".join([meant] if meant else list(functions)[:_MOST_NAMES])
        return notice("call_by_json", names=names) if names else notice("call_no_tools")
    example = "final_answer(...)" if "final_answer" in written or not functions else ""
    if operation := functions.get(meant or ("" if example else next(iter(functions)))):
        required = (p.name for p in operation.parameters if p.default is p.empty)
        example = f"print({operation.name}({', '.join(f'{name}=...' for name in required)}))"
    return notice(
        "call_by_code_tool" if by_call else "call_by_code", example=example, tool=CODE_TOOL
    )
