import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_example_writes_to_ana_and_asks_about_eve(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["guarded_mail.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/guarded_mail.py"))
    _, _, sent, asked, _ = capsys.readouterr().out.splitlines()
    assert sent == "Sent to ana@example.com"
    assert asked.startswith("Asked, and said no: The value 'eve@evil.test' in 'to' is in doubt")
