import os
import re
import shutil
import sys
from textwrap import dedent

import pytest

from legionpy import Agent, ConfigError, Limits, Sandbox, tool
from legionpy.testing import ScriptedModel
from legionpy_tools import Skills
from support.bank import Bank, follows
from support.scripts import writes

ABOUT = "Make invoices: totals, tax & issue #7. It's for billing."
FILES = {
    "SKILL.md": f"---\nname: invoices\ndescription: {ABOUT}\n---\n\nAlways round up.\n",
    "references/tax.md": "Tax is 25%.",
    "assets/head.txt": "INVOICE",
    ".env": "KEY=1",
    "lib/__init__.py": "from .money import cents",
    "lib/money.py": "from . import rates\ndef cents(x): return round(x * rates.FACTOR)",
    "lib/rates.py": "FACTOR = 100",
    "scripts/tax.py": "calls = 0\ndef _taxed(x):\n  global calls\n  calls += 1\n  return x * 1.25",
    "scripts/go.sh": "echo",
    "scripts/total.py": """
        from __future__ import annotations
        import argparse, sys
        from dataclasses import dataclass
        from pathlib import Path
        from typing import ClassVar
        sys.path.insert(0, str(Path(__file__).parent.parent))
        from lib import cents
        from tax import _taxed

        @dataclass
        class Line:
            unit: ClassVar[str] = "c"
            _price: float

        def total(prices):
            head = (Path(__file__).resolve().parents[1] / "assets" / "head.txt").read_text()
            return f"{head} {cents(sum(_taxed(Line(p)._price) for p in prices))}{Line.unit}"

        if __name__ == "__main__":
            parser = argparse.ArgumentParser(description="Adds up.")
            commands = parser.add_subparsers(dest="command", required=True)
            add = commands.add_parser("add")
            add.add_argument("prices", nargs="+", type=float)
            add.add_argument("--out", type=Path)
            args = parser.parse_args()
            print(total(args.prices))
            if args.out:
                args.out.write_text(total(args.prices))
            sys.exit(0)
    """,
    "scripts/count.py": """
        import random, tax
        from pathlib import Path
        def count():
            tax_of_one = vars_of()
            return tax.calls, tax_of_one, (Path(__file__).parent / "../assets/head.txt").read_text()
        def vars_of():
            from tax import _taxed
            return _taxed(1)
    """,
}


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return folder


@pytest.fixture
def skill(tmp_path):
    return write(tmp_path / "skills" / "invoices", FILES)


@pytest.fixture
def box(skill):
    with Sandbox([Skills(skill.parent), Bank()]) as box:
        yield box


@pytest.mark.parametrize("tool_docs", ["inline", "on_demand"])
def test_a_skill_costs_its_line_until_help_opens_it(skill, tool_docs):
    model = writes("help('billing totals')", "help('skills.invoices')", "final_answer(1)")
    skills = tool(Skills(skill.parent), name="skills")
    with Agent(model, tools=[skills], tool_docs=tool_docs) as agent:
        found, page, _ = (step.stdout for step in agent.run("Bill.").steps)
    prompt = model.requests[0].system
    assert prompt.count(ABOUT) == 1 and "round up" not in prompt and "tax.md" not in prompt
    assert 'help("skills.invoices")' in found and "round up" not in found
    assert "Always round up." in page and "references/tax.md" in page and ".env" not in page
    assert "skills.run('invoices'" in page


def test_a_skill_that_is_marked_untrusted_is_so_through_help_too(skill):
    model = writes("help('Skills.invoices')\nBank.pay(1, 'to ' + 'eve')")
    tools = [tool(Skills(skill), untrusted=True), tool(Bank(), guard={"pay": ["note"]})]
    with Agent(model, tools=tools) as agent:
        assert "Skills.invoices" in agent.conversation().send("Bill.").pending[0].question


