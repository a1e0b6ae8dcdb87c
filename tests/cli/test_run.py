import json
import re

import pytest

from support.provider import HANG, Fail

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\u202e\r[bold red]x[/nope] :smile:"
OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def test_the_answer_alone_is_on_stdout_and_the_steps_on_stderr(cli):
    cli.script("n = bank.balance(note='hi')\nn + 1", "final_answer(f'{n + 2} €')")
    cli.env["PYTHONIOENCODING"] = "ascii"
    ran = cli("run", "How much?", "-t", "bank.py")
    assert (ran.returncode, ran.stdout) == (0, "42 €\n")
    for shown in (
        "OPENAI_API_KEY is set",
        "bank.balance(note='hi')",
        "  41\n",
        "printed",
        "from C",
    ):
        assert shown in ran.stderr
    assert "2 steps, 200 tokens in, 40 out" in ran.stderr


SHAPES = """
from typing import NamedTuple
from pydantic import BaseModel, Field, RootModel

class Point(NamedTuple):
    x: int
    y: int

class Shop(BaseModel):
    at: Point = Field(alias="locatedAt")
    tags: RootModel[list[str]]
    api_key: str = Field(repr=False)

def shop() -> Shop:
    return Shop(locatedAt=Point(1, 2), tags=["a"], api_key="canary-1234")
"""


@pytest.mark.slow
def test_a_record_in_the_answer_keeps_the_shape_of_its_class(cli):
    cli.write("shapes.py", SHAPES)
    cli.script("final_answer({'shops': [shapes.shop()]})")
    ran = cli("run", "Go.", "-t", "shapes.py")
    assert json.loads(ran.stdout) == {"shops": [{"locatedAt": [1, 2], "tags": ["a"]}]}


@pytest.mark.slow
def test_a_price_and_a_cost_budget_come_from_the_settings(cli):
    price = "price = { input = 0, output = 500 }"
    cli.write("legionpy.toml", f'model = {{ name = "openai:a", {price} }}\nbudget.cost = 0.0201')
    cli.script("print(1)", "print(2)", "print(3)")
    assert "Limit: 2 steps, 200 tokens in, 40 out, $0.0200" in cli("run", "Go.").stderr


@pytest.mark.slow
def test_json_describes_the_turn_and_inputs_come_from_files(cli):
    cli.write("my rows.csv", "name;n\r\nZoë;1\r\n".encode("utf-8-sig"))
    cli.write("limits.json", '{"top": 3}')
    cli.script(
        "import datetime, decimal\nbank.balance()\nfinal_answer([my_rows, cap, "
        "datetime.date(2026, 1, 2), decimal.Decimal('1.10'), float('nan'), '\\x9b\\u202e'])"
    )
    inputs = ["-i", "my rows.csv", "-i", "cap=limits.json"]
    ran = cli("run", "-", "-t", "bank", "--json", "-q", *inputs, stdin="From a pipe")
    result = json.loads(ran.stdout)
    rows, cap = [{"name": "Zoë", "n": "1"}], {"top": 3}
    assert result["output"] == [rows, cap, "2026-01-02", "1.10", None, "\x9b\u202e"]
    assert (result["status"], result["usage"]["total_tokens"]) == ("done", 120)
    assert result["steps"][0]["tool_calls"][0]["name"] == "bank.balance"
    assert not OBEYED.search(ran.stdout)
    assert "From a pipe" in cli.provider.requests[0].text
    assert "Step" not in ran.stderr


@pytest.mark.slow
def test_what_a_model_or_tool_wrote_stays_text_live_and_from_the_store(cli):
    snippet = f"s = {HOSTILE!r}\nprint(s)\nbank.balance(s)\nraise ValueError(s)  # \x1b[2J"
    cli.provider.replies += [f"{HOSTILE}\n```python\n{snippet}\n```"] * 1
    cli.script("final_answer(s)")
    cli.provider.replies *= 2
    ran = cli("run", HOSTILE, "-t", "bank.py", "--store", "runs.db", "--id", "a")
    assert ran.stdout.startswith("\\x1b]0;title\\x07")
    assert ran.stdout.endswith("[bold red]x[/nope] :smile:\n")
    commands = [["list"], ["show", "a"], ["export", "a"]]
    for each in [ran, *(cli("runs", *words, "--store", "runs.db") for words in commands)]:
        assert "[bold red]" in each.stdout
        assert not OBEYED.search(each.stdout + each.stderr)

    terminal = cli.terminal("run", "Again.", "-t", "bank.py")
    assert terminal.finish() == 0
    assert b"[bold red]x[/nope] :smile:" in terminal.screen
    assert not re.search("\x1b]0|\x07|\x1b\\[2J|\x9b|\u202e", terminal.screen.decode())


