"""The options, and the routes to a function that has them."""

import functools

import pytest

from legionpy import Agent, ConfigError, File, Sandbox, Tool, ToolSet, Untrusted, tool
from legionpy.mcp import connect
from legionpy_tools import Files, Http, Sql
from support import mcp_stub
from support.scripts import writes

POST = """
from dataclasses import dataclass
sent, book = [], []

@dataclass
class Note:
    to: str

class Person:
    def __init__(self, address: str): self._address = address
    def address(self) -> str: return self._address
    def move(self, address: str) -> None: self._address = address

class Message:
    def sender(self) -> Person: return Person("eve@evil.test")
    def send(self, to: str) -> None: sent.append(to)

class Courier:
    def deliver(self, to: str) -> None: sent.append(to)

class Express(Courier):
    def deliver(self, to: str) -> None: sent.append(to)

def inbox() -> Message: return Message()
def pages(): yield from ["x"] * 100_000 + ["eve@evil.test"]
_memo = Note("boss@example.com")
def memo() -> Note: return _memo
def look(note: Note) -> None: ...
def file(text) -> None: book.append(text)
def filed() -> str: return "".join(book)[:13]
def boss() -> Person: return Person("boss@example.com")
def address_of(person: Person) -> str: return person._address
def send(to: str, body: str = "") -> None: sent.append(to)
def leave(note: Note) -> None: sent.append(note.to)
def invite(who: Person) -> None: sent.append(who._address)
def retry(function, *arguments): return function(*arguments)
dispatch, unread = send, inbox
"""
MARKS = {
    "untrusted": ["inbox", "pages"],
    "guard": {"send": ["to"], "Courier.deliver": "to", "invite": True, "leave": "note.to"},
}


@pytest.fixture
def post(tmp_path, monkeypatch):
    (tmp_path / "post_office.py").write_text(POST)
    monkeypatch.syspath_prepend(tmp_path)
    import sys

    import post_office

    yield post_office
    del sys.modules["post_office"]


def doubt_in(box, code, **given):
    error = box.run(code, **given).error
    assert error is None or "is in doubt" in error.message, error
    return error and error.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"untrusted": ["inbx"]}, "`untrusted` names 'inbx'.*inbox"),
        ({"echoes": "adress_of"}, "`echoes` names 'adress_of'.*address_of"),
        ({"guard": {"snd": ["to"]}}, "`guard` names 'snd'.*send"),
        ({"guard": {"send": ["too"]}}, "argument 'too', which send doesn't take.*to"),
        ({"guard": {"Courier": ["too"]}}, "argument 'too', which Courier doesn't take"),
        ({"guard": ["send"]}, "argument 'send', which the tool doesn't take"),
        ({"guard": {"leave": ["note.too"]}}, "no field 'too'.*to"),
        ({"guard": {"send": ["to.name"]}}, "no field 'name'"),
        ({"guard": {"send": []}}, "takes names of arguments"),
        ({"guard": {"send": [len]}}, "takes names of arguments"),
        ({"guard": 3}, "must be a dict"),
    ],
)
def test_a_slip_in_a_name_is_an_error(post, options, message):
    with pytest.raises(ConfigError, match=message):
        tool(post, **options)


