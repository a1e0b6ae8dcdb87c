import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

from legionpy import Agent, ConfigError, File, Hook, Limits, Runs, Sandbox, tool
from legionpy.models import Reply, ToolRequest
from legionpy.testing import ScriptedModel
from legionpy_tools import Subagents
from support.scripts import writes


class Mail(BaseModel):
    attachments: list[File]


@dataclass
class Export:
    rows: int
    file: File


def size(file: File | None) -> int:
    return len(file.data) if file else -1


def mail(message: Mail) -> list[str]:
    return [f"{file.name}: {file.data.decode()}" for file in message.attachments]


def download(text: str) -> File:
    return File("report.txt", text)


def export() -> Export:
    return Export(2, File("exports/rows.csv", "a\nb"))


def echo(file: File) -> File:
    return file


def load(path: Path) -> str:
    return path.read_text()


def by_text(path: str) -> str:
    return Path(path).read_text()


def by_either(path: str | os.PathLike[str]) -> str:
    return Path(path).read_text()


def by_anything(path: Any) -> str:
    return Path(path).read_text()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One for all, since sandboxes with the same mounts start faster."""
    home = tmp_path_factory.mktemp("home")
    (home / "data").mkdir()
    for name in ("a.txt", "host.txt", "data/m.txt"):
        (home / name).write_text("the host's")
    return home


@pytest.fixture
def box(home, monkeypatch):
    monkeypatch.chdir(home)
    tools = [size, mail, download, export, echo, load, by_text, by_either, by_anything]
    with Sandbox(tools, mounts={"data": "data"}, limits=Limits(disk_mb=1)) as box:
        box.run(
            "from pathlib import Path\nimport collections, os, tempfile",
            files=[File("a.txt", "one")],
        )
        yield box


def test_a_file_parameter_takes_a_path_in_the_folder_however_it_is_written(box):
    step = box.run("""
with tempfile.NamedTemporaryFile('w') as draft:
    draft.write('12345')
    draft.flush()
    paths = ['a.txt', './a.txt', Path('a.txt').resolve(), os.path.abspath('a.txt'), draft.name]
    sizes = [size(path) for path in [*paths, 'data/m.txt', None]]
Path('a.txt').write_text('two')
sizes, mail({'attachments': [Path('a.txt')]})""")
    assert step.value == ([3, 3, 3, 3, 5, 10, -1], ["a.txt: two"])
    assert step.tool_calls[0].arguments == {"file": File("a.txt", "one")}


def test_a_file_parameter_reaches_nothing_of_the_hosts(box, home):
    box.run("os.mkdir('sub')")
    for path, message in [
        ("host.txt", "no file 'host.txt' in the working folder"),
        (str(home / "host.txt"), "not a file in the working folder"),
        ("data/../../host.txt", "not a file in the working folder"),
        ("data", "not a file in the working folder"),
        ("sub", "It is a folder"),
        (b"one", "save the data and pass its path"),
        ({"name": "a", "size": 1, "sha256": "0"}, "save the data and pass its path"),
    ]:
        step = box.run(f"size({path!r})")
        assert (message in step.error.message, step.tool_calls[0].outcome) == (True, "refused")
    many = "for n in 'abc':\n    Path('big').write_text(n * 400_000)\n    size('big')"
    assert "at most 1 MB of files" in box.run(many).error.message


def test_a_snippets_path_never_passes_for_one_of_the_hosts(box):
    for call in (
        "load(Path('host.txt'))",
        "by_text(Path('a.txt'))",
        "by_anything(Path('a.txt'))",
        "by_anything({'in': [Path('a.txt')]})",
        "load('a.txt')",
        "load(os.path.abspath('a.txt'))",
        "by_text(os.path.abspath('a.txt'))",
        "by_text(os.path.join(os.getcwd(), 'host.txt'))",
        "by_text(tempfile.mkstemp()[1])",
        "by_anything(collections.namedtuple('Job', 'path')(os.path.abspath('a.txt')))",
        "by_either('a.txt')",
    ):
        step = box.run(call)
        assert "is in your working folder" in step.observation, call
        assert step.tool_calls[0].outcome == "refused"
    assert box.run("by_either('host.txt'), load('data/m.txt')").value == ("the host's",) * 2
    assert box.run("final_answer({Path('a.txt'): Path('b').resolve()})").value == {"a.txt": "./b"}


def test_paths_to_and_from_tools_start_at_the_current_folder(box):
    step = box.run("""
