"""Module-like objects, and errors that say what was meant."""

from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from legionpy_sandbox.spelling import closest, did_you_mean, first_few

E = TypeVar("E", bound=BaseException)


def hinted(error: E, hint: str) -> E:
    error._legionpy_hint = hint  # type: ignore[attr-defined]
    return error


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps to get from `name` to one of the `known` names."""
    public = [each for each in known if not each.startswith("_")]
    if (close := closest(name, public)) is not None:
        return did_you_mean(close)
    return f"It has: {first_few(public, 20)}." if public else "It has no public members."


def no_member(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    if name.startswith("_"):  # libraries probe for these all the time, and read no message
        return AttributeError(name)
    return AttributeError(f"{owner} has no attribute {name!r}. {suggest(name, known)}")


class Namespace:
    """Looks like a module, but can't be changed by a snippet."""

    __slots__ = ("__dict__",)
    __name__: str
    __all__: list[str]

    def __init__(self, name: str, members: dict[str, object]) -> None:
        fill(self, name, members)

    def __getattr__(self, name: str) -> Any:
        contents = vars(self)
        if "_find" not in contents:
            raise no_member(self.__name__, name, self.__all__)
        if name == "__all__":
            return [*listed_in(self), *contents["_list"](to_import=True)]
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        return contents["_find"](name)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"{self.__name__}.{name} can't be changed; use a variable of your own")

    __delattr__ = __setattr__

    def __dir__(self) -> list[str]:
        more = vars(self)["_list"](to_import=False) if "_list" in vars(self) else ()
        return list({*listed_in(self), *more})

    def __repr__(self) -> str:
        return f"<module {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__  # which makes copy() and deepcopy() return the object itself


class ToolInstance(Namespace):
    """A tool whose source shows a class, so that `Weather().today()` must work as well."""

    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> "ToolInstance":
        if args or kwargs:
            raise TypeError(f"{self.__name__} is already set up: call its methods directly")
        return self


def listed_in(namespace: Namespace) -> list[str]:
    """The members that the manifest lists."""
    return [name for name in vars(namespace) if not name.startswith("_")]


def member_at_rest(namespace: Namespace, name: str) -> Any:
    """A member that takes no call to get, or else None. Raises AttributeError."""
    contents = vars(namespace)
    if name in contents or "_find" not in contents:
        return getattr(namespace, name)
    return contents["_find"](name, only_at_rest=True)


def fill(namespace: Namespace, name: str, members: dict[str, object]) -> None:
    contents = vars(namespace)
    contents.clear()
    contents.update(members, __name__=name, __all__=list(members))
