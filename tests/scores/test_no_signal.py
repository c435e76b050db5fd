"""On features that say nothing about the labels, a held-out score reads as guessing does."""

import numpy as np
import pytest

from kiteray.scores.diagnostics import diagnose
from kiteray.scores.estimators import OF_CLASSES, OF_TAGS, OF_VALUES
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.ridge import probe_of_guessing
from kiteray.scores.table import SCORES

TWO_CLASSES = np.arange(60) % 2


def noises(labels, width, metric=None, groups=None):
    for seed in range(30):
        features = np.random.default_rng(seed).normal(size=(len(labels), width))
        yield ScoreInput(features, Labels.of(labels, groups), Options(metric=metric))


@pytest.mark.parametrize("width", [4, 64, 2048])
@pytest.mark.parametrize(
    ("name", "metric"),
    [(name, metric) for name in ("probe", "probe-accuracy") for metric in (None, *OF_CLASSES)]
    + [(name, None) for name in ("knn1", "knn5", "logistic")],
)
def test_two_balanced_classes_read_a_half(name, metric, width):
    assert np.mean([SCORES[name](each) for each in noises(TWO_CLASSES, width, metric)]) == pytest.approx(0.5, abs=0.05)


def test_holding_out_a_group_does_not_count_against_its_class():
    groups = np.arange(60) // 5
    values = [SCORES["probe-accuracy"](each) for each in noises(groups % 2, 512, groups=groups)]
    assert np.mean(values) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("labels", "expected"), [(np.arange(60) % 5, 0.2), (np.arange(60) % 5 == 0, 0.8)])
def test_other_shares_read_as_the_commonest_class(labels, expected):
    values = [SCORES["probe-accuracy"](each) for each in noises(labels, 512)]
    assert np.mean(values) == pytest.approx(expected, abs=0.04)


def test_the_report_shows_half_of_the_images_as_mistaken():
    mistakes = [sum(each["count"] for each in diagnose(inputs)["confusions"]) for inputs in noises(TWO_CLASSES, 512)]
    assert np.mean(mistakes) == pytest.approx(30, abs=3)


@pytest.mark.parametrize("metric", [None, *OF_TAGS, *OF_VALUES])
def test_rare_tags_and_numbers_read_as_guessing(metric):
    values = np.random.default_rng(99).normal(size=(120, 4))
    inputs = list(noises(values if metric in OF_VALUES else values > 1.6, 256, metric))
    guessing = probe_of_guessing(inputs[0].labels, inputs[0].options)
    assert np.mean([SCORES["probe"](each) for each in inputs]) == pytest.approx(guessing, abs=0.02)
