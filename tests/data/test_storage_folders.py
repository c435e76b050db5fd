"""Telling the folders that are classes from those that store images, splits or masks."""

import pytest

import kiteray
from downloads import files, write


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
