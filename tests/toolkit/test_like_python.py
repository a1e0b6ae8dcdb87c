"""A value behaves as it does in plain Python, or the step fails."""

import contextlib
import io
import random
import sys
import types
from pathlib import Path

import pytest

from legionpy import Agent, Denied, Hook, Limits, tool
from legionpy.models import Reply
from support.bank import follows

SOURCE = Path(__file__).parents[1] / "support/market.py"


@pytest.fixture
def fresh(monkeypatch):
    def fresh():
        module = types.ModuleType("market")
        module.__file__ = str(SOURCE)
        monkeypatch.setitem(sys.modules, "market", module)
        exec(compile(SOURCE.read_text(), SOURCE, "exec"), vars(module))
        return module

    return fresh


def in_python(market, code):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(f"from market import *\n{code}", {})
    return printed.getvalue(), market.everything()


SAME = [
    "update(Patch(name='bo'))",
    "p = Patch(name='bo')\np.email = None\nupdate(p)",
    "p = Patch()\nupdate(p.model_copy(update={'name': None}))\nupdate(p)",
    "charge(Pay(cents=5))",
    "p = Pay(cents=5)\np.note = 'tea'\ncharge(p)\ncharge(p)",
    "import copy\ncharge(copy.deepcopy(Pay(cents=5)))",
    "charge(Fee(cents=5))\ncharge(Tip(5))",
    "f = Fee(cents=5)\nf.cents = 7\ncharge(f)\ncharge(f)\nprint(f.cents)",
    "settle([Bill(total=1), Bill(total=2)])",
    "donate(5)",
    "plot(Point(1, 2)._replace(x=3))",
    "t = Ticket(title='a')\nt.read()\nt.title = 'b'\nprint(t.read(), t.read())",
    "print(slug(Page('Home')), length(Span(2)))",
    "print(follow(Link(url='https://a.example/', file='a.csv', more=['b.txt'])))",
    "t = Tally()\nt.count('a')\nt.count('a')\nt.count('b')\nprint(dict(t.counts))",
    "configure({'size': 1, 'more': 2}, [{'size': 3, 'less': 4}])",
    "order(1).cancel()",
    "o = order(1)\no.cancel()\nprint(o.status, o is order(1), is_stored(o))",
    "o = order(1)\ncancel_all()\nprint(o.status)",
    "o = Order(9)\no.tag('a').tag('b')\nprint(o.tags)",
    "o = Order(9)\nsave(o)\ncancel_all()\nprint(o.status, is_stored(o))",
    "o = Order(9).tag('a')\no.status = 'new'\nprint(o.status)",
    "o = order(1)\ntags = o.tags\no.tag('a')\no.untag()\no.tag('b')\nprint(tags, o.tags)",
    "o, line = order(1), Line('jam')\no.add(line)\nline.add(2)\nprint(o.lines[1] is line, o)",
    "o = order(1)\no.status = 'paid'\no.lines[0].count = 5\nsave(o)",
    "o = order(1)\no.tags.append('a')\no.cancel()\nprint(o)",
    "import copy\no = copy.copy(order(1))\no.cancel()\nprint(o.status, order(1).status)",
    "import dataclasses\nprint(dataclasses.replace(order(1), id=7).id)",
    "o = order(1)\ntry:\n    o.fail()\nexcept ValueError:\n    print(o.status)",
    "try:\n    Span(1).days = 2\nexcept AttributeError as error:\n    print(error)",
    "c = cart()\nitems = c.items\nc.add('tea')\nprint(items, c.items is items)",
    "names = cart().names\nnames.append('tea')\nprint(names)",
    "rows, seen = [{'n': 2}, {'n': 1}], set()\nfirst = rows[0]\ntidy(rows, seen=seen)\n"
    "print(rows, first, first is rows[1], seen)",
    "d, numbers, pair = {'b': 1, 'a': 2}, [1], ([], 0)\nfirst = pair[0]\n"
    "rework(d, numbers, pair)\nprint(d, numbers, pair, first)",
    "print(bool(Shelf([])), len(Shelf([1, 2, 3])), list(Shelf([4])), 4 in Shelf([4]))",
    "s = Shelf([5, 6])\nprint(s[1], s.books, sorted(s), s, show(s))",
    "b = Box(width=1)\nb.width = 5\nprint(b.double, b.model_dump(), show(b))",
    "b = Box(width=1)\nprint(b.model_copy(update={'width': 3}).double, b.double)",
    "print(list(Rack('ab')), 'b' in Rack('ab'), 'slots' in Rack('ab'))",
    "print(list(reversed(Shelf([1, 2]))))",
    "d = {'token': 'eth', 'n': []}\nfile_away(d)\nprint(d)",
    "inner = deep = []\nfor _ in range(30): deep = [deep]\nbury(deep)\nprint(inner)",
    "print('x-count' in headers('requests').keys())",
    "with Transaction() as t:\n    t.write('a')",
    "try:\n    with Transaction():\n        {}['a']\nexcept KeyError as e:\n    print(e.args)",
    "with Transaction(swallows=True):\n    raise Declined('no')\nprint('on')",
    "with Transaction(True) as t:\n    t.write('twice')",
    "class Mine(LookupError): pass\nwith Transaction(True), Transaction():\n    raise Mine('x')",
    *(
        f"h = headers({library!r})\nh['x-count'] = '4'\n"
        "print(h.get('content-type'), h['CONTENT-TYPE'], 'x-COUNT' in h, len(h), kind_of(h))"
        for library in ("requests", "httpx")
    ),
    "for each in members():\n    print(each == each.value, str(each), f'{each}', each.name)",
    "print(Size.SMALL, Rank.LOW, Colour.RED, f'{Rank.LOW}', Rank.LOW == 1, Colour.RED == 'red')",
]


