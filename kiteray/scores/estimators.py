"""Held-out estimates of the metric that a user asks for, from the linear probe. Higher is always better.

A smooth estimate counts each image by its probabilities, and a plain one by its most probable labels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.held_out import held_out_evidence, held_out_predictions
from kiteray.scores.inputs import Options, ScoreInput, shared
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import centred
from kiteray.scores.softmax import best_sharpness, softmax


@dataclass(frozen=True)
class MetricEstimator:
    """How a metric is estimated from held-out outputs, for one kind of label."""

    outputs: Callable[[ScoreInput], np.ndarray]
    value: Callable[[np.ndarray, Labels, Options], float]
    guessing: Callable[[Labels, Options], float]
    """The value that features with no signal would get."""
    decide: Callable[[np.ndarray], np.ndarray] | None
    """Turns outputs into those of the plain figure, if there is one."""


def smooth(inputs: ScoreInput) -> float:
    metric = _find(inputs.labels, inputs.options)
    return metric.value(metric.outputs(inputs), inputs.labels, inputs.options)


def plain(inputs: ScoreInput) -> float:
    metric = _find(inputs.labels, inputs.options)
    if metric.decide is None:
        raise NotApplicable("needs classes or tags, and this target is regression")
    return metric.value(metric.decide(metric.outputs(inputs)), inputs.labels, inputs.options)


def of_guessing(labels: Labels, options: Options) -> float:
    return _find(labels, options).guessing(labels, options)


def _find(labels: Labels, options: Options) -> MetricEstimator:
    name = str(options.metric)
    known = OF_CLASSES if labels.has_classes else OF_VALUES
    if labels.has_tags:  # a regression's values may happen to be 0 and 1
        known = known | OF_TAGS
    if name not in known:
        raise NotApplicable(f"the metric {name} does not suit these labels; choose from {', '.join(known)}")
    return known[name]


def _shares(labels: Labels, options: Options) -> np.ndarray:
    """How much each class counts: all alike for balanced accuracy, and otherwise as in the whole training split."""
    shares = np.array(options.class_shares or labels.counts, dtype=float)
    if options.metric == "balanced-accuracy":
        shares = np.ones_like(shares)
    return shares / shares.sum()


@shared
def _class_probabilities(inputs: ScoreInput) -> np.ndarray:
    """The temperature is fitted under the sample's shares, and Bayes' rule then puts the metric's in their place."""
    labels, evidence = inputs.labels, held_out_evidence(inputs)
    logits = evidence * best_sharpness(evidence, labels.classes, np.log(labels.counts))
    logits += np.log(_shares(labels, inputs.options))
    return softmax(logits)


def _most_probable(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])


def _recalls(probabilities: np.ndarray, labels: Labels) -> np.ndarray:
    return np.bincount(labels.classes, probabilities[np.arange(len(labels)), labels.classes]) / labels.counts


def _accuracy(probabilities: np.ndarray, labels: Labels, options: Options) -> float:
    return float(_shares(labels, options) @ _recalls(probabilities, labels))


def _class_f1(probabilities: np.ndarray, labels: Labels, options: Options) -> float:
    shares = _shares(labels, options)
    predicted = (shares / labels.counts)[labels.classes] @ probabilities
    return float(np.mean(2 * shares * _recalls(probabilities, labels) / (shares + predicted)))


def _guessing_by_shares(value: Callable[[np.ndarray, Labels, Options], float]) -> Callable[[Labels, Options], float]:
    """The value of giving every image the same probabilities: the shares of the classes, or of the tags."""

    def guessing(labels: Labels, options: Options) -> float:
        shares = _shares(labels, options) if labels.has_classes else labels.matrix.mean(axis=0)
        return value(np.broadcast_to(shares, (len(labels), len(shares))), labels, options)

    return guessing


@shared
def _tag_probabilities(inputs: ScoreInput) -> np.ndarray:
    """Each tag is a choice between two classes. All share one temperature, since a rare tag would overfit its own."""
    tags, evidence = inputs.labels.matrix, held_out_evidence(inputs)
    log_odds = np.broadcast_to(np.log(tags.sum(axis=0) / (1 - tags).sum(axis=0)), tags.shape)
    outputs, offsets = (np.column_stack([np.zeros(tags.size), each.ravel()]) for each in (evidence, log_odds))
    known = inputs.labels.known.ravel()
    sharpness = best_sharpness(outputs[known], tags.ravel()[known].astype(int), offsets[known])
    return softmax(sharpness * outputs + offsets)[:, 1].reshape(tags.shape)


