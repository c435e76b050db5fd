"""Selections, winners, predictions and an export as commit 6bbadcc stored them. release_6bbadcc/make.py shows how."""

import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import kiteray
from kiteray.inference.export.standalone import with_onnxruntime
from samples import holds

RELEASE, MODEL = Path(__file__).with_name("release_6bbadcc"), "python:factories:small"
EXPECTED = json.loads((RELEASE / "expected.json").read_bytes())


@pytest.fixture(autouse=True)
def _in_the_releases_folder(monkeypatch):
    monkeypatch.chdir(RELEASE)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_selection_opens_whole_and_is_shown(name):
    run = kiteray.load_run(f"{name}.json")
    assert holds(run.model_dump(mode="json"), json.loads(Path(f"{name}.json").read_bytes()))
    assert all(f"kiteray export {name}.safetensors" in shown for shown in (str(run), run.to_html()))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_winner_gives_the_outputs_that_it_did(name):
    model = kiteray.load_classifier(f"{name}.safetensors", MODEL)
    outputs = model(model.preprocess(["image.png"]))
    first = (outputs[-1] if isinstance(outputs, tuple) else outputs).flatten()
    assert first[:: max(1, len(first) // 24)].tolist() == pytest.approx(EXPECTED[name], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        ("csv", pd.read_csv),
        ("parquet", pd.read_parquet),
        ("json", lambda file: pd.json_normalize(json.loads(Path(file).read_bytes()), "predictions", "format")),
    ],
)
def test_predictions_are_written_as_they_were(suffix, read, tmp_path):
    kiteray.predict("classes.safetensors", "image.png", model=MODEL, output=tmp_path / f"new.{suffix}")
    pd.testing.assert_frame_equal(read(tmp_path / f"new.{suffix}"), read(f"predictions.{suffix}"), atol=1e-3)


def test_an_export_runs_with_todays_loader():
    transform, run = with_onnxruntime.load("classes.onnx")
    outputs = run(transform(Image.open("image.png"))[None])
    assert outputs[0].tolist() == pytest.approx(EXPECTED["classes"], rel=1e-2, abs=1e-2)
