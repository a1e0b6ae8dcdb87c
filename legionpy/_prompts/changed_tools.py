"""What a model is told when the functions on offer change within a turn."""

from collections.abc import Mapping

from legionpy._base.text import one_line


def describe_changed_tools(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Both give signatures by name."""
    groups = {
        "New": [name for name in now if name not in before],
        "With other parameters": [name for name in now if before.get(name, now[name]) != now[name]],
        "Gone": [name for name in before if name not in now],
    }
    told = [
        f"{kind}: {one_line(', '.join(names), 1500)}." for kind, names in groups.items() if names
    ]
    return f'The tools have changed. {" ".join(told)} help("NAME") shows one.' if told else ""
