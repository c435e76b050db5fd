import numpy as np
import pytest
from scipy.stats import norm

from kiteray.scores.halves import draw_halves, why_no_halves
from kiteray.scores.labels import Labels
from kiteray.scores.measure import Measurement
from kiteray.scores.uncertainty import Estimate, chances_of_best, overlap_of, tiers

LABELS = Labels.of(np.arange(400) % 4)
HALVES = draw_halves(LABELS, 0)
NOISE = np.random.default_rng(1).normal(size=(3, 400))


def mean_of(values):
    return Estimate.over_seeds([Measurement(values.mean(), [values[rows].mean() for rows in HALVES])], 1)


def test_halves_are_stratified_and_repeat_no_image():
    for rows in draw_halves(Labels.of(np.repeat([0, 1, 2], [4, 7, 21])), 3):
        assert len(set(rows)) == len(rows) == 16
        assert np.abs(np.bincount(np.repeat([0, 1, 2], [4, 7, 21])[rows]) - [2, 3.5, 10.5]).max() <= 0.5


def test_halves_keep_groups_whole():
    groups = np.arange(60) // 5
    assert all(set(np.bincount(groups[rows])) <= {0, 5} for rows in draw_halves(Labels.of(groups % 2, groups), 0))


def test_halves_take_every_second_rare_class_whole():
    sizes = [2, 40, 3, 2, 10, 3]
    classes = np.repeat(np.arange(6), sizes)
    counts = np.array([np.bincount(classes[rows], minlength=6) for rows in draw_halves(Labels.of(classes), 0)])
    assert [set(own) for own in counts.T] == [{0, 2}, {20}, {0, 3}, {0, 2}, {5}, {0, 3}]
    assert set(np.count_nonzero(counts, axis=1)) == {4}


def test_one_class_of_four_images_or_more_gives_no_halves():
    labels = Labels.of(list("aaabbbbbbb"))
    assert draw_halves(labels, 0) == []
    assert "4 sampled images" in why_no_halves(labels)


def test_the_interval_of_a_mean_covers_nine_times_in_ten():
    estimates = map(mean_of, np.random.default_rng(0).normal(size=(1000, 400)))
    assert np.mean([abs(estimate.value) < estimate.margin for estimate in estimates]) == pytest.approx(0.9, abs=0.03)


def test_differences_are_paired():
    base = mean_of(NOISE[0])
    steadily_better = mean_of(NOISE[0] + 0.01)
    unrelated = mean_of(NOISE[1] - NOISE[1].mean() + base.value + 0.01)
    assert tiers([steadily_better, base]) == [1, 2]
    assert chances_of_best([steadily_better, base], 1) == [1, 0]
    assert chances_of_best([steadily_better, base], -1) == [0, 1]
    assert tiers([unrelated, base]) == [1, 1]
    without_a_prior = norm.cdf(0.01 / np.linalg.norm(unrelated.errors - base.errors))
    assert 0.5 < chances_of_best([unrelated, base], 1)[0] < without_a_prior


def independent(values):
    """Estimates with a standard error of 1 each."""
    return [Estimate(value, errors) for value, errors in zip(values, np.eye(len(values)), strict=True)]


def test_chances_come_true_as_often_as_they_say():
    generator, stated, was_best = np.random.default_rng(0), [], []
    for _ in range(1200):
        truths = generator.normal(size=4) * generator.lognormal(np.log(0.7), 1)
        stated += chances_of_best(independent(truths + generator.normal(size=4)), 1, 0.7)
        was_best += list(truths == truths.max())
    bands = np.digitize(stated, [0.1, 0.3, 0.5, 0.7, 0.9])
    assert np.abs(np.bincount(bands, np.subtract(stated, was_best)) / np.bincount(bands)).max() < 0.06


def test_the_luckiest_of_many_equal_models_is_not_trusted_but_a_clear_leader_is():
    luck = np.random.default_rng(3).permutation(norm.ppf((np.arange(20) + 0.5) / 20))
    assert max(chances_of_best(independent(luck), 1)) < 0.2
    assert chances_of_best(independent([9, *luck]), 1)[0] > 0.99
    assert chances_of_best(independent([0.3]), 1) == [1]


def test_identical_models_tie_and_share_their_chance():
    estimates = [mean_of(NOISE[0]), mean_of(NOISE[0]), mean_of(NOISE[2] - 5)]
    assert tiers(estimates) == [1, 1, 2]
    assert chances_of_best(estimates, 1) == [0.5, 0.5, 0]


def test_more_seeds_narrow_an_interval_only_with_new_images():
    assert overlap_of(["abc", "abc", "abc"]) == 1
    assert overlap_of(["abc", "def", "ghi"]) == pytest.approx(1 / 3)
