"""Files as a release stored them. They are never remade: a new format adds a folder, and these must still open."""

import json
import shutil
from pathlib import Path

import pytest

import factories
import kiteray
from kiteray.results.diagnostics import stored_diagnostics
from kiteray.scores.thresholds import ThresholdRegression
from kiteray.store.embeddings import read_recipe
from kiteray.store.features import FeatureTable
from kiteray.store.job_records import JobRecords
from kiteray.store.location import Location
from samples import SHAPES, holds, shape_image


@pytest.fixture(autouse=True)
def stored(home):
    return shutil.copytree(Path(__file__).with_name("format1"), home)


@pytest.mark.parametrize(
    ("folder", "read"),
    [
        ("runs", kiteray.load_run),
        ("portraits", stored_diagnostics),
        ("tickets", lambda run_id: JobRecords().get(run_id)),
    ],
)
def test_documents_open_whole(stored, folder, read):
    [file] = (stored / folder).iterdir()
    document = json.loads(file.read_bytes())
    assert holds(read(file.stem).model_dump(mode="json"), document)
    file.write_text(json.dumps(document | {"format": 99}))
    with pytest.raises(kiteray.InputError, match="format 99, which needs a newer kiteray"):
        read(file.stem)


@pytest.mark.parametrize(("folder", "read"), [("runs", kiteray.load_run), ("portraits", stored_diagnostics)])
def test_the_documents_of_a_released_home_open_whole(stored, folder, read):
    [file] = (Path(__file__).with_name("release_0_1_0") / "home" / folder).iterdir()
    shutil.copy(file, stored / folder)
    assert holds(read(file.stem).model_dump(mode="json"), json.loads(file.read_bytes()))


def test_a_run_is_still_shown():
    ranking = kiteray.load_run("latest")
    assert "0.902" in str(ranking) and "0.902" in ranking.to_html()


def test_a_feature_table(stored):
    image = "524df594476b11eac2a2bd263184a80a"
    row = FeatureTable(Location.of(stored / "features"), {}).get([image])[image]
    assert row.shape == (16,) and row[:2] == pytest.approx([0.52516216, 0.88864052])


def test_users_own_files(stored):
    assert ThresholdRegression.load(stored / "fit.json") == ThresholdRegression((0.06, -0.8), (-0.07, 0.9))
    assert len(read_recipe(stored / "embedding.parquet").statistics.kept) == 8 + 16
    assert kiteray.load_classifier(stored / "winner.safetensors", factories.small()).classes[0] == "circle"


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_winners_of_format_2_predict_what_they_did(task):
    folder = Path(__file__).with_name("format2")
    classifier = kiteray.load_classifier(folder / f"{task}.safetensors", factories.small())
    expected = json.loads((folder / "expected.json").read_bytes())[task]
    found = classifier.predict([shape_image(shape, 0) for shape in SHAPES])
    assert found == [pytest.approx(row, abs=1e-3) for row in expected]
