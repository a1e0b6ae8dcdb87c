"""How the everyday modules get on with tools and with allowed libraries."""

import os
import re
from importlib.util import find_spec

import pytest

from legionpy import Sandbox, tool
from support import old_kernel
from support.processes import linux_only

NO_JAIL = old_kernel.without("landlock", "seccomp", "namespaces")


def email(to: str, urgent: bool = False) -> str:
    return f"sent to {to}"


def test_a_tool_keeps_the_name_of_a_module_or_of_open():
    tools = [email, tool(os, only=["getpid"]), tool(email, name="open")]
    with Sandbox(tools) as box:
        assert box.run("import email, os\nemail('a'), open('b'), os.getpid()").value == (
            "sent to a",
            "sent to b",
            os.getpid(),
        )
        assert box.run("os.listdir()").error.type == "AttributeError"
        assert "email is a tool here" in box.run("from email.utils import quote").error.message
        assert box.run("import pathlib\npathlib.Path('a').write_text('ab')").value == 2
        assert box.run("import inspect\nlist(inspect.signature(email).parameters)").value == [
            "to",
            "urgent",
        ]


@pytest.mark.parametrize("name", ["subprocess", "socket", "xml.dom", "pickle", "pytest", "nope"])
def test_a_refusal_is_one_short_line(box, name):
    message = box.run(f"import {name}").error.message
    assert name.partition(".")[0] in message
    assert len(message) < 130


def test_exiting_with_success_ends_the_step_quietly(box):
    step = box.run("import sys\ndef main(): print('a')\nsys.exit(main())\nprint('b')")
    assert (step.error, step.stdout, step.finished) == (None, "a\n", False)


def test_output_that_a_failed_step_left_redirected_comes_back(box):
    box.run("import io, sys\nsys.stdout = sys.stderr = io.StringIO()\n1 / 0")
    assert box.run("print('a'); print('b', file=sys.stderr)").stdout == "a\nb\n"


def test_a_traceback_shows_the_snippets_lines_and_no_path_of_the_host(box):
    box.run("import json, logging, traceback\ndef load():\n    return json.loads('{')")
    step = box.run("try: load()\nexcept ValueError: traceback.print_exc(); logging.exception('x')")
    assert set(re.findall(r'File "(.*?)"', step.stdout)) == {"<step 1>", "<step 2>"}
    assert step.stdout.count("return json.loads('{')") == 2
    assert box.run("import inspect\ninspect.getsource(load)").value.startswith("def load():\n")


@linux_only
@pytest.mark.slow
def test_allowing_an_everyday_module_gives_all_of_it(tmp_path):
    (tmp_path / "a").write_text("host")
    allow = ["os", "sqlite3"]
    with Sandbox(allow=allow, allow_unjailed=allow, launcher=NO_JAIL) as box:
        source = f"import os, pathlib, sqlite3\nos.listdir({str(tmp_path)!r}), os.getpid() > 0"
        assert box.run(source).value == (["a"], True)
        assert box.run("sqlite3.connect(':memory:').execute('select 1').fetchone()").value == (1,)
    with Sandbox(allow=["shutil", "xml.dom.minidom"]) as box:
        source = "import shutil, xml.dom.minidom, xml.etree.ElementTree\nopen('a', 'w').close()\n"
        assert box.run(f"{source}shutil.copy2('a', 'b'), shutil.which('')").value == ("b", None)


@linux_only
@pytest.mark.slow
def test_sqlite_is_there_only_in_the_whole_jail():
    with Sandbox(launcher=old_kernel.without("landlock")) as box:
        assert "needs the kernel's jail" in box.run("import sqlite3").error.message


@linux_only
def test_in_the_jail_sql_reaches_no_file_outside(box, tmp_path):
    box.run("import sqlite3\ncon = sqlite3.connect(':memory:')")
    for sql in (f"attach '{tmp_path}/a' as other", f"vacuum into '{tmp_path}/a'"):
        assert box.run(f"con.execute({sql!r})").error.type == "OperationalError"
    assert "outside the working" in box.run(f"sqlite3.connect('{tmp_path}/a')").error.message
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def frames():
    if not all(map(find_spec, ("pandas", "openpyxl", "tabulate"))):
        pytest.skip("the libraries are not installed")
    with Sandbox(allow=["pandas"]) as box:
        assert box.run("import pandas as pd\ndf = pd.DataFrame({'a': [1]})").error is None
        yield box


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("df.to_excel('a.xlsx', engine='openpyxl')", "openpyxl"),
        ("df.to_markdown()", "tabulate"),
        ("df.plot()", "matplotlib"),
        ("import numpy", "numpy"),
        ("from openpyxl.styles import Font", "openpyxl"),
    ],
)
def test_an_installed_library_that_is_not_allowed_is_called_that(frames, source, name):
    caught = frames.run(f"try: {source}\nexcept ImportError as e: print(e)").stdout
    for text in (str(frames.run(source).error), caught):
        assert f"allow=[{name!r}]" in text
        assert not re.search(r"\bpip\b", text)


@pytest.mark.slow
def test_it_is_called_that_whatever_error_the_library_raises(frames):
    assert "allow=['jinja2']" in frames.run("df.style").error.message


@pytest.mark.slow
def test_a_library_that_is_not_installed_brings_no_advice_to_use_pip(frames):
    assert not find_spec("pyreadstat")
    text = str(frames.run("pd.read_spss('a.sav')").error)
    assert "pyreadstat" in text
    assert "Nothing can be installed" in text
    assert not re.search(r"\bpip\b", text)


@pytest.mark.slow
def test_a_librarys_instances_are_open_and_its_classes_and_the_sandboxs_own_are_not(frames):
    assert frames.run("df._note = 1\ndf._note, len(df._get_numeric_data())").value == (1, 1)
    subclass = "class Mine(pd.Series):\n def kind(self): return super()._typ\nMine([1]).kind()"
    assert frames.run(subclass).value == "series"
    for source in (
        "pd.DataFrame._typ = 1",
        "pd.read_csv.x = 1",
        "df.__class__ = dict",
        "globals()._variables",
        "import logging; logging.root._cache",
    ):
        assert frames.run(source).error.type == "AttributeError"


@pytest.mark.slow
def test_a_library_takes_paths_and_its_miss_says_what_is_there(frames):
    source = "from pathlib import Path\ndf.to_csv(Path('a.csv').resolve(), index=False)\n"
    assert frames.run(source + "pd.read_csv(open('a.csv')).a.tolist()").value == [1]
    assert "holds: a.csv" in frames.run("pd.read_csv('b.csv')").error.hint
