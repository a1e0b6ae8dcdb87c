"""Runs the Python blocks of each page, in order, in an empty folder."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.provider import KEY, Provider

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FILE = re.compile(r"# ([\w/]+\.(?:py|toml))\b")


def blocks(page):
    text = page.read_text("utf-8")
    for match in re.finditer(r"^(`{3,})(python|toml)\n(.*?)^\1$", text, re.M | re.S):
        before = text[: match.start()].rstrip().rpartition("\n")[2]
        line = text.count("\n", 0, match.start()) + 1
        yield match[2], match[3], line, before.startswith("<!-- not run: ")


@pytest.fixture
def loopback_model():
    with Provider(lambda request: "```python\nfinal_answer('ok')\n```") as provider:
        yield provider.env | {
            f"{name}_API_KEY": KEY for name in ("DEEPSEEK", "GEMINI", "OPENROUTER")
        }


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path, loopback_model):
    program = []
    for language, source, line, is_skipped in blocks(page):
        padded = "\n" * line + source  # so that a traceback gives the page's line numbers
        tomllib.loads(source) if language == "toml" else compile(padded, page.name, "exec")
        if is_skipped:
            continue
        if name := FILE.match(source):
            program.append(f"__import__('pathlib').Path({name[1]!r}).write_text({source!r})")
            program.append("__import__('importlib').invalidate_caches()")
        elif language == "python":
            # As a file, because a tool's description is its source.
            (block := tmp_path / f"_line_{line}.py").write_text(padded, "utf-8")
            program.append(f"exec(compile({padded!r}, {str(block)!r}, 'exec'))")
    (tmp_path / "_page.py").write_text("\n".join(program), "utf-8")
    environment = {**os.environ, **loopback_model, "PYTHONPATH": str(ROOT / "examples")}
    run = subprocess.run(
        [sys.executable, "_page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"^(`{3,}).*?^\1$|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, target


@pytest.mark.parametrize("name", ["architecture.md", "security.md"])
def test_source_paths_exist(name):
    homes = [ROOT, ROOT / "legionpy", ROOT / "sandbox/legionpy_sandbox"]
    text = (ROOT / "docs" / name).read_text("utf-8")
    paths = re.findall(r"`(\w+\.py|\w+/[\w./]*)`", text)
    assert paths
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []
