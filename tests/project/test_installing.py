"""Built and installed outside the checkout, as users get it."""

import ast
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PACKAGES = ("legionpy", "sandbox/legionpy_sandbox", "tools/legionpy_tools")
PROGRAM = """
import legionpy, legionpy_sandbox, legionpy_tools, sandbox, tools
from legionpy.testing import ScriptedModel
model = ScriptedModel(["```python\\nfinal_answer(tools.double(21) + 1 / 0)\\n```", "```python\\nfinal_answer(tools.double(21))\\n```"])
print(legionpy.Agent(model, tools=[tools]).run("Go.").output, sandbox.MINE)
print(legionpy.__file__, legionpy_sandbox.__file__, legionpy_tools.__file__, sep="\\n")
"""  # noqa: E501


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", "--quiet", *arguments)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each way to install, from one copy of the project."""
    folder = tmp_path_factory.mktemp("sources")
    project = folder / "project"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, project / package, ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", project)
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step)
    uv("build", "--python", sys.executable, "--out-dir", folder, project)
    return {
        "wheel": [next(folder.glob("*.whl"))],
        "sdist": [next(folder.glob("*.tar.gz"))],
        "git": [f"git+{project.as_uri()}"],
        "editable": ["-e", project],
    }


def declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = [Requirement(line) for group in groups for line in group]
    return [(canonicalize_name(each.name), each) for each in requirements]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.slow
def test_every_library_that_the_source_imports_is_declared():
    names, providers = dict(declared()), metadata.packages_distributions()
    ours = [Path(package).name for package in PACKAGES]
    given = {*ours, *sys.stdlib_module_names, "annotationlib"}  # which came with Python 3.14
    assert not {
        module: str(path.relative_to(ROOT))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for module in set(imported(path)) - given
        if not any(canonicalize_name(name) in names for name in providers.get(module, [module]))
    }


def test_windows_is_given_the_time_zones_that_it_lacks():
    marker = dict(declared())["tzdata"].marker
    assert marker.evaluate({"sys_platform": "win32"})


def test_every_requirement_is_pinned_to_a_version_that_it_allows():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for name, requirement in declared():
        assert pins[name] in requirement.specifier, name


@pytest.mark.slow
def test_each_way_to_install_runs_an_agent_beside_the_users_own_modules(sources, tmp_path):
    work, environment = tmp_path / "work", tmp_path / "venv"
    work.mkdir()
    (work / "tools.py").write_text("def double(n: int) -> int:\n    return 2 * n\n")
    (work / "sandbox.py").write_text("MINE = 'mine'\n")
    venv.create(environment, symlinks=True)
    scripts = Path(sysconfig.get_path("scripts", vars={"base": environment}))
    python = scripts / "python"
    for way, source in sources.items():
        pins = ("-c", ROOT / "constraints.txt")
        uv("pip", "install", "-p", python, *pins, "--reinstall-package", "legionpy", *source)
        answer, *paths = run(python, "-c", PROGRAM, cwd=work).splitlines()
        assert answer == "42 mine", way
        home = source[1] if way == "editable" else environment
        assert all(Path(path).is_relative_to(home) for path in paths), way
    assert "def double" in run(scripts / "legionpy", "tools", "-t", "tools.py", cwd=work)

    with zipfile.ZipFile(sources["wheel"][0]) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    project = sources["editable"][1]
    assert shipped == {
        path.relative_to((project / package).parent).as_posix()
        for package in PACKAGES
        for path in (project / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in shipped if name.endswith("py.typed")} == {
        f"{Path(package).name}/py.typed" for package in PACKAGES
    }