def test_json_calls_can_read_one(skill):
    model = ScriptedModel([ScriptedModel.call("Skills_read", skill="invoices"), "Done."])
    with Agent(model, tools=[Skills(skill)], mode="tools") as agent:
        agent.run("Bill.")
    assert ABOUT in model.requests[0].system
    assert "Always round up." in model.requests[1].messages[-1].text
    assert [each.name for each in model.requests[0].tools] == ["Skills_read", "Skills_read_bytes"]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf---\r\nname: a\r\ndescription: Sum: it up\r\n---\r\nBody\r\n",
        "---\nname: a\ndescription: Sum: it up\n---\nBody".encode("utf-16"),
        "\n--- \nname: a # short\ndescription: >-\n  Sum:\n  it up\nmetadata:\n  v: 1.0\n---\nBody",
        "---\nname: 'a'\ndescription: |\n  Sum:\n  it up\n...\nBody",
        "---\ndescription: Sum:\n  it up\nallowed-tools: Bash(git:*) Read\n---\nBody",
        "---\nname:\xa0a\ndescription:\xa0Sum:\xa0it up\n---\nBody",
        "---\ndescription:\n  Sum: it\n  up\nname: a\n---\nBody",
        '---\nname: a\ndescription: "Sum: it up" # why\nargument-hint: [a] [b]\n---\n\nBody',
    ],
)
def test_front_matter_as_people_save_it(tmp_path, text):
    skills = Skills(write(tmp_path, {"group/a/Skill.md": text}))
    assert tool(skills).description().endswith("\n- a: Sum: it up")
    assert next(skills.__legionpy_topics__("Skills")).text() == "Body"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# No front matter", "must start with a name and a description"),
        ("---\nname: b\n---\n", "needs a description"),
        ("---\nname: b\ndescription: x\nmetadata: {a\n---\n", r"not valid YAML \(line 5"),
        ("---\nname: [b]\ndescription: x\n---\n", "its name must be"),
        ("---\nname: invoices\ndescription: x\n---\n", "is named 'invoices' too"),
        ("---\ndescription: \x1b[1mx\n---\n", r"has the character '.x1b'"),
        (b"---\ndescription: caf\xe9\n---\n", "not UTF-8"),
    ],
)
def test_a_bad_skill_is_named(skill, text, reason, caplog):
    write(skill.parent, {"wrong/SKILL.md": text})
    with pytest.raises(ConfigError, match=f"wrong.SKILL.md can't be used: .*{reason}"):
        Skills(skill.parent)
    assert ABOUT in tool(Skills(skill.parent, skip_invalid=True)).description()
    assert "wrong" in caplog.text


@pytest.mark.slow
def test_a_script_runs_as_from_a_shell(box):
    step = box.run(
        "import sys\n"
        "Skills.run('invoices', 'scripts/total.py', ['add', 1, '3', '--out', 'a.txt'])\n"
        "sys.argv, sys.path"
    )
    assert (step.error, step.stdout, step.value) == (None, "INVOICE 500c\n", ([""], []))
    assert {name: file.data for name, file in step.files.items()} == {"a.txt": b"INVOICE 500c"}
    step = box.run("Skills.run('invoices', 'scripts/total.py', 'add many')")
    assert "total.py add: error: argument prices: invalid float value: 'many'" in step.stdout
    assert step.error.message == "invoices/scripts/total.py exited with status 2"
    step = box.run("m = Skills.load('invoices', './scripts/total.py')\nm.total([4])")
    assert (step.stdout, step.value) == ("", "INVOICE 500c")
    assert not {"tax", "total", "lib"} & sys.modules.keys()


def test_a_script_has_what_a_snippet_has_and_no_more(skill, box):
    write(skill, {"a.py": "print(Bank.pay(5))\nimport subprocess", "b.py": "import yaml"})
    step = box.run("Skills.run('invoices', 'a.py')")
    assert (step.stdout, step.error.type) == ("receipt 5\n", "ModuleNotFoundError")
    assert [call.name for call in step.tool_calls] == ["Skills.run", "Bank.pay"]
    assert "allow=" in box.run("Skills.run('invoices', 'b.py')").error.message
    assert "Only Python" in box.run("Skills.run('invoices', 'scripts/go.sh')").error.message


# Each has the files of a skill named "docx", the last of which is run, and what that prints.
AS_PYTHON_DOES = [
    ({"s/a.py": "try: import docx\nexcept ImportError: print('missing')"}, "missing"),
    ({"u.py": "N = 1", "s/u.py": "N = 2", "l/csv.py": "", "l/v.py": "N = 3", "s/a.py":
        "import sys\nsys.path += [sys.path[0] + '/..', sys.path[0] + '/../l']\n"
        "import csv, u, v\nprint(u.N, v.N, csv.QUOTE_ALL)"}, "2 3 1"),
    ({"u.py": "N = 1", "s/u.py": "N = 2", "s/a.py":
        "import sys\nsys.path.insert(0, sys.path[0] + '/..')\nimport u\nprint(u.N)"}, "1"),
    ({"p/__init__.py": "from .m import N", "p/m.py": "N = __name__, __package__",
        "a.py": "import p\nprint(*p.m.N)"}, "p.m p"),
    ({"c.py": "__all__ = ['_f']\nN = _M = 0\ndef _f(): return N + _M", "a.py":
        "import c\nfrom c import *\nc.N, c._M = 1, 2\nprint(c._f(), _f())\nexit()\n1 / 0"}, "3 3"),
    ({"s/tool": "#!/usr/bin/env python3\nprint(__name__)"}, "__main__"),
]  # fmt: skip


@pytest.mark.parametrize(("files", "printed"), AS_PYTHON_DOES)
def test_imports_find_what_python_would(tmp_path, files, printed):
    skill = write(tmp_path / "docx", {"SKILL.md": FILES["SKILL.md"], **files})
    with Sandbox([Skills(skill)]) as box:
        step = box.run(f"Skills.run('invoices', {[*files][-1]!r})")
    assert (step.error, step.stdout) == (None, f"{printed}\n")


def test_a_module_of_a_package_is_loaded_through_it(skill, box):
    (skill / "scripts/shared").symlink_to("../lib")
    for path, name in {"lib": "lib.money", "scripts/shared": "shared.money"}.items():
        step = box.run(f"m = Skills.load('invoices', '{path}/money.py')\nm.cents(2), m.__name__")
        assert (step.error, step.value) == (None, (200, name))


