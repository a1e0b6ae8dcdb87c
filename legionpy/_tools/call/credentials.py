"""Keeps in the host the credentials that a tool never chose to hand over.

The user's tool chooses what it returns. Signing the caller's headers in place is no such choice,
and nor is it one that a library's client shows its settings to whoever asks.
"""

import re
import sys
from collections import deque
from collections.abc import Iterable
from copy import copy
from operator import is_
from typing import Any

from msgspec.structs import replace

from legionpy._tools.call.operation import Operation
from legionpy._tools.define.masking import (
    MASKED,
    holds_secret,
    is_secret_name,
    is_surely_secret_name,
    secret_attributes,
)
from legionpy_sandbox import wire
from legionpy_sandbox.wire import Member, Record

_SEQUENCES = (list, tuple, deque, set, frozenset)
_DROPPED = object()
_SHAPE = re.compile(r"^Bearer \S{8,}$|://[^\s/:@]{0,200}:[^\s/@]{1,200}@")
_MAY_HOLD_ONE = re.compile(rb"(?i)pass|secret|credential|auth|cookie|key|token|Bearer |://")
_SHORTEST = 8  # of a secret that is looked for inside other text


def texts_in(values: Iterable[Any]) -> set[str | bytes]:
    """Of values as the wire gives them."""
    texts, pending = set(), list(values)
    for value in pending:
        if type(value) in (str, bytes):
            texts.add(value)
        elif isinstance(value, Record):
            pending += value.fields.values()
        elif isinstance(value, dict):
            pending += value.values()
        elif type(value) in _SEQUENCES:
            pending += value
    return texts


class Sieve:
    """Drops an entry or an item that holds a credential, and masks a record's field that is one."""

    def __init__(self, operation: Operation, new: set[str | bytes]) -> None:
        """Only the `new` texts are in question: the snippet has the others already."""
        self.fields: list[tuple[Any, str]] = []  # each record that lost something, and where
        self.has_shifted = False  # whether a list has lost an item
        self._new = new
        tool, bound = operation.tool, operation.callee.bound
        owners = (tool.target, sys.modules.get(tool.surface.home.module))
        secrets = [secret for owner in owners for secret in secret_attributes(owner)]
        secrets += [v for k, v in bound.items() if is_secret_name(k) or holds_secret(k, v)]
        self._secrets = [each for each in secrets if type(each) is str and len(each) >= _SHORTEST]

    def _is_credential(self, value: str | bytes, name: object) -> bool:
        if not value or value not in self._new:
            return False
        text = value if isinstance(value, str) else value.decode("latin-1")
        return bool(_is_named(name) or _SHAPE.search(text) or any(s in text for s in self._secrets))

    def sift(self, value: Any, name: object = "") -> Any:
        """Gives the value itself if there is nothing to take out."""
        if type(value) in (str, bytes):
            return _DROPPED if self._is_credential(value, name) else value
        if isinstance(value, Record):
            lost = self._sifted(value.fields, "")
            self.fields += [(value, field) for field in lost]
            masked = {field: MASKED if item is _DROPPED else item for field, item in lost.items()}
            return replace(value, fields=value.fields | masked) if lost else value
        if isinstance(value, dict) and (lost := self._sifted(value, name)):
            value = copy(value)
            for key, item in lost.items():
                value[key] = item
                if item is _DROPPED:
                    del value[key]
        elif type(value) in _SEQUENCES:
            is_pair = type(value) is tuple and len(value) == 2 and type(value[0]) is str
            items = [self.sift(item, name) for item in value]
            if is_pair and self.sift(value[1], value[0]) is _DROPPED:
                return _DROPPED
            if any(new is not old for new, old in zip(items, value, strict=True)):
                self.has_shifted |= type(value) is not tuple and any(i is _DROPPED for i in items)
                kept = [item for item in items if item is not _DROPPED]
                return _DROPPED if type(value) is tuple else type(value)(kept)
        return value

    def _sifted(self, entries: dict[Any, Any], around: object) -> dict[Any, Any]:
        is_named = _is_named(around)
        pairs = (
            (key, self.sift(item, around if is_named else key)) for key, item in entries.items()
        )
        return {key: item for key, item in pairs if item is not entries[key]}


class Veil:
    """Masks a client's credentials in what a library returns, and any in an attribute."""

    def __init__(self, secrets: list[str], *, by_name: bool) -> None:
        self.fields: list[tuple[Any, str]] = []  # as a sieve's
        self._secrets = sorted((s for s in secrets if len(s) >= _SHORTEST), key=len, reverse=True)
        self._by_name = by_name

    @classmethod
    def of(cls, operation: Operation) -> "Veil":
        is_read = operation.kind in ("property", "attribute") or operation.is_of_a_mapping
        return cls(operation.tool.secrets, by_name=is_read)

    def over(self, data: bytes) -> bytes:
        is_suspect = any(each.encode(errors="ignore") in data for each in self._secrets)
        may_be_named = self._by_name or data[:1] == wire.TAGGED  # as a record's field is
        if not (is_suspect or (may_be_named and _MAY_HOLD_ONE.search(data))):
            return data
        value = wire.decode(data)
        covered = self.cover(value)
        return data if covered is value else wire.encode(covered)

    def cover(self, value: Any, name: object = "") -> Any:
        """Gives the value itself if there is nothing to mask."""
        if type(value) is bytes:
            text = value.decode("latin-1")
            return value if (masked := self.cover(text, name)) is text else masked.encode("latin-1")
        if type(value) is str:
            return self._text(value, name)
        if isinstance(value, Record):
            changed = self._entries(value.fields, "")
            if any(self._is_named(k) and type(v) is str and v for k, v in value.fields.items()):
                named = (k for k, v in value.fields.items() if type(v) is str and is_secret_name(k))
                changed |= dict.fromkeys(named, MASKED)
            self.fields += [(value, field) for field in changed]
            return replace(value, fields=value.fields | changed) if changed else value
        if isinstance(value, Member):
            covered = self.cover(value.value, name)
            return value if covered is value.value else replace(value, value=covered)
        if isinstance(value, dict) and (changed := self._entries(value, name)):
            value = copy(value)
            value.update(changed)
        elif type(value) in _SEQUENCES:
            is_pair = type(value) is tuple and len(value) == 2 and type(value[0]) in (str, bytes)
            names = ["", _as_text(value[0])] if is_pair else [name] * len(value)
            items = list(map(self.cover, value, names))
            return value if all(map(is_, items, value)) else type(value)(items)
        return value

    def _is_named(self, name: object) -> bool:
        """In a result a bare `token` may be a word of a text. In an attribute it seldom is."""
        return _is_named(name) or (self._by_name and name == "token")

    def _text(self, text: str, name: object) -> str:
        masked = MASKED if self._by_name and text and self._is_named(name) else text
        for secret in self._secrets:
            masked = masked.replace(secret, MASKED)
        if self._by_name and len(masked) < 2000:
            masked = re.sub(
                r"(^Bearer |://[^\s/:@]{0,200}:(?=[^\s/@]+@))[^\s@]+", rf"\1{MASKED}", masked
            )
        return text if masked == text else masked

    def _entries(self, entries: dict[Any, Any], around: object) -> dict[Any, Any]:
        pairs = ((k, self.cover(v, around if _is_named(around) else k)) for k, v in entries.items())
        return {key: item for key, item in pairs if item is not entries[key]}


def _as_text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode("latin-1")


def _is_named(name: object) -> bool:
    return isinstance(name, str) and len(name) < 200 and is_surely_secret_name(name)
