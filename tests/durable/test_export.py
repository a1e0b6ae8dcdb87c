import json
import sys

from legionpy import Agent, Runs
from support.scripts import writes


def test_a_huge_integer_is_exported_as_text_that_python_can_read_back(tmp_path):
    before = sys.get_int_max_str_digits()
    code = "from fractions import Fraction\nfinal_answer([10**4299, -10**5000, Fraction(10**4500)])"
    with Agent(writes(code), store=tmp_path / "runs.db") as agent:
        exported = Runs(agent.store).export(agent.run("Go.").conversation_id)
    long, longer, fraction = json.loads(exported)["turns"][0]["output"]
    assert (long, longer) == (10**4299, "-1" + "0" * 5000)
    assert "too many digits" in fraction
    assert sys.get_int_max_str_digits() == before
