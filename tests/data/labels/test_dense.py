"""Reading masks and boxes in the layouts of well-known data sets, against the arrays that they were made from."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter
from pycocotools import mask as coco

import kiteray
from downloads import encoded, labels_by_path, write
from kiteray.tasks.dense_labels import label_from_json

SHARED = Path(__file__).parents[4] / "shared/targets/dense"
NUMBERS = range(8)
SIZE = WIDTH, HEIGHT = 80, 60
COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 64), (224, 224, 192)]


def corners(n):
    return {1: (5 + n, 5, 35, 30), 2: (45, 25 + n, 70, 50)}


def truth(n):
    """Two rectangles on a background, with a strip of a fourth value below them."""
    numbers = np.zeros(SIZE[::-1], np.uint8)
    for number, (left, top, right, bottom) in corners(n).items():
        numbers[top:bottom, left:right] = number
    numbers[54:] = 3
    return numbers


def pictures(pattern, numbers=NUMBERS):
    noise = (np.random.default_rng([n, len(pattern)]).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8) for n in numbers)
    return {pattern.format(n=n): encoded(Image.fromarray(own)) for n, own in zip(numbers, noise, strict=True)}


def masks(pattern, values, numbers=NUMBERS, change=lambda image, n: image, format="PNG"):
    def mask(n):
        return encoded(change(Image.fromarray(np.array(values, np.uint8)[truth(n)]), n), format)

    return {pattern.format(n=n): mask(n) for n in numbers}


def with_palette(image, n):
    image.putpalette([*np.ravel(COLOURS[:3]), *[9] * (3 * 252), *COLOURS[3]])
    return image


def with_own_palette(image, n):
    order = np.roll(range(4), n)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[np.asarray(image)])
    image.putpalette(np.array(COLOURS)[order].ravel().tolist())
    return image


def blurred(image, n):
    return image.filter(ImageFilter.GaussianBlur(0.6 + n / 20))


BINARY = ["background", "foreground", "foreground", "background"]
CITY = "gtFine/train/ulm/ulm_00000{n}_000019_gtFine_"
CLASS_DICT = "name,r,g,b\nSky,0,0,0\nRoad sign, 128, 0, 0\nTree,0,128,64\nVoid,224,224,192\nUnseen,1,2,3\n"
# What each of the four values must be read as, None being void; the pictures; and the other files.
LAYOUTS = {
    "voc": (
        ["0", "1", "2", None],
        "VOC/JPEGImages/2007_00{n}.jpg",
        masks("VOC/SegmentationClass/2007_00{n}.png", [0, 1, 2, 255], change=with_palette),
        masks("VOC/SegmentationObject/2007_00{n}.png", [0, 2, 1, 255], change=with_palette),
    ),
    "cvat": (
        ["background", "cat", "dog", "background"],
        "JPEGImages/{n}.jpg",
        masks("SegmentationClass/{n}.png", [*COLOURS[:3], COLOURS[0]]),
        {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:128,0,0::\ndog:0,128,64::\n"},
    ),
    "cityscapes": (
        ["road", "car", "sky", None],
        "leftImg8bit/train/ulm/ulm_00000{n}_000019_leftImg8bit.png",
        masks(CITY + "labelIds.png", [7, 26, 23, 1]) | masks(CITY + "color.png", COLOURS),
        masks(CITY + "instanceIds.png", [7, 200, 23, 1]),
    ),
    "ade": (
        [None, "wall", "building", "sky"],
        "ADEChallengeData2016/images/training/ADE_train_0{n}.jpg",
        masks("ADEChallengeData2016/annotations/training/ADE_train_0{n}.png", [0, 1, 2, 3]),
        {
            "ADEChallengeData2016/objectInfo150.txt": "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t11664\t1172\twall\n"
            "2\t0.1\t6046\t612\tbuilding, edifice\n3\t0.08\t8265\t796\tsky\n"
        },
    ),
    "pets": (
        ["background", "foreground", "foreground", None],
        "images/Bengal_{n}.jpg",
        masks("annotations/trimaps/Bengal_{n}.png", [2, 1, 1, 3]),
    ),
    "camvid in colour": (
        ["Sky", "Road sign", "Tree", None],
        "CamVid/train/0001TP_0{n}.png",
        masks("CamVid/train_labels/0001TP_0{n}_L.png", COLOURS),
        {"CamVid/class_dict.csv": CLASS_DICT},
    ),
    "deepglobe": (
        ["Sky", "Road sign", "Tree", None],
        "train/1{n}_sat.jpg",
        masks("train/1{n}_mask.png", COLOURS),
        {
            "class_dict.csv": CLASS_DICT,
            "metadata.csv": "image_id,split,sat_image_path,mask_path\n"
            + "".join(f"1{n},train,train/1{n}_sat.jpg,train/1{n}_mask.png\n" for n in NUMBERS),
        },
    ),
    "roboflow": (
        ["background", "rust", "crack", "background"],
        "train/a{n}_jpg.rf.0f3{n}.jpg",
        masks("train/a{n}_jpg.rf.0f3{n}_mask.png", [0, 1, 2, 0]),
        {"train/_classes.csv": "Pixel Value, Class\n0, background\n1, rust\n2, crack"},
    ),
    "a list without the background": (
        ["background", "type 1", "crack", "background"],
        "img_dir/train/{n}.jpg",
        masks("ann_dir/train/{n}.png", [0, 1, 2, 0]),
        {"classes.txt": "type 1\ncrack\n"},
    ),
    "names in json": (
        ["soil", "crop", "weed", None],
        "images/image_{n}.png",
        masks("labels/label_{n}.png", [0, 1, 2, 255]),
        {"id2label.json": '{"0": "soil", "1": "crop", "2": "weed"}'},
    ),
    "grey levels": (["0", "85", "170", "255"], "{n}.jpg", masks("{n}.png", [0, 85, 170, 255])),
    "sixteen bits": (
        ["0", "300", "600", "900"],
        "images/{n}.tif",
        masks("masks/{n}.tif", [0, 1, 2, 3], change=lambda m, _: Image.fromarray(np.uint16(m) * 300), format="TIFF"),
    ),
    "a palette for each file": (
        ["#000000", "#800000", "#008040", None],
        "Tile 1/images/image_part_00{n}.jpg",
        masks("Tile 1/masks/image_part_00{n}.png", [0, 1, 2, 3], change=with_own_palette),
    ),
    "kvasir": (BINARY, "images/cju{n}x.jpg", masks("masks/cju{n}x.jpg", [0, 255, 255, 0], format="JPEG")),
    "colours in jpeg": (
        ["water", "fish", "diver", "water"],
        "images/{n}.jpg",
        masks("masks/{n}.jpg", [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 0)], format="JPEG"),
        {"colors.txt": "water #000000\nfish #ff0000\ndiver #00ff00"},
    ),
    "soft grey levels": (
        ["0", "128", "255", "0"],
        "x/{n}.jpg",
        masks("y/{n}.png", [0, 128, 255, 0], change=lambda image, n: image.filter(ImageFilter.GaussianBlur(0.4))),
    ),
    "kitti": (
        ["0", "1", "2", "3"],
        "training/image_2/00{n}_10.png",
        masks("training/semantic/00{n}_10.png", range(4)) | masks("training/semantic_rgb/00{n}_10.png", COLOURS),
        masks("training/instance/00{n}_10.png", [0, 9, 5, 7]),
    ),
    "soft edges": (BINARY, "im/{n}.jpg", masks("gt/{n}.png", [0, 255, 255, 0], change=blurred)),
    "carvana": (
        BINARY,
        "train/0cdf_0{n}.jpg",
        masks("train_masks/0cdf_0{n}_mask.gif", [0, 255, 255, 0], format="GIF"),
        {"train_masks.csv": "img,rle_mask\n" + "".join(f"0cdf_0{n}.jpg,{n} 5\n" for n in NUMBERS)},
    ),
    "drive": (
        BINARY,
        "training/images/2{n}_training.tif",
        masks("training/1st_manual/2{n}_manual1.gif", [0, 255, 255, 0], format="GIF"),
        masks("training/mask/2{n}_training_mask.gif", [255, 255, 255, 0], format="GIF"),
    ),
    "isic": (
        BINARY,
        "ISIC2018_Task1-2_Training_Input/ISIC_000{n}.jpg",
        masks("ISIC2018_Task1_Training_GroundTruth/ISIC_000{n}_segmentation.png", [0, 255, 255, 0]),
    ),
    "a mask for each object": (
        BINARY,
        "stage1/0a{n}f/images/0a{n}f.png",
        masks("stage1/0a{n}f/masks/bc.png", [0, 255, 0, 0]) | masks("stage1/0a{n}f/masks/de.png", [0, 0, 255, 0]),
    ),
    "a folder for each patient": (
        BINARY,
        "TCGA_CS_494{n}/TCGA_CS_494{n}_1.tif",
        masks("TCGA_CS_494{n}/TCGA_CS_494{n}_1_mask.tif", [0, 255, 255, 0], format="TIFF"),
    ),
    "dark levels in jpeg": (
        ["0", "60", "120", "0"],
        "images/{n}.jpg",
        masks("masks/{n}.jpg", [0, 60, 120, 0], format="JPEG"),
    ),
    "both 1 and 255": (
        BINARY,
        "images/{n}.jpg",
        masks("masks/{n}.png", [0, 1, 1, 0]) | masks("masks/{n}.png", [0, 255, 255, 0], range(3)),
    ),
    "a negative void": (
        ["0", "1", "2", None],
        "images/{n}.jpg",
        masks("masks/{n}.tif", [1, 2, 3, 0], change=lambda m, _: Image.fromarray(np.int32(m) - 1), format="TIFF"),
    ),
    "a folder for each class": (
        ["background", "cat", "dog", "background"],
        "images/{n}.jpg",
        masks("masks/cat/{n}.png", [0, 255, 0, 0]) | masks("masks/dog/{n}.png", [0, 0, 1, 0]),
    ),
    "two drawings of one class": (
        BINARY,
        "images/{n}.jpg",
        masks("masks/alice/{n}.png", [0, 255, 255, 0]) | masks("masks/bob/{n}.png", [0, 255, 0, 0]),
    ),
    "a sheet that names the masks": (
        BINARY,
        "images/{n}.jpg",
        masks("masks/{n}.png", [0, 1, 1, 0]),
        {"metadata.csv": "image,mask\n" + "".join(f"images/{n}.jpg,masks/{n}.png\n" for n in NUMBERS)},
    ),
    "no telling word": (["0", "1", "2", "3"], "data/frame{n}.png", masks("data/frame{n}_P.png", [0, 1, 2, 3])),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_masks_are_read(tmp_path, name):
    names, pattern, *files = LAYOUTS[name]
    labels = labels_by_path(write(tmp_path, pictures(pattern), *files))
    assert sorted(labels) == [pattern.format(n=n) for n in NUMBERS]
    for n, label in enumerate(map(labels.get, sorted(labels))):
        read = np.array([*label.classes, None])[label.array(SIZE)]
        assert sorted(label.classes) == sorted(set(names) - {None})
        is_blurred = name in ("colours in jpeg", "soft grey levels")
        assert np.mean(read == np.array(names)[truth(n)]) >= (0.93 if is_blurred else 0.995)
        assert label_from_json(json.loads(json.dumps(label.to_json())), label.classes) == label


def test_a_mask_is_resized_as_pillow_does(tmp_path):
    label = labels_by_path(write(tmp_path, pictures("{n}.jpg"), masks("{n}.png", range(4))))["3.jpg"]
    for size in ((32, 48), (224, 224)):
        assert np.mean(label.array(size) == Image.fromarray(truth(3)).resize(size, Image.Resampling.NEAREST)) > 0.97


def test_numbered_objects_are_one_class(tmp_path):
    def objects(n):
        return encoded(Image.fromarray(np.minimum(np.indices(SIZE[::-1])[1] // 8, n + 1).astype(np.uint8)))

    data = write(tmp_path, pictures("PNGImages/P{n}.png"), {f"PedMasks/P{n}_mask.png": objects(n) for n in NUMBERS})
    assert kiteray.inspect(data).amounts == {"pixels": {"background": 8 * 8 * HEIGHT, "foreground": 8 * 72 * HEIGHT}}


def test_many_thin_indices_are_no_soft_edges(tmp_path):
    def striped(image, n):
        numbers = np.array(image)
        numbers[:, 50:] = np.arange(3, 33)
        return Image.fromarray(numbers)

    write(tmp_path, pictures("images/{n}.jpg"), masks("masks/{n}.png", [0, 1, 2, 40], change=striped))
    assert set(kiteray.inspect(tmp_path).classes) == set(map(str, [*range(33), 40]))


def test_a_picture_may_lack_the_mask_of_a_class(tmp_path):
    write(tmp_path, pictures("images/{n}.jpg"), masks("gt/{n}_cat.png", [0, 255, 0, 0]))
    write(tmp_path, masks("gt/{n}_dog.png", [0, 0, 255, 0], range(5)), {"gt/4_dog.png": "damaged"})
    found = kiteray.inspect(tmp_path)
    assert found.classes == {"background": 7, "cat": 7, "dog": 4}
    assert found.amounts["pixels"]["dog"] == sum(np.sum(truth(n) == 2) for n in range(4))
    assert [each.path for each in found.skipped] == ["gt/4_dog.png"]


def test_faulty_masks_are_listed_and_skipped(tmp_path):
    small = masks("masks/{n}.png", range(4), [0], lambda image, _: image.resize((40, 30)))
    write(tmp_path, pictures("images/{n}.jpg", range(10)), masks("masks/{n}.png", range(4), range(11)), small)
    (tmp_path / "masks/1.png").unlink()
    (tmp_path / "masks/2.png").write_bytes((tmp_path / "masks/2.png").read_bytes()[:70])
    found = kiteray.inspect(tmp_path)
    reasons = {each.path: each.reason for each in found.skipped}
    assert found.images == 7 and reasons.pop("masks/2.png").startswith("damaged")
    assert reasons == {
        "images/0.jpg": "it is 80 × 60, but its mask is 40 × 30",
        "images/1.jpg": "no label",
        "masks/10.png": "its picture is missing",
    }
    assert found.amounts["pixels"] == {str(k): sum(int((truth(n) == k).sum()) for n in range(3, 10)) for k in range(4)}


def test_a_mask_belongs_to_the_upright_picture(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = {"0.jpg": encoded(Image.new("RGB", SIZE[::-1]), "JPEG", exif=exif)}
    turned |= {"1.jpg": encoded(Image.new("RGB", SIZE), "JPEG", exif=exif)}
    found = kiteray.inspect(write(tmp_path, pictures("{n}.jpg"), turned, masks("{n}.png", range(4))))
    assert [each.path for each in found.skipped] == ["1.jpg"] and "EXIF" in found.skipped[0].reason


def test_namesakes_keep_to_their_splits(tmp_path):
    write(tmp_path, pictures("train/{n}.png"), masks("trainannot/{n}.png", [0, 1, 1, 0]))
    write(tmp_path, pictures("val/{n}.png", range(1, 8)), masks("valannot/{n}.png", [0, 2, 2, 0]))
    assert kiteray.inspect(tmp_path).classes == {"0": 8, "1": 8}
    assert kiteray.inspect(tmp_path, split="val").classes == {"0": 7, "2": 7}


def outline(left, top, right, bottom):
    """A box's polygon, with a corner cut off so that it is no rectangle."""
    return [left, top, right, top, right, bottom, left + 1, bottom, left, bottom - 1]


