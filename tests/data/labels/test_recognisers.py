"""Finding the labels in data sets as they are downloaded."""

import json
import shlex
import shutil

import pytest

import kiteray
from downloads import (
    FOUR_EACH,
    KINDS,
    MASK,
    NUMBERS,
    encoded,
    expected,
    files,
    kind,
    labels_by_path,
    photo,
    rows,
    write,
)

LATER = range(12, 18)
CLASSES = files("{kind}/{n}.jpg")
BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
VOC = "<annotation><object><name>{kind}</name>" + BOX + "</object></annotation>"


def one_hot(header, pattern, off="0", on="1"):
    lines = (pattern.format(n=n) + ",".join(on if name == kind(n) else off for name in KINDS) for n in NUMBERS)
    return "\n".join([header + ",".join(KINDS), *lines])


def coco(pattern, numbers=NUMBERS, **more):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": pattern.format(n=n, kind=kind(n))} for n in numbers],
            "annotations": [{"image_id": n, "category_id": n % 3, **more} for n in numbers],
            "categories": [{"id": k, "name": name} for k, name in enumerate(KINDS)],
        }
    )


def label_studio(n):
    result = [{"type": "choices", "value": {"choices": [kind(n)]}}]
    return {"id": n, "data": {"image": f"/data/upload/3/0a1b2c3d-my%20p{n}.jpg"}, "annotations": [{"result": result}]}


