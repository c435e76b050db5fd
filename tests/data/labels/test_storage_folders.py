"""Telling the folders that are classes from those that store images, splits or masks."""

import re
import shlex
import shutil

import numpy as np
import pytest

import kiteray
from downloads import FOUR_EACH, KINDS, MASK, files, write


def folders(names, above="", count=4):
    return {path: photo for name in names for path, photo in files(f"{above}{name}/{{n}}.jpg", range(count)).items()}


@pytest.mark.parametrize("splits", [[""], ["train/", "test/"]])
@pytest.mark.parametrize(
    ("names", "is_doubtful"),
    [
        ("label_0 label_1", False),
        ("label0 label1 label2", False),
        ("part_1_ok part_1_defect", False),
        ("batch1_good batch1_bad batch2_good", False),
        ("good_batch1 bad_batch1", False),
        ("2_fold 3_fold", False),
        ("public private", True),
        ("label no_label", True),
        ("sorted unsorted", True),
    ],
)
def test_classes_may_use_the_words_of_storage(tmp_path, names, is_doubtful, splits):
    found = kiteray.inspect(write(tmp_path, *(folders(names.split(), split) for split in splits)))
    assert found.classes == dict.fromkeys(names.split(), 4)
    assert ["may only store images" in warning for warning in found.warnings] == [True] * is_doubtful


@pytest.mark.parametrize("names", ["part_a part_b", "part1 part2", "skin_part_1 skin_part_2", "pets unlabelled"])
def test_parts_and_leftovers_are_only_offered_as_classes(tmp_path, names):
    with pytest.raises(kiteray.InputError, match=r"(?s)no folders of classes.*--labels-from folders"):
        kiteray.inspect(write(tmp_path, folders(names.split())))


@pytest.mark.parametrize("names", [("control", "test"), ("control", "placebo", "test")])
def test_every_folder_is_a_class_on_request(tmp_path, names):
    assert kiteray.inspect(write(tmp_path, folders(names)), labels_from="folders").classes == dict.fromkeys(names, 4)


def test_test_beside_one_class_is_refused_with_the_command(tmp_path):
    with pytest.raises(kiteray.InputError, match=r"control, test as classes:\s+kiteray .* --labels-from folders"):
        kiteray.inspect(write(tmp_path, folders(["control", "test"])))


@pytest.mark.parametrize("splits", [[""], ["train/", "test/"]])
@pytest.mark.parametrize(
    ("scans", "masks"),
    [("{n}.png", "targets/{n}.png"), ("{n}.jpg", "cells/{n}.png"), ("id7{n}.png", "cells/id7{n}.png")],
)
def test_masks_are_told_by_their_stems_and_pixels(tmp_path, splits, scans, masks):
    for split in splits:
        write(tmp_path, files(f"{split}scans/{scans}"), files(split + masks, content=MASK))
    found = kiteray.inspect(tmp_path)
    assert (found.task, found.images) == ("segmentation", 12) and "--task classes" in found.notes[-1]
    assert kiteray.inspect(tmp_path, labels_from="folders").classes == {"scans": 12, masks.partition("/")[0]: 12}


def test_two_classes_of_photos_may_share_their_stems(tmp_path):
    found = kiteray.inspect(write(tmp_path, files("day/id7{n}.png"), files("night/id7{n}.png")))
    assert (found.classes, found.warnings) == ({"day": 12, "night": 12}, [])


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 1), (3, 32, 32)])
def test_an_npz_of_masks_is_refused(tmp_path, shape):
    np.savez(tmp_path / "a.npz", images=np.zeros((6, 32, 32, 3), np.uint8), labels=np.ones((6, *shape), np.uint8))
    with pytest.raises(kiteray.InputError, match="is a segmentation data set: labels holds masks"):
        kiteray.inspect(tmp_path / "a.npz")


def test_folders_of_images_with_masks_are_warned_of(tmp_path):
    data = write(tmp_path, files("TCGA_{kind}/s{n}.png"), files("TCGA_{kind}/s{n}_mask.png", content=MASK))
    [warning] = kiteray.inspect(data).warnings
    assert "patients" in warning and "segmentation" in warning
    assert kiteray.inspect(data, labels_from="folders").warnings == []


