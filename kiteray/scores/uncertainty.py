"""Intervals, ties and the chance of being best, from paired half-samples."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kiteray.scores.measure import Measurement

QUANTILE = 1.696  # Student's t for a 90% interval, from 32 halves
DRAWS = 4000
LOG_SEPARATIONS = np.linspace(-5, 5, 101)
PRIOR_WIDTH = 1  # the standard deviation of a separation's logarithm


@dataclass(frozen=True)
class Estimate:
    """A score's value, with errors that are paired across models."""

    value: float
    errors: np.ndarray | None
    """One entry per half, scaled so that the vector's length is the standard error."""

    @classmethod
    def over_seeds(cls, measurements: Sequence[Measurement], overlap: float, widening: float = 1) -> Self:
        value = float(np.mean([measured.value for measured in measurements if measured.value is not None]))
        if not all(measured.halves for measured in measurements):
            return cls(value, None)
        # Half of n rows vary about the whole as much as n fresh rows vary about the truth.
        halves = np.array([measured.halves for measured in measurements])
        deviations = halves - halves.mean(axis=1, keepdims=True)
        return cls(value, widening * deviations.ravel() * np.sqrt(overlap / (halves.size - len(halves))))

    @property
    def margin(self) -> float | None:
        return None if self.errors is None else QUANTILE * float(np.linalg.norm(self.errors))

    def differs_from(self, other: "Estimate") -> bool:
        noise = 0.0
        if self.errors is not None and other.errors is not None:
            noise = QUANTILE * float(np.linalg.norm(self.errors - other.errors))
        return abs(self.value - other.value) > noise + 1e-9 * abs(self.value)


def overlap_of(samples: Sequence[Sequence[Hashable]]) -> float:
    """The variance of a mean over these samples against one sample's: 1 if identical, 1/N if disjoint."""
    uses = np.array(list(Counter(image for sample in samples for image in sample).values()))
    return float(np.sum(uses**2) / (uses.sum() * len(samples)))


def tiers(best_first: Sequence[Estimate]) -> list[int]:
    """Each model's tier, from 1. A model that cannot be told apart from a tier's first belongs to that tier."""
    numbers: list[int] = []
    leader, tier = None, 0
    for estimate in best_first:
        if leader is None or estimate.differs_from(leader):
            leader, tier = estimate, tier + 1
        numbers.append(tier)
    return numbers


def chances_of_best(estimates: Sequence[Estimate], sign: int, separation: float = 1) -> list[float] | None:
    """Each model's chance of having the best true score: how often it wins when all move by the halves' joint spread.

    `separation` is how many standard errors apart models' true scores usually lie, before their values are seen.
    """
    errors = np.array([estimate.errors for estimate in estimates if estimate.errors is not None])
    if not estimates or len(errors) < len(estimates):
        return None
    values, generator = np.array([estimate.value for estimate in estimates]), np.random.default_rng(0)
    noise = generator.standard_normal((DRAWS, errors.shape[1])) @ errors.T
    draws = sign * (values + _cautions(values, errors, separation)[:, None] * noise)
    wins = np.isclose(draws, draws.max(axis=1, keepdims=True), rtol=1e-9, atol=0)
    return (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0).tolist()


def _cautions(values: np.ndarray, errors: np.ndarray, separation: float) -> np.ndarray:
    """A factor on the noise of each draw. Where models are nearly equal, most of a lead is luck, and it is large.

    If true scores spread r standard errors about their mean, Bayes' rule orders them as if the noise were
    √(1 + 1/r²) times as large. The draws take r from its posterior, given how far the values spread.
    """
    variance = float(np.sum((errors - errors.mean(axis=0)) ** 2)) / max(1, len(values) - 1)
    if variance <= (1e-9 * np.abs(values).max()) ** 2:
        return np.ones(DRAWS)
    totals = 1 + np.exp(2 * LOG_SEPARATIONS)
    log_prior = -(((LOG_SEPARATIONS - np.log(separation)) / PRIOR_WIDTH) ** 2) / 2
    log_likelihood = -((len(values) - 1) * np.log(totals) + len(values) * values.var() / variance / totals) / 2
    log_posterior = log_prior + log_likelihood
    cumulative = np.cumsum(np.exp(log_posterior - log_posterior.max()))
    drawn = totals[np.searchsorted(cumulative, cumulative[-1] * (np.arange(DRAWS) + 0.5) / DRAWS)]
    return np.sqrt(drawn / (drawn - 1))