def coco_file(pattern, numbers=NUMBERS, shape=lambda n, k: [], more=()):
    def annotation(n, k):
        left, top, right, bottom = corners(n)[k]
        box = [left, top, right - left, bottom - top]
        return {"image_id": n, "category_id": 10 * k, "bbox": box, "segmentation": shape(n, k)}

    return json.dumps(
        {
            "images": [{"id": n, "file_name": pattern.format(n=n), "width": WIDTH, "height": HEIGHT} for n in numbers],
            "annotations": [*(annotation(n, k) for n in numbers for k in (1, 2)), *more],
            "categories": [{"id": 10 * k, "name": name} for k, name in enumerate(["pets", "cat", "dog", "yak"])],
        }
    )


def polygons(n, k):
    return [outline(*corners(n)[k])]


def run_lengths(n, k):
    """Compressed for one class, and as plain counts for the other."""
    inside = np.asfortranarray(truth(n) == k, np.uint8)
    changes = np.flatnonzero(np.diff(inside.ravel("F"))) + 1
    plain = np.diff([0, *changes, inside.size]).tolist()
    return {"size": [HEIGHT, WIDTH], "counts": coco.encode(inside)["counts"].decode() if k == 1 else plain}


def voc_file(n, size=SIZE, more=""):
    def one(name, box):
        pixels = zip(["xmin", "ymin", "xmax", "ymax"], np.add(box, [1, 1, 0, 0]), strict=True)  # VOC counts from 1
        sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in pixels)
        return f"<object><name>{name}</name><part><name>ear</name></part><bndbox>{sides}</bndbox></object>"

    objects = one("cat", corners(n)[1]) + one("dog", corners(n)[2]) + (more and one("cat", more))
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def yolo_files(pattern, is_outlined=False, numbers=NUMBERS):
    def line(k, left, top, right, bottom):
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        values = np.reshape(outline(left, top, right, bottom) if is_outlined else box, (-1, 2)) / SIZE
        return " ".join(map(str, [k - 1, *values.ravel()]))

    return {pattern.format(n=n): "\r\n".join(line(k, *box) for k, box in corners(n).items()) for n in numbers}


