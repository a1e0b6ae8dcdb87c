"""An answer as a person reads it: text as Markdown, tables as tables, a record by its fields."""

import re
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from legionpy._base.errors import NotFoundError
from legionpy._ui import tables, values
from legionpy._ui.markdown import FindFile, markdown
from legionpy._ui.rendering import render

_CHARS = 30_000
_ROWS = 100
_MOST_FIELDS = 100
_MOST_LEVELS = 3
_MOST_MARKUP = 500_000  # characters, after which further fields are left out
_PROSE = re.compile(r"\n|\*\*\w|`|\]\(")  # lines, bold, code or a link


class Answer:
    def __init__(self, value: Any, find_file: FindFile, download: Callable[[str], str]) -> None:
        """`download` gives the address of the table at a path, as `table_at` takes it."""
        self._find_file = find_file
        self._download = download
        self._room = _MOST_MARKUP
        self.is_cut = False
        self.html = self._draw(value, ())

    def _draw(self, value: Any, path: tuple[int, ...]) -> Markup:
        if table := tables.table_of(value):
            html = tables.drawn(table, _ROWS, self._download(".".join(map(str, path))))
        elif len(path) < _MOST_LEVELS and (fields := _fields_of(value)):
            shown = [
                (name, self._draw(item, (*path, position)))
                for position, (name, item) in enumerate(fields)
                if self._room > 0
            ]
            self.is_cut |= len(shown) < len(fields)
            return render("fields.html", fields=shown)
        else:
            html = self._text(value, is_field=bool(path))
        self._room -= len(html)
        return html

    def _text(self, value: Any, *, is_field: bool) -> Markup:
        is_plain = not (hasattr(value, "__len__") or isinstance(value, int))
        text = values.excerpt([tables.cell(value)] if is_plain else values.text(value), _CHARS, "…")
        self.is_cut |= bool(text.rest)
        if not isinstance(value, str):
            return render("literal.html", text=text.text, style="literal")
        if is_field and not _PROSE.search(text.text):  # such as a path, a code or "> 30 days"
            return render("literal.html", text=text.text, style="prose")
        html = markdown(text.text, self._find_file)
        return Markup('<div class="markdown">{}</div>').format(html)


def _fields_of(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, dict) and len(value) <= _MOST_FIELDS:
        return [(tables.cell(name), item) for name, item in value.items()]
    is_short = isinstance(value, list | tuple) and len(value) <= _MOST_FIELDS
    if is_short and any(map(tables.table_of, value)):
        return [(str(number), item) for number, item in enumerate(value, 1)]
    return []


def table_at(value: Any, path: str) -> tables.Table:
    try:
        for position in filter(None, path.split(".")):
            value = _fields_of(value)[int(position)][1]
    except (ValueError, IndexError):
        value = None
    if table := tables.table_of(value):
        return table
    raise NotFoundError("There is no table at this address.")
