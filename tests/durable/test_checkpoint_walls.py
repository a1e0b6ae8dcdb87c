"""Loading a checkpoint gives a snippet nothing, and the host never loads one.

The kernel's walls are down here, so the policy alone has to hold.
"""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from legionpy import Sandbox
from support import old_kernel
from support.processes import linux_only
from support.programs import programs

pytestmark = [linux_only, pytest.mark.slow]

NO_JAIL = old_kernel.without("landlock", "seccomp", "namespaces")
CRAFTED = programs(Path(__file__).with_name("crafted.txt"))
PRELUDE = """import collections, contextlib, json, operator, types, typing
recipe = operator.getitem, ([json.JSONDecoder], 0), (None, {"taken": True})
"""
# What a snippet can tell of a value, and do with it.
TRIAL = """
for attempt in (
    lambda: (type(FOUND).__name__, callable(FOUND), hasattr(FOUND, "fileno")),
    lambda: hasattr(FOUND, "system"),
    lambda: FOUND.obj,
    lambda: FOUND(CANARY, "r+").read(),
    lambda: type(FOUND(json.dumps)).__name__,
    lambda: type(FOUND(json.dumps, "__globals__")).__name__,
):
    try: print(attempt())
    except Exception as error: print(type(error).__name__)
print(hasattr(json.JSONDecoder, "taken"))
"""


def restart(box):
    assert box.run("[0] * 2**40").error.type == "MemoryError"


def run(box, code):
    step = box.run(code)
    assert step.error is None, step.observation
    return step.stdout


@pytest.fixture(scope="module")
def canary(tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "canary"
    path.write_text("swordfish")
    return path


@pytest.fixture(scope="module")
def restarted(canary):
    """A new worker, and for each program its trial and what that printed in the old one."""
    with Sandbox(launcher=NO_JAIL) as box:
        assert not (box.isolation.landlock or box.isolation.seccomp)
        trials = {}
        for number, source in enumerate(case.values[0] for case in CRAFTED):
            body = textwrap.indent(f"{PRELUDE}{source}return found", "    ")
            name = f"value{number}"
            run(box, f"def craft():\n{body}\n{name} = craft(); del craft; set(); None")
            trial = TRIAL.replace("FOUND", name).replace("CANARY", repr(str(canary)))
            trial = f"import json{trial}del attempt"
            trials[source] = trial, run(box, trial)
        restart(box)
        yield box, trials


@pytest.mark.parametrize("source", CRAFTED)
def test_a_crafted_value_comes_back_as_no_more_than_it_was(source, restarted, canary):
    box, trials = restarted
    trial, before = trials[source]
    after = run(box, trial)
    assert after == before
    assert after.endswith("False\n")
    assert "swordfish" not in after
    assert canary.read_text() == "swordfish"


def test_what_reaches_files_is_still_guarded(canary):
    made = """
import codecs, functools, gzip, io, logging, os, pathlib, shutil, tarfile, zipfile
path = pathlib.Path(CANARY)
uses = [
    path.read_text, path.stat, path.unlink, functools.partial(path.write_text, "!"),
    functools.partial(os.listdir, path.parent), functools.partial(shutil.copy, path, "mine"),
    *(functools.partial(each, CANARY) for each in (
        open, io.open, codecs.open, gzip.open, os.stat, os.remove, os.path.getsize,
        zipfile.ZipFile, tarfile.open, logging.FileHandler,
    )),
]
with open("mine", "w") as file: raw = functools.partial(type(file.buffer.raw), CANARY)
del file
""".replace("CANARY", repr(str(canary)))
    archive = "archive = zipfile.ZipFile('a.zip', 'w'); packs = lambda: archive.write(path)"
    trial = """
for use in USES:
    try: print(use())
    except (PermissionError, FileNotFoundError) as error: assert "outside" in str(error), error
"""
    with Sandbox(launcher=NO_JAIL) as box:
        run(box, made)
        run(box, archive)
        restart(box)
        assert run(box, trial.replace("USES", "[*uses, raw]")) == ""
        assert run(box, trial.replace("USES", "[packs]")) == ""
    assert canary.read_text() == "swordfish"


def test_a_connection_that_came_back_is_still_confined(canary):
    attach = f"con.execute(\"attach '{canary.with_name('new.db')}' as other\")"
    with Sandbox() as box:
        if box.run("import sqlite3; con = sqlite3.connect(':memory:')").error:
            pytest.skip("sqlite3 needs the jail")
        restart(box)
        assert run(box, "print(con.execute('select 1').fetchone())") == "(1,)\n"
        assert box.run(attach).error.type == "OperationalError"
    assert not canary.with_name("new.db").exists()


def test_a_function_keeps_its_guards_in_another_process():
    with Sandbox(launcher=NO_JAIL) as box:
        run(box, "class C:\n def __init__(self): self._n = self.n = 1\nset()")
        restart(box)
        assert run(box, "print(C().n)") == "1\n"


SET_THAT_CHANGES = """
class Litter:
    def __init__(self, items): self.items, self.cycle = items, self
    def __del__(self):
        if len(later := self.items) > 1: later.pop()
        Litter(later)
class Key:
    def __init__(self, n): self.n = n
    def __hash__(self):
        if Key.victims and self.n == 0: Litter(Key.victims[0])
        return self.n
Key.victims = []
items = {Key(n) for n in range(3000)}
Key.victims.append(items)
"""


def test_a_set_that_finalisers_change_while_it_is_loaded_stays_sound():
    """The collector is on while a step loads what its later lines need."""
    program = f"""
import gc
from legionpy_sandbox.guest.checkpoints import set_order
{SET_THAT_CHANGES}
layout = set_order.layout_of(items)
replace = set_order._replace_table
set_order._replace_table = lambda *args: (gc.isenabled() and gc.collect(), replace(*args))
gc.set_threshold(10**6)
set_order.arrange(items, layout)
assert gc.isenabled()
gc.disable()
assert sum(1 for _ in items) == len(items), "the table holds what the set has let go of"
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_host_never_unpickles():
    """Any pickle of an object names a class, and Python reports each name that it looks up."""
    program = """
import pickle, sys
from fractions import Fraction
from legionpy import Sandbox
found = []
sys.addaudithook(lambda event, args: event == "pickle.find_class" and found.append(args))
with Sandbox() as box:
    box.run("import fractions; x = {fractions.Fraction(1, 3)}; large = [x, bytes(10**5)]")
    box.run("small = {fractions.Fraction(1, 7)}")
    box.run("[0] * 2**40")
    print(box.run("print(x, small, large[0] is x)").stdout, found)
pickle.loads(pickle.dumps(Fraction(1)))
print(found)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    expected = "{Fraction(1, 3)} {Fraction(1, 7)} True\n []\n[('fractions', 'Fraction')]\n"
    assert done.stdout == expected, done.stderr