def changed(files, change):
    return {path: change(text) for path, text in files.items()}


def as_floats(text):
    return "\n".join(" ".join(f"{float(value):.18e}" for value in line.split()) for line in text.splitlines())


def with_keypoints(text):
    return "\n".join(f"{line} 0.2 0.2 2 0.3 0.3 2" for line in text.splitlines())


YOLO, VOC = yolo_files("{n}.txt"), {f"{n}.xml": voc_file(n) for n in NUMBERS}
IN_CHINESE = '<?xml version="1.0" encoding="GB2312"?><annotation><folder>图片</folder>'
YAML = {"data.yaml": "path: ../x\nnames:\n  0: cat\n  1: dog\n"}
BOXED = {
    "coco": (
        "train2017/00{n}.jpg",
        {f"annotations/{kind}_train2017.json": coco_file("00{n}.jpg") for kind in ("instances", "person_keypoints")},
    ),
    "coco from windows": ("data/{n}.jpg", {"labels.json": coco_file("C:\\me\\data\\{n}.jpg")}),
    "voc": ("JPEGImages/{n}.jpg", {f"Annotations/{n}.xml": voc_file(n) for n in NUMBERS}),
    "voc without sizes": ("{n}.jpg", {f"{n}.xml": voc_file(n, (0, 0)) for n in NUMBERS}),
    "ultralytics": ("train/images/{n}.jpg", yolo_files("train/labels/{n}.txt") | YAML),
    "darknet": (
        "obj_train_data/{n}.jpg",
        yolo_files("obj_train_data/{n}.txt")
        | {"obj.names": "cat\ndog\n", "train.txt": "".join(f"data/obj_train_data/{n}.jpg\n" for n in NUMBERS)},
    ),
    "yolo with a byte order mark": ("{n}.jpg", changed(YOLO | YAML, lambda text: text.encode("utf-8-sig"))),
    "yolo in utf-16": ("{n}.jpg", changed(YOLO | YAML, lambda text: text.encode("utf-16"))),
    "yolo from savetxt": ("{n}.jpg", changed(YOLO, as_floats) | YAML),
    "yolo with keypoints": (
        "{n}.jpg",
        changed(YOLO, with_keypoints) | changed(YAML, lambda y: y + "kpt_shape: [2, 3]"),
    ),
    "voc in utf-16": ("{n}.jpg", changed(VOC, lambda text: text.encode("utf-16"))),
    "voc in gb2312": ("{n}.jpg", changed(VOC, lambda text: text.replace("<annotation>", IN_CHINESE).encode("gbk"))),
    "voc with a stray byte": ("{n}.jpg", changed(VOC, lambda text: text.replace("ear", "\xe9").encode("latin-1"))),
    "voc with a namespace": (
        "{n}.jpg",
        changed(VOC, lambda text: text.replace("<annotation", '<annotation xmlns="a"')),
    ),
    "voc beside a sheet of one class": (
        "{n}.jpg",
        VOC
        | {"labels.csv": "filename,class,xmin,ymin,xmax,ymax\n" + "".join(f"{n}.jpg,cat,1,2,3,4\n" for n in NUMBERS)},
    ),
    "coco in utf-16": ("{n}.jpg", {"a.json": coco_file("{n}.jpg").encode("utf-16")}),
    "labelimg": ("{n}.jpg", yolo_files("{n}.txt") | {"classes.txt": "cat\ndog\n"}),
}
OUTLINED = {
    "coco polygons": ("{n}.jpg", {"_annotations.coco.json": coco_file("{n}.jpg", shape=polygons)}),
    "coco run lengths": ("{n}.jpg", {"_annotations.coco.json": coco_file("{n}.jpg", shape=run_lengths)}),
    "yolo polygons": ("images/train/{n}.jpg", yolo_files("labels/train/{n}.txt", is_outlined=True) | YAML),
}


