"""Scores on the regions of masks and boxes, against plain formulas that hold out whole pictures."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from kiteray.scores import regions
from kiteray.scores.held_out import PENALTIES
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import BACKGROUND, EDGE, UNUSED, Labels
from kiteray.scores.measure import measure
from kiteray.scores.table import SCORES

PICTURES = 24
KINDS = [0, 1, BACKGROUND, BACKGROUND, EDGE, EDGE, UNUSED]


def sample(width=10, kinds=None):
    """Features, as pictures × regions × width, that show the regions' classes and offsets through noise."""
    generator = np.random.default_rng(0)
    values = np.zeros((PICTURES, len(KINDS), 6))
    values[..., 4] = KINDS if kinds is None else kinds
    values[..., 5] = generator.uniform(-0.3, 0.3, values.shape[:2])
    features = generator.normal(size=(*values.shape[:2], width))
    features[..., 0] += 2 * values[..., 4]
    features[..., 1] += 8 * values[..., 5]
    return features, values


def measured(features, values, *names, groups=None):
    return measure(ScoreInput(features.reshape(PICTURES, -1), Labels.of(values, groups)), names)


def test_scores_take_a_row_for_each_region_and_a_group_for_each_picture():
    features, values = sample()
    rows = features[:, :4].reshape(-1, 10)
    plain = ScoreInput(rows, Labels.of(values[:, :4, 4].ravel().astype(int), np.arange(PICTURES).repeat(4)))
    for name, found in measured(features, values, "probe", "probe-accuracy", "ks").items():
        assert found.value == pytest.approx(SCORES[name](plain), abs=1e-5) and len(found.halves) == 32


def test_the_offset_probe_is_a_ridge_regression_without_the_picture():
    features, values = sample()
    rows, offsets = features[:, 4:6].reshape(-1, 10), values[:, 4:6, 5].ravel()
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    unit, groups = np.sum((rows - rows.mean(axis=0)) ** 2) / 10, np.arange(PICTURES).repeat(2)
    predictions = (
        cross_val_predict(Ridge(penalty * unit), rows, offsets, groups=groups, cv=LeaveOneGroupOut())
        for penalty in PENALTIES
    )
    expected = max(1 - np.mean((each - offsets) ** 2) / offsets.var() for each in predictions)
    assert measured(features, values, "probe-offset")["probe-offset"].value == pytest.approx(expected, abs=1e-4)
    assert expected > 0.3


def test_knowing_the_picture_earns_nothing():
    """All regions of a picture have one class and nearly the same features, so that any leak would score 1."""
    noise, values = sample(100, kinds=np.arange(PICTURES)[:, None] % 2)
    pictures = np.random.default_rng(1).normal(size=(6, PICTURES, 1, 100))
    draws = [measured(each + 0.01 * noise, values, "probe-accuracy", "knn1") for each in pictures]
    for name in draws[0]:
        assert np.mean([each[name].value for each in draws]) < 0.65
        assert np.mean([each[name].halves for each in draws]) < 0.65


def test_the_components_of_wide_rows_give_nearly_the_exact_probe(monkeypatch):
    features, values = sample()
    generator = np.random.default_rng(1)
    wide = features @ generator.normal(size=(10, 400)) + generator.normal(size=(*values.shape[:2], 400))
    exact = measured(wide, values, "probe", "ta")
    monkeypatch.setattr(regions, "COMPONENTS", 40)
    for name, found in measured(wide, values, "probe", "ta").items():
        assert found.value != exact[name].value and found.value == pytest.approx(exact[name].value, abs=0.02)


def test_what_cannot_be_scored_has_a_reason():
    features, values = sample(kinds=UNUSED)
    assert "two or more pictures" in measured(features, values, "probe")["probe"].reason
    features, values = sample(kinds=[0, 0, 0, 1, 1, 1, 1])
    assert "detection" in measured(features, values, "probe-offset")["probe-offset"].reason
    assert "the same for every image" in measured(0 * features, values, "probe")["probe"].reason
