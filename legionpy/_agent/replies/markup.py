"""Tells a tool call that a model wrote as text from prose that only quotes one.

Every family of models has its own markup, so this goes by what they share: a tag whose name
speaks of a call, or the name of a tool with arguments. It is loose, as it only chooses between an
answer and a reply that is sent back: `read_calls` decides what runs. The text is untrusted. Keep
the time linear in its length: patterns are bounded or possessive.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from legionpy._agent.replies.written_calls import NAME, calls_in_json, json_at, unwrapped

RECIPIENT = r"(?:commentary|analysis|assistant) ?to=[\w.-]"  # Harmony, with or without its tokens
_CALL_WORDS = (
    r"tools?[_▁-]?(?:call|use|code|request|prefix|list|▁sep)|function[_-]?call|invoke|use_\w{0,4}tool"
    r"|python_(?:tag|start)|start_action|action_start|execute_i?python"
)
_MARKER = (
    rf"<(?: \| DSML \| |[\w:|\uff5c▁]{{0,24}}?)(?:{_CALL_WORDS})s?(?:[_▁][\w▁]{{1,24}}+)?"
    r"(?:[|\uff5c]?>|(?=\s[\w-]{1,20}+=)[^<>\n]{0,200}+>?|\Z)"
    r"|<\|\w{1,20}+\|>tools?_?call\b[^<\n]{0,200}+"
    r"|<(?:\w{1,20}+:)?(?:function|tool)(?:=| name=)[^<>{\n]{0,200}+>?"
    r"|(?-i:\[TOOL_(?:CALLS?|REQUEST)\])|\bfunctools(?=\[\s*+\{)"
    r"|(?:<\|start\|>assistant)?<\|channel\|>(?:commentary|analysis)"
    rf"|(?:<\|start\|>|\b(?:assistant)?){RECIPIENT}|\bto=functions\.\w"
    rf"|(?<!\S)(?:(?:call|declaration):{NAME}|functions\.[\w.-]{{1,99}}+:\d++)(?=\s?[{{(<])"
    r"|<[|\uff5c](?:tool|dsml)[\w|\uff5c▁]{0,30}+\Z"
)
_JSON_START = r"(?:\[\s*+)?\{\s*+[\"']"
_ARGUMENTS = r"(?i:arg(?:ument)?s?|param(?:eter)?s|(?:action_|tool_)?input)"
_AFTER_NAME = (
    r"\((?![^()\n]{0,200}+\),? \w++ )(?:[\n\"'\d\[{-]|\w++ ?=|(?<=final_answer\())"  # f(x=1)
    r"|(?P<empty>\(\))"
    rf"|\W{{1,8}}?(?:{_ARGUMENTS}|with)\W{{1,8}}?\{{"  # f, arguments: {
    r"|\W{0,4}?\{\s*+(?:[\"'](?P<key>\w*+)|\})"  # f {"x"
)
_SIGN = re.compile(
    rf"(?P<marker>(?i:{_MARKER}))"
    rf"|(?P<json>{_JSON_START})"
    r"|^[ \t]*+\**+Action(?: \d++)?\**+:\**+\s*+`?"  # ReAct
    r"(?:(?P<input>[^\n]{0,99}+\s++\**+Action Input\b)"
    rf"|(?P<action>{NAME})(?=`?[ \t]*+$|[(\[]| ?\{{))"
    rf"|(?:<(?:function|tool|tool_name)>|\[(?i:calling tool|tool call):? )(?P<labelled>{NAME})"
    r"|<(?=(?P<tag>[\w.-]{1,99}+)(?:>\s*+<| )(?P<parameter>\w++)[>=])"
    rf"|(?a:(?<![\w.-])(?P<name>[\w.-]{{1,128}}+))(?={_AFTER_NAME})",
    re.M,
)
_CALL_LABEL = re.compile(rf"(?:{_CALL_WORDS})s?|tool")
_DATA_LABEL = re.compile(r"|json[l5c]?|xml|te?xt|i?py(?:thon)?3?")
_NAME_KEY = re.compile(r"name|tool|function|action", re.I)
_MOST_JSON_VALUES = 50  # a parser's error costs as much as the text before it

_PAYLOAD = re.compile(rf"\s*+(?:[{{\[<]|{NAME} ?(?:[({{<\[]|$))|\w", re.M)
_TALK = re.compile(r"[,.;:)\"'*]| ++(?!import |from )[^\W\d]++,? [^\W\d]| ++[-\u2013—(]")
_REMARK = re.compile(r"[\w.?:\"'”。\uff0c]| ++[^\s#]|, [a-z]++ ")  # after a call: `f(1) is 2`
_ENDS_SENTENCE = re.compile(r"(?:,? [^\WA-Z\d].*| [-\u2013—(].*)?[.?]")
_OPENING = re.compile(r"(?:^|[.!?。])[ \t]*+\Z", re.M)
_NAMING = re.compile(r"\w |\)\n")  # before `f()`: a sentence, or a list of signatures
_QUOTING_LINE = re.compile(r"(?:[>|*#+-]++|\d++[.)]) ")
_FORM = re.compile(r"e\.g\.|for instance|such as|\b(?:like|format|syntax|[wc]ould|writes?)\b", re.I)
_INTENT = re.compile(
    r"\b(?:I['\u2019]ll|I will|I need to|I(?:['\u2019]m| am) \w+ing|let me|let['\u2019]s) "
    r"(?!show|explain|illustrate|give|know)|^\W*+(?:calling|checking|action|tool call)\b",
    re.I,
)


class Tools(Protocol):
    def has(self, name: str, /, *, parameter: str | None = None) -> bool: ...

    def asks_for(self, answer: object, /) -> bool:
        """Whether this JSON has the shape that the answer should have."""


@dataclass(frozen=True, slots=True)
class Fence:
    start: int
    end: int
    label: str
    body: str


def find_call(prose: str, fences: Sequence[Fence], tools: Tools) -> int | None:
    """In `prose`, reasoning is blanked with newlines, and code and fences with backticks."""
    finder = _Finder(prose, tools)
    starts = (next((f.start for f in fences if finder.in_fence(f)), None), finder.in_prose())
    return min((start for start in starts if start is not None), default=None)


class _Line:
    """Whether markup is quoted shows in what follows the last bracket of its line."""

    def __init__(self, prose: str, first_sign: int) -> None:
        self.start, self.end = prose.rfind("\n", 0, first_sign) + 1, prose.index("\n", first_sign)
        self.text = text = prose[self.start : self.end].strip()
        words = text[max(map(text.rfind, ">}])")) + 1 :]
        if words == "." and (_opens(prose, first_sign) or _INTENT.search(text[:200])):
            words = ""
        tail = "" if words == text else words
        self.is_sentence = bool(_ENDS_SENTENCE.fullmatch(tail))
        self.has_remark = self.is_sentence or bool(_REMARK.match(tail))
        self.goes_on = _TALK.match(words) or (words.endswith((".", "?", "!")) and "{" not in words)


class _Finder:
    def __init__(self, prose: str, tools: Tools) -> None:
        self._prose, self._tools, self._json_values = prose + "\n", tools, 0
        self._last = len(prose.rstrip())
        self._last_paragraph = prose.rfind("\n\n", 0, self._last)

    def in_fence(self, fence: Fence) -> bool:
        lead, body = _line_before(self._prose, fence.start), fence.body.strip()
        is_introduced, is_explained = lead.endswith(":"), fence.end < self._last
        if _CALL_LABEL.fullmatch(fence.label):
            is_call, is_shown = True, is_introduced and is_explained
        else:
            names = re.findall(NAME, body[:300]) if _DATA_LABEL.fullmatch(fence.label) else []
            is_call = (
                any(map(self._tools.has, names)) and _Finder(body, self._tools).in_prose() == 0
            )
            # A call in JSON is often fenced, but a model that means its tags leaves them bare.
            is_shown = is_explained or (is_introduced and not re.match(_JSON_START, body))
        return is_call and not _is_example(lead) and (not is_shown or bool(_INTENT.search(lead)))

    def in_prose(self) -> int | None:
        position, line = 0, None
        while sign := _SIGN.search(self._prose, position, self._last):
            if line is None or sign.start() > line.end:
                line = _Line(self._prose, sign.start())
                if position := self._end_of_quotation(line):
                    continue
            if sign["marker"] and _is_meant(sign, line):
                return sign.start()
            is_call, position = self._read(sign)
            if is_call and (position > line.end or sign["action"] or not line.has_remark):
                return line.start
        return None

    def _end_of_quotation(self, line: _Line) -> int:
        """Of a list item, a block quote, an indented block or an explained example; else 0."""
        lead = _line_before(self._prose, line.start)
        is_block = lead.endswith(":") and self._prose.startswith(("    ", "\t"), line.start)
        is_block = is_block and not _INTENT.search(lead)
        if line.start < self._last_paragraph and (is_block or _is_example(lead)):
            return self._prose.index("\n\n", line.start)
        return self._last if is_block else line.end if _QUOTING_LINE.match(line.text) else 0

    def _read(self, sign: re.Match[str]) -> tuple[bool, int]:
        """Whether this is a tool with arguments, and where to look next."""
        if sign["json"] and self._json_values < _MOST_JSON_VALUES:
            self._json_values += 1
            with suppress(ValueError):
                value, end = json_at(self._prose, sign.start())
                is_wrapped = isinstance(value, dict) and any(map(_CALL_LABEL.fullmatch, value))
                is_call = any(map(self._is_call, unwrapped(value)))
                is_call = is_call or (is_wrapped and bool(calls_in_json(value)))
                return is_call and not self._tools.asks_for(value), end  # its strings are data
        if sign["empty"] and _NAMING.search(self._prose, sign.start() - 2, sign.start()):
            return False, sign.end()
        name = sign["name"] or sign["tag"] or sign["action"] or sign["labelled"]
        # `stock {"hinge": 41}` may open a line as a call, but within a sentence it is data.
        key = sign["parameter"] or (None if _opens(self._prose, sign.start()) else sign["key"])
        return bool(sign["input"] or (name and self._tools.has(name, parameter=key))), sign.end()

    def _is_call(self, record: object) -> bool:
        if not isinstance(record, dict) or {"description", "parameters"} <= record.keys():
            return False  # the latter defines a tool
        for key, value in record.items():
            if isinstance(value, dict) and self._takes(key, value):
                return True
            if isinstance(value, str) and _NAME_KEY.search(key) and self._tools.has(value):
                has_arguments = any(re.fullmatch(_ARGUMENTS, other) for other in record)
                return has_arguments or self._takes(value, record.keys() - {key})
        return False

    def _takes(self, name: str, keys: Collection[str]) -> bool:
        return bool(keys) and all(self._tools.has(name, parameter=key) for key in keys)


def _is_meant(marker: re.Match[str], line: _Line) -> bool:
    prose, (start, end) = marker.string, marker.span()
    if line.is_sentence:
        return False
    if _opens(prose, start):
        return not (marker[0][-1] in ">]" and _TALK.match(prose, end))
    return not line.goes_on and prose[start - 1] not in "\"'(“" and bool(_PAYLOAD.match(prose, end))


def _opens(prose: str, position: int) -> bool:
    """Whether a line or a sentence starts here."""
    return bool(_OPENING.search(prose, max(0, position - 20), position))


def _line_before(prose: str, position: int) -> str:
    line = prose[max(0, position - 200) : position].rstrip().rpartition("\n")[2]
    return line.rstrip("*").replace("\uff1a", ":")


def _is_example(lead: str) -> bool:
    sentence = lead.rpartition(". ")[2].lower() if lead.endswith(":") else ""
    return "example" in sentence or bool(_FORM.search(sentence) and not _INTENT.search(lead))
