"""Every key of a settings file."""

import re
from typing import Any

from legionpy._config.kinds import (
    Kind,
    Place,
    anything,
    by_type,
    choice,
    count,
    duration,
    flag,
    list_of,
    table,
    table_of,
    text,
    word,
)


def _name(value: Any, place: Place) -> str:
    if re.search("[,;]", name := word(value, place)):
        raise place.error('write several names as a list: ["one", "two"].')
    return name


def _plain(value: Any, place: Place) -> str:
    return str(value).lower() if isinstance(value, bool | int | float) else text(value, place)


_names = list_of(_name)
_all_or_names = by_type(_names, bool=flag)

AGENT: dict[str, Kind] = {
    "model": by_type(word, dict=table_of(anything)),
    "instructions": text,
    "output": word,
    "mode": choice("code", "tools"),
    "tool_docs": choice("inline", "on_demand"),
    "allow": _names,
    "allow_unjailed": _names,
    "require_jail": flag,
    "launcher": by_type(list_of(text), str=word),
    "max_steps": count,
    "max_failures": count,
    "on_max_steps": word,
    "system_prompt": text,
    "examples": list_of(list_of(text)),
    "variables": choice("conversation", "turn", "step"),
    "show_images": flag,
    "context_window": count,
    "hooks": _names,
    "approver": word,
    "store": word,
    "context_for": word,
    "max_workers": count,
    "idle_seconds": count,
    "trace_content": flag,
    "tools": _names,
    "extra_source_modules": _names,
    "subagents": _names,
}
_OUTER = {*AGENT, "mcp_servers"}

LIMITS = dict.fromkeys(
    ["memory_mb", "output_chars", "tool_calls", "snippet_chars", "message_mb", "parallel_calls"],
    count,
) | {"journal_mb": count, "seconds": duration}
BUDGET = dict.fromkeys(["tokens", "tool_calls", "depth", "subagents"], count) | {
    "seconds": duration
}
RATE_LIMIT = dict.fromkeys(["tokens", "steps", "concurrent_turns"], count) | {
    "window_seconds": duration
}
AGENT |= {
    "limits": table(LIMITS, outer=_OUTER),
    "budget": table(BUDGET, outer=_OUTER),
    "rate_limit": table(RATE_LIMIT, outer=_OUTER),
}

TOOL_OPTIONS: dict[str, Kind] = {
    "name": word,
    "description": text,
    "summary": text,
    "only": _names,
    "exclude": _names,
    "bind": table_of(anything),
    "needs_approval": by_type(_all_or_names, dict=table_of(by_type(word, bool=flag))),
    "read_only": _all_or_names,
    "idempotent": _all_or_names,
    "extra_allowed_modules": _names,
    "mcp": flag,
    "threads": flag,
    "handles": _names,
    "show": choice("source", "signatures"),
}
TOOL = table(TOOL_OPTIONS | {"source": word, "arguments": table_of(anything)}, outer=_OUTER)

CONNECTION: dict[str, Kind] = {
    "command": by_type(list_of(_plain), str=word),
    "args": list_of(_plain),
    "env": table_of(_plain),
    "cwd": word,
    "url": word,
    "headers": table_of(text),
    "timeout": duration,
}
SERVER = table(TOOL_OPTIONS | CONNECTION, outer=_OUTER)

TOP = AGENT | {
    "name": word,
    "tools": by_type(_names, dict=table_of(TOOL)),
    "mcp": table_of(SERVER),
    "mcp_servers": word,
    "agents": table_of(table(AGENT, outer=["mcp_servers"])),
}
