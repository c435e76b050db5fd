"""`select`, `verify`, `predict` and `export` for segmentation and detection."""

import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from torchvision.ops import box_iou
from typer.testing import CliRunner

import kiteray
from kiteray import InputError, ModelError
from kiteray.jobs.holdout_json import holdout_from, holdout_json
from kiteray.tasks.detection.box_metrics import CORNERS
from kiteray_cli.main import app
from prepared import request_for
from scenes import OBJECTS, make_boxes, make_masks, scene

SMALL = {"resolution": 48, "precision": "fp32", "address": "in-process"}
TRAINING = {"epochs": 10, "recipes": "gentle"}
NEW = [scene(number) for number in (100, 101, 109)]  # the last has no object


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_cnn, tiny_vit):
    """A selection for each task, with the home folder that holds them."""
    folder = tmp_path_factory.mktemp("dense")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KITERAY_HOME", str(folder / "home"))
        return {
            "home": folder / "home",
            "masks": kiteray.select(make_masks(folder / "masks"), [tiny_cnn, tiny_vit], **SMALL, **TRAINING),
            "boxes": kiteray.select(make_boxes(folder / "boxes"), tiny_cnn, **SMALL, **TRAINING),
        }


@pytest.fixture
def new(tmp_path):
    """Pictures that no model has seen. Two share a name, and one is stored on its side."""
    (tmp_path / "new/more").mkdir(parents=True)
    exif = Image.Exif()
    exif[274] = 6
    NEW[0][0].transpose(Image.Transpose.ROTATE_90).save(tmp_path / "new/a.png", exif=exif)
    NEW[1][0].save(tmp_path / "new/more/a.png")
    NEW[2][0].save(tmp_path / "new/none.png")
    return tmp_path / "new"


@pytest.mark.parametrize(
    ("kind", "metric", "heading", "least"), [("masks", "miou", "IoU", 0.7), ("boxes", "map", "AP", 0.4)]
)
def test_select_judges_by_the_tasks_metric_and_verify_finds_its_work_cached(
    runs, kind, metric, heading, least, tmp_path, monkeypatch
):
    monkeypatch.setenv("KITERAY_HOME", str(runs["home"]))
    result = runs[kind].verification
    test = result.results[0].test_accuracy
    assert result.metric == metric and test.low < test.value < test.high and test.value > least and not result.failed
    assert np.mean([row.value for row in result.per_class]) == pytest.approx(test.value) and heading in str(result)
    assert max(row.images for row in result.per_class) <= len(result.predictions) == result.images["test"] == 8
    runs[kind].save(tmp_path / "report.html")
    assert f">{heading}</th>" in (tmp_path / "report.html").read_text()
    again = kiteray.verify(runs[kind].run_id, models=result.best, address="in-process", **TRAINING)
    assert again.steps == 0 < result.steps and again.results[0].test_accuracy == test


def test_predict_writes_each_mask_at_its_pictures_size(runs, new, tmp_path):
    winner = runs["masks"].verification.saved
    result = CliRunner().invoke(app, ["predict", winner, str(new), "-o", str(tmp_path / "out")], catch_exceptions=False)
    rows = pd.read_csv(tmp_path / "out/predictions.csv")
    assert result.exit_code == 0 and rows["mask"].nunique() == 3
    loaded = kiteray.load_classifier(winner)
    assert json.loads((tmp_path / "out/kiteray-classes.json").read_text())["classes"] == loaded.classes
    for file, (image, true, _) in zip(rows["mask"], NEW, strict=True):
        written = np.asarray(Image.open(file))
        assert np.mean(written == true) > 0.9 and np.array_equal(written, loaded.predict([image])[0])
    assert kiteray.predict(winner, new, output=tmp_path / "out").images == 3  # an earlier output is written over
    assert kiteray.predict(winner, new, output=tmp_path / "p.parquet").masks == str(tmp_path / "p-masks")
    assert sum(kiteray.predict(winner, new).rows[0]["share"]) == pytest.approx(1, abs=1e-4)
    with pytest.raises(InputError, match="files that are no predictions"):
        kiteray.predict(winner, new, output=new)
    with pytest.raises(InputError, match="a threshold is for boxes"):
        kiteray.predict(winner, new, threshold=0.3)


def test_predict_writes_a_row_for_each_box_in_its_pictures_pixels(runs, new):
    winner, text = runs["boxes"].verification.saved, io.StringIO()
    kiteray.predict(winner, new, output=text, threshold=0.35)
    rows = pd.read_csv(io.StringIO(text.getvalue()))
    *pictures, empty = (own for _, own in rows.groupby("path"))
    for own, (*_, objects) in zip(pictures, NEW, strict=False):
        overlaps = box_iou(torch.tensor([box for _, box in objects]), torch.tensor(own[list(CORNERS)].to_numpy()))
        assert overlaps.amax(dim=1).min() > 0.5
        assert own.label.iloc[overlaps.argmax(dim=1)].tolist() == [OBJECTS[kind] for kind, _ in objects]
    assert len(empty) == 1 and empty.drop(columns="path").isna().all(axis=None)
    assert len(kiteray.predict(winner, new, threshold=0.05).rows) > len(rows)
    with pytest.raises(InputError, match="from 0 to 1"):
        kiteray.predict(winner, new, threshold=50)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "names"), [("masks", ["logits"]), ("boxes", ["boxes", "scores"])])
def test_an_onnx_export_gives_the_loaded_models_outputs(runs, kind, names, tmp_path):
    winner = runs[kind].verification.saved
    exported = kiteray.export(winner, tmp_path / "model.onnx")
    session, loaded = onnxruntime.InferenceSession(exported.path), kiteray.load_classifier(winner)
    images = [image.resize((48, 48)) for image, *_ in NEW]
    found = session.run(names, {"pixels": np.float32(images).transpose(0, 3, 1, 2) / 255})
    assert np.concatenate(found, -1) == pytest.approx(loaded.outputs(loaded.preprocess(images)), abs=1e-3)
    with pytest.raises(ModelError, match="export it to ONNX"):
        kiteray.export(winner, tmp_path / "folder")


def test_a_winner_has_its_own_format_is_refused_without_its_head_and_can_be_ranked(runs, shapes, tmp_path):
    winner = runs["boxes"].verification.saved
    with safetensors.safe_open(winner, "pt") as file:
        metadata, tensors = file.metadata(), safetensors.torch.load_file(winner)
    assert json.loads(metadata["kiteray"])["format"] == 3
    assert kiteray.rank(shapes, f"kiteray:{winner}", scores="ta", **SMALL).ranking[0].scores["ta"].value > 0
    del tensors["head.fcos.regression_head.bbox_reg.bias"]
    safetensors.torch.save_file(tensors, tmp_path / "cut.safetensors", metadata)
    with pytest.raises(InputError, match="is damaged"):
        kiteray.load_classifier(tmp_path / "cut.safetensors")


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_a_holdout_reaches_a_job_with_its_labels(runs, kind, tiny_cnn, tmp_path):
    sent = request_for("select", runs[kind].target.source, tiny_cnn, **SMALL).holdout
    for image, data in (file for part in sent.parts for file in part.files.items()):
        (tmp_path / image).write_bytes(data)
    received = holdout_from(json.loads(json.dumps(holdout_json(sent))), sent.summary, None, tmp_path)
    assert [part.key for part in received.parts] == [part.key for part in sent.parts]
    assert received.test.labels[0].classes == sent.test.labels[0].classes
