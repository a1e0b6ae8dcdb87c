"""What the steps since the last checkpoint may have read and changed."""

from dataclasses import dataclass, field

from legionpy_sandbox.wire.checkpoint import Group


@dataclass(slots=True, eq=False)
class Held:
    """A group as this worker knows it."""

    group: Group
    is_present: bool = True
    ids: set[int] | None = None  # of its objects that can change, if they are known
    size: int = 0  # of the data that the host has of it, or of an earlier version
    keys: tuple[str, ...] = ()  # of that data
    cost: float = 0.0  # the seconds that saving it is thought to take
    debt: float = 0.0  # the seconds that recomputing it would
    can_be_saved: bool = True
    is_in_doubt: bool = False  # a replay might make something else of it

    @property
    def is_costly(self) -> bool:
        return not self.group.data or bool(self.group.left_out)


@dataclass(slots=True)
class Span:
    used: set[str] = field(default_factory=set)  # words of the code, and of the code that it calls
    read: dict[Held, None] = field(default_factory=dict)
    fresh: set[str] = field(default_factory=set)  # bound with no regard to their old values
    given: set[str] = field(default_factory=set)  # those of them that are inputs
    changed: set[str] = field(default_factory=set)  # costly ones that the code seems to write to
    has_result: bool = False  # in `_`
    is_repeatable: bool = True  # a replay can be trusted to do the same
    seconds: float = 0.0  # that a replay would take
