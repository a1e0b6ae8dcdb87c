import json

import pytest

from legionpy import ConfigError, ModelError
from legionpy.models import ContextOverflow, Reply
from legionpy.testing import ScriptedModel
from support.asking import ask


def test_each_kind_of_reply_is_given_in_order_and_requests_are_recorded():
    async def shout(request):
        return request.messages[-1].text.upper()

    model = ScriptedModel(["a", Reply("b"), lambda _: "c", shout, ContextOverflow("full")])
    assert [ask(model, text).text for text in "wxyz"] == ["a", "b", "c", "Z"]
    with pytest.raises(ContextOverflow):
        ask(model, "!")
    assert [request.messages[0].text for request in model.requests] == list("wxyz!")


def test_one_function_answers_every_request():
    model = ScriptedModel(lambda request: request.messages[0].text * 2)
    assert [ask(model, text).text for text in "ab"] == ["aa", "bb"]


def test_running_out_shows_what_was_being_asked():
    with pytest.raises(ModelError, match=r"(?s)it has 0, and this is request 1.*NameError"):
        ask(ScriptedModel([]), "NameError: x")


def test_a_reply_is_streamed_in_pieces():
    pieces = []
    ask(ScriptedModel([Reply(" a\nb", "c")]), on_delta=lambda *piece: pieces.append(piece))
    assert pieces == [("reasoning", "c"), ("text", " "), ("text", "a\n"), ("text", "b")]


def test_tool_calls_can_be_scripted_well_formed_or_not():
    [call] = ScriptedModel.call("add", tool=1).tool_requests
    assert (call.name, json.loads(call.arguments)) == ("add", {"tool": 1})
    first, second = ScriptedModel.calls(("add", {}), ("add", "{oops")).tool_requests
    assert first.id != second.id and second.arguments == "{oops"


def test_a_script_of_the_wrong_shape_is_explained():
    with pytest.raises(ConfigError, match="a list of replies"):
        ScriptedModel("hello")
    with pytest.raises(ModelError, match="not NoneType"):
        ask(ScriptedModel(lambda _: None))