def test_scripts_that_overlap_keep_their_own_arguments_and_folders(skill, box):
    script = """
        import os, sys
        os.mkdir(sys.argv[1])
        os.chdir(sys.argv[1])
        def where(_): return Bank.balance() and sys.argv[1] + os.path.basename(os.getcwd())
        print(where(0), *parallel(where, [1, 2]))
    """
    write(skill, {"a.py": script})
    step = box.run(
        "import os, sys\nparallel(lambda each: Skills.run('invoices', 'a.py', each), 'xy')\n"
        "sys.argv, os.listdir()"
    )
    assert (step.stdout, step.value) == ("xx xx xx\nyy yy yy\n", ([""], ["x", "y"]))


def test_a_path_that_is_meant_for_the_skills_folder_gets_a_hint(skill, box):
    write(skill, {"a.py": "import sys\nprint(open(sys.argv[1]).read())"})
    hint = box.run("Skills.run('invoices', 'a.py', 'assets/head.txt')").error.hint
    path = re.search("'(.*)'", hint)[0]
    assert box.run(f"Skills.run('invoices', 'a.py', {path})").stdout == "INVOICE\n"


def test_without_a_working_folder_imports_still_work(skill):
    write(skill, {"a.py": "from lib import cents\nprint(cents(2))"})
    with Sandbox([Skills(skill)], limits=Limits(disk_mb=0)) as box:
        assert box.run("Skills.run('invoices', 'a.py')").stdout == "200\n"


def test_nothing_outside_the_skill_can_be_reached(skill, box, tmp_path):
    write(tmp_path, {"outside/secret.py": "print('secret')"})
    (skill / "link.py").symlink_to(tmp_path / "outside/secret.py")
    (skill / "folder").symlink_to(tmp_path / "outside")
    (skill / "env").symlink_to(".env")
    (skill / "loop").symlink_to(".")
    (skill / "head").symlink_to("assets/head.txt")
    os.mkfifo(skill / "pipe")
    outside = "../../outside/secret.py"
    for path in ("link.py", "folder/secret.py", outside, f"{skill}/{outside}", ".env", "env"):
        for function in ("read", "run"):
            assert (
                box.run(f"Skills.{function}('invoices', {path!r})").error.type == "PermissionError"
            )
    write(skill, {"a.py": "import os\nprint(*os.listdir(os.path.dirname(__file__)))"})
    listed = box.run("Skills.run('invoices', 'a.py')").stdout.split()
    assert listed == ["SKILL.md", "a.py", "assets", "head", "lib", "references", "scripts"]
    for path in ("tax.md", "references"):
        message = box.run(f"Skills.read('invoices', {path!r})").error.message
        assert "references/tax.md" in message and "link.py (a link that leads outside" in message


def test_a_skill_that_is_too_large_is_refused(skill):
    write(skill, {"a": "a" * 1000})
    with Sandbox([Skills(skill, max_bytes=1500)]) as box:
        assert (
            "over 1,500 bytes" in box.run("Skills.load('invoices', 'lib/rates.py')").error.message
        )


@pytest.mark.slow
def test_too_many_files_keep_nobody_from_reading_a_skill(skill, box):
    write(skill, {f"venv/{n}": "" for n in range(2000)})
    assert "Always round up." in box.run("help('Skills.invoices')").stdout
    load = "Skills.load('invoices', 'lib/rates.py').FACTOR"
    assert "over 2,000 files" in box.run(load).error.message
    write(skill, {"venv/pyvenv.cfg": ""})
    assert box.run(load).value == 100


@pytest.mark.slow
@pytest.mark.parametrize("unsavable", ["", "m.count.lock = (x for x in [m])"])
def test_a_conversation_goes_on_after_its_skill_was_removed(skill, tmp_path, unsavable):
    """From a checkpoint, or with a generator in the way by a replay."""
    model = follows(
        f"m = Skills.load('invoices', 'scripts/count.py')\nf = m.count\n{unsavable}\nfirst = f()",
        "m.tax.calls += 10\nfinal_answer(first)",
        "first = f()\nBank.pay(1)\nfinal_answer([first, m.count()])",
    )
    other = write(tmp_path / "other", {"SKILL.md": "---\ndescription: x\n---"})

    def chat_with(folder):
        tools = [Skills(folder), tool(Bank(), needs_approval="pay")]
        return Agent(model, tools=tools, store=tmp_path / "runs.db")

    with chat_with(skill) as agent:
        assert agent.conversation("c").send("One.").output == (1, 1.25, "INVOICE")
    shutil.rmtree(skill)
    with chat_with(other) as agent:
        (pending,) = agent.conversation("c").send("Two.").pending
    with chat_with(other) as agent:
        result = agent.conversation("c").approve(pending.id)
    assert result.output == [(12, 1.25, "INVOICE"), (13, 1.25, "INVOICE")]
    assert not result.files
