import asyncio
import os
import pickle
import random

import pytest

from legionpy import Agent, ConfigError, File, Limits, Sandbox, StoreError
from legionpy_tools import Files
from support.processes import as_ordinary_user, linux_only, run_host
from support.scripts import writes


@pytest.fixture
def box():
    with Sandbox(limits=Limits(disk_mb=4)) as box:
        yield box


def contents(files):
    return {name: file.data for name, file in files.items()}


def test_paths_folders_and_files_go_in_and_what_changed_comes_out(tmp_path):
    (tmp_path / "data/2025").mkdir(parents=True)
    (tmp_path / "data/2025/q 1.csv").write_bytes(b"1,2")
    (tmp_path / "big.bin").write_bytes(big := os.urandom(600_000))
    model = writes(
        "import os, tempfile\nos.mkdir('out')\ntempfile.mkstemp()\n"
        "open('out/copy.bin', 'wb').write(open('big.bin', 'rb').read())\n"
        "open('draft', 'w').write(open('data/2025/q 1.csv').read())",
        "os.remove('draft')\nopen('Zoë.txt', 'a').write('!')\nfinal_answer(1)",
    )
    with Agent(model) as agent:
        given = [tmp_path / "data", str(tmp_path / "big.bin"), File("Zoë.txt", "é")]
        result = asyncio.run(agent.arun("Go.", files=given))

    assert contents(result.files) == {"Zoë.txt": "é!".encode(), "out/copy.bin": big}
    assert contents(result.steps[0].files) == {"draft": b"1,2", "out/copy.bin": big}
    task, _, observed = (message.text for message in model.requests[1].messages)
    assert "- 'data/2025/q 1.csv' (3 bytes)\n- 'big.bin' (585.9 KB)" in task
    assert "Files saved: 'draft' (3 bytes), 'out/copy.bin' (585.9 KB)" in observed
    assert "go to the user" in model.requests[0].system
    assert (tmp_path / "big.bin").read_bytes() == big


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_rewrite_of_the_same_size_and_time_is_never_missed(box, is_watched, monkeypatch):
    if not is_watched:  # as on other systems
        monkeypatch.setattr("legionpy._engine.watch._MOST_FOLDERS", 0)
    box.run("import os", files=[File("n", "000")])
    for number in range(1, 50):  # many of these fall within one tick of the disk's clock
        step = box.run(f"with open('n', 'r+') as f: f.write('{number:03}')")
        assert contents(step.files) == {"n": b"%03d" % number}
    assert box.run("with open('n', 'w') as f: f.write('049')").files == {}


def test_a_rolled_back_step_leaves_the_files_as_they_were():
    with Sandbox(limits=Limits(seconds=0.2)) as box:
        box.run("import os\nopen('made', 'w').write('1')", files=[File("given", "2")])
        step = box.run(
            "os.remove('given')\nopen('made', 'w').write('3')\nopen('new', 'w')\nwhile True: pass"
        )
        assert (step.rolled_back, step.files) == (True, {})
        after = box.run("[os.path.exists('new'), open('made').read(), open('given').read()]")
        assert (after.value, after.files) == ([False, "1", "2"], {})


@pytest.mark.slow
def test_any_series_of_steps_and_rollbacks_leaves_the_files_of_those_that_held(box):
    draw, names = random.Random(16), ["a", "b", "d/a", "d/e/a"]
    expected = dict.fromkeys(names[:2], b"given")
    box.run("import os, pathlib", files=[File(*each) for each in expected.items()])
    for _ in range(60):
        files, lines = dict(expected), []
        for _ in range(draw.randrange(3)):
            name, other, data = draw.choice(names), draw.choice(names), draw.randbytes(1)
            lines.append("os.makedirs('d/e', exist_ok=True)")
            if name not in files or (choice := draw.randrange(4)) == 0:
                lines.append(f"pathlib.Path({name!r}).write_bytes({data})")
                files[name] = data
            elif choice == 1:
                lines.append(f"with open({name!r}, 'ab') as f: f.write({data})")
                files[name] += data
            elif choice == 2:
                lines.append(f"os.replace({name!r}, {other!r})")
                files[other] = files.pop(name)
            else:
                lines.append(f"os.remove({name!r})")
                del files[name]
        is_undone = draw.random() < 0.1
        step = box.run("\n".join([*lines, "bytearray(2**40)" if is_undone else "pass"]))
        files = expected if is_undone else files
        assert step.rolled_back == is_undone
        assert contents(step.files) == dict(files.items() - expected.items())
        expected = files
    read = f"{{n: open(n, 'rb').read() for n in {names} if os.path.exists(n)}}"
    assert box.run(read).value == expected


