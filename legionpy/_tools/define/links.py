"""Which callees are one thing under several names, so that a rule on any holds for all."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from legionpy._tools.define.callee import Callee
from legionpy._tools.define.surface import Surface


def linked(callees: Mapping[str, Callee]) -> dict[str, Callee]:
    """Links `pay_back = refund`, and a method to the one that it inherits or overrides."""
    same_code: dict[int, list[Callee]] = {}
    by_owner = {(callee.owner, callee.name): path for path, callee in callees.items()}
    for callee in callees.values():
        same_code.setdefault(id(callee.inner), []).append(callee)
    result = {}
    for path, callee in callees.items():
        bases = callee.owner.__mro__ if callee.owner else ()
        inherited = {by_owner[key] for base in bases if (key := (base, callee.name)) in by_owner}
        twins = _twins(callee, same_code[id(callee.inner)])
        result[path] = callee.ruled(aliases=callee.aliases | twins | inherited)
    return result


def linked_to(surface: Surface, callee: Callee, root: str) -> Callee:
    """Links one that was found on demand to what the tool's rules speak of."""
    twins = _twins(callee, surface.by_code.get(id(callee.inner), ()))
    named = {*surface.names.values(), *(each.path for each in surface.known), *surface.objects}
    echoes = {path for path in _echoes(surface, callee, root) if not named.isdisjoint(scopes(path))}
    return callee.ruled(aliases=callee.aliases | twins | echoes)


def scopes(path: str) -> list[str]:
    """A path, and those of the modules, objects or class that it is in."""
    parts = path.split(".")
    return [".".join(parts[:end]) for end in range(len(parts), 0, -1)]


def _twins(callee: Callee, same_code: Collection[Callee]) -> set[str]:
    # A function may be an object's method: `pay_back = Service().refund`.
    owners = {callee.owner, *type(getattr(callee.function, "__self__", None)).__mro__}
    return {each.path for each in same_code if each.owner in owners and not _differ(callee, each)}


def _differ(one: Callee, other: Callee) -> bool:
    """Whether shared code does two jobs, as in a client that has one class for every resource."""
    first, second = one.function, other.function
    if one.refind and other.refind and isinstance(first, partial) and isinstance(second, partial):
        return first.args != second.args
    mine, theirs = (getattr(each, "__self__", None) for each in (first, second))
    if not (_is_on_a_sub_client(one) and _is_on_a_sub_client(other)) or mine is theirs:
        return False
    return type(mine) is type(theirs) and one.path.split(".")[-2] != other.path.split(".")[-2]


def _is_on_a_sub_client(callee: Callee) -> bool:
    return len(callee.holders) > 1 and not isinstance(callee.holders[-1], ModuleType)


def _echoes(surface: Surface, callee: Callee, root: str) -> Iterator[str]:
    """The paths by which a rule may mean this callee, though it was reached by another."""
    origin: Any = callee.owner or callee.inner
    module = str(getattr(origin, "__module__", ""))
    if module.startswith(f"{root}.") and callee.kind != "attribute":  # where it is defined
        member = [callee.name] if callee.owner and callee.kind != "constructor" else []
        yield ".".join([module[len(root) + 1 :], getattr(origin, "__name__", callee.name), *member])
    if callee.owner:
        return
    parts = callee.path.split(".")
    # `with_raw_response.refunds.create` is `refunds.create`, and `api.delete` is `delete`.
    yield from (".".join(parts[start:]) for start in range(1, len(parts)))
    for at, holder in enumerate(callee.holders[1:], 1):
        for path, named in surface.objects.items():
            is_alike = type(named) is type(holder) and path.rpartition(".")[2] == parts[at - 1]
            if named is holder or is_alike:
                yield ".".join([path, *parts[at:]])
