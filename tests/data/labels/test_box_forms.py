"""The forms in which real tools write boxes, against the boxes that they mean."""

import json
import math
import re

import numpy as np
import pytest
from PIL import ExifTags, Image

import kiteray
from downloads import KINDS, encoded, labels_by_path, write
from kiteray.tasks.dense_labels import EVERY_CLASS, VOID

SIZE = WIDTH, HEIGHT = 120, 80
NUMBERS = range(18)
NAMES = {"classes.txt": "\n".join(KINDS)}


def pictures(pattern="images/{n}.jpg", numbers=NUMBERS, **options):
    return {pattern.format(n=n): encoded(Image.new("RGB", SIZE, (9 * n, 0, 0)), "JPEG", **options) for n in numbers}


def box(n):
    """Each picture's box of 30 × 20 pixels. They go from one corner of the picture to the other."""
    left, top = 5 * n + 2, 3 * n + 2
    return np.array([left, top, left + 30, top + 20], float)


def centred(n):
    return np.r_[box(n).reshape(2, 2).mean(axis=0), 30, 20]


def in_shares(values):
    return (np.reshape(values, (-1, 2)) / SIZE).ravel().round(6).tolist()


def yolo(values, first=0):
    return {f"labels/{n}.txt": " ".join(map(str, [n % 3 + first, *values(n)])) for n in NUMBERS}


def coco(objects, first=1, names=KINDS, numbers=NUMBERS):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in numbers],
            "annotations": [{"image_id": n, "category_id": n % 3 + 1} | own for n in numbers for own in objects(n)],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names, first)],
        },
        ensure_ascii=False,
    )


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def bndbox(left, top, right, bottom):
    return tags(bndbox=tags(xmin=left, ymin=top, xmax=right, ymax=bottom))


def voc(objects, names=KINDS):
    def text(n):
        own = "".join(tags(object=tags(name=names[n % 3]) + each) for each in objects(n))
        return tags(annotation=tags(size=tags(width=WIDTH, height=HEIGHT)) + own)

    return {f"labels/{n}.xml": text(n) for n in NUMBERS}


def said(target, **settings):
    found = kiteray.inspect(target, **settings)
    return " ".join(found.notes + found.warnings)


def pixels(corners):
    return corners * np.tile(SIZE, 2)


def assert_boxes(target, expected=box, **settings):
    labels = labels_by_path(target, **settings)
    for n in NUMBERS:
        label = labels[f"images/{n}.jpg"]
        assert label.names == [KINDS[n % 3]] and not len(label.ignored)
        assert pixels(label.corners) == pytest.approx(np.reshape(expected(n), (-1, 4)), abs=0.01)


def points(n, shares, *more):
    """Points at some shares of a picture's box, each followed by `more`."""
    return [value for each in shares for value in (*in_shares(box(n)[:2] + np.multiply(each, (30, 20))), *more)]


PENTAGON = [(0, 0.4), (0.5, 0), (1, 0.4), (0.8, 1), (0.2, 1)]
TILTED = [(0.25, 0), (1, 0.75), (0.75, 1), (0, 0.25)]
FACE = [(0.3, 0.3), (0.7, 0.3), (0.5, 0.5), (0.3, 0.8), (0.7, 0.8)]
AFTER_A_BOX = {
    "a confidence": (lambda n: [0.87], "confidence"),
    "a track id": (lambda n: [n + 1], "track id"),
    "both": (lambda n: [0.87, n + 1], "track id"),
    "both, for a single track": (lambda n: [0.87, 1], "track id"),
    "keypoints": (lambda n: points(n, FACE), "keypoints"),
    "two keypoints": (lambda n: points(n, FACE[:2]), "keypoints"),
    "keypoints, of which one is hidden": (lambda n: [*points(n, FACE), 0, 0], "keypoints"),
    "keypoints and a confidence": (lambda n: [*points(n, FACE), 0.87], "keypoints"),
    "keypoints with flags": (lambda n: points(n, FACE, 2), "keypoints"),
    "four keypoints with flags": (lambda n: points(n, FACE[:4], 1), "keypoints"),
    "one keypoint with a flag": (lambda n: points(n, FACE[:1], 2), "keypoints"),
    "keypoints with confidences": (lambda n: points(n, FACE[:4], 0.93), "keypoints"),
}


