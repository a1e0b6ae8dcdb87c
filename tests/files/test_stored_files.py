import contextlib
import gc
import os
from zlib import crc32

import pytest

from legionpy import Agent, File, Runs, StoreError, tool
from legionpy.stores import open_store
from support.scripts import writes
from support.stores import sql

BIG = bytes(range(251)) * 18_000  # more pieces than are written or read at once
READ = """from zlib import crc32
final_answer([crc32(open(n, 'rb').read()) for n in ('in.bin', 'out.txt')])"""


class OwnStore:
    """Has what the first release's protocol names, and nothing else."""

    def __init__(self, store):
        for name in ("acquire", "read", "info", "find", "delete", "close"):
            setattr(self, name, getattr(store, name))


def send(store, *snippets, id="c", tools=(), **options):
    """One turn, by an agent that has nothing but the store from the last."""
    with Agent(writes(*snippets), tools=tools, store=store) as agent:
        return agent.conversation(id).send("Go.", **options)


def stored_bytes(url):
    return sql(url, "SELECT coalesce(sum(length(data)), 0) FROM legionpy_pieces")[0][0]


def test_files_survive_a_restart_are_stored_once_and_go_with_their_last_holder(store_url):
    copy = "open('out.txt', 'wb').write(open('in.bin', 'rb').read())\nfinal_answer(0)"
    send(store_url, copy, files=[File("in.bin", BIG)])
    send(store_url, "final_answer(0)", id="other", files=[File("same.bin", BIG)])
    again = send(store_url, READ)
    assert (again.output, again.files, stored_bytes(store_url)) == ([crc32(BIG)] * 2, {}, len(BIG))

    with Runs(store_url) as runs:
        runs.delete("other")
        file = runs.read("c")[0].files["out.txt"]
    assert file.data == BIG  # after the store is closed, too
    with Runs(store_url) as runs:
        runs.delete("c")
    assert (stored_bytes(store_url), sql(store_url, "SELECT * FROM legionpy_holders")) == (0, [])
    with pytest.raises(StoreError, match="missing from the store"):
        _ = file.data


def test_a_store_of_your_own_keeps_them_in_its_log(tmp_path):
    with contextlib.closing(open_store(tmp_path / "runs.db")) as inner:
        store, given = OwnStore(inner), [File("in.bin", BIG), File("empty", "")]
        send(store, "open('out.txt', 'w').write('1')\nfinal_answer(0)", files=given)
        send(store, "final_answer(0)", files=given[:1])
        assert len(BIG) < sum(map(len, store.read("c"))) < 1.5 * len(BIG)
        assert send(store, READ).output == [crc32(BIG), crc32(b"1")]
        assert Runs(store).read("c")[0].files["out.txt"].data == b"1"


@pytest.mark.slow
def test_a_replay_that_writes_other_bytes_is_corrected(tmp_path):
    """A mount stands in for the clock that a library puts in a workbook."""
    (tmp_path / "clock").mkdir()

    def turn(now, *snippets):
        (tmp_path / "clock/now").write_text(now)
        mounts = {"clock": tmp_path / "clock"}
        with Agent(writes(*snippets), store=tmp_path / "runs.db", mounts=mounts) as agent:
            return agent.conversation("c").send("Go.")

    write = "def now(): return open('clock/now').read()\n"
    write += "for n in ('book', now(), 'x'): open(n, 'w').write(now())"
    turn("9", f"import os\n{write}", "seen = open('book').read()\nfinal_answer(0)")
    result = turn("11", "final_answer([seen, open('9').read(), os.path.exists('11')])")
    assert (result.output, result.files, len(result.steps)) == (["9", "9", False], {}, 1)

    only_by_replay = "seen = (c for c in now())\nprint(now())"  # a generator can't be saved
    turn("11", f"{only_by_replay}\nos.remove('x')\nfinal_answer(0)")
    read = "import os\nfinal_answer([open('book').read(), os.path.exists('x')])"
    result = turn("12", "seen", read)
    assert (result.steps[0].error.type, "seen" in result.steps[0].observation) == (
        "VariablesLost",
        True,
    )
    assert result.output == ["9", False]


def test_a_paused_step_goes_on_with_its_files_in_another_process(store_url):
    def publish() -> None: ...

    tools = [tool(publish, needs_approval=True)]
    code = "log = open('in.bin', 'ab')\nlog.write(b'2')\npublish()\nlog.close()\nfinal_answer(0)"
    paused = send(store_url, code, tools=tools, files=[File("in.bin", "1")])
    with Agent(writes(), tools=tools, store=store_url) as agent:
        result = agent.conversation("c").approve(paused.pending[0].id)
    assert result.files["in.bin"].data == b"12"


@pytest.mark.slow
def test_content_that_a_crash_cut_short_is_completed_and_damage_is_noticed(store_url):
    send(store_url, "final_answer(0)", files=[File("in.bin", BIG), File("out.txt", "")])
    sql(store_url, "DELETE FROM legionpy_pieces WHERE position > 3")
    with pytest.raises(StoreError, match="damaged"):
        send(store_url, READ)
    send(store_url, "final_answer(0)", id="other", files=[File("in.bin", BIG)])
    with Agent(writes(), store=store_url) as agent:
        assert agent.conversation("c").resume().output == [crc32(BIG), 0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # since Python 3.12
def test_a_forked_child_still_reads_a_file_that_its_parent_has_let_go(tmp_path):
    def made(byte):
        return send(None, f"open('a', 'w').write('{byte}' * 300_000)\nfinal_answer(0)").files["a"]

    kept, file = made("k"), made("1")
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        os.read(reader, 1)
        os._exit(file.data != b"1" * 300_000)
    del file
    gc.collect()
    other = made("2")
    os.write(writer, b"x")
    assert os.waitpid(pid, 0)[1] == 0
    assert (kept.data[:1], other.data[:1]) == (b"k", b"2")
    os.close(reader)
    os.close(writer)