@pytest.mark.parametrize("name", BOXED | OUTLINED)
def test_boxes_are_read(tmp_path, name):
    pattern, files = (BOXED | OUTLINED)[name]
    task = "detection" if name in OUTLINED else None
    labels = labels_by_path(write(tmp_path, pictures(pattern), files), task=task)
    for n in NUMBERS:
        label = labels[pattern.format(n=n)]
        assert (label.classes, label.numbers.tolist()) == (("cat", "dog"), [0, 1])
        assert label.corners * np.tile(SIZE, 2) == pytest.approx(np.array(list(corners(n).values())), abs=1e-3)
    found = kiteray.inspect(tmp_path, task=task)
    assert (found.amounts, found.skipped, found.warnings) == ({"boxes": {"cat": 8, "dog": 8}}, [], [])


@pytest.mark.parametrize("name", OUTLINED)
def test_outlines_serve_as_masks(tmp_path, name):
    pattern, files = OUTLINED[name]
    label = labels_by_path(write(tmp_path, pictures(pattern), files))[pattern.format(n=3)]
    assert label.classes == ("background", "cat", "dog") and np.sum(label.array(SIZE) != truth(3) % 3) <= 2
    assert label_from_json(json.loads(json.dumps(label.to_json())), label.classes) == label
    found = kiteray.inspect(tmp_path)
    assert found.amounts["pixels"]["cat"] == pytest.approx(sum(np.sum(truth(n) == 1) for n in NUMBERS), abs=8)
    assert "--task detection" in " ".join(found.notes)


