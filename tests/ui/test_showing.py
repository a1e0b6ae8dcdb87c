"""Markdown, tables and the boxes of an edit, which need no server."""

import csv
import datetime
import io
import re
from decimal import Decimal

import pytest

from legionpy import ConfigError
from legionpy._ui import editing, tables
from legionpy._ui.answers import Answer, table_at
from legionpy._ui.markdown import LocalFile, markdown
from support.ui import HOSTILE, addresses, words


@pytest.mark.parametrize(
    "text",
    [
        HOSTILE,
        "[a](javascript:alert(1)) [b](JaVa&#x53;cript:x) [c](data:text/html,x) <javascript:x>",
        "[a](//example.com) [b](/act?verb=cancel) [c](file:///etc/passwd) [d](http:act)",
        "![a](https://example.com/a.png) ![b](data:image/png;base64,AAAA) ![c][d]\n\n[d]: http://x",
        '```"><b onclick=x>\n&#x202e;\n```\n&#x202e; <iframe src=x> <!-- hidden -->',
    ],
)
def test_markdown_runs_and_fetches_nothing(text):
    html = markdown(text)
    assert set(re.findall(r"<(\w+)", html)) <= {"p", "span", "pre", "code"}
    assert "\u202e" not in html


def test_a_link_says_where_it_leads_and_may_name_a_file():
    files = {"a b.png": LocalFile("file?1", "picture?1"), "c.svg": LocalFile("file?2", "")}
    html = markdown(
        "[bank.com](https://bank.com@other.org/) [it](sandbox:/a%20b.png) ![](<./a b.png>)",
        files.get,
    )
    assert addresses(html) == ["https://bank.com@other.org/", "file?1"]
    assert addresses(html, "src") == ["picture?1"]
    assert words(html) == "bank.com (other.org) it"
    assert '<a href="file?2" download>Sales</a>' in markdown("![Sales](c.svg)", files.get)


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and 2**3**2",
        "(a+b)*(c+d)*(e+f)",
        "- " * 30 + "deep",
        "> 100 days",
        "- $5",
        "src/*/tests/*/__init__.py",
        "| tool | use |\n|-|-|\n| grep | a|b, or c |",
    ],
)
def test_markdown_drops_nothing_that_only_looks_like_it(text):
    assert words(markdown(text)) == " ".join(text.split())


def test_markdown_keeps_emphasis_numbers_and_columns():
    assert words(markdown("**a**/**b** (*c*) __d e__ 是**重**要")) == "a/b (c) d e 是重要"
    assert words(markdown("```Total is 5\nx\n```\n```python\ny\n```")) == "Total is 5 x y"
    assert addresses(markdown("1. Ann\n1. Bo\n3. Cy"), "value") == ["1", "1", "3"]
    assert "<td>a|b</td>" in markdown("> x | y\n> -|-\n> | a\\|b | c |")
    assert "<pre><code>   a   b\n0  1  22" in markdown("   a   b\n0  1  22")
    assert '<td class="right">1</td>' in markdown("|a|\n|-:|\n|1|")
    swollen = "|a" * 500 + "\n" + "|-" * 500 + "\nx" * 500
    assert len(markdown(swollen)) < 2 * len(swollen)


def shown(value):
    html = Answer(value, lambda _: None, lambda path: f"table?{path}").html
    rows = re.findall("<tr>(.*?)</tr>", html, re.DOTALL)
    return [[words(cell) for cell in re.findall("<t[hd][^>]*>(.*?)</t", row)] for row in rows], html


def saved(value, path=""):
    data = b"".join(tables.as_csv(table_at(value, path))).decode("utf-8-sig")
    return list(csv.reader(io.StringIO(data, newline="")))


