"""Label sheets: their formats, how they are joined to images, and how their cells become labels."""

import io
import json
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

import kiteray
from downloads import FOUR_EACH, KINDS, NUMBERS, encoded, expected, files, kind, labels_by_path, photo, rows, write

IMAGES = files("images/{n}.jpg")


@pytest.fixture
def read(tmp_path):
    def read(content, name="sheet.csv", **settings):
        found = labels_by_path(write(tmp_path, IMAGES, {name: content}) / name, **settings)
        return [found.get(path) for path in IMAGES]

    return read


@pytest.mark.parametrize("is_zip", [False, True])
def test_a_given_sheet_is_joined_within_its_split(tmp_path, is_zip):
    data = write(tmp_path / "data", files("train/{n}.jpg", range(11)), files("test/{n}.jpg"))
    data = shutil.make_archive(data, "zip", data) if is_zip else data
    write(tmp_path, {name: rows("id,label", "{n},{kind}") for name in ("train.csv", "test.csv")})
    assert labels_by_path(data, labels=tmp_path / "train.csv") == expected("train/{n}.jpg", numbers=range(11))
    assert labels_by_path(data, labels=tmp_path / "test.csv") == expected("test/{n}.jpg")
    assert [item.path for item in kiteray.inspect(data, labels=tmp_path / "train.csv").skipped] == ["11"]


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    data = write(
        tmp_path, files("a/{n}.jpg", range(11)), files("b/{n}.jpg"), {"x.csv": rows("path,label", "a/{n}.jpg,{kind}")}
    )
    assert [(item.path, item.reason) for item in kiteray.inspect(data / "x.csv").skipped] == [
        ("a/11.jpg", "no such file")
    ]


def test_namesakes_are_refused_until_a_root_decides(tmp_path):
    data = write(tmp_path / "data", files("small/{n}.jpg"), files("large/{n}.jpg"))
    sheet = write(tmp_path, {"x.csv": rows("id,label", "{n},{kind}")}) / "x.csv"
    with pytest.raises(kiteray.InputError, match=r"x\.csv, line 2: 0 could be large/0\.jpg or small/0\.jpg"):
        kiteray.inspect(data, labels=sheet)
    assert labels_by_path(data, labels=sheet, image_root=data / "large") == expected("large/{n}.jpg")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "gone.csv"}, "gone.csv does not exist"),
        ({"labels": "other.csv"}, "other.csv names none of the images"),
        ({"labels": "other.csv", "labels_from": "names"}, "not both"),
        ({"labels_from": "name"}, "labels-from must be"),
    ],
)
def test_a_wrong_sheet_is_named(tmp_path, settings, message):
    with pytest.raises(kiteray.InputError, match=message):
        kiteray.inspect(write(tmp_path, IMAGES, {"other.csv": rows("path,label", "x{n}.jpg,{kind}")}), **settings)


def test_a_list_finds_the_images_beside_its_folder(tmp_path):
    data = write(tmp_path, files("images/{kind}/{n}.jpg"), {"meta/train.txt": rows("", "{kind}/{n}")})
    assert kiteray.inspect(data / "meta/train.txt").classes == FOUR_EACH


def test_tags_parted_by_spaces(read, tmp_path):
    sheet = rows("image,labels", "{n}.jpg,{kind}", range(6)) + rows("", "{n}.jpg,{kind} fox", range(6, 12))
    assert read(sheet, task="multi-label")[5:9] == [("elk",), ("fox", "owl"), ("fox",), ("elk", "fox")]
    assert "--task multi-label" in kiteray.inspect(tmp_path / "sheet.csv").notes[0]
    assert read(rows("image,tags", "{n}.jpg,{kind};red kite"), task="multi-label")[0] == ("owl", "red kite")
    assert "--task multi-label" in kiteray.inspect(tmp_path / "sheet.csv").notes[0]


def test_celebas_attributes_and_partition(tmp_path):
    attributes = "12\nYoung Bald \n" + "".join(f"{n}.jpg {n % 2 * 2 - 1:2} {(n < 3) * 2 - 1:2}\n" for n in NUMBERS)
    partition = "".join(f"{n}.jpg {max(0, n - 9)}\n" for n in NUMBERS)
    boxes = rows("12\nimage_id x_1 y_1 width height", "{n}.jpg   {n} 4 5 6")
    lists = {"list_attr.txt": attributes, "list_eval_partition.txt": partition, "list_bbox.txt": boxes}
    found = kiteray.inspect(write(tmp_path, IMAGES, lists))
    assert (found.task, found.classes) == ("multi-label", {"Bald": 3, "Young": 5})
    assert found.splits == {"train": 10, "val": 1, "test": 1}


