"""`select`, `verify`, `predict` and `export` for segmentation and detection."""

import io
import json
import runpy
import shutil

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
from downloads import labels_by_path
from kiteray import InputError, ModelError
from kiteray.jobs.holdout_json import holdout_from, holdout_json
from kiteray.tasks import DETECTION
from kiteray.tasks.detection.box_metrics import CORNERS
from kiteray_cli.main import app
from prepared import request_for
from scenes import OBJECTS, SIZE, box_label, make_boxes, make_masks, scene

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
    kiteray.predict(winner, new, output=text)
    rows = pd.read_csv(io.StringIO(text.getvalue()))
    *pictures, empty = (own for _, own in rows.groupby("path"))
    for own, (*_, objects) in zip(pictures, NEW, strict=False):
        overlaps = box_iou(torch.tensor([box for _, box in objects]), torch.tensor(own[list(CORNERS)].to_numpy()))
        assert overlaps.amax(dim=1).min() > 0.5
        assert own.label.iloc[overlaps.argmax(dim=1)].tolist() == [OBJECTS[kind] for kind, _ in objects]
    assert len(empty) == 1 and empty.drop(columns=["path", "unfamiliar"]).isna().all(axis=None)
    assert len(kiteray.predict(winner, new, threshold=1e-4).rows) > len(rows)
    with pytest.raises(InputError, match="from 0 to 1"):
        kiteray.predict(winner, new, threshold=50)


def test_a_detector_has_no_limit_on_boxes_and_reports_ap50_and_its_counts(runs):
    result, loaded = runs["boxes"].verification, runs["boxes"].model
    corners = torch.arange(150)[:, None] / 150 + torch.tensor([0, 0, 0.005, 0.005])
    crowd = torch.column_stack([corners, torch.ones(150), torch.zeros(150)])
    assert len(loaded.head.prediction(crowd, SIZE, loaded.classes, 0.5)) == 150
    for row in result.per_class:
        counts = [
            [sum(box["label"] == row.name for box in side) for side in (each.label, each.predicted)]
            for each in result.predictions
        ]
        assert row.count_error == pytest.approx(np.abs(np.diff(counts)).mean()) and row.ap50 >= row.value
    assert f"AP50 is {np.mean([row.ap50 for row in result.per_class]):.1%}" in " ".join(result.notes)
    blind = result.model_copy(update={"per_class": [result.per_class[0].model_copy(update={"recall": 0})]})
    assert "although it finds nothing of disc" in str(blind) and "although" not in str(result)
    assert set(DETECTION.too_small(np.array([box_label(NEW[0][2])]), 16)) == {OBJECTS[each[0]] for each in NEW[0][2]}


@pytest.mark.parametrize(("kind", "name"), [("boxes", "coco"), ("boxes", "yolo"), ("masks", "coco")])
def test_predicted_annotations_are_read_back_as_a_target_and_never_written_over(runs, kind, name, tmp_path):
    images = make_masks(tmp_path / "new", 8) / "images"
    shutil.rmtree(tmp_path / "new/masks")
    command = ["predict", runs[kind].winner_file, str(images), "-o", str(out := tmp_path / "out"), "--format", name]
    assert CliRunner().invoke(app, [*command, "--format", "pictures"], catch_exceptions=False).exit_code == 0
    for each in {"coco": ["coco.json"], "yolo": ["labels", "classes.txt"]}[name]:
        (shutil.copytree if each == "labels" else shutil.copy)(out / each, images.parent / each)
    read, model = labels_by_path(images.parent), runs[kind].model
    assert len(read) == 8
    for path, label in read.items():
        [predicted] = model.predict([images.parent / path])
        if kind == "masks":
            names = np.array(["background", *model.classes[1:]])
            assert (np.array(label.classes)[label.array(SIZE)] == names[predicted])[predicted > 0].all()
        else:
            corners = np.reshape([[box[each] for each in CORNERS] for box in predicted], (-1, 4))
            assert label.corners * (SIZE * 2) == pytest.approx(corners, abs=0.11)
            assert [label.classes[each] for each in label.numbers] == [box["label"] for box in predicted]
    drawn = kiteray.predict(model, images, output=out, formats="pictures")
    assert drawn.images == 8 and f"also wrote {out / 'drawn'}." in str(drawn)
    assert len(list(out.glob("drawn/*.jpg"))) == 8
    with pytest.raises(InputError, match="may hold corrections"):
        kiteray.predict(model, images, output=out, formats=name)
    with pytest.raises(InputError, match="into a folder"):
        kiteray.predict(model, images, output=tmp_path / "rows.csv", formats=name)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "names"), [("masks", ["logits"]), ("boxes", ["boxes", "scores"])])
def test_an_onnx_export_gives_the_loaded_models_outputs(runs, kind, names, new, tmp_path):
    winner = runs[kind].verification.saved
    exported = kiteray.export(winner, tmp_path / "model.onnx")
    session, loaded = onnxruntime.InferenceSession(exported.path), kiteray.load_classifier(winner)
    images = [image.resize((48, 48)) for image, *_ in NEW]
    found = session.run(names, {"pixels": np.float32(images).transpose(0, 3, 1, 2) / 255})
    assert np.concatenate(found, -1) == pytest.approx(
        np.concatenate(loaded.exact(loaded.preprocess(images)), -1), abs=1e-3
    )
    if kind == "boxes":
        script = runpy.run_path(tmp_path / "with_onnxruntime.py")
        detect = script["load_detector"](exported.path)
        NEW[1][0].quantize(16).save(new / "palette.png")
        for path in new.rglob("*.png"):
            assert detect(Image.open(path)) == [pytest.approx(box, abs=0.1) for box in loaded.predict([path])[0]]
        assert detect(Image.open(new / "a.png")) and detect(Image.open(new / "palette.png"))
    with pytest.raises(ModelError, match="export it to ONNX"):
        kiteray.export(winner, tmp_path / "folder")


def test_a_winner_has_its_own_format_is_refused_without_its_head_and_can_be_ranked(runs, shapes, tmp_path):
    winner = runs["boxes"].verification.saved
    with safetensors.safe_open(winner, "pt") as file:
        metadata, tensors = file.metadata(), safetensors.torch.load_file(winner)
    assert json.loads(metadata["kiteray"])["format"] == 4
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


def test_an_export_names_the_classes_that_its_winner_never_found(tiny_cnn, tmp_path):
    data = make_boxes(tmp_path / "data")
    document = json.loads((data / "annotations.json").read_text())
    document["categories"].append({"id": 3, "name": "unseen"})
    places = np.random.default_rng(0).integers(0, 60, (40, 2)).tolist()
    document["annotations"] += [
        {"id": 1000 + number, "image_id": number, "category_id": 3, "bbox": [*place, 2, 2]}
        for number, place in enumerate(places)
    ]
    (data / "annotations.json").write_text(json.dumps(document))
    run = kiteray.select(data, tiny_cnn, method="linear", **SMALL)
    assert "found nothing of unseen" in str(run.export(tmp_path / "model.onnx"))
