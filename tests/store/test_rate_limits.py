import pytest

from legionpy import BusyError, RateLimit, RateLimitError
from legionpy.stores import Progress
from support.stores import acquire, sql, write

DAY = 24 * 3600


def pass_time(url, seconds):
    sql(url, f"UPDATE legionpy_usage SET spent = spent - {seconds}, expires = expires - {seconds}")


@pytest.mark.parametrize("unit", ["tokens", "steps"])
def test_there_is_room_again_when_enough_has_left_the_window(store, store_url, unit):
    limit = RateLimit(**{unit: 10}, window_seconds=1000)
    for amount in (1, 8, 5):
        write(store, progress=Progress(**{unit: amount}), rate_limit=limit)
        pass_time(store_url, 200)
    with pytest.raises(RateLimitError, match=f"10 {unit} per 1000 s") as refusal:
        acquire(store, "new", rate_limit=limit)
    assert refusal.value.retry_after == pytest.approx(600, abs=60)  # the 8 must go, not just the 1
    assert store.info("new") is None
    pass_time(store_url, 500)
    with pytest.raises(RateLimitError):
        acquire(store, "new", rate_limit=limit)
    pass_time(store_url, 100)
    write(store, "new", rate_limit=limit)


def test_each_identity_of_each_agent_has_its_own_allowance(store):
    limit = RateLimit(tokens=5)
    for n, (agent, identity) in enumerate([("a", None), ("a", ""), ("a", "None"), ("b", None)]):
        who = {"agent": agent, "identity": identity, "rate_limit": limit}
        write(store, str(n), progress=Progress(tokens=5), **who)
        with pytest.raises(RateLimitError):
            acquire(store, "new", **who)


def test_deleting_a_conversation_refunds_nothing(store):
    write(store, progress=Progress(tokens=5))
    store.delete("c")
    with pytest.raises(RateLimitError):
        acquire(store, rate_limit=RateLimit(tokens=5))


def test_sub_agents_are_neither_turns_nor_counted_twice(store):
    limit = RateLimit(tokens=10, concurrent_turns=1)
    parent = acquire(store, rate_limit=limit)
    child = acquire(store, "child", parent="c", rate_limit=limit)
    child.append([b"1"], Progress(tokens=6))
    parent.append([b"1"], Progress(tokens=6))
    parent.close()
    write(store, "next", rate_limit=limit)
    assert store.info("child").tokens == 6


def test_concurrent_turns_are_those_of_open_writers(store, store_url, opened):
    limit = RateLimit(concurrent_turns=2)
    first = acquire(store, "a", rate_limit=limit)
    second = acquire(opened(store_url), "b", rate_limit=limit)
    with pytest.raises(RateLimitError, match="concurrent turns") as refusal:
        acquire(store, rate_limit=limit)
    assert refusal.value.retry_after is None
    with pytest.raises(BusyError):
        acquire(store, "a", rate_limit=limit)
    first = acquire(store, "a", rate_limit=limit, take_over=True)
    second.close()
    write(store, rate_limit=limit)
    first.close()


@pytest.mark.slow
def test_racing_processes_share_the_turns_and_the_dead_hold_none(store, store_url, spawn):
    code = """
        store = open_store(url)
        say("ready"); wait()
        writers = []
        for n in range(20):
            try:
                limit = RateLimit(concurrent_turns=25)
                writers.append(acquire(store, f"{os.getpid()}-{n}", rate_limit=limit))
            except RateLimitError:
                pass
        say(len(writers)); wait()
    """
    children = [spawn(code, store_url) for _ in range(4)]
    assert [child.hear() for child in children] == ["ready"] * 4
    for child in children:
        child.go()
    assert sum(int(child.hear()) for child in children) == 25
    for child in children:
        child.kill()
    write(store, rate_limit=RateLimit(concurrent_turns=1))


def test_old_usage_is_dropped_unless_its_window_is_longer(store, store_url, opened):
    yearly = RateLimit(tokens=2, window_seconds=365 * DAY)
    write(store, progress=Progress(tokens=1))
    write(store, progress=Progress(tokens=2), rate_limit=yearly)
    pass_time(store_url, 33 * DAY)
    write(opened(store_url))
    assert sql(store_url, "SELECT tokens FROM legionpy_usage") == [(2,)]
