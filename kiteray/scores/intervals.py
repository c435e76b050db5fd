"""90% intervals for results on test images. Images of one group count as one observation as far as they agree."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Z = 1.645
RESAMPLES = 500


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def accuracy_of(right: np.ndarray, groups: Sequence[str]) -> Interval:
    """Wilson's interval."""
    share, count = float(right.mean()), _effective_count(right, groups)
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    margin = Z * (share * (1 - share) * count + Z**2 / 4) ** 0.5 / (count + Z**2)
    return Interval(share, min(share, max(0, centre - margin)), max(share, min(1, centre + margin)))


def lead_of(right: np.ndarray, others_right: np.ndarray, groups: Sequence[str]) -> Interval:
    """Agresti and Min's interval for the difference of two accuracies on the same images."""
    differences = right.astype(float) - others_right
    count = _effective_count(differences, groups)
    wins, losses = (count * float(np.mean(differences == sign)) + 0.5 for sign in (1, -1))
    centre = (wins - losses) / (count + 2)
    margin = Z * (wins + losses - (wins - losses) * centre) ** 0.5 / (count + 2)
    return Interval(float(differences.mean()), max(-1, centre - margin), min(1, centre + margin))


def bootstrap(statistic: Callable[[np.ndarray], float], groups: Sequence[str]) -> Interval:
    """Give the percentile interval of a `statistic` of some rows.

    Whole groups are resampled. So are single rows, and the wider ends are kept, since a few groups understate it.
    """
    rows, generator = np.arange(len(groups)), np.random.default_rng(0)
    value, numbers = statistic(rows), np.unique(groups, return_inverse=True)[1]
    ends = [value]
    for units in [rows] if numbers.max() == rows.max() else [rows, numbers]:
        count = units.max() + 1
        draws = generator.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        ends += np.quantile([statistic(rows.repeat(draw[units])) for draw in draws], [0.05, 0.95]).tolist()
    return Interval(value, min(ends), max(ends))


def _effective_count(values: np.ndarray, groups: Sequence[str]) -> float:
    """How many independent images would give their mean the same variance."""
    deviations = values - values.mean()
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    if not deviations.any():
        return len(sums)
    return len(values) * float(np.sum(deviations**2) / max(np.sum(sums**2), np.sum(deviations**2)))
