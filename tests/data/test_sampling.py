import shutil
from collections import Counter

import pytest

from kiteray.data.sampling import draw_samples
from kiteray.data.target import Target
from kiteray.settings import TargetSettings
from samples import write_files

SIZES = {"a": 30, "b": 30, "c": 30, "d": 3}


@pytest.fixture
def folder(tmp_path):
    return write_files(
        tmp_path / "data", [f"{label}/{label}{n}.png" for label, size in SIZES.items() for n in range(size)]
    )


def paths(folder, size, seed=0):
    [sample] = draw_samples(Target(folder, TargetSettings()), size, [seed])
    return [entry.path for entry in sample.entries]


def test_classes_are_as_even_as_the_data_allows(folder):
    assert Counter(path[0] for path in paths(folder, 33)) == {"a": 10, "b": 10, "c": 10, "d": 3}


def test_a_smaller_sample_is_a_prefix_and_a_seed_draws_another(folder):
    whole = paths(folder, "all")
    assert len(whole) == 93
    assert all(paths(folder, size) == whole[:size] for size in (4, 6, 8, 9, 40))
    assert set(paths(folder, 20, seed=1)) != set(whole[:20])


def test_the_default_gives_many_classes_five_images_each(tmp_path):
    folder = write_files(tmp_path / "data", [f"{label}/{label}_{n}.png" for label in range(110) for n in range(6)])
    assert len(paths(folder, None)) == 550


def test_too_small_a_sample_takes_some_classes_and_says_so(folder):
    target = Target(folder, TargetSettings())
    [sample] = draw_samples(target, 7, [0])
    assert sample.labels.counts.tolist() == [2, 2, 2]
    assert "3 of the 4 classes" in target.summary(6).notes[0]


def test_renaming_a_class_keeps_the_sample(folder):
    before = [path.partition("/")[2] for path in paths(folder, 22)]
    (folder / "a").rename(folder / "z")
    assert [path.partition("/")[2] for path in paths(folder, 22)] == before


def test_only_the_samples_images_are_read_and_a_damaged_one_is_replaced(folder):
    taken = paths(folder, 24)
    damaged = next(path for path in taken if path.startswith("a"))
    for path in {*paths(folder, "all")} - {*paths(folder, 27)} | {damaged}:
        (folder / path).write_bytes(b"broken")
    target = Target(folder, TargetSettings())
    [sample] = draw_samples(target, 24, [0])
    assert len(sample) == 24
    assert [item.path for item in target.summary(24).skipped] == [damaged]


def test_the_same_bytes_are_used_once(folder):
    shutil.copy(folder / "a/a0.png", folder / "a/again.png")
    shutil.copy(folder / "a/a1.png", folder / "b/conflict.png")
    [sample] = draw_samples(Target(folder, TargetSettings()), "all", [0])
    assert len(sample) == len(set(sample.digests)) == 93
