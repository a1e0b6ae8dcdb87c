"""The routes that give files, tables and pictures. Nothing that they give can run as the page."""

import posixpath
from collections.abc import Iterator
from itertools import chain
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from legionpy._base.errors import NotFoundError
from legionpy._base.files import File, content_of
from legionpy._journal.log import Journal
from legionpy._journal.values import plain
from legionpy._journal.views import pending_of
from legionpy._models.protocol import image_type
from legionpy._ui import parts, tables
from legionpy._ui.answers import table_at
from legionpy._ui.rendering import number_in
from legionpy._ui.shelf import Shelf
from legionpy._ui.waiting import files_in

_INERT = {"Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'"}


class Downloads:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def file(self, request: Request) -> Response:
        file = self._file(request)
        response = _attachment(posixpath.basename(file.name), _pieces(file))
        response.headers["Content-Length"] = str(file.size)
        return response

    def picture(self, request: Request) -> Response:
        """With a type read from its bytes, whatever its name says."""
        pieces = _pieces(self._file(request))
        if media_type := image_type(first := next(pieces)):
            return StreamingResponse(chain([first], pieces), headers=_INERT, media_type=media_type)
        raise NotFoundError("This file is no PNG, JPEG, GIF or WebP image.")

    def image(self, request: Request) -> Response:
        with self._shelf.open(self._shelf.info(request.query_params.get("id", ""))) as reading:
            data, kind = parts.find_image(reading.journal, request.query_params.get("name", ""))
        return Response(data, media_type=kind)

    def table(self, request: Request) -> Response:
        turn, step, call = (number_in(request, name) for name in ("turn", "step", "call"))
        with self._shelf.open(self._shelf.info(request.query_params.get("id", ""))) as reading:
            journal, data, name = reading.journal, b"", "answer"
            if step is not None and call is not None:
                record = parts.find_step(journal, step)[1].calls.get(call)
                data, name = record.finished.value if record and record.finished else b"", "result"
            elif turn is not None and turn < len(journal.turns):
                data = ended.answer if (ended := journal.turns[turn].ended) else b""
        table = table_at(plain(data) if data else None, request.query_params.get("path", ""))
        return _attachment(f"{name}.csv", tables.as_csv(table))

    def _file(self, request: Request) -> File:
        id, name, hash = (request.query_params.get(key, "") for key in ("id", "name", "hash"))
        with self._shelf.open(self._shelf.info(id)) as reading:
            if file := _find_file(reading.journal, name, hash):
                return file
        raise NotFoundError(f"This conversation has no such file as {name[:200]!r}.")


def _find_file(journal: Journal, name: str, hash: str) -> File | None:
    """Only among its own, though the store has every conversation's content by its hash."""
    for turn in journal.turns:
        for version in (*turn.given, *(step.files.get(name) for step in turn.steps)):
            if version and (version.name, version.hash) == (name, hash):
                return journal.contents.file(version)
    for hold in journal.turn.holds if journal.turns else ():
        for file in files_in(pending_of(hold, journal.contents).arguments):
            if (file.name, content_of(file).hash) == (name, hash):
                return file
    return None


def _pieces(file: File) -> Iterator[bytes]:
    """One behind the store, which finds damage only at the end: the download then falls short."""
    pieces = content_of(file).pieces()
    held = next(pieces, b"")
    for piece in pieces:
        yield held
        held = piece
    yield held


def _attachment(name: str, pieces: Iterator[bytes]) -> Response:
    first = next(pieces)  # while a failure can still be explained
    headers = {**_INERT, "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    body = chain([first], pieces)
    return StreamingResponse(body, headers=headers, media_type="application/octet-stream")