# The files that are ranked with their labels, the splits' sizes, and everything else in the download.
READ = {
    "kaggle, with test ids that repeat the training ids": (
        expected("train_images/{n}.jpg"),
        {"train": 12, "test": 12},
        files("test_images/{n}.jpg"),
        {"train.csv": rows("id,label", "{n},{kind}"), "test.csv": rows("id", "{n}")},
        {"sample_submission.csv": rows("id,label", "{n},owl"), "classes.csv": "id,name\n0,owl\n1,fox\n2,elk\n"},
    ),
    "a sheet for each split": (
        expected("data/train/{n}.jpg"),
        {"train": 12, "val": 6},
        files("data/valid/{n}.jpg", range(6)),
        {"train_labels.csv": rows("file,grade", "{n}.jpg,{kind}")},
        {"valid_labels.csv": rows("file,grade", "{n}.jpg,{kind}", range(6))},
    ),
    "one sheet with a split column": (
        expected("train/{n}.jpg"),
        {"train": 12, "test": 6},
        files("test/{n}.jpg", range(6)),
        {"all.csv": rows("file,label,split", "{n}.jpg,{kind},train") + rows("", "{n}.jpg,{kind},test", range(6))},
    ),
    "ham10000": (
        expected("HAM_images_part_1/I_{n}.jpg", numbers=range(6))
        | expected("HAM_images_part_2/I_{n}.jpg", numbers=range(6, 12)),
        {},
        {"HAM_metadata.csv": rows("lesion_id,image_id,dx,dx_type,age", "L{n},I_{n},{kind},histo,5{k}")},
        {"hmnist_8_8.csv": rows("pixel0,pixel1,label", "{k},7,{k}")},
    ),
    "metadata.csv that gives no folders": (
        expected("imgs_part_{k}/p{n}.png"),
        {},
        {"metadata.csv": rows("img_id,age,diagnostic", "p{n}.png,{n},{kind}")},
    ),
    "isic": (
        expected("ISIC_Training_Input/I_{n}.jpg"),
        {"train": 12, "test": 6},
        files("ISIC_Test_Input/I_{n}.jpg", LATER),
        {"ISIC_Training_GroundTruth.csv": one_hot("image,", "I_{n},", "0.0", "1.0")},
        {"ISIC_Training_Metadata.csv": rows("image,age,site", "I_{n},{n},arm")},
    ),
    "roboflow's _classes.csv": (
        expected("train/{n}.jpg"),
        {"train": 12, "val": 12},
        files("valid/{n}.jpg"),
        dict.fromkeys(("train/_classes.csv", "valid/_classes.csv"), one_hot("filename, ", "{n}.jpg, ")),
    ),
    "imagenet": (
        expected("ILSVRC/Data/CLS-LOC/train/{kind}/t{n}.JPEG"),
        {"train": 12, "val": 6},
        files("ILSVRC/Data/CLS-LOC/val/v{n}.JPEG", LATER),
        files("ILSVRC/Annotations/CLS-LOC/train/{kind}/t{n}.xml", content=VOC),
        {"LOC_val_solution.csv": rows("ImageId,PredictionString", "v{n},{kind} 1 2 3 {n}", LATER)},
    ),
    "tiny imagenet": (
        expected("tiny/train/{kind}/images/t{n}.JPEG"),
        {"train": 12, "val": 6, "test": 6},
        files("tiny/val/images/v{n}.JPEG", LATER) | files("tiny/test/images/x{n}.JPEG", LATER),
        {
            f"tiny/train/{kind(k)}/{kind(k)}_boxes.txt": rows("", "t{n}.JPEG\t{n}\t2\t9\t9", NUMBERS[k::3])
            for k in range(3)
        },
        {"tiny/val/val_annotations.txt": rows("", "v{n}.JPEG\t{kind}\t0\t2\t9\t9", LATER)},
    ),
    "cub": (
        expected("cub/images/{kind}/b{n}.jpg"),
        {"train": 12, "test": 6},
        files("cub/images/{kind}/b{n}.jpg", LATER) | files("segmentations/{kind}/b{n}.png", range(18), MASK),
        {"cub/images.txt": rows("", "{n} {kind}/b{n}.jpg", range(18)), "cub/classes.txt": "0 owl\n1 fox\n2 elk\n"},
        {"cub/image_class_labels.txt": rows("", "{n} {k}", range(18))},
        {"cub/train_test_split.txt": rows("", "{n} 1") + rows("", "{n} 0", LATER)},
    ),
    "food-101": (
        expected("images/{kind}/{n}.jpg"),
        {"train": 12, "test": 6},
        files("images/{kind}/{n}.jpg", LATER),
        {"meta/train.txt": rows("", "{kind}/{n}"), "meta/test.txt": rows("", "{kind}/{n}", LATER)},
        {"meta/train.json": json.dumps({kind(k): [f"{kind(k)}/{n}" for n in NUMBERS[k::3]] for k in range(3)})},
        {"meta/classes.txt": "owl\nfox\nelk\n"},
    ),
    "oxford pets": (
        expected("images/big_{kind}_{n}.jpg", "big_{kind}"),
        {"train": 12, "test": 6},
        files("images/big_{kind}_{n}.jpg", LATER) | files("annotations/trimaps/big_{kind}_{n}.png", range(18), MASK),
        files("annotations/xmls/big_{kind}_{n}.xml", content=VOC),
        {"annotations/list.txt": rows("#Image CLASS-ID SPECIES BREED", "big_{kind}_{n} {k} 1 {k}", range(18))},
        {"annotations/trainval.txt": rows("", "big_{kind}_{n} {k} 1 {k}")},
        {"annotations/test.txt": rows("", "big_{kind}_{n} {k} 1 {k}", LATER)},
    ),
    "dogs vs cats": (
        expected("train/train/{kind}.{n}.jpg"),
        {"train": 12, "test": 6},
        files("test1/test1/{n}.jpg", LATER),
        {"sampleSubmission.csv": rows("id,label", "{n},0", LATER)},
    ),
    "lists with spaces in paths and labels": (
        expected("my pictures/a {n}.jpg", "red {kind}"),
        {},
        {"list.txt": rows("", "my pictures/a {n}.jpg red {kind}")},
    ),
    "a label studio export": (
        expected("files/my p{n}.jpg"),
        {},
        {"project-3.json": json.dumps(list(map(label_studio, NUMBERS)))},
    ),
    "a json mapping": (expected("{n}.jpg"), {}, {"truth.json": json.dumps(expected("{n}.jpg"))}),
    "coco without boxes": (expected("images/{n}.jpg"), {}, {"animals.json": coco("{n}.jpg")}),
    "ids that lost their zeros": (expected("images/{n:05}.jpg"), {}, {"a.csv": rows("id,bird", "{n},{kind}")}),
    "ids with a point": (expected("images/{n}.jpg"), {}, {"a.csv": rows("id,bird", "{n}.0,{kind}")}),
    "names that repeat in each folder": (
        expected("batch_{k}/1.jpg", numbers=range(3)) | expected("batch_{k}/2.jpg", numbers=range(3)),
        {},
        {
            "a.csv": rows("file,where,label", "1.jpg,batch_{k},{kind}", range(3))
            + rows("", "2.jpg,batch_{k},{kind}", range(3))
        },
    ),
    "classes in parts": (expected("part1/{kind}/{n}.jpg") | expected("part2/{kind}/{n}.jpg", numbers=LATER), {}),
    "unlabelled leftovers": (expected("{kind}/{n}.jpg"), {}, files("unlabeled/{n}.jpg") | files("test/{n}.jpg")),
    "masks in each class": (expected("{kind}/images/{n}.png"), {}, files("{kind}/masks/{n}.png", content=MASK)),
    "masks beside the pictures": (expected("{kind}/p ({n}).png"), {}, files("{kind}/p ({n})_mask.png", content=MASK)),
    "boxes that confirm the folders": (expected("{kind}/{n}.jpg"), {}, files("{kind}/{n}.xml", content=VOC)),
}


