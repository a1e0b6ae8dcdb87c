"""The dict that a mapping such as HTTP headers becomes, so that its lookups keep their meaning."""

from collections.abc import Iterable, KeysView, MutableMapping
from typing import Any


class _Keys(KeysView[Any]):
    def __repr__(self) -> str:
        return f"dict_keys({list(self)})"


class CaselessDict(dict[Any, Any]):
    """Finds a key in any case. With `joins`, it also takes "_" for "-"."""

    __slots__ = ("joins",)

    def __init__(self, items: Any = (), joins: bool = False) -> None:
        super().__init__(items)
        self.joins = joins

    def _fold(self, key: str) -> str:
        return key.lower().replace("_", "-") if self.joins else key.lower()

    def _stored(self, key: Any) -> Any:
        if dict.__contains__(self, key) or not isinstance(key, str):
            return key
        wanted = self._fold(key)
        return next((k for k in self if isinstance(k, str) and self._fold(k) == wanted), key)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._stored(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(self._stored(key), value)

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(self._stored(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._stored(key))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, dict):
            return NotImplemented
        return dict(self) == {self._stored(key): value for key, value in other.items()}

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __ior__(self, other: Iterable[Any]) -> Any:  # type: ignore[override, misc]
        self.update(other)
        return self

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return CaselessDict, (dict(self), self.joins)

    def copy(self) -> "CaselessDict":
        return CaselessDict(self, self.joins)

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._stored(key), default)

    def keys(self) -> Any:
        return _Keys(self)

    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(self._stored(key), *default)

    # Unlike dict's own, these go through the methods above.
    update: Any = MutableMapping.update
    setdefault: Any = MutableMapping.setdefault
