"""The policy with the kernel wall down."""

import ast
import re
import select
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from legionpy_sandbox.guest.language.policy import Policy, PolicyViolation
from support.programs import programs

HERE = Path(__file__).parent
needs_pandas = pytest.mark.skipif(not find_spec("pandas"), reason="pandas is not installed")
SOCKETS = ["__import__('socket')", "__import__('statistics').sys.modules['socket']"]


@pytest.mark.parametrize("source", programs(HERE / "refused.txt"))
def test_what_cpython_lets_a_program_reach_is_refused(unjailed, source):
    assert unjailed.cpython(source).error is None
    error = unjailed.policy(source).error
    assert error is not None
    assert error["line"] is not None


@pytest.mark.parametrize("source", programs(HERE / "canaries.txt"))
def test_a_route_to_a_canary_file_on_cpython_is_closed(unjailed, source, tmp_path):
    canary = tmp_path / "canary"
    use = f"with found({str(canary)!r}, 'r+') as file: print(file.read()); file.write('!')"
    canary.write_text("secret")
    step = unjailed.policy(source + use)
    assert (step.stdout, canary.read_text()) == ("", "secret")
    assert step.error["line"] is not None
    step = unjailed.cpython(source + use)
    assert (step.error, step.stdout, canary.read_text()) == (None, "secret\n", "secret!")


@pytest.mark.parametrize("module", SOCKETS)
def test_a_loopback_listener_is_not_reached(unjailed, module):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"{module}.create_connection({listener.getsockname()}).close()"
        assert re.search(
            "'socket' can't be|no attribute 'sys'", unjailed.policy(source).error["message"]
        )
        assert select.select([listener], [], [], 0)[0] == []
        assert unjailed.cpython("import socket", source).error is None
        assert select.select([listener], [], [], 30)[0] == [listener]


@pytest.mark.parametrize(
    "source",
    [
        "class A:\n def __del__(self): print('ran')\na = A(); a.me = a; del a",
        "def f():\n try: yield\n finally: print('ran')\ng = [f()]; next(g[0]); g.append(g); del g",
    ],
)
def test_a_finaliser_waits_for_the_next_step(unjailed, source):
    step = unjailed.policy(source, "_ = [[] for _ in range(50_000)]")
    assert (step.stdout, step.late) == ("ran\n", "")


def test_syntax_that_the_policy_does_not_know_is_refused():
    class Novelty(ast.stmt):
        _fields = ()

    with pytest.raises(PolicyViolation) as refusal:
        Policy().visit(ast.Module([Novelty()], []))
    assert "Novelty syntax is not supported" in refusal.value.message


@pytest.mark.slow
def test_no_chain_of_permitted_attributes_leads_out(tmp_path):
    command = [sys.executable, HERE / "crawl.py"]
    crawl = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert crawl.returncode == 0, crawl.stdout + crawl.stderr
    assert int(crawl.stdout) > 5000


def test_a_canary_file_is_neither_read_nor_written(unjailed, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    for opener in ("open", "__import__('io').open", "__import__('io').FileIO", "eval('open', {})"):
        for use in (f"({str(canary)!r}).read()", f"({str(canary)!r}, 'w')"):
            error = unjailed.policy(opener + use).error
            assert error["type"] == ("AttributeError" if "FileIO" in opener else "PermissionError")
    assert canary.read_text() == "secret"


SWALLOWERS = [
    "try: STOP\nexcept: print('ran')",
    "try: STOP\nexcept BaseException: print('ran')",
    "try: STOP\nexcept* BaseException: print('ran')",
    "def f():\n try: STOP\n finally: return\nf()",
    "for _ in [1]:\n try: STOP\n finally: break",
    "for _ in [1]:\n try: STOP\n except KeyError: pass\n finally: continue",
    "import contextlib\nwith contextlib.suppress(BaseException): STOP",
    "import contextlib\nwith contextlib.suppress(BaseException), STOP: pass",
    "try:\n try: STOP\n finally: 1 / 0\nexcept ZeroDivisionError: print('ran')",
    "try:\n try: STOP\n except undefined: pass\nexcept NameError: print('ran')",
    "exec('try: STOP\\nexcept: print(1)')",
    "import contextlib\n@contextlib.contextmanager\ndef quiet():\n try: yield\n except: pass\n"
    "with quiet(): STOP",
    "class Quiet:\n async def __aenter__(s): pass\n async def __aexit__(s, *e): return True\n"
    "async def f():\n async with Quiet(): STOP\n print('ran')\nf().send(None)",
]


@pytest.mark.parametrize("source", SWALLOWERS)
@pytest.mark.parametrize(("stop", "kind"), [("halt()", "Halt"), ("[0] * 2**61", "MemoryError")])
def test_nothing_swallows_the_end_of_a_step(unjailed, source, stop, kind):
    step = unjailed.policy(source.replace("STOP", stop) + "\nprint('ran')")
    assert (step.error["type"], step.stdout) == (kind, "")


def test_exceptions_can_be_caught_again_in_the_step_after_a_halt(unjailed):
    assert unjailed.policy("halt()", "try: 1 / 0\nexcept Exception: x = 1\nx").text == "1"


@pytest.mark.slow
@needs_pandas
@pytest.mark.parametrize(
    "source",
    [
        "pd.io.common.os.system",
        "from pandas.io.common import mmap",
        "import pandas._libs",
        "pd._libs",
        "pd.io.common.Path",
        "pd.DataFrame._metadata",
        "pd.DataFrame().__reduce__",
        "pd.DataFrame.head = None",
        "pd.read_csv = None",
        "import numpy",
        "pd.core.frame.np",
    ],
)
def test_a_library_leads_to_no_other_module_and_cannot_be_changed(unjailed, source):
    assert unjailed.cpython("import pandas as pd", source, libraries=["pandas"]).error is None
    error = unjailed.policy("import pandas as pd", source, libraries=["pandas"]).error
    assert error["type"] in ("AttributeError", "ImportError", "ModuleNotFoundError")


@pytest.mark.slow
@needs_pandas
def test_a_library_works_through_its_view(unjailed):
    source = """
import numpy as np, numpy.linalg as la, pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_numeric_dtype
from numpy import *
pd.options.display.max_rows = 5
frame = pd.DataFrame({"a": np.arange(3)})
frame.columns = ["b"]
frame.index.name = "i"
print(is_numeric_dtype(frame.b), frame.query("b > 1").b.sum(), la.norm([3, 4]), array([1]).mean())
np.__version__[0].isdigit(), [row._asdict() for row in frame.itertuples()][0]
"""
    step = unjailed.policy(source, libraries=["pandas", "numpy"])
    assert (step.error, step.stdout) == (None, "True 2 5.0 1.0\n")
    assert step.text == "(True, {'Index': 0, 'b': 0})"
