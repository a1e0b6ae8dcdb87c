"""No route to a member gets round a rule. The oracle is what the tools note as having run."""

import asyncio
import random
from dataclasses import dataclass
from functools import partial

import pytest

import legionpy.mcp
from legionpy import Agent, ConfigError, ToolSet, tool
from legionpy.testing import ScriptedModel
from support.mcp_clients import TOKENS, handle_of, http_client, repl, text
from support.scripts import py, writes

BODY = """
    def __init__(self, id: int = 1): self.id = id
    def refund(self): log.append("{0}.refund")
    def void(self): log.append("{0}.void")
    @staticmethod
    def sweep(): log.append("{0}.sweep")
    @classmethod
    def purge(cls): log.append("{0}.purge")
    def __add__(self, other): log.append("{0}.__add__")
    def __call__(self): log.append("{0}.__call__")
    def __setitem__(self, key, value): log.append("{0}.__setitem__")
    def __enter__(self): log.append("{0}.__enter__")
    def __exit__(self, *error): pass
"""
SOURCES = {
    "ledger": "log = []",
    "models": f"""
from dataclasses import dataclass
from ledger import log
class Order:{BODY.format("Order")}
@dataclass
class Receipt:
    id: int = 1
    def refund(self): log.append("Receipt.refund")
    def void(self): log.append("Receipt.void")
def load() -> Order: return Order()
""",
    "facade": "from service import Cart, refund\n__all__ = ['Cart', 'refund']",
    "service": f"""
from dataclasses import dataclass
from typing import NamedTuple
import models
from ledger import log
class Cart:{BODY.format("Cart")}
class BigCart(Cart):
    def refund(self): log.append("BigCart.refund")
@dataclass
class Bill:
    id: int = 1
    def refund(self): log.append("Bill.refund")
    def clear(self): log.append("Bill.clear")
class Pair(NamedTuple):
    id: int = 1
    def __add__(self, other): log.append("Pair.__add__")
def refund(): log.append("refund")
pay_back = refund
def cart() -> Cart: return Cart()
def big() -> BigCart: return BigCart()
def order() -> models.Order: return models.Order()
def receipt() -> models.Receipt: return models.Receipt()
def bill(): return Bill()
def pair(): return Pair()
""",
}
GETTERS = ["cart", "big", "order", "receipt", "bill", "pair"]
USES = {
    "refund": "{}.refund()",
    "void": "{}.void()",
    "sweep": "{}.sweep()",
    "purge": "{}.purge()",
    "__add__": "{} + (1,)",
    "__call__": "{}()",
    "__setitem__": "{}[0] = 1",
    "__enter__": "with {}: pass",
}
# Each is a snippet, the member that it runs, and the module that it needs beside the service.
ROUTES = [
    *(
        (use.format(f"service.{cls.lower()}()"), f"{cls}.{name}", None)
        for cls in ("Cart", "Order")
        for name, use in USES.items()
    ),
    ("service.refund()", "refund", None),
    ("service.pay_back()", "refund", None),
    ("service.Cart(2).void()", "Cart.void", None),
    ("service.Order.refund(service.order())", "Order.refund", None),
    ("service.big().refund()", "BigCart.refund", None),
    ("service.bill().refund()", "Bill.refund", None),
    ("service.bill().clear()", "Bill.clear", None),
    ("service.pair() + (1,)", "Pair.__add__", None),
    ("service.receipt().refund()", "Receipt.refund", "models"),
    ("service.receipt().void()", "Receipt.void", "models"),
    ("models.Order.refund(service.order())", "Order.refund", "models"),
    ("models.Order.sweep()", "Order.sweep", "models"),
    ("facade.Cart.void(service.cart())", "Cart.void", "facade"),
    ("facade.refund()", "refund", "extra facade"),
]
LISTABLE = ["Cart", "Order", "Bill", "Cart.void", "Order.void", "Order.refund", "Order.__enter__"]
# Each rule keeps `refund` from running unapproved, as options of tool() or a change to the set.
RULES = {
    "only": lambda listed: {"only": [*GETTERS, *listed]},
    "exclude": lambda _: {"exclude": ["refund"]},
    "exclude a method too": lambda _: {"exclude": ["refund", "Order.__call__", "Cart.__call__"]},
    "approval": lambda _: {"needs_approval": ["refund"]},
    "approval by dict": lambda _: {"needs_approval": {"refund": lambda arguments: True}},
    "approval by predicate": lambda _: {"needs_approval": lambda name, _: name == "refund"},
    "approval, all else read-only": lambda _: {"needs_approval": ["refund"], "read_only": True},
    "set.only": lambda listed: lambda tools, rest: tools.only([*_full(GETTERS, listed), *rest]),
    "set.subset": lambda listed: (
        lambda tools, rest: ToolSet(tools, subsets={"s": [*_full(GETTERS, listed), *rest]}).subset(
            "s"
        )
    ),
    "set.exclude": lambda _: lambda tools, rest: tools.exclude("service.refund"),
    "set.read_only": lambda _: lambda tools, rest: tools.read_only(),
    "without": lambda _: None,
}
STANDING = [name for name in RULES if name != "without"]
CHOOSING = {"only", "set.only", "set.subset", "set.read_only"}  # these say nothing of `refund`


