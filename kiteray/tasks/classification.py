"""Classification: each image has exactly one class."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from kiteray.errors import InputError, abbreviate
from kiteray.scores.intervals import Interval, accuracy_of, lead_of
from kiteray.tables import Table, as_number
from kiteray.tasks.base import Encoding, Label, LinearTask
from kiteray.tasks.metrics import ACCURACY, BALANCED_ACCURACY, MACRO_F1, Counts

LEAST_PER_CLASS = 2
# Logit adjustment (Menon et al., 2021): how much of the classes' log shares is kept out of the head. All of it is best
# for recall, and F1 also pays for the precision that this costs.
ADJUSTMENT = {BALANCED_ACCURACY: 1, MACRO_F1: 0.5}


class Classification(LinearTask):
    name = "classes"
    metrics = (ACCURACY, BALANCED_ACCURACY, MACRO_F1)
    label_noun = "class"
    has_classes = True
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
        spelling = {name: str(as_number(name) or name.casefold()) for name in counts}
        uses = Counter(spelling.values())
        if alike := sorted((name for name in counts if uses[spelling[name]] > 1), key=spelling.__getitem__):
            warnings.append(
                f"These classes differ only in how they are written, and are kept apart: {abbreviate(alike)}."
            )
        return warnings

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

    def decode(self, outputs: np.ndarray, names: Sequence[str]) -> list[Any]:
        return [names[number] for number in outputs.argmax(axis=1)]

    def plain(self, label: Any) -> Any:
        return str(label)

    def prediction_columns(self, outputs: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        return {"label": self.decode(outputs, names), "probability": np.array(self.confidence(outputs)).round(6)}

    def loss(self, outputs: Any, labels: Any) -> Any:
        return -self.shifted(outputs).log_softmax(dim=1).gather(1, labels[:, None])[:, 0]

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

    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
