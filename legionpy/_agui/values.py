"""Values as a browser can take them."""

import json
from typing import Any

from legionpy._base.json import jsonable
from legionpy._base.text import clip

_EXACT = 2**53  # JavaScript rounds an integer beyond this
_MOST_ROWS = 200
ANSWER_CHARS = 1_000_000
_DECIDED_CHARS = 200_000  # of an argument that waits for approval: a client refuses a huge event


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


def shown_arguments(arguments: dict[str, Any], most: int = _DECIDED_CHARS) -> dict[str, Any]:
    """One of over `most` characters becomes text that says how much is left out."""
    shown: dict[str, Any] = for_browser(arguments)
    texts = {name: as_text(value) for name, value in shown.items()}
    return shown | {name: clip(text, most) for name, text in texts.items() if len(text) > most}


def as_markdown(answer: Any) -> str:
    if _is_frame(answer) and len(answer.columns):
        return _table(answer)
    data = for_browser(answer)
    if not isinstance(data, list | dict):
        return "" if data is None else str(data)
    return f"```json\n{json.dumps(data, indent=2, ensure_ascii=False)}\n```"


def as_result(answer: Any) -> Any:
    """None if it is too large for one event."""
    if _is_frame(answer) and len(answer) * len(answer.columns) * len('"":0,') > ANSWER_CHARS:
        return None
    data = for_browser(answer)
    return data if len(as_text(data)) <= ANSWER_CHARS else None


def literal(text: str) -> str:
    """As Markdown that shows just this text, on one line."""
    return "".join(f"\\{c}" if c in "\\`*_[]<>|~&" else c for c in " ".join(text.split()))


def _is_frame(value: Any) -> bool:
    """Of pandas, polars or Arrow."""
    has_rows = any(hasattr(type(value), name) for name in ("itertuples", "to_dicts", "to_pylist"))
    return has_rows and hasattr(type(value), "columns")


def _table(frame: Any) -> str:
    """Every snapshot has it again, so rows that aren't shown are not converted."""
    rows = for_browser(getattr(frame, "iloc", frame)[:_MOST_ROWS])
    names = rows[0] if rows else getattr(frame, "column_names", frame.columns)
    head = [literal(str(name)) for name in names]
    body = [
        ["" if cell is None else literal(as_text(cell)) for cell in row.values()] for row in rows
    ]
    table = "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body))
    more = len(frame) - _MOST_ROWS
    return f"{table}\n\nAnd {more:,} more rows." if more > 0 else table
