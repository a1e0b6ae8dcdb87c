"""Reads the calls out of a model's own tool-call markup, where there is only one way to read it.

The families differ in their tags, but all give a name and then JSON, tagged values or code.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

NAME = r"[A-Za-z_][\w.:-]{0,127}+"

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action", "recipient_name")
_ARGUMENT_KEYS = (
    "arguments",
    "parameters",
    "args",
    "params",
    "input",
    "action_input",
    "tool_input",
)
_OTHER_KEYS = ("id", "call_id", "tool_call_id", "type", "index", "thought", "reasoning")
_WRAPPER_KEYS = (
    "tool_calls",
    "tool_call",
    "function_call",
    "functionCall",
    "function",
    "tool_uses",
)

_PREFIX = r"(?:[\w|\uff5c]{1,20}[:|\uff5c])?"  # a namespace, or DeepSeek's
_FILLER = re.compile(
    r"(?:[\s,;]|```\w*+|\[TOOL_CALLS?\]|\[/TOOL_CALLS?\]|\[(?:END_)?TOOL_REQUEST\]|\[ARGS\]"
    r"|\[CALL_ID\]\w++|functools(?=\[)|\**+Action(?: Input)?\**+:\**+|function(?=<\uff5c)"
    r"|(?:assistant|commentary|analysis)++(?= ?(?:to=|<\||json|code))|(?:json|code)(?=\s*+[<{])"
    r"|(?!<[^>]{0,40}(?i:response|result|output))"  # what a tool returned is never a call
    r"(?:<[|\uff5c][\w|\uff5c▁]{1,40}+>|<[\w:/|\uff5c]{0,30}(?i:tool|function|invoke)[\w|]{0,30}+>))*+"
)
_HEADER = re.compile(
    rf"<{_PREFIX}(?:invoke|function|tool|tool_call)(?:=| name=)[\"']?({NAME})[\"']?>"
    rf"|(?:to=|>>>)?({NAME})"
)
_VALUE_TAGS = (
    (
        rf"<{_PREFIX}param(?:eter)?(?:=| name=)[\"']?([\w-]++)[\"']?(?: string=\"\w++\")?>",
        rf"</{_PREFIX}param(?:eter)?>",
    ),
    (r"<arg_key>([\w-]++)</arg_key>\s*+<arg_value>", r"</arg_value>"),
    (r"[{,](\w{1,99}+):(?:<\|\"\|>|<escape>)", r"<\|\"\|>|<escape>"),
)
VALUE_START = "|".join(opener for opener, _ in _VALUE_TAGS)
_VALUES = [(re.compile(rf"\s*+{opener}"), re.compile(closer)) for opener, closer in _VALUE_TAGS]
_CALL_END = re.compile(rf"\s*+(?:</{_PREFIX}(?:invoke|function|tool|tool_call)>|\}})")
_UNCLEAR_VALUE = re.compile(rf"&(?:amp|lt|gt|quot|apos);|<!\[CDATA\[|{VALUE_START}")
_CODE = re.compile(
    r"(?:<\|python_(?:tag|start)\|>|<\|tool_call_start\|>|<tool_code>|<execute_i?python>"
    r"|(?:<\|start\|>|<\|channel\|>|assistant|analysis|commentary| )*+to=(?:functions\.)?python"
    r"(?:<\|channel\|>|<\|constrain\|>|analysis|commentary|code| )*+(?:<\|message\|>)?"
    rf"|(?=\[{NAME}\([^\n]*\)\]\s*+\Z))(?!\s*+\[?\s*+\{{)"
)
_CODE_END = re.compile(r"(?:<\|\w++\|>|</tool_code>|</execute_i?python>)\s*+")


@dataclass(frozen=True, slots=True)
class WrittenCall:
    name: str
    arguments: object  # meant to be a dict; for a tool that runs code, it may be the code
    is_untyped: bool = False  # the values are text, whatever they stand for


def read_calls(markup: str) -> list[WrittenCall]:
    """Empty unless the whole text is complete calls: what follows one may be an invented result."""
    if opener := _CODE.match(markup):
        closer = _CODE_END.search(markup, opener.end())
        if closer and closer.end() < len(markup):
            return []
        return [WrittenCall("python", markup[opener.end() : closer.start() if closer else None])]
    calls: list[WrittenCall] = []
    position = 0
    try:
        while (position := _after_filler(markup, position)) < len(markup):
            found, position = _next_calls(markup, position)
            calls += found
    except ValueError:
        return []
    return calls


def _next_calls(markup: str, position: int) -> tuple[list[WrittenCall], int]:
    if not (header := _HEADER.match(markup, position)):
        value, end = json_at(markup, position)
        if calls := calls_in_json(value):
            return calls, end
        raise ValueError("not a call")
    name, position = header[1] or header[2], header.end()
    values: dict[str, str] = {}
    while tagged := tagged_value(markup, position):
        key, value, position = tagged
        if key in values or _UNCLEAR_VALUE.search(value):
            raise ValueError("more than one reading")
        values[key] = value.removeprefix("\n").removesuffix("\n")
    if closer := _CALL_END.match(markup, position):
        return [WrittenCall(name, values, is_untyped=True)], closer.end()
    if values:
        raise ValueError("more values may have been meant to follow")
    arguments, end = json_at(markup, _after_filler(markup, position))
    return [WrittenCall(name, arguments)], end


def tagged_value(text: str, position: int) -> tuple[str, str, int] | None:
    """The name, the text and the end of the argument that starts here, if it is closed."""
    for opener, closer in _VALUES:
        if (start := opener.match(text, position)) and (end := closer.search(text, start.end())):
            return start[1], text[start.end() : end.start()], end.end()
    return None


def _after_filler(markup: str, position: int) -> int:
    filler = _FILLER.match(markup, position)
    assert filler
    return filler.end()


def calls_in_json(value: object) -> list[WrittenCall]:
    """Empty for a record that merely has a name, and for a tool's definition."""
    calls = []
    for item in unwrapped(value):
        fields = item if isinstance(item, dict) else {}
        name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
        arguments = [fields[key] for key in _ARGUMENT_KEYS if key in fields]
        others = sum(key not in _OTHER_KEYS for key in fields)
        if not isinstance(name, str) or len(arguments) != 1 or others != 2:
            return []
        calls.append(WrittenCall(name, arguments[0]))
    return calls


def unwrapped(value: object, depth: int = 4) -> list[object]:
    if depth and isinstance(value, list):
        return [call for item in value for call in unwrapped(item, depth - 1)]
    if depth and isinstance(value, dict):
        for key in _WRAPPER_KEYS:
            if isinstance(value.get(key), dict | list):
                return unwrapped(value[key], depth - 1)
    return [value]


def json_at(text: str, position: int) -> tuple[Any, int]:
    """Raises `ValueError`. Models often leave a newline in a string unescaped."""
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, position)
    except RecursionError:
        raise ValueError("nested too deeply") from None
