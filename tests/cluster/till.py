"""A till. Each test cluster gets a copy, which keeps its files beside itself."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from legionpy import current_call

__all__ = ["Drawer", "Receipt", "confirm", "leave", "pay", "refund", "token"]
_FOLDER = Path(__file__).parent


@dataclass
class Receipt:
    name: str
    total: int


class Drawer:
    def is_open(self) -> bool:
        return True


def pay(name: str) -> str:
    """Has its effect, and then stalls while there is a file stall-NAME or stall-PID."""
    _write("effects", name)
    stalls = [_FOLDER / f"stall-{which}" for which in (name, os.getpid())]
    if any(stall.exists() for stall in stalls):
        _write("stalled", name)
    while any(stall.exists() for stall in stalls):
        time.sleep(0.1)
    return f"paid {name}"


def refund(name: str) -> str:
    _write("effects", name)
    if (_FOLDER / f"exit-{name}").exists():
        leave()
    return f"refunded {name}"


def confirm(question: str) -> str:
    return current_call().ask(question)


def token() -> str:
    return current_call().context("token", str)


def leave() -> None:
    sys.exit(3)


def context_for(identity):
    if (_FOLDER / f"locked-{identity}").exists():
        raise PermissionError(f"the vault refused credential-of-{identity}")
    return {"token": f"credential-of-{identity}"}


def _write(file, name):
    with open(_FOLDER / file, "a") as lines:
        lines.write(f"{name} {os.getpid()}\n")
