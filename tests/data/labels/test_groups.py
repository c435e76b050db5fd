"""Columns that name patients, videos and the like keep their images together without being asked to."""

import json

import pandas as pd
import pytest

import kiteray
from downloads import PHOTO, encoded, photo, write
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.data.target import Target
from kiteray.settings import TargetSettings

ROWS = range(48)
NAMES = [f"{n}.png" for n in ROWS]
PATIENTS = [f"P{n // 4}" for n in ROWS]
LABELS = [("ill", "well")[n // 4 % 2] for n in ROWS]
IN_FOURS = {frozenset(NAMES[start : start + 4]) for start in ROWS[::4]}


def frame(**columns):
    return pd.DataFrame({"image": NAMES, "label": LABELS} | columns)


def download(root, **sheets):
    images = {f"images/{name}": PHOTO for name in NAMES}
    return write(root, images, {f"{name}.csv": sheet.to_csv(index=False) for name, sheet in sheets.items()})


def together(target, **settings):
    """The sets of several images that share a group."""
    entries, groups = Target(target, TargetSettings.of(settings)).listing.entries, {}
    assert len({entry.group is None for entry in entries}) == 1
    for entry in entries:
        groups.setdefault(entry.group, set()).add(entry.path.rpartition("/")[2])
    return {frozenset(own) for group, own in groups.items() if group and len(own) > 1}


def test_no_patient_is_on_two_sides_of_a_split(tmp_path):
    root = download(tmp_path, train=frame(patient_id=PATIENTS))
    holdout = draw_holdout(Target(root, TargetSettings()), (), 4000, 0)
    sides = [{int(entry.path[7:-4]) // 4 for entry in part.entries.values()} for part in holdout.parts]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 12
    found = kiteray.inspect(root)
    assert found.groups == 12 and "Images that share a patient_id are one group" in found.notes[0]


@pytest.mark.parametrize(
    "column",
    """PatientID, patient id, PATIENTID, Patient #, id_patient, subject, lesion_id, StudyInstanceUID, case, slide_no,
    tcga_case_id, video_name, source_video, clip, seq_id, scene, location, camera_trap, speaker, writer_id,
    person""".replace("\n    ", " ").split(", "),
)
def test_any_spelling_of_an_origin(tmp_path, column):
    assert together(download(tmp_path, train=frame(**{column: PATIENTS}))) == IN_FOURS


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_age": [30 + n // 4 for n in ROWS]},
        {"case_weight": [n // 4 for n in ROWS]},
        {"num_patients": [n // 4 for n in ROWS]},
        {"person": [n % 2 for n in ROWS]},
        {"scene": ["beach", "forest", "street", "office"] * 12},
        {"site": ["head", "neck", "back", "left arm", "right arm", "hand", "foot", "chest"] * 6},
        {"patient_id": list(ROWS)},
        {"patient_id": [""] * 48},
    ],
    ids=str,
)
def test_columns_that_group_nothing(tmp_path, columns):
    found = kiteray.inspect(download(tmp_path, train=frame(**columns)))
    assert (found.groups, found.warnings) == (None, [])


def test_every_form_of_a_table(tmp_path):
    sheet = frame(patient=PATIENTS)
    root = download(tmp_path / "folder", train=sheet)
    stored = sheet.assign(image=[{"bytes": encoded(photo(n)), "path": NAMES[n]} for n in ROWS])
    stored.to_parquet(tmp_path / "one.parquet")
    samples = {f"{n}.json": json.dumps({"label": LABELS[n], "patient": PATIENTS[n]}) for n in ROWS}
    shards = write(tmp_path / "samples", dict.fromkeys(NAMES, PHOTO), samples)
    in_memory = sheet.assign(image=[str(root / "images" / name) for name in NAMES])
    for target in (root / "train.csv", tmp_path / "one.parquet", shards, in_memory):
        assert together(target) == IN_FOURS


def test_images_that_share_any_origin_stay_together(tmp_path):
    lesions = [f"L{n // 2}" if n != 4 else "L0" for n in ROWS]
    found = together(download(tmp_path, train=frame(lesion_id=lesions, patient_id=PATIENTS)))
    assert len(found) == 11 and frozenset(NAMES[:8]) in found


@pytest.mark.parametrize("other", [{"clip": [n % 4 for n in ROWS]}, {"site": [f"S{n // 16}" for n in ROWS]}], ids=str)
def test_a_column_that_would_merge_nearly_all_patients_is_passed_over(tmp_path, other):
    assert together(download(tmp_path, train=frame(**other, patient_id=PATIENTS))) == IN_FOURS


@pytest.mark.parametrize("nothing", ["", "NA", "unknown", "-1"])
def test_an_image_without_a_patient_is_its_own_group(tmp_path, nothing):
    root = download(tmp_path, train=frame(patient_id=[nothing] * 8 + PATIENTS[8:])[:-1])
    assert sorted(map(len, together(root))) == [3] + [4] * 9


@pytest.mark.parametrize(
    ("videos", "why"),
    [
        (LABELS, "only 2 groups"),
        (["v" if label == "ill" else own for own, label in zip(PATIENTS, LABELS, strict=True)], "ill would lie in one"),
        (["v"] * 44 + ["a", "b", "c", "d"], "92% of the images"),
    ],
)
def test_groups_that_cannot_be_split_are_not_used(tmp_path, videos, why):
    found = kiteray.inspect(download(tmp_path, train=frame(video_id=videos)))
    assert found.groups is None and why in found.warnings[0]


def test_one_rare_class_does_not_undo_the_groups(tmp_path):
    found = kiteray.inspect(download(tmp_path, train=frame(patient=PATIENTS, label=["rare"] * 4 + LABELS[4:])))
    assert found.groups == 12 and "cannot be held out: rare" in found.warnings[0]


def test_an_origin_is_no_rival_to_the_label_but_may_be_it(tmp_path):
    sheet = frame(person_id=PATIENTS).rename(columns={"label": "mood"})
    root = download(tmp_path, train=sheet)
    assert kiteray.inspect(root).classes == {"ill": 24, "well": 24}
    found = kiteray.inspect(root, label_column="person_id")
    assert found.groups is None and "person_id holds the labels" in found.notes[0]


@pytest.mark.parametrize("settings", [{}, {"group_column": "patient"}], ids=str)
def test_a_test_sheet_may_lack_the_column(tmp_path, settings):
    root = download(tmp_path, train=frame(patient=PATIENTS)[:40], test=frame()[40:])
    holdout = draw_holdout(Target(root, TargetSettings.of(settings)), (), 4000, 0)
    assert len(together(root, **settings)) == 10 and len(holdout.test) == 8


def test_a_test_sheet_may_number_its_patients_afresh(tmp_path):
    train, test = frame(patient=[n // 4 for n in ROWS])[:40], frame()[40:]
    others = download(tmp_path / "others", train=train, test=test.assign(patient=[1] * 4 + [0] * 4))
    assert together(others) == IN_FOURS
    same = download(tmp_path / "same", train=train, test=test.assign(patient=[0] * 4 + [1] * 4))
    assert frozenset(NAMES[:4] + NAMES[40:44]) in together(same)


def test_a_second_sheet_may_name_the_patients(tmp_path):
    patients = frame(patient_id=PATIENTS, sex=["f", "m", "m"] * 16).drop(columns="label")
    assert together(download(tmp_path, labels=frame(), clinical=patients)) == IN_FOURS


@pytest.mark.parametrize("columns", [["image", "patient_id", "label"], ["image", "patient_id"]], ids=str)
def test_a_sheet_beside_folders_of_classes(tmp_path, columns):
    sheet = frame(patient_id=PATIENTS)[columns].to_csv(index=False)
    root = write(tmp_path, {f"{LABELS[n]}/{NAMES[n]}": PHOTO for n in ROWS}, {"train.csv": sheet})
    assert together(root) == IN_FOURS and kiteray.inspect(root).classes == {"ill": 24, "well": 24}
    assert together(root, group_column="none") == set()


def test_the_user_has_the_last_word(tmp_path):
    root = download(tmp_path / "plain", train=frame(patient_id=PATIENTS, day=[n // 8 for n in ROWS]))
    assert len(together(root, group_column="day")) == 6 and together(root, group_column="none") == set()
    assert together(download(tmp_path / "odd", train=frame(none=PATIENTS)), group_column="none") == IN_FOURS
