"""What a model wrote, as Markdown that can't run, fetch or hide anything."""

import re
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup

from legionpy._base.terminal import clean

_MOST_GROWTH = 30  # short rows under a long header make a table far larger than its text
_COLUMNS = re.compile(r"\S {2,}\S")
_SIGNED = re.compile(r"(>=?|[+-]) *\W?\d.*\s*")  # a lone "> 100" or "- $5" is no quote or list
_BAR = re.compile(r"(?<!\\)\|(?!$)")  # between two cells
# By the number of stars: **this**/**that** is emphasis, and src/*/tests/*/ is not.
_BEFORE_AN_OPERATOR = {1: re.compile(r"[\w)\]/.]", re.ASCII), 2: re.compile(r"[\w)\]]", re.ASCII)}
_TABLE_OPEN = '<div class="scrolls" tabindex="0"><table class="data">'


class LocalFile(NamedTuple):
    download: str
    picture: str  # empty unless it is one


FindFile = Callable[[str], LocalFile | None]


def markdown(text: str, find_file: FindFile = lambda _: None) -> Markup:
    """`find_file` gives the conversation's own files, which a link or an image may name."""
    text = clean(text)
    env = {"find_file": find_file, "closers": []}
    tokens = _PARSER.parse(f"\\{text}" if _SIGNED.fullmatch(text) else text, env)
    html = _PARSER.renderer.render(tokens, _PARSER.options, env)
    is_too_deep = any(each.level >= _PARSER.options["maxNesting"] - 1 for each in tokens)
    if is_too_deep or len(html) > _MOST_GROWTH * len(text) + 10_000 or not html.strip():
        return Markup('<pre class="wide">\n{}</pre>').format(text)
    return Markup(clean(html))  # again, since an entity can spell a control code


def _local(address: str, env: Any) -> LocalFile | None:
    name = unquote(address).removeprefix("sandbox:").removeprefix("./").lstrip("/")
    file: LocalFile | None = env["find_file"](name)
    return file


def _host(address: str) -> str:
    """Whom a link leads to, if it is one that is safe to follow."""
    try:
        parts = urlsplit(address)
    except ValueError:
        return ""
    if parts.scheme == "mailto":
        return parts.path
    return (parts.hostname or "") if parts.scheme in ("http", "https") else ""


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], index: int, _: Any, env: Any) -> str:
        token = tokens[index]
        address = str(token.attrGet("href"))
        if file := _local(address, env):
            env["closers"].append("</a>")
            return f'<a href="{escape(file.download)}" download>'
        if not (host := _host(address)):
            env["closers"].append(f' <span class="meta">({escape(address[:200])})</span>')
            return ""
        # A link's words may name one place and lead to another.
        env["closers"].append(f'</a> <span class="meta">({escape(host)})</span>')
        return f'<a href="{escape(address)}" rel="noopener noreferrer" target="_blank">'

    def link_close(self, tokens: Sequence[Token], index: int, _: Any, env: Any) -> str:
        return str(env["closers"].pop())

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        address, words = str(tokens[idx].attrGet("src")), escape(tokens[idx].content)
        if (file := _local(address, env)) and file.picture:
            return f'<img src="{escape(file.picture)}" alt="{words}">'
        if file:
            return f'<a href="{escape(file.download)}" download>{words or escape(address)}</a>'
        return f'<span class="meta">[Image not loaded: {words} {escape(address[:200])}]</span>'

    def table_open(self, *_: Any) -> str:
        return _TABLE_OPEN

    def table_close(self, *_: Any) -> str:
        return "</table></div>"


def _fit_the_page(state: StateCore) -> None:
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):  # below the page's own
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        elif style := token.attrs.pop("style", None):  # the page's policy allows none
            token.attrs["class"] = str(style).removeprefix("text-align:")
        elif token.type == "fence":
            token.info = ""


def _keep_what_was_said(state: StateCore) -> None:
    """Not all that looks like Markdown is meant as it, and rendering that would change a fact."""
    lines = state.src.split("\n")
    kept: list[Token] = []
    tokens = iter(state.tokens)
    for token in tokens:
        source = lines[slice(*token.map)] if token.map else []
        if _is_lined_up(token, source) or _would_lose_cells(token, source):
            next(each for each in tokens if each.level == token.level)  # up to its end
            token = Token("code_block", "code", 0, content="\n".join(source))
        elif token.type == "list_item_open" and token.info:  # ranks may tie, and years may skip
            token.attrs["value"] = token.info
        elif token.type == "fence" and len(token.info.split()) > 1:  # more than a language
            token.content = f"{token.info}\n{token.content}"
        elif token.children:
            _keep_operators(token.children)
        kept.append(token)
    state.tokens[:] = kept


def _is_lined_up(token: Token, source: list[str]) -> bool:
    """In columns, with spaces, as by printing a DataFrame."""
    if token.type != "paragraph_open" or token.level or len(source) < 2:
        return False
    return sum(bool(_COLUMNS.search(line)) for line in source) > len(source) / 2


def _would_lose_cells(token: Token, source: list[str]) -> bool:
    """A table drops the cells that its header has no column for."""
    if token.type != "table_open":
        return False
    bars = [len(_BAR.findall(line.lstrip("> \t").removeprefix("|").rstrip())) for line in source]
    return max(bars[2:], default=0) > bars[1]


def _keep_operators(tokens: list[Token]) -> None:
    """2*3*4 must not read as 234, nor __init__.py as init.py."""
    opened = []
    for position, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            before = tokens[position - 1].content[-1:] if position else ""
            opened.append((position, before))
        elif token.type in ("em_close", "strong_close"):
            start, before = opened.pop()
            inside = "".join(each.content for each in tokens[start:position])
            is_name = token.markup == "__" and inside.isidentifier()
            if is_name or _BEFORE_AN_OPERATOR[len(token.markup)].match(before):
                tokens[start] = tokens[position] = Token("text", "", 0, content=token.markup)


_PARSER = MarkdownIt("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
_PARSER.enable(["table", "strikethrough"]).disable("reference")  # a definition shows as nothing
_PARSER.core.ruler.push("keep_what_was_said", _keep_what_was_said)
_PARSER.core.ruler.push("fit_the_page", _fit_the_page)
