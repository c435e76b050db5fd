"""Files that look like labels and are not read, beside folders that would pass for the classes."""

import json

import pytest

import kiteray
from downloads import FOUR_EACH, NUMBERS, files, kind, rows, write

LOTS = files("north/p{n}.jpg", range(6)) | files("south/p{n}.jpg", range(6, 12))
CLASSES = files("{kind}/p{n}.jpg")
SHEET = rows("Bild;Befund", "p{n}.jpg;{kind}ä")


def beside(suffix, content, images=LOTS):
    return {path.replace(".jpg", suffix): content(n) for n, path in enumerate(images)}


UNREAD = {
    "boxes in pixels": ("north/p0.txt", beside(".txt", lambda n: f"3 4 12 1{n} {n % 3}\n")),
    "boxes with commas": ("gt/gt_p0.txt", files("gt/gt_p{n}.txt", content="1,2,9,2,9,8,1,8,{kind}")),
    "dota": ("txt/p0.txt", files("txt/p{n}.txt", content="gsd:0.1\n1 2 9 2 9 8 1 8 {kind} 0\n")),
    "kitti": ("north/p0.txt", beside(".txt", lambda n: f"{kind(n)} 0.00 0 -1.57 5.9 1.5 12.2 9.7 1.6")),
    "a name in each file": ("north/p0.txt", beside(".txt", kind)),
    "a measurement in each file": ("north/p0.txt", beside(".txt", lambda n: f"{n}.5")),
    "json that names its folder": (
        "north/p0.json",
        beside(".json", lambda n: json.dumps({"lot": "north" if n < 6 else "south", "defects": [[1, 2, n, 4]]})),
    ),
    "yolo under other names": ("labels/0.txt", files("labels/{n}.txt", content="{k} 0.5 0.5 0.2 0.2")),
    "voc under other names": ("x/0.xml", files("x/{n}.xml", content="<annotation><object/></annotation>")),
    "coco for other images": ("a.json", {"a.json": '{"categories": [], "annotations": [{"image_id": 7, "bbox": 0}]}'}),
    "only the faulty pictures": ("x/p0.txt", files("x/p{n}.txt", range(0, 12, 3), "3 4 12 1{n}")),
    "any extension": ("north/p0.anno", beside(".anno", lambda n: f"3 4 12 1{n} 2")),
    "xml": ("north/p0.xml", beside(".xml", lambda n: f'<image><defect type="{kind(n)}" x="1" y="2"/></image>')),
    "supervisely": ("north/p0.jpg.json", beside(".jpg.json", lambda n: '{"objects": [{"classTitle": "dent"}]}')),
    "json with labels": ("north/p0.json", beside(".json", lambda n: json.dumps({"label": kind(n), "id": n}))),
    "csv": ("north/p0.csv", beside(".csv", lambda n: f"x,y,w,h,type\n1,2,3,{n},dent")),
    "matlab": ("x/GT_p0.mat", files("x/GT_p{n}.mat", content="MATLAB 5.0")),
    "arrays": ("north/p0_seg.npy", beside("_seg.npy", lambda n: b"\x93NUMPY")),
    "utf-16": ("not UTF-8", beside(".txt", lambda n: f"{n % 3} 0.5 0.5 0.2 0.2".encode("utf-16-le"))),
    "a sheet in cp1252": ("Befunde.csv, line 2: not UTF-8", {"Befunde.csv": SHEET.encode("cp1252")}),
    "a sheet in utf-16": ("export.txt.* not UTF-8", {"export.txt": SHEET.encode("utf-16")}),
    "a sheet whose names are garbled": ("a.csv is not UTF-8", {"a.csv": SHEET.replace("\np", "\né").encode("cp1252")}),
    "json that is cut short": ("a.json", {"a.json": "[" + rows("", '{{"file": "p{n}.jpg", "label": "{kind}"}},')}),
    "one xml file": ("all.xml", {"all.xml": rows("<set>", '<image file="p{n}.jpg" class="{kind}"/>')}),
    "one matlab file": ("imagelabels.mat", {"imagelabels.mat": "MATLAB 5.0"}),
    "an old workbook": ("labels.xls", {"labels.xls": b"\xd0\xcf"}),
    "labels in order": ("labels.txt", {"labels.txt": rows("", "{kind}")}),
    "a list of boxes": ("train.txt", {"train.txt": rows("", "p{n}.jpg 1,2,9,1{n},{k}")}),
}


