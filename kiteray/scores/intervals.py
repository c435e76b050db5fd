"""90% intervals for results on test images. Images of one group count as one observation as far as they agree."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Z = 1.645
RESAMPLES = 250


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


def least_share(right: np.ndarray, groups: Any) -> float:
    """The lower end of Clopper and Pearson's interval. Unlike Wilson's, it holds near 1, where promises are made."""
    from scipy.special import betaincinv

    share, count = float(right.mean()), _effective_count(right, groups)
    return float(betaincinv(share * count, (1 - share) * count + 1, 0.05)) if share else 0.0


def lead_of(right: np.ndarray, others_right: np.ndarray, groups: Sequence[str]) -> Interval:
    """Agresti and Min's interval for the difference of two accuracies on the same images."""
    differences = right.astype(float) - others_right
    count = _effective_count(differences, groups)
    wins, losses = (count * float(np.mean(differences == sign)) + 0.5 for sign in (1, -1))
    centre = (wins - losses) / (count + 2)
    margin = Z * (wins + losses - (wins - losses) * centre) ** 0.5 / (count + 2)
    return Interval(float(differences.mean()), max(-1, centre - margin), min(1, centre + margin))


class Spread(NamedTuple):
    """A statistic of the test images, and how it varies when they are resampled."""

    value: float
    error: float
    """Its standard error."""
    units: int
    """The groups, or else the images, that were resampled."""

    @property
    def quantile(self) -> float:
        """Student's counterpart of `Z`, since the error is itself an estimate."""
        from scipy.special import stdtrit

        return float(stdtrit(max(self.units - 1, 1), 0.95))


def bootstrap(
    statistic: Callable[[np.ndarray], float], groups: Sequence[str], deviation: Callable[..., Any] = np.std
) -> Spread:
    """Resample whole groups, and also single rows. The larger error is kept, since a few groups understate it."""
    rows, numbers, generator = np.arange(len(groups)), unit_numbers(groups), np.random.default_rng(0)
    errors = []
    for units in [rows] if numbers.max() == rows.max() else [rows, numbers]:
        count = units.max() + 1
        draws = generator.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        values = [statistic(rows.repeat(draw[units])) for draw in draws]
        errors.append(float(deviation(values)) * (count / max(count - 1, 1)) ** 0.5)
    return Spread(statistic(rows), max(errors), int(numbers.max()) + 1)


def robust_deviation(values: Sequence[float]) -> float:
    """A standard deviation from quantiles, for an unbounded statistic that a few resamples send far away."""
    return float(np.ptp(np.quantile(values, [0.05, 0.95])) / (2 * Z))


def unit_numbers(groups: Sequence[str]) -> np.ndarray:
    """Number each image's group. One group alone shows nothing of how groups differ, so then its images count."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return numbers if numbers.any() else np.arange(len(groups))


def weighted_count(rows: np.ndarray, classes: np.ndarray, groups: Sequence[str]) -> float:
    """How many observations a mean over classes rests on, given the row and the class of each thing to be found.

    One of a class of m has the weight w = 1 / (classes × m). Moving the mean takes the heavy ones first, so the count
    is Σw² / Σw³. With even classes that is all of them, and with a rare class it is far fewer.
    """
    numbers = unit_numbers(groups)
    units_of_class = np.unique(np.unique(np.c_[classes, numbers[rows]], axis=0)[:, 0], return_counts=True)[1]
    if not units_of_class.size:
        return 1.0
    count = len(units_of_class) * np.sum(1 / units_of_class) / np.sum(1 / units_of_class**2)
    return float(min(count, numbers.max() + 1))


def score_interval(spread: Spread, count: float) -> Interval:
    """Wilson's score interval, for any statistic between 0 and 1 that rests on `count` observations.

    A true value that lies a distance d from the observed one, towards a bound that is r away, is taken to mix the
    observed images with a share d / r of images at that bound. Its variance is then (1 − d / r)(error² + d r / count),
    and the interval ends where d is `Z` deviations. So it stays open when no image was wrong, or none was right.
    """

    def reach(room: float) -> float:
        if room <= 0:
            return 0.0
        variance, weight = (spread.quantile * spread.error) ** 2, Z**2 / count
        slope = weight * room - variance / room
        return min(room, (slope + (slope**2 + 4 * (1 + weight) * variance) ** 0.5) / (2 * (1 + weight)))

    return Interval(spread.value, spread.value - reach(spread.value), spread.value + reach(1 - spread.value))


def lead_interval(spread: Spread, count: float) -> Interval:
    """Agresti and Min's interval, for the difference of any two such statistics on the same `count` observations.

    It adds half an observation that only one model gets right, half for the other, and one on which they agree.
    """
    centre = spread.value * count / (count + 2)
    squares = (spread.quantile * spread.error * count) ** 2 + Z**2 * (1 + 2 * spread.value * centre)
    margin = squares**0.5 / (count + 2)
    return Interval(spread.value, max(-1, centre - margin), min(1, centre + margin))


def unseen_share(count: float) -> float:
    """The share of all images that may be of a kind which `count` test images happen to lack, by Wilson's interval."""
    return Z**2 / (count + Z**2)


def _effective_count(values: np.ndarray, groups: Sequence[str]) -> float:
    """How many independent images would give their mean the same variance."""
    deviations = values - values.mean()
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    if not deviations.any():
        return len(sums)
    return len(values) * float(np.sum(deviations**2) / max(np.sum(sums**2), np.sum(deviations**2)))
