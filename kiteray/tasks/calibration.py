"""Calibration, which makes a model's probabilities mean what they say, and the choice of a threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

THRESHOLD = 0.5
"""The probability from which a tag or a box is predicted, until validation has chosen another."""
CUTS = np.linspace(-2.5, 2.5, 21)  # the logits that are tried as a threshold
F1_A_UNIT = 0.01  # what a threshold must gain for each unit that its logit moves, so that noise does not move it
LOG_GAINS = (-3, 3)
BINS = 10


class Scaling(NamedTuple):
    """A map of logits, or of a regression's standardised outputs. Each part is a number, or one for each output."""

    gain: Any = 1.0
    offset: Any = 0.0

    def __call__(self, values: Any) -> Any:
        return values * self.gain + self.offset


class Answers(NamedTuple):
    """A model's separate answers on some images: how sure it was of each, whether it was right, and the image's row."""

    confidence: np.ndarray
    is_right: np.ndarray
    rows: np.ndarray


def sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -logits))


def logit(chances: Any) -> Any:
    chances = np.clip(np.asarray(chances, float), 1e-9, 1 - 1e-9)
    return np.log(chances / (1 - chances))


def cautious_loss(logits: np.ndarray, classes: np.ndarray) -> float:
    """Sum the cross-entropy as if one more image were wrong, so that a few right answers do not make a model sure."""
    each = np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits
    return float(each[np.arange(len(classes)), classes].sum() + each.mean())


def fit_temperature(logits: np.ndarray, classes: np.ndarray) -> Scaling:
    """Temperature scaling (Guo et al., 2017), which changes no prediction."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(lambda log_gain: cautious_loss(np.exp(log_gain) * logits, classes), bounds=LOG_GAINS)
    return Scaling(round(float(np.exp(found.x)), 4))


def fit_platt(logits: np.ndarray, flags: np.ndarray) -> Scaling:
    """Platt scaling (1999) of yes-or-no answers. It keeps their order, and few of them change little."""
    from scipy.optimize import minimize

    def loss(point: np.ndarray) -> float:
        scaled = np.exp(point[0]) * logits + point[1]
        return float((np.logaddexp(0, scaled) - flags * scaled).sum() + point @ point / 2)

    log_gain, offset = minimize(loss, np.zeros(2), bounds=[LOG_GAINS, (None, None)]).x
    return Scaling(round(float(np.exp(log_gain)), 4), round(float(offset), 4))


def best_cut(f1_at: Callable[[float], float]) -> float:
    """Choose the logit from which to predict, where it and its neighbours give the best F1."""
    values = np.pad([f1_at(cut) for cut in CUTS.tolist()], 1, mode="edge")
    return float(CUTS[np.argmax(np.convolve(values, [0.25, 0.5, 0.25], "valid") - F1_A_UNIT * np.abs(CUTS))])


def calibration_error(answers: Answers) -> float:
    """Give the expected calibration error: the gap between confidence and accuracy, as a mean over ten equal bands."""
    bands = np.minimum((answers.confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bands, answers.confidence - answers.is_right)).sum() / max(1, len(bands)))