def test_chexperts_blank_and_uncertain_flags(tmp_path):
    flags = ["1.0,,", "-1.0,1.0,1.0", ",,0.0"]
    sheet = "Path,Sex,Edema,Effusion,Mass\n" + "".join(
        f"Set/train/p{n}/s1/view.jpg,M,{flags[n % 3]}\n" for n in NUMBERS
    )
    data = write(tmp_path, files("train/p{n}/s1/view.jpg"), {"train.csv": sheet})
    found = kiteray.inspect(data / "train.csv")
    assert (found.images, found.classes) == (12, {"Edema": 4, "Effusion": 4, "Mass": 4})
    assert any("8 of the 36 flags are unknown" in note for note in found.notes)
    assert kiteray.inspect(data).classes == found.classes


def test_one_hot_columns_are_classes_until_a_row_flags_two(read):
    sheet = "image,owl,fox,elk\n" + "".join(f"{n},{n % 3 == 0:d},{n % 3 == 1:d},{n % 3 == 2:d}\n" for n in NUMBERS)
    assert read(sheet) == read(sheet, task="classes") == list(map(kind, NUMBERS))
    assert read(sheet, task="multi-label")[0] == ("owl",)
    assert read(sheet.replace("0,1,0,0", "0,1,1,0"))[0] == ("fox", "owl")
    with pytest.raises(kiteray.InputError, match="line 2 flags owl, fox"):
        read(sheet.replace("0,1,0,0", "0,1,1,0"), task="classes")


def test_several_rows_for_an_image(read):
    sheet = rows("image,label", "{n}.jpg,{kind}")
    assert read(sheet + rows("", "{n}.jpg,{kind}")) == list(map(kind, NUMBERS))
    sheet += rows("", "{n}.jpg,red kite", range(6))
    assert read(sheet)[5:7] == read(sheet, task="multi-label")[5:7] == [("elk", "red kite"), ("owl",)]
    with pytest.raises(kiteray.InputError, match=r"line 14: images/0\.jpg has several rows"):
        read(sheet, task="classes")


def test_label_studios_csv_with_several_choices(read):
    table = pd.DataFrame({"image": list(IMAGES), "choice": ["owl", json.dumps({"choices": ["owl", "fox"]})] * 6})
    assert read(table.to_csv())[:2] == [("owl",), ("fox", "owl")]


def test_a_workbook(read):
    file = io.BytesIO()
    with pd.ExcelWriter(file) as book:
        pd.DataFrame({"About": ["Read me"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame({"ID": NUMBERS, "Grade": ["NA", "007", 2] * 4}).to_excel(book, startrow=2, index=False)
    assert read(file.getvalue(), "sheet.xlsx") == ["NA", "007", "2"] * 4
    with pytest.raises(kiteray.InputError, match=r"sheet\.xlsx is damaged"):
        read(file.getvalue()[:300], "sheet.xlsx")


@pytest.mark.parametrize("names", ["{}_images {}_labels", "x_{} y_{}"])
def test_arrays_in_an_npz(tmp_path, names):
    arrays = {}
    for split, numbers in (("train", NUMBERS), ("test", range(12, 18))):
        images, labels = names.format(split, split).split()
        arrays |= {images: np.stack([photo(n) for n in numbers]), labels: np.array(numbers)[:, None] % 3}
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    found = kiteray.inspect(tmp_path / "set.npz")
    assert (found.classes, found.splits) == (dict.fromkeys("012", 4), {"train": 12, "test": 6})
    assert kiteray.inspect(tmp_path).classes == found.classes


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "pickled objects"),
        ({"a": [1]}, "needs arrays named"),
        ({"x": np.zeros((2, 8, 8)), "y": [0]}, "2 x but 1 y"),
        ({"x": np.zeros((2, 8, 8, 8)), "y": [0, 1]}, "an image must be"),
    ],
)
def test_an_npz_that_cannot_be_used_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(kiteray.InputError, match=rf"set\.npz.*{message}"):
        kiteray.inspect(tmp_path / "set.npz")


@pytest.mark.parametrize(("suffix", "content"), [("cls", "{}\n"), ("json", '{{"label": "{}", "width": 16}}')])
def test_webdataset_shards(tmp_path, suffix, content):
    for name, numbers in {"train-000": range(6), "train-001": range(6, 12), "val-000": range(12, 18)}.items():
        with tarfile.open(tmp_path / f"zoo-{name}.tar", "w") as shard:
            for n in numbers:
                for key, data in (("png", encoded(photo(n))), (suffix, content.format(kind(n)).encode())):
                    member = tarfile.TarInfo(f"{n % 6:04}.{key}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
    found = kiteray.inspect(tmp_path)
    assert (found.classes, found.splits) == (FOUR_EACH, {"train": 12, "val": 6})
    assert kiteray.inspect(tmp_path / "zoo-val-000.tar").classes == dict.fromkeys(KINDS, 2)
