"""`concurrent.futures` and `queue` in snippets."""

import threading
import time

import pytest

from legionpy import Limits, Sandbox

IMPORTS = "import queue, time\nfrom concurrent.futures import *\n"


@pytest.fixture
def sent():
    return []


@pytest.fixture
def box(sent):
    def send(n: int) -> int:
        time.sleep(0.002 * (5 - n % 5))  # later calls finish first
        sent.append(n)
        if n < 0:
            raise ValueError("negative")
        return 2 * n

    with Sandbox([send], limits=Limits(seconds=2)) as box:
        assert box.run(IMPORTS).error is None
        yield box


@pytest.mark.parametrize(
    "code",
    [
        "list(pool.map(meet, range(8)))",
        "[f.result() for f in as_completed([pool.submit(meet, n) for n in range(8)])]",
        "sorted(f.result() for f in wait(pool.submit(meet, n) for n in range(8)).done)",
        "q = queue.Queue()\nfor n in range(8): pool.submit(lambda n=n: q.put(meet(n)))\n"
        "[q.get() for _ in range(8)]",
        "fs = [pool.submit(meet, n) for n in range(8)]\n"
        "while not all(f.done() for f in fs): time.sleep(0.01)\n[f.result() for f in fs]",
        "fs = [pool.submit(parallel, meet, range(n, n + 4)) for n in (0, 4)]\n"
        "fs[0].result() + fs[1].result()",
    ],
)
def test_the_calls_of_a_pool_are_open_together(code):
    barrier = threading.Barrier(8, timeout=20)

    def meet(n: int) -> int:
        barrier.wait()
        return n

    with Sandbox([meet], limits=Limits(parallel_calls=9 if "parallel" in code else 8)) as box:
        step = box.run(f"{IMPORTS}pool = ThreadPoolExecutor()\n{code}")
    assert (step.error, step.value) == (None, list(range(8)))


def test_max_workers_bounds_the_jobs_under_way(box):
    source = """
busy = most = 0
def job(n):
    global busy, most
    busy += 1; most = max(most, busy); send(n); busy -= 1
with ThreadPoolExecutor(max_workers=3) as pool: list(pool.map(job, range(9)))
most"""
    assert box.run(source).value == 3


@pytest.mark.slow
def test_a_replay_sees_the_same_order_and_repeats_no_call(box, sent):
    source = """
with ThreadPoolExecutor(4) as pool:
    order = [f.result() for f in as_completed({pool.submit(send, n) for n in range(10)})]
order"""
    order = box.run(source).value
    assert box.run("while True: pass").rolled_back
    assert (box.run("order").value, sorted(sent)) == (order, list(range(10)))


@pytest.mark.parametrize("ending", ["", "final_answer('sent')", "1 / 0"])
def test_what_was_submitted_is_done_before_the_step_ends(box, sent, ending):
    step = box.run(
        f"pool = ThreadPoolExecutor()\nfor n in (1, -1, 2): pool.submit(send, n)\n{ending}"
    )
    assert sorted(sent) == [-1, 1, 2]
    assert "1 of the submitted jobs failed" in step.stdout
    assert box.run("pool.submit(send, 3).result()").value == 6


def test_an_answer_from_a_job_ends_the_step_and_the_pool_works_afterwards(box, sent):
    source = """
pool = ThreadPoolExecutor(1)
first, second = pool.submit(final_answer, 1), pool.submit(send, 2)
try: second.result()
except BaseException: print("ran")"""
    step = box.run(source)
    assert (step.finished, step.value, step.stdout, sent) == (True, 1, "", [])
    assert box.run("second.cancelled(), pool.submit(send, 3).result()").value == (True, 6)


@pytest.mark.parametrize(
    "code",
    [
        "queue.Queue().get()",
        "Future().result()",
        "ThreadPoolExecutor().submit(queue.Queue().get).result()",
        "q = queue.Queue(); q.put(1); ThreadPoolExecutor().submit(q.get); q.join()",
    ],
)
def test_a_wait_that_cannot_end_is_an_error_at_once(box, code):
    step = box.run(code)
    assert ("deadlock" in step.error.message, step.rolled_back) == (True, False)
    assert box.run("ThreadPoolExecutor().submit(send, 1).result()").value == 2


def test_running_out_of_memory_in_a_job_ends_the_step(box):
    step = box.run("wait([ThreadPoolExecutor().submit(lambda: [0] * 2**40)])\nprint('ran')")
    assert (step.error.type, step.stdout) == ("MemoryError", "")


def test_a_pool_works_inside_asyncio(box):
    source = """
import asyncio
async def main():
    with ThreadPoolExecutor() as pool:
        loop = asyncio.get_running_loop()
        return [await loop.run_in_executor(pool, send, 1), *pool.map(send, [2, 3])]
asyncio.run(main())"""
    assert box.run(source).value == [2, 4, 6]
