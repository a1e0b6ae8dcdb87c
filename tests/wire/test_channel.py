import os
import socket
import sys
import threading
import time

import pytest

from legionpy_sandbox.wire import WireError
from legionpy_sandbox.wire.channel import HostChannel, WorkerChannel, frame
from legionpy_sandbox.wire.protocol import Assign, Calls, Done, Run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="reads sockets as descriptors")


@pytest.fixture
def ends():
    near, far = socket.socketpair()
    with near, far:
        yield HostChannel(near, 5_000_000), far


def test_messages_of_any_size_cross_in_order_both_ways(ends):
    host, far = ends
    sizes = [0, 65_520, 65_536, 3_000_000, 1]
    worker = WorkerChannel(far.fileno(), far.fileno())

    def echo():
        for message in [worker.receive() for _ in sizes]:
            worker.send(Done(value=message.variables))

    thread = threading.Thread(target=echo)
    thread.start()
    payloads = [os.urandom(size) for size in sizes]
    host.send(*map(Assign, payloads), timeout=30)
    assert [host.receive(30).value for _ in sizes] == payloads
    thread.join()


def test_receiving_goes_on_after_a_timeout_at_any_byte(ends):
    host, far = ends
    for byte in frame(Calls([])):
        with pytest.raises(TimeoutError):
            host.receive(0)
        far.send(bytes([byte]))
    assert host.receive(0) == Calls([])


def test_a_worker_that_dribbles_does_not_extend_the_deadline(ends):
    host, far = ends
    stop = threading.Event()

    def dribble():
        far.send((4_000_000).to_bytes(4))
        while not stop.is_set():
            far.send(b"x")
            time.sleep(0.005)

    thread = threading.Thread(target=dribble)
    thread.start()
    try:
        with pytest.raises(TimeoutError):
            host.receive(0.1)
    finally:
        stop.set()
        thread.join()


def test_sending_to_a_worker_that_does_not_read_times_out(ends):
    with pytest.raises(TimeoutError):
        ends[0].send(Assign(bytes(20_000_000)), timeout=0.05)


def test_an_oversize_message_is_refused_from_its_header(ends):
    host, far = ends
    far.send((5_000_001).to_bytes(4))
    with pytest.raises(WireError, match="over the limit"):
        host.receive(30)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xc1",
        frame(Run("", 1, True))[4:],
        b"\x92\xa4Done\xa1\xff",
        b"\x94\xa5Calls\x90\xc4\0" + b"\x91" * 50_000,
    ],
    ids=["empty", "not MessagePack", "the host's", "not UTF-8", "deep extra field"],
)
def test_garbage_is_a_wire_error(ends, body):
    host, far = ends
    far.sendall(len(body).to_bytes(4) + body)
    with pytest.raises(WireError):
        host.receive(30)


def test_a_worker_that_has_gone_is_an_eof_both_ways(ends):
    host, far = ends
    far.send(b"\0\0")
    far.close()
    with pytest.raises(EOFError):
        host.receive(30)
    with pytest.raises(EOFError):
        host.send(Assign(b""), timeout=30)


def test_a_high_descriptor_and_an_endless_timeout_work():
    import fcntl
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    near, far = socket.socketpair()
    with near, far, socket.socket(fileno=fcntl.fcntl(near, fcntl.F_DUPFD, 1500)) as high:
        far.send(frame(Done("hello")))
        assert HostChannel(high, 1000).receive(float("inf")).stdout == "hello"
