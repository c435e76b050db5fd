"""Whole numbers are a quantity, ids of classes, or a reason to ask."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kiteray
from downloads import files, write
from kiteray.data.target import Target
from kiteray.settings import TargetSettings


def draw():
    return np.random.default_rng(0)


AGES = draw().integers(1, 90, 200)
LONG_TAIL = np.repeat(draw().permutation(300), 200 // np.arange(1, 301) + 1)
CODES = draw().choice(draw().integers(10_000, 99_999, 40), 600)


def task_of(column, values, **settings):
    frame = pd.DataFrame({"image": [f"{n}.jpg" for n in range(len(values))], column: values})
    return Target(frame, TargetSettings.of(settings)).task.name


def test_ages_are_a_regression_on_every_image(tmp_path):
    sheet = pd.DataFrame({"image": [f"{n}.jpg" for n in range(200)], "age": AGES}).to_csv(index=False)
    found = kiteray.inspect(write(tmp_path, files("images/{n}.jpg", range(200)), {"train.csv": sheet}))
    assert (found.task, found.images, found.warnings) == ("regression", 200, [])


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("Age (years)", AGES.astype(float)),
        ("boneage", [*map(str, AGES), "NA", "unknown"]),
        ("count", draw().poisson(3, 200)),
        ("num_cells", draw().poisson(30, 200)),
        ("species_count", draw().poisson(3, 200)),
        ("SalePrice", 50 * AGES),
        ("year", np.arange(400) % 40 + 1980),
        ("score", np.arange(200) % 9 / 2),
    ],
    ids=range(8),
)
def test_a_quantity_is_known_by_its_name(column, values):
    assert task_of(column, values) == "regression"
    assert task_of(column, values, task="classes") == "classes"


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("label", np.arange(200) % 100),
        ("label", np.arange(3000) % 1000),
        ("label", draw().integers(0, 100, 600)),
        ("label", np.arange(200) % 50 + 100),
        ("label", LONG_TAIL),
        ("label", np.repeat(np.arange(100), (200 * 0.96 ** np.arange(100)).astype(int))),
        ("label", [f"{age:03}" for age in AGES]),
        ("target", CODES),
        ("grade", draw().integers(0, 5, 200)),
        ("category_id", AGES),
        ("species", AGES + 5000),
        ("landmark_id", LONG_TAIL * 37),
        ("age_group", AGES // 10),
        ("score", AGES % 2),
        ("age", [f"{age // 10}0-{age // 10}9" for age in AGES]),
    ],
    ids=range(15),
)
def test_ids_stay_classes(column, values):
    assert task_of(column, values) == "classes"


@pytest.mark.parametrize(
    "values",
    [
        AGES,
        draw().integers(18, 80, 5000),
        draw().gamma(4, 8, 20_000).clip(1, 90).astype(int),
        draw().integers(1, 40, 900) * 50,
        draw().integers(100, 9000, 18),
        np.arange(200),
    ],
    ids=range(6),
)
def test_numbers_that_may_be_either_bring_a_question(values):
    with pytest.raises(kiteray.InputError, match=r"target holds \d+ different .* --task regression or --task classes"):
        task_of("target", values)
    assert task_of("target", values, task="regression") == "regression"


@pytest.mark.parametrize(
    ("column", "values", "cell"),
    [
        ("age", [*map(str, AGES), "90+"], "row 201: age .* '90\\+'"),
        ("price", [f"${age}" for age in AGES], "row 1: price"),
    ],
    ids=range(2),
)
def test_a_cell_that_is_no_number_does_not_turn_a_quantity_into_classes(column, values, cell):
    with pytest.raises(kiteray.InputError, match=f"{cell}.* is not a number.* --task classes"):
        task_of(column, values)


def test_classes_that_a_parquet_file_names_by_numbers(tmp_path):
    metadata = {"huggingface": '{"info": {"features": {"year": {"names": ["1990", "2000", "2010"]}}}}'}
    table = pa.table({"image": [f"{n}.jpg" for n in range(12)], "year": [0, 1, 2] * 4}, metadata=metadata)
    pq.write_table(table, write(tmp_path, files("{n}.jpg")) / "all.parquet")
    assert kiteray.inspect(tmp_path / "all.parquet").classes == {"1990": 4, "2000": 4, "2010": 4}
