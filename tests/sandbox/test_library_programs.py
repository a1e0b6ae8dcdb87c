"""Natural programs print in a sandbox what they print on plain CPython, and make the same files."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import old_kernel
from support.library_programs import PROGRAMS
from support.processes import linux_only

pytestmark = [linux_only, pytest.mark.slow]

# Each reads {name: code}, and prints {name: [output, files]}.
ON_CPYTHON = """
import contextlib, io, json, os, sys, warnings
from pathlib import Path
warnings.simplefilter("ignore")
results = {}
for name, code in json.load(sys.stdin).items():
    os.mkdir(folder := Path(sys.argv[1], name))
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    results[name] = output.getvalue(), files
print(json.dumps(results))
"""
IN_A_SANDBOX = """
import json, sys
from legionpy import Limits, Sandbox
results = {}
for name, code in json.load(sys.stdin).items():
    with Sandbox(allow=sys.argv[1:], limits=Limits(seconds=120)) as box:
        step = box.run(code)
    results[name] = step.observation if step.error else step.stdout, sorted(step.files)
print(json.dumps(results))
"""


def run(command, programs):
    environment = {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1", "HOME": str(Path.home())}
    text = json.dumps(programs)
    return json.loads(subprocess.check_output(command, input=text, text=True, env=environment))


# Those with the same slow imports share a run.
TOGETHER = [
    ["scipy numpy", "sklearn joblib", "statsmodels"],
    ["matplotlib", "seaborn pandas"],
    ["pandas openpyxl xlsxwriter pyarrow", "duckdb pandas", "plotly pandas", "altair pandas"],
]
RUNS = TOGETHER + [[key] for key in PROGRAMS if not any(key in run for run in TOGETHER)]


@pytest.mark.parametrize("keys", RUNS, ids=" ".join)
def test_libraries_work_as_on_cpython(keys, tmp_path):
    """With namespaces refused, as in Docker: there a library sees files that it can't open."""
    programs = {f"{key}, {name}": code for key in keys for name, code in PROGRAMS[key].items()}
    expected = run([sys.executable, "-c", ON_CPYTHON, tmp_path], programs)
    assert all(output for output, _ in expected.values())
    host = [*old_kernel.without("namespaces"), sys.executable, "-c", IN_A_SANDBOX]
    assert run([*host, *" ".join(keys).split()], programs) == expected
