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


@pytest.mark.parametrize(
    ("change", "restored"),
    [
        ("pass", [True, True]),
        ("hook.urls.append('theirs')", [True, False]),
        ("hook.home = 'https://theirs.example/'", [True, False]),
        ("hook.log = 'b.log'", [True, False]),
        ("hook.level = 2", [True, False]),
        ("hook.tags.add('c')", [True, False]),
        ("hook.proxy.host = 'theirs'", [False, False]),
    ],
)
def test_any_change_keeps_the_secret_back(change, restored):
    with Sandbox([Vault]) as box:
        step = box.run(f"hook = Vault.get()\n{change}\nVault.fire(hook)")
    assert (step.error, step.value) == (None, restored)
