"""Whatever a worker sends, the host reports a step and goes on."""

import sys
from pathlib import Path

import pytest

from legionpy import Limits, Sandbox
from legionpy_sandbox import wire
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch.messages import greeting
from legionpy_sandbox.wire.channel import frame
from legionpy_sandbox.wire.checkpoint import Group
from legionpy_sandbox.wire.protocol import (
    Call,
    Calls,
    Done,
    Mark,
    Missing,
    Piece,
    Problem,
    Saved,
    Variable,
)
from support import stock

WORKER = Path(stock.__file__).with_name("faulty_worker.py")


@pytest.fixture
def step_from(tmp_path):
    def run(*messages, seconds=60, memory_mb=512):
        script = tmp_path / "script"
        sent = [each if isinstance(each, bytes | bytearray) else frame(each) for each in messages]
        script.write_bytes(greeting(Isolation(True, True, True, True, True)) + b"".join(sent))
        command = [sys.executable, "-I", "-S", str(WORKER), str(script)]
        limits = Limits(seconds=seconds, output_chars=100, memory_mb=memory_mb)
        with Sandbox([stock], launcher=lambda _: command, limits=limits) as box:
            return box.run("1")

    return run


@pytest.mark.parametrize(
    "garbage",
    [b"\xff" * 64, b"\0\0\0\3abc", Calls([])],
    ids=["too long", "no message", "waits for nothing"],
)
def test_garbage_ends_the_step(step_from, garbage):
    step = step_from(garbage)
    assert (step.error.type, step.rolled_back) == ("WorkerCrashed", True)


def test_half_a_message_runs_into_the_time_limit(step_from):
    assert step_from(frame(Done())[:-1], seconds=0.1).error.type == "TimeoutError"


def test_calls_that_are_malformed_or_not_offered_are_refused(step_from):
    good = wire.encode([["nut"], {}])
    calls = [
        Call("stock._pid", wire.encode([[], {}])),
        Call("stock.os.getpid", wire.encode([[], {}])),
        Call("x" * 100_000, good),
        Call("stock.ship", b"\xc1\xc1"),
        Call("stock.ship", b""),
        Call("stock.ship", wire.encode(5)),
        Call("stock.ship", wire.encode([["nut"], {1: 2}])),
        Call("stock.echo", wire.encode([[wire.Handle("stock.Item", "made up")], {}])),
    ]
    step = step_from(*(Calls([call]) for call in calls), Calls([Call("help", b"\xc1")]), Done())
    assert [call.outcome for call in step.tool_calls] == ["refused"] * len(calls)
    assert step.error is None


def test_a_flood_of_calls_starts_none(step_from):
    step = step_from(Calls([Call("stock.ship", wire.encode([["nut"], {}]))] * 5000))
    assert ("limit of 1,000 tool calls" in step.error.message, step.tool_calls) == (True, [])


def test_a_report_of_countless_parts_is_not_read(step_from):
    step = step_from(Done(variables=(Variable("", ""),) * 10**6))
    assert (step.error.type, "too many parts" in step.error.message) == ("WorkerCrashed", True)


def test_the_host_weighs_values_itself(step_from):
    heavy = b"\xdd" + (10**7).to_bytes(4) + b"\x80" * 10**7
    calls = Calls([Call("stock.echo", b"\x92\x91" + heavy + b"\x80")])
    step = step_from(calls, Done(value=heavy, finished=True))
    assert "call of stock.echo is too large" in step.tool_calls[0].error
    assert (step.finished, "answer is too large" in step.error.message) == (False, True)


def test_a_report_is_cut_to_size_and_a_bad_value_or_image_is_dropped(step_from):
    long = "x" * 100_000
    variables = (Variable(long, long, long),) + (Variable("a", "int"),) * 5000
    problem = Problem(long, long, -1, long, long)
    step = step_from(Done(long, long, b"\xc1?", False, problem, False, variables, (b"<svg>",)))
    assert (step.value, step.images, len(step.variables)) == (None, [], 1000)
    assert len(step.observation) < 40_000


@pytest.mark.parametrize(
    "checkpoint",
    [
        [Piece("key", b"x" * 200_000, True), Saved([Group(("a",), blobs=("key",))], [], [])],
        [Saved([Group(("a" * 100_000,))], [], [])],
    ],
    ids=["blobs", "names"],
)
def test_the_marks_of_a_step_share_one_limit(step_from, checkpoint):
    marks = [Mark(2, "", b"", b"", 0), *checkpoint] * 50
    step = step_from(*marks, Done(), memory_mb=2)
    assert "its checkpoint is too large" in step.error.message


@pytest.mark.parametrize("message", [Missing(["a"]), Piece("key", b"", True), Saved([], [], [])])
def test_a_message_about_checkpoints_out_of_turn_ends_the_step(step_from, message):
    assert "out of turn" in step_from(message).error.message
