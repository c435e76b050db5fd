import shutil
from collections import Counter

import pandas as pd
import pytest

from kiteray.data.sampling import draw_samples
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.settings import TargetSettings
from samples import distinct_png, write_files


def holdout_of(target, probe_size=4, most=1000):
    opened = Target(target, TargetSettings())
    sampled = set(draw_samples(opened, probe_size, [0])[0].entries)
    return draw_holdout(opened, sampled, most, seed=0), sampled


def arrays(count, groups=None):
    columns = [distinct_png(number) for number in range(count)], ["cat", "dog"] * (count // 2)
    return (*columns, groups) if groups else columns


def test_a_test_split_that_is_set_aside_avoids_the_probe():
    holdout, sampled = holdout_of(arrays(100), probe_size=80)
    assert [len(part) for part in holdout.parts] == [64, 16, 20]
    assert len({image for part in holdout.parts for image in part.entries}) == 100
    assert not sampled & set(holdout.test.entries.values()) and "probe" not in " ".join(holdout.notes)
    assert "10 of the 20 test images were in the ranking's sample" in holdout_of(arrays(100), 90)[0].notes[-1]


def test_the_targets_own_splits_are_used_without_their_leaks(tmp_path):
    sizes = {"train": 6, "valid": 3, "test": 4}
    write_files(tmp_path, [f"{split}/{name}/{n}.png" for split in sizes for name in "ab" for n in range(sizes[split])])
    shutil.copy(tmp_path / "train/a/0.png", tmp_path / "test/a/copy.png")
    shutil.copytree(tmp_path / "test/b", tmp_path / "test/unknown")
    (tmp_path / "test/b/broken.png").touch()
    holdout, _ = holdout_of(tmp_path)
    found = [Counter(entry.split for entry in part.entries.values()) for part in holdout.parts]
    assert (found, holdout.encoding.names) == ([{"train": 12}, {"val": 6}, {"test": 8}], ["a", "b"])
    [note] = holdout.notes
    assert note.startswith("Left out 1 of the 9 test images, such as test/a/copy.png")


def test_a_group_stays_in_one_part():
    holdout, _ = holdout_of(arrays(120, [f"patient{number // 6}" for number in range(120)]))
    assert sum(len(set(part.groups)) for part in holdout.parts) == 20


def test_a_capped_training_set_keeps_every_class_in_proportion():
    holdout, _ = holdout_of(([distinct_png(n) for n in range(200)], ["rare"] * 4 + ["a"] * 49 + ["b"] * 147), most=21)
    assert Counter(holdout.encoding.names[label] for label in holdout.training.labels) == {"rare": 1, "a": 5, "b": 15}


def test_too_few_images_are_refused():
    with pytest.raises(InputError, match="too few different images"):
        holdout_of(arrays(8))


@pytest.mark.parametrize(
    ("task", "labels", "placeholder"), [("multi-label", ["a", "a;b"], ""), ("regression", [1, 2], 0)]
)
def test_a_test_split_of_placeholders_is_not_tested_on(task, labels, placeholder):
    frame = pd.DataFrame({"image": map(distinct_png, range(60)), "label": labels * 25 + [placeholder] * 10})
    frame["split"] = ["train"] * 50 + ["test"] * 10
    holdout = draw_holdout(Target(frame, TargetSettings(task=task)), (), 4000, 0)
    assert Counter(entry.split for entry in holdout.test.entries.values()) == {"train": 10}
    assert holdout.notes == ["The test and validation images were set aside from the rest."]


def test_a_test_split_of_few_groups_is_said():
    frame = pd.DataFrame({"image": map(distinct_png, range(60)), "label": range(60), "farm": list("abcdef") * 10})
    holdout = draw_holdout(Target(frame, TargetSettings(task="regression", group_column="farm")), (), 4000, 0)
    assert "from too few groups (1)" in next(holdout.caveats())
