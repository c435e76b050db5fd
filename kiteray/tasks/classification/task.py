"""Classification: each image has exactly one class."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from kiteray.errors import InputError, abbreviate
from kiteray.scores.intervals import Interval, accuracy_of, lead_of
from kiteray.tables import Table
from kiteray.tasks.base import Encoding, Label, Risk, SaveMask
from kiteray.tasks.calibration import THRESHOLD, Answers, Scaling, cautious_loss, fit_temperature
from kiteray.tasks.linear.task import LinearTask
from kiteray.tasks.metrics import ACCURACY, BALANCED_ACCURACY, MACRO_F1, Counts

LEAST_PER_CLASS = 2
# Logit adjustment (Menon et al., 2021): how much of the classes' log shares is kept out of the head. All of it is best
# for recall, and F1 also pays for the precision that this costs.
ADJUSTMENT = {BALANCED_ACCURACY: 1, MACRO_F1: 0.5}
SMOOTHING = 0.1
FACTORS = 2 ** np.linspace(-1.5, 2.5, 9)
MOST_LOGISTIC_CLASSES = 100  # with more, logistic regression takes minutes, and a linear discriminant seconds
RIDGE_PENALTY, RIDGE_SCALE = 10, 10


class Classification(LinearTask):
    name = "classes"
    metrics = (ACCURACY, BALANCED_ACCURACY, MACRO_F1)
    label_noun = "class"
    has_classes = retrains_head = True
    least_per_stratum = LEAST_PER_CLASS

    def adapt_to_metric(self, encoding: Encoding, training_labels: np.ndarray) -> None:
        if self.metric in ADJUSTMENT:
            log_counts = np.log(np.bincount(training_labels, minlength=len(encoding.names)).clip(1))
            self.shift = ADJUSTMENT[self.metric] * (log_counts - log_counts.mean())

    def read_labels(self, table: Table) -> Sequence[Label | None]:
        table = table.unwrapped()
        [column, *more] = table.columns
        if several := (table if more else table.spread()):
            return _one_hot_labels(several)
        table.require_no_lists()
        return [text or None for text in table.texts(column)]

    def stratum(self, label: Label | None) -> Hashable:
        return label

    def names_in(self, label: Any) -> Sequence[str]:
        return (str(label),)

    def label_warnings(self, named: Collection[Any], readable: Collection[Any]) -> list[str]:
        counts, warnings = Counter(map(str, readable)), []
        if scarce := sorted(name for name in set(map(str, named)) if counts[name] < self.least_per_stratum):
            hint = " For numeric labels, pass --task regression." if all(map(str.isdigit, scarce)) else ""
            warnings.append(f"Dropped classes with fewer than two readable images: {abbreviate(scarce)}.{hint}")
        return [*warnings, *super().label_warnings(named, readable)]

    def why_too_few(self, labels: Collection[Any], least_images: int) -> str:
        found = f"only one class, {abbreviate(labels)!r}," if labels else "no class"
        return f"has {found} with two or more different readable images; at least two classes are needed"

    def describe(self, names: int) -> str:
        return f"in {names:,} classes"

    def sample_labels(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array(labels, dtype=object)

    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(encoding.names)}
        return np.array([numbers[str(label)] for label in labels])

    def decode(self, outputs: np.ndarray, names: Sequence[str], threshold: float = THRESHOLD) -> list[Any]:
        return [names[number] for number in outputs.argmax(axis=1)]

    def plain(self, label: Any) -> Any:
        return str(label)

    def prediction_columns(
        self, paths: Sequence[str], predictions: Any, names: Sequence[str], threshold: float, save_mask: SaveMask
    ) -> tuple[dict[str, Any], Sequence[float | None]]:
        confidence = self.confidence(predictions)
        columns = {"label": self.decode(predictions, names), "probability": np.array(confidence).round(6)}
        return {"path": paths} | columns, confidence

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True))

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Scaling:
        return fit_temperature(outputs.astype(float), labels)

    def answers(self, outputs: np.ndarray, labels: np.ndarray, threshold: float = THRESHOLD) -> Answers:
        return Answers(np.array(self.confidence(outputs)), outputs.argmax(axis=1) == labels, np.arange(len(labels)))

    def badness(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (outputs.argmax(axis=1) != labels) * np.array(self.confidence(outputs))

    def soft_labels(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return labels[:, None] == np.arange(outputs)

    def taught_labels(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifted = outputs if self.shift is None else outputs + self.shift  # as the loss shifts the student's
        return shifted.argmax(axis=1), self.probabilities(shifted)

    def loss(self, outputs: Any, labels: Any) -> Any:
        each = -self.shifted(outputs).log_softmax(dim=1)
        if labels.ndim == 2:
            return (labels * each).sum(dim=1)
        # Smoothing towards equal shares would, once the shift is taken out, favour a rare class for every image.
        spread = self.shifted(outputs.new_zeros(outputs.shape[1])).softmax(dim=0)
        return (1 - SMOOTHING) * each.gather(1, labels[:, None])[:, 0] + SMOOTHING * each @ spread

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        counts = self.counts(outputs, labels)
        if self.metric == ACCURACY:
            return float(counts.correct.sum() / len(labels))
        return counts.macro(counts.f1 if self.metric == MACRO_F1 else counts.recall)

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts:
        predicted = outputs.argmax(axis=1)
        each = labels, predicted, labels[predicted == labels]
        return Counts(*(np.bincount(numbers, minlength=outputs.shape[1]) for numbers in each))

    def confidence(self, outputs: np.ndarray) -> Sequence[float | None]:
        return np.exp(outputs.max(axis=1) - np.logaddexp.reduce(outputs, axis=1)).tolist()

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        each = outputs[np.arange(len(labels)), labels] - np.logaddexp.reduce(outputs, axis=1)
        weights = np.bincount(labels)[labels].astype(float) ** -ADJUSTMENT.get(self.metric, 0)
        return float(np.average(each, weights=weights))

    def risk(self, outputs: np.ndarray, labels: np.ndarray) -> Risk:
        """The loss is that at the best temperature, since how sure a model sounds says nothing of its choices."""
        error = 1 - self.measure(outputs, labels)
        loss = -max(self.log_likelihood(factor * outputs, labels) for factor in FACTORS)
        return Risk.of(error, loss, len(labels), error * len(labels))

    def sharpening(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return min(FACTORS, key=lambda factor: cautious_loss(factor * outputs, labels))

    def fit_operations(self, images: int, width: int, outputs: int) -> float:
        if outputs <= MOST_LOGISTIC_CLASSES:
            return super().fit_operations(images, width, outputs)
        return 10 * width**2 * (images + width + outputs)

    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if labels.max() >= MOST_LOGISTIC_CLASSES:
            yield from _discriminants(features, labels, inverse_penalties)
            return
        from sklearn.linear_model import LogisticRegression

        regression = LogisticRegression(max_iter=200, warm_start=True)
        for inverse_penalty in inverse_penalties:
            regression.set_params(C=inverse_penalty).fit(features, labels)
            weight, bias = regression.coef_.copy(), regression.intercept_.copy()
            if len(weight) == 1:  # two classes come as one difference
                weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
            yield weight, bias

    def describe_result(self, value: Any) -> str:
        if self.metric != ACCURACY:
            return super().describe_result(value)
        return f"gets {value:.1%} of the test images right"

    def occurrences(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(labels)), labels

    def interval(self, outputs: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        if self.metric != ACCURACY:
            return super().interval(outputs, labels, groups)
        return accuracy_of(outputs.argmax(axis=1) == labels, groups)

    def lead(self, outputs: np.ndarray, rival: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        if self.metric != ACCURACY:
            return super().lead(outputs, rival, labels, groups)
        return lead_of(outputs.argmax(axis=1) == labels, rival.argmax(axis=1) == labels, groups)


def _discriminants(
    features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield linear discriminants, which need only each class's mean and the features' covariance with a ridge."""
    counts = np.bincount(labels)
    means = np.zeros((len(counts), features.shape[1]))
    np.add.at(means, labels, features / counts[labels, None])
    variances, axes = np.linalg.eigh(features.T.astype(float) @ features)
    for inverse_penalty in inverse_penalties:
        weight = (means @ axes / (variances + RIDGE_PENALTY / inverse_penalty)) @ axes.T
        own = np.einsum("ij,ij->i", weight, means)
        scale = RIDGE_SCALE / own.mean()
        yield scale * weight, np.log(counts / counts.mean()) - scale * own / 2


def _one_hot_labels(table: Table) -> list[Label | None]:
    """The name of the one column that each row flags, or None if it flags none."""
    advice = "several make a multi-label or regression task"
    if not all(map(table.holds_flags, table.columns)):
        raise InputError(f"{table.name}: classes come from one label column, or from one-hot columns; {advice}")
    labels: list[Label | None] = []
    for row, flags in enumerate(zip(*map(table.flags, table.columns), strict=True)):
        names = list(compress(table.columns, flags))
        if len(names) > 1:
            raise InputError(f"{table.where(row)} flags {abbreviate(names)}; an image has one class, and {advice}")
        labels.append(names[0] if names else None)
    return labels


CLASSIFICATION = Classification()
