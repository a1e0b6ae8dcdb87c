"""Inputs that later ones replace take no room in a worker."""

import pytest

from legionpy import Limits
from legionpy.models import Reply
from support.bank import follows


@pytest.mark.slow
def test_inputs_that_no_step_has_seen_need_not_fit_in_memory_together(start):
    model = follows(*[Reply("Noted.")] * 12, "final_answer([data[0], given0])")
    chat = start(model, store=None, limits=Limits(memory_mb=32)).conversation()
    for n in range(12):
        chat.send("Note.", inputs={"data": bytes([n]) * 4_000_000, f"given{n}": n})
    assert chat.send("Use.").output == [11, 0]
