"""The scores of the linear probe, which is a ridge regression."""

import numpy as np

from kiteray.scores import estimators
from kiteray.scores.held_out import class_outputs, held_out_predictions
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import centred
from kiteray.scores.regions import region_labels
from kiteray.scores.softmax import best_sharpness, softmax


def probe(inputs: ScoreInput) -> float:
    """The mean held-out probability of the true class or, without classes, the held-out R²; or a metric's estimate."""
    if inputs.options.metric:
        return estimators.smooth(inputs)
    labels = inputs.labels
    if not labels.has_classes:
        errors = (labels.matrix - held_out_predictions(inputs)) * labels.known
        return float(1 - np.sum(errors**2) / np.sum(centred(labels.matrix) ** 2))
    outputs = class_outputs(inputs)
    probabilities = softmax(best_sharpness(outputs, labels.classes) * outputs)
    return float(probabilities[np.arange(len(labels)), labels.classes].mean(dtype=np.float64))


def probe_offset(inputs: ScoreInput) -> float:
    """The held-out R² of how far a box's edge was moved off its object."""
    assert inputs.edges is not None
    return probe(inputs.edges)


def probe_of_guessing(labels: Labels, options: Options | None = None) -> float:
    """The `probe` score of guessing by the classes' shares, or by the labels' mean."""
    if labels.regions is not None:
        return probe_of_guessing(region_labels(labels))
    if options and options.metric:
        return estimators.of_guessing(labels, options)
    return float(np.sum((labels.counts / len(labels)) ** 2)) if labels.has_classes else 0


def probe_accuracy(inputs: ScoreInput) -> float:
    if inputs.options.metric:
        return estimators.plain(inputs)
    classes = inputs.labels.classes
    return float(np.mean(class_outputs(inputs).argmax(axis=1) == classes))
