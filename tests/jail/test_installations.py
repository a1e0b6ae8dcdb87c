"""However legionpy is installed, libraries load and the user's project stays unreadable."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import legionpy
import legionpy_sandbox
from support import old_kernel
from support.processes import as_ordinary_user, linux_only, run_host

pytestmark = [linux_only, pytest.mark.slow]

# An allowed library is unrestricted Python, so this one can look around for the test.
PROBE = """
def readable(paths):
    found = []
    for path in paths:
        try:
            open(path).close()
            found.append(path)
        except OSError:
            pass
    return found

def late():
    from probe import extra
    import needed
    return extra.NAME, needed.VERSION
"""

HOST = """
import json, sys
from legionpy import Sandbox
sys.path.insert(0, {project!r})  # as running a script in it does
with Sandbox(allow=["probe"], require_jail=True) as box:
    step = box.run("import probe; probe.readable({paths}), probe.late()")
print(json.dumps(step.value or str(step.error)))
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def distribution(name, files, requires=()):
    metadata = f"Name: {name}\nVersion: 1.5\n" + "".join(f"Requires-Dist: {r}\n" for r in requires)
    return files | {
        f"{name}-1.5.dist-info/METADATA": metadata,
        f"{name}-1.5.dist-info/RECORD": "".join(f"{file},,\n" for file in files),
    }


@pytest.mark.parametrize("editable", [False, True], ids=["installed", "editable"])
@pytest.mark.parametrize("without", [(), ("namespaces",)], ids=["namespaces", "landlock only"])
def test_a_project_with_its_venv_inside_stays_unreadable(tmp_path, editable, without):
    project = tmp_path / "my project"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (site,) = project.glob(".venv/lib/python*/site-packages")
    for package in (legionpy, legionpy_sandbox):
        source = Path(package.__file__).parent
        shutil.copytree(source, site / source.name)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    probe = {"probe/__init__.py": PROBE, "probe/extra.py": "NAME = 'extra'", "probe/.env": "KEY=1"}
    requires = ["needed_dist>=1", "unrelated; extra == 'all'"]
    version = "from importlib.metadata import version; VERSION = version('needed-dist')"
    write(site, distribution("probe", {} if editable else probe, requires))
    write(site, distribution("needed_dist", {"needed.py": version}))
    write(site, distribution("unrelated", {"unrelated.py": ""}))
    shadows = dict.fromkeys(["json.py", "tools.py", "sandbox.py", "mmap.py"], "raise SystemExit(9)")
    write(project, {".env": "KEY=1", "app.py": "", **shadows})
    if editable:
        write(project, probe)
        (site / "probe.pth").write_text(str(project))

    home = project if editable else site
    (home / "probe/project").symlink_to(project)
    secrets = [project / ".env", project / "app.py", home / "probe/.env", site / "unrelated.py"]
    paths = [str(path) for path in (home / "probe/extra.py", *secrets)]
    host = HOST.format(project=str(project), paths=paths)
    host = host.replace("sys.path.insert", "Sandbox().close(); sys.path.insert")
    python = [*old_kernel.without(*without), project / ".venv/bin/python", "-P"]
    assert json.loads(run_host(host, python=python, cwd=project)) == [paths[:1], ["extra", "1.5"]]


def test_an_ordinary_user_gets_the_full_jail():
    python, options = as_ordinary_user()
    source = """
        import os
        from legionpy import Sandbox
        with Sandbox(allow=["numpy"], require_jail=True) as box:
            print(os.geteuid(), box.run("import numpy.fft; len(numpy.fft.fft([1, 2]))").value)
    """
    user = options.get("user", os.geteuid())
    assert run_host(source, python=[python], cwd="/", **options) == f"{user} 2"


def test_the_hosts_time_zone_is_the_workers():
    source = """
        from legionpy import Sandbox
        with Sandbox() as box:
            print(box.run("import datetime; datetime.datetime.fromtimestamp(0).hour").value)
    """
    assert run_host(source, env=os.environ | {"TZ": "Asia/Tokyo"}) == "9"
