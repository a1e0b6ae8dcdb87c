"""What a replay needs: the same seed and the same readings give the same values."""

DRAWS = """
import random, uuid
[random.random(), random.Random().random(), random.SystemRandom().random(), uuid.uuid4()]
"""
TIMES = """
import datetime as d, time, uuid
[time.time(), time.perf_counter(), d.datetime.now(), d.datetime.today(), uuid.uuid1()]
"""


def test_every_source_of_randomness_follows_the_seed(unjailed):
    first, again, other = (unjailed.policy(DRAWS, seed=seed).text for seed in "aab")
    assert first == again
    assert not set(first.split(", ")) & set(other.split(", "))


def test_recorded_readings_of_the_clock_are_served_again(unjailed):
    first = unjailed.policy(TIMES)
    again = unjailed.policy(TIMES, readings=first.readings)
    assert (first.error, again.text, again.readings) == (None, first.text, "")
    assert unjailed.policy(TIMES).text != first.text


def test_another_method_kept_under_the_name_of_a_clock_stays_as_it_is(unjailed):
    source = "from datetime import date\nclass C:\n    now = date.fromordinal\nC.now(1)"
    assert unjailed.policy(source).text == "datetime.date(1, 1, 1)"