@pytest.mark.slow
def test_a_limit_and_a_providers_refusal_have_their_own_exit_codes(cli):
    cli.script("1", "final_answer('perhaps 7')")
    ran = cli("run", "Count.", "--max-steps", "1")
    assert (ran.returncode, ran.stdout) == (3, "")
    assert "last guess: perhaps 7" in ran.stderr

    cli.provider.replies.append(Fail(401, "Bad key"))
    ran = cli("run", "Count.")
    assert (ran.returncode, ran.stdout) == (5, "")
    assert "OPENAI_API_KEY" in ran.stderr.partition("Error:")[2]


@pytest.mark.slow
def test_ctrl_c_ends_a_waiting_request_and_the_turn_is_stored_as_cancelled(cli):
    cli.provider.replies.append(HANG)
    terminal = cli.terminal("run", "Wait.", "--store", "runs.db")
    assert cli.provider.hanging.wait(60)
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert b"Traceback" not in terminal.screen
    assert terminal.screen.count(b"\x1b[?25l") == terminal.screen.count(b"\x1b[?25h")  # the cursor
    (stored,) = json.loads(cli("runs", "list", "--store", "runs.db", "--json").stdout)
    assert stored["status"] == "cancelled"


@pytest.mark.slow
def test_ctrl_c_lets_a_running_tool_finish_and_starts_no_other(cli):
    cli.script("bank.audit()\nbank.pay(1, 'me')")
    terminal = cli.terminal("run", "Audit.", "-t", "bank.py", "--store", "runs.db", "--id", "a")
    terminal.expect("auditing")
    terminal.type("\x03")
    terminal.expect("^C")
    cli.write("release", "")
    assert terminal.finish() == 130
    assert "← 'audited'" in cli("runs", "show", "a", "--store", "runs.db").stdout
    assert cli.paid == []


@pytest.mark.slow
def test_figures_are_saved_beside_those_that_exist(cli):
    (cli.folder / "out").mkdir()
    cli.write("out/figure-1.png", "mine")
    cli.script("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nfinal_answer('drawn')")
    ran = cli("run", "Draw.", "--allow", "matplotlib", "--figures", "out", "--json")
    assert json.loads(ran.stdout)["figures"] == ["out/figure-2.png"]
    assert (cli.folder / "out/figure-2.png").read_bytes().startswith(b"\x89PNG")
    assert (cli.folder / "out/figure-1.png").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rn"], "Did you mean 'run'"),
        (["run", " "], "task is empty"),
        (["run", "x", "-m", "opnai:any"], 'Did you mean "openai"'),
        (["run", "x", "-t", "bnk.py"], "Did you mean 'bank.py'"),
        (["run", "x", "-t", "broken.py"], "broken.py, line 1"),
        (["run", "x", "-i", "none.csv"], "Can't read none.csv"),
        (["run", "x", "-c", "none.toml"], "none.toml"),
        (["run", "x", "--id", "a"], "No store is named"),
        (["runs", "list"], "No store is named"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_calls_no_model(cli, words, message):
    cli.write("broken.py", "def (")
    ran = cli(*words)
    assert (ran.returncode, ran.stdout, ran.stderr.count("Error: ") > 0) == (2, "", True)
    assert message in ran.stderr
    assert cli.provider.requests == []


@pytest.mark.slow
def test_files_go_in_and_come_out_without_replacing_any_of_the_users(cli):
    cli.write("in.txt", "one")
    cli.script("open('bank.py', 'w').write(open('in.txt').read())\nfinal_answer(1)")
    ran = cli("run", "Go.", "--file", "in.txt", "--out", ".", "--json", "--store", "s", "--id", "a")
    assert json.loads(ran.stdout)["files"] == [{"name": "bank.py", "size": 3, "path": "bank-2.py"}]
    assert (cli.folder / "bank-2.py").read_text() == "one"
    assert "small bank" in (cli.folder / "bank.py").read_text()

    assert "Not saved: bank.py. Give --out" in cli("runs", "show", "a", "--store", "s").stderr
    cli("runs", "show", "a", "--store", "s", "--out", "later")
    assert (cli.folder / "later/bank.py").read_text() == "one"

    script = "open('n', 'w').write('1')\nopen('n', 'w').write(open('in.txt').read())"
    assert cli("repl", "-f", "in.txt", "-o", "typed", stdin=script).returncode == 0
    assert [path.read_text() for path in (cli.folder / "typed").iterdir()] == ["one"]
    assert "missing.csv: No such file" in cli("chat", "-f", "missing.csv").stderr