@pytest.fixture(params=["folder", "zip"])
def pack(request, tmp_path):
    def pack(*parts):
        root = write(tmp_path / "my data", *parts)
        return root if request.param == "folder" else shutil.make_archive(root, "zip", root)

    return pack


def pictures(labels):
    return {path: encoded(photo(number)) for number, path in enumerate(labels)}


def commands_in(error):
    """The keywords of `inspect` for each command that an error offers."""
    commands = [shlex.split(line)[2:] for line in str(error).splitlines() if line.strip().startswith("kiteray ")]
    return [{flag[2:].replace("-", "_"): value for flag, value in zip(c[::2], c[1::2], strict=True)} for c in commands]


@pytest.mark.parametrize("name", READ)
def test_downloads_are_read(pack, name):
    labels, splits, *rest = READ[name]
    data = pack(pictures(labels), *rest)
    assert labels_by_path(data) == labels
    assert kiteray.inspect(data).splits == splits


@pytest.mark.parametrize("name", ["imagenet", "tiny imagenet"])
def test_a_list_labels_the_validation_images_that_lie_in_no_class(pack, name):
    labels, _, *rest = READ[name]
    found = kiteray.inspect(pack(pictures(labels), *rest), split="val")
    assert found.classes == dict.fromkeys(KINDS, 2) and "for 6 images" in found.labels_from


@pytest.mark.parametrize(
    "extra",
    [
        {"README.txt": "Pictures such as 1.jpg come from the zoo.", "LICENSE": "MIT"},
        {"prices.csv": rows("id,label", "{n},item {n}", range(3))},
        {"notes.txt": "3 people took these\n1 of them twice\n", "broken.json": "[1,", "old.xlsx": "none"},
        {
            "credits.csv": rows("file,photographer", "{kind}/{n}.jpg,ann", range(6))
            + rows("", "{kind}/{n}.jpg,bo", range(6, 12))
        },
        {"sizes.csv": rows("file,width,height", "{kind}/{n}.jpg,16,{n}")},
        {"labels.csv": rows("file,label", "{n}.jpg,{k}")},
        {"metadata.csv": "name,value\nyear,2024\n"},
        files("train/{n}.jpg") | files("masks/{n}.png") | files("images/{n}.jpg"),
        files("{kind}/{n}.png"),
        files("with_mask/{n}_mask.jpg"),
    ],
    ids=range(10),
)
def test_ordinary_folders_stay_as_they_are(pack, extra):
    images = [path for path in CLASSES | extra if path.endswith((".jpg", ".png"))]
    assert labels_by_path(pack(CLASSES, extra)) == {path: path.partition("/")[0] for path in images}


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("valid", "invalid"), ("cat_images", "dog_images"), "12"])
def test_two_classes_may_sound_like_storage(pack, names):
    assert kiteray.inspect(pack(*(files(name + "/{n}.jpg") for name in names))).classes == dict.fromkeys(names, 12)


