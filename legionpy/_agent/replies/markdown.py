"""Finds the code, the answer, the reasoning and any call markup in a model's Markdown reply.

The text is untrusted and is read in the host, so it never meets Python's parser, and the time
taken is linear in its length. Keep every pattern here free of backtracking.
"""

import keyword
import re
from dataclasses import dataclass, replace

from legionpy._agent.replies.markup import RECIPIENT, Fence, Tools, find_call
from legionpy._agent.replies.written_calls import VALUE_START, WrittenCall, read_calls, tagged_value

_TAGS = "think|thinking|thought|reasoning"
_TAG = re.compile(rf"<(?P<slash>/?)(?P<tag>{_TAGS})>", re.I | re.A)
# The channels of gpt-oss's Harmony format. A server may have stripped the special tokens.
_NEXT_MESSAGE = r"(?:<\|end\|>\s?)?(?:<\|start\|>assistant)?"
_FINAL = (
    rf"{_NEXT_MESSAGE}<\|channel\|>final(?: ?<\|constrain\|>\w++)?<\|message\|>"
    r"|(?-i:assistantfinal)"
)
_ANALYSIS = rf"{_NEXT_MESSAGE}<\|channel\|>analysis<\|message\|>|\A(?-i:analysis(?=[A-Z][a-z ]))"
_ANALYSIS_END = re.compile(
    r"<\|end\|>|(?=<\|(?:start|channel)\|>|assistant(?:final|comm|analysis| to=))"
)
_RECIPIENT = re.compile(RECIPIENT)
_PROSE = re.compile(
    r"(?:^|(?<=</think>))[ \t]*+(?P<fence>`{3,}+|~{3,}+)"
    r"|(?<!`)(?P<late_fence>`{3,}+)(?=py(?:thon)?3?[ \t]*+\n)"
    r"|(?P<span>(?<!`)`{1,2}+[^`\n]++`{1,2}+(?!`))"
    r"|(?<!<pre>)(?P<code><code>)"
    rf"|(?P<final>{_FINAL})|(?P<analysis>{_ANALYSIS})"
    r"|(?P<stop><\|(?:return|end)\|>\s*+\Z)"
    rf"|(?P<value>{VALUE_START})"
    rf"|{_TAG.pattern}",
    re.I | re.M | re.A,
)
_SHORT_STRING = r""""(?:[^"\\\n]|\\[\s\S])*"?|'(?:[^'\\\n]|\\[\s\S])*'?"""
# Outside strings and comments none of the closers is valid Python, so the first one is the end.
_PYTHON = re.compile(
    rf"(?P<triple>\"\"\"|''')|(?P<string>{_SHORT_STRING})|#[^\n]*"
    r"|(?P<opening>[(\[{])|(?P<closing>[)\]}])"
    r"|(?P<closer>`{3,}+|^[ \t]*+~{3,}+[ \t]*+$|</code>)"
    rf"|(?P<thought></(?:{_TAGS})>)",
    re.I | re.M | re.A,
)
_TRIPLE_END = {quote: re.compile(rf"\\[\s\S]|{quote}") for quote in ('"""', "'''")}
_OTHER = re.compile(rf"(?P<fence>`{{3,}}+|~{{3,}}+)|{_TAG.pattern}", re.I | re.A)
_LABEL = re.compile(r"[ \t]*+\{?\.?([\w+#-]{0,32})", re.A)
_PYTHON_LABEL = re.compile(r"i?py(thon)?3?|pycon3?|python-(repl|console)|tool_code")
_OUTPUT_HEADING = re.compile(
    r"^[ \t#*<]*+(?:observation|output|execution logs|tool_response|sandbox_data)\**+[:>]",
    re.I | re.M,
)
_ENDS_WITH_OUTPUT = re.compile(r"(?:output|observation|result|prints|printed)\W*$", re.I)
_SKIPPED_LINES = re.compile(r"(?:[ \t]*+(?:#[^\n]*+)?\n)*")
_STATEMENT = re.compile(
    r">>> |@\w|import \w|from [\w.]++ import |(?:async |await |def |class )\w|try:"
    r"|(?:for|if|while|with) [^\n]*[:(\[,][ \t]*+(?:#|$)"
    r"|[^\W\d][\w.]*+(?:\(|\[|(?:, ?\w++)*+(?:: [\w.\[\], |]++)? ?[-+*/|]?=(?!=))",
    re.M,
)
_LITERAL = re.compile(rf"\"\"\"[\s\S]*?(?:\"\"\"|\Z)|'''[\s\S]*?(?:'''|\Z)|{_SHORT_STRING}|#.*")
_WORD_PAIR = re.compile(r"\b(\w++) ++(?=(\w++)(?![\"']))")
_KEYWORDS = frozenset([*keyword.kwlist, *keyword.softkwlist, "type"])
_SPACES = re.compile(r"[ \t]*+")
_FENCE_PARTS = re.compile(r"[ \t]*+[`~]{3,}+[ \t]*+([\w+#-]*+)[^\n]*+(.*)", re.S)
_FENCE_AHEAD = re.compile(r"\s*+(?:```|~~~)")