def test_faulty_coco_annotations_are_listed_and_skipped(tmp_path):
    more = [
        {"image_id": 0, "category_id": 10, "bbox": [100, 5, 20, 20]},
        {"image_id": 1, "category_id": 10, "bbox": [70, 5, 11, 20]},  # it sticks out by a pixel, and is clipped
        {"image_id": 2, "category_id": 99, "bbox": [1, 1, 5, 5]},
        {"image_id": 3, "category_id": 10, "bbox": [1, "x"]},
        {"image_id": 4, "category_id": 10, "bbox": [1, 1, 5, 5], "iscrowd": 1},
        {"image_id": 5, "category_id": 30, "bbox": [1, 1, 5, 5]},
    ]
    found = kiteray.inspect(write(tmp_path, pictures("{n}.jpg"), {"a.json": coco_file("{n}.jpg", range(9), more=more)}))
    assert [each.path for each in found.skipped] == ["0.jpg", "2.jpg", "3.jpg", "8.jpg"]
    assert "outside" in found.skipped[0].reason and "no such file" in found.skipped[3].reason
    assert (found.images, found.amounts) == (8, {"boxes": {"cat": 9, "dog": 8}})
    assert "no object has: pets" in found.notes[0] and "only one picture: yak" in " ".join(found.warnings)


