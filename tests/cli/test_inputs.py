import pytest

from legionpy import ConfigError
from legionpy._cli.inputs import read_inputs

ROWS = [{"name": "Zoë, jr", "price": "1,50"}, {"name": "Bo", "price": ""}]


def read(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_inputs([f"value={folder / name}"])["value"]


@pytest.mark.parametrize(
    "content",
    [
        'name,price\n"Zoë, jr","1,50"\nBo,\n',
        'name, price\r\r\n"Zoë, jr", "1,50"\r\r\nBo',
        "name;price;\r\nZoë, jr;1,50;\r\n;;\r\nBo;;\r\n".encode("cp1252"),
        "\nname\tprice\nZoë, jr\t1,50\nBo\t\n".encode("utf-16"),
        "sep=|\nname|price\nZoë, jr|1,50\nBo|\n".encode("utf-8-sig"),
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(tmp_path, content):
    assert read(tmp_path, "a.CSV", content) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Sales 2026\n\nname,price\nBo,1\n", "line 3: column 2 .* remove any title"),
        ("a.csv", "a,a\n1,2\n", "two columns called 'a'"),
        ("a.csv", 'a,b\n"1,2\n3,4\n', "Check its quotes"),
        ("a.csv", "\n", "is empty"),
        ("a.jsonl", '{"a": 1}\n{oops}\n', "line 2, is not valid JSON"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, name, content)


def test_other_files_are_text_or_bytes(tmp_path):
    assert read(tmp_path, "a.log", "é\r\n".encode("utf-16")) == "é\n"
    for data in (b"\x89PNG\r\n", b"\0\0\1\0", b"\0\1AB"):
        assert read(tmp_path, "a.bin", data) == data
