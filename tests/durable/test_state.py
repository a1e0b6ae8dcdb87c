"""A new worker has each variable as the old one has it."""

import base64
import json
import pickletools
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from legionpy import Agent, Runs, Sandbox, tool
from legionpy.testing import ScriptedModel
from support import shop_of_orders
from support.programs import programs
from support.scripts import py

LIBRARIES = {
    "pandas": ["pandas", "numpy"],
    "statsmodels": ["statsmodels", "sklearn", "numpy"],
    "sklearn": ["statsmodels", "sklearn", "numpy"],
    **{name: ["openpyxl", "docx", "duckdb", "polars"] for name in ("openpyxl", "docx")},
    **{name: ["openpyxl", "docx", "duckdb", "polars"] for name in ("duckdb", "polars")},
    "matplotlib": ["matplotlib"],
}


def cases():
    for case in programs(Path(__file__).with_name("states.txt")):
        allow = LIBRARIES.get(case.id.partition(":")[0], [])
        first, second = case.values[0].split("---\n")
        marks = [pytest.mark.slow] * bool(allow)
        yield pytest.param(case.id, allow, first, second, id=case.id, marks=marks)


def agent_on(store, allow, *snippets):
    model = ScriptedModel([reply for code in snippets for reply in (py(code), "Done.")])
    return Agent(model, tools=[tool(shop_of_orders, name="shop")], allow=allow, store=store)


def next_step(agent):
    return agent.conversation("c").send("Go on.").steps[0]


@pytest.mark.parametrize(("title", "allow", "first", "second"), list(cases()))
def test_a_step_does_the_same_after_a_restart(title, allow, first, second, tmp_path):
    here, there = tmp_path / "here.db", tmp_path / "there.db"
    with agent_on(here, allow, first, second) as agent:
        assert next_step(agent).error is None
        with closing(sqlite3.connect(here)) as old, closing(sqlite3.connect(there)) as new:
            old.backup(new)
        live = next_step(agent)
    assert live.error is None or title.startswith(("a-traceback", "settings"))
    with agent_on(there, allow, second) as agent:
        restored = next_step(agent)
    assert (restored.stdout, restored.error) == (live.stdout, live.error)

    with Runs(there) as runs:
        log = json.loads(runs.export("c"))["log"]
    groups = next(entry["groups"] for entry in log if entry["type"] == "Checkpointed")
    unsaved = {n for g in groups if not (g.get("data") or g.get("blobs")) for n in g["names"]}
    unsaved |= {name for group in groups for name in group.get("left_out", ())}
    assert bool(unsaved - {"_"}) == title.endswith("by-replay"), unsaved


@pytest.mark.slow
def test_a_saved_frame_names_nothing_that_pandas_holds_by_chance(tmp_path):
    """Its modules keep dtypes under private names, which its next version lacks."""
    code = "import pandas as pd; df = pd.DataFrame({'a': [{}], 'b': pd.NA})"
    with agent_on(tmp_path / "a.db", ["pandas"], code) as agent:
        assert next_step(agent).error is None
    with Runs(tmp_path / "a.db") as runs:
        log = json.loads(runs.export("c"))["log"]
    groups = next(entry["groups"] for entry in log if entry["type"] == "Checkpointed")
    data = base64.b64decode(next(group["data"] for group in groups if group["names"] == ["df"]))
    texts = [argument for _, argument, _ in pickletools.genops(data) if type(argument) is str]
    assert "dtype" in texts
    assert not [
        text for text in texts if re.search(r"dtype_|object_dtype|libs.missing", text, re.I)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "made",
    [
        "con; con.execute('create temp table t as select ?', [n])",
        "functools.cache(lambda key, numbers=[n]: numbers.pop()); value(0)",
        "hashlib.md5(str(n).encode())",
        "re.match('.', str(n))",
        "open('a', 'w'); value.seek(n)",
    ],
)
def test_what_a_replay_would_make_otherwise_is_reported_lost(made):
    """SQLite's random numbers are on no record."""
    with Sandbox() as box:
        if box.run("import sqlite3").error:
            pytest.skip("sqlite3 needs the jail")
        made = box.run(f"""import functools, hashlib, re
def make():
    con = sqlite3.connect(":memory:")
    [[n]] = con.execute("select abs(random()) % 1000000000")
    value = {made}
    return value
value = make()""")
        assert made.error is None
        assert box.run("[0] * 2**40").error.type == "MemoryError"
        assert box.run("print(value is None)").error.type == "VariablesLost"


@pytest.mark.slow
def test_a_later_version_of_a_library_gets_to_read_its_old_objects():
    """As pandas 3 gives a `StringDtype` of pandas 2 the attribute that it lacks."""
    program = """
import sys, types
from legionpy_sandbox.guest.checkpoints import instances
library = sys.modules["library"] = types.ModuleType("library")
exec("class Kind: pass", vars(library))
old = library.Kind(); old.storage = "python"
create, arguments, state, _, _, fill = instances.recipe_maker(type(old), is_a_librarys=True)(old)
library.Kind.__setstate__ = lambda self, state: vars(self).update(state, missing=None)
fill(new := create(*arguments), state)
print(vars(new))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "{'storage': 'python', 'missing': None}\n", done.stderr