@pytest.mark.parametrize("name", UNREAD)
def test_folders_are_no_stand_in_for_labels_that_are_not_read(tmp_path, name):
    named, others = UNREAD[name]
    with pytest.raises(kiteray.InputError, match=f"(?s){named}.*--labels-from folders"):
        kiteray.inspect(write(tmp_path, LOTS, others))
    assert kiteray.inspect(tmp_path, labels_from="folders").classes == {"north": 6, "south": 6}


def test_neither_are_the_files_names(tmp_path):
    with pytest.raises(kiteray.InputError, match=r"(?s)\.txt.*--labels-from names"):
        kiteray.inspect(write(tmp_path, files("{kind}_{n}.jpg"), files("{kind}_{n}.txt", content="3 4 12 1{n}")))


HARMLESS = {
    "captions": beside(".txt", lambda n: f"a photo of 2 animals in a field, taken on day {n}", CLASSES),
    "camera data": beside(".json", lambda n: json.dumps({"iso": 100, "exposure": 0.01, "title": n}), CLASSES),
    "the folders' names": beside(".txt", kind, CLASSES),
    "codes for the folders": beside(".txt", lambda n: str(n % 3), CLASSES),
    "checksums": {"md5sums.txt": rows("", "d41d8cd98f00b204e9800998ecf842{n:02}  {kind}/p{n}.jpg")},
    "a log": {"log.txt": rows("started", "saved {kind}/p{n}.jpg, which took a while")},
    "captions about boxes": beside(".txt", lambda n: f"a brown box, with {n} animals on top of it", CLASSES),
    "a guide": {"annotation_guide.txt": "Classes:\n" + rows("", "Rule {n} is that each animal must be in view.")},
    "a label encoder": {"label_encoder.pkl": b"\x80\x04"},
    "more classes": {"labels.txt": "owl\nfox\nelk\n" + rows("", "breed {n}")},
    "a model": {"model.pkl": b"\x80\x04"},
}


@pytest.mark.parametrize("name", HARMLESS)
def test_other_files_are_named_in_a_note_at_most(tmp_path, name):
    found = kiteray.inspect(write(tmp_path, CLASSES, HARMLESS[name]))
    assert (found.classes, found.warnings) == (FOUR_EACH, [])


def test_annotations_that_repeat_the_folders_are_harmless(tmp_path):
    objects = files("Annotation/n0{k}/p{n}", content="<annotation><object><name>{kind}</name></object></annotation>")
    found = kiteray.inspect(write(tmp_path, files("Images/n0{k}/p{n}.jpg"), objects))
    assert (len(found.classes), found.warnings) == (3, []) and "Annotation/n00/p0" in " ".join(found.notes)


def test_unread_files_beside_a_sheet_that_is_used_bring_a_warning(tmp_path):
    others = {"train.csv": rows("file,label", "p{n}.jpg,{kind}"), "val.csv": SHEET.encode("cp1252")}
    found = kiteray.inspect(write(tmp_path, files("p{n}.jpg"), others))
    assert found.classes == FOUR_EACH and "val.csv, line 2: not UTF-8" in found.warnings[0]


@pytest.mark.parametrize(
    ("images", "others", "warning"),
    [
        (LOTS, {"classes.txt": "dent\nrust"}, "class names in classes.txt, since the classes are north, south"),
        (files("{k}/p{n}.jpg"), {"label_map.json": '{"0": "owl", "1": "fox", "2": "elk"}'}, "in label_map.json"),
        (LOTS, {"obj.names": "Käfer".encode("cp1252")}, "obj.names, which is not UTF-8"),
        (CLASSES, {"test_list.txt": rows("", "{kind}/p{n}.jpg", range(3))}, "splits in test_list.txt"),
        (
            files("train/{kind}/p{n}.jpg") | files("val/{kind}/q{n}.jpg"),
            {"a.csv": rows("file,split", "p{n}.jpg,train", NUMBERS[:6]) + rows("", "p{n}.jpg,test", NUMBERS[6:])},
            "splits in a.csv",
        ),
    ],
    ids=["classes", "names for numbers", "not utf-8", "a test list", "a sheet beside folders of splits"],
)
def test_a_list_that_goes_unused_is_named(tmp_path, images, others, warning):
    [found] = kiteray.inspect(write(tmp_path, images, others)).warnings
    assert warning in found
