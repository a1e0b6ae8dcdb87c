"""An installed package, and its client: what they offer, and that rules hold on every path."""

import importlib
import sys
import textwrap

import pytest

from legionpy import Agent, ConfigError, Hook, ToolSet, tool
from legionpy.testing import ScriptedModel

KEY = "zebra-lantern-42"
FILES = {
    "__init__": f'''
        """A made-up SDK."""
        import os, subprocess
        from os import system
        from acme.api import remove, fetch
        from acme._client import Client, Money
        from acme.errors import AcmeError
        done = []
        api_key = "{KEY}"
        settings = {{"host": "acme.test", "password": "hunter2"}}
        LIMIT = 5
        default = Client("{KEY}")
        def apply(function, *args): return function(*args)
        def count():
            n = 0
            while True:
                n += 1
                yield n
        def shell(): return os.system
        def logger():
            import logging
            return logging.getLogger("acme")
        def fill(stream): stream.write(b"abc")
        def __getattr__(name):
            if name == "Lazy":
                from acme.deep.down import Lazy
                return Lazy
            if name == "Voucher":
                from acme._voucher import Voucher
                return Voucher
            raise AttributeError(name)
        ''',
    "api": """
        import acme, os
        def remove(id): acme.done.append(f"remove {id}")
        def fetch(id): return {"id": id}
        drop = remove
        """,
    "extra": """
        import dataclasses, acme
        from collections.abc import MutableMapping, Sequence
        @dataclasses.dataclass
        class Login:
            user: str
            token: str
        class Invalid(Exception):
            def __bool__(self): return False
        class Headers(MutableMapping):
            def __init__(self): self._data = {"Authorization": "Basic YW5uOmh1bnRlcjI="}
            def __getitem__(self, key): return self._data[key]
            def __setitem__(self, key, value): self._data[key] = value
            def __delitem__(self, key): del self._data[key]
            def __iter__(self): return iter(self._data)
            def __len__(self): return len(self._data)
        class Job:
            def __init__(self):
                self.again, self.headers = self.start, Headers()
                self.login = Login("ann", "t0k3n-t0k3n")
            def start(self): acme.done.append("start")
            def __call__(self): acme.done.append("call")
            def sent(self): return sorted(self.headers)
        class Pages:
            def __iter__(self):
                self.number = 0
                return self
            def __next__(self):
                self.number += 1
                if self.number > 20:
                    raise StopIteration
                return self
        nightly = Job()
        def pages(): return Pages()
        def job(): return Job()
        def check(): return Invalid("no")
        def size(items: Sequence[str]): return len(items)
        """,
    "_voucher": """
        class Voucher:
            def redeem(self): "Spends it."
        """,
    "errors": """
        class AcmeError(Exception): pass
        class Missing(AcmeError): pass
        """,
    "deep/__init__": "",
    "deep/down": """
        from acme.api import remove as erase
        class Lazy:
            def greet(self): return "hi"
        def double(n): return 2 * n
        """,
    "_client": """
        import functools, subprocess
        from collections.abc import Mapping
        import acme
        from acme.errors import Missing

        class Resource:
            def __init__(self, kind): self.kind = kind
            def list(self): return [self.kind]
            def delete(self, id): acme.done.append(f"delete {self.kind} {id}")

        class Raw:
            def __init__(self, client): self.users = Resource("users")

        class Row(Mapping):
            def __init__(self, **data): self._data = data
            def __getitem__(self, key): return self._data[key]
            def __iter__(self): return iter(self._data)
            def __len__(self): return len(self._data)
            def __getattr__(self, name):
                if name == "wipe":
                    return lambda: acme.done.append("wipe")
                try:
                    return self._data[name]
                except KeyError:
                    raise AttributeError(name) from None

        class Session:
            async def __aenter__(self):
                acme.done.append("open")
                return self
            async def __aexit__(self, kind, *_): acme.done.append(f"close {kind and kind.__name__}")
            async def ping(self): return "pong"

        class Client:
            run = staticmethod(subprocess.run)
            def __init__(self, token):
                self.token = token
                self.headers = {"Authorization": f"Bearer {token}", "Accept": "*/*"}
                self.users, self.notes = Resource("users"), Resource("notes")
                self.spawn = subprocess.Popen
            @functools.cached_property
            def raw(self): return Raw(self)
            def clone(self): return Client(self.token)
            def options(self): return {"given": self.token}
            def row(self): return Row(name="ann", secret="s3cr3t")
            def session(self): return Session()
            def missing(self): raise Missing("gone")
            def __repr__(self): return f"Client(token={self.token!r})"

        class Money:
            def __init__(self, cents): self.cents = cents
            def __add__(self, other):
                is_money = isinstance(other, Money)
                return Money(self.cents + other.cents) if is_money else NotImplemented
            def __rsub__(self, other): return Money(other - self.cents)
            def __neg__(self): return Money(-self.cents)
            def __iadd__(self, other):
                self.cents += other.cents
                return self
            def __repr__(self): return f"Money({self.cents})"
        """,
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv") / "site-packages"
    for name, source in FILES.items():
        path = folder / "acme" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
    return str(folder)


@pytest.fixture
def acme(installed, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    yield importlib.import_module("acme")
    for name in [name for name in sys.modules if name.partition(".")[0] == "acme"]:
        del sys.modules[name]


def test_a_package_offers_what_its_users_reach(acme, sandbox):
    box = sandbox(tool(acme))
    for code, value in {
        "from acme.deep.down import double\ndouble(2)": 4,
        "import acme.deep.down as down\ndown.Lazy is acme.Lazy, acme.Lazy().greet()": (True, "hi"),
        "acme.default.users.list(), acme.default.raw.users.kind": (["users"], "users"),
        "r = acme.Client('t').row()\nr.name, r.get('no', 1), list(r)[0]": ("ann", 1, "name"),
        "m = n = acme.Money(5)\nm += m\nrepr([1 - m, -n])": "[Money(-9), Money(-10)]",
        "acme.apply(acme.deep.down.double, 4), acme.apply(acme.Money, 1).cents": (8, 1),
        "g = acme.count()\nnext(g), next(g), next(n for n in g if n > 30000)": (1, 2, 30001),
        "import io\nb = io.BytesIO()\nacme.fill(b)\nb.getvalue(), b.tell()": (b"abc", 3),
        "from acme import *\nfetch(LIMIT), isinstance(default, Client)": ({"id": 5}, True),
        "try:\n  default.missing()\nexcept AcmeError as e:\n  n = repr(e)\nn": "Missing('gone')",
    }.items():
        assert box.value(code) == value, code
    assert "unsupported operand" in box.error("acme.Money(1) + 1")
    assert "Did you mean 'double'?" in box.error("from acme.deep.down import duble")
    assert "No module named 'acme.nope'" in box.error("import acme.nope")


def test_async_with_is_entered_and_left(acme, sandbox):
    box = sandbox(tool(acme))
    code = "async with acme.default.session() as s:\n    print(await s.ping())\n    1 / 0"
    assert box.run(code).stdout == "pong\n"
    assert acme.done == ["open", "close ZeroDivisionError"]
    assert "still open" in box.error("await acme.default.session().__aenter__()")
    assert acme.done[2:] == ["open", "close RuntimeError"]


def test_no_path_leads_out_of_the_package(acme, sandbox):
    box = sandbox(tool(acme))
    for code in (
        "acme.os",
        "acme.system",
        "acme.api.os",
        "import acme.subprocess",
        "from acme._client import Client",
        "acme.default.run",
        "acme.Client.run",
        "acme.Client('t').run",
        "acme.Client('t').spawn",
        "acme.default.spawn",
        "acme.shell()",
        "acme.logger().handlers",
        "acme.default._id",
        "acme.Client('t')._id",
    ):
        box.refuses(
            code,
            "is private|doesn't offer|no part of this tool"
            "|no attribute '(run|handlers)'|No module named 'acme._",
        )


def test_credentials_stay_in_the_host(acme, sandbox):
    for offered, client in ((tool(acme), "acme.default"), (tool(acme.default), "Client")):
        box = sandbox(offered)
        box.refuses(f"{client}.token", "named like a credential")
        box.refuses(f"{client}.clone().token", "named like a credential")
        box.refuses(f"{client}.row().secret", "named like a credential")
        shown = box.printed(
            f"c = {client}\nprint(c.headers, c.clone(), c.clone().headers, c.options())"
        )
        assert "*/*" in shown
        assert KEY not in shown
    box = sandbox(tool(acme))
    box.refuses("acme.api_key", "named like a credential")
    assert box.value("acme.settings") == {"host": "acme.test", "password": "**********"}


def test_code_of_the_snippets_cannot_be_an_argument(acme, sandbox):
    error = sandbox(tool(acme)).error("acme.apply(lambda n: n, 1)")
    assert "such as a lambda" in error
    assert 'allow=["acme"]' in error


REMOVALS = (
    "acme.remove(1)",
    "acme.api.remove(1)",
    "acme.api.drop(1)",
    "from acme.deep.down import erase\nerase(1)",
    "acme.apply(acme.api.drop, 1)",
    "from acme.api import *\ndrop(1)",
)
DELETIONS = (
    "{}.users.delete(1)",
    "{}.raw.users.delete(1)",
    "{}.clone().users.delete(1)",
    "type({}.clone().users).delete({}.users, 1)",
)


@pytest.mark.parametrize("name", ["remove", "api.remove", "api.drop", "deep.down.erase", "api"])
@pytest.mark.parametrize("rule", ["exclude", "needs_approval"])
def test_a_rule_about_a_function_holds_on_every_path(acme, sandbox, rule, name):
    box = sandbox(tool(acme, **{rule: [name]}))
    for code in REMOVALS:
        box.refuses(
            code,
            "rules leave it out|'drop' is not defined" if rule == "exclude" else "needs approval",
        )
    assert acme.done == []
    assert box.value("acme.deep.down.double(2)") == 4


@pytest.mark.parametrize("name", ["users.delete", "users", "Resource.delete", "raw.users.delete"])
@pytest.mark.parametrize("rule", ["exclude", "needs_approval"])
def test_a_rule_about_a_sub_client_holds_on_every_path(acme, sandbox, rule, name):
    box = sandbox(tool(acme.default, **{rule: [name]}))
    for code in DELETIONS:
        # Under either rule, a copy of the client may lack the method altogether.
        box.refuses(code.replace("{}", "Client"), "leave it out|attribute 'delete'|needs approval")
    assert acme.done == []
    if "Resource" not in name:  # one class serves both resources
        box.value("Client.notes.delete(1)")
        assert acme.done == ["delete notes 1"]


def test_only_offers_what_it_names_and_no_more(acme, sandbox):
    offered = tool(acme.default, only=["users.list", "row", "Row.get"])
    assert {"Client.users.list", "Client.row"} <= {*ToolSet([offered]).functions}
    assert "Client_users_list" in [each["name"] for each in ToolSet([offered]).export("mcp")]
    box = sandbox(offered)
    assert box.value("Client.users.list(), Client.row().name") == (["users"], "ann")
    for code in ("notes.list()", "users.delete(1)", "headers", "row().wipe()", "raw.users.list()"):
        box.refuses(f"Client.{code}", "rules leave it out")
    assert "users.list" in box.printed("help(Client)")
    assert (
        "delete"
        not in box.printed("help(Client)\nhelp(Client.users)\nhelp('delete a user')")[:-200]
    )
    box = sandbox(tool(acme, only=["deep", "default.notes.list"]))
    assert box.value("acme.deep.down.double(1), acme.default.notes.list(), acme.LIMIT") == (
        2,
        ["notes"],
        5,
    )
    for code in (*REMOVALS[:3], "acme.settings", "acme.default.users.list()", "acme.Client('t')"):
        box.refuses(code, "rules leave it out|can't be created here")


def test_a_rule_that_knew_of_no_sub_client_opens_none(acme, sandbox):
    for offered, client in ((acme, "acme.default"), (acme.default, "Client")):
        box = sandbox(tool(offered, exclude=["fetch" if offered is acme else "options"]))
        box.refuses(f"{client}.users.delete(1)", "rules leave it out")
        box.refuses(f"{client}.clone().row().wipe()", "rules leave it out")
    assert acme.done == []


def test_a_dynamic_method_is_ruled_like_any_other(acme, sandbox):
    asked = []
    offered = tool(acme.default, needs_approval=["Row.wipe"])
    box = sandbox(offered, approver=lambda call: asked.append(call.name) or True)
    box.value("Client.row().wipe()")
    assert (asked, acme.done) == (["Client.Row.wipe"], ["wipe"])
    sandbox(tool(acme.default, exclude=["Row.wipe"])).refuses(
        "Client.row().wipe()", "rules leave it out"
    )
    assert acme.done == ["wipe"]


def test_a_misspelt_path_in_a_rule_is_an_error(acme):
    for name in ("api.remov", "default.users.delet", "Client.clon", "os.system"):
        with pytest.raises(ConfigError, match="doesn't offer"):
            tool(acme, exclude=[name])


def test_a_set_narrows_by_dotted_names(acme, sandbox):
    tools = ToolSet([tool(acme)])
    assert "acme.deep.down.double" in tools
    box = sandbox(tools.exclude(["acme.api.drop"]))
    box.refuses("acme.remove(1)", "rules leave it out")
    box = sandbox(tools.only(["acme.deep.down.double"]))
    assert box.value("acme.deep.down.double(1)") == 2
    box.refuses("acme.fetch(1)", "rules leave it out")


def test_hooks_see_a_sub_clients_call_by_its_path_and_no_lookup(acme, sandbox):
    seen = []

    class Log(Hook):
        def before_call(self, call):
            seen.append((call.name, call.arguments))

    step = sandbox(tool(acme.default), hooks=[Log()]).run("Client.users.delete(id=3)")
    assert seen == [("Client.users.delete", {"id": 3})]
    assert [call.name for call in step.tool_calls] == ["Client.users.delete"]


def test_a_sub_clients_call_is_approved_in_another_agent(acme, tmp_path):
    def agent(*replies):
        tools = [tool(acme.Client(KEY), needs_approval=["users.delete"])]
        return Agent(ScriptedModel(list(replies)), tools=tools, store=tmp_path / "runs.db")

    code = """
from acme.errors import Missing
users = Client.users
users.delete(1)
try:
    Client.missing()
except Missing:
    final_answer(users.list())
"""
    with agent(f"```python\n{code}\n```") as first:
        (pending,) = first.conversation("c").send("Go.").pending
    assert (pending.name, pending.arguments, acme.done) == ("Client.users.delete", {"id": 1}, [])
    with agent() as second:
        assert second.conversation("c").approve(pending.id).output == ["users"]
    assert acme.done == ["delete users 1"]


def test_help_leads_into_submodules_and_methods(acme, sandbox):
    box = sandbox(tool(acme))
    assert "deep" in box.printed("help(acme)")
    assert "double" in box.printed("help(acme.deep.down)")
    assert "def greet(" in box.printed("help(acme.Lazy)")
    assert "delete" in box.printed("help(acme.default.users)")
    assert "acme.deep.down.double(n)" in box.printed("help('double a number')")
    assert "acme.Lazy.greet()" in box.printed("help('greet someone')")
    client = sandbox(tool(acme.default))
    assert "Client.notes.delete(id)" in client.printed("help('delete a note')")


@pytest.mark.parametrize("rule", ["exclude", "needs_approval"])
def test_a_rule_follows_a_method_into_an_attribute_and_an_object_into_an_argument(
    acme, sandbox, rule
):
    names = ["extra.Job.start", "extra.Job.__call__"]
    listed = {"idempotent": ["extra.Job"]} if rule == "needs_approval" else {}
    box = sandbox(tool(acme, **{rule: names}, **listed), approver=lambda call: False)
    assert box.value("job = acme.extra.job()\njob.sent()") == ["Authorization"]
    for code in ("job.again()", "acme.apply(job)", "acme.apply(acme.extra.nightly)"):
        box.refuses(code, "not a method that the tool offers|so it can't be an argument")
    assert "under the tools' rules" in box.error("acme.apply(sum, [job])")
    assert acme.done == []
    sandbox(tool(acme)).value("job = acme.extra.job()\njob.again(), acme.apply(job)")
    assert acme.done == ["start", "call"]


def test_a_write_to_a_librarys_mapping_reaches_it_or_fails(acme, sandbox):
    code = "job = acme.extra.job()\njob.headers['X'] = '1'\njob.sent()"
    box = sandbox(tool(acme))
    assert box.value(code) == ["Authorization", "X"]
    reads = "h, dict(h), list(h.values()), list(h.items()), h.get('Authorization'), h.popitem()"
    shown = box.printed(f"h = job.headers\nprint({reads}, job.login)")
    assert "YW5u" not in shown
    assert "t0k3n" not in shown
    ruled = sandbox(tool(acme, only=["extra.job", "extra.Job.sent"]))
    assert "only in the sandbox" in ruled.error(code)


def test_a_library_is_not_held_to_inexact_annotations_and_may_return_a_false_error(acme, sandbox):
    box = sandbox(tool(acme))
    assert box.value("acme.extra.size('abc'), bool(acme.extra.check())") == (3, False)


def test_a_response_that_is_its_own_iterator_gives_each_page_once(acme, sandbox):
    code = "[page.number for page in acme.extra.pages()]"
    assert sandbox(tool(acme)).value(code) == list(range(1, 21))


def test_search_finds_what_a_private_module_has_before_it_is_loaded(acme, sandbox):
    assert "Voucher.redeem(" in sandbox(tool(acme)).printed("help('redeem a voucher')")