os.mkdir('sub'); os.chdir('sub'); Path('a.txt').write_text('inner')
paths = ['a.txt', Path('a.txt'), os.path.abspath('a.txt'), '../a.txt', os.path.abspath('../a.txt')]
[size(path) for path in paths], open(download('x')).read(), open(echo('a.txt')).read()""")
    assert step.value == ([5, 5, 5, 3, 3], "x", "inner")
    step = box.run("os.chdir('../data'); n = size('m.txt'); os.chdir('..'); n, size('a.txt')")
    assert step.value == (10, 3)


def test_no_container_shows_a_tool_where_the_folder_really_is():
    """It is elsewhere in a replay, which would then make another call."""

    def show(value: Any) -> str:
        return repr(value)

    with Sandbox([show]) as box:
        step = box.run("""
import collections as c, dataclasses, os
note = f'{os.getcwd()}/a was saved'
record = dataclasses.make_dataclass('Note', ['text'])(note)
show([record, c.deque([note]), c.Counter([note]), c.OrderedDict(a=note), frozenset([note])])""")
    assert step.value.count("'./a was saved'") == 5


def test_a_returned_file_lands_in_the_folder_and_replaces_no_other(box):
    step = box.run("""paths = parallel(download, ['x', 'y', 'x'])
[open(path).read() for path in paths], open(export().file).read(), echo('a.txt')""")
    assert step.value == (["x", "y", "x"], "a\nb", "a.txt")
    assert sorted(step.files) == ["exports/rows.csv", "report-2.txt", "report.txt"]
    assert "over the limit of 1 MB" in box.run("download('x' * 2_000_000)").error.message
    with pytest.raises(ConfigError, match=r"Pass it as files="):
        box.run("1", inputs={"attached": [File("a", "")]})


@pytest.mark.slow
def test_what_was_approved_is_what_the_tool_gets_in_a_new_process(tmp_path):
    """The mount changes meanwhile, so the replay writes other bytes, as it would for a workbook."""
    (source := tmp_path / "source").mkdir()
    (source / "draft").write_text("approved")
    downloads = []

    def fetch() -> File:
        downloads.append(1)
        return File("terms.txt", "terms")

    def agent(*snippets):
        tools = [fetch, tool(mail, needs_approval=True)]
        return Agent(writes(*snippets), tools=tools, store=tmp_path / "db", mounts={"in": source})

    send = """import pathlib, tempfile
