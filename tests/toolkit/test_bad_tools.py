import functools
import os
import subprocess
import types

import humanize
import pytest

from legionpy import Agent, ConfigError, Tool, tool
from support import depot
from support.scripts import writes


class NeedsKey(Tool):
    def __init__(self, key):
        self._key = key


def parts():
    pass


class Opaque:
    """Stands for a compiled function that tells nothing about itself."""

    __signature__ = property(lambda self: int("unknown"))

    def __call__(self):
        pass


Opaque.__doc__ = None


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([parts, depot.parts], r"Two tools are named 'parts' \(.*support\.depot:parts\).*name="),
        (["depot"], r"not text\. Import the module"),
        ([{"a": parts}], "not a dict"),
        ([depot.Cart], r"tools=\[Cart\(\.\.\.\)\]"),
        ([NeedsKey], "'key'.*Pass an instance"),
        ([lambda: 1], "Give it another with tool"),
        ([types.ModuleType("empty")], "empty offers nothing"),
        ([tool(parts, name="final_answer")], "would hide the sandbox's own"),
        ([tool(parts, name="json")], "would hide the module json"),
        ([tool(parts, extra_allowed_modules=["no_such_module"])], "isn't installed"),
        ([Opaque()], "no source, signature or docstring.*description="),
        ([humanize], r'tool\(humanize\).*extra_source_modules = \["humanize"\]'),
        ([subprocess], "amounts to a shell.*only="),
    ],
)
def test_what_cannot_be_a_tool_gets_a_message_that_names_the_fix(tools, message):
    with pytest.raises(ConfigError, match=message):
        Agent(writes(), tools=tools)


@pytest.mark.parametrize("option", ["only", "exclude", "needs_approval", "read_only", "idempotent"])
def test_a_name_that_matches_nothing_is_an_error(option):
    with pytest.raises(ConfigError, match=f"`{option}` names 'part'.*Did you mean 'parts'"):
        tool(depot, **{option: ["part"]})


def test_an_option_of_the_wrong_type_is_named():
    with pytest.raises(ConfigError, match=r"`bind`.*must be a dict"):
        tool(depot, bind=["limit"])


def test_asking_for_source_that_does_not_exist_is_an_error():
    with pytest.raises(ConfigError, match=r"getpid has no source.*description="):
        tool(os.getpid, show="source")
    assert tool(Opaque(), description="Takes nothing.").description() == "Takes nothing."


def test_a_decorated_function_is_not_dropped_from_its_module_in_silence(load):
    module = load(habit="from legionpy import tool\n@tool\ndef find(): pass\ndef other(): pass")
    with pytest.raises(ConfigError, match=r"habit\.find is wrapped in @tool.*remove it"):
        tool(module)


def test_wrapping_again_can_only_narrow():
    narrow = functools.partial(tool, tool(depot, only=["parts"], mcp=False))
    with pytest.raises(ConfigError, match="doesn't offer"):
        narrow(only=["reserve"])
    with pytest.raises(ConfigError, match="would widen"):
        narrow(mcp=True)
