"""A winner for long pictures, which it sees in tiles: its test, its predictions and its export agree."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import kiteray
from kiteray.inference.export.standalone import with_onnxruntime
from kiteray.tasks.detection.box_metrics import CORNERS
from scenes import OBJECTS, SIZE, scene

TRAINING = {"precision": "fp32", "address": "in-process", "epochs": 6, "recipes": "gentle"}


def strip(number):
    """Three scenes side by side, with their mask and their objects."""
    images, masks, objects = zip(*(scene(3 * number + place) for place in range(3)), strict=True)
    moved = [(kind, np.add(box, [place * SIZE[0], 0] * 2)) for place, own in enumerate(objects) for kind, box in own]
    return Image.fromarray(np.hstack(images)), np.hstack(masks), moved


def make_strips(root, kind):
    for folder in ("images", "masks")[: 1 + (kind == "masks")]:
        (root / folder).mkdir(parents=True)
    for number in range(40):
        image, mask, objects = strip(number)
        image.save(root / f"images/{number}.png")
        if kind == "masks":
            Image.fromarray(mask).save(root / f"masks/{number}.png")
        else:
            shapes = [
                {"label": OBJECTS[k], "points": box.reshape(2, 2).tolist(), "shape_type": "rectangle"}
                for k, box in objects
            ]
            document = {
                "shapes": shapes,
                "imagePath": f"{number}.png",
                "imageWidth": image.width,
                "imageHeight": image.height,
            }
            (root / f"images/{number}.json").write_text(json.dumps(document))
    return root


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_a_tiled_winner_predicts_tests_and_exports_whole_pictures(kind, tiny_cnn, tmp_path, caplog):
    run = kiteray.select(data := make_strips(tmp_path / "data", kind), tiny_cnn, **TRAINING)
    winner, (image, mask, objects) = run.verification.results[0], strip(100)
    assert winner.tiles > 1 and "× 1 overlapping tiles" in " ".join(run.verification.notes)
    assert kiteray.test(run, data).results[0].value == pytest.approx(winner.test_accuracy.value, abs=0.02)
    kiteray.predict(run, [image, scene(0)[0]])
    assert "proportions of 288 × 72, so it will do worse on image 1." in caplog.text
    [found] = run.model.predict([image])
    transform, exported = with_onnxruntime.load(run.export(tmp_path / "m.onnx").path)
    [outputs] = exported(transform(image)[None])
    if kind == "masks":
        assert np.mean(found == mask) > 0.9
        assert (
            np.mean(np.asarray(Image.fromarray(outputs.argmax(0).astype(np.uint8)).resize(image.size, 0)) == found)
            > 0.97
        )
    else:
        corners = np.array([[box[name] for name in CORNERS] for box in found])
        assert (
            box_iou(torch.tensor(np.array([box for _, box in objects])), torch.tensor(corners)).amax(dim=1).min() > 0.5
        )
        assert with_onnxruntime.boxes_of(outputs, image.size, run.model.threshold)[:, :4] == pytest.approx(
            corners, abs=0.2
        )


@pytest.mark.parametrize("limit", [{"resolution": 48}, {"max_gflops": 100}])
def test_a_fixed_resolution_or_a_limit_on_cost_keeps_pictures_whole(limit, tiny_cnn, tmp_path):
    data = make_strips(tmp_path / "data", "boxes")
    run = kiteray.select(data, tiny_cnn, method="linear", address="in-process", **limit)
    [winner] = run.verification.results
    assert winner.tiles == 1 and winner.resolution <= run.ranking[0].resolution
