"""Augmented copies of a picture are one group."""

import numpy as np
import pytest

import kiteray
from downloads import files, write
from kiteray.data.sampling import draw_samples
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.data.target import Target
from kiteray.settings import TargetSettings

ROBOFLOW = [f"p{{n}}_jpg.rf.{letter * 32}" for letter in "abc"]


def opened(root, names, numbers=range(30)):
    return Target(write(root, *(files(f"{name}.jpg", numbers) for name in names)), TargetSettings())


def source(entry):
    return int(entry.path.rpartition("/p")[2].partition("_")[0])


@pytest.mark.parametrize(
    "names",
    [
        ROBOFLOW,
        ["p{n}", "p{n}_aug1", "p{n}_aug_2"],
        ["p{n}", "p{n}_flipLR", "p{n}_90deg", "p{n}_rot15_hflip"],
        ["p{n}", "aug_0_p{n}", "flipped_p{n}"],
        ["{n}", "{n} - Copy", "aug_{n}"],
    ],
)
def test_copies_share_a_group(tmp_path, names):
    target = opened(tmp_path, [f"{{kind}}/{name}" for name in names])
    groups = {entry.path: entry.group for entry in target.usable()}
    of_source = [{groups[path] for name in names for path in files(f"{{kind}}/{name}.jpg", [n])} for n in range(30)]
    assert [len(own) for own in of_source] == [1] * 30 and len(set.union(*of_source)) == 30


@pytest.mark.parametrize(
    "names",
    [
        ["{kind}/{kind}_aug_{n}"],
        ["{kind}/dark_{n}", "{kind}/carrot_{n}"],
        ["{kind}/{n}_copy"],
        ["{kind}/dark_{n}", "{kind}/bright_{n}"],
        ["{kind}/a_dark_{n}", "{kind}/{n}"],
    ],
)
def test_names_that_only_sound_like_copies_make_no_groups(tmp_path, names):
    assert {entry.group for entry in opened(tmp_path, names).usable()} == {None}


def test_a_probe_reads_chance_on_arbitrary_labels(tmp_path):
    [sample] = draw_samples(opened(tmp_path, [f"{{kind}}/{name}" for name in ROBOFLOW]), None, [0])
    features = np.random.default_rng(0).normal(size=(30, 200))[list(map(source, sample.entries))]
    assert kiteray.score("probe-accuracy", features, sample.labels.values) == 1
    assert kiteray.score("probe-accuracy", features, sample.labels.values, groups=sample.labels.groups) < 0.5


def test_no_picture_lies_in_two_parts_of_a_holdout(tmp_path):
    write(tmp_path, files("valid/{kind}/p{n}_jpg.rf.f00d.jpg", range(24, 42)))
    target = opened(tmp_path, [f"train/{{kind}}/{name}" for name in ROBOFLOW])
    training, validation, test = (
        set(map(source, part.entries.values())) for part in draw_holdout(target, (), 999, 0).parts
    )
    assert validation == set(range(30, 42)) and not training & test and training | test == set(range(30))
