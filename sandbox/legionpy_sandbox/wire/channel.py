"""Protocol messages on a byte stream: four bytes of big-endian length, then MessagePack."""

import os
import select
import socket
from time import monotonic

from msgspec import DecodeError
from msgspec.msgpack import Decoder, Encoder

from legionpy_sandbox.wire import WireError, scan
from legionpy_sandbox.wire._eagerness import Eagerness
from legionpy_sandbox.wire.protocol import HostMessage, WorkerMessage

_HEADER = 4
_TAG_END = _HEADER + 8  # a message starts with the name of its class
_CHUNK = 65_536  # larger buffers would come from mmap, at two more system calls for each read
_MOST_OBJECTS = 2**24  # bytes that a message's own objects may take, apart from their contents
_LONGEST_WAIT = 86_400.0  # poll() takes milliseconds in a C int
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # a host may have restored the default action

_pack_into = Encoder().encode_into
_from_worker = Decoder(WorkerMessage).decode
_from_host = Decoder(HostMessage).decode


def frame(*messages: HostMessage | WorkerMessage) -> bytearray:
    """Written in place, since each copy of a large message costs time and the worker's memory."""
    data = bytearray()
    for message in messages:
        start = len(data)
        data += bytes(_HEADER)
        _pack_into(message, data, -1)
        data[start : start + _HEADER] = (len(data) - start - _HEADER).to_bytes(_HEADER)
    return data


class HostChannel:
    """The host's end. Whatever the worker does, no call outlasts its timeout.

    The socket stays the caller's to close. Not for use by two threads at once.
    """

    def __init__(self, sock: socket.socket, max_bytes: int) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._max_bytes = max_bytes
        self._buffer = bytearray()
        self._eagerness = Eagerness(sock.fileno())
        self._poll = None
        if hasattr(select, "poll"):  # select() fails on high descriptors, except on Windows
            self._poll = select.poll()
            self._poll.register(sock, select.POLLIN)

    def is_quiet(self) -> bool:
        """Whether there is nothing to read, not even the end of the stream."""
        if self._poll is None:
            return not (self._buffer or select.select([self._socket], [], [], 0)[0])
        return not (self._buffer or self._poll.poll(0))

    def send(self, *messages: HostMessage, timeout: float) -> None:
        """Raises EOFError or TimeoutError. After either, the stream is of no further use."""
        self.send_raw(frame(*messages), timeout)

    def send_raw(self, data: bytes | bytearray | memoryview, timeout: float) -> None:
        sent = self._write(data)
        if sent == len(data):
            return
        deadline = monotonic() + timeout
        rest = memoryview(data)[sent:]
        while rest:
            left = deadline - monotonic()
            if left <= 0:
                raise TimeoutError("the worker did not read its message in time")
            self._wait_to_write(min(left, _LONGEST_WAIT))
            rest = rest[self._write(rest) :]

    def receive(self, timeout: float) -> WorkerMessage:
        """Raises EOFError, WireError, or TimeoutError, after which it may be called again."""
        deadline = monotonic() + timeout
        buffer = self._buffer
        left = timeout if timeout > 0 else 0.0
        while not buffer or (end := self._end_of_message()) is None:
            if left < 0:
                raise TimeoutError("the worker did not answer in time")
            data = self._read(left if left < _LONGEST_WAIT else _LONGEST_WAIT)
            size = len(data) - _HEADER
            if not buffer and size == int.from_bytes(data[:_HEADER]) and size <= self._max_bytes:
                return _parse(data[_HEADER:])
            buffer += data
            left = deadline - monotonic()
        self._buffer = buffer[end:]
        return _parse(memoryview(buffer)[_HEADER:end])

    def _end_of_message(self) -> int | None:
        if len(self._buffer) < _HEADER:
            return None
        size = int.from_bytes(self._buffer[:_HEADER])
        if size > self._max_bytes:
            raise WireError(f"a message of {size:,} bytes is over the limit of {self._max_bytes:,}")
        return _HEADER + size if len(self._buffer) >= _HEADER + size else None

    def _read(self, timeout: float) -> bytes:
        """What arrives within the timeout, which may be nothing."""
        if self._poll is None:
            select.select([self._socket], [], [], timeout)
        elif not self._eagerness.finds_data():
            self._poll.poll(timeout * 1000)
        try:
            data = self._socket.recv(_CHUNK)
        except BlockingIOError:
            return b""
        except OSError as error:
            raise EOFError("the worker has gone") from error
        if not data:
            raise EOFError("the worker has gone")
        return data

    def _write(self, data: bytes | bytearray | memoryview) -> int:
        try:
            return self._socket.send(data, _NO_SIGPIPE)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise EOFError("the worker has gone") from error

    def _wait_to_write(self, timeout: float) -> None:
        if self._poll is None:
            select.select([], [self._socket], [], timeout)
        else:
            poll = select.poll()
            poll.register(self._socket, select.POLLOUT)
            poll.poll(timeout * 1000)


