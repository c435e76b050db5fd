"""Multi-label classification: each image has any number of tags."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from kiteray.tables import Table, text_of
from kiteray.tasks.base import Encoding, Label, LinearTask
from kiteray.tasks.metrics import MACRO_F1, MEAN_AVERAGE_PRECISION, MICRO_F1, Counts

SEPARATOR = re.compile("[;|,]")
F1_THRESHOLD = 1 / 3  # the probability that is best for F1 is half of the best F1 (Lipton et al., 2014)


class MultiLabel(LinearTask):
    name = "multi-label"
    metrics = (MEAN_AVERAGE_PRECISION, MACRO_F1, MICRO_F1)

    def adapt_to_metric(self, encoding: Encoding, training_labels: np.ndarray) -> None:
        if self.metric != MEAN_AVERAGE_PRECISION:
            self.shift = np.full(len(encoding.names), np.log(F1_THRESHOLD / (1 - F1_THRESHOLD)))

    def read_labels(self, table: Table) -> Sequence[Label | None]:
        [column, *more] = table.columns
        if flags := (table if more else table.spread()):
            rows = zip(*map(flags.flags, flags.columns), strict=True)
            return [_tags(compress(flags.columns, row)) for row in rows]
        if lists := table.lists():
            return [None if row == [None] else _tags(row) for row in lists]
        texts = table.texts(column)
        # A tag may hold spaces only where something else parts the tags.
        has_separators = any(SEPARATOR.search(text) or text.startswith(("['", '["')) for text in texts)
        split = SEPARATOR.split if has_separators else str.split
        return [_tags(part.strip(" []'\"") for part in split(text)) for text in texts]

    def names_in(self, label: Any) -> Sequence[str]:
        return label

    def describe(self, names: int) -> str:
        return f"with {names:,} labels"

    def sample_labels(self, labels: Sequence[Any]) -> np.ndarray:
        return self.encode(labels, Encoding(list(dict.fromkeys(name for label in labels for name in label)))).astype(
            float
        )

    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        return np.array([[name in label for name in encoding.names] for label in labels], np.float32)

    def decode(self, outputs: np.ndarray, names: Sequence[str]) -> list[Any]:
        return [list(compress(names, row > 0)) for row in outputs]

    def prediction_columns(self, outputs: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        probabilities = [(1 / (1 + np.exp(-row[row > 0]))).round(6) for row in outputs]
        return {  # the types are stated, since a batch may have no tag at all
            "label": pa.array(self.decode(outputs, names), pa.list_(pa.string())),
            "probability": pa.array(probabilities, pa.list_(pa.float64())),
        }

    def loss(self, outputs: Any, labels: Any) -> Any:
        outputs = self.shifted(outputs)
        return (outputs.logaddexp(outputs.new_zeros(())) - labels * outputs).sum(dim=1)

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        if self.metric == MEAN_AVERAGE_PRECISION:
            return _mean_average_precision(outputs, labels)
        counts = self.counts(outputs, labels)
        return counts.macro(counts.f1) if self.metric == MACRO_F1 else float(Counts(*np.sum(counts, axis=1)).f1)

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts:
        true, predicted = labels > 0, outputs > 0
        return Counts(true.sum(axis=0), predicted.sum(axis=0), (true & predicted).sum(axis=0))

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean(labels * outputs - np.logaddexp(outputs, 0)))

    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        from sklearn.neural_network import MLPClassifier

        for inverse_penalty in inverse_penalties:
            # With no hidden layer this is one logistic regression for each tag, all fitted at once.
            fitted = MLPClassifier((), solver="lbfgs", alpha=1 / inverse_penalty, random_state=0).fit(features, labels)
            yield fitted.coefs_[0].T, fitted.intercepts_[0]


def _mean_average_precision(outputs: np.ndarray, labels: np.ndarray) -> float:
    """Average the precision at each true tag's threshold, and then over the tags that some image has."""
    from scipy.stats import rankdata

    present = labels.any(axis=0)
    scores, is_true = outputs[:, present], labels[:, present] > 0
    # scikit-learn's function loops over the tags, which is too slow for a bootstrap of hundreds of them.
    predicted, correct = (rankdata(-each, "max", axis=0) for each in (scores, np.where(is_true, scores, -np.inf)))
    return float(np.mean(correct / predicted, axis=0, where=is_true).mean()) if present.any() else 0.0


def _tags(names: Iterable[object]) -> tuple[str, ...]:
    return tuple(sorted({text_of(name) for name in names} - {""}))


MULTI_LABEL = MultiLabel()
