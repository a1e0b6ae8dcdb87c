"""Reads a form as it arrives, up to a limit. Its files go to disk, never whole into memory."""

import unicodedata
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from legionpy._base.content import PIECE, copy_of
from legionpy._base.errors import ConfigError
from legionpy._base.files import File, fault_in, file_of, size_text
from legionpy._base.request_bodies import pieces_up_to

_LARGEST_TEXT = 2 * 2**20
_MOST_FILES = 100
_TOO_MUCH_TEXT = "That is over 2 MB, the most text that a form can send."


@dataclass(slots=True)
class Form:
    fields: dict[str, str]
    calls: list[str]  # those that are ticked
    files: list[File] = field(default_factory=list)


async def read_form(request: Request, most_file_bytes: int) -> Form:
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        chunks = pieces_up_to(request, _LARGEST_TEXT, _TOO_MUCH_TEXT)
        body = b"".join([chunk async for chunk in chunks])
        return _form(request, parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    refusal = (
        f"The files are over {size_text(most_file_bytes)}, the most that the working folder holds. "
        "Send less, or raise Limits(disk_mb=...)."
    )
    chunks = pieces_up_to(request, most_file_bytes + _LARGEST_TEXT, refusal)
    parser = MultiPartParser(
        request.headers, chunks, max_files=_MOST_FILES, max_fields=10, max_part_size=_LARGEST_TEXT
    )
    try:
        parts = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form can't be read. {error}") from None
    try:
        form = _form(request, [(n, v) for n, v in parts.multi_items() if isinstance(v, str)])
        for upload in parts.getlist("files"):
            if isinstance(upload, UploadFile) and upload.filename:  # none was chosen, otherwise
                form.files.append(await run_in_threadpool(_file, upload))
        return form
    finally:
        await parts.close()


def _form(request: Request, pairs: list[tuple[str, str]]) -> Form:
    calls = [value for name, value in pairs if name == "call"]
    return Form({**dict(pairs), **request.query_params}, calls)


def _file(upload: UploadFile) -> File:
    name = unicodedata.normalize("NFC", upload.filename or "")  # as a model would type it
    if fault := fault_in(name):
        raise ConfigError(f"The file {name[:200]!r} can't be sent: {fault}. Rename it.")
    return file_of(name, copy_of(iter(partial(upload.file.read, PIECE), b"")))
