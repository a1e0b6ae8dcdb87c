"""What only a worker without its walls could do to its folder. Here the test does it."""

import os
import threading

import pytest

from legionpy import File, Limits, Sandbox


@pytest.fixture
def box():
    with Sandbox(limits=Limits(disk_mb=4)) as box:
        yield box


@pytest.fixture
def folder(box):
    return box._shared.engine.replica._space.worker._worker.folder


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text("canary")
    return tmp_path / "secret"


def test_only_regular_files_come_back(box, folder, secret):
    (folder / "link").symlink_to(secret)
    (folder / "outside").symlink_to(secret.parent)
    os.mkfifo(folder / "pipe")
    (folder / "one").touch()
    os.link(folder / "one", folder / "two")
    (folder / os.fsdecode(b"\xff")).touch()
    (folder / "/".join("d" * 40)).mkdir(parents=True)
    step = box.run("1")
    assert (step.value, step.files) == (1, {})
    assert step.observation.count("not a regular file") == 5


def test_a_given_file_is_never_written_through_a_link(box, folder, secret):
    (folder / "a").symlink_to(secret)
    (folder / "b").symlink_to(secret.parent)
    step = box.run(
        "open('a').read() + open('b/secret').read()", files=[File("a", "1"), File("b/secret", "2")]
    )
    assert (step.value, secret.read_text()) == ("12", "canary")


def test_a_folder_past_its_limits_rolls_the_step_back(box, folder):
    for number in range(300):
        (folder / str(number)).touch()
    step = box.run("1")
    assert step.rolled_back and "more than 256 files" in step.error.message
    assert box.run("2").value == 2
    with open(box._shared.engine.replica._space.worker._worker.folder / "sparse", "wb") as file:
        file.truncate(2**40)
    step = box.run("3")
    assert step.rolled_back and "limit of 4 MB" in step.error.message


@pytest.mark.slow
def test_swapping_files_for_links_meanwhile_shows_nothing_outside(box, folder, secret):
    done = threading.Event()

    def swap():
        while not done.is_set():
            (folder / "real").mkdir()
            (folder / "real/secret").write_text("mine")
            (folder / "real").rename(folder / "d")
            (folder / "d/link").symlink_to(secret)
            (folder / "d/link").rename(folder / "d/secret")
            (folder / "d/secret").unlink()
            (folder / "d").rmdir()
            (folder / "d").symlink_to(secret.parent)
            (folder / "d").unlink()

    (thread := threading.Thread(target=swap)).start()
    try:
        steps = [box.run("1") for _ in range(300)]
    finally:
        done.set()
        thread.join()
    assert {step.value for step in steps} == {1}
    assert {file.data for step in steps for file in step.files.values()} <= {b"", b"mine"}