def test_faulty_voc_files_are_listed_and_skipped(tmp_path):
    files = {f"{n}.xml": voc_file(n) for n in range(1, 11)} | {
        "1.xml": "<annotation><object>",
        "4.xml": "<annotation/>",
    }
    files |= {"2.xml": voc_file(2, more=(5, 5, 500, 9)), "3.xml": voc_file(3, (80, 80))}
    found = kiteray.inspect(write(tmp_path, pictures("{n}.jpg", range(10)), files))
    assert [each.path for each in found.skipped] == ["0.jpg", "1.xml", "10.xml", "2.jpg", "3.jpg"]
    assert (found.images, found.amounts) == (7, {"boxes": {"cat": 6, "dog": 6}})


def test_yolo_pictures_may_hold_no_object(tmp_path):
    files = yolo_files("labels/{n}.txt") | {"labels/8.txt": "", "labels/10.txt": "0 0.5 oops"}
    found = kiteray.inspect(write(tmp_path, pictures("images/{n}.jpg", range(11)), files))
    assert (found.images, found.classes) == (10, {"0": 8, "1": 8}) and "images/9.jpg" in found.warnings[0]
    assert [each.path for each in found.skipped] == ["labels/10.txt"]


def test_yolo_is_found_though_few_pictures_hold_an_object(tmp_path):
    empty = {f"{n:03}.txt": "" for n in range(400)}
    few = {f"{100 + n}.txt": text for n, text in enumerate(list(YOLO.values())[:4], 3)}
    found = kiteray.inspect(write(tmp_path, pictures("{n:03}.jpg", range(400)), empty | few))
    assert (found.images, found.amounts) == (400, {"boxes": {"0": 4, "1": 4}})