@pytest.mark.parametrize("code", SAME)
@pytest.mark.parametrize("hooks", [[], [Hook()]], ids=["", "hook"])
def test_it_prints_and_does_what_python_does(fresh, sandbox, code, hooks):
    printed, state = in_python(fresh(), code)
    market = fresh()
    assert sandbox(market, hooks=hooks).printed(f"from market import *\n{code}") == printed
    assert market.everything() == state


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("cart().items.append(1)", "Cart.items was changed only in the sandbox"),
        ("cart().items.append(1)\ncancel_all()", "Cart.items was changed only in the sandbox"),
        ("c = cart()\nc.items += [1]", "can't be set"),
        ("order(1).label = 'paid'", "Order.label was changed only in the sandbox"),
        ("order(1).status = 'paid'", "Order.status was changed only in the sandbox"),
        ("order(1).lines[0].count = 9", "Line.count was changed only in the sandbox"),
        ("orders()[1].tags.append('a')\nfinal_answer(1)", "Order.tags was changed only"),
        ("p = Pay(cents=5)\np.cents = 7\ncharge(p)", "Make a new Pay(...)"),
        ("p = Pay(cents=5)\np.cents = 'many'\ncharge(p)", "valid integer"),
        ("p = Patch()\np.nmae = 'bo'\nupdate(p)", "no field 'nmae'"),
        ("p = Page('a')\np.slug = 'b'\nslug(p)", "no field 'slug'"),
        ("o = order(1)\no.cancel = 1\nsave(o)", "no field 'cancel'"),
        ("class Bag:\n    def __iter__(self): yield 1\nfinal_answer(Bag())", "list(value)"),
    ],
)
def test_what_cannot_be_as_in_python_fails_and_changes_nothing(fresh, sandbox, code, said):
    market = fresh()
    before = market.everything().replace("[]]", "")
    box = sandbox(market)
    step = box.run(f"from market import *\n{code}")
    assert said in str(step.error)
    assert not step.finished
    assert market.everything().replace("['made a page']]", "").replace("[]]", "") == before
    assert box.value("1") == 1


def test_an_edit_in_a_later_step_is_noticed(fresh, sandbox):
    box = sandbox(fresh())
    box.value("items = market.cart().items")
    assert "changed only in the sandbox" in box.error("items.append(1)")


