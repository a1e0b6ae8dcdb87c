"""Reads the resources that a result links to. Only the server is asked, whatever their URIs."""

from typing import Any

import anyio
import mcp_types as types

from legionpy._mcp.link import Link
from legionpy._mcp.results import Linked, resource_of

_MOST_LINKS = 50
_MOST_BYTES = 16 * 2**20
_AT_ONCE = 4
_TOO_MUCH = f"Not read: a call's links are read up to {_MOST_LINKS} and {_MOST_BYTES // 2**20} MB."


async def read_links(link: Link, result: types.CallToolResult) -> Linked:
    """A failure goes under "error", and is never raised: the call has had its effect by now."""
    sizes = {str(b.uri): b.size or 0 for b in result.content if isinstance(b, types.ResourceLink)}
    late = {"error": f"Not read within {link.timeout:g} s."}
    linked: dict[str, dict[str, Any]] = dict.fromkeys(sizes, late)
    waiting, room = iter(enumerate(sizes.items())), _MOST_BYTES

    async def read_some() -> None:
        nonlocal room
        for position, (uri, size) in waiting:
            if position >= _MOST_LINKS or size >= room:
                linked[uri] = {"error": _TOO_MUCH}
                continue
            try:
                parts = [*map(resource_of, (await link.read(uri)).contents)]
            except (RuntimeError, ValueError) as error:
                linked[uri] = {"error": f"Not read: {error}"}
                continue
            room -= sum(len(part.get("data") or part.get("text") or "") for part in parts)
            linked[uri] = {"error": _TOO_MUCH} if room < 0 else _merged(parts)

    if sizes:
        with anyio.move_on_after(link.timeout):
            async with anyio.create_task_group() as tasks:
                for _ in range(_AT_ONCE):
                    tasks.start_soon(read_some)
    return linked


def _merged(parts: list[dict[str, Any]]) -> dict[str, Any]:
    if len(parts) != 1:  # such as a folder
        return {"contents": parts}
    return {key: value for key, value in parts[0].items() if key != "uri" and value is not None}
