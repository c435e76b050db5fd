"""The files of LabelMe and CVAT, against the boxes and the masks that they mean."""

import json
from base64 import b64encode

import numpy as np
import pytest
from PIL import Image

import kiteray
from downloads import encoded, labels_by_path, write
from kiteray.tasks.dense_labels import EVERY_CLASS, VOID

SIZE, NUMBERS = (120, 80), range(8)
PICTURES = {f"{n}.jpg": encoded(Image.new("RGB", SIZE, (9 * n, 0, 0)), "JPEG") for n in NUMBERS}
Y, X = np.indices(SIZE[::-1]) + 0.5
TRIANGLE = (X > 10) & (Y > 10) & (X - 10 + 2 * (Y - 10) < 80)
STEP = (X > 20) & (X < 24) & (Y > 30) & (Y < 32) & ((X < 22) | (Y > 31))
STEP_PNG = b64encode(encoded(Image.fromarray(STEP[30:32, 20:24]))).decode()


def labelme(*shapes, **more):
    own = [{"label": "weed", "points": points, "shape_type": kind, "flags": {}} | more for kind, points in shapes]
    content = {"version": "5.4.1", "imageData": None, "imageWidth": SIZE[0], "imageHeight": SIZE[1]}
    return {f"{n}.json": json.dumps(content | {"shapes": own * (n < 7)}, indent=2) for n in NUMBERS}


def cvat(*shapes):
    own = "".join(f'<{tag} label="weed" occluded="0" {fields}></{tag}>' for tag, fields in shapes)
    images = "".join(f'<image id="{n}" name="{n}.jpg" width="120" height="80">{own * (n < 7)}</image>' for n in NUMBERS)
    meta = "<meta><task><labels><label><name>weed</name></label></labels></task></meta>"
    return {"annotations.xml": f'<?xml version="1.0" encoding="utf-8"?><annotations>{meta}{images}</annotations>'}


@pytest.mark.parametrize(
    "labels",
    [
        labelme(("rectangle", [[50, 30], [10, 10]]), ("point", [[5, 5]])),
        labelme(("rectangle", [[10, 10], [50, 10], [50, 30], [10, 30]])),
        cvat(("box", 'xtl="10.00" ytl="10.00" xbr="50.00" ybr="30.00"'), ("polyline", 'points="1,1;9,9"')),
        cvat(("box", 'xtl="20" ytl="0" xbr="40" ybr="40" rotation="90.00"')),
    ],
)
def test_boxes(tmp_path, labels):
    found = labels_by_path(write(tmp_path, PICTURES, labels))
    assert len(found) == len(NUMBERS) and found["3.jpg"].classes == ("weed",)
    assert found["3.jpg"].corners * (SIZE * 2) == pytest.approx(np.array([[10, 10, 50, 30]]), abs=1e-3)
    assert not len(found["3.jpg"].ignored)


@pytest.mark.parametrize(
    ("labels", "inside", "least"),
    [
        (labelme(("polygon", [[10, 10], [90, 10], [10, 50]])), TRIANGLE, 0.95),
        (labelme(("circle", [[40, 40], [52, 56]])), np.hypot(X - 40, Y - 40) < 20, 0.95),
        (labelme(("mask", [[20, 30], [23, 31]]), mask=STEP_PNG), STEP, 1),
        (cvat(("polygon", 'points="10.0,10.0;90.0,10.0;10.0,50.0"')), TRIANGLE, 0.95),
        (cvat(("ellipse", 'cx="60" cy="40" rx="30" ry="15" rotation="90"')), np.hypot(2 * X - 120, Y - 40) < 30, 0.95),
        (cvat(("mask", 'rle="0, 2, 2, 4" left="20" top="30" width="4" height="2"')), STEP, 1),
    ],
)
def test_masks(tmp_path, labels, inside, least):
    label = labels_by_path(write(tmp_path, PICTURES, labels))["3.jpg"]
    found = label.array(SIZE) == 1
    assert label.classes == ("background", "weed") and (found & inside).sum() / (found | inside).sum() >= least
    assert len(labels_by_path(tmp_path, task="detection")["3.jpg"].corners) == 1


def test_a_damaged_file_or_shape_is_listed_and_the_rest_is_read(tmp_path):
    labels = labelme(("rectangle", [[10, 10], [50, 30]]))
    labels["0.json"] = labels["0.json"][:-20]
    labels["1.json"] = labelme(("rectangle", [[10, "x"], [50, 30]]))["1.json"]
    summary = kiteray.inspect(write(tmp_path, PICTURES, labels))
    assert summary.images == 6 and "LabelMe's JSON" in str(summary) and "malformed" in str(summary)


