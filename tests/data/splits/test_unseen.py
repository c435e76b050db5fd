"""Held-out images are unseen, and have the data's own mix."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ImageDraw

from kiteray.data.sampling import draw_samples
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.scores.halves import draw_halves
from kiteray.settings import TargetSettings
from photographs import frame, photograph, resaved, save_all
from samples import SHARED, distinct_png, encoded, needs_shared, write_files


def holdout_of(target, most_training=4000, most_held_out=1000, seed=0, **settings):
    return draw_holdout(Target(target, TargetSettings(**settings)), (), most_training, seed, None, most_held_out)


def sources_by_part(holdout, source_of):
    return [{source_of(entry) for entry in part.entries.values()} for part in holdout.parts]


def are_apart(sets):
    return all(sets) and sum(map(len, sets)) == len(set().union(*sets))


@pytest.fixture(params=["copies", "frames"])
def forty_scenes(request):
    """Four images of each scene, with no names to go by. Row `n` shows scene `n // 4`."""
    make = frame if request.param == "frames" else lambda number, time: resaved(photograph(number), 60 + 10 * time)
    return [encoded(make(row // 4, row % 4)) for row in range(160)]


@pytest.mark.parametrize("task", ["classes", "regression"])
def test_near_copies_stay_in_one_part(forty_scenes, task):
    labels = [row // 4 % 2 if task == "classes" else row // 4 / 7 for row in range(160)]
    holdout = holdout_of((forty_scenes, labels), task=task)
    assert are_apart(sources_by_part(holdout, lambda entry: entry.locator // 4))
    assert len(holdout.test) == 32 and len(set(holdout.test.groups)) == 8 and sum(map(len, holdout.parts)) == 160


def test_near_copies_stay_on_one_side_of_the_probe_and_the_halves(forty_scenes):
    target = Target((forty_scenes, [row // 4 % 2 for row in range(160)]), TargetSettings())
    [sample] = draw_samples(target, "all", [0])
    scenes = [entry.locator // 4 for entry in sample.entries]
    assert len(set(zip(scenes, sample.labels.groups, strict=True))) == len(set(sample.labels.groups)) == 40
    assert {
        size for half in draw_halves(sample.labels, 0) for size in Counter(scenes[row] for row in half).values()
    } == {4}
    assert "160 are near-copies of another" in " ".join(target.summary(160).notes)


def test_copies_join_the_patients_that_they_lie_in():
    images = [encoded(photograph(row)) for row in range(90)] + [encoded(resaved(photograph(3 * n))) for n in range(10)]
    patients = [*(row // 3 for row in range(90)), *range(10, 20)]
    holdout = holdout_of((images, [patient % 2 for patient in patients], patients))
    assert are_apart(
        sources_by_part(holdout, lambda entry: (own := patients[entry.locator]) % (10 if own < 20 else 99))
    )


def splits(root, test):
    images = {f"train/{'ab'[n % 2]}/{n}.png": photograph(n) for n in range(40)}
    return save_all(root, images | {f"test/{'ab'[n % 2]}/x{n}.png": image for n, image in enumerate(test)})


def test_copies_in_the_users_own_test_split_are_left_out_and_counted(tmp_path):
    splits(tmp_path, [*(resaved(photograph(n).resize((70, 70))) for n in range(6)), *map(photograph, range(50, 60))])
    shutil.copy(tmp_path / "train/a/20.png", tmp_path / "test/a/same.png")
    holdout = holdout_of(tmp_path)
    assert {entry.path for entry in holdout.test.entries.values()} == {
        f"test/{'ab'[n % 2]}/x{n}.png" for n in range(6, 16)
    }
    assert holdout.notes[0].startswith(
        "Left out 7 of the 17 test images, such as test/a/same.png, since they are copies"
    )


def test_a_test_split_of_nothing_but_copies_is_replaced(tmp_path):
    holdout = holdout_of(splits(tmp_path, [resaved(photograph(n)) for n in range(40)]))
    assert Counter(entry.split for entry in holdout.test.entries.values()) == {"train": 8}
    assert "Left out 40 of the 40 test images" in holdout.notes[0] and "test and validation" in holdout.notes[1]


def test_patients_that_the_users_own_splits_share_are_left_out_and_counted():
    rows = pd.DataFrame({"image": map(distinct_png, range(80)), "label": ["a", "b"] * 40})
    rows["split"], rows["patient"] = ["train"] * 60 + ["test"] * 20, [f"p{(row + 2) // 4 + 5}" for row in range(80)]
    holdout = holdout_of(rows)
    assert len(holdout.test) == 18 and "Left out 2 of the 20 test images" in holdout.notes[0]


def test_repeated_files_are_counted():
    holdout = holdout_of(([distinct_png(row % 50) for row in range(60)], ["a", "b"] * 30))
    assert sum(map(len, holdout.parts)) == 50 and "the bytes of another were left out: 10." in holdout.notes[0]


def test_too_few_scenes_are_refused_with_the_cause():
    images = [encoded(resaved(photograph(row // 8), 60 + row)) for row in range(16)]
    with pytest.raises(InputError, match=r"too few different images.*16 are near-copies"):
        holdout_of((images, [row // 8 for row in range(16)]))


def test_of_two_clips_a_class_one_is_tested_on():
    holdout = holdout_of(([encoded(frame(row // 12, row % 12)) for row in range(48)], [row // 24 for row in range(48)]))
    training, validation, test = sources_by_part(holdout, lambda entry: entry.locator // 12)
    assert len(test) == 2 and are_apart([training | validation, test]) and "too few groups" in holdout.notes[0]


def test_of_two_patients_with_a_rare_finding_one_is_tested_on():
    rows = pd.DataFrame({"image": map(distinct_png, range(120)), "patient_id": np.arange(120) // 10})
    holdout = holdout_of(rows.assign(label=np.where(rows.patient_id < 2, "ill", "well")))
    training, validation, test = sources_by_part(holdout, lambda entry: entry.locator // 10)
    assert are_apart([training | validation, test]) and all(set(part.labels) == {0, 1} for part in holdout.parts)


def test_a_class_that_is_one_clip_is_warned_of():
    images = [*(frame(0, row / 3) for row in range(30)), *map(photograph, range(1, 31))]
    target = Target((list(map(encoded, images)), ["filmed"] * 30 + ["varied"] * 30), TargetSettings())
    [warning] = draw_holdout(target, (), 4000, 0).notes[:1]
    assert "show one scene: filmed." in warning and target.summary(0).warnings == [warning]


@pytest.mark.parametrize("cameras", [1, 2])
def test_readings_before_a_fixed_camera_are_split_as_usual(cameras):
    images, angles = [photograph(row % cameras) for row in range(100)], np.random.default_rng(0).uniform(0, 3, 100)
    for image, angle in zip(images, angles, strict=True):
        ImageDraw.Draw(image).line((48, 48, 48 + 44 * np.cos(angle), 48 + 44 * np.sin(angle)), "white", 4)
    holdout = holdout_of((list(map(encoded, images)), angles))
    assert len(holdout.test) / sum(map(len, holdout.parts)) == pytest.approx(0.2, abs=0.04)
    assert len(set(holdout.test.groups)) >= 8


def test_frames_that_a_coco_file_gives_one_video_are_a_group(tmp_path):
    write_files(tmp_path, [f"images/{row}.png" for row in range(60)])
    images = [{"id": row, "file_name": f"{row}.png", "video_id": row // 5} for row in range(60)]
    boxes = [{"image_id": row, "category_id": 1, "bbox": [1, 1, 2 + row % 4, 3]} for row in range(60)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "ship"}]}
    (tmp_path / "instances.json").write_text(json.dumps(content))
    assert are_apart(sources_by_part(holdout_of(tmp_path), lambda entry: int(Path(entry.path).stem) // 5))


def test_the_first_patients_in_a_test_sheet_are_the_same_ones_if_their_labels_agree():
    patients = [*(row // 4 for row in range(160)), *(row // 4 for row in range(40))]
    rows = pd.DataFrame({"image": map(distinct_png, range(200)), "patient": patients, "label": np.mod(patients, 2)})
    rows.loc[150, "label"], rows["split"] = 0, ["train"] * 160 + ["test"] * 40
    assert "Left out 40 of the 40 test images" in holdout_of(rows).notes[0]


@pytest.mark.parametrize("name", ["{label}/cam{clip}_{number:04}.png", "{label}/take{clip}/{number}.png"])
def test_names_that_near_copies_share_join_frames_that_look_unlike(tmp_path, name):
    images = {
        name.format(label="ab"[clip % 2], clip=clip, number=number): frame(clip + 100 * (number // 2), number)
        for clip in range(20)
        for number in range(5)
    }
    holdout = holdout_of(save_all(tmp_path, images))
    assert are_apart(sources_by_part(holdout, lambda entry: entry.path.rpartition("_" if "_" in name else "/")[0]))


@pytest.mark.parametrize("name", ["{label}/Patient_{patient:03}/{row}.png", "{label}/person{patient}_scan_{row}.png"])
def test_a_patient_that_the_path_names_is_a_group(tmp_path, name):
    paths = [name.format(label="ab"[row // 5 % 2], patient=row // 5, row=row) for row in range(100)]
    holdout = holdout_of(write_files(tmp_path, paths))
    assert are_apart(sources_by_part(holdout, lambda entry: paths.index(entry.path) // 5))
    assert len(set(holdout_of(tmp_path, group_column="none").test.groups)) == 20


def test_names_that_no_content_confirms_group_nothing(tmp_path):
    images = {f"{'ab'[row // 5 % 2]}/lot{row // 5}_{row}.png": photograph(row) for row in range(100)}
    assert [len(set(part.groups)) for part in holdout_of(save_all(tmp_path, images)).parts] == [64, 16, 20]


@needs_shared
def test_no_traffic_sign_is_in_two_parts():
    rows = pd.read_parquet(SHARED / "targets/gtsrb.parquet").query("split == 'train'").reset_index()
    names = [cell["path"] for cell in rows.image]
    holdout = holdout_of(SHARED / "targets/gtsrb.parquet")
    training, validation, _ = sources_by_part(holdout, lambda entry: entry.path.rpartition("_")[0])
    assert are_apart([training, validation]) and training | validation == {name.rpartition("_")[0] for name in names}


@pytest.mark.parametrize("most_held_out", [1000, 60])
@pytest.mark.parametrize("tail", [2, 3, 7])
def test_the_test_has_the_datas_own_mix(tail, most_held_out):
    labels = [f"head{row % 4}" for row in range(780)] + [f"tail{row // tail}" for row in range(210)]
    holdout = holdout_of(([distinct_png(row) for row in range(990)], labels), most_held_out=most_held_out)
    for part in holdout.parts[1:]:
        share = sum(entry.label.startswith("tail") for entry in part.entries.values()) / len(part)
        assert share == pytest.approx(210 / 990, abs=0.04)
    assert holdout.encoding.names == sorted(set(labels))
    untested = len(set(labels) - {entry.label for entry in holdout.test.entries.values()})
    assert (f"No test image is of {untested} of the" in " ".join(holdout.caveats())) == bool(untested)


def test_every_large_class_is_in_every_part_though_it_has_few_groups():
    groups = [row // 10 for row in range(90)]
    holdout = holdout_of(([distinct_png(row) for row in range(90)], [group % 3 for group in groups], groups))
    assert [Counter(part.labels.tolist()) for part in holdout.parts] == [{0: 10, 1: 10, 2: 10}] * 3
