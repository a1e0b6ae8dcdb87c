"""A masked secret goes back to the tool only in a record that the snippet left as it was."""

import enum
from pathlib import Path

import pytest
from pydantic import BaseModel, HttpUrl, SecretStr

from legionpy import Agent, Sandbox, Tool, tool
from legionpy.models import Reply
from support.bank import follows


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


class Proxy(BaseModel):
    host: str
    password: SecretStr = SecretStr("none")


class Webhook(BaseModel):
    urls: list[str]
    home: HttpUrl
    log: Path
    level: Level
    tags: set[str]
    proxy: Proxy
    token: SecretStr = SecretStr("none")


class Vault(Tool):
    def get(self) -> Webhook:
        proxy = Proxy(host="ours", password="inner")
        fields = {"urls": ["ours"], "home": "https://ours.example/", "log": "a.log", "level": 1}
        return Webhook(**fields, tags={"a", "b"}, proxy=proxy, token="outer")

    def fire(self, hook: Webhook) -> list[bool]:
        inner, outer = hook.proxy.password, hook.token
        return [inner.get_secret_value() == "inner", outer.get_secret_value() == "outer"]


def test_an_unchanged_record_gets_its_secrets_back_and_one_can_be_replaced():
    with Sandbox([Vault]) as box:
        assert box.run("Vault.fire(Vault.get())").value == [True, True]
        code = "hook = Vault.get()\nhook.urls, hook.token = [], 'mine'\nVault.fire(hook)"
        assert box.run(code).value == [True, False]


@pytest.mark.parametrize(
    "change",
    [
        "hook.urls.append('theirs')",
        "hook.home = 'https://theirs.example/'",
        "hook.log = 'b.log'",
        "hook.level = 2",
        "hook.tags.add('c')",
        "hook.proxy.host = 'theirs'",
        "hook = hook.model_copy(update={'urls': []})",
    ],
)
def test_a_changed_record_is_refused_since_it_may_neither_keep_its_secret_nor_lose_it(change):
    with Sandbox([Vault]) as box:
        step = box.run(f"hook = Vault.get()\n{change}\nVault.fire(hook)")
    assert "holds a secret" in step.error.message
    assert step.tool_calls[-1].outcome == "refused"


SIGNER = """
from dataclasses import dataclass, field
from pydantic import BaseModel, Field, SecretStr

_KEY = "can" + "ary-007"

@dataclass
class Request:
    url: str
    headers: dict = field(default_factory=dict)
    token: str = ""

def sign(headers): headers.update({"Authorization": _KEY, "Accept": "csv"})
def sign_pairs(pairs: list): pairs += [("Authorization", _KEY), ("Accept", "csv")]
def log_in(options: dict): options |= {"auth": ("me", _KEY), "at": f"pg://me:{_KEY}@db/x", "n": 1}
def name_app(query: dict, api_key: str): query |= {"appid": api_key, "n": 1}
def prepare(request: Request): request.headers["Authorization"] = request.token = _KEY
def is_signed(request: Request): return request.headers["Authorization"] == request.token == _KEY

class Login(BaseModel):
    password: SecretStr
LOGIN = Login(password=_KEY)
def login(): return LOGIN
def save(login: Login): pass

class User(BaseModel):
    name: str
    number: str = Field("", exclude=True)
    _hidden: dict

def user(name: str) -> User:
    found = User(name="a")
    setattr(found, name, [("Authorization", _KEY)] if name == "_hidden" else _KEY)
    return found
"""


@pytest.mark.parametrize(
    ("code", "seen"),
    [
        ("x = {}\nsign(x)", {"Accept": "csv"}),
        ("x = {'Authorization': 'old'}\nsign(x)", {"Accept": "csv"}),
        ("x = {'token': 'mine'}\nsign(x)", {"token": "mine", "Accept": "csv"}),
        ("import collections\nx = collections.OrderedDict()\nsign(x)", {"Accept": "csv"}),
        ("x = []\nsign_pairs(x)", [("Accept", "csv")]),
        ("x = {}\nlog_in(x)", {"n": 1}),
        ("x = {}\nname_app(x)", {"n": 1}),
        (
            "r = Request('u')\nprepare(r)\nx = r.headers, r.token, is_signed(r)",
            ({}, "*" * 10, True),
        ),
    ],
)
def test_a_credential_that_a_tool_writes_into_its_argument_stays_in_the_host(
    load, sandbox, code, seen
):
    box = sandbox(tool(load(signer=SIGNER), bind={"api_key": "canary-008"}))
    assert box.value(f"from signer import *\n{code}\nx") == seen


@pytest.mark.parametrize(
    "code",
    [
        "signer.prepare(signer.Request('u'))",
        *(f"signer.user({name!r})" for name in ("number", "_hidden", "_key", "_cookies")),
    ],
)
def test_what_a_record_hides_stays_out_of_the_store(load, tmp_path, code):
    model = follows(code, Reply("Done."))
    with Agent(model, tools=[load(signer=SIGNER)], store=tmp_path / "runs.db") as agent:
        assert agent.run("Go.").steps[0].error is None
    stored = b"".join(each.read_bytes() for each in tmp_path.glob("runs.db*") if each.is_file())
    assert b"Done." in stored and b"canary-007" not in stored


def test_no_edit_puts_the_snippets_view_of_a_secret_in_its_place(load, sandbox):
    signer = load(signer=SIGNER)
    box = sandbox(signer)
    box.value("from signer import *\nx = login()\nx.password = x.password\nsave(x)")
    assert signer.LOGIN.password.get_secret_value() == "canary-007"
    code = "r = Request('u')\nprepare(r)\nr.headers['X'] = '1'\nis_signed(r)"
    assert "holds a secret" in box.error(code)
