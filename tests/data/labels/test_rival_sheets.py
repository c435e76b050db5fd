"""Sheets that compete with folders, with the files' names or with their own columns for the labels."""

import gzip
import io
import shlex
import zipfile

import pytest

import kiteray
from downloads import FOUR_EACH, files, rows, write

HALVES = {"a": 6, "b": 6}


def halves(header, pattern):
    """A sheet in which @ is `a` for the first six images and `b` for the others."""
    return rows(header, pattern.replace("@", "a"), range(6)) + rows("", pattern.replace("@", "b"), range(6, 12))


def offered(target, match):
    """What each command in the refusal of a target reads."""
    with pytest.raises(kiteray.InputError, match=match) as raised:
        kiteray.inspect(target)
    found = []
    for line in str(raised.value).splitlines():
        if line.strip().startswith("kiteray "):
            words = shlex.split(line)[2:]
            keywords = {}
            for flag, value in zip(words[::2], words[1::2], strict=True):
                keywords.setdefault(flag[2:].replace("-", "_"), []).append(value)
            found.append(kiteray.inspect(**{key: own if own[1:] else own[0] for key, own in keywords.items()}))
    return found


@pytest.mark.parametrize(
    ("name", "column"), [("train.csv", "cell"), ("data.csv", "patient_id"), ("metadata.csv", "StudyID")]
)
def test_a_column_that_repeats_the_folders_does_not_hide_the_labels(tmp_path, name, column):
    sheet = halves(f"file_name,{column},scanner,age,cancer", "10{k}/x{n}.jpg,10{k},1,{n},@")
    assert HALVES in [each.classes for each in offered(write(tmp_path, files("10{k}/x{n}.jpg"), {name: sheet}), name)]


def test_a_sheet_that_repeats_the_folders_and_gives_sizes_is_harmless(tmp_path):
    sheet = halves("file,animal,width,format", "x{n}.jpg,{kind},1{n},@")
    found = kiteray.inspect(write(tmp_path, files("{kind}/x{n}.jpg"), {"train.csv": sheet}))
    assert (found.classes, found.warnings) == (FOUR_EACH, [])


@pytest.mark.parametrize(
    ("name", "header"), [("train_labels.csv", "BraTS21ID,MGMT"), ("labels.csv", ""), ("clinic.csv", "patient,label")]
)
def test_a_row_may_label_a_folder_whose_images_are_a_group(tmp_path, name, header):
    images = files("train/P{n}/0.jpg") | files("train/P{n}/deep/1.jpg")
    found = kiteray.inspect(write(tmp_path, images, {name: rows(header, "P{n},{k}")}))
    assert (found.classes, found.groups) == ({"0": 8, "1": 8, "2": 8}, 12)


def test_a_label_sheet_that_names_no_image_is_refused(tmp_path):
    data = write(tmp_path, files("{kind}/img_{n}.jpg"), {"labels.csv": halves("id,label", "{n},@")})
    assert [each.classes for each in offered(data, "labels.csv, which names none of the images")] == [FOUR_EACH]


@pytest.mark.parametrize(
    "sheet",
    [
        "id,name\n0,owl\n1,fox\n2,elk\n",
        "class,legs\nowl,2\nfox,4\nelk,4\nyak,4\n",
        "owl\nfox\nelk\n",
        rows("id,label", "old{n},{kind}"),
    ],
    ids=range(4),
)
def test_a_sheet_of_the_classes_is_no_rival(tmp_path, sheet):
    found = kiteray.inspect(write(tmp_path, files("{kind}/x{n}.jpg"), {"labels.csv": sheet}))
    assert (found.classes, found.warnings) == (FOUR_EACH, [])


