"""Follows the tutorial: saves its files, types its commands, and compares what they print."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.provider import Provider

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
SNIPPETS = [
    """unpaid = [row for row in billing.invoices() if not row["paid"]]
final_answer(sum(row["amount"] for row in unpaid))""",
    """known = {str(row["id"]) for row in billing.invoices()}
header, *lines = open("bank.csv")
with open("unknown.csv", "w") as file:
    file.writelines([header, *(line for line in lines if line.split(",")[0] not in known)])
final_answer("Done.")""",
    """email = {row["id"]: row["email"] for row in billing.customers()}
sent = 0
for row in billing.invoices():
    if not row["paid"]:
        mail.send(email[row["customer_id"]], f"Please pay invoice {row['id']}.")
        sent += 1
final_answer(f"Sent {sent} reminders.")""",
]


@pytest.mark.slow
def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    text = TUTORIAL.read_text("utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with Provider([f"```python\n{code}\n```" for code in SNIPPETS]) as provider:
        # Loading the plugins that our other tests need would double the time of pytest's start.
        environment = (
            os.environ | provider.env | {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        )
        for block in re.finditer(r"^(`{3,})(\w+)\n(.*?)^\1$", text, re.M | re.S):
            language, body = block[2], block[3]
            if language == "python":
                (tmp_path / body.split()[1]).write_text(body, "utf-8")
            elif language == "csv":
                name = re.findall(r"`(\w+\.csv)`", text[: block.start()])[-1]
                (tmp_path / name).write_text(body, "utf-8")
            elif language == "console":
                for typed in re.split(r"^\$ ", body, flags=re.M)[1:]:
                    command, _, shown = typed.partition("\n")
                    check(command, shown, tmp_path, environment)
        assert len(provider.requests) == len(SNIPPETS)


def check(command, shown, folder, environment):
    run = subprocess.run(
        command.split(), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, ""), f"{command}\n{run.stdout}{run.stderr}"
    is_as_shown = doctest.OutputChecker().check_output(shown, run.stdout, doctest.ELLIPSIS)
    assert is_as_shown, f"{command}\n{run.stdout}"
