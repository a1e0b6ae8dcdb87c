"""Finds the images that a step's tools returned, and fits them to what providers take."""

import base64
import contextlib
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from msgspec.structs import replace

from legionpy._agent.compaction import compact
from legionpy._agent.transcript import size_of, step_messages, transcript_of
from legionpy._base.errors import LegionError
from legionpy._base.pictures import is_other_image, longer_side
from legionpy._base.text import one_line
from legionpy._engine.sandbox import Sandbox
from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import Observed
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._models.protocol import Image, image_type
from legionpy._prompts import images as wording
from legionpy._tools.call.pillow import from_pillow, is_pillow
from legionpy_sandbox import wire

# The strictest of Anthropic's, OpenAI's and Gemini's limits. Bytes are counted before base64.
_MOST_PIXELS = 8000  # on a side, in a request with no more than 20 images
_IMAGE_BYTES = 3_700_000
_STEP_IMAGES, _STEP_BYTES = 8, 7_000_000
_REQUEST_IMAGES, _REQUEST_BYTES = 20, 14_000_000
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")
_CONVERT = """
import io
from PIL import Image, ImageOps
picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
picture.thumbnail((2000, 2000))
picture = picture.convert("RGBA")
page = Image.new("RGB", picture.size, "white")
page.paste(picture, mask=picture)
page.save(file := io.BytesIO(), "JPEG", quality=85)
file.getvalue()
"""


def with_tool_images(turn: RunningTurn, step: StepRecord, observed: Observed) -> Observed:
    """Adds them, and a line about each, to what the model is told of the step."""
    shown: list[tuple[int, Image]] = []
    notes: dict[int, list[str]] = {}
    seen: set[bytes] = set()
    room, tried = _STEP_BYTES, 0
    with contextlib.closing(_Fitter(turn)) as fitter:
        for index, call in sorted(step.calls.items()):
            name, lines = one_line(call.made.name, 100), []
            for data in _images_of(turn, call):
                if data in seen:
                    continue
                seen.add(data)
                if (tried := tried + 1) > _STEP_IMAGES:
                    break
                image = fitter.fit(data)
                if image is None:
                    lines.append(wording.unfit(name, _IMAGE_BYTES, _MOST_PIXELS))
                elif len(image.data) > room:
                    lines.append(wording.no_room(name))
                else:
                    room -= len(image.data)
                    shown.append((index, image))
                    lines.append(wording.shown(name, len(shown)))
            notes[index] = lines
            if tried > _STEP_IMAGES:
                lines.append(wording.too_many(name, _STEP_IMAGES))
                break
    if step.snippet is None:
        results = ("\n".join([t, *notes.get(i, ())]) for i, t in enumerate(observed.results))
        return replace(observed, results=tuple(results), images=tuple(shown))
    text = "\n".join([observed.text, *(line for lines in notes.values() for line in lines)])
    return replace(observed, text=text, images=tuple(shown))


def make_room_for_images(journal: Journal) -> None:
    """Compacts the conversation while tools' images would take a request past its limits."""
    if not transcript_of(journal).has_images:
        return
    steps = [step for turn in journal.turns for step in turn.steps]
    while True:
        first = journal.compaction.step if journal.compaction else 0
        kept = (step.observed for step in steps if step.observed and step.number >= first)
        sizes = [len(image.data) for observed in kept for _, image in observed.images]
        if len(sizes) <= _REQUEST_IMAGES and sum(sizes) <= _REQUEST_BYTES:
            return
        whole = transcript_of(journal).size
        latest = size_of(step_messages(steps[-1], native=False))  # whose images must stay
        if not compact(journal, max(whole * 2 // 3, latest * 4 // 3 + 2)):
            return


def _images_of(turn: RunningTurn, call: CallRecord) -> Iterator[bytes]:
    finished = call.finished
    if finished is None or finished.failure or not finished.value:
        return
    contents = turn.journal.contents
    files = (contents.get(file.hash, file.size).read() for file in finished.files)
    for source in (_binaries(turn, wire.decode(finished.value)), files):
        yield from (data for data in source if image_type(data) or is_other_image(data))


def _binaries(turn: RunningTurn, result: Any) -> Iterator[bytes]:
    pending = [result]
    while pending:
        match value := pending.pop():
            case bytes() | bytearray():
                yield bytes(value)
            case str() if start := _DATA_URL.match(value):
                with contextlib.suppress(ValueError):
                    yield base64.b64decode(value[start.end() :])
            case list() | tuple():
                pending += reversed(value)
            case dict():
                pending += reversed(value.values())
            case wire.Record():
                pending.append(value.fields)
            case wire.Member():  # such as a BytesIO, or what an iterator gave
                pending.append(value.value)
            case wire.Handle():  # from a library, whose images stay in the host
                held = turn.conversation.crossing.handles.objects.get(value.id)
                with contextlib.suppress(TypeError, ValueError, OSError):  # it may be closed
                    yield from [from_pillow(held).data] if is_pillow(held) else ()


class _Fitter:
    """Converts in a jailed worker, since a snippet can have a tool return any bytes."""

    def __init__(self, turn: RunningTurn) -> None:
        self._settings = turn.conversation.settings
        self._box: Sandbox | None = None

    def fit(self, data: bytes) -> Image | None:
        return _if_fit(data) or _if_fit(self._converted(data))

    def close(self) -> None:
        if self._box:
            self._box.close()

    def _converted(self, data: bytes) -> object:
        if find_spec("PIL") is None:
            return None
        settings = self._settings
        try:
            self._box = self._box or Sandbox(
                allow=["PIL"],
                allow_unjailed=settings.allow_unjailed,
                require_jail=settings.require_jail,
                launcher=settings.launcher,
                limits=settings.limits,
            )
            return self._box.run(_CONVERT, inputs={"data": data}).value
        except LegionError:  # such as where Pillow would have no jail
            return None


def _if_fit(data: object) -> Image | None:
    if not isinstance(data, bytes) or len(data) > _IMAGE_BYTES or not (kind := image_type(data)):
        return None
    side = longer_side(data, kind)
    return Image(data, kind) if side and side <= _MOST_PIXELS else None