@pytest.mark.parametrize(("settings", "unnamed"), [("names: [cat]", "1"), ("names: [cat, dog", "0, 1")])
def test_yolo_classes_without_names_bring_a_warning(tmp_path, settings, unnamed):
    found = kiteray.inspect(write(tmp_path, pictures("{n}.jpg"), YOLO, {"data.yaml": settings}))
    assert found.warnings == [f"No name could be read from data.yaml for the classes {unnamed}."]


@pytest.mark.parametrize(
    ("settings", "splits"),
    [
        ("train: ../spring/images\nval: /content/set/autumn/images/", {"train": 6, "val": 2}),
        ("train: [C:\\set\\spring\\images]\ntest: autumn/images\nval:", {"train": 6, "test": 2}),
        ("train: images\nval: images", {}),
    ],
)
def test_yolo_takes_its_splits_from_data_yaml(tmp_path, settings, splits):
    for folder, numbers in (("spring", range(6)), ("autumn", [6, 7])):
        write(tmp_path / folder, pictures("images/{n}.jpg", numbers), yolo_files("labels/{n}.txt", numbers=numbers))
    assert kiteray.inspect(write(tmp_path, {"data.yaml": f"{settings}\nnames: [cat, dog]"})).splits == splits


def test_voc_has_two_readings_each_with_its_own_splits(tmp_path):
    def listed(folder, **splits):
        return {f"ImageSets/{folder}/{name}.txt": "".join(f"p{n}\n" for n in own) for name, own in splits.items()}

    write(tmp_path, pictures("JPEGImages/p{n}.jpg", range(14)), masks("SegmentationClass/p{n}.png", range(4)))
    write(tmp_path, {f"Annotations/p{n}.xml": voc_file(n) for n in range(14)})
    write(tmp_path, listed("Main", trainval=range(12), val=range(3), test=[12, 13]))
    write(tmp_path, listed("Segmentation", train=range(6), val=[6, 7]))
    found = kiteray.inspect(tmp_path)
    assert (found.task, found.splits) == ("detection", {"train": 9, "val": 3, "test": 2})
    assert "--task segmentation" in found.notes[-1]
    assert kiteray.inspect(tmp_path, task="segmentation").splits == {"train": 6, "val": 2}


