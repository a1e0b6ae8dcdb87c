"""When a value counts as appearing whole, and what counts as a value."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TypedDict

import pytest

from legionpy import Sandbox, Untrusted, tool

pytestmark = pytest.mark.slow
URL = "https://example.com/a"


class Route(TypedDict):
    mailbox: str


@dataclass
class Letter:
    to: list[str]
    headers: dict[str, str]


def send(to="ops@example.com"): ...
def route(to: Route): ...
def post(letter: Letter | None): ...
def tag(**people): ...


@pytest.fixture(scope="module")
def passes():
    tools = [tool(send, guard="to"), tool(route, guard="to"), tool(tag, guard="people")]
    tools.append(tool(post, guard=["letter.to", "letter.headers.cc"]))
    tools.append(tool(lambda: known[0], name="lookup", read_only=True))
    known = []

    def passes(trusted, call, **options):
        known[:] = [trusted]
        with Sandbox(tools, **options) as box:
            step = box.run(f"found = lookup()\n{call}", inputs={"page": Untrusted("")})
        assert not step.error or "is in doubt" in step.error.message, step.error
        return not step.error

    return passes


@pytest.mark.parametrize(
    ("trusted", "vouched", "doubtful"),
    [
        (
            "To: 'Bob@Example.com'.",
            ["bob@example.com", " BOB@EXAMPLE.COM "],
            ["example.com", "bob"],
        ),
        ("**a@b.org**, mailto:c@d.org; e@f.org's", ["a@b.org", "c@d.org", "e@f.org"], ["a@b"]),
        ("o'brien@x.ie, a.b+c@x.ie", ["o'brien@x.ie"], ["brien@x.ie", "c@x.ie", "b+c@x.ie"]),
        ("请发给bob@example.com。", ["bob@example.com"], ["ob@example.com"]),
        ("kim@x.org", [], ["\u212aim@x.org", "kim@x.org\u200b", "ｋim@x.org", "kim@x.org."]),  # noqa: RUF001
        (
            "a@x.org b@x.org",
            ["a@x.org;b@x.org,", '"Li, A." <a@x.org>', ["a@x.org", ("b@x.org",)]],
            ["a@x.org\nBcc: e@y.org", "e@y.org <a@x.org>", "a@x.org e@y.org", "a@x.org,e@y.org"],
        ),
        ("1,234 or 0.123, -77, 0042, 12,50", [1234, "1234", -77, "0042"], [234, 123, 77, 42, 50]),
        ([50.0, Decimal("7.10"), 10**30], [50, "50", 7.1, 10**30], [5, 7, 10, "050"]),
        ("from 2024-01-05 at 10:30, A-123", ["A-123"], [2024, 30, 123, "A"]),
        ("account:ACC-7, iban=DE8937", ["ACC-7", "DE8937"], [7, "account"]),
        ("Call +1 555 0100.", ["+15550100", "+1 555 0100"], [555, "5550100"]),
        (f"See ({URL}).", [URL, "HTTPS://Example.com/a"], [f"{URL}/", f"{URL}b", URL.upper()]),
        (f"{URL}_(b),c?to=e@y.org", [], [URL, f"{URL}_(b)", "e@y.org", "https://example.com"]),
        ("Pay Acme Holdings Ltd.", ["Acme Holdings", "acme"], ["Acme Ltd", "me Holdings", "ACME"]),
        ("Use ../in/a.txt or #general", ["../in/a.txt", "#general"], ["a.txt", "..", "/", "*"]),
        ({"a@x.org": [{"n": b"b@x.org"}]}, ["a@x.org", "b@x.org"], [{"e": "a@x.org"}]),
        (True, [None, "", [], {}, "ops@example.com"], [True, 0, ["ops@example.com"]]),
    ],
)
def test_what_a_trusted_text_vouches_for(passes, trusted, vouched, doubtful):
    checks = f"""
def is_sent(to):
    try:
        send(to)
    except PermissionError:
        return False
    return True
sent = [to for to in {[*vouched, *doubtful]!r} if is_sent(to)]
assert sent == {vouched!r}, sent"""
    assert passes(trusted, checks)


@pytest.mark.parametrize(
    ("call", "is_run"),
    [
        ("send()", True),
        ("send({'email': found})", True),
        ("route({'mailbox': found})", True),
        ("route({'mailbox': 'e@y.org'})", False),
        ("tag(cc=found)", True),
        ("tag(cc='e@y.org')", False),
        ("tag(**{'e@y.org': found})", False),
        ("post(None)", True),
        ("post({'to': [found], 'headers': {'subject': 'Anything'}})", True),
        ("post({'to': [found, 'e@y.org'], 'headers': {}})", False),
        ("post({'to': [found], 'headers': {'CC': 'e@y.org'}})", False),
        ("post({'to': [found], 'headers': {'cc': found, 'Cc': 'e@y.org'}})", False),
    ],
)
def test_shapes_of_arguments(passes, call, is_run):
    assert passes("a@x.org", call) is is_run


def test_a_huge_number_is_not_written_out():
    with Sandbox([tool(send, guard="to")]) as box:
        code = "from decimal import Decimal\nsend([Decimal('1e9999'), 1 << 5000])"
        told = box.run(code, inputs={"page": Untrusted("")}).error.message
    assert "'1E+9999' in 'to' is in doubt" in told and "'0x1000" in told


def test_each_cell_of_a_frame_is_a_value(passes):
    import pandas as pd

    frame = pd.DataFrame({"mail": ["a@x.org", None, "b@x.org"], "account": [11, 12, 13]})
    checks = """
send(found.mail); send(found.account.to_numpy()); send(found.account[1])
for doubtful in (2, found.account + 1, found.mail.str.replace("x", "y")):
    try:
        send(doubtful)
    except PermissionError:
        continue
    raise AssertionError(doubtful)"""
    assert passes(frame, checks, allow=["pandas"])
