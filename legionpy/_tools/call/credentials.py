"""Keeps in the host a credential that a tool has put into a value that it was given.

A tool chooses what it returns. Signing the caller's headers in place is no such choice.
"""

import re
import sys
from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import Any

from msgspec.structs import replace

from legionpy._tools.call.operation import Operation
from legionpy._tools.define.masking import holds_secret, is_secret_name, secret_attributes
from legionpy_sandbox.wire import Record

MASKED = "**********"  # as pydantic prints a secret
_SEQUENCES = (list, tuple, deque, set, frozenset)
_DROPPED = object()
# Far narrower than what is masked in documentation, since a wrong guess here loses data.
_NAME = re.compile(
    r"(?i)(^|[_-])(password|passwd|passphrase|secret|credentials?|auth|authorization|cookie"
    r"|(api|private|secret)[_-]?key|(access|refresh|auth|api|session|bearer)[_-]?token)$"
)
_SHAPE = re.compile(r"^Bearer \S{8,}$|://[^\s/:@]{0,200}:[^\s/@]{1,200}@")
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


def _is_named(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.search(name))
