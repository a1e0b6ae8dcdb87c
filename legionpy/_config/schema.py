"""Every key of a settings file.

The signatures of `Agent`, `tool()` and the records give the keys whose values are plain data. Only
those that are written differently in a file are listed here.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from legionpy._base.limits import Budget, Limits
from legionpy._base.untrusted import Untrusted
from legionpy._config.kinds import (
    Kind,
    Place,
    anything,
    by_type,
    choice,
    converted,
    count,
    duration,
    flag,
    list_of,
    table,
    table_of,
    text,
    word,
)
from legionpy._config.sources import database_url, describe, locate, reference, split_command
from legionpy._store.protocol import RateLimit
from legionpy._tools import tool

RECORDS = {"limits": Limits, "budget": Budget, "rate_limit": RateLimit}
TOOL_LISTS = ("tools", "extra_source_modules", "subagents")
_OUTPUTS = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_SCALARS: dict[Any, Kind] = {str: text, bool: flag, int: count, float: duration}


def agent_keys(agent_class: Callable[..., Any]) -> dict[str, Kind]:
    """The keys of an [agents.NAME] table."""
    keys = _keys(
        agent_class,
        model=MODEL,
        output=converted(word, lambda name, place: _OUTPUTS.get(name) or reference(name, place)),
        launcher=by_type(list_of(text), str=converted(word, split_command)),
        examples=list_of(converted(list_of(text), lambda pair, _: tuple(pair))),
        hooks=list_of(converted(_name, _hook)),
        store=converted(word, lambda url, place: database_url(url, place.folder)),
        mounts=table_of(
            converted(by_type(word, dict=table({"path": word, "untrusted": flag})), _mount)
        ),
        idle_seconds=count,  # unlike other times, it may be 0
    )
    del keys["name"]  # it is the table's
    keys |= dict.fromkeys(TOOL_LISTS, _names)
    outer = _outer(keys)
    return keys | {key: table(_keys(record), outer=outer) for key, record in RECORDS.items()}


def top_keys(agent: dict[str, Kind]) -> dict[str, Kind]:
    return agent | {
        "name": word,
        "tools": by_type(_names, dict=table_of(table(TOOL, outer=_outer(agent)))),
        "mcp": table_of(table(SERVER, outer=_outer(agent))),
        "mcp_servers": word,
        "agents": table_of(table(agent, outer=["mcp_servers"])),
    }


def _outer(agent: dict[str, Kind]) -> set[str]:
    return {*agent, "mcp_servers"} - RECORDS.keys()


def _keys(function: Callable[..., Any], **special: Kind) -> dict[str, Kind]:
    parameters = inspect.signature(function).parameters.values()
    kinds = {each.name: special.get(each.name) or _kind(each.annotation) for each in parameters}
    return {name: kind for name, kind in kinds.items() if kind}


def _kind(annotation: Any) -> Kind | None:
    """How a value of this type is written in a file, if it can be."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        kinds = [kind for kind in map(_kind, arguments) if kind]
        if _names in kinds:
            return _all_or_names if flag in kinds else _names
        return kinds[0] if kinds else None
    if origin is Literal:
        return choice(*arguments)
    if origin in (Iterable, Sequence, list):
        return _names if _kind(arguments[0]) is text else None
    if origin is Mapping:
        return table_of(anything)
    if origin is Callable:
        return converted(word, _function)
    return _SCALARS.get(annotation)


def _name(value: Any, place: Place) -> str:
    if re.search("[,;]", name := word(value, place)):
        raise place.error('write several names as a list: ["one", "two"].')
    return name


def _any_scalar(value: Any, place: Place) -> str:
    return str(value).lower() if isinstance(value, bool | int | float) else text(value, place)


def _model(value: str | dict[str, Any], place: Place) -> Any:
    settings = dict(value) if isinstance(value, dict) else {"name": value}
    if not isinstance(spec := settings.pop("name", None), str):
        raise place.error('a table of model settings needs a name, as in name = "openai:MODEL".')
    provider, _, file = spec.partition(":")
    if provider == "local" and file.endswith(".gguf"):
        path = locate(file, place.folder)  # else it is a file in a hub's repository
        spec = f"local:{path}" if path.exists() or file.count("/") < 2 else spec
    if not settings:
        return spec
    from legionpy._models.specs import model

    with place.blamed():
        return model(spec, **settings)


def _mount(value: Any, place: Place) -> Any:
    given = value if isinstance(value, dict) else {"path": value}
    if "path" not in given:
        raise place.error('a mount needs a folder, as in { path = "./mail", untrusted = true }.')
    folder = locate(given["path"], place.folder)
    return Untrusted(folder) if given.get("untrusted") else folder


def _function(value: str, place: Place) -> Any:
    if not callable(target := reference(value, place)):
        raise place.error(f"{value} is not a function.")
    return target


def _hook(value: str, place: Place) -> Any:
    target = reference(value, place)
    try:
        return target() if isinstance(target, type) else target
    except Exception as error:
        raise place.error(f"{value} could not be created: {describe(error)}") from error


MODEL = converted(by_type(word, dict=table_of(anything)), _model)
_names = list_of(_name)
_all_or_names = by_type(_names, bool=flag)
_TOOL_OPTIONS = _keys(
    tool,
    name=word,
    needs_approval=by_type(_all_or_names, dict=table_of(by_type(word, bool=flag))),
    handles=_names,
    guard=by_type(_all_or_names, dict=table_of(_all_or_names)),
    convert=table_of(word),
    timeout=duration,
)
TOOL = _TOOL_OPTIONS | {"source": word, "arguments": table_of(anything)}
CONNECTION: dict[str, Kind] = {
    "command": by_type(list_of(_any_scalar), str=word),
    "args": list_of(_any_scalar),
    "env": table_of(_any_scalar),
    "cwd": word,
    "url": word,
    "headers": table_of(text),
    "auth": converted(word, reference),
    "transport": choice("http", "sse"),
    "later": _names,
    "timeout": duration,
}
SERVER = _TOOL_OPTIONS | CONNECTION