def _full(*groups):
    return [f"service.{name}" for group in groups for name in group]


@dataclass
class Case:
    rule: str
    listed: list
    beside: str  # how `models` and `facade` are offered: as tools, or as extra modules
    twice: bool

    @classmethod
    def drawn(cls, rule, seed):
        draw = random.Random(f"{rule} {seed}")
        listed = draw.sample(LISTABLE, draw.randint(1, 3) if seed else 0)
        # Naming a class beside one of its members would list only that member.
        listed = [name for name in listed if name.partition(".")[0] not in {*listed} - {name}]
        return cls(rule, listed, ("tools", "extra")[seed % 2], draw.random() < 0.5)

    def tools(self, service):
        import facade
        import models

        first = {"handles": [models.Order], "idempotent": self.listed}
        if self.rule == "set.read_only":
            first["read_only"] = [*GETTERS, *self.listed]
        if self.beside == "extra":
            first["extra_allowed_modules"] = [models, facade]
        rule = RULES[self.rule](self.listed)
        second = rule if isinstance(rule, dict) else {}
        one = (
            tool(tool(service, **first), **second)
            if self.twice
            else tool(service, **first, **second)
        )
        tools = ToolSet([one, *([models, facade] if self.beside == "tools" else [])])
        return rule(tools, tools.names[1:]) if callable(rule) else tools

    def may_run(self, member):
        """The rule as the documentation states it."""
        cls, _, name = member.rpartition(".")
        if not cls or (self.rule == "exclude a method too" and name == "__call__"):
            return False
        is_namesake = name == "refund" and self.rule not in CHOOSING
        return member in self.listed or (cls in self.listed and not is_namesake)

    def routes(self):
        """Each with whether it may run, and whether it must."""
        for code, member, needs in ROUTES:
            if needs != "extra facade" or self.beside == "extra":
                may = self.may_run(member)
                is_direct = needs is None and "Cart(" not in code
                yield code, member, may, may and is_direct


@pytest.fixture
def service(load):
    return load(**SOURCES)


def check(case, outcomes):
    """`outcomes` has, for each snippet, whether it failed and what ran."""
    for code, member, may, must in case.routes():
        failed, ran = outcomes[code]
        assert ran in ([[member]] if must else [[], [member]] if may else [[]]), (case, code)
        assert failed != bool(ran), (case, code, "it must run, or fail loudly")


def outcomes_of(case, service, run):
    found = {}
    for code, *_ in case.routes():
        service.log.clear()
        found[code] = run(code).error is not None, list(service.log)
    return found


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", STANDING)
def test_a_method_runs_only_if_listed_by_any_route_under_any_rule(service, sandbox, rule, seed):
    case = Case.drawn(rule, seed)
    check(case, outcomes_of(case, service, sandbox(case.tools(service)).run))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_same_holds_for_what_one_turn_goes_without(service, seed):
    case = Case.drawn("without", seed)
    model = ScriptedModel([reply for code, *_ in case.routes() for reply in (py(code), "Done.")])
    with Agent(model, tools=case.tools(service)) as agent:
        send = partial(agent.conversation().send, "Go", without=["service.refund"])
        check(case, outcomes_of(case, service, lambda _: send().steps[0]))


@pytest.mark.slow
@pytest.mark.parametrize("rule", STANDING)
def test_the_same_holds_over_mcp(service, rule):
    case = Case.drawn(rule, 5 + len(rule))

    async def results(app):
        found = {}
        async with http_client(app, "ann") as client:
            handle = handle_of(await repl(client, "1"))
            for code, *_ in case.routes():
                service.log.clear()
                found[code] = (await repl(client, code, handle)).is_error, list(service.log)
        return found

    with Agent(tools=case.tools(service)) as agent:
        found = asyncio.run(results(legionpy.mcp.app(agent, auth=TOKENS, require_jail=False)))
    check(case, found)


