"""Files on their way out: their addresses, and responses that no browser will run."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from starlette.responses import Response, StreamingResponse

from legionpy._agui.threads import Thread
from legionpy._base.files import File, content_of
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord
from legionpy._journal.views import files_of
from legionpy._models.protocol import image_type

_PATH = re.compile(r"/files/([0-9a-f]{64})/(.+)")


@dataclass(frozen=True, slots=True)
class Links:
    root: str  # the path at which the app is mounted
    thread: str

    def url(self, file: File) -> str:
        path = quote(f"{self.root}/files/{content_of(file).hash}/{file.name}")
        return f"{path}?{urlencode({'thread': self.thread})}"

    def describe(self, file: File) -> dict[str, Any]:
        about = {"name": file.name, "mediaType": file.media_type, "size": file.size}
        return {**about, "url": self.url(file)}


def figures_of(step: StepRecord) -> list[File]:
    images = enumerate(step.finished.images if step.finished else (), 1)
    return [File(f"figure-{step.number}-{number}.png", data) for number, data in images]


def outputs_of(step: StepRecord) -> list[File]:
    return [*figures_of(step), *files_of([step]).values()]


def linked_file(thread: Thread, url: str) -> File | None:
    """The file behind one of our own addresses. Nothing is ever fetched."""
    path = _PATH.search(urlsplit(url).path)
    return find_file(thread, path[1], unquote(path[2])) if path else None


def find_file(thread: Thread, hash: str, name: str) -> File | None:
    """Only by the thread's own records: the store holds everybody's content by its hash."""
    for branch in reversed(thread.branches()):
        with thread.open(branch).stored.reading() as journal:
            for file in _files_named(journal, name):
                if content_of(file).hash == hash:
                    return file
    return None


def _files_named(journal: Journal, name: str) -> Iterator[File]:
    for turn in list(journal.turns):
        versions = [*turn.given]
        for step in list(turn.steps):
            yield from (figure for figure in figures_of(step) if figure.name == name)
            versions += filter(None, [step.files.get(name)])
            versions += (file for call in list(step.calls.values()) for file in call.made.files)
        for version in (each for each in versions if each.name == name):
            yield journal.contents.file(version)


def download(file: File) -> Response:
    """Only a raster image, known by its bytes, has a type: HTML, SVG or a script could run."""
    pieces = content_of(file).pieces()
    first = next(pieces, b"")
    picture = image_type(first)
    name = quote(file.name.rpartition("/")[2], safe="")
    headers = {
        "Content-Disposition": f"{'inline' if picture else 'attachment'}; filename*=UTF-8''{name}",
        "Content-Length": str(file.size),
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-store",
    }
    media_type = picture or "application/octet-stream"
    return StreamingResponse(itertools.chain([first], pieces), 200, headers, media_type)