@pytest.mark.parametrize(
    "names", [("train2017", "val2017"), ("cars_train", "cars_test"), ("images_001", "images_002"), ("Part 1", "Part 2")]
)
def test_folders_that_only_store_images_are_not_classes(pack, names):
    with pytest.raises(kiteray.InputError, match="no folders of classes"):
        kiteray.inspect(pack(*(files(name + "/IMG_{n}.jpg") for name in names)))


DENSE = {
    "coco": ("detection", files("train2017/{n}.jpg"), {"annotations/train.json": coco("{n}.jpg", bbox=[1, 1, 5, 5])}),
    "coco by camera": (
        "detection",
        files("north/{n}.jpg", range(6)) | files("south/{n}.jpg", range(6, 12)),
        {"boxes.json": coco("{n}.jpg", bbox=[1, 1, 5, 5])},
    ),
    "two years of voc": (
        "detection",
        files("VOC2007/JPEGImages/{n}.jpg") | files("VOC2012/JPEGImages/{n}.jpg", LATER),
        files("VOC2007/Annotations/{n}.xml", content=VOC) | files("VOC2012/Annotations/{n}.xml", LATER, VOC),
        {"VOC2007/ImageSets/Main/owl_train.txt": rows("", "{n} -1") + "0 1\n"},
    ),
    "yolo": (
        "detection",
        files("images/train/{kind}{n}.jpg"),
        files("labels/train/{kind}{n}.txt", content="{k} 0.5 0.5 0.1 0.1"),
    ),
    "yolo outlines": ("segmentation", files("{n}.jpg"), files("{n}.txt", content="{k} 0.1 0.1 0.5 0.1 0.5 0.5\n")),
    "a row for each box": (
        "detection",
        files("train/{n}.jpg"),
        {"train/_annotations.csv": rows("filename,class,xmin", "{n}.jpg,{kind},1") + rows("", "{n}.jpg,owl,2")},
    ),
    "run lengths": (
        "segmentation",
        files("train/{n}.jpg"),
        {"train.csv": rows("ImageId,EncodedPixels", "{n}.jpg,{n} 5")},
    ),
    "a folder of masks": ("segmentation", files("images/{n}.jpg"), files("masks/{n}.png", content=MASK)),
    "camvid": ("segmentation", files("train/{n}.png"), files("trainannot/{n}.png", content=MASK)),
    "cityscapes": (
        "segmentation",
        files("leftImg8bit/train/{kind}/{kind}_{n}_leftImg8bit.png"),
        files("gtFine/train/{kind}/{kind}_{n}_gtFine_color.png", content=MASK),
    ),
    "a folder for each image": (
        "segmentation",
        files("id{n}/images/a{n}.png"),
        files("id{n}/masks/b.png", content=MASK),
    ),
    "marked names": ("segmentation", files("{n}_sat.jpg"), files("{n}_mask.png", content=MASK)),
    "the same stem": ("segmentation", CLASSES, files("{kind}/{n}.png", content=MASK)),
}


IN_SHEETS = ("a row for each box", "run lengths")


@pytest.mark.parametrize("name", [name for name in DENSE if name not in IN_SHEETS])
def test_masks_and_boxes_are_read(pack, name):
    task, pictures, *parts = DENSE[name]
    found = kiteray.inspect(pack(pictures, *parts))
    assert (found.task, found.images, found.skipped) == (task, len(pictures), [])


@pytest.mark.parametrize("name", IN_SHEETS)
def test_masks_and_boxes_in_sheets_are_named_and_any_offered_command_works(pack, name):
    task, *parts = DENSE[name]
    with pytest.raises(kiteray.InputError, match=f"is a {task} data set") as raised:
        kiteray.inspect(pack(*parts))
    assert all(kiteray.inspect(**keywords).images >= 12 for keywords in commands_in(raised.value))


def test_rival_readings_are_refused_with_a_command_for_each(pack):
    sheets = {"it's labels.csv": rows("file,label", "{n}.jpg,day", range(6)) + rows("", "{n}.jpg,night", range(6, 12))}
    with pytest.raises(kiteray.InputError, match="2 ways") as raised:
        kiteray.inspect(pack(CLASSES, sheets))
    assert [kiteray.inspect(**each).classes for each in commands_in(raised.value)] == [
        {"day": 6, "night": 6},
        FOUR_EACH,
    ]