def test_records_are_a_bounded_table_and_a_whole_file():
    rows = [{"n": n, "note": "<b>" + "x" * 300} for n in range(1500)] + [{"sum": 0.1 + 0.2}]
    cells, html = shown({"title": "Rows", "rows": rows})
    assert (len(cells), cells[0], cells[1][0]) == (101, ["n", "note", "sum"], "0")
    assert "The first 100 of 1,501 rows" in html and "<b>" not in html and len(html) < 40_000
    assert addresses(html) == ["table?1"]
    whole = saved({"title": "Rows", "rows": rows}, "1")
    assert (len(whole), whole[1][1], whole[-1][2]) == (1502, rows[0]["note"], repr(0.1 + 0.2))
    assert saved([{"=a": "-5", "b": "-5+x", "c": None}]) == [["'=a", "b", "c"], ["-5", "'-5+x", ""]]
    assert "40 of 99 columns" in shown([dict.fromkeys(range(99))])[1]


def test_a_value_is_shown_as_it_is():
    numbers = [0.1 + 0.2, 1234.5600000000002, 4000123412341234.0, 1700000000.000001, 1 / 3]
    cells = shown([{"x": number} for number in numbers])[0][1:]
    assert [cell for (cell,) in cells] == ["0.3", "1234.56", *map(repr, numbers[2:])]
    record = {"age": "> 30 days", "share": r"\\files\_old", "change": "- 5", "note": "**Up**"}
    assert words(shown(record)[1]) == r"age > 30 days share \\files\_old change - 5 note Up"


@pytest.mark.slow
def test_the_tables_of_libraries():
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    data = {"k": ["a", "b"], "id": [2**60 + 1, 7], "x": [1.5, 0.25]}
    expected = [["k", "id", "x"], ["a", str(2**60 + 1), "1.50"], ["b", "7", "0.25"]]
    frame = pd.DataFrame(data)
    for value in (frame, frame.set_index("k"), pl.DataFrame(data), pa.table(data)):
        assert shown(value)[0] == expected
        assert saved(value)[2] == expected[2]
    assert shown(frame.x[1:])[0] == [["", "x"], ["1", "0.25"]]
    assert shown(pl.Series("s", [[1], None]))[0] == [["s"], ["[1]"], ["None"]]
    grouped = frame.groupby(["k", "id"]).agg({"x": ["sum"]})
    assert shown(grouped)[0][0] == ["k", "id", "x / sum"]
    odd = pd.DataFrame({"d": pd.to_datetime(["2030-01-31", None]), "f": [0.1, None]})
    odd = odd.astype({"f": "float32"})
    assert saved(odd) == [["d", "f"], ["2030-01-31", "0.1"], ["", ""]]
    for empty in (frame[:0], pd.DataFrame(), pd.DataFrame(index=[0, 1]), pl.DataFrame()):
        assert "row" in shown(empty)[1] and saved(empty)


ARGUMENTS = {
    "self": "<Account>",
    "amount": Decimal("12.50"),
    "count": 3,
    "zip": "01234",
    "body": "\nTwo\nlines",
    "hidden": "a\u202eb",
    "when": datetime.date(2030, 1, 31),
    "lines": [{"price": Decimal("1.5"), "at": datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)}],
    "live": object(),
}


def test_an_edit_holds_only_what_was_changed_with_the_type_that_it_had():
    sent = {f"argument.{b.name}": b.text.replace("\n", "\r\n") for b in editing.boxes(ARGUMENTS)}
    assert len(sent) == len(ARGUMENTS) - 2 and editing.changes(ARGUMENTS, sent) == {}
    typed = {"amount": " 5.10", "zip": "007", "lines": "[{'price': Decimal('2'), 'x': true}]"}
    changed = editing.changes(ARGUMENTS, sent | {f"argument.{n}": t for n, t in typed.items()})
    assert repr(changed) == repr(
        {"amount": Decimal("5.10"), "zip": "007", "lines": [{"price": Decimal(2), "x": True}]}
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("amount", "1,50"), ("amount", "NaN"), ("count", "1,50"), ("count", ""), ("lines", "id(1)")],
)
def test_an_edit_that_cannot_be_read_is_refused(name, text):
    with pytest.raises(ConfigError, match=f"{name} must be"):
        editing.changes(ARGUMENTS, {f"argument.{name}": text})