def test_coco_files_give_the_splits_of_one_folder(tmp_path):
    files = {"train.json": coco_file("{n}.jpg", range(6)), "val.json": coco_file("{n}.jpg", [6, 7])}
    assert kiteray.inspect(write(tmp_path, pictures("images/{n}.jpg"), files)).splits == {"train": 6, "val": 2}
    assert kiteray.inspect(tmp_path, labels="train.json", task="detection").images == 6


def test_folders_of_classes_with_masks_have_two_readings(tmp_path):
    for kind in ("crack", "dent"):
        write(tmp_path, pictures(kind + "/{n}.jpg"), masks(kind + "/{n}.png", [0, 255, 0, 0]))
    assert "--task classes" in kiteray.inspect(tmp_path).notes[-1]
    assert kiteray.inspect(tmp_path, task="classes").classes == {"crack": 8, "dent": 8}


@pytest.mark.parametrize(
    ("files", "task", "message"),
    [
        (yolo_files("{n}.txt"), "segmentation", "has boxes but no masks"),
        (masks("{n}.png", range(4)), "detection", "cannot be read for detection"),
        (masks("{n}.png", range(4)), "regression", "is a segmentation data set.*Leave out --task"),
        ({f"{n}.txt": "0 20 20 10 10" for n in NUMBERS}, None, "8 files, such as 0.txt.*in shares"),
        ({f"masks/{n}.npy": "an array" for n in NUMBERS}, "segmentation", "8 files, such as masks/0.npy"),
        (changed(VOC, lambda text: re.sub(r"(m..>)(\d+)", r"\1\2e-2", text)), None, "smaller than a pixel"),
        ({}, "detection", "no masks or boxes"),
        (masks("{n}.png", [0, 0, 0, 0]), None, "only one class"),
        ({"a.json": coco_file("{n}.jpg")[:-9]}, None, "a.json cannot be read as COCO"),
        ({f"{n}.txt": f"0 0.5 0.5 0.1 {0}" for n in NUMBERS}, None, "no usable object.*has no area"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, files, task, message):
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.inspect(write(tmp_path, pictures("{n}.jpg"), files), task=task)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared targets")
@pytest.mark.parametrize(
    ("name", "task", "images", "classes"),
    [
        ("camvid", "segmentation", 183, 11),
        ("white_cells", "segmentation", 300, 3),
        ("magnetic_tile", "segmentation", 392, 2),
        ("bccd_voc", "detection", 182, 3),
        ("chess_coco", "detection", 202, 12),
        ("blood_yolo", "detection", 168, 3),
    ],
)
def test_real_sets_open_without_flags(name, task, images, classes):
    found = kiteray.inspect(SHARED / f"{name}.zip")
    assert (found.task, found.images, len(found.classes)) == (task, images, classes)