@pytest.mark.parametrize("name", AFTER_A_BOX)
def test_what_follows_a_yolo_box_is_named_and_not_used(tmp_path, name):
    more, word = AFTER_A_BOX[name]
    assert_boxes(write(tmp_path, pictures(), NAMES, yolo(lambda n: in_shares(centred(n)) + more(n))))
    assert word in said(tmp_path)


@pytest.mark.parametrize("before", [lambda n: n + 1, lambda n: -1, lambda n: 0.97], ids=["id", "no id", "confidence"])
def test_a_column_may_come_before_a_yolo_box(tmp_path, before):
    assert_boxes(write(tmp_path, pictures(), NAMES, yolo(lambda n: [before(n), *in_shares(centred(n))])))


def test_keypoints_that_data_yaml_declares_bring_no_remark(tmp_path):
    settings = {"data.yaml": "kpt_shape: [5, 2]\ntrain: images"}
    assert_boxes(write(tmp_path, pictures(), NAMES, settings, yolo(lambda n: in_shares(centred(n)) + points(n, FACE))))
    assert not said(tmp_path)


@pytest.mark.parametrize("more", [[], [0.87], [7], [1], [0.87, 7], [0.87, 1]], ids=str)
@pytest.mark.parametrize(("shape", "task"), [(PENTAGON, "segmentation"), (TILTED, "detection")], ids=["mask", "obb"])
def test_yolo_polygons_and_oriented_boxes_keep_their_extent(tmp_path, shape, task, more):
    found = kiteray.inspect(write(tmp_path, pictures(), NAMES, yolo(lambda n: points(n, shape) + more)))
    assert (found.task, found.warnings) == (task, [])
    assert_boxes(tmp_path, task="detection")


def test_small_polygons_near_the_centre_are_no_keypoints(tmp_path):
    ring = [0.5 + 0.05 * wave(turn * math.pi / 4) for turn in range(8) for wave in (math.cos, math.sin)]
    found = kiteray.inspect(write(tmp_path, pictures(), yolo(lambda n: ring)))
    assert (found.task, found.warnings) == ("segmentation", [])


def test_class_numbers_may_start_at_another_number_than_the_names(tmp_path):
    def plain(n):
        return in_shares(centred(n))

    for number, files in enumerate(
        [
            yolo(plain, 1) | NAMES,
            yolo(plain) | {"data.yaml": "names: {1: owl, 2: fox, 3: elk}"},
            {"a.json": coco(lambda n: [{"bbox": [*box(n)[:2], 30, 20]}], first=0)},
        ]
    ):
        assert_boxes(data := write(tmp_path / str(number), pictures(), files))
        assert "class numbers start at" in said(data)


def test_an_unused_class_0_brings_a_warning_unless_it_is_the_background(tmp_path):
    write(tmp_path, pictures(), yolo(lambda n: in_shares(centred(n)), 1))
    assert "start at 1" in said(write(tmp_path, {"classes.txt": "owl\nfox\nelk\nyak"}))
    assert not kiteray.inspect(write(tmp_path, {"classes.txt": "background\nowl\nfox\nelk"})).warnings