@dataclass(frozen=True, slots=True)
class CallInText:
    """A tool call that was written as text."""

    preamble: str
    markup: str  # from its start to the end of the reply
    calls: list[WrittenCall]  # those that may be run: none, unless the reply holds nothing else


@dataclass(frozen=True, slots=True)
class Reading:
    code: str | None  # the first Python block, ready to run
    text: str  # the reply without its reasoning: the answer, if there is no code
    kept: str  # what goes back into the history: up to the end of the first Python block
    reasoning: str = ""
    dropped: bool = False  # further blocks or invented output followed the code
    unfinished: bool = False  # nothing runs, and the text is no answer
    attempt: CallInText | None = None  # the text is no answer


@dataclass(frozen=True, slots=True)
class _Block:
    start: int
    end: int
    code: str | None = None  # None unless it is Python
    missing_closer: str = ""
    truncated: bool = False  # it was never closed, and stops within a statement
    has_output: bool = False  # a console transcript, with results that the model made up


def read_reply(
    text: str, *, cut_off: bool = False, tools: Tools | None = None, runs_code: bool = False
) -> Reading:
    """`cut_off` says that the token limit ended the reply, in which case nothing in it runs.

    Calls that are written as text are looked for only if `tools` is given. Where the agent
    `runs_code`, a reply that is one block of it can be nothing else.
    """
    reader = _Reader(text.replace("\r\n", "\n").replace("\r", "\n"))
    reader.read()
    reading = _reading(reader, cut_off)
    is_one_block = len(reader.blocks) == 1 and reading.text == reading.kept
    if runs_code and reading.code and is_one_block and reading.text.startswith("```py"):
        return reading
    attempt = reader.attempt(tools) if tools else None
    return replace(reading, attempt=attempt) if attempt else reading


def _reading(reader: "_Reader", cut_off: bool) -> Reading:
    visible = reader.visible(0, len(reader.text)).strip()
    reasoning = "\n\n".join(thought for thought in reader.thoughts if thought)
    first = next((block for block in reader.blocks if block.code), None)
    unfinished = cut_off or reader.still_thinking or bool(first and first.truncated)
    if first is None:
        return Reading(None, visible, visible, reasoning, unfinished=unfinished)
    kept = reader.visible(0, first.end).strip()
    if unfinished:
        return Reading(None, visible, kept, reasoning, unfinished=True)
    rest = reader.visible(first.end, len(reader.text))
    if first.missing_closer:
        kept += "\n" + first.missing_closer
    if rest.lstrip().startswith("</code>"):
        kept += "\n</code>"
    dropped = (
        first.has_output
        or any(block.start >= first.end and block.code != "" for block in reader.blocks)
        or _OUTPUT_HEADING.search(rest) is not None
    )
    return Reading(first.code, visible, kept, reasoning, dropped)


