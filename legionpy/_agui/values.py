"""Values as a browser can take them."""

import json
from typing import Any

from legionpy._base.json import jsonable

_EXACT = 2**53  # JavaScript rounds an integer beyond this
_MOST_ROWS = 200


def for_browser(value: Any) -> Any:
    return _safe(jsonable(value))


def _safe(data: Any) -> Any:
    match data:
        case int() if abs(data) >= _EXACT:
            return str(data)
        case list():
            return [_safe(item) for item in data]
        case dict():
            return {key: _safe(item) for key, item in data.items()}
    return data


def as_text(value: Any) -> str:
    data = for_browser(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def as_markdown(answer: Any) -> str:
    data = for_browser(answer)
    if not isinstance(data, list | dict):
        return "" if data is None else str(data)
    if data and hasattr(answer, "columns") and isinstance(data, list):
        return _table(data)
    return f"```json\n{json.dumps(data, indent=2, ensure_ascii=False)}\n```"


def literal(text: str) -> str:
    """As Markdown that shows just this text, on one line."""
    return "".join(f"\\{c}" if c in "\\`*_[]<>|~&" else c for c in " ".join(text.split()))


def _table(rows: list[dict[str, Any]]) -> str:
    head = [literal(name) for name in rows[0]]
    body = [
        ["" if cell is None else literal(as_text(cell)) for cell in row.values()]
        for row in rows[:_MOST_ROWS]
    ]
    table = "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body))
    more = len(rows) - _MOST_ROWS
    return f"{table}\n\nAnd {more:,} more rows." if more > 0 else table
