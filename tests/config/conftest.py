import sys
from textwrap import dedent

import pytest

DEPOT = '''
"""Stock in a depot."""


def stock(region: str) -> str:
    """What is there."""
    return f"12 crates in {region}"


def scrap(crates: int) -> str:
    """Throw some away."""
    return f"scrapped {crates}"
'''


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into a project that is not the current folder, and forgets its imports."""
    project = tmp_path / "my projé"
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(content, name="legionpy.toml"):
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    write(DEPOT, "depot.py")
    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]