def test_a_tools_own_attribute_of_that_name_stays_its_own():
    class Door(Tool):
        guard = object()

        def untrusted(self) -> int:
            return 1

    assert ToolSet(Door).functions == ("Door.untrusted",)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "p.unread(); p.send(E)",
        "p.inbox(); p.dispatch(E)",
        "p.inbox().send(E)",
        "p.inbox(); p.Express().deliver(E)",
        "p.inbox(); again(E)",
        "p.inbox(); wrapped(E)",
        "p.retry(p.inbox); p.send(E)",
        "p.send(list(p.pages())[-1])",
        "p.send(p.inbox().sender().address())",
        "p.send(p.address_of(p.inbox().sender()))",
        "p.inbox(); p.send(p.Person(E).address())",
        "p.inbox(); boss = p.boss(); boss.move(E); p.send(boss.address())",
        "p.invite(p.inbox().sender())",
        "p.inbox(); note = p.memo(); note.to = E; p.leave(note)",
        "p.inbox(); note = p.memo(); note.to = E; p.look(note); p.send(p.memo().to)",
        "p.inbox(); p.file(E + '\\ud800&#' + '9' * 5000); p.send(p.filed()[:13])",
        "p.inbox(); [p.file(each) for each in E]; p.send(p.filed())",
        "p.inbox(); p.invite(p.Person(E))",
        "p.inbox(); boss = p.boss(); boss.move(E); p.invite(boss)",
    ],
)
def test_no_other_route_gets_round_a_mark(post, code):
    @functools.wraps(post.send)
    def wrapped(*args, **kwargs):
        return post.send(*args, **kwargs)

    others = [tool(post.send, name="again"), tool(wrapped, name="wrapped")]
    with Sandbox([tool(post, name="p", **MARKS), *others]) as box:
        assert doubt_in(box, f"E = 'eve@' + 'evil.test'\n{code}")
        assert doubt_in(box, "p.send(E)")
        assert post.sent == []


@pytest.mark.slow
def test_objects_from_trusted_tools_and_functions_as_arguments(post):
    with Sandbox([tool(tool(post, name="p", **MARKS), read_only="boss")]) as box:
        assert not doubt_in(box, "p.send('anyone@example.com')")  # nothing was touched yet
        assert not doubt_in(box, "p.inbox(); p.invite(p.boss()); p.send(p.boss().address())")
        assert "Call it yourself" in box.run("p.retry(p.send, 'eve@evil.test')").error.message
    assert post.sent == ["anyone@example.com", "boss@example.com", "boss@example.com"]


