"""How well scores order models whose true accuracies are known."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Judgement:
    """A score's correlations with the true accuracies, and the accuracy lost by its first picks."""

    pearson: float | None
    weighted_tau: float | None
    """Both correlations are None where all scores, or all accuracies, are equal."""
    regret: float
    regret_top3: float


def judge(higher_is_better: np.ndarray, accuracies: np.ndarray, best: float) -> Judgement:
    """Compare scores with accuracies. `best` is the top accuracy of all candidates, even those without a score."""
    from scipy.stats import pearsonr, weightedtau

    regrets = (best - _best_pick(higher_is_better, accuracies, picks) for picks in (1, 3))
    if np.ptp(higher_is_better) == 0 or np.ptp(accuracies) == 0:
        return Judgement(None, None, *regrets)
    correlations = (float(measure(higher_is_better, accuracies).statistic) for measure in (pearsonr, weightedtau))
    return Judgement(*correlations, *regrets)


def static_order(other_targets: Sequence[Mapping[str, float]], models: Collection[str]) -> dict[str, float]:
    """Each model's mean rank on the other targets, as a share of the models ranked there; higher is better."""
    from scipy.stats import rankdata

    ranks: dict[str, list[float]] = {}
    for accuracies in other_targets:
        shared = sorted(accuracies.keys() & models)
        for model, rank in zip(shared, rankdata([accuracies[model] for model in shared]), strict=True):
            ranks.setdefault(model, []).append(rank / (len(shared) + 1))
    return {model: round(float(np.mean(own)), 12) for model, own in ranks.items()}  # equal ranks must tie


def _best_pick(scores: np.ndarray, accuracies: np.ndarray, picks: int) -> float:
    # Among equal scores the worse model is picked first, so a tie earns nothing from the order of rows.
    picked = np.lexsort((accuracies, -scores))[:picks]
    return float(accuracies[picked].max())