def _over_half(probabilities: np.ndarray) -> np.ndarray:
    return probabilities > 0.5


def _macro_f1(probabilities: np.ndarray, labels: Labels, _: Options) -> float:
    tags, probabilities = labels.matrix * labels.known, probabilities * labels.known
    return float(np.mean(2 * np.sum(probabilities * tags, axis=0) / np.sum(probabilities + tags, axis=0)))


def _micro_f1(probabilities: np.ndarray, labels: Labels, _: Options) -> float:
    tags, probabilities = labels.matrix * labels.known, probabilities * labels.known
    return float(2 * np.sum(probabilities * tags) / np.sum(probabilities + tags))


def mean_average_precision(outputs: np.ndarray, tags: np.ndarray) -> float:
    """Average the precision at each true tag's threshold, and then over the tags that some image has.

    Cells of `tags` that are NaN are left out.
    """
    present = (tags > 0).any(axis=0)
    if not present.any():
        return 0.0
    # scikit-learn's function loops over the tags, which is too slow for a bootstrap of hundreds of them.
    scores = np.where(np.isnan(tags), -np.inf, outputs).T[present]
    order, each = np.argsort(-scores, axis=1), np.arange(len(scores))[:, None]
    scores, is_true = scores[each, order], (tags > 0).T[present][each, order]
    # Equal scores share the threshold of the last of them.
    last = np.tile(np.arange(len(tags)), (len(scores), 1))
    last[:, :-1][scores[:, :-1] == scores[:, 1:]] = len(tags)
    last = np.minimum.accumulate(last[:, ::-1], axis=1)[:, ::-1]
    precision = is_true.cumsum(axis=1)[each, last] / (last + 1)
    return float(np.mean((precision * is_true).sum(axis=1) / is_true.sum(axis=1)))


def _mean_average_precision(outputs: np.ndarray, labels: Labels, _: Options) -> float:
    return mean_average_precision(outputs, labels.varying)


def _precision_of_random_order(labels: Labels, _: Options) -> float:
    """The mean average precision of shuffled images. For a rare tag it is well above the tag's share."""
    images, positives = labels.known.sum(axis=0), (labels.matrix * labels.known).sum(axis=0)
    mean_reciprocal_rank = np.cumsum(1 / np.arange(1, len(labels) + 1))[images - 1] / images
    return float(np.mean((positives - 1 + (images - positives) * mean_reciprocal_rank) / (images - 1)))


def _errors_and_deviations(predictions: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The errors of the predictions and of the mean, in the labels' own units."""
    deviations = centred(np.where(labels.known, labels.varying, labels.matrix))
    return (labels.matrix - predictions) * labels.known * deviations.std(axis=0) / labels.matrix.std(axis=0), deviations


def _r2(predictions: np.ndarray, labels: Labels, _: Options) -> float:
    errors, deviations = _errors_and_deviations(predictions, labels)
    return float(1 - np.mean(np.sum(errors**2, axis=0) / np.sum(deviations**2, axis=0)))


def _rmse_saved(predictions: np.ndarray, labels: Labels, _: Options) -> float:
    errors, deviations = _errors_and_deviations(predictions, labels)
    return float(1 - np.linalg.norm(errors) / np.linalg.norm(deviations))


def _mae_saved(predictions: np.ndarray, labels: Labels, _: Options) -> float:
    # Least squares aims at the mean and absolute error at the median, so both are shifted by theirs.
    error, spread = (
        np.abs(each - np.median(each, axis=0)).sum() for each in _errors_and_deviations(predictions, labels)
    )
    return float(1 - error / spread)


OF_CLASSES = {
    name: MetricEstimator(_class_probabilities, value, _guessing_by_shares(value), _most_probable)
    for name, value in (("accuracy", _accuracy), ("balanced-accuracy", _accuracy), ("macro-f1", _class_f1))
}
OF_TAGS = {
    "map": MetricEstimator(held_out_evidence, _mean_average_precision, _precision_of_random_order, np.asarray),
    "macro-f1": MetricEstimator(_tag_probabilities, _macro_f1, _guessing_by_shares(_macro_f1), _over_half),
    "micro-f1": MetricEstimator(_tag_probabilities, _micro_f1, _guessing_by_shares(_micro_f1), _over_half),
}
OF_VALUES = {
    name: MetricEstimator(held_out_predictions, value, lambda labels, options: 0, None)
    for name, value in (("r2", _r2), ("rmse", _rmse_saved), ("mae", _mae_saved))
}
