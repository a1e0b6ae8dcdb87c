"""Tells a tool call that a model wrote as text from prose that only quotes one.

Every family of models has its own markup, so this goes by what they share: a tag whose name
speaks of a call, or a call's shape around the name of a tool. The text is untrusted. Keep the
time linear in its length: patterns are bounded or possessive.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from legionpy._agent.replies.written_calls import NAME, calls_in_json, json_at

RECIPIENT = r"(?:commentary|analysis|assistant) ?to=[\w.-]"  # Harmony, with or without its tokens
_CALL_WORDS = (
    r"tools?[_▁-]?(?:call|use|code|request|prefix|list|▁sep)|function[_-]?call|invoke|use_\w{0,4}tool"
    r"|python_(?:tag|start)|start_action|action_start|execute_i?python"
)
_MARKER = re.compile(
    rf"<(?: \| DSML \| |[\w:|\uff5c▁]{{0,24}}?)(?:{_CALL_WORDS})s?(?:[_▁][\w▁]{{1,24}}+)?"
    r"(?:[|\uff5c]?>|(?=\s[\w-]{1,20}+=)[^<>\n]{0,200}+>?|\Z)"
    r"|<\|\w{1,20}+\|>tools?_?call\b[^<\n]{0,200}+"
    r"|<(?:\w{1,20}+:)?(?:function|tool)(?:=| name=)[^<>{\n]{0,200}+>?"
    r"|(?-i:\[TOOL_(?:CALLS?|REQUEST)\])|\bfunctools(?=\[\s*+\{)"
    r"|(?:<\|start\|>assistant)?<\|channel\|>(?:commentary|analysis)"
    rf"|(?:<\|start\|>|\b(?:assistant)?){RECIPIENT}|\bto=functions\.\w"
    rf"|^(?:(?:call|declaration):{NAME}|functions\.[\w.-]{{1,99}}+:\d++)(?=\s?[{{(<])"
    r"|<[|\uff5c](?:tool|dsml)[\w|\uff5c▁]{0,30}+\Z",
    re.I,
)
_CALL_LABEL = re.compile(rf"(?:{_CALL_WORDS})s?|tool")
_DATA_LABEL = re.compile(r"|json[l5c]?|xml|te?xt|i?py(?:thon)?3?")
_PAYLOAD = re.compile(rf"\s*+(?:[{{\[<]|{NAME} ?(?:[({{<\[]|$))|\w", re.M)
_TALK = re.compile(r"[,.;:)\"'*]| ++(?!import |from )[^\W\d]++,? [^\W\d]| ++[-\u2013—(]")
_REMARK = re.compile(r"[.?:]| ++[^\s#]|, [a-z]++ ")  # after a call: `f(1) is 2`, `f(1) = 2`
_ENDS_SENTENCE = re.compile(r"(?:,? [^\WA-Z\d].*| [-\u2013—(].*)?[.?]")
_AFTER_SENTENCE = re.compile(r"[.!?。] {0,3}\Z")
_QUOTING_LINE = re.compile(r"(?:[>|*#+-]++|\d++[.)]) ")

_SHAPES = re.compile(
    # [f(x=1)], print(f("a")), x = f(1)
    r"(?:\[\s*+|\w{1,40}+ = )?(?:print\()?"
    rf"(?P<call>{NAME})\((?:[\n\"'\d)\[{{-]|\w++ ?=|(?<=final_answer\())"
    rf"|(?:>>>)?(?P<json>{NAME})\s?\{{\s*+[\"}}]"
    r"|<(?P<tag>[\w.-]{1,99}+)(?:>\s*+<| )(?P<argument>\w++)[>=]"
    rf"|(?:<(?:function|tool|tool_name)>|\[(?i:calling tool|tool call):? )(?P<named>{NAME})"
)
_REACT = re.compile(
    r"\**+Action(?: \d++)?\**+:\**+\s*+`?"
    r"(?:(?P<input>[^\n]{0,99}+\s++\**+Action Input\b)"
    rf"|(?P<name>{NAME})(?:`?[ \t]*+$|[(\[]| ?\{{))",
    re.M,
)
_JSON_START = re.compile(r"(?:\[\s*+)?\{\s*+[\"']")
_BEFORE_JSON = re.compile(r"(?:<[\w|]{1,40}+>|[^\n{]{0,200}[.!] )(?=\[?\{)|")  # on its line
# For JSON that is cut off or badly quoted.
_JSON_HEAD = re.compile(
    rf"[\"'](?:name|tool|tool_name|action)[\"']: ?[\"'](?P<name>{NAME})[\"'],\s*+"
    r"[\"'](?:arg|param|input|action_input|tool_input)"
)
_MOST_JSON_VALUES = 50  # a parser's error costs as much as the text before it

_EXAMPLE = re.compile(r"example|e\.g\.|for instance|looks? like|such as", re.I)
_FORM = re.compile(r"\b(?:format|syntax|like (?:this|so)|would|could|writes?|emits?)\b", re.I)
_INTENT = re.compile(
    r"\b(?:I['\u2019]ll|I will|(?:I|we) (?:need to|should|must)|I(?:['\u2019]m| am) \w+ing"
    r"|let me|let['\u2019]s) (?!show|explain|illustrate|demonstrate|describe|give|draft|know)"
    r"|^\W*+(?:(?:call|check|look|runn|search|fetch|query|gett)ing"
    r"|action|(?:tool|function) call)\b",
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


@dataclass(frozen=True, slots=True)
class Found:
    start: int
    is_certain: bool  # it can't be a quotation, so it may be run


def find_call(prose: str, fences: Sequence[Fence], tools: Tools) -> Found | None:
    """In `prose`, reasoning is blanked with newlines, and code and fences with backticks."""
    finder = _Finder(prose, tools)
    found = (next(filter(None, map(finder.in_fence, fences)), None), finder.in_prose())
    return min(filter(None, found), key=lambda each: each.start, default=None)


class _Finder:
    def __init__(self, prose: str, tools: Tools) -> None:
        self._prose, self._tools = prose, tools
        self._first, self._last = len(prose) - len(prose.lstrip()), len(prose.rstrip())
        self._json_values = 0

    def in_fence(self, fence: Fence) -> Found | None:
        lead, body, is_last = (
            self._lead_in(fence.start),
            fence.body.strip(),
            fence.end >= self._last,
        )
        is_explained = not is_last and not _INTENT.search(self._line_before(fence.start))
        if _CALL_LABEL.fullmatch(fence.label):
            acts = lead != "example" and (lead != "colon" or is_last)
        elif not _DATA_LABEL.fullmatch(fence.label) or lead in ("example", "colon") or is_explained:
            acts = False
        elif _MARKER.match(body):
            acts = any(map(self._tools.has, re.findall(NAME, body[:300])))
        else:
            acts = self._json_call(body, 0)[0] or self._has_shape(body, 0)
        return Found(fence.start, lead == "intent") if acts else None

    def in_prose(self) -> Found | None:
        prose, position, shown_until = self._prose, 0, 0
        for whole in re.finditer(r"[^\n]++", prose):
            line, start = whole[0].strip(), whole.end() - len(whole[0].lstrip())
            if not line or start < position or _QUOTING_LINE.match(line):
                continue
            lead = self._lead_in(start)
            if lead in ("example", "colon") and start >= shown_until:
                shown_until = end if (end := prose.find("\n\n", start)) >= 0 else self._last
                if lead == "example" and shown_until < self._last:  # the explanation goes on
                    position = shown_until
                    continue
            is_shown = start < shown_until
            if is_shown and whole[0].startswith(("    ", "\t")):
                continue
            tail = line[max(map(line.rfind, ">}])")) + 1 :]
            before = _BEFORE_JSON.match(line)
            json_start = start + (before.end() if before and not _MARKER.match(line) else 0)
            is_call, position = self._json_call(prose, json_start)
            is_call = is_call and not (lead == "example" or (is_shown and position < self._last))
            is_call = is_call or (not is_shown and self._has_shape(prose, start))
            if is_call and (tail == line or not _REMARK.match(tail)):
                return Found(start, lead == "intent")
            if position > json_start:  # data, whatever its strings say
                continue
            react = _REACT.match(prose, start)
            if react and (react["input"] or self._tools.has(react["name"])):
                return Found(start, lead != "example")
            if found := self._marker_in(start, line, tail):
                return Found(found.start, found.is_certain and lead != "example")
        return None

    def _marker_in(self, start: int, line: str, tail: str) -> Found | None:
        if tail == "." and _INTENT.search(line[:200]):
            line, tail = line[:-1], ""
        if tail != line and _ENDS_SENTENCE.fullmatch(tail):
            return None
        goes_on = _TALK.match(tail) or (line.endswith((".", "?", "!")) and "{" not in tail)
        for marker in _MARKER.finditer(line):
            at, end = start + marker.start(), start + marker.end()
            before = line[max(0, marker.start() - 4) : marker.start()]
            if not before or _AFTER_SENTENCE.search(before):
                if not (marker[0][-1] in ">]" and _TALK.match(self._prose, end)):
                    return Found(at, True)
            elif not goes_on and before[-1] not in "\"'(“" and _PAYLOAD.match(self._prose, end):
                return Found(at, False)
        return None

    def _json_call(self, text: str, start: int) -> tuple[bool, int]:
        """Whether a call in JSON starts here, and where the JSON ends."""
        if not _JSON_START.match(text, start):
            return False, start
        self._json_values += 1
        try:
            if self._json_values > _MOST_JSON_VALUES:
                raise ValueError("too many to parse")
            value, end = json_at(text, start)
        except ValueError:
            head = _JSON_HEAD.search(text, start, start + 300)
            return bool(head and self._tools.has(head["name"])), start
        is_wrapped = isinstance(value, dict) and any(map(_CALL_LABEL.fullmatch, value))
        is_call = any(is_wrapped or self._tools.has(call.name) for call in calls_in_json(value))
        return is_call and not self._tools.asks_for(value), end

    def _has_shape(self, text: str, start: int) -> bool:
        shape = _SHAPES.match(text, start)
        name = shape and (shape["call"] or shape["json"] or shape["tag"] or shape["named"])
        return bool(shape and name and self._tools.has(name, parameter=shape["argument"]))

    def _lead_in(self, position: int) -> Literal["intent", "example", "colon", "other"]:
        """How the line before this place introduces it. To open a reply shows intent."""
        line = self._line_before(position)
        sentence, introduces = line.rpartition(". ")[2], line.endswith((":", "\uff1a"))
        if introduces and _EXAMPLE.search(sentence):
            return "example"
        if position <= self._first or _INTENT.search(line):
            return "intent"
        if introduces:
            return "example" if _FORM.search(sentence) else "colon"
        return "other"

    def _line_before(self, position: int) -> str:
        return (
            self._prose[max(0, position - 200) : position].rstrip().rpartition("\n")[2].rstrip("*")
        )
