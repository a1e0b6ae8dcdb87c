"""The worker's side of the talk about checkpoints."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from legionpy_sandbox.guest.checkpoints import ambient, pickling, references
from legionpy_sandbox.guest.checkpoints.fingerprints import Fingerprint
from legionpy_sandbox.guest.checkpoints.ledger import Ledger
from legionpy_sandbox.guest.checkpoints.pickling import Part
from legionpy_sandbox.guest.checkpoints.saving import Saver, fingerprint_of
from legionpy_sandbox.guest.checkpoints.span import Held, Span
from legionpy_sandbox.guest.language import entropy, file_guards
from legionpy_sandbox.guest.language.names import is_dunder
from legionpy_sandbox.guest.language.scope import NAMESPACE
from legionpy_sandbox.guest.language.situation import is_snippet
from legionpy_sandbox.wire.channel import WorkerChannel
from legionpy_sandbox.wire.checkpoint import BLOB_HEADER, PIECE_BYTES, is_variable
from legionpy_sandbox.wire.protocol import (
    AddData,
    Check,
    Checked,
    HostMessage,
    Load,
    Piece,
    Probe,
    Probed,
    Resume,
    Save,
)

_MOST_PROBED = 200  # variables
_OBJECTS_PROBED = 2_000  # in each


class Keeper:
    def __init__(
        self,
        channel: WorkerChannel,
        ledger: Ledger,
        most_bytes: int,
        kinds: dict[str, ambient.Kind],
    ) -> None:
        self.ledger = ledger
        self._channel = channel
        self._saver = Saver(self.ledger, self._send_blob, most_bytes)
        self._saver.kinds = kinds

    def save(self) -> None:
        with _leaving_no_trace():
            saved = self._saver.save()
        self._channel.send(saved)

    def answer(self, message: HostMessage) -> None:
        match message:
            case Load():
                self._channel.send(Checked([self._load(message)]))
            case Check(groups):
                references.note_singletons()
                with _leaving_no_trace():
                    self._channel.send(Checked([_matches(g.names, g.fingerprint) for g in groups]))
            case Resume():
                self._resume(message)
            case Save():
                self.save()
            case AddData(whatever_it_takes):
                with _leaving_no_trace():
                    saved = self._saver.add_data(whatever_it_takes=whatever_it_takes)
                self._channel.send(saved)
            case Probe():
                with _leaving_no_trace():
                    self._channel.send(Probed(dict(self._probe())))
            case _:
                raise RuntimeError(f"unexpected {type(message).__name__}")

    def _send_blob(self, key: str, part: Part) -> None:
        piece, room = bytearray(), PIECE_BYTES - len(BLOB_HEADER)
        for chunk in [memoryview(each) for each in part]:
            while len(chunk) > room:
                self._channel.send(Piece(key, piece + chunk[:room] if piece else chunk[:room]))  # type: ignore[arg-type]
                chunk, piece, room = chunk[room:], bytearray(), PIECE_BYTES
            piece += chunk
            room -= len(chunk)
        self._channel.send(Piece(key, bytes(piece), is_last=True))

    def _load(self, message: Load) -> bool:
        file_guards.install()
        parts = self._channel.receive_raw(message.sizes)
        try:
            with _leaving_no_trace():
                values = pickling.load(parts or [message.data])
            del parts
            for name in message.names:
                if is_variable(name):
                    NAMESPACE[name] = values[name]
                else:
                    kind = self._saver.kinds[name]
                    kind.write(values[name])
                    self._saver.last_seen[name] = (kind.glance or kind.read)()
                if held := self.ledger.held.get(name):
                    held.is_present, held.size = True, sum(message.sizes)
        except Exception:  # MemoryError too; a replay may yet do it
            return False
        return True

    def _resume(self, message: Resume) -> None:
        ledger, present = self.ledger, set(message.present)
        for name in [n for n in NAMESPACE if n.isidentifier() and not is_dunder(n)]:
            if name not in present:
                del NAMESPACE[name]
        ledger.held.clear()
        ledger.tied, ledger.span, ledger.summaries = set(), Span(), message.variables
        for known in message.groups:
            held = Held(known.group, known.names[0] in present, keys=known.group.blobs)
            held.size, held.debt = known.size, known.seconds
            ledger.hold(held, known.names)

    def _probe(self) -> Iterator[tuple[str, bytes]]:
        """What the code that waits has at hand, so that its replay can be held against it."""
        references.note_singletons()
        found: dict[str, list[Any]] = {}
        for name in sorted(self.ledger.used_now & NAMESPACE.keys()):
            if not is_dunder(name):
                found[name] = [NAMESPACE[name]]
        for top in sys._current_frames().values():
            frame: FrameType | None = top
            while frame is not None:
                if is_snippet(frame) and frame.f_locals is not NAMESPACE:
                    for name, value in frame.f_locals.items():
                        found.setdefault(f"{name} in {frame.f_code.co_name}()", []).append(value)
                frame = frame.f_back
        for name in sorted(found)[:_MOST_PROBED]:
            with contextlib.suppress(Exception):
                prints = sorted(Fingerprint(_OBJECTS_PROBED).of(each) for each in found[name])
                yield name, Fingerprint().of(prints)[:8]


def _matches(names: tuple[str, ...], fingerprint: bytes) -> bool | None:
    """None if one of them isn't there."""
    variables = [name for name in names if is_variable(name)]
    if not all(name in NAMESPACE for name in variables):
        return None
    try:
        values = {name: NAMESPACE[name] for name in variables}
        return bool(fingerprint) and fingerprint_of(values).digest == fingerprint
    except Exception:
        return False


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """A generator that is made or copied draws a seed, which the steps must not notice."""
    draws = entropy.Draws.count
    try:
        yield
    finally:
        entropy.Draws.count = draws
