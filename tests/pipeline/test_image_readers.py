import shutil
from concurrent.futures import CancelledError
from pathlib import Path

import pytest

import kiteray
from kiteray.data.sampling import draw_samples
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.models.heartbeat import listening
from kiteray.pipeline.image_readers import worker_reader
from kiteray.pipeline.opening import open_target
from kiteray.settings import VerifySettings

SETTINGS = VerifySettings(address="in-process")


@pytest.fixture(autouse=True)
def _every_draw_is_large(monkeypatch):
    monkeypatch.setattr("kiteray.pipeline.image_readers.MOST_READ_BY_THE_DRIVER", 0)


def draw(target, keep):
    draw_samples(target, "all", [0], keep=keep)
    return draw_holdout(target, (), 99, 0, keep=keep)


def training_files(reader, data):
    return reader.draw(draw, open_target(data, SETTINGS), 99).training.files


def test_local_files_are_not_copied_and_an_archive_is_until_the_run_ends(shapes, tmp_path, home):
    archive = shutil.make_archive(tmp_path / "data", "zip", shapes)
    with worker_reader(SETTINGS, kiteray.Observer()) as reader:
        in_place = dict(training_files(reader, shapes))
        assert in_place and not list(home.glob("cache/session-*/*"))
        copied = training_files(reader, archive)
        [scratch] = home.glob("cache/session-*/*")
        assert scratch.stat().st_size == sum(file.stat().st_size for file in shapes.glob("*/*"))  # each image once
        (tmp_path / "data.zip").unlink()
        assert dict(copied) == in_place
    assert not list(home.glob("cache/session-*"))


def put_a_folder_in_its_place(file):
    file.unlink()
    file.mkdir()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (Path.unlink, "can no longer be read .No such file"),
        (put_a_folder_in_its_place, "can no longer be read .Is a directory"),
        (lambda file: file.write_bytes(file.read_bytes()[::-1]), "changed while it was in use"),
    ],
)
def test_a_file_that_changes_during_a_run_is_named(shapes, tmp_path, change, cause):
    data = shutil.copytree(shapes, tmp_path / "data")
    with worker_reader(SETTINGS, kiteray.Observer()) as reader:
        files = training_files(reader, data)
        for file in list(data.glob("square/*")):
            change(file)
        with pytest.raises(kiteray.InputError, match=f"square/.* {cause}"):
            dict(files)


def test_a_run_that_was_cancelled_while_its_target_was_listed_starts_no_worker(shapes):
    def cancelled(_):
        raise CancelledError

    with worker_reader(VerifySettings(), kiteray.Observer()) as reader, kiteray.session() as session:
        with listening(cancelled), pytest.raises(CancelledError):
            training_files(reader, shapes)
        assert not session.is_connected


@pytest.mark.parametrize("command", [kiteray.rank, kiteray.select])
def test_a_target_without_images_is_refused(command):
    with pytest.raises(kiteray.InputError, match="at least two classes"):
        command(([], []))
