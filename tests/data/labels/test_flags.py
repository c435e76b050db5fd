"""Which flags of a sheet are yes, no and unknown."""

import numpy as np
import pytest

import kiteray
from downloads import files, write
from kiteray.data.target import Target
from kiteray.settings import TargetSettings
from kiteray.tasks.base import Encoding


def sheet(rows, start=0):
    return "image,a,b\n" + "".join(f"{n}.jpg,{row}\n" for n, row in enumerate(rows.split(), start))


def flags_in(root, sheets, **settings):
    """Each image's two flags, as y, n and ?."""
    count = sum(text.count("\n") - 1 for text in sheets.values())
    target = Target(write(root, files("{n}.jpg", range(count)), sheets), TargetSettings.of(settings))
    labels = [entry.label for entry in target.listing.entries if entry.label is not None]
    rows = target.task.encode(labels, Encoding(["a", "b"]))
    return " ".join("".join("?" if np.isnan(cell) else "ny"[int(cell)] for cell in row) for row in rows)


@pytest.mark.parametrize(
    ("rows", "meant"),
    [
        ("1.0,1.0 0.0,-1.0 ,0.0 -1.0,", "yy n? ?n ??"),
        ("1,1 0, ,0", "yy n? ?n"),
        ("1,1 1, ,1 ,", "yy yn ny nn"),
        ("x,X x, -,x ,", "yy yn ny nn"),
        ("1,1 -1,1 -1,-1", "yy ny nn"),
        ("1,1 -1,1 -1,-1 ,-1", "yy ny nn ?n"),
        ("1,1 -1, ,1 ,", "yy ?n ny nn"),
        ("1,1 ,0 ,", "yy nn n?"),
        ("yes,Yes no,? Unknown,no NA,uncertain", "yy n? ?n ??"),
        ("1,1 ?, ,1", "yy ?n ny"),
        ("1,1 0,-1" + " -1,-1" * 6, "yy ?n" + " nn" * 6),
    ],
)
def test_a_sheet_shows_what_its_flags_mean(tmp_path, rows, meant):
    assert flags_in(tmp_path, {"train.csv": sheet(rows)}) == meant


def test_each_sheet_has_its_own_way_to_say_no(tmp_path):
    sheets = {"train.csv": sheet("1,1 1, ,1"), "val.csv": sheet("1,0 0,1 ,1", 3)}
    assert flags_in(tmp_path, sheets) == "yy yn ny yn ny ?y"


def test_one_row_may_know_what_another_does_not(tmp_path):
    text = sheet("1,1 0,? ?,? 1,0") + "1.jpg,?,1\n2.jpg,0,?\n"
    assert flags_in(tmp_path, {"train.csv": text}) == "yy ny n? yn"


@pytest.mark.parametrize(
    ("rows", "classes"),
    [
        ("1,0 0,-1 -1,1", {"0": 4, "1": 4}),
        ("1,0 0,0 -1,0 ,0", {"0": 4, "1": 4}),
        ("yes,0 no,0 unsure,0", {"no": 4, "yes": 4}),
        ("1,0 0,0 -1,1", {"-1": 4, "0": 4, "1": 4}),
        ("1,0 -1,0 ,0 ,0", {"-1": 4, "1": 4}),
    ],
)
def test_an_uncertain_flag_in_a_lone_column_is_no_class(tmp_path, rows, classes):
    data = write(tmp_path, files("{n}.jpg", range(16)), {"train.csv": sheet(f"{rows} " * 4)})
    assert kiteray.inspect(data, label_column="a").classes == classes
