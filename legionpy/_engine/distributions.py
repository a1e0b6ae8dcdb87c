"""Finds the modules that a name in `allow=` stands for: `PIL` itself, or `PIL` for `pillow`."""

from pathlib import PurePath

from legionpy._base.errors import ConfigError
from legionpy._tools import is_installed

_NO_LIBRARY = frozenset({"test", "tests", "doc", "docs", "example", "examples", "benchmarks"})


def modules_of(name: str) -> tuple[str, ...]:
    """Empty if nothing of that name is installed."""
    is_module = all(part.isidentifier() for part in name.split("."))
    if is_module and is_installed(name):
        return (name,)
    from importlib import metadata

    try:
        found = metadata.distribution(name)
    except (metadata.PackageNotFoundError, ValueError):
        return ()
    paths = [path for path in found.files or () if path.suffix in (".py", ".so", ".pyd")]
    packages = {path.parent.parts for path in paths if path.name == "__init__.py"}
    names = {_outermost(path, packages) for path in paths}
    names = names - {""} or set((found.read_text("top_level.txt") or "").split())
    public = {each for each in names if not each.startswith("_") and each not in _NO_LIBRARY}
    return tuple(sorted(filter(is_installed, public)))


def libraries_named(option: str, names: tuple[str, ...], *, must_exist: bool) -> tuple[str, ...]:
    found: list[str] = []
    for name in names:
        modules = modules_of(name)
        if must_exist and not modules:
            raise ConfigError(
                f"{option}= names {name!r}, which is not installed here. Install it, or check "
                "the spelling: use the name that you import, or the one that you install."
            )
        found += modules
    return tuple(dict.fromkeys(found))


def _outermost(path: PurePath, packages: set[tuple[str, ...]]) -> str:
    """`google.protobuf` and not `google`, which other distributions share."""
    prefixes = (path.parts[:count] for count in range(1, len(path.parts)))
    alone = (path.name.partition(".")[0],) if len(path.parts) == 1 else ()
    parts = next((each for each in prefixes if each in packages), alone)
    return ".".join(parts) if all(part.isidentifier() for part in parts) else ""