def test_cvats_export_for_video_and_a_cut_file_are_refused(tmp_path):
    track = '<annotations><meta><source>0.jpg 1.jpg</source></meta><track><box frame="0"/></track></annotations>'
    for text in (track, track.replace("0.jpg 1.jpg", "").replace("<track>", '<track id="0">')):
        with pytest.raises(kiteray.InputError, match="CVAT for images"):
            kiteray.inspect(write(tmp_path, PICTURES, {"annotations.xml": text}))
    with pytest.raises(kiteray.InputError, match="cannot be read as XML"):
        kiteray.inspect(write(tmp_path, {"annotations.xml": cvat(("box", ""))["annotations.xml"][:-9]}))


def test_the_subsets_of_a_cvat_project_may_share_their_pictures_names(tmp_path):
    rights = {"Train": 50, "Test": 70}
    images = "".join(
        f'<image name="{n}.jpg" subset="{subset}" width="120" height="80">'
        f'<box label="weed" xtl="{n}" ytl="10" xbr="{right}" ybr="30"/></image>'
        for subset, right in rights.items()
        for n in NUMBERS
    )
    files = {"annotations.xml": f"<annotations><meta/>{images}</annotations>"} | {
        f"images/{subset}/{n}.jpg": encoded(Image.new("RGB", SIZE, (9 * n, right, 0)), "JPEG")
        for subset, right in rights.items()
        for n in NUMBERS
    }
    found = labels_by_path(write(tmp_path, files), split="all")
    assert {path: round(label.corners[0, 2] * SIZE[0]) for path, label in found.items()} == {
        path: rights[path.split("/")[1]] for path in files if path.endswith(".jpg")
    }


def test_a_cvat_subset_needs_no_folder(tmp_path):
    text = cvat(("box", 'xtl="10" ytl="10" xbr="50" ybr="30"'))["annotations.xml"]
    labels = {"annotations.xml": text.replace("<image ", '<image subset="default" ')}
    assert labels_by_path(write(tmp_path, PICTURES, labels)).keys() == PICTURES.keys()


def test_a_brushed_shape_covers_a_larger_polygon_at_any_size(tmp_path):
    labels = cvat(
        ("polygon", 'points="0,0;120,0;120,70;0,80"'),
        ("mask", 'rle="0, 1600" left="40" top="20" width="40" height="40"'),
    )
    labels = {name: text.replace('<mask label="weed"', '<mask label="crop"') for name, text in labels.items()}
    label = labels_by_path(write(tmp_path, PICTURES, labels))["3.jpg"]
    assert [label.classes[label.array((side, side))[side // 2, side // 2]] for side in (16, 200)] == ["crop"] * 2


def with_shape(files, label, kind, points):
    shape = {"label": label, "shape_type": kind, "points": points}
    contents = {name: json.loads(text) for name, text in files.items()}
    return {name: json.dumps(own | {"shapes": [*own["shapes"], shape]}) for name, own in contents.items()}


def test_labelmes_special_labels_are_no_classes(tmp_path):
    labels = labelme(("polygon", [[10, 10], [90, 10], [10, 50]]))
    labels = with_shape(labels, "_background_", "polygon", [[15, 15], [35, 15], [15, 35]])
    labels = with_shape(labels, "__ignore__", "polygon", [[96, 40], [120, 40], [120, 80]])
    mask = labels_by_path(write(tmp_path, PICTURES, labels))["3.jpg"]
    assert mask.array(SIZE)[[12, 18, 45], [12, 18, 115]].tolist() == [1, 0, VOID]
    boxes = labels_by_path(tmp_path, task="detection")["3.jpg"]
    assert (boxes.classes, len(boxes.corners), boxes.ignored_numbers.tolist()) == (("weed",), 1, [EVERY_CLASS])


def test_a_class_that_has_only_boxes_is_named_when_masks_are_read(tmp_path):
    labels = with_shape(labelme(("polygon", [[10, 10], [90, 10], [10, 50]])), "pot", "rectangle", [[95, 50], [115, 70]])
    summary = kiteray.inspect(write(tmp_path, PICTURES, labels), task="segmentation")
    assert "neither taught nor tested in a mask: 8, of pot" in " ".join(str(summary).split())


def test_a_class_that_is_written_in_two_ways_is_warned_of(tmp_path):
    labels = labelme(("rectangle", [[10, 10], [50, 30]]))
    labels |= {name: labels[name].replace("weed", "Weed") for name in ("2.json", "3.json")}
    warnings = kiteray.inspect(write(tmp_path, PICTURES, labels)).warnings
    assert any("kept apart: Weed, weed" in each for each in warnings)