@pytest.mark.slow
@linux_only
def test_writes_through_memory_are_seen_by_an_ordinary_user_too():
    program = """
        from legionpy import Sandbox
        with Sandbox(allow=["numpy"]) as box:
            box.run("import numpy\\nm = numpy.memmap('m', 'u1', 'w+', shape=1)")
            for code in ("m[0] = 1", "m[0] = 2", "0", "m[0] = 3\\ndel m"):
                print([file.data[0] for file in box.run(code).files.values()], end="")
    """
    python, options = as_ordinary_user()
    assert run_host(program, python=[python], cwd="/", **options) == "[1][2][][3]"


def test_a_step_that_fails_keeps_its_files_as_it_keeps_its_variables(box):
    assert contents(box.run("open('a', 'w').write('1')\n1 / 0").files) == {"a": b"1"}


def test_a_file_whose_name_is_unsafe_is_left_out_and_the_model_is_told_once(box):
    step = box.run(r"for n in ('..\\up', 'C:x', 'a\nb', 'fine'): open(n, 'w').close()")
    assert list(step.files) == ["fine"]
    assert r"'..\\up' (it has a backslash)" in step.observation
    assert "not kept" not in box.run("1").observation


def test_old_versions_are_kept_only_up_to_the_limit_without_a_store():
    steps = [f"open('a', 'w').write('{n}' * 700_000)\nfinal_answer({n})" for n in range(4)]
    with Agent(writes(*steps), limits=Limits(disk_mb=1)) as agent:
        chat = agent.conversation()
        first, *_ = [chat.send("Go.") for _ in steps]
        assert first.files["a"].data == b"0" * 700_000  # a result keeps its own
        oldest, *_, newest = chat.results()
        assert newest.files["a"].data == b"3" * 700_000
        with pytest.raises(StoreError, match="no longer kept"):
            _ = oldest.files["a"].data


def test_a_rollback_needs_no_version_that_a_replay_can_write_again(box):
    box.run("first = open('a').read()", files=[File("a", "given")])
    for number in range(5):
        box.run(f"open('a', 'w').write('{number}' * 1_500_000)")
    assert box.run("bytearray(2**40)").rolled_back
    assert box.run("first, open('a').read(1)").value == ("given", "4")


@pytest.mark.slow
def test_a_mount_is_read_with_no_copy_and_never_reported(tmp_path):
    (tmp_path / "a.txt").write_text("one")
    with Sandbox(mounts={"data": tmp_path}) as box:
        (tmp_path / "a.txt").write_text("two")
        step = box.run("open('data/a.txt').read()")
        assert (step.value, step.files) == ("two", {})
        assert "data/" in box.as_tool().__doc__
        with pytest.raises(ConfigError, match="hidden by the mount"):
            box.run("1", files=[File("data/b.txt", "")])


@pytest.mark.slow
def test_a_settings_file_has_mounts_and_the_limit(tmp_path):
    (tmp_path / "warehouse").mkdir()
    (tmp_path / "warehouse/a.txt").write_text("one")
    (tmp_path / "legionpy.toml").write_text('mounts = {data = "warehouse"}\nlimits = {disk_mb = 1}')
    model = writes("final_answer(open('data/a.txt').read())")
    with Agent.from_config(tmp_path / "legionpy.toml", model=model) as agent:
        assert agent.run("Go.").output == "one"
        with pytest.raises(ConfigError, match="limit of 1 MB"):
            agent.run("Go.", files=[File("a", bytes(2**20 + 1))])


