"""Work done once in the template, so that each forked worker need not repeat or copy it."""

import contextlib
from collections.abc import Sequence
from importlib import import_module

from msgspec import msgpack

from legionpy_sandbox import wire
from legionpy_sandbox.guest import figures, language
from legionpy_sandbox.guest.serve import rehearse
from legionpy_sandbox.wire.manifest import Manifest

_WARM_UPS = 10


def preload(libraries: Sequence[str]) -> None:
    """Imports `libraries` before the jail closes. Raises ImportError for a missing one."""
    for name in libraries:
        import_module(name)
    figures.prepare()
    for name in {name.partition(".")[0] for name in libraries}:
        for lazy in _LAZY_MODULES.get(name, ()):
            with contextlib.suppress(ImportError):  # they move between versions
                import_module(lazy)
    language.prepare()
    wire.decode(wire.encode({1: (2,)}))
    msgpack.decode(msgpack.encode(Manifest()), type=Manifest)
    # The interpreter rewrites code that it has run a few times, which would cost each worker
    # its own copy of those pages.
    for _ in range(_WARM_UPS):
        rehearse()


# Loaded on first use by ordinary work, at tens of milliseconds and some megabytes per worker.
_LAZY_MODULES = {
    "numpy": ("numpy.random", "numpy.linalg", "numpy.ma", "numpy.rec"),
    "pandas": (
        "numpy.rec",
        "pandas.core.methods.to_dict",
        "pandas.core.reshape.reshape",
        "pandas.io.formats.csvs",
        "pandas.io.formats.string",
    ),
}
