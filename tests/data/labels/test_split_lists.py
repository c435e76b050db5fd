"""Lists of the pictures in each split, beside masks or boxes."""

import json

import pytest

import kiteray
from downloads import files, labels_by_path, rows, write

FRAMES = {"a": range(5), "b": range(5), "c": range(3)}  # each video counts its frames from 0
VIDEOS = {
    path: content
    for video, frames in FRAMES.items()
    for part in (
        files(f"images/{video}/{{n}}.jpg", frames),
        files(f"labels/{video}/{{n}}.txt", frames, "0 0.5 0.5 0.{n}1 0.2"),
    )
    for path, content in part.items()
}
YAML = {"data.yaml": "train: lists/one.txt\nval: lists/two.txt\nnames: [ship]"}


def listed(videos, start="images/", separator="/"):
    return "".join(f"{start}{video}{separator}{n}.jpg\n" for video in videos for n in FRAMES[video])


def lists(training="lists/one.txt", validation="lists/two.txt", **spelling):
    return {training: listed("ab", **spelling), validation: listed("c", **spelling)}


WAYS = {
    "data.yaml": YAML | lists(start="../images/"),
    "absolute paths": YAML | lists(start="/home/ann/ships/images/"),
    "windows paths": YAML | lists(start="D:\\my ships\\images\\", separator="\\"),
    "lists on another machine": lists() | {"data.yaml": "train: [/mnt/x/one.txt]\nval: D:\\x\\two.txt"},
    "darknet": lists(start="data/images/") | {"obj.data": "train = data/one.txt\nvalid  = data/two.txt\neval=coco"},
    "usual names": lists("train.txt", "val.txt"),
    "longer names": lists("ships_train.txt", "ships_val.txt"),
    "a training list of everything": {"train.txt": listed("abc"), "val.txt": listed("c")},
    "only a validation list": {"val.txt": listed("c")},
    "a folder and a list": {"data.yaml": "train: [images/a, images/b]\nval: v.txt", "v.txt": listed("c")},
    "one fold of two": lists("f0_train.txt", "f0_val.txt")
    | {"f1_train.txt": listed("bc"), "f1_val.txt": listed("a"), "data.yaml": "train: f0_train.txt\nval: f0_val.txt"},
    "json": {"splits.json": json.dumps({"train": listed("ab").split(), "val": listed("c").split()})},
    "csv": {"a.csv": "file,split\n" + listed("ab").replace("\n", ",train\n") + listed("c").replace("\n", ",val\n")},
}


@pytest.mark.parametrize("name", WAYS)
def test_lists_part_pictures_of_the_same_name(tmp_path, name):
    found = kiteray.inspect(write(tmp_path, VIDEOS, WAYS[name]))
    assert (found.task, found.splits) == ("detection", {"train": 10, "val": 3})
    assert sorted(labels_by_path(tmp_path)) == listed("ab").split()
    assert ["f1_val.txt" in each for each in found.warnings] == [True] * ("fold of" in name)


def test_a_darknet_file_says_which_names_are_used(tmp_path):
    names = {"obj.data": "names = cfg/ships.names", "coco.names": "person", "ships.names": "ship"}
    found = kiteray.inspect(write(tmp_path, VIDEOS, names))
    assert found.classes == {"ship": 13} and "class names in coco.names" in found.warnings[0]


@pytest.mark.parametrize(
    ("others", "warning"),
    [
        (YAML, "names lists/two.txt as the val split, but it is missing"),
        ({"train.txt": rows("", "{n}", [3, 4]), "val.txt": "0\n1"}, "lines of val.txt, such as 0, fit pictures in"),
        (
            lists("train0.txt", "val0.txt")
            | {"train1.txt": listed("c"), "val1.txt": listed("a"), "val2.txt": listed("b")},
            "val0.txt",
        ),
        (lists("f0_train.txt", "f0_val.txt") | {"f1_train.txt": listed("bc"), "f1_val.txt": listed("a")}, "f0_val.txt"),
    ],
    ids=["missing", "bare stems", "numbered folds", "named folds"],
)
def test_lists_that_cannot_be_followed_are_named(tmp_path, others, warning):
    found = kiteray.inspect(write(tmp_path, VIDEOS, others))
    assert found.images == 13 and warning in " ".join(found.warnings)
