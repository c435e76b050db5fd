"""The rules that say how large a signed KS distance must be to count as more than noise."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kiteray.errors import InputError, require_format, unknown
from kiteray.scores.signed_ks import signed_ks

FORMAT = 1
CANDIDATES = np.arange(0.0005, 1, 0.001)  # the resolution of the paper's tables


@dataclass(frozen=True)
class ThresholdRegression:
    """The threshold rule t = a + b / ln I, for a mean of I images a class within `fitted_range`."""

    minus: tuple[float, float]
    plus: tuple[float, float]
    fitted_range: tuple[float, float] = (10, 250)

    def predict(self, images_per_class: float) -> tuple[float, float]:
        reciprocal = 1 / math.log(images_per_class)
        return self.minus[0] + self.minus[1] * reciprocal, self.plus[0] + self.plus[1] * reciprocal

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_bytes())
            require_format("it", saved["format"], FORMAT)
            pairs = (saved[name] for name in ("minus", "plus", "fitted_range"))
            return cls(*((float(first), float(second)) for first, second in pairs))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a fit saved by `kiteray thresholds --save`: {error}") from error


REGRESSIONS = {
    "regression": ThresholdRegression((0.05901, -0.79665), (-0.07162, 0.91416)),
    "regression-balanced": ThresholdRegression((0.07191, -0.82682), (-0.08506, 0.94591)),
}
RULES = (*REGRESSIONS, "shuffle", "analytic")


@dataclass(frozen=True)
class Thresholds:
    """The signed KS distances below and above which a feature counts as telling a class apart."""

    t_minus: float
    t_plus: float
    rule: str
    """The rule that was applied, which `note` explains if another was asked for."""
    t_minus_deviation: float | None = None
    t_plus_deviation: float | None = None
    note: str | None = None

    def passed_by(self, distance: np.ndarray) -> np.ndarray:
        return (distance < self.t_minus) | (distance > self.t_plus)


def resolve_rule(rule: str | Path | ThresholdRegression) -> str | ThresholdRegression:
    """Check a threshold rule's name, or load the saved fit that it names."""
    if isinstance(rule, ThresholdRegression):
        return rule
    if str(rule) in RULES:
        return str(rule)
    if Path(rule).suffix or Path(rule).exists():
        return ThresholdRegression.load(Path(rule))
    raise unknown("threshold rule", str(rule), RULES)


def find_thresholds(
    rule: str | ThresholdRegression,
    distance: np.ndarray,
    features: np.ndarray,
    classes: np.ndarray,
    repeats: int = 1,
    seed: int = 0,
) -> Thresholds:
    counts = np.bincount(classes)
    if rule == "shuffle":
        return _by_shuffling(distance, features, classes, repeats, seed)
    if rule == "analytic":
        return Thresholds(*_analytic(distance, counts), "analytic")
    name, regression = (rule, REGRESSIONS[rule]) if isinstance(rule, str) else ("refit", rule)
    least, most = regression.fitted_range
    if least <= counts.mean() <= most:
        return Thresholds(*regression.predict(float(counts.mean())), name)
    note = (
        f"The threshold regression holds for {least:.4g} to {most:.4g} images a class, not "
        f"{counts.mean():.4g}, so the analytic rule was used."
    )
    return Thresholds(*_analytic(distance, counts), "analytic", note=note)


def shuffled_ks(features: np.ndarray, classes: np.ndarray, seed: int, repeat: int = 0) -> np.ndarray:
    # Shuffling rows in an order that their content fixes makes the result independent of the order given.
    rows = np.argsort(features.sum(axis=1, dtype=np.float64), kind="stable")
    shuffled = np.empty_like(classes)
    shuffled[rows] = np.random.default_rng([seed, repeat]).permutation(classes[rows])
    return signed_ks(features, shuffled)


def _by_shuffling(
    distance: np.ndarray, features: np.ndarray, classes: np.ndarray, repeats: int, seed: int
) -> Thresholds:
    def once(repeat: int) -> tuple[float, float]:
        noise = shuffled_ks(features, classes, seed, repeat)
        return _widest_gaps(distance, lambda sign: _share_above(sign * noise))

    found = np.array([once(repeat) for repeat in range(repeats)])
    t_minus, t_plus = found.mean(axis=0).tolist()
    deviations = found.std(axis=0, ddof=1).tolist() if repeats > 1 else (None, None)
    return Thresholds(t_minus, t_plus, "shuffle", *deviations)


def _analytic(distance: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    from scipy.special import kolmogorov

    sizes, classes_of_size = np.unique(counts, return_counts=True)
    root = np.sqrt(sizes * (1 - sizes / counts.sum()))[:, None]
    # Stephens's correction carries the limiting tail over to small classes.
    tails = kolmogorov((root + 0.12 + 0.11 / root) * CANDIDATES)
    noise = np.average(tails, axis=0, weights=classes_of_size) / 2
    return _widest_gaps(distance, lambda sign: noise)


def _widest_gaps(distance: np.ndarray, noise_share: Callable[[int], np.ndarray]) -> tuple[float, float]:
    def widest(sign: int) -> float:
        gaps = _share_above(sign * distance) - noise_share(sign)
        return sign * round(float(CANDIDATES[gaps.argmax()]), 4)

    return widest(-1), widest(1)


def _share_above(distance: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(np.sort(distance, axis=None), CANDIDATES, side="right") / distance.size
