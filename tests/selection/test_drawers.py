import shutil
from functools import partial

import pytest

import kiteray
from kiteray.data.holdout import draw_holdout
from kiteray.selection.drawers import worker_drawer
from kiteray.selection.opening import open_target
from kiteray.settings import VerifySettings

SETTINGS = VerifySettings(address="in-process")


@pytest.fixture(autouse=True)
def _every_draw_is_large(monkeypatch):
    monkeypatch.setattr("kiteray.selection.drawers.MOST_READ_BY_THE_DRIVER", 0)


def training_files(drawer, data):
    draw = partial(draw_holdout, sampled=(), most_training=99, seed=0)
    return drawer.draw(lambda target, keep: draw(target, keep=keep), open_target(data, SETTINGS), 99).training.files


def test_local_files_are_not_copied_and_an_archive_is_until_the_run_ends(shapes, tmp_path, home):
    archive = shutil.make_archive(tmp_path / "data", "zip", shapes)
    with worker_drawer(SETTINGS, kiteray.Observer()) as drawer:
        in_place = dict(training_files(drawer, shapes))
        assert in_place and not list(home.glob("cache/session-*/*"))
        copied = training_files(drawer, archive)
        (tmp_path / "data.zip").unlink()
        assert dict(copied) == in_place
    assert not list(home.glob("cache/session-*"))


@pytest.mark.parametrize("change", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[::-1])])
def test_a_file_that_changes_during_a_run_is_named(shapes, tmp_path, change):
    data = shutil.copytree(shapes, tmp_path / "data")
    with worker_drawer(SETTINGS, kiteray.Observer()) as drawer:
        files = training_files(drawer, data)
        for file in data.glob("square/*"):
            change(file)
        with pytest.raises(kiteray.InputError, match=r"square/.* changed while it was in use"):
            dict(files)
