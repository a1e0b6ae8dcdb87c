"""Python as lines of marked-up text."""

from html import escape

from markupsafe import Markup
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from legionpy._base.terminal import clean

_LEXER = PythonLexer()
_CLASSES = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Builtin, "name"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Exception, "name"),
)


def highlighted(code: str) -> list[Markup]:
    lines = [""]
    for _, token, text in _LEXER.get_tokens_unprocessed(clean(code).rstrip("\n")):
        style = next((style for kind, style in _CLASSES if token in kind), None)
        for position, part in enumerate(map(escape, text.split("\n"))):
            if position:
                lines.append("")
            lines[-1] += f'<span class="{style}">{part}</span>' if style and part else part
    return [Markup(line) for line in lines]
