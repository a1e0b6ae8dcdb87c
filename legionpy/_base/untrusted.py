"""`Untrusted`, which marks an input, a file or a mount."""

from typing import Any, Generic, TypeVar

T = TypeVar("T", covariant=True)
INPUT, FILE = "the input ", "the file "  # open the names by which a journal knows the marked ones


class Untrusted(Generic[T]):
    """Says that strangers wrote an input, a file or a mounted folder.

    `agent.run(task, inputs={"page": Untrusted(page)}, files=[Untrusted("mail.eml")])`
    Snippets get the value itself. From then on, the conversation's guarded calls are checked.
    """

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value: T = unmarked(value)

    def __repr__(self) -> str:
        return f"Untrusted({self.value!r})"


def unmarked(value: Any) -> Any:
    return value.value if isinstance(value, Untrusted) else value