def _parse(body: bytes | memoryview) -> WorkerMessage:
    if len(body) > _CHUNK and scan(body, _MOST_OBJECTS)[0] > _MOST_OBJECTS:
        raise WireError("the worker sent a message of too many parts")
    try:
        message: WorkerMessage = _from_worker(body)
    except (DecodeError, ValueError, RecursionError, MemoryError) as error:
        raise WireError(f"the worker sent a malformed message: {str(error)[:200]}") from None
    return message


class WorkerChannel:
    """The worker's end: it blocks, and trusts the host."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self._read_fd = read_fd
        self._write_fd = write_fd
        self._eagerness = Eagerness(read_fd)
        self._unread = b""
        self._missing = 0  # bytes of the current message that are still to be read
        self._head = b""  # of the last message that took several reads
        self.is_sending = False  # for a signal handler, which must not write inside a message

    def send(self, message: WorkerMessage) -> None:
        data = frame(message)
        self.is_sending = True
        sent = os.write(self._write_fd, data)
        while sent < len(data):
            sent += os.write(self._write_fd, memoryview(data)[sent:])
        self.is_sending = False

    def receive(self) -> HostMessage:
        """Raises EOFError once the host has gone."""
        self._head = b""
        if not self._unread:
            self._eagerness.finds_data()
        data = self._unread or self._read()
        while len(data) < _HEADER:
            data += self._read()
        end = _HEADER + int.from_bytes(data[:_HEADER])
        if len(data) < end:
            while len(data) < min(end, _TAG_END):
                data += self._read(min(end, _TAG_END) - len(data))
            self._unread, self._missing, self._head = b"", end - len(data), data[:_TAG_END]
            whole = bytearray(end)
            whole[: len(data)] = data
            while self._missing:
                self._missing -= self._read_into(memoryview(whole)[-self._missing :])
            message: HostMessage = _from_host(memoryview(whole)[_HEADER:])
        else:
            self._unread = data[end:]
            message = _from_host(data[_HEADER:end])
        return message

    def receive_raw(self, sizes: list[int]) -> list[bytearray]:
        """Blobs that follow a message. None of them, if they don't all fit in memory."""
        try:
            blobs = [bytearray(size) for size in sizes]
        except MemoryError:
            unread, self._unread = self._unread, self._unread[sum(sizes) :]
            self._missing = max(sum(sizes) - len(unread), 0)
            self.skip_message()
            return []
        for rest in [memoryview(blob) for blob in blobs]:
            while rest:
                if size := min(len(self._unread), len(rest)):
                    rest[:size], self._unread = self._unread[:size], self._unread[size:]
                else:
                    size = self._read_into(rest)
                rest = rest[size:]
        return blobs

    def skip_message(self) -> bool:
        """Discards the rest of a message that didn't fit in memory. True if it was an Assign."""
        while self._missing:
            self._missing -= len(self._read(min(self._missing, _CHUNK)))
        return b"Assign" in self._head

    def _read_into(self, buffer: memoryview) -> int:
        if not hasattr(os, "readv"):
            data = self._read(min(len(buffer), _CHUNK))
            buffer[: len(data)] = data
            return len(data)
        size = os.readv(self._read_fd, [buffer])
        if not size:
            raise EOFError("the host has gone")
        return size

    def _read(self, size: int = _CHUNK) -> bytes:
        try:
            data = os.read(self._read_fd, size)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError("the host has gone")
        return data