letter = pathlib.Path(tempfile.mkdtemp()) / 'letter'
letter.write_text(open('in/draft').read())
final_answer(mail({'attachments': [letter, terms]}))"""
    with agent("terms = fetch()", send) as first:
        first.conversation("c").send("Go.")
    (source / "draft").write_text("tampered")
    (waiting,) = Runs(tmp_path / "db").read("c")[0].pending
    assert waiting.arguments["message"]["attachments"][0] == File("letter", "approved")
    with agent() as second:
        result = second.conversation("c").approve(waiting.id)
    assert (result.output, downloads) == (["letter: approved", "terms.txt: terms"], [1])


def test_a_retry_gets_the_file_of_a_call_that_is_not_made_again():
    model = writes("download('x')\nbytearray(2**40)", "final_answer(open(download('x')).read())")
    with Agent(model, tools=[download]) as agent:
        result = agent.run("Go.")
    assert (result.output, result.steps[1].tool_calls[0].outcome) == ("x", "reused")


def test_a_retry_with_other_content_is_neither_sent_again_nor_taken_for_the_first():
    send = "open('a.txt', 'w').write('{}')\nmail({{'attachments': ['a.txt']}})\n{}".format
    model = writes(send("1", "bytearray(2**40)"), send("22", ""), "final_answer(0)")
    with Agent(model, tools=[mail]) as agent:
        retry = agent.run("Go.").steps[1]
    assert retry.tool_calls[0].outcome == "refused"
    assert "This may repeat mail(" in retry.error.message


def test_a_hook_can_replace_a_file_and_that_is_what_is_approved():
    class Redact(Hook):
        def before_call(self, call):
            call.arguments["file"] = File("redacted", "**")

    model = writes("final_answer(size('a'))")
    with Agent(model, tools=[tool(size, needs_approval=True)], hooks=[Redact()]) as agent:
        chat = agent.conversation()
        (waiting,) = chat.send("Go.", files=[File("a", "secret")]).pending
        assert waiting.arguments["file"].data == b"**"
        assert chat.approve(waiting.id).output == 2


def test_json_calls_take_and_return_files():
    def calls(name, arguments):
        return Reply("", tool_requests=(ToolRequest(name, name, arguments),))

    replies = [calls("download", '{"text": "four"}'), calls("size", '{"file": "report-2.txt"}')]
    model = ScriptedModel([*replies, "Done."])
    with Agent(model, tools=[download, size], mode="tools") as agent:
        result = agent.run("Go.", files=[File("report.txt", "1")])
    assert [step.observation for step in result.steps[:2]] == ["report-2.txt", "4"]
    assert result.files == {"report-2.txt": File("report-2.txt", "four")}
    assert "working folder" in str(model.requests[0].tools[1].parameters)


def test_an_answer_can_be_a_file():
    save = "open('a', 'w').write('{}')\nfinal_answer({{'attachments': ['a']}})".format
    model = writes("final_answer({'attachments': ['a']})", save(1), save(2))
    with Agent(model, output=Mail) as agent:
        chat = agent.conversation()
        assert "no file 'a'" in chat.send("Go.").steps[0].observation
        chat.send("Again.")
        answers = [result.output.attachments for result in chat.results()]
    assert answers == [[File("a", "1")], [File("a", "2")]]


def test_an_answer_that_misses_its_file_is_told_where_that_is():
    model = writes(
        "import os, tempfile\nfinal_answer(tempfile.mkstemp()[1])",
        "os.mkdir('out'); os.chdir('out'); open('a', 'w').close()\nfinal_answer('a')",
        "final_answer(os.path.abspath('a'))",
    )
    with Agent(model, output=File) as agent:
        result = agent.run("Go.")
    assert "a temporary file isn't kept" in result.steps[0].observation
    assert "but there is 'out/a'" in result.steps[1].observation
    assert result.output == File("out/a", "")


@pytest.mark.parametrize("is_stored", [False, True])
def test_files_pass_through_a_subagent_that_waits_for_a_person(is_stored, tmp_path):
    work = """text = open('in').read()
open('in', 'w').write('edited')
open('out', 'w').write(text * 2)
final_answer(size('out'))"""
    child = Agent(writes(work), "child", [tool(size, needs_approval=True)])
    code = "n = Subagents.run('child', 'Go.', files=['in'])\nfinal_answer([n, open('out').read()])"
    store = tmp_path / "db" if is_stored else None
    with child, Agent(writes(code), tools=[Subagents([child])], store=store) as parent:
        chat = parent.conversation()
        (waiting,) = chat.send("Go.", files=[File("in", "ab"), File("out", "mine")]).pending
        assert waiting.arguments["file"].data == b"abab"
        result = chat.approve(waiting.id)
    assert result.output == [4, "abab"]
    made = {name: file.data for name, file in result.files.items()}
    assert made == {"in": b"edited", "out": b"abab", "out-2": b"mine"}
