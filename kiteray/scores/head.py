"""A classifier's head on frozen features, and how predictions are marked."""

import warnings
from typing import NamedTuple

import numpy as np

INVERSE_PENALTIES = (3, 30, 300, 3000)  # for rows of unit length


class Head(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    scale: float
    """One for all features: scaling each by itself would magnify any dead one that training wakes."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) / self.scale @ self.weight.T + self.bias


class Marks(NamedTuple):
    """Compares as better by accuracy, and then by likelihood."""

    accuracy: float
    log_likelihood: float


def mark(logits: np.ndarray, labels: np.ndarray) -> Marks:
    from scipy.special import log_softmax

    if not np.isfinite(logits).all():  # training diverged
        return Marks(0, -np.inf)
    likelihoods = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return Marks(float(np.mean(logits.argmax(axis=1) == labels)), float(likelihoods.mean()))


def fit_head(features: np.ndarray, labels: np.ndarray, validation: np.ndarray, validation_labels: np.ndarray) -> Head:
    """Logistic regression, at the penalty that does best on the validation rows."""
    from sklearn.linear_model import LogisticRegression

    centre = features.mean(axis=0)
    scale = float((features - centre).std()) or 1.0
    regression, heads = LogisticRegression(max_iter=200, warm_start=True), []
    for inverse_penalty in INVERSE_PENALTIES:
        with warnings.catch_warnings(action="ignore"):
            regression.set_params(C=inverse_penalty / features.shape[1]).fit((features - centre) / scale, labels)
        weight, bias = regression.coef_.copy(), regression.intercept_.copy()
        if len(weight) == 1:  # two classes come as one difference
            weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
        heads.append(Head(weight, bias, centre, scale))
    return max(heads, key=lambda head: mark(head.logits(validation), validation_labels))
