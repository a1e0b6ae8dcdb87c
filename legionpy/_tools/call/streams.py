"""A snippet's BytesIO and StringIO, which a library reads from and writes into."""

import threading
from io import BytesIO, StringIO
from typing import Any

from legionpy._tools.call.originals import other_references

Stream = BytesIO | StringIO


class Streams:
    """A library may keep one and write to it in a later call, so those are kept here too."""

    def __init__(self) -> None:
        self.open: dict[int, Stream] = {}
        self._heard: dict[int, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def receive(self, number: int, contents: bytes | str, position: int) -> Stream:
        kind: Any = BytesIO if type(contents) is bytes else StringIO
        with self._lock:
            stream: Any = self.open.get(number)
            if type(stream) is not kind or stream.closed:
                stream = self.open[number] = kind(contents)
            elif stream.getvalue() != contents:
                stream.seek(0)
                stream.truncate()
                stream.write(contents)
            stream.seek(position)
            self._heard[number] = contents, position
            return stream  # type: ignore[no-any-return]

    def changes(self, given: list[int]) -> dict[int, tuple[bytes, int]]:
        """The contents and positions that the worker has to hear of."""
        found = {}
        with self._lock:
            for number in list(self.open):
                is_closed = self.open[number].closed
                if not is_closed:
                    contents, position = now = _state(self.open[number])
                    was, self._heard[number] = self._heard[number], now
                    if contents != was[0] or (number in given and position != was[1]):
                        data = contents if type(contents) is bytes else contents.encode()
                        found[number] = data, position
                if is_closed or not other_references(self.open, number):
                    del self.open[number], self._heard[number]
        return found


def _state(stream: Stream) -> tuple[Any, int]:
    return stream.getvalue(), stream.tell()
