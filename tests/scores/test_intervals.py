import numpy as np
import pytest
from scipy.stats import binomtest

from kiteray.scores.intervals import accuracy_of, lead_of

ALONE = list(map(str, range(200)))


@pytest.mark.parametrize("right", [0, 131, 200])
def test_independent_images_give_wilsons_interval(right):
    expected = binomtest(right, 200).proportion_ci(0.9, "wilson")
    assert accuracy_of(np.arange(200) < right, ALONE) == pytest.approx((right / 200, *expected), abs=1e-4)


def test_copies_within_a_group_add_no_certainty():
    right, other = np.arange(200) < 150, np.arange(200) % 3 > 0
    copied = np.repeat(ALONE, 5)
    assert accuracy_of(right.repeat(5), copied) == pytest.approx(accuracy_of(right, ALONE))
    assert lead_of(right.repeat(5), other.repeat(5), copied) == pytest.approx(lead_of(right, other, ALONE))


def test_the_interval_of_a_lead_covers_nine_times_in_ten():
    draws = np.random.default_rng(0).random((500, 2, 200))
    leads = [lead_of((shared < 0.7) | (own < 0.5), (shared < 0.7) | (own > 0.7), ALONE) for shared, own in draws]
    assert np.mean([lead.low <= 0.06 <= lead.high for lead in leads]) == pytest.approx(0.9, abs=0.04)
