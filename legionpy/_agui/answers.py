"""Answers as the chat shows them. Each snapshot has them all again, so large ones are kept."""

import threading
from collections import OrderedDict

from legionpy._agent.turns import Turns
from legionpy._agui.values import ANSWER_CHARS, as_markdown
from legionpy._base.text import clip
from legionpy._engine.results import answer_to_show
from legionpy._journal.large import size_of
from legionpy._journal.records import TurnRecord

_LARGE_BYTES, _MOST_KEPT = 2**16, 64


class Answers:
    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], str] = OrderedDict()
        self._lock = threading.Lock()

    def text(self, turns: Turns, turn: TurnRecord) -> str:
        """Of a turn that has ended for good."""
        assert turn.ended
        key = turns.stored.id, turn.started.id
        with self._lock:
            text = self._kept.pop(key, None)
        if text is None:
            text = clip(as_markdown(answer_to_show(turns.result(turn))), ANSWER_CHARS)
        if size_of(turn.ended, "answer") > _LARGE_BYTES:
            with self._lock:
                self._kept[key] = text
                if len(self._kept) > _MOST_KEPT:
                    self._kept.popitem(last=False)
        return text