def test_an_edit_does_not_get_around_a_rule(fresh, sandbox):
    market = fresh()
    box = sandbox(tool(market, exclude=["cancel_all"], idempotent=["Order.tag"]))
    edit = "o = market.order(1)\no.status = 'cancelled'\n"
    assert "cancelled" in box.value(f"{edit}market.show(o)")
    assert "on a copy" in box.error(f"{edit}o.tag('a')")
    assert market.order(1) == market.Order(1, lines=[market.Line("tea")])
    box.value(f"{edit}market.save(o)\no.tag('b')")
    assert (market.order(1).status, market.order(1).tags) == ("cancelled", ["b"])


def test_an_edit_does_not_reach_the_host_in_a_call_that_only_reads_or_is_denied(fresh, sandbox):
    class NoSaving(Hook):
        def before_call(self, call):
            if call.name == "market.save":
                raise Denied(call.arguments["order"].status)

    market = fresh()
    box = sandbox(tool(market, read_only=["show"]), hooks=[NoSaving()])
    edit = "o = market.order(1)\no.status = 'paid'\n"
    assert "changed only in the sandbox" in box.error(f"{edit}market.show(o)")
    assert "denied. paid" in box.error(f"{edit}market.save(o)")
    assert market.order(1).status == "open"


def test_a_view_from_before_a_rollback_does_not_undo_what_has_happened(fresh, sandbox):
    market = fresh()
    box = sandbox(market, limits=Limits(memory_mb=64))
    box.value("o = market.order(1)")
    assert box.run("o.cancel()\nbytearray(2**30)").rolled_back
    assert box.value("market.save(o)\no.status") == market.order(1).status == "cancelled"
    assert box.run("o.tag('a')\nbytearray(2**30)").rolled_back
    assert box.value("market.show(0)\no.tags") == ["a"]


@pytest.mark.parametrize("rules", [{}, {"exclude": ["cancel_all"]}])
def test_an_edit_to_an_old_view_changes_what_was_assigned_and_no_more(fresh, sandbox, rules):
    market = fresh()
    box = sandbox(tool(market, **rules))
    box.value("o = market.order(1)")
    market.order(1).cancel()
    market.order(1).tag("new")
    box.value("o.status = 'open'\nmarket.save(o)")
    assert (market.order(1).status, market.order(1).tags) == ("open", ["new"])


def test_assigning_the_same_value_is_no_edit(fresh, sandbox):
    market = fresh()
    box = sandbox(tool(market, exclude=["cancel_all"], idempotent=["Order.tag"]))
    box.value("o = market.order(1)\no.status = o.status.strip()\no.tag('a')")
    assert market.order(1).tags == ["a"]


def test_parallel_takes_a_records_own_items_and_the_keys_of_headers_are_a_value(fresh, sandbox):
    code = "parallel(str, market.Shelf([1, 2])), market.headers('requests').keys()"
    assert sandbox(fresh()).value(code) == (["1", "2"], ["Content-Type", "X-Count"])


def test_an_input_is_a_copy(fresh, sandbox):
    """A sub-agent without its parent's rules could otherwise write to the parent's objects."""
    market = fresh()
    code = "o.status = 'paid'\no.tag('a')\no.status, o.tags"
    assert sandbox(market).value(code, inputs={"o": market.order(1)}) == ("paid", ["a"])
    assert (market.order(1).status, market.order(1).tags) == ("open", [])


def test_a_change_that_a_hook_withheld_does_not_follow_with_the_next_call(fresh, sandbox):
    class Withhold(Hook):
        def after_call(self, call):
            if call.name == "market.cancel_all":
                raise Denied("No.")

    box = sandbox(fresh(), hooks=[Withhold()])
    assert "withheld" in box.error("o = market.order(1)\nmarket.cancel_all()")
    assert box.value("market.save(o)\no.status") == "open"
    assert "Get it again" in box.error("o.tags = ['a']\nmarket.save(o)")
    assert box.value("market.order(1).status") == "cancelled"


