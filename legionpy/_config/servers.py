"""The file of MCP servers that other clients read too."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from legionpy._config.files import read_json
from legionpy._config.kinds import Place, table_of

# Other keys belong to other clients, and so do "timeout" and "auth", whose forms differ by client.
_KEYS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers")}
_KEYS |= {"serverUrl": "url", "httpUrl": "url"}
_TRANSPORTS = {"streamablehttp": "http", "http": "http", "sse": "sse"}
_EDITORS = (".vscode", ".cursor")
_FOLDER = re.compile(r"(?<!\$)\$\{(workspaceFolder|userHome)\}")


def read_servers(path: Path, at: Place) -> dict[str, tuple[dict[str, Any], Place]]:
    """By name, each one's settings as an [mcp.NAME] table would have them, and their place."""
    with at.blamed():
        data = read_json(path)
    tables = data if isinstance(data, dict) else {}
    if isinstance(nested := tables.get("mcp"), dict) and "servers" in nested:  # a settings.json
        tables = tables | {"mcp.servers": nested["servers"]}
    key = next((key for key in ("mcpServers", "servers", "mcp.servers") if key in tables), None)
    if key is None:
        raise Place(path).error('expected {"mcpServers": {"NAME": {"command": ...}}}.')
    place = replace(at, file=path, key=key)
    servers = table_of(table_of(lambda value, _: value))(tables[key], place)
    workspace = path.parent.parent if path.parent.name in _EDITORS else path.parent
    folders = {"workspaceFolder": str(workspace), "userHome": os.path.expanduser("~")}
    return {
        name: (_with_folders(_settings(server), folders), place / name)
        for name, server in servers.items()
        if server.get("disabled") is not True
    }


def _settings(server: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in server.items() if value is not None}
    # Of two names for one setting, the first in `_KEYS` counts.
    settings = {_KEYS[key]: given[key] for key in reversed(_KEYS) if key in given}
    kind = given.get("type") or given.get("transportType") or given.get("transport")
    if "url" in settings and (
        transport := _TRANSPORTS.get(re.sub(r"[-_\s]", "", str(kind).lower()))
    ):
        settings["transport"] = transport
    return settings


def _with_folders(value: Any, folders: dict[str, str]) -> Any:
    """Fills in the two variables that editors define, unless the environment does."""
    if isinstance(value, dict):
        return {key: _with_folders(item, folders) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_folders(item, folders) for item in value]
    if not isinstance(value, str):
        return value
    return _FOLDER.sub(lambda m: os.environ.get(m[1], folders[m[1]]).replace("${", "$${"), value)
