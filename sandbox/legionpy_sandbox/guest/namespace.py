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
        raise no_member(self.__name__, name, self.__all__)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"{self.__name__}.{name} can't be changed; use a variable of your own")

    __delattr__ = __setattr__

    def __dir__(self) -> list[str]:
        return list(self.__all__)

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


def fill(namespace: Namespace, name: str, members: dict[str, object]) -> None:
    contents = vars(namespace)
    contents.clear()
    contents.update(members, __name__=name, __all__=list(members))
