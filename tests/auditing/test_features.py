"""Doubtful labels, outliers and clusters, on features whose truth is known."""

import numpy as np
import pytest

from kiteray.auditing.clusters import find_clusters, flattered_accuracy
from kiteray.auditing.doubts import doubtful_labels
from kiteray.auditing.outliers import outlier_scores
from kiteray.errors import NotApplicable
from kiteray.scores.labels import Labels

ROWS = 400
CLASSES = np.arange(ROWS) % 4


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def likeliest(doubts, count):
    return sorted(doubts, key=lambda doubt: -doubt.score)[:count]


def test_wrong_classes_come_first_with_the_right_one_suggested():
    features, given = noise(ROWS, 32) + 0.8 * noise(4, 32, seed=1)[CLASSES], CLASSES.copy()
    given[10:30] = (given[10:30] + 1) % 4
    first = likeliest(doubtful_labels(features, Labels.of(given)), 20)
    assert {(doubt.row, int(doubt.suggested)) for doubt in first} == {(row, row % 4) for row in range(10, 30)}
    assert len(doubtful_labels(features, Labels.of(CLASSES))) <= 2


def test_copies_do_not_vouch_for_each_others_labels():
    features, given = noise(100, 200) + 0.5 * noise(4, 200, seed=1)[CLASSES[:100]], CLASSES[:100].copy()
    given[9] = 0
    doubts = doubtful_labels(features.repeat(4, axis=0), Labels.of(given.repeat(4), np.arange(100).repeat(4)))
    assert {doubt.row for doubt in likeliest(doubts, 4)} == {36, 37, 38, 39}


def test_features_that_know_nothing_doubt_nothing():
    with pytest.raises(NotApplicable, match="too poorly"):
        doubtful_labels(noise(ROWS, 32), Labels.of(CLASSES))


def test_a_wrong_tag_is_doubted_and_an_unknown_one_is_not():
    tags = (noise(ROWS, 3) > 0).astype(float)
    features, given = noise(ROWS, 32, seed=1) + 2 * tags @ noise(3, 32, seed=2), tags.copy()
    given[7, 1], given[8, 2] = 1 - given[7, 1], np.nan
    [doubt] = doubtful_labels(features, Labels.of(given))
    assert (doubt.row, doubt.suggested.tolist()) == (7, tags[7].tolist())


def test_a_mistyped_number_is_doubted():
    features = noise(ROWS, 32)
    ages = 40 + 10 * features[:, 0] + noise(ROWS, seed=1)
    [doubt] = likeliest(doubtful_labels(features, Labels.of(np.where(np.arange(ROWS) == 5, ages + 50, ages))), 1)
    assert doubt.row == 5 and doubt.suggested == pytest.approx(ages[5], abs=5)


def test_an_outlier_is_found_even_among_its_own_copies():
    features = noise(ROWS, 64) + 2
    features[:8] = noise(64, seed=1)
    assert np.flatnonzero(outlier_scores(features, np.r_[[0] * 8, 8:ROWS])).tolist() == list(range(8))


@pytest.mark.parametrize("views", [1, 5])
def test_only_views_of_the_same_objects_flatter_the_probe(views):
    objects = np.arange(ROWS) // views
    features = noise(ROWS, 128)[objects] + 0.5 * noise(ROWS, 128, seed=1) + 0.15 * noise(4, 128, seed=2)[objects % 4]
    clusters = find_clusters(features, objects % 4)
    found = flattered_accuracy(features, objects % 4, np.arange(ROWS), clusters)
    assert clusters.tolist() == (objects * views).tolist()
    assert found is None if views == 1 else found.by_group > 0.9 > 0.7 > found.by_cluster
