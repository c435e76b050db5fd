"""The rule by which validation shows that a flip leaves a target's labels true, so that training may use it.

A model that was never trained on a flip is shown the flipped validation pictures. It does worse on them if a class
depends on direction or place, as digits and left hands do, or if such pictures are unlike the real ones.
"""

from itertools import compress

import numpy as np

from kiteray.tasks.base import Task

LEAST_RECALL, LEAST_DEVIATIONS = 0.5, 1.64
KEPT_OF_METRIC, KEPT_OF_CLASS = 0.95, 0.8


def finds_every_class(task: Task, outputs: np.ndarray, labels: np.ndarray, taught: np.ndarray) -> bool:
    """Whether a model finds each class of the `taught` labels. One that it has not learnt cannot get worse.

    Until two classes that mirror each other are told apart, one has a precision of at most a half, but for luck.
    """
    counts, by_class = task.counts(outputs, labels), task.by_class(outputs, labels)
    assert counts and by_class
    by_luck = 0.5 + LEAST_DEVIATIONS * 0.5 / np.sqrt(by_class[0].clip(min=1))
    missed = set(compress(labels[0].classes, (counts.precision <= by_luck) | (counts.recall < LEAST_RECALL)))
    return not missed or all(missed.isdisjoint(label.names) for label in taught)


def does_as_well(task: Task, outputs: np.ndarray, flipped: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a model's outputs for the `flipped` pictures are about as good as its own, in all and for each class."""
    if not np.isfinite(flipped).all():
        return False
    before, after = (task.by_class(each, labels) for each in (outputs, flipped))
    assert before and after
    keeps_metric = task.measure(flipped, labels) >= KEPT_OF_METRIC * task.measure(outputs, labels)
    return keeps_metric and not (after[1] < KEPT_OF_CLASS * before[1])[before[0] > 0].any()
