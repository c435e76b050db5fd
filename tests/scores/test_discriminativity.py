from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import kiteray
from samples import clustered


@given(seed=st.integers(0, 10_000), levels=st.sampled_from([1, 2, 4, 1000]), images=st.integers(3, 30))
def test_distances_are_exact_under_ties(seed, levels, images):
    generator = np.random.default_rng(seed)
    features = generator.integers(levels, size=(images, 3))
    labels = np.append(["z", "a"], generator.choice(list("amz"), images - 2))
    found = kiteray.discriminativity(features, labels)
    for label, distances in zip(found.classes, found.distance, strict=True):
        for column, distance in zip(features.T, distances, strict=True):
            inner, outer = column[labels == label], column[labels != label]
            gaps = [
                Fraction(int((outer <= v).sum()), len(outer)) - Fraction(int((inner <= v).sum()), len(inner))
                for v in column
            ]
            assert distance == float(max(gaps, key=lambda gap: (abs(gap), gap)))
            with np.errstate(divide="ignore", invalid="ignore"):
                assert abs(distance) == pytest.approx(ks_2samp(inner, outer, method="asymp").statistic)


def test_large_classes_do_not_overflow():
    values = np.arange(100_000)
    assert kiteray.discriminativity(values[:, None], values >= 50_000).distance.tolist() == [[-1], [1]]


@pytest.mark.parametrize(
    ("rule", "t_minus", "t_plus"), [("regression", -0.1570, 0.1762), ("regression-balanced", -0.1522, 0.1714)]
)
def test_regression_thresholds_at_forty_images_a_class(rule, t_minus, t_plus):
    arrays = clustered(160)
    found = kiteray.discriminativity(arrays["features"], arrays["labels"], rule)
    assert (found.t_minus, found.t_plus) == pytest.approx((t_minus, t_plus), abs=1e-4)
    assert (found.ternary == np.select([found.distance > found.t_plus, found.distance < found.t_minus], [1, -1])).all()


@pytest.mark.parametrize("images", [8, 1200])
def test_the_regression_gives_way_outside_its_range(images):
    arrays = clustered(images)
    found, analytic = (
        kiteray.discriminativity(arrays["features"], arrays["labels"], rule) for rule in ("regression", "analytic")
    )
    assert (found.rule, found.t_minus, found.t_plus) == ("analytic", analytic.t_minus, analytic.t_plus)
    assert "10 to 250" in found.note


def test_shuffling_is_repeatable_and_close_to_the_closed_form():
    generator, labels = np.random.default_rng(0), np.arange(400) % 8
    features = generator.normal(size=(400, 1000)) + generator.normal(size=(8, 1000))[labels] / 2
    order = generator.permutation(400)
    first = kiteray.discriminativity(features, labels, "shuffle", repeats=4)
    again = kiteray.discriminativity(features[order], labels[order], "shuffle", repeats=4)
    analytic = kiteray.discriminativity(features, labels, "analytic")
    assert (first.t_minus, first.t_plus) == (again.t_minus, again.t_plus)
    assert 0 < first.t_plus_deviation < 0.02
    assert (first.t_minus, first.t_plus) == pytest.approx((analytic.t_minus, analytic.t_plus), abs=0.015)