def test_bad_input_is_refused_before_any_of_it_is_read(box, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**40)  # reading it would take hours
    for folder in ("a", "b", "linked"):
        (tmp_path / folder).mkdir()
    for name in ("a/x", "b/x"):
        (tmp_path / name).touch()
    (tmp_path / "linked/out").symlink_to(tmp_path / "a/x")
    os.mkfifo(tmp_path / "pipe")
    for files, message in [
        ([tmp_path / "huge"], "1,024.0 GB, over its limit of 4 MB.*mounts="),
        ([File(str(n), "") for n in range(300)], "more than 256 files"),
        ([tmp_path / "missing"], "Can't read .*missing: No such file"),
        ([tmp_path / "a/x", tmp_path / "b/x"], "Two of the files are named 'x'"),
        ([File("x", ""), File("x/y", "")], "both a file and a folder"),
        ([tmp_path / "linked"], "is a link"),
        ([tmp_path / "pipe"], "not a regular file"),
        ([b"data"], "takes paths and legionpy.File, not a bytes"),
        ({"a.csv": b"data"}, "takes a list"),
        ([""], "is empty"),
        (["a\0b"], "not a path"),
    ]:
        with pytest.raises(ConfigError, match=message):
            box.run("1", files=files)
    for mounts in (["data"], {"a/b": tmp_path}, {"..": tmp_path}, {"data": tmp_path / "huge"}):
        with pytest.raises(ConfigError, match="mount"):
            Sandbox(mounts=mounts)
    with Agent(writes(), limits=Limits(disk_mb=0)) as agent:
        assert "There are no files" in agent.system_prompt()
        with pytest.raises(ConfigError, match="disk_mb=0"):
            agent.run("Go.", files=[File("a", "")])


@pytest.mark.parametrize(
    "name",
    ["", "/etc/x", "../x", "a/../../x", "..\\x", "C:x", "a/C:/x", ".. /x", "a//b", "\x1b[2J"],
)
def test_no_name_leads_out_of_a_folder_on_any_system(name):
    with pytest.raises(ConfigError, match="can't be named"):
        File(name, b"")


def test_saving_into_a_folder_follows_no_link_out_of_it(tmp_path):
    (out := tmp_path / "out").mkdir()
    (canary := tmp_path / "canary").write_text("mine")
    (out / "link").symlink_to(canary)
    (out / "up").symlink_to(tmp_path)
    assert File("link", "theirs").save(out).read_text() == "theirs"
    with pytest.raises(PermissionError, match="link"):
        File("up/canary", "theirs").save(out)
    assert canary.read_text() == "mine"
    assert File("a/b.txt", "1").save(f"{tmp_path}/new/") == tmp_path / "new/a/b.txt"
    assert File("a/b.txt", "1").save(tmp_path / "c.txt").read_text() == "1"


def test_a_file_is_a_value(box):
    file = box.run("open('r.XLSX', 'wb').write(bytes(300_000))").files["r.XLSX"]
    assert pickle.loads(pickle.dumps(file)) == file == File("r.XLSX", bytes(300_000))
    assert file != File("r.XLSX", b"1" * 300_000)
    assert (file.size, file.media_type.rpartition(".")[2]) == (300_000, "sheet")


def test_a_miss_points_to_the_files_tool(tmp_path):
    with Sandbox([Files(tmp_path)]) as box:
        assert "The tool Files has another folder" in box.as_tool().__doc__
        assert "Files.read(path)" in box.run("open('notes.txt')").error.hint
        assert "Files.read(path)" not in box.run("Files.read('notes.txt')").error.hint


def test_allow_takes_the_names_that_are_installed():
    prompt = Agent(writes(), allow=["pillow", "scikit-learn", "Python_Docx"]).system_prompt()
    assert "PIL, sklearn, docx." in prompt
    with pytest.raises(ConfigError, match="'scikit-lean', which is not installed"):
        Agent(writes(), allow=["scikit-lean"])
