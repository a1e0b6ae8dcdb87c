"""A step's files, as blocks of the result that a client gets."""

import base64
from collections.abc import Iterable
from urllib.parse import quote

import mcp_types as types

from legionpy._base.files import File
from legionpy._prompts import notice

_MOST_BYTES = 4 * 2**20  # in one result; clients refuse much larger messages
_MOST_FILES = 20
_MOST_TEXT = 4000  # a client shows text to its model, which has already seen what it wrote


def attachments(files: Iterable[File]) -> list[types.ContentBlock]:
    blocks: list[types.ContentBlock] = []
    room, left_out = _MOST_BYTES, 0
    for file in sorted(files, key=lambda file: file.size):
        if file.size > room or len(blocks) == _MOST_FILES:
            left_out += 1
        else:
            room -= file.size
            blocks.append(types.EmbeddedResource(resource=_resource(file)))
    if left_out:
        most = f"{_MOST_FILES} files and {_MOST_BYTES // 2**20} MB"
        blocks.append(types.TextContent(text=notice("not_attached", count=left_out, most=most)))
    return blocks


def _resource(file: File) -> types.TextResourceContents | types.BlobResourceContents:
    # Not file:, which a client could take for a path on its own machine.
    uri, data, kind = f"legionpy:///{quote(file.name)}", file.data, file.media_type
    if file.size <= _MOST_TEXT and (kind.startswith("text/") or kind == "application/json"):
        try:
            return types.TextResourceContents(uri=uri, mime_type=kind, text=data.decode())
        except UnicodeDecodeError:
            pass
    return types.BlobResourceContents(uri=uri, mime_type=kind, blob=base64.b64encode(data).decode())
