"""Labels that the other images speak against, by a linear probe that has seen neither the image nor its copies."""

from typing import NamedTuple

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.held_out import class_outputs, held_out_predictions
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.softmax import best_sharpness

LEAST_DOUBT = 0.05
LEAST_OF_A_CLASS = 4  # the probe knows too little of a rarer class to doubt it
ERROR_RATES = (0.01, 0.4)
MOST_OF_GUESSING = 0.7  # of the mistakes that naming the commonest class makes
MOST_FITTED_CELLS = 500_000
LEAST_TAG_GAP, DEVIATIONS = 0.4, 4


class Doubt(NamedTuple):
    """A doubtful label."""

    row: int
    score: float
    """From 0 to 1. For a class, it is the estimated probability that the label is wrong."""
    suggested: np.ndarray
    """A class's number, or a row of the label matrix."""


def doubtful_labels(features: np.ndarray, labels: Labels) -> list[Doubt]:
    """Find the doubtful ones among classes, tags or numbers. The labels' groups are the sets of copies."""
    inputs = ScoreInput(features, labels, precision=np.float32)
    doubt = _doubt_classes if labels.has_classes else _doubt_tags if labels.has_tags else _doubt_numbers
    scores, suggested = doubt(inputs)
    return [Doubt(int(row), float(scores[row]), suggested[row]) for row in np.flatnonzero(scores >= LEAST_DOUBT)]


def _doubt_classes(inputs: ScoreInput) -> tuple[np.ndarray, np.ndarray]:
    """Infer whether each label follows the probe's softmax or was drawn at random, at a rate that is fitted too."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    labels, outputs = inputs.labels, class_outputs(inputs)
    classes, shares = labels.classes, labels.counts / len(labels)
    if np.mean(outputs.argmax(axis=1) != classes) > MOST_OF_GUESSING * (1 - shares.max()) + ERROR_RATES[0]:
        raise NotApplicable("the model's features tell the classes apart too poorly")
    fitted = slice(None, None, 1 + outputs.size // MOST_FITTED_CELLS)

    def likelihoods(logs: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        sharpness, rate = np.exp(logs)
        own = np.take_along_axis(log_softmax(sharpness * outputs[rows], axis=1), classes[rows, None], axis=1)[:, 0]
        return (1 - rate) * np.exp(own, dtype=float), rate * shares[classes[rows]]

    start = np.log([best_sharpness(outputs, classes), 0.05])
    bounds = (start[0] - 1, start[0] + 2), np.log(ERROR_RATES)
    best = minimize(
        lambda logs: -np.log(sum(likelihoods(logs, fitted))).mean(), start, method="L-BFGS-B", bounds=bounds
    )
    followed, drawn = likelihoods(best.x, slice(None))
    suggested = outputs.argmax(axis=1)
    pictures = np.bincount(classes[np.unique(labels.units, return_index=True)[1]], minlength=len(shares))
    is_known = pictures >= LEAST_OF_A_CLASS
    return drawn / (drawn + followed) * ((suggested != classes) & is_known[classes]), suggested


def _doubt_tags(inputs: ScoreInput) -> tuple[np.ndarray, np.ndarray]:
    """Doubt a tag if its prediction lies beyond the mean prediction of the images that say the opposite."""
    labels, predicted = inputs.labels, held_out_predictions(inputs)
    flags = labels.varying
    absent, present = (np.mean(predicted, axis=0, where=flags == value) for value in (0, 1))
    gaps = np.where(present - absent >= LEAST_TAG_GAP, present - absent, np.inf)
    beyond = np.where(flags == 1, absent - predicted, predicted - present) / gaps
    doubts = np.where(labels.known & np.isfinite(gaps) & (beyond > -0.25), 0.5 + beyond, 0).clip(0, 1)
    suggested = labels.values.copy()
    suggested[:, labels.varies] = np.where(doubts > 0, 1 - flags, flags)
    return doubts.max(axis=1), suggested


def _doubt_numbers(inputs: ScoreInput) -> tuple[np.ndarray, np.ndarray]:
    """Doubt a number that is many times farther from its prediction than is usual."""
    labels, predicted = inputs.labels, held_out_predictions(inputs)
    errors = np.abs(labels.matrix - predicted)
    deviations = (errors / np.maximum(1.4826 * np.median(errors, axis=0), 1e-6)).max(axis=1)
    suggested = labels.values.copy()
    suggested[:, labels.varies] = predicted * labels.varying.std(axis=0) + labels.varying.mean(axis=0)
    return np.where(deviations >= DEVIATIONS, deviations / (deviations + DEVIATIONS), 0), suggested
