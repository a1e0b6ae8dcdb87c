import sys

from legionpy import Agent, Runs
from support.scripts import writes


def test_exporting_a_huge_integer_leaves_the_applications_limit_on_digits(tmp_path):
    before = sys.get_int_max_str_digits()
    with Agent(writes("final_answer(10**5000)"), store=tmp_path / "runs.db") as agent:
        exported = Runs(agent.store).export(agent.run("Go.").conversation_id)
    assert "1" + "0" * 5000 in exported
    assert sys.get_int_max_str_digits() == before
