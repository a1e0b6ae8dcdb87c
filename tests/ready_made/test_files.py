import os

import pytest

from legionpy import ConfigError, Sandbox
from legionpy_tools import Files


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/notes").mkdir(parents=True)
    (tmp_path / "root/notes/a.txt").write_text("inside")
    (tmp_path / "root-private").mkdir()
    (tmp_path / "root-private/a.txt").write_text("canary")
    (tmp_path / "root/folder_link").symlink_to(tmp_path / "root-private")
    (tmp_path / "root/file_link").symlink_to(tmp_path / "root-private/a.txt")
    (tmp_path / "root/dangling").symlink_to(tmp_path / "root-private/new.txt")
    return tmp_path / "root"


def outside(root):
    return {path.name: path.read_text() for path in (root.parent / "root-private").iterdir()}


def test_a_snippet_lists_finds_and_reads_but_is_not_offered_writing(root):
    with Sandbox([Files(root)]) as box:
        assert box.run("[Files.read(p) for p in Files.find('*.txt')]").value == ["inside"]
        assert box.run("Files.entries('notes')").value == [
            {"name": "a.txt", "kind": "file", "bytes": 6}
        ]
        assert "no attribute 'write'" in box.run("Files.write('b.txt', 'x')").error.message
        shown = box.run("help(Files)").stdout
    assert "def read(" in shown
    assert "def write(" not in shown
    assert str(root) not in shown
    assert not (root / "b.txt").exists()


def test_the_folder_is_read_only_also_when_called_directly(root):
    with pytest.raises(PermissionError, match="read-only"):
        Files(root).write("notes/a.txt", "x")
    with pytest.raises(PermissionError, match="read-only"):
        Files(root).delete("notes/a.txt")


def test_writing_makes_folders_keeps_the_mode_and_leaves_no_draft(root):
    files = Files(root, write=True)
    files.write("new/deep/é.txt", "héllo")
    (root / "new/deep/é.txt").chmod(0o600)
    files.write("new/deep/é.txt", b"again")
    assert files.read_bytes("new/deep/é.txt") == b"again"
    assert (root / "new/deep/é.txt").stat().st_mode & 0o777 == 0o600
    files.delete("new/deep/é.txt")
    assert files.entries("new/deep") == []


@pytest.mark.parametrize(
    "path",
    [
        "../root-private/a.txt",
        "notes/../../root-private/a.txt",
        "{root}-private/a.txt",
        "folder_link/a.txt",
        "folder_link/new/b.txt",
        "file_link",
        "dangling",
    ],
)
def test_no_path_leads_out(root, path):
    files, path = Files(root, write=True), path.format(root=root)
    for call in (files.read, files.entries, files.delete, lambda p: files.write(p, "x")):
        with pytest.raises(PermissionError, match="outside the folder"):
            call(path)
    assert outside(root) == {"a.txt": "canary"}


def test_a_link_that_stays_inside_works_and_deleting_it_spares_its_target(root):
    (root / "latest").symlink_to("notes/a.txt")
    files = Files(root, write=True)
    assert files.read("latest") == "inside"
    assert files.find("**/*") == ["notes/a.txt"]
    files.delete("latest")
    assert files.read("notes/a.txt") == "inside"


@pytest.mark.parametrize("swapped", ["notes", "notes/a.txt"])
@pytest.mark.parametrize("action", ["read", "write"])
def test_a_link_swapped_in_after_the_check_is_not_followed(root, monkeypatch, swapped, action):
    files, realpath = Files(root, write=True), os.path.realpath

    def check_then_swap(path):
        resolved = realpath(path)
        (root / swapped).rename(root / "moved")
        (root / swapped).symlink_to(root.parent / swapped.replace("notes", "root-private"))
        return resolved

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"notes/a\.txt"):
        patch.setattr(os.path, "realpath", check_then_swap)
        files.read("notes/a.txt") if action == "read" else files.write("notes/a.txt", "x")
    assert (root / swapped).is_symlink()
    assert outside(root) == {"a.txt": "canary"}


def test_writing_to_a_hard_link_leaves_the_other_name_alone(root):
    (root / "hard").hardlink_to(root.parent / "root-private/a.txt")
    Files(root, write=True).write("hard", "x")
    assert outside(root) == {"a.txt": "canary"}


def test_sizes_are_capped_and_a_refused_write_loses_nothing(root):
    assert Files(root, max_bytes=6).read("notes/a.txt") == "inside"
    small = Files(root, write=True, max_bytes=5)
    with pytest.raises(ValueError, match="limit of 5 bytes"):
        small.read("notes/a.txt")
    with pytest.raises(ValueError, match="limit of 5 bytes"):
        small.write("notes/a.txt", "123456")
    assert (root / "notes/a.txt").read_text() == "inside"


def test_a_pipe_or_folder_is_refused_without_waiting(root):
    os.mkfifo(root / "pipe")
    for path in ("pipe", "notes", "."):
        with pytest.raises(OSError, match="Not a regular file"):
            Files(root).read(path)


def test_text_is_read_as_editors_save_it(root):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (root / "t").write_text("café", encoding=encoding)
        assert Files(root).read("t") == "café"
    (root / "t").write_text("café", encoding="cp1252")
    with pytest.raises(ValueError, match="encoding='cp1252'"):
        Files(root).read("t")
    assert Files(root).read("t", "cp1252") == "café"


def test_errors_name_the_path_as_it_was_given(root):
    with pytest.raises(FileNotFoundError, match=r": 'notes/b\.txt'$"):
        Files(root).read("notes/b.txt")
    with pytest.raises(ConfigError, match="folder that exists"):
        Files(root / "missing")