def test_rival_columns_are_refused_with_a_command_for_each(pack):
    with pytest.raises(kiteray.InputError, match="several columns") as raised:
        kiteray.inspect(pack(files("train/{n}.jpg"), {"train.csv": rows("id,animal,pen no", "{n},{kind},p{k}")}))
    found = [sorted(kiteray.inspect(**each).classes) for each in commands_in(raised.value)]
    assert found == [sorted(KINDS), ["p0", "p1", "p2"]]


def test_a_sheet_that_cannot_be_read_is_named(pack):
    with pytest.raises(kiteray.InputError, match=r"meta/train\.csv.*not UTF-8"):
        kiteray.inspect(
            pack(files("a/{n}.jpg"), {"meta/train.csv": rows("id,label", "{n}.jpg,{kind}").encode("utf-16")})
        )


def test_a_sheet_that_is_passed_over_is_mentioned(pack):
    found = kiteray.inspect(
        pack(CLASSES, {"x.csv": rows("file,grade", "{n}.jpg,a", range(6)) + rows("", "{n}.jpg,b", range(6, 12))})
    )
    assert found.classes == FOUR_EACH and "Not used: labels in x.csv" in found.warnings[0]


def test_a_nested_copy_is_left_out_but_namesakes_are_not(pack):
    originals = pictures(CLASSES)
    data = pack(originals, {f"zoo/{path}": data for path, data in originals.items()}, files("owl/more/{n}.jpg", [0, 3]))
    found = kiteray.inspect(data)
    assert (found.classes, found.left_out) == (
        FOUR_EACH | {"owl": 6},
        ["12 images in zoo, which repeat those higher up"],
    )


def test_mvtec_has_its_classes_in_the_test_split(pack):
    data = pack(
        files("train/good/{n}.png"),
        files("test/{kind}/{n}.png"),
        files("ground_truth/{kind}/{n}_mask.png", content=MASK),
    )
    with pytest.raises(kiteray.InputError, match="pass --split test"):
        kiteray.inspect(data)
    found = kiteray.inspect(data, split="all")
    assert found.classes == FOUR_EACH | {"good": 12} and found.left_out[0].startswith("12 masks")


def test_labels_from_the_last_folder_or_from_numbers_in_names(pack):
    data = pack(files("train/p{n}/{kind}/images/{k}_{n}.jpg"), files("train/p{n}/other/images/9_{n}.jpg"))
    assert "--labels-from last-folder" in kiteray.inspect(data).warnings[0]
    assert kiteray.inspect(data, labels_from="last-folder").classes == FOUR_EACH | {"other": 12}
    assert kiteray.inspect(data, labels_from="names").classes == {"0": 4, "1": 4, "2": 4, "9": 12}


def test_archives_in_a_folder_are_read_in_place(tmp_path):
    shutil.make_archive(tmp_path / "data/train", "zip", write(tmp_path / "a", files("train/{n}.jpg")))
    shutil.make_archive(tmp_path / "data/test", "zip", write(tmp_path / "b", files("test/{n}.jpg")))
    data = write(tmp_path / "data", {"trainLabels.csv": rows("id,label", "{n},{kind}")})
    assert labels_by_path(data) == expected("train.zip/train/{n}.jpg")


def test_a_split_that_lacks_classes_is_warned_of(pack):
    found = kiteray.inspect(pack(files("train/{kind}/{n}.jpg"), files("val/{kind}/{n}.jpg", [0, 1])))
    assert found.warnings == ["The val split lacks 1 of the 3 classes: elk."]


def test_a_sheet_for_one_oddly_named_folder_is_not_passed_over(pack):
    data = pack(files("fundus/{n}.jpg"), files("retina/{n}.jpg", LATER), {"train.csv": rows("id,label", "{n},{kind}")})
    with pytest.raises(kiteray.InputError, match=r"labels in train\.csv"):
        kiteray.inspect(data)
