"""Every score. The CLI, the settings and the docs read this table: a new score is a function and a row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from kiteray.errors import NotApplicable, unknown
from kiteray.scores import classifiers, kite, ks, overall, ridge, separation, similarity, source
from kiteray.scores.inputs import ScoreInput

Need = Literal["random_features", "probabilities", "reference_features", "provenance", "edges"]

MISSING: dict[Need, str] = {
    "random_features": "needs the features of random twins (random_features)",
    "probabilities": "needs the probabilities of a source classifier, and there is none",
    "reference_features": "needs a model trained on the target (--reference-model, or reference_features)",
    "provenance": "needs the size of the source data set (--source-images, or depth and source_images)",
    "edges": "needs the boxes of a detection target",
}
UNIT = (0, 1)
CORRELATION = (-1, 1)
POSITIVE = (0, math.inf)
NEGATIVE = (-math.inf, 0)


@dataclass(frozen=True)
class Score:
    """A score's function, with what it needs and how its values are read."""

    name: str
    function: Callable[[ScoreInput], float]
    summary: str
    bounds: tuple[float, float] = (-math.inf, math.inf)
    needs: Need | None = None
    higher_is_better: bool = True
    default: bool = False
    follows_metric: bool = False
    prior_weight: float = 0
    """A ranking adds each checkpoint's prior to the score, times this."""
    widening: float = 1
    """How much further the score varies between samples than its halves show; benchmarks/transfer/coverage.py."""
    separation: float = 1
    """The prior of `p_best`: how many standard errors apart models usually lie. The same benchmark chooses it."""
    revision: int = 1
    """Raise it when the function's values change, so that cached ones are not used."""

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def __call__(self, inputs: ScoreInput) -> float:
        if self.needs and getattr(inputs, self.needs) is None:
            raise NotApplicable(MISSING[self.needs])
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                return self.function(inputs)
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise NotApplicable(f"the features are beyond float64's range ({error})") from error


TWINS: Need = "random_features"

# fmt: off
SCORES = {score.name: score for score in (
    Score("overall", overall.overall, "probe and logme, with a prior from pretraining and size", default=True,
          follows_metric=True, prior_weight=overall.PRIOR_WEIGHT),
    Score("kite", kite.kite, "ta divided by ra", POSITIVE, TWINS, default=True, widening=1.5, separation=4),
    Score("ta", kite.ta, "alignment of the features with the labels", UNIT, default=True, widening=1.15, separation=4),
    Score("ra", kite.ra, "alignment with untrained twins", UNIT, TWINS, higher_is_better=False, default=True,
          separation=4),
    Score("ks", ks.ks, "KS distance of each class's 32 most telling features", UNIT, default=True, widening=1.25,
          separation=0.7),
    Score("probe", ridge.probe, "held-out probability of the true class, or R²", (-math.inf, 1), default=True,
          follows_metric=True, separation=0.7, revision=2),
    Score("probe-accuracy", ridge.probe_accuracy, "held-out accuracy of that probe", UNIT, default=True,
          follows_metric=True, separation=0.5, revision=2),
    Score("probe-offset", ridge.probe_offset, "held-out R² of a box's offset from its object", (-math.inf, 1), "edges",
          separation=0.7),
    Score("kite-linear", kite.kite_linear, "ta minus lambda times ra", needs=TWINS),
    Score("hsic", kite.hsic, "dependence on untrained twins", POSITIVE, TWINS, higher_is_better=False),
    Score("ks-mean", ks.ks_mean, "mean KS distance of all features and classes", UNIT),
    Score("ks-share", ks.ks_share, "share of KS distances past the thresholds", UNIT),
    Score("logme", separation.logme, "log evidence of a Bayesian linear model"),
    Score("hscore", separation.hscore, "variance between classes against all variance", POSITIVE),
    Score("gbc", separation.gbc, "minus the overlap of the classes' Gaussians", NEGATIVE),
    Score("parc", similarity.parc, "rank correlation of similarity with sharing a class", CORRELATION),
    Score("knn1", partial(classifiers.knn, k=1), "held-out accuracy of the nearest neighbour", UNIT),
    Score("knn5", partial(classifiers.knn, k=5), "held-out accuracy of five nearest neighbours", UNIT),
    Score("logistic", classifiers.logistic, "accuracy of a logistic regression on a held-out half", UNIT),
    Score("leep", source.leep, "log likelihood of the labels given source classes", NEGATIVE, "probabilities"),
    Score("nce", source.nce, "minus the entropy left by the top source class", NEGATIVE, "probabilities"),
    Score("rsa", similarity.rsa, "rank correlation with a reference model", CORRELATION, "reference_features"),
    Score("dds", similarity.dds, "debiased alignment with a reference model", CORRELATION, "reference_features"),
    Score("heuristic", source.heuristic, "layers plus the log of all images", POSITIVE, "provenance"),
)}
# fmt: on

IMAGE_SCORES = {name: score for name, score in SCORES.items() if score.needs != "edges"}
"""Those that whole images can have."""
DEFAULT_SCORES = tuple(score.name for score in SCORES.values() if score.default)
DEFAULT_ORDER = "overall"  # docs/results.md says why


def find_score(name: str) -> Score:
    if name not in SCORES:
        raise unknown("score", name, SCORES)
    return SCORES[name]
