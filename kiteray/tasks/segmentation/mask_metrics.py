"""Mean IoU, from a row of pixel counts for each picture, so that whole pictures can be resampled."""

from collections.abc import Callable

import numpy as np

from kiteray.tasks.dense_labels import VOID
from kiteray.tasks.metrics import Counts

GRID = 256
"""Masks are compared at so many points a side, whatever the picture's size and the network's."""
GAINS = (2 ** np.linspace(-1.25, 1.25, 11)).round(3)
"""The factors on the logits at which a row has the loss of some of its points, for calibration."""


def pixel_counts(true: np.ndarray, predicted: np.ndarray, classes: int, loss: float, *by_gain: float) -> np.ndarray:
    """Make a picture's row: its summed losses, and each class's true, predicted and correct pixels outside the void."""
    true, predicted = true[true != VOID], predicted[true != VOID]
    counts = (np.bincount(numbers, minlength=classes) for numbers in (true, predicted, true[true == predicted]))
    return np.hstack([loss, by_gain or np.zeros(len(GAINS)), *counts], dtype=np.float32)


def total_counts(rows: np.ndarray) -> Counts:
    return Counts(*rows[:, 1 + len(GAINS) :].sum(axis=0, dtype=float).reshape(3, -1))


def best_gain(rows: np.ndarray) -> float:
    """Give the one of `GAINS` at which the pixels' labels are likeliest."""
    return float(GAINS[rows[:, 1 : 1 + len(GAINS)].sum(axis=0).argmin()])


def iou(counts: Counts) -> np.ndarray:
    return counts.correct / np.maximum(counts.true + counts.predicted - counts.correct, 1)


def resampled_mean_iou(rows: np.ndarray) -> Callable[[np.ndarray], float]:
    """Make the function that gives the mean IoU of some pictures. A class that they lack keeps its IoU on all."""
    whole = total_counts(rows)

    def mean_iou(pictures: np.ndarray) -> float:
        own = total_counts(rows[pictures])
        return whole.macro(np.where(own.true > 0, iou(own), iou(whole)))

    return mean_iou


def mean_loss(rows: np.ndarray) -> float:
    """Give the cross-entropy of a pixel."""
    return float(rows[:, 0].sum() / max(total_counts(rows).true.sum(), 1))