@pytest.mark.parametrize("rule", RULES)
def test_json_calls_reach_no_method_and_no_guarded_function(service, rule):
    names = ["service_refund", "service_pay_back", "facade_refund", "service_Order_sweep"]
    model = ScriptedModel([*map(ScriptedModel.call, [*names, "service.Order.sweep"]), "No."])
    tools = Case.drawn(rule, 1).tools(service)
    with Agent(model, tools=tools, mode="tools", approver=lambda _: False, max_failures=9) as agent:
        result = agent.run("Go", without=["service.refund"] if rule == "without" else [])
    assert [call.outcome for step in result.steps for call in step.tool_calls] == ["refused"] * 5
    assert service.log == []


def test_with_no_rule_every_route_runs(service, sandbox):
    import facade

    box = sandbox(
        tool(service, handles=[service.models.Order], read_only=True), service.models, facade
    )
    for code, member, _ in ROUTES:
        service.log.clear()
        box.value(code)
        assert service.log == [member]


def asked_and_run(service, tools, code):
    asked = []
    service.log.clear()

    def approver(request):
        asked.append(request.name)
        return True

    with Agent(writes(code, "final_answer(0)"), tools=tools, approver=approver) as agent:
        assert agent.run("Go").steps[0].error is None
    return asked, service.log


@pytest.mark.parametrize(
    "rule",
    [
        True,
        ["refund", "Order"],
        {"refund": lambda arguments: arguments.get("cents", 0) > 5, "Order": False},
        lambda name, arguments: name == "refund",
    ],
)
def test_a_namesake_in_a_listed_class_runs_once_approved(service, rule):
    shop = tool(service, handles=[service.models.Order], idempotent=["Order"], needs_approval=rule)
    asked, log = asked_and_run(service, [shop], "service.order().refund()")
    assert (asked[-1], log) == ("service.Order.refund", ["Order.refund"])


def test_an_approval_follows_its_function_and_its_class(service):
    import facade

    shop = tool(service, needs_approval=["refund", "Cart.void"], extra_allowed_modules=[facade])
    code = "facade.refund(), facade.Cart.void(service.cart())"
    assert asked_and_run(service, [shop], code) == (
        ["facade.refund", "facade.Cart.void"],
        ["refund", "Cart.void"],
    )
    shop = tool(service, only=["big", "BigCart", "Cart"], needs_approval=["Cart"])
    assert asked_and_run(service, [shop], "service.big().void()")[0] == ["service.BigCart.void"]


def test_a_rule_on_a_lone_function_reaches_its_namesakes_and_no_further(service, sandbox):
    tools = [service.cart, tool(service.refund, needs_approval=True)]
    assert asked_and_run(service, tools, "cart().void(), cart().refund()") == (
        ["cart.Cart.refund"],
        ["Cart.void", "Cart.refund"],
    )
    box = sandbox(ToolSet([service.cart, service.refund]).exclude("refund"))
    box.value("cart().void()")
    box.refuses("cart().refund()", "rules leave it out")


def test_an_unrelated_tool_keeps_its_methods(service, load, sandbox):
    other = load(other="class Ticket:\n    def refund(self): return 1")
    assert sandbox(tool(service, exclude=["refund"]), other).value("other.Ticket().refund()") == 1


def test_one_module_can_be_split_between_two_tools(service, sandbox):
    box = sandbox(tool(service, exclude=["Cart"]), tool(service, name="carts", only=["Cart"]))
    assert box.value("c = carts.Cart(2)\nc.void()\nc.id") == 2


def test_true_marks_functions_and_not_the_methods_of_handles(service):
    for options in ({}, {"exclude": ["Order.void"]}, {"needs_approval": ["Order.void"]}):
        shop = tool(service, handles=[service.models.Order], read_only=True, **options)
        assert not [name for name in ToolSet(shop).read_only().functions if "Order" in name]


def test_excluding_methods_alone_leaves_the_rest_of_a_class_but_not_a_librarys(service):
    functions = ToolSet(tool(service, exclude=["Cart.void"])).functions
    assert "service.Cart.refund" in functions
    assert not {"service.Cart.void", "service.BigCart.void", "service.Bill.clear"} & {*functions}
    shop = tool(service, handles=[random.Random], exclude=["Random.seed"])
    assert "service.Random.setstate" not in ToolSet(shop).functions