def test_overlapping_calls_leave_the_latest_state(fresh, sandbox):
    market = fresh()
    code = "o = market.order(1)\nparallel(o.tag, map(str, range(200)))\no.tags"
    assert sandbox(market).value(code) == market.order(1).tags


def test_a_frame_or_an_array_that_a_tool_changes_in_place_is_changed(sandbox):
    def scale(frame, array):
        frame["b"] = frame["a"] * 2
        array *= 2

    code = """
import numpy, pandas
frame, array = pandas.DataFrame({"a": [1]}), numpy.array([3])
scale(frame, array)
frame.to_dict("list"), array.tolist()"""
    assert sandbox(scale, allow=["pandas", "numpy"]).value(code) == ({"a": [1], "b": [2]}, [6])


def test_a_model_that_the_snippet_defines_leaves_as_its_fields(fresh):
    market = fresh()
    code = "import pydantic\nclass Mine(pydantic.BaseModel):\n    name: str\n"
    model = follows(f"{code}final_answer(Mine(name='a'))")
    for output, expected in ((None, {"name": "a"}), (market.Patch, market.Patch(name="a"))):
        with Agent(model, allow=["pydantic"], output=output) as agent:
            assert agent.run("Go.").output == expected


def test_an_answer_is_not_validated_again(fresh, tmp_path):
    market = fresh()
    model = follows("final_answer([market.Bill(total=1), market.Pay(cents=5)])")
    options = {"output": tuple[market.Bill, market.Pay], "store": tmp_path / "runs.db"}
    for _ in range(2):  # the second reads the stored turn
        with Agent(model, tools=[market], **options) as agent:
            bill, pay = agent.conversation("c").send("Go.", key="k").output
        assert (bill.total, pay.cents) == (2, 500)


@pytest.mark.parametrize(
    "code",
    [
        "update(Patch(name='bo'))",
        "p = Pay(cents=5)\np.note = 'tea'\ncharge(p)",
        "settle([Bill(total=1)])",
        "t = Ticket(title='a')\nt.read()\nshow(0)\nprint(t.read())",
        "print(slug(Page('Home')))",
        "print(follow(Link(url='https://a.example/', file='a.csv', more=['b.txt'])))",
    ],
)
def test_a_record_is_faithful_after_an_approval_in_another_process(fresh, tmp_path, code):
    expected = in_python(fresh(), code)
    market = fresh()
    names = ["update", "charge", "settle", "show", "slug", "follow"]
    tools = [tool(market, needs_approval=names, idempotent=["Ticket.read"])]
    model = follows(f"from market import *\n{code}", Reply("Done."))
    with Agent(model, tools=tools, store=tmp_path / "runs.db") as agent:
        (pending,) = agent.conversation("c").send("Go.").pending
    with Agent(model, tools=tools, store=tmp_path / "runs.db") as agent:
        step = agent.conversation("c").approve(pending.id).steps[0]
    assert (step.error, step.stdout, market.everything()) == (None, *expected)


@pytest.mark.parametrize("is_same_process", [True, False])
def test_an_approved_method_changes_the_tools_own_object_or_says_that_it_could_not(
    fresh, tmp_path, is_same_process
):
    market = fresh()
    model = follows("market.order(1).cancel()", Reply("Done."))
    options = {"tools": [tool(market, needs_approval=["Order.cancel"])], "store": tmp_path / "r.db"}
    with Agent(model, **options) as agent, Agent(model, **options) as other:
        paused = agent.run("Go.")
        chat = (agent if is_same_process else other).conversation(paused.conversation_id)
        error = chat.approve(paused.pending[0].id).steps[0].error
    if is_same_process:
        assert (error, market.order(1).status) == (None, "cancelled")
    else:
        assert "on a copy" in error.message