def test_flags_beside_another_column_are_one_choice_among_several(tmp_path):
    sheet = rows("Id,Eyes,Face,Blur,Score", "x{n},1,1,0,{n}", range(6)) + rows("", "x{n},0,1,1,{n}", range(6, 12))
    found = offered(write(tmp_path, files("train/x{n}.jpg"), {"train.csv": sheet}), "several columns")
    assert [each.task for each in found[:2]] == ["multi-label", "regression"]


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        ("is_train", ("1", "0", "0"), {"train": 6, "test": 6}),
        ("is_valid", ("False", "True", "True"), {"train": 6, "val": 6}),
        ("is_valid,is_test", ("0,0", "1,0", "0,1"), {"train": 6, "val": 3, "test": 3}),
    ],
)
def test_flags_may_give_the_splits(tmp_path, header, cells, splits):
    parts = zip(cells, (range(6), range(6, 9), range(9, 12)), strict=True)
    sheet = f"path,animal,{header}\n" + "".join(rows("", "x{n}.jpg,{kind}," + own, numbers) for own, numbers in parts)
    found = kiteray.inspect(write(tmp_path, files("x{n}.jpg"), {"s.csv": sheet}) / "s.csv")
    assert (found.classes, found.splits) == (dict.fromkeys(FOUR_EACH, 2), splits)


def test_a_sheet_for_the_test_images_does_not_beat_labelled_training_images(tmp_path):
    data = write(tmp_path, files("train/{kind}.{n}.jpg"), files("test/{n}.jpg"), {"x.csv": halves("id,label", "{n},@")})
    assert kiteray.inspect(data).classes == FOUR_EACH
    assert kiteray.inspect(data, split="test").classes == HALVES


@pytest.mark.parametrize("name", ["credits.csv", "metadata.csv"])
def test_a_stray_sheet_competes_with_the_names(tmp_path, name):
    data = write(
        tmp_path, files("images/{kind}.{n}.jpg"), {name: halves("file_name,author", "images/{kind}.{n}.jpg,@")}
    )
    assert [each.classes for each in offered(data, "2 ways")] == [HALVES, FOUR_EACH]


def test_a_label_sheet_beats_the_names_which_are_mentioned(tmp_path):
    data = write(tmp_path, files("{kind}.{n}.jpg"), {"labels.csv": halves("file,grade", "{kind}.{n}.jpg,@")})
    found = kiteray.inspect(data)
    assert found.classes == HALVES and any("--labels-from names" in note for note in found.notes)


def test_a_map_of_class_numbers_does_not_label_numbered_images(tmp_path):
    with pytest.raises(kiteray.InputError, match="no sheet that labels them"):
        kiteray.inspect(write(tmp_path, files("{n}.jpg"), {"label_map.csv": rows("id,name", "{n},{kind}", range(6))}))


@pytest.mark.parametrize("name", ["trainLabels.csv.zip", "train.csv.gz"])
def test_a_compressed_sheet_is_read(tmp_path, name):
    text, zipped = halves("image,level", "{n}_{kind},@"), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("trainLabels.csv", text)
    content = gzip.compress(text.encode()) if name.endswith(".gz") else zipped.getvalue()
    data = write(tmp_path, files("train/{n}_{kind}.jpg"), {name: content})
    assert kiteray.inspect(data).classes == kiteray.inspect(data, labels=data / name).classes == HALVES
    with pytest.raises(kiteray.InputError, match=f"{name} is damaged"):
        kiteray.inspect(write(data, {name: content[:20]}))


@pytest.mark.parametrize("name", ["predictions.csv", "val_preds.csv", "results.csv"])
def test_predictions_are_not_labels(tmp_path, name):
    data = write(tmp_path, files("{kind}/x{n}.jpg"), {name: halves("file,label", "x{n}.jpg,@")})
    assert kiteray.inspect(data).classes == FOUR_EACH
    assert kiteray.inspect(data, labels=name).classes == HALVES


def test_an_id_of_zeros_and_ones_is_no_flag(tmp_path):
    sheet = rows("file,site_id,cancer", "{n}.jpg,1,0", range(6)) + rows("", "{n}.jpg,1,1", range(6, 12))
    found = kiteray.inspect(write(tmp_path, files("{n}.jpg"), {"train.csv": sheet}))
    assert found.classes == {"0": 6, "1": 6}