@pytest.mark.parametrize(
    "names", ["bounding_box_train bounding_box_test query gt_bbox", "train_images test_images examples figures"]
)
def test_two_splits_and_their_extras_are_not_classes(tmp_path, names):
    with pytest.raises(kiteray.InputError, match="no folders of classes"):
        kiteray.inspect(write(tmp_path, folders(names.split())))


def test_held_out_splits_beside_classes_are_left_out(tmp_path):
    assert kiteray.inspect(write(tmp_path, folders([*KINDS, "val", "test"]))).classes == FOUR_EACH


@pytest.mark.parametrize(
    ("store", "strays"),
    [("train/", ["single_prediction"]), ("data/", ["figures"]), ("images/", ["docs", "results/plots"])],
)
def test_stray_pictures_do_not_make_a_class_of_the_data_set(tmp_path, store, strays):
    found = kiteray.inspect(write(tmp_path, folders(KINDS, store), folders(strays, count=2)))
    assert found.classes == FOUR_EACH
    assert [each.path for each in found.skipped] == sorted(folders(strays, count=2))
    assert found.left_out[0].startswith(f"{2 * len(strays)} images with no label")


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("mask/a mask/b mask/c no_mask/d no_mask/e", {"mask": 12, "no_mask": 8}),
        ("car ship bus train/steam train/diesel", {"car": 4, "ship": 4, "bus": 4, "train": 8}),
    ],
)
def test_a_class_that_sounds_like_a_store_may_be_divided_up(tmp_path, names, classes):
    assert kiteray.inspect(write(tmp_path, folders(names.split()))).classes == classes


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("versions", [("raw/", "processed/"), ("Original Dataset/", "Augmented Dataset/")])
def test_versions_of_a_data_set_are_warned_of_with_commands_that_work(tmp_path, versions, is_zipped):
    data = write(tmp_path / "my data", *(folders(KINDS, version) for version in versions))
    warnings = kiteray.inspect(shutil.make_archive(data, "zip", data) if is_zipped else data).warnings
    commands = [shlex.split(each) for each in re.findall("`kiteray inspect --target (.*?)`", warnings[1])]
    found = [kiteray.inspect(target, labels_from=rest[-1] if rest else None).classes for target, *rest in commands]
    assert "holds only folders" in warnings[0]
    assert found == ([dict.fromkeys(KINDS, 8)] if is_zipped else [FOUR_EACH] * 2)


@pytest.mark.parametrize(
    ("training", "test"),
    [("asl_train/asl_train/", "asl_test/asl_test"), ("training_data/fold_0/", "testing_data/C-NMC_test_final")],
)
def test_a_folder_that_repeats_its_split_is_not_a_class(tmp_path, training, test):
    found = kiteray.inspect(write(tmp_path, folders(KINDS, training), folders([test])))
    assert (found.classes, found.splits, found.warnings) == (FOUR_EACH, {"train": 12, "test": 4}, [])


def test_wrapped_splits_with_labels_that_cannot_be_read_name_that_file(tmp_path):
    data = write(tmp_path, folders(["cars_train/cars_train", "cars_test/cars_test"]), {"cars_annos.mat": "x"})
    with pytest.raises(kiteray.InputError, match=r"cars_annos\.mat cannot be read"):
        kiteray.inspect(data)


@pytest.mark.parametrize("name", ["train_val/", "trainval/", "TrainVal/"])
def test_trainval_is_the_training_split_unless_there_is_another(tmp_path, name):
    found = kiteray.inspect(write(tmp_path, folders(KINDS, name), folders(KINDS, "test/", 2)))
    assert (found.classes, found.splits) == (FOUR_EACH, {"train": 12, "test": 6})
    assert kiteray.inspect(tmp_path, split=name.strip("/")).classes == FOUR_EACH
    assert kiteray.inspect(write(tmp_path, folders(KINDS, "train/", 3))).classes == dict.fromkeys(KINDS, 3)
