"""Fitting the threshold regression to measured tasks."""

from dataclasses import dataclass

import numpy as np

from kiteray.errors import InputError
from kiteray.scores.thresholds import ThresholdRegression


@dataclass(frozen=True)
class Refit:
    """A fitted threshold regression, with its leave-one-out R² for each threshold."""

    regression: ThresholdRegression
    r2_minus: float
    r2_plus: float


def refit(images_per_class: np.ndarray, t_minus: np.ndarray, t_plus: np.ndarray) -> Refit:
    if (images_per_class <= 1).any():
        raise InputError("every task needs more than one image a class")
    if len(np.unique(images_per_class)) < 3:
        raise InputError("a refit needs tasks with at least three different numbers of images a class")
    measured = np.column_stack([t_minus, t_plus])
    if (np.ptp(measured, axis=0) == 0).any():
        raise InputError("the measured thresholds are the same for every task, so there is nothing to fit")
    design = np.column_stack([np.ones(len(measured)), 1 / np.log(images_per_class)])
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ measured
    leverage = np.einsum("ij,ji->i", design, inverse)
    held_out_errors = (measured - design @ coefficients) / (1 - leverage)[:, None]
    r2_minus, r2_plus = (1 - np.mean(held_out_errors**2, axis=0) / measured.var(axis=0)).tolist()
    minus, plus = map(tuple, coefficients.T.tolist())
    fitted_range = (float(images_per_class.min()), float(images_per_class.max()))
    return Refit(ThresholdRegression(minus, plus, fitted_range), r2_minus, r2_plus)
