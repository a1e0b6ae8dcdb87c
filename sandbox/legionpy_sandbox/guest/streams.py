"""A snippet's BytesIO and StringIO as arguments: what a tool writes into one shows here too."""

from collections.abc import Mapping
from io import BytesIO, StringIO
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

_numbers: "WeakKeyDictionary[Any, int]" = WeakKeyDictionary()
_streams: "WeakValueDictionary[int, Any]" = WeakValueDictionary()
_next_number = count(1)


def parts_of(stream: BytesIO | StringIO) -> list[Any]:
    if stream not in _numbers:
        _numbers[stream] = number = next(_next_number)
        _streams[number] = stream
    return [_numbers[stream], stream.getvalue(), stream.tell()]


def made_of(contents: bytes | str, position: int) -> BytesIO | StringIO:
    stream = BytesIO(contents) if isinstance(contents, bytes) else StringIO(contents)
    stream.seek(position)
    return stream


def update(changes: Mapping[int, tuple[bytes, int]]) -> None:
    for number, (data, position) in changes.items():
        if (stream := _streams.get(number)) is not None and not stream.closed:
            stream.seek(0)
            stream.truncate()
            stream.write(data if type(stream) is BytesIO else data.decode())
            stream.seek(position)
