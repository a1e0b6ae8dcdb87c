"""Finds the variables that share an object, and so have to be stored together."""

from legionpy_sandbox.guest.checkpoints.survey import Survey


def leaders_of(examined: list[Survey], resting: list[Survey]) -> list[int]:
    """For each survey of both lists, the position of the one that stands for its group.

    A resting one is from an earlier step. One that isn't complete may share any object.
    """
    everything = [*examined, *resting]
    leaders = list(range(len(everything)))

    def leader(at: int) -> int:
        while leaders[at] != at:
            at = leaders[at]
        return at

    def join(one: int, other: int) -> None:
        leaders[leader(one)] = leader(other)

    owners: dict[int, int] = {}
    for at, found in enumerate(examined if len(examined) > 1 else ()):
        for owner in {owners[shared] for shared in owners.keys() & found.ids}:
            join(at, owner)
        owners.update(dict.fromkeys(found.ids, at))
    for at, found in enumerate(everything):
        for owner in {owners[shared] for shared in owners.keys() & found.borrowed}:
            join(at, owner)
        if at >= len(examined) or not found.is_complete:
            for place, other in enumerate(everything):
                if _may_share(found, other):
                    join(place, at)
    return [leader(at) for at in range(len(everything))]


def _may_share(found: Survey, other: Survey) -> bool:
    if found.is_complete:
        return not found.ids.isdisjoint(other.ids)
    return bool(other.ids) or not other.is_complete
