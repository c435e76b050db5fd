"""`layers`, `embed` and measured `thresholds`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kiteray
from samples import make_shapes, make_timm_weights

pytestmark = pytest.mark.usefixtures("engine")
SMALL = {"resolution": 32, "precision": "fp32"}


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    root = tmp_path_factory.mktemp("splits")
    make_shapes(root / "train")
    make_shapes(root / "test", range(20, 26))
    return root


def embedding(path):
    frame = pd.read_parquet(path).sort_values("path")
    return frame, np.stack(frame.embedding)


def test_layers_beat_shuffled_labels_and_are_drawn(shapes, tiny_cnn, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "circle").rename(data / r"$\notmaths$")
    report = kiteray.layers(data, tiny_cnn, plot=tmp_path / "layers.png", **SMALL)
    assert (report.layers[0].layer, report.layers[-1].layer) == ("conv1.0", "features")
    assert all(row.ks_mean > row.shuffled_ks_mean for row in report.layers)
    assert report.layers[-1].ks == kiteray.rank(data, tiny_cnn, scores="ks", **SMALL).ranking[0].scores["ks"].value
    assert np.mean(list(report.layers[0].ks_by_class.values())) == pytest.approx(report.layers[0].ks)
    assert len(Image.open(tmp_path / "layers.png").getcolors(1 << 20)) > 100
    assert "most discriminative layer" in str(report)


def test_the_three_forms_follow_from_the_training_split(splits, tiny_cnn, tmp_path):
    reports = {
        form: kiteray.embed(splits, tiny_cnn, output=tmp_path / f"{form}.parquet", form=form, **SMALL)
        for form in ("standardised", "discretised", "reduced")
    }
    frame, z = embedding(tmp_path / "standardised.parquet")
    training = (frame.split == "train").to_numpy()
    assert z.shape == (54, reports["standardised"].features) and training.sum() == 36
    assert np.abs(z[training].mean(0)).max() < 1e-5 < np.abs(z.mean(0)).max()
    assert set(z[training].std(0).round(3)) <= {0, 1}
    assert (embedding(tmp_path / "discretised.parquet")[1] == np.select([z < -0.25, z > 0.15], [-1, 1])).all()
    kept = kiteray.discriminativity(z[training], frame.label[training]).ternary.any(axis=0)
    assert (embedding(tmp_path / "reduced.parquet")[1] == z[:, kept]).all() and not kept.all()
    svm = reports["standardised"].svm
    assert (svm.held_out, svm.held_out_images) == ("the test split", 18) and min(
        svm.accuracy, svm.last_layer_accuracy
    ) > 0.5


def test_an_embedding_is_applied_to_new_unlabelled_images(splits, tiny_cnn, tmp_path):
    first = kiteray.embed(splits / "train", tiny_cnn, output=tmp_path / "half.parquet", form="reduced", **SMALL)
    assert (first.svm.held_out, first.svm.training_images) == ("the other half", 18)
    kiteray.embed(splits, tiny_cnn, output=tmp_path / "all.parquet", form="reduced", **SMALL)
    kiteray.embed(splits / "test/circle", output=tmp_path / "new.parquet", like=tmp_path / "half.parquet")
    frame, expected = embedding(tmp_path / "all.parquet")
    new, found = embedding(tmp_path / "new.parquet")
    np.testing.assert_allclose(found, expected[frame.path.str.startswith("test/circle")], atol=1e-5)
    assert new.label.isna().all()
    with pytest.raises(kiteray.InputError, match="squash cannot be set with --like"):
        kiteray.embed(splits, output=tmp_path / "x.parquet", like=tmp_path / "half.parquet", squash=False)
    other = f"test_resnet@{make_timm_weights(tmp_path / 'other.safetensors', 'test_resnet', seed=9)}"
    with pytest.raises(kiteray.InputError, match="other weights"):
        kiteray.embed(splits, other, output=tmp_path / "x.parquet", like=tmp_path / "half.parquet")


def test_streaming_in_chunks_gives_the_same_embedding(splits, tiny_cnn, tmp_path, monkeypatch):
    kiteray.embed(splits, tiny_cnn, output=tmp_path / "whole.parquet", **SMALL)
    for module in ("memmap", "embed"):
        monkeypatch.setattr(f"kiteray.research.{module}.CHUNK", 5)
    kiteray.embed(splits, tiny_cnn, output=tmp_path / "chunked.parquet", **SMALL)
    assert (embedding(tmp_path / "chunked.parquet")[1] == embedding(tmp_path / "whole.parquet")[1]).all()


def test_measured_thresholds_shrink_with_class_size_and_their_fit_is_usable(shapes, tiny_cnn, tmp_path):
    report = kiteray.fit_thresholds(
        [shapes], tiny_cnn, per_class=[4, 8, 12], repeats=3, save=tmp_path / "fit.json", **SMALL
    )
    assert [task.images for task in report.tasks] == [12, 24, 36]
    assert report.tasks[0].t_plus > report.tasks[-1].t_plus > 0 > report.tasks[-1].t_minus
    assert json.loads((tmp_path / "fit.json").read_text())["format"] == 1
    found = kiteray.layers(shapes, tiny_cnn, probe_size=24, thresholds=tmp_path / "fit.json", **SMALL).thresholds
    assert (found.rule, (found.t_minus, found.t_plus)) == ("refit", report.fit.regression.predict(8))


def test_stored_runs_and_their_tables_are_evaluated(shapes, tiny_cnn, tiny_vit, tmp_path):
    ranking = kiteray.rank(shapes, [tiny_cnn, tiny_vit], scores=["ta"], **SMALL)
    ranking.save(tmp_path / "run.csv")
    first, second = (row.model for row in ranking.ranking)
    (tmp_path / "truth.csv").write_text(f"model,target,accuracy\n{first},shapes,80\n{second},shapes,83\n")
    from_run = kiteray.evaluate(tmp_path / "truth.csv", [ranking.run_id])
    assert [(row.score, row.weighted_tau, row.regret) for row in from_run.mean] == [("ta", -1, 3)]
    assert kiteray.evaluate(tmp_path / "truth.csv", scores=tmp_path / "run.csv") == from_run