class _Reader:
    """One pass over a reply, noting where its blocks and its reasoning are."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.blocks: list[_Block] = []
        self.thoughts: list[str] = []
        self.still_thinking = False
        self._hidden: list[tuple[int, int]] = []
        self._quoted: list[tuple[int, int]] = []  # inline code
        self._reply_start = 0  # all before this is reasoning
        self._absent: set[str] = set()  # closers known not to follow, so none is sought twice
        self._line_end = -1
        self._loose_tag: re.Match[str] | None = None
        self._recipient = _RECIPIENT.search(text)

    def read(self) -> None:
        position = 0
        while match := _PROSE.search(self.text, position):
            if match["fence"] or match["late_fence"]:
                position = self._fence(match)
            elif match["code"]:
                position = self._code_tag(match)
            elif match["tag"]:
                position = self._lone_closer(match) if match["slash"] else self._thought(match)
            elif match["value"]:
                position = self._value(match)
            elif match["span"]:
                self._quoted.append(match.span())
                position = match.end()
            else:
                position = self._channel(match)
        # Mid-sentence, an unclosed tag may be a mere mention. Code after it may be a draft.
        tag = self._loose_tag
        if tag and any(block.code and block.start > tag.start() for block in self.blocks):
            self.still_thinking = True

    def visible(self, start: int, end: int) -> str:
        pieces = []
        start = max(start, self._reply_start)
        for hidden_start, hidden_end in self._hidden:
            if start <= hidden_start < end:
                pieces.append(self.text[start:hidden_start])
                start = hidden_end
        return "".join(pieces) + self.text[start:end]

    def attempt(self, tools: Tools) -> CallInText | None:
        blanks = [(0, self._reply_start, "\n"), *((*span, "\n") for span in self._hidden)]
        blanks += [(*span, "`") for span in self._quoted]
        blanks += [(block.start, block.end, "`") for block in self.blocks]
        pieces, position = [], 0
        for start, end, blank in sorted(blanks):
            if start >= position:
                pieces += [self.text[position:start], blank * (end - start)]
                position = end
        fences = [
            Fence(block.start, block.end, fence[1].lower(), fence[2].rstrip().rstrip("`~"))
            for block in self.blocks
            if (fence := _FENCE_PARTS.match(self.text, block.start, block.end))
        ]
        first = find_call("".join(pieces) + self.text[position:], fences, tools)
        if first is None:
            return None
        # Words beside a call may refuse it or ask about it, in any language.
        if calls := read_calls(whole := self.visible(0, len(self.text)).strip()):
            return CallInText("", whole, calls)
        preamble, markup = self.visible(0, first), self.visible(first, len(self.text))
        return CallInText(preamble.strip(), markup.strip(), [])

    def _value(self, opener: re.Match[str]) -> int:
        """A fence or a tag in an argument of a call is that call's data."""
        if "value" not in self._absent:
            if value := tagged_value(self.text, opener.start()):
                return value[2]
            self._absent.add("value")
        return opener.end()

    def _channel(self, header: re.Match[str]) -> int:
        start, end = header.span()
        follows_thought = bool(self._hidden) and self._hidden[-1][1] == start
        if self.text[start - 1 : start] in (" ", '"', "'") and not follows_thought:
            return end  # a mention
        if header["final"]:
            # After a call, the answer rests on a result that the model made up.
            call = self._recipient
            is_invented = call and self._reply_start <= call.start() < start
            return end if is_invented else self._lone_closer(header)
        if header["analysis"]:
            closer = _ANALYSIS_END.search(self.text, end)
            if closer is None and header[0] == "analysis":
                return end  # a word, such as analysisType
            self.still_thinking |= closer is None
            self.thoughts.append(self.text[end : closer.start() if closer else None].strip())
            end = closer.end() if closer else len(self.text)
        elif not self.thoughts:  # a stop token, in a reply that had no channels
            return end
        self._hidden.append((start, end))
        return end

    def _thought(self, opener: re.Match[str]) -> int:
        closer = f"</{opener['tag'].lower()}>"
        found = None
        if closer not in self._absent:
            found = re.compile(closer, re.I | re.A).search(self.text, opener.end())
        if found:
            inner_end, end = found.span()
        elif self._starts_line(opener.start()):
            inner_end = end = len(self.text)
            self.still_thinking = True
        else:
            self._absent.add(closer)
            self._loose_tag = self._loose_tag or opener
            return opener.end()
        self.thoughts.append(self.text[opener.end() : inner_end].strip())
        self._hidden.append((opener.start(), end))
        return end

    def _lone_closer(self, closer: re.Match[str]) -> int:
        """Some chat templates write the opening tag themselves, into the prompt."""
        start, end = closer.span()
        mentioned = self.text[start - 1 : start] == " " == self.text[end : end + 1]
        if mentioned and not self.blocks:
            return end
        self.thoughts.append(self.visible(0, start).strip())
        self._reply_start, self._hidden, self.blocks, self._loose_tag = end, [], [], None
        self._quoted = []
        return end

    def _fence(self, opener: re.Match[str]) -> int:
        fence = opener["fence"] or opener["late_fence"]
        labelled = _LABEL.match(self.text, opener.end())
        assert labelled
        label, line_end = labelled[1].lower(), self._end_of_line(opener.end())
        one_line = self.text.find(fence[:3], opener.end(), line_end) >= 0
        body = min(line_end + 1, len(self.text))
        if _PYTHON_LABEL.fullmatch(label):
            block = self._python(opener.start(), labelled.end() if one_line else body, fence)
        elif one_line:
            self._quoted.append((opener.start(), line_end))  # inline code
            return line_end
        elif not label and self._starts_as_python(body) and not self._announces_output(opener):
            block = self._python(opener.start(), body, fence)
            if not _reads_as_python(block.code or ""):
                block = replace(block, code=None)
        else:
            block = _Block(opener.start(), self._end_of_other(body, fence))
            if not label and not self.text[body : block.end].strip():
                return block.end  # a stray closer
        self.blocks.append(block)
        return block.end

    def _code_tag(self, opener: re.Match[str]) -> int:
        start, body = opener.span()
        if _FENCE_AHEAD.match(self.text, body):
            return body  # the fence inside decides
        inline = not self._ends_line(body)
        if inline and not (self._starts_line(start) and self._starts_as_python(body)):
            return body
        block = self._python(start, body, "</code>")
        if not inline or self._ends_line(block.end):
            self.blocks.append(block)
        return block.end

    def _python(self, start: int, body: int, closer: str) -> _Block:
        position, depth, open_string = body, 0, False
        inner_end = end = len(self.text)
        while token := _PYTHON.search(self.text, position):
            position = token.end()
            if token["closer"] or token["thought"]:
                inner_end = token.start()
                end, closer = (position, "") if token["closer"] else (inner_end, closer)
                break
            if quote := token["triple"]:
                position = self._end_of_string(quote, position)
                open_string |= quote in self._absent
            elif string := token["string"]:
                open_string |= len(string) == 1 or string[-1] != string[0]
            depth += bool(token["opening"]) - bool(token["closing"])
        code, has_output = _without_prompts(_dedented(self.text[body:inner_end]))
        truncated = bool(closer) and (open_string or depth > 0 or code.endswith((":", "\\")))
        return _Block(start, end, code, closer, truncated, has_output)

    def _end_of_string(self, quote: str, body: int) -> int:
        """A string that never ends is skipped: the model then learns of its syntax error."""
        if quote not in self._absent:
            for match in _TRIPLE_END[quote].finditer(self.text, body):
                if match[0] == quote:
                    return match.end()
            self._absent.add(quote)
        return body

    def _end_of_other(self, body: int, fence: str) -> int:
        depth, tag_opened = 1, False
        for match in _OTHER.finditer(self.text, body):
            if match["tag"]:
                if match["slash"] and not tag_opened and self._ends_line(match.end()):
                    return match.start()  # the block was left open within reasoning
                tag_opened |= not match["slash"]
            elif match["fence"].startswith(fence):
                if self._ends_line(match.end()):
                    depth -= 1
                elif self._starts_line(match.start()):
                    depth += 1  # a document that quotes a block of code is not asking to run it
                if depth == 0:
                    return match.end()
        return len(self.text)

    def _starts_as_python(self, body: int) -> bool:
        head = self.text[body : body + 2000]
        skipped = _SKIPPED_LINES.match(head)
        assert skipped
        return _STATEMENT.match(head[skipped.end() :].lstrip()[:200]) is not None

    def _announces_output(self, fence: re.Match[str]) -> bool:
        before = self.text[max(0, fence.start() - 30) : fence.start()]
        # "To get the result:" introduces code, whereas "Result:" and "It printed:" do not.
        last_line = before.rstrip().rpartition("\n")[2]
        return len(last_line.split()) <= 2 and _ENDS_WITH_OUTPUT.search(last_line) is not None

    def _starts_line(self, position: int) -> bool:
        while position and self.text[position - 1] in " \t":
            position -= 1
        after_thought = bool(self._hidden) and position == self._hidden[-1][1]
        return position == self._reply_start or after_thought or self.text[position - 1] == "\n"

    def _ends_line(self, position: int) -> bool:
        spaces = _SPACES.match(self.text, position)
        assert spaces
        return self.text[spaces.end() : spaces.end() + 1] in ("", "\n")

    def _end_of_line(self, position: int) -> int:
        if position > self._line_end:
            found = self.text.find("\n", position)
            self._line_end = found if found >= 0 else len(self.text)
        return self._line_end


def _reads_as_python(code: str) -> bool:
    """Two words in a row, neither a keyword, are prose or a table: `total = 412 euros`."""
    pairs = _WORD_PAIR.finditer(_LITERAL.sub('""', code))
    return all(pair[1] in _KEYWORDS or pair[2] in _KEYWORDS for pair in pairs)


def _dedented(code: str) -> str:
    # Not textwrap.dedent, which edits blank lines inside strings.
    lines = code.rstrip().split("\n")
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    start = next((number for number, line in enumerate(lines) if line.strip()), 0)
    return "\n".join(line.removeprefix(margin) for line in lines[start:])


def _without_prompts(code: str) -> tuple[str, bool]:
    """The input of a console transcript, and whether it showed any output."""
    if not code.startswith(">>> "):
        return code, False
    typed, has_output = [], False
    for line in code.split("\n"):
        if line[:4].rstrip() in (">>>", "..."):
            typed.append(line[4:])
        elif line.strip():
            has_output = True
    return "\n".join(typed).rstrip(), has_output