ACCENTED = ("Möwe", "Käfer", "Bär")
PLAIN_YOLO = yolo(lambda n: in_shares(centred(n)))
MASKS = {f"masks/{n}.png": encoded(Image.fromarray(np.uint8(np.indices(SIZE[::-1])[1] // (40 + n)))) for n in NUMBERS}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "text", "others"),
    [
        ("classes.txt", "\n".join(ACCENTED), PLAIN_YOLO),
        ("data.yaml", f"names: {list(ACCENTED)}", PLAIN_YOLO),
        ("id2label.json", json.dumps(dict(enumerate(ACCENTED)), ensure_ascii=False), MASKS),
        ("a.json", coco(lambda n: [{"bbox": [1, 1, 9, 9]}], names=ACCENTED), {}),
        ("labels/0.xml", voc(lambda n: [bndbox(*box(n))], ACCENTED)["labels/0.xml"], voc(lambda n: [bndbox(*box(n))])),
        ("val.txt", "images/0.jpg\nimages/Bär.jpg", PLAIN_YOLO),
    ],
    ids=["list", "yaml", "names of masks", "coco", "voc", "split"],
)
def test_a_file_that_is_not_utf8_is_named(tmp_path, name, text, others, encoding):
    try:
        message = said(write(tmp_path, pictures(), others, {name: text.encode(encoding)}))
    except kiteray.InputError as error:
        message = str(error)
    assert re.search(f"{name}.*not UTF-8", message)


def lying(n):
    """The box that a quarter turn makes into `box`, as its centre and size."""
    return [*centred(n)[:2], 20, 30]


def lying_from_corner(n):
    return [*(centred(n)[:2] - (10, 15)), 20, 30]


def robndbox(n, angle):
    return tags(robndbox=tags(**dict(zip(("cx", "cy", "w", "h"), lying(n), strict=True)), angle=angle))


def in_cvat(n):
    left, top, width, height = lying_from_corner(n)
    rotation = tags(attributes=tags(attribute=tags(name="rotation", value=90.0)))
    return bndbox(left + 1, top + 1, left + width, top + height) + rotation


def one(**fields):
    """A COCO file whose pictures each have one annotation. A function gives a field's value for a picture."""
    return {"a.json": coco(lambda n: [{key: own(n) if callable(own) else own for key, own in fields.items()}])}


ROTATED = {
    "cvat's coco": one(bbox=lying_from_corner, attributes={"rotation": 90.0}),
    "a fifth number in degrees": one(bbox=lambda n: [*lying_from_corner(n), -90]),
    "a fifth number in radians, after a centre": one(bbox=lambda n: [*lying(n), math.pi / 2]),
    "detectron2": one(bbox=lambda n: [*lying(n), 90], bbox_mode=4),
    "rolabelimg": voc(lambda n: [robndbox(n, math.pi / 2)]),
    "robndbox in degrees": voc(lambda n: [robndbox(n, 90)]),
    "cvat's voc": voc(lambda n: [in_cvat(n)]),
    "yolo with an angle": yolo(lambda n: [*in_shares(lying(n)), math.pi / 2]) | NAMES,
}


@pytest.mark.parametrize("name", ROTATED)
def test_a_rotated_box_becomes_the_upright_one_around_it(tmp_path, name):
    assert_boxes(write(tmp_path, pictures(), ROTATED[name]))
    assert "upright boxes around them: 18" in said(tmp_path)


COCO_FORMS = {
    "corners and their area": one(bbox=lambda n: list(box(n)), area=600),
    "corners alone": one(bbox=lambda n: list(box(n))),
    "corners and the product of two": one(bbox=lambda n: list(box(n)), area=lambda n: box(n)[2:].prod()),
    "corners by bbox_mode": one(bbox=lambda n: list(box(n)), bbox_mode=0),
    "centres": one(bbox=lambda n: list(centred(n)), area=600),
    "shares": one(bbox=lambda n: in_shares([*box(n)[:2], 30, 20])),
    "corners in shares": one(bbox=lambda n: in_shares(box(n))),
    "centres in shares": one(bbox=lambda n: in_shares(centred(n))),
    "centres beside outlines": one(bbox=lambda n: list(centred(n)), segmentation=lambda n: [points(n, PENTAGON)]),
    "a confidence": one(bbox=lambda n: [*box(n)[:2], 30, 20, 0.9]),
}


@pytest.mark.parametrize("name", COCO_FORMS)
def test_a_coco_bbox_is_read_in_the_form_that_the_file_shows(tmp_path, name):
    assert_boxes(write(tmp_path, pictures(), COCO_FORMS[name]), task="detection")
    assert ("a.json" in said(tmp_path)) == ("bbox_mode" not in name)


def test_a_small_coco_file_has_the_form_of_the_large_one(tmp_path):
    parts = {"train.json": range(2, 18), "val.json": range(2)}
    files = {name: coco(lambda n: [{"bbox": list(box(n))}], numbers=own) for name, own in parts.items()}
    assert_boxes(write(tmp_path, pictures(), files), split="all")


@pytest.mark.parametrize("bbox", [[50, 30, 100, 70], [0.4, 0.4, 0.2, 0.2], [50, 30, 30, 10, 45]], ids=str)
def test_a_coco_bbox_that_nothing_explains_is_refused_until_its_mode_is_given(tmp_path, bbox):
    with pytest.raises(kiteray.InputError, match=r"a\.json fit their pictures as .*bbox_mode"):
        kiteray.inspect(write(tmp_path, pictures(), one(bbox=bbox)))
    assert kiteray.inspect(write(tmp_path, one(bbox=bbox, bbox_mode=1))).images == 18


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": coco(lambda n: [{"bbox": [100, 40, 60, 20]}, {"bbox": [-20, -10, 30, 30]}])},
        voc(lambda n: [bndbox(101, 41, 160, 60), bndbox(-19, -9, 10, 20)]),
        NAMES
        | {
            f"labels/{n}.txt": "\n".join(
                " ".join(map(str, [n % 3, *in_shares(own)])) for own in ([130, 50, 60, 20], [-5, 5, 30, 30])
            )
            for n in NUMBERS
        },
    ],
    ids=["coco", "voc", "yolo"],
)
def test_boxes_that_overhang_are_clipped(tmp_path, files):
    assert_boxes(write(tmp_path, pictures(), files), lambda n: [[100, 40, 120, 60], [0, 0, 10, 20]])
    assert "clipped: 36 of 36" in said(tmp_path) and not kiteray.inspect(tmp_path).warnings


def test_boxes_that_would_fit_as_centres_by_chance_stay_as_coco_has_them(tmp_path):
    assert_boxes(
        write(tmp_path, pictures(), one(bbox=lambda n: [95, 20 + n, 40, 20])), lambda n: [95, 20 + n, 120, 40 + n]
    )
    assert "would fit as centre" in said(tmp_path)


def test_a_lost_object_does_not_become_background(tmp_path):
    good = {"bbox": [5, 5, 20, 20], "segmentation": [[5, 5, 25, 5, 25, 25]]}
    own = {0: [{"bbox": [1, "x"]}], 1: [good, {"bbox": [500, 5, 9, 9]}], 2: [good, {"bbox": [60, 40, 60, 40]}]}
    own[2][1]["category_id"] = 99
    write(tmp_path, pictures(), {"a.json": coco(lambda n: own.get(n, [good]))})
    labels = labels_by_path(tmp_path, task="detection")
    outside, unnamed = labels["images/1.jpg"], labels["images/2.jpg"]
    assert "images/0.jpg" not in labels and len(kiteray.inspect(tmp_path).skipped) == 3
    assert (outside.ignored.tolist(), outside.ignored_numbers.tolist()) == ([[0, 0, 1, 1]], outside.numbers.tolist())
    assert (unnamed.ignored.tolist(), unnamed.ignored_numbers.tolist()) == ([[0.5, 0.5, 1, 1]], [EVERY_CLASS])
    assert set(labels_by_path(tmp_path)["images/1.jpg"].array(SIZE).ravel()) == {VOID, 2}


def test_voc_counts_pixels_from_1_and_includes_both_corners(tmp_path):
    files = voc(lambda n: [bndbox(1, 1, WIDTH, HEIGHT), bndbox(7, 3, 7, 12)])
    assert_boxes(write(tmp_path, pictures(), files), lambda n: [[0, 0, *SIZE], [6, 2, 7, 12]])
    assert not said(tmp_path)


@pytest.mark.parametrize(
    ("files", "is_difficult"),
    [
        ({"a.json": coco(lambda n: [{"bbox": [1, 1, 9, 9]}, {"bbox": [20, 20, 40, 40], "iscrowd": 1}])}, False),
        (voc(lambda n: [bndbox(1, 1, 9, 9), bndbox(20, 20, 60, 60) + tags(difficult=1)]), True),
    ],
    ids=["crowd", "difficult"],
)
def test_an_ignored_box_keeps_its_class(tmp_path, files, is_difficult):
    for label in labels_by_path(write(tmp_path, pictures(), files)).values():
        assert (label.ignored_numbers.tolist(), label.is_difficult.tolist()) == (label.numbers.tolist(), [is_difficult])


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return pictures(numbers=range(5), exif=exif)


@pytest.mark.parametrize(
    ("files", "orientation"),
    [(PLAIN_YOLO, 6), (PLAIN_YOLO, 3), (voc(lambda n: [bndbox(*box(n))]), 3), (MASKS, 2)],
    ids=["yolo", "yolo upside down", "voc upside down", "mirrored masks"],
)
def test_a_note_counts_the_labelled_pictures_that_exif_turns(tmp_path, files, orientation):
    assert "EXIF orientation: 5 " in said(write(tmp_path, pictures(), turned(orientation), files))
    assert "EXIF" not in said(write(tmp_path, turned(1)))
