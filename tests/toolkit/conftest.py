import importlib
import re
import sys
import textwrap

import pytest

from legionpy import Sandbox


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes modules as a user's project would have them, and imports the last."""
    monkeypatch.syspath_prepend(tmp_path)
    roots = set()

    def load(encoding="utf-8", **sources):
        for name, source in sources.items():
            name = name.replace("__", "/").replace("/init", "/__init__")
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.py").write_bytes(textwrap.dedent(source).encode(encoding))
            if (root := name.partition("/")[0]) not in roots:
                monkeypatch.delitem(sys.modules, root, raising=False)  # another test's
            roots.add(root)
        importlib.invalidate_caches()
        return importlib.import_module(root)

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] in roots]:
        del sys.modules[name]


class Box(Sandbox):
    def value(self, code, **options):
        step = self.run(code, **options)
        assert step.error is None, str(step.error)
        return step.value

    def error(self, code, **options):
        step = self.run(code, **options)
        assert step.error is not None, f"{code} gave {step.text}"
        return str(step.error)

    def refuses(self, code, reason, **options):
        """`reason` is a pattern for the error's own words, since any mistake gives some error."""
        error = self.run(code, **options).error
        assert error is not None, f"{code} was not refused"
        assert re.search(reason, f"{error.type}: {error.message}"), f"{code}: {error}"

    def printed(self, code):
        step = self.run(code)
        assert step.error is None, str(step.error)
        return step.stdout


@pytest.fixture
def sandbox():
    boxes = []

    def start(*tools, **options):
        boxes.append(Box(tools, **options))
        return boxes[-1]

    yield start
    for box in boxes:
        box.close()