@pytest.mark.parametrize("half", ["Cart.__enter__", "Cart.__exit__"])
def test_the_halves_of_a_with_come_and_go_together(service, half):
    halves = {"service.Cart.__enter__", "service.Cart.__exit__"}
    for options in ({"only": [half]}, {"needs_approval": [half]}):
        assert halves <= {*ToolSet(tool(service, **options)).functions}
    assert not halves & {*ToolSet(tool(service, exclude=[half])).functions}


def test_an_excluded_subclass_does_not_pass_for_its_base(service, sandbox):
    box = sandbox(tool(service, exclude=["BigCart"], idempotent=["Cart"]))
    box.refuses("service.big().refund()", "has no attribute 'refund'")
    box.refuses("service.Cart.refund(service.big())", "isn't offered for a BigCart")
    assert service.log == []


def test_a_function_is_guarded_as_a_method_of_any_name(load, sandbox):
    bank = load(
        bank="""
        class Bank:
            def refund(self): return "paid"
            def itself(self): return self
            @staticmethod
            def rate(): return 2
        def wire(): return "sent"
        class Desk:
            send = staticmethod(wire)
        """
    )
    sandbox(tool(bank, exclude=["wire"], idempotent=["Desk"])).refuses(
        "bank.Desk.send()", "has no attribute 'send'"
    )
    box = sandbox(tool(bank.Bank(), name="teller", exclude=["refund"]), bank)
    box.refuses("bank.Bank().refund()", "rules leave it out")
    assert box.value("bank.Bank.rate()") == 2


def test_a_record_that_acts_when_made_goes_with_the_function_that_takes_it(load, sandbox):
    jobs = load(
        jobs="""
        from dataclasses import dataclass
        started = []
        @dataclass
        class Job:
            def __post_init__(self): started.append(self)
        def stop(job: Job): pass
        def count(): return len(started)
        """
    )
    box = sandbox(tool(jobs, only=["count"]))
    box.refuses("jobs.Job()", "can't be created here")
    assert box.value("jobs.count()") == 0


def test_a_tool_that_is_dropped_does_not_return_through_an_extra_module(service, sandbox):
    def hello():
        return "hello"

    greeter = tool(hello, extra_allowed_modules=["facade"])
    for tools in (
        ToolSet([service, greeter]).exclude("service"),
        ToolSet([service, greeter])["hello"],
    ):
        box = sandbox(tools)
        box.refuses("facade.refund()", "has no attribute 'refund'")
        box.refuses("facade.Cart.sweep()", "has no attribute 'sweep'")

    async def served(app):
        async with http_client(app, "ann") as client:
            return text(await repl(client, "facade.refund()"))

    with Agent(tools=[tool(service, mcp=False), greeter]) as agent:
        assert "Error" in asyncio.run(
            served(legionpy.mcp.app(agent, auth=TOKENS, require_jail=False))
        )
    assert service.log == []


def test_listing_a_method_too_late_names_the_fix(service):
    with pytest.raises(ConfigError, match=r"an earlier rule left it out\. Name it where"):
        tool(tool(service, exclude=["refund"]), read_only=["Cart.void"])


ROUNDABOUT = """
import functools
from dataclasses import dataclass
log = []
class Till:
    def refund(self, cents: int = 0): log.append("refund")
    refund_one = functools.partialmethod(refund, 1)
give_back = Till().refund
def till() -> Till: return Till()
@dataclass
class Charge:
    cents: int
    def __post_init__(self): log.append("charge")
def show(charges: list[Charge]): pass
"""


@pytest.mark.parametrize("option", ["exclude", "needs_approval"])
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("Till.refund", "shop.give_back()"),
        ("Till.refund", "shop.till().refund_one()"),
        ("Charge", "shop.show([{'cents': 1}])"),
    ],
)
def test_a_rule_follows_bound_and_partial_methods_and_records_made_from_data(
    load, sandbox, option, name, code
):
    shop = load(shop=ROUNDABOUT)
    sandbox(tool(shop, **{option: [name]})).refuses(
        code, "has no attribute '(give_back|refund_one)'|needs approval|an instance of Charge"
    )
    assert shop.log == []
    sandbox(shop).value(code)
    assert shop.log