def _operation(chance):
    o, other, word = chance.choice("abc"), chance.choice("abc"), repr(chance.choice("xyz"))
    return chance.choice(
        [
            f"{o} = order({chance.randint(1, 3)})",
            f"{o} = Order({chance.randint(1, 4)})",
            f"{o} = orders()[{chance.randint(0, 2)}]",
            f"{o} = {other}.tag({word})",
            f"{o}.cancel()",
            f"{o}.untag()",
            f"{o}.add(Line({word}))",
            f"[line.add(1) for line in {o}.lines]",
            f"{o}.status = {word}; save({o})",
            f"{o}.tags.append({word}); {o}.cancel()",
            f"tags = {o}.tags",
            f"save({o})",
            "cancel_all()",
            f"cart().add({word})",
            "items = cart().items",
            f"print(is_stored({o}), show({other}), {o} is {other})",
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_generated_operations_give_what_python_gives(fresh, sandbox, seed):
    chance = random.Random(seed)
    lines = ["a, b, c = orders(); tags = items = None"]
    lines += [f"{_operation(chance)}\nprint(a, b, c, tags, items)" for _ in range(40)]
    expected = in_python(fresh(), "\n".join(lines))
    market = fresh()
    box = sandbox(market)
    printed = "".join(map(box.printed, ["from market import *", *lines]))
    assert (printed, market.everything()) == expected


class TestWith:
    BLOCK = "with market.Transaction() as t:\n    t.write('a')\n"

    def ending(self, market):
        return [each for each in market._log if isinstance(each, str)][-1]

    @pytest.mark.parametrize("rest", ["while True: pass", "bytearray(2**30)"])
    def test_a_killed_step_rolls_it_back(self, fresh, sandbox, rest):
        market = fresh()
        box = sandbox(market, limits=Limits(seconds=1, memory_mb=64))
        assert box.run(f"{self.BLOCK}    {rest}").rolled_back
        assert self.ending(market).startswith("rollback")

    def test_an_answer_commits_it_and_a_failed_commit_is_no_answer(self, fresh, sandbox):
        market = fresh()
        box = sandbox(market)
        assert box.value(f"{self.BLOCK}    final_answer(1)") == 1
        assert self.ending(market) == "commit"
        step = box.run(f"{self.BLOCK}    with market.Transaction(fails=True): final_answer(1)")
        assert (step.finished, step.error.type) == (False, "Declined")
        assert self.ending(market) == "rollback Declined at the commit"

    def test_it_does_not_commit_without_an_edit_that_was_lost(self, fresh, sandbox):
        market = fresh()
        assert "only in the" in sandbox(market).error(
            f"{self.BLOCK}    market.cart().items.append(1)"
        )
        assert self.ending(market).startswith("rollback")

    def test_it_ends_when_the_gate_refuses_its_exit_or_it_is_left_open(self, fresh, sandbox):
        market = fresh()
        sandbox(market, limits=Limits(tool_calls=3)).refuses(self.BLOCK, "at most 3 tool calls")
        assert self.ending(market).startswith("rollback")
        assert "still open" in sandbox(market).error("market.Transaction().__enter__()")
        assert self.ending(market).startswith("rollback")

    @pytest.mark.parametrize("verb", ["approve", "cancel", "close"])
    def test_it_stays_open_while_a_person_decides(self, fresh, tmp_path, verb):
        market = fresh()
        tools = [tool(market, only=["Transaction"], needs_approval=["Transaction.write"])]
        with Agent(follows(self.BLOCK, Reply("Done.")), tools=tools, store=tmp_path / "r") as agent:
            paused = agent.run("Go.")
            assert self.ending(market) == "begin"
            chat = agent.conversation(paused.conversation_id)
            {
                "approve": lambda: chat.approve(paused.pending[0].id),
                "cancel": chat.cancel,
                "close": agent.close,
            }[verb]()
            assert self.ending(market).startswith("commit" if verb == "approve" else "rollback")

    def test_cancelling_a_running_step_rolls_it_back(self, fresh):
        market = fresh()

        def stop():
            chat.cancel()

        model = follows(f"{self.BLOCK}    stop()\n    t.write('b')")
        with Agent(model, tools=[market, stop]) as agent:
            chat = agent.conversation()
            assert chat.send("Go.").status == "cancelled"
        assert self.ending(market).startswith("rollback") and "b" not in market._log
