"""An unknown tag counts in no score, loss, metric or report."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import kiteray
from downloads import files, write
from kiteray.jobs.bundle import pack, unpack
from kiteray.report.mistakes import wrong_tags
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.ridge import probe, probe_accuracy, probe_of_guessing
from kiteray.tasks import MULTI_LABEL
from kiteray.tasks.base import Encoding
from prepared import request_for

GENERATOR = np.random.default_rng(0)
FEATURES = GENERATOR.normal(size=(600, 6))
WHOLE = (FEATURES[:, :3] > 0.3).astype(np.float32)
KNOWN = GENERATOR.random(WHOLE.shape) < [0.9, 0.5, 0.3]
TAGS = np.where(KNOWN, WHOLE, np.nan)
OUTPUTS = (FEATURES[:, :3] + FEATURES[:, 3:]).round(1).astype(np.float32)
COLUMNS = [(WHOLE[rows, column], OUTPUTS[rows, column]) for column, rows in enumerate(KNOWN.T)]
EXPECTED = {
    "map": np.mean([metrics.average_precision_score(*pair) for pair in COLUMNS]),
    "macro-f1": np.mean([metrics.f1_score(true, outputs > 0) for true, outputs in COLUMNS]),
    "micro-f1": metrics.f1_score(WHOLE[KNOWN], OUTPUTS[KNOWN] > 0),
}


@pytest.mark.parametrize("metric", EXPECTED)
def test_a_metric_is_scikit_learns_on_the_known_cells(metric):
    task, groups = MULTI_LABEL.judged_by(metric, Encoding(list("abc")), TAGS), list(map(str, range(600)))
    other = np.where(KNOWN, OUTPUTS, 9)
    assert task.measure(OUTPUTS, TAGS) == pytest.approx(EXPECTED[metric])
    assert task.evaluate(OUTPUTS, TAGS) == task.evaluate(other, TAGS)
    assert task.interval(OUTPUTS, TAGS, groups) == task.interval(other, TAGS, groups)


def test_the_loss_is_that_of_the_known_cells():
    outputs = torch.tensor(OUTPUTS, requires_grad=True)
    loss = MULTI_LABEL.loss(outputs, torch.tensor(TAGS)).sum()
    loss.backward()
    known = torch.tensor(OUTPUTS[KNOWN]), torch.tensor(WHOLE[KNOWN])
    assert loss.item() == pytest.approx(functional.binary_cross_entropy_with_logits(*known, reduction="sum").item())
    assert ((outputs.grad != 0).numpy() == KNOWN).all()


def test_a_head_is_fitted_to_the_known_cells():
    tags = np.c_[TAGS, np.full(600, np.nan), np.where(KNOWN[:, 1], 1, np.nan)]
    [(weight, bias)] = MULTI_LABEL.fit_linear(FEATURES, tags, [0.5])
    plain = LogisticRegression(C=0.5).fit(FEATURES[KNOWN[:, 2]], WHOLE[KNOWN[:, 2], 2])
    assert weight[2] == pytest.approx(plain.coef_[0], abs=1e-3) and bias[2] == pytest.approx(plain.intercept_[0], 1e-3)
    assert not weight[3:].any() and bias[3] == 0 < bias[4]


@pytest.mark.parametrize("metric", [None, *EXPECTED])
def test_the_probe_loses_little_to_unknown_tags_and_finds_nothing_in_noise(metric):
    options = Options(metric=metric)
    whole, partial, as_no = (
        probe(ScoreInput(FEATURES, Labels.of(tags), options)) for tags in (WHOLE, TAGS, np.nan_to_num(TAGS))
    )
    assert as_no + 0.15 < partial == pytest.approx(whole, abs=0.05)
    noise = ScoreInput(np.random.default_rng(1).normal(size=(600, 40)), Labels.of(TAGS), options)
    assert probe(noise) == pytest.approx(probe_of_guessing(noise.labels, options), abs=0.04)
    assert not metric or probe_accuracy(ScoreInput(FEATURES, Labels.of(TAGS), options)) > 0.85


def test_scores_on_arrays_take_nan_only_among_tags():
    assert kiteray.score("ta", FEATURES, TAGS) > kiteray.score("ta", FEATURES, np.nan_to_num(TAGS))
    with pytest.raises(kiteray.InputError, match="NaN"):
        kiteray.score("ta", FEATURES, TAGS * 2.5)


@pytest.fixture
def findings(tmp_path):
    cells = ["1,0,1", "0,1,", "-1,1,0", "1,,1", "0,0,-1"]
    sheet = "image,a,b,c\n" + "".join(f"{n}.png,{cells[n % 5]}\n" for n in range(80))
    return write(tmp_path / "data", files("{n}.png", range(80)), {"train.csv": sheet})


def test_a_job_carries_them(findings, tmp_path):
    sent = request_for("select", findings, "timm:resnet18")
    got = unpack(pack(sent, tmp_path), tmp_path)
    for own, other in zip(got.holdout.parts, sent.holdout.parts, strict=True):
        assert np.isnan(own.labels).any() and own.key == other.key
    assert got.samples[0].key == sent.samples[0].key


@pytest.mark.slow
def test_a_selection_judges_only_the_known_tags(findings, tiny_cnn, tmp_path):
    run = kiteray.select(findings, [tiny_cnn], resolution=32, epochs=1, address="in-process")
    run = kiteray.load_run(run.run_id)
    predictions = run.verification.predictions
    for each in predictions:
        assert each.unknown == [[], ["c"], ["a"], ["b"], ["c"]][int(each.path[:-4]) % 5]
    unknown = {each.path: each.unknown for each in predictions}
    assert not any(set(added) & set(unknown[path]) for path, _, added in wrong_tags(predictions))
    for row in run.verification.per_class:
        known = [each for each in predictions if row.name not in each.unknown]
        pair = [row.name in each.label for each in known], [row.name in each.predicted for each in known]
        assert row.f1 == pytest.approx(metrics.f1_score(*pair))
    run.save(tmp_path / "report.html")
    assert not {"nan", "nan%"} & set((tmp_path / "report.html").read_text(encoding="utf-8").split())
