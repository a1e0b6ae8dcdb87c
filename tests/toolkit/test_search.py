import ast
import re
import sys
import textwrap
from pathlib import Path

import pytest

from legionpy import Sandbox, ToolSet
from legionpy._tools.define import outline
from legionpy._tools.describe.search import Index, outlined_text

# Few have a docstring, so that only the rule under test can find them.
FUNCTIONS = {
    **dict.fromkeys(
        """
        list_orders cancel_order create_order copy_file fill_tank remove_label add_label pin_note
        unpin_note read_note enable_alarm disable_alarm filemode list_dirs login logout
        open_purchase_request close_purchase_request get_purchase_request parseHTTPHeader
        list_repositories count_orders
        """.split(),  # noqa: SIM905
        "",
    ),
    "zh": "查询天气预报",
    "fr": "Réserve une table au café.",
}


@pytest.fixture(scope="module")
def matches():
    tools = [{"name": name, "description": doc} for name, doc in FUNCTIONS.items()]
    with Sandbox(ToolSet.from_mcp(tools, "api", description="Things.")) as box:

        def matches(query):
            step = box.run(f"help({query!r})")
            assert step.error is None, str(step.error)
            return re.findall(r"(?m)^api\.(\w+)\(", step.stdout)

        yield matches


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("cancelled ordering", "cancel_order"),
        ("filling", "fill_tank"),
        ("copies", "copy_file"),
        ("erase a tag", "remove_label"),
        ("take the label off", "remove_label"),
        ("turn the alarm off", "disable_alarm"),
        ("turn the alarm on", "enable_alarm"),
        ("sign me out", "logout"),
        ("how many orders", "count_orders"),
        ("remove the pin from a note", "unpin_note"),
        ("unlabel", "remove_label"),
        ("mode", "filemode"),
        ("directory", "list_dirs"),
        ("repo", "list_repositories"),
        ("close a PR", "close_purchase_request"),
        ("http", "parseHTTPHeader"),
        ("alram enable", "enable_alarm"),
        ("add a label 'cancel order'", "add_label"),
        ("今天的天气怎么样", "zh"),
        ("cafe", "fr"),
    ],
)
def test_a_request_need_not_use_the_words_of_the_name(matches, query, first):
    assert matches(query)[0] == first


@pytest.mark.parametrize("query", ["zzz", "of the", "(*[\\", "'" * 999, "x" * 5000, "\0"])
def test_words_that_mean_nothing_match_nothing(matches, query):
    assert matches(query) == []


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes files that fail if they are ever imported."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            data = source if isinstance(source, bytes) else textwrap.dedent(source).encode()
            (tmp_path / name).write_bytes(data + b"\nraise SystemExit('imported')\n")

    return write


def outlined(package, word):
    return {each.qualname: each for each in outline.definitions(package, [word])}


def test_an_outline_has_what_is_public_and_nothing_that_only_looks_like_it(package):
    source = '''
        QUOTES = '"""'  # it's no docstring
        EXAMPLE = """
        def cat_in_a_string(): ...
        """
        class Cat(
            Base,  # why:
        ):
            r"""A cat.

            def cat_in_a_docstring(self): ...
            """
            class CatParams:
                def cat_in_an_inner_class(self): ...
            @overload
            def feed(self, food: str = "a:") -> None: ...
            async def feed(self, food={"a": 1},
                           more=lambda x: x):
                # a comment
                'Feeds it.'
                def cat_in_a_method(): ...
            def _cat_private(self): ...
        if WINDOWS:
            def cat_on_windows():
                class CatInAFunction: ...
        class _Cat:
            def cat_of_a_private_class(self): ...
        class CatOptions(TypedDict): ...
    '''
    package({"pets.py": source})
    assert {name: each[:4] for name, each in outlined("pets", "cat").items()} == {
        "Cat": ("pets", "Cat", "class", "A cat.\n\ndef cat_in_a_docstring(self): ..."),
        "Cat.feed": ("pets", "Cat.feed", "method", "Feeds it."),
        "cat_on_windows": ("pets", "cat_on_windows", "function", ""),
    }
    assert outline.modules_defining("pets", "CatOptions") == ["pets"]
    assert outline.modules_defining("pets", "CatInAFunction") == []


def test_modules_come_public_and_shallow_first_without_tests_or_vendored_code(package, tmp_path):
    names = "_impl a/b/deep z __init__ a/__init__ tests/x _vendor/x test_x __main__ my-script"
    package({f"zoo/{name}.py": "class Cat: ..." for name in names.split()})
    package({"zoo/compiled.pyi": "class Cat: ..."})
    (tmp_path / "zoo/loop").symlink_to(tmp_path / "zoo")
    found = ["zoo", "zoo.a", "zoo.compiled", "zoo.z", "zoo.a.b.deep", "zoo._impl"]
    assert outline.modules_defining("zoo", "Cat") == found
    assert outline.modules_defining("zoo.a", "Cat") == ["zoo.a", "zoo.a.b.deep"]
    assert outline.modules_defining("zoo.a.b.deep", "Cat") == ["zoo.a.b.deep"]
    assert "zoo" not in sys.modules


@pytest.mark.parametrize(
    "source",
    [
        b'\xef\xbb\xbfclass Cat:\n def feed(self):\n  """Feeds it."""',
        b'class Cat:\r\n\tdef feed(self):\r\n\t\t"""Feeds it."""\r\n',
        b'# coding: latin-1\n# \xe9\nclass Cat:\n def feed(self):\n  """Feeds it."""',
        b'def broken(:"\nclass Cat:\n def feed(self):\n  """Feeds it."""\n"""',
    ],
)
def test_an_oddly_saved_or_broken_file_is_outlined(package, source):
    package({"pets.py": source})
    assert outlined("pets", "feed")["Cat.feed"].doc == "Feeds it."


@pytest.mark.parametrize("name", ["no_such_package", "json.nothing", "sys", "math", ""])
def test_without_source_the_outline_is_empty(name):
    assert outline.definitions(name, ["get"]) == []
    assert outline.modules_defining(name, "Cat") == []


def test_a_package_past_the_limit_loses_its_private_and_deep_modules(package, monkeypatch):
    monkeypatch.setattr(outline, "_MOST_BYTES", 1500)
    source = f"class Cat: ...\n# {'x' * 1000}"
    package({f"zoo/{name}.py": source for name in ("_a", "b/deep", "c", "d")})
    assert outline.modules_defining("zoo", "Cat") == ["zoo.c", "zoo.d"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PIL", "babel", "email"])
def test_the_outline_finds_every_class_that_the_parser_does(name):
    folder = Path(__import__(name).__file__).parent
    classes = [
        (node.name, ".".join((name, *path.relative_to(folder).with_suffix("").parts)))
        for path in folder.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    ]
    assert len(classes) > 20
    for cls, module in classes:
        assert module.removesuffix(".__init__") in outline.modules_defining(name, cls)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "query", "right"),
    [
        ("sympy", "solve an equation", "solve"),
        ("PIL", "resize an image", "Image.resize"),
        ("stripe", "create a refund", "Refund.create"),
        ("sqlalchemy", "create an engine", "create_engine"),
        ("scipy", "fit a curve to data", "curve_fit"),
    ],
)
def test_a_request_finds_its_function_in_a_large_package(name, query, right):
    found = outline.definitions(name, query.split())
    assert len(found) <= 300
    index = Index({d: outlined_text(d) for d in found}, {d: d.standing for d in found})
    assert right in [each.qualname for each in index.search(query, 3)]
