"""Popular packages, registered by name in a settings file, against plain Python."""

import contextlib
import io
from pathlib import Path

import pytest

from legionpy import Agent
from legionpy.testing import ScriptedModel
from support.services import keep_sdks_at_home, redis_port, serving

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
PROGRAMS = dict(
    block.split("\n", 1)
    for block in Path(__file__).with_name("first_uses.txt").read_text("utf-8").split("\n== ")[1:]
)


@pytest.fixture(scope="module")
def places():
    with serving() as server, redis_port() as port:
        yield {"URL": server.url, "PORT": port}


@pytest.mark.parametrize("module", PROGRAMS)
def test_a_first_use_prints_what_it_does_in_python(module, places, tmp_path, monkeypatch):
    keep_sdks_at_home(monkeypatch)
    with contextlib.redirect_stdout(io.StringIO()) as expected:
        exec(PROGRAMS[module], dict(places))
    assert expected.getvalue()

    settings = tmp_path / "legionpy.toml"
    settings.write_text(f"extra_source_modules = {[module]!r}")
    model = ScriptedModel([f"```python\n{PROGRAMS[module]}\n```", "Done."])
    with Agent.from_config(settings, model=model) as agent:
        step = agent.run("Try it.", inputs=places).steps[0]
    assert step.error is None, str(step.error)
    assert step.stdout == expected.getvalue()