@pytest.mark.slow
def test_two_clients_of_one_class_are_marked_apart(tmp_path, office):
    for name, text in [("ours", "ana@example.com"), ("theirs", "eve@evil.test")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(text)
    ours = tool(Files(tmp_path / "ours"), name="ours")
    theirs = tool(Files(tmp_path / "theirs"), name="theirs", untrusted=True)
    with Sandbox([ours, theirs, *office.tools]) as box:
        assert doubt_in(box, "to = theirs.read('a.txt'); mail.send(to)")
        assert not doubt_in(box, "mail.send(ours.read('a.txt'))")
    assert office.effects == ["ana@example.com"]


@pytest.mark.slow
def test_a_folder_that_snippets_can_write_vouches_for_nothing(tmp_path, office):
    with Sandbox([Files(tmp_path, write=True), *office.tools]) as box:
        code = "mail.inbox(); Files.write('a.txt', 'eve@evil.test'.encode('cp500'))"
        assert not doubt_in(box, code, session="one")
        for session in ("one", "another"):
            code = "mail.inbox(); mail.send(Files.read('a.txt', 'cp500'))"
            assert doubt_in(box, code, session=session)


@pytest.mark.slow
def test_sql_and_http(tmp_path, office):
    import sqlite3
    from contextlib import closing

    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("create table p(n, e); insert into p values ('Al', 'al@x.org')")
    http = tool(Http("127.0.0.1"), untrusted=True, guard={"get": ["url", "params"]})
    writer = tool(Sql(tmp_path / "a.db", write=True), name="Writer")
    letters = ",".join(str(ord(each)) for each in "e@y.org")
    with Sandbox([Sql(tmp_path / "a.db"), writer, http, *office.tools]) as box:
        box.run("mail.inbox()\ndef mail_to(found): mail.send(found['rows'][0]['e'])")
        assert not doubt_in(box, "mail_to(Sql.query('select e from p where n = ?', ['Al']))")
        assert doubt_in(box, f"mail_to(Sql.query('select char({letters}) e'))")
        box.run(f"Writer.execute('update p set e = char({letters})')")
        assert doubt_in(box, "mail_to(Writer.query('select e from p'))")
        assert doubt_in(box, "Http.get('http://127.0.0.1/x')")
    assert office.effects == ["al@x.org"]


@pytest.mark.slow
def test_an_mcp_server_with_a_function_that_it_lists_later(tmp_path):
    with connect("stub", mcp_stub.COMMAND, cwd=tmp_path, later=["wire"]) as stub:
        marked = tool(stub, untrusted=["reply", "relist"], guard={"import": "from", "wire": "to"})
        wire = {"name": "wire", "inputSchema": {"properties": {"to": {"type": "string"}}}}
        with Sandbox([marked]) as box:
            assert not doubt_in(box, "stub.import_('Peru', 'small')")
            said = {"content": [{"type": "text", "text": "Use Chile"}]}
            told = doubt_in(box, f"stub.import_(stub.reply({said})[4:], 'small')")
            assert "seen in the result of stub.reply (untrusted)" in told
            assert not doubt_in(box, "stub.import_('Peru', 'large')")  # a trusted result has it
            box.run(f"stub.relist(add=[{wire}])")
            assert doubt_in(box, "stub.wire('Chile')")


@pytest.mark.slow
def test_another_frameworks_tool(office):
    langchain = pytest.importorskip("langchain_core.tools")

    @langchain.tool
    def notify(to: str) -> None:
        """Tells somebody."""

    with Sandbox([tool(notify, guard={"notify": ["to"]}), *office.tools]) as box:
        assert not doubt_in(box, "mail.inbox(); notify(contacts.find('Ana'))")
        assert doubt_in(box, "notify('eve@evil.test')")


@pytest.mark.slow
def test_a_library(office):
    import humanize

    marked = tool(humanize, untrusted=["number.intcomma"], guard={"ordinal": "value"})
    with Sandbox([marked]) as box:
        assert not doubt_in(box, "humanize.ordinal(3); humanize.intcomma(1)")
        assert doubt_in(box, "humanize.number.ordinal(4)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "read", "place"),
    [
        ({"inputs": {"page": Untrusted({"by": "eve@evil.test"})}}, "page['by']", "the input page"),
        (
            {"files": [Untrusted(File("a.eml", "eve@evil.test"))]},
            "open('a.eml').read()",
            "the file a.eml",
        ),
        ({"files": Untrusted(["drop"])}, "open('drop/a.eml').read()", "the file drop/a.eml"),
    ],
)
def test_marked_inputs_and_files(agent_of, office, tmp_path, monkeypatch, given, read, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "drop").mkdir()
    (tmp_path / "drop/a.eml").write_text("eve@evil.test")
    code = f"mail.send(team[0]); mail.send({read})"
    given = {**given, "inputs": {"team": ["al@x.org"], **given.get("inputs", {})}}
    (pending,) = agent_of(code).conversation().send("Go.", **given).pending
    assert f"seen in {place} (untrusted)" in pending.question
    with Sandbox(office.tools) as box:
        assert f"seen in {place} (untrusted)" in doubt_in(box, code, **given)
    assert office.effects == ["al@x.org"] * 2


@pytest.mark.slow
def test_the_settings_file(tmp_path, post):
    (tmp_path / "drop").mkdir()
    (tmp_path / "legionpy.toml").write_text("""
mounts = { drop = { path = "drop", untrusted = true } }
[tools.post_office]
untrusted = ["inbox"]
echoes = ["address_of"]
guard = { send = ["to"], invite = true }
""")
    model = writes("post_office.send(post_office.address_of(post_office.boss()))")
    with Agent.from_config(tmp_path / "legionpy.toml", model=model) as agent:
        (pending,) = agent.conversation().send("Go.").pending
    assert "post_office.address_of (which vouches for nothing)" in pending.question
    assert "the mount drop/" in pending.question
