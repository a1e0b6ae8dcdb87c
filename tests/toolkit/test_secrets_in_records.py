"""A masked secret goes back to the tool only in a record that the snippet left as it was."""

import enum
from pathlib import Path

import pytest
from pydantic import BaseModel, HttpUrl, SecretStr

from legionpy import Sandbox, Tool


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
