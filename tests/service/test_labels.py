"""A request's label sheet lies in its target or under the data root, and nowhere else."""

import json
import shutil
from pathlib import Path

import pytest

import kiteray
from downloads import FOUR_EACH, files, rows, write
from kiteray.service.config import ServiceConfig
from kiteray.service.intake import job_for_json, job_for_upload, target_of
from kiteray.service.schemas import Refusal
from kiteray.service.uploads import KeptUploads

SHEET = rows("id,label", "{n}.jpg,{kind}")


@pytest.fixture
def config(tmp_path, home, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"private.csv": SHEET}))
    root = write(tmp_path / "root", files("zoo/{n}.jpg"), {"zoo/own.csv": SHEET, "sheets/shared.csv": SHEET})
    (root / "link.csv").symlink_to(tmp_path / "private.csv")
    (root / "zoo/inner-link.csv").symlink_to(tmp_path / "private.csv")
    return ServiceConfig(data_root=str(root), models=("timm:resnet18.a1_in1k",))


def classes(config, labels, is_upload=False):
    if is_upload:
        (Path(config.data_root) / "zoo/inner-link.csv").unlink()
        with Path(shutil.make_archive("zoo", "zip", f"{config.data_root}/zoo")).open("rb") as file:
            job = job_for_upload("zoo.zip", file, json.dumps({"labels": labels}), config)
    else:
        job = job_for_json(json.dumps({"target": "zoo", "labels": labels}).encode(), config, KeptUploads(1, set))
    return kiteray.inspect(target_of(job, config), labels=job.request["labels"]).classes


@pytest.mark.parametrize(("labels", "is_upload"), [("own.csv", False), ("own.csv", True), ("sheets/shared.csv", False)])
def test_a_sheet_inside_is_read(config, labels, is_upload):
    assert classes(config, labels, is_upload) == FOUR_EACH


@pytest.mark.parametrize("labels", ["../private.csv", "{}/private.csv", "file://{}/private.csv"])
def test_a_path_that_leads_outside_is_refused_at_once(config, tmp_path, labels):
    with pytest.raises(Refusal, match="inside the target or the data root"):
        classes(config, labels.format(tmp_path))


@pytest.mark.parametrize(
    ("labels", "is_upload"),
    [("private.csv", False), ("private.csv", True), ("link.csv", False), ("inner-link.csv", False)],
)
def test_neither_links_nor_the_working_folder_reach_outside(config, labels, is_upload):
    with pytest.raises(kiteray.InputError, match="does not exist"):
        classes(config, labels, is_upload)
