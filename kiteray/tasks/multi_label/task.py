"""Multi-label classification: each image has any number of tags. An unknown one is encoded as NaN."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from kiteray.scores.estimators import mean_average_precision
from kiteray.tables import Table, text_of
from kiteray.tasks.base import Encoding, Label, PartialTags, SaveMask
from kiteray.tasks.calibration import THRESHOLD, Answers, Scaling, best_cut, fit_platt, logit, sigmoid
from kiteray.tasks.linear.task import LinearTask
from kiteray.tasks.metrics import MACRO_F1, MEAN_AVERAGE_PRECISION, MICRO_F1, Counts
from kiteray.tasks.multi_label.flags import read_flags

SEPARATOR = re.compile("[;|,]")
F1_THRESHOLD = 1 / 3  # the probability that is best for F1 is half of the best F1 (Lipton et al., 2014)


class MultiLabel(LinearTask):
    name = "multi-label"
    metrics = (MEAN_AVERAGE_PRECISION, MACRO_F1, MICRO_F1)
    has_threshold = True

    def adapt_to_metric(self, encoding: Encoding, training_labels: np.ndarray) -> None:
        if self.metric != MEAN_AVERAGE_PRECISION:
            self.shift = np.full(len(encoding.names), np.log(F1_THRESHOLD / (1 - F1_THRESHOLD)))

    def read_labels(self, table: Table) -> Sequence[Label | None]:
        [column, *more] = table.columns
        if flags := (table if more else table.spread()):
            rows = zip(*read_flags(flags).values(), strict=True)
            return [
                _label(compress(flags.columns, row), compress(flags.columns, (flag is None for flag in row)))
                for row in rows
            ]
        if lists := table.lists():
            return [None if row == [None] else _tags(row) for row in lists]
        texts = table.texts(column)
        # A tag may hold spaces only where something else parts the tags.
        has_separators = any(SEPARATOR.search(text) or text.startswith(("['", '["')) for text in texts)
        split = SEPARATOR.split if has_separators else str.split
        return [_tags(part.strip(" []'\"") for part in split(text)) for text in texts]

    def names_in(self, label: Any) -> Sequence[str]:
        return label.present if isinstance(label, PartialTags) else label

    def unknown_in(self, label: Any) -> Sequence[str]:
        return label.unknown if isinstance(label, PartialTags) else ()

    def describe(self, names: int) -> str:
        return f"with {names:,} labels"

    def sample_labels(self, labels: Sequence[Any]) -> np.ndarray:
        names = dict.fromkeys(name for label in labels for name in self.names_in(label))
        return self.encode(labels, Encoding(list(names))).astype(float)

    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        cells = (
            dict.fromkeys(self.names_in(each), 1) | dict.fromkeys(self.unknown_in(each), np.nan) for each in labels
        )
        return np.array([[own.get(name, 0) for name in encoding.names] for own in cells], np.float32)

    def label_to_json(self, label: Any) -> Any:
        return asdict(label) if isinstance(label, PartialTags) else label

    def label_from_json(self, saved: Any, encoding: Encoding) -> Label:
        return _label(**saved) if isinstance(saved, dict) else tuple(saved)

    def plain(self, label: Any) -> Any:
        return list(self.names_in(label))

    def decode(self, outputs: np.ndarray, names: Sequence[str], threshold: float = THRESHOLD) -> list[Any]:
        return [list(compress(names, row)) for row in outputs > logit(threshold)]

    def prediction_columns(
        self, paths: Sequence[str], predictions: Any, names: Sequence[str], threshold: float, save_mask: SaveMask
    ) -> tuple[dict[str, Any], Sequence[float | None]]:
        probabilities = [sigmoid(row[row > logit(threshold)]).round(6) for row in predictions]
        columns = {  # the types are stated, since a batch may have no tag at all
            "path": paths,
            "label": pa.array(self.decode(predictions, names, threshold), pa.list_(pa.string())),
            "probability": pa.array(probabilities, pa.list_(pa.float64())),
        }
        return columns, _chance_of_all(predictions, threshold).tolist()

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return sigmoid(outputs)

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Scaling:
        return fit_platt(outputs[~np.isnan(labels)].astype(float), labels[~np.isnan(labels)])

    def choose_cut(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return best_cut(lambda cut: self._f1(outputs - cut, labels))

    def answers(self, outputs: np.ndarray, labels: np.ndarray, threshold: float = THRESHOLD) -> Answers:
        """An image's answer is right if it has all of its known tags right."""
        is_right = ((outputs > logit(threshold)) == (labels > 0)) | np.isnan(labels)
        return Answers(_chance_of_all(outputs, threshold), is_right.all(axis=1), np.arange(len(labels)))

    def badness(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (((outputs > 0) != (labels > 0)) & ~np.isnan(labels)).sum(axis=1)

    def soft_labels(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return labels

    def taught_labels(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = sigmoid(outputs if self.shift is None else outputs + self.shift)  # as the loss shifts the student's
        return (chances > 0.5).astype(np.float32), chances

    def loss(self, outputs: Any, labels: Any) -> Any:
        outputs = self.shifted(outputs)
        each = outputs.logaddexp(outputs.new_zeros(())) - labels.nan_to_num() * outputs
        return each.masked_fill(labels.isnan(), 0).sum(dim=1)

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        if self.metric == MEAN_AVERAGE_PRECISION:
            return mean_average_precision(outputs, labels)
        return self._f1(outputs, labels)

    def _f1(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        counts = self.counts(outputs, labels)
        return counts.macro(counts.f1) if self.metric == MACRO_F1 else float(Counts(*np.sum(counts, axis=1)).f1)

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts:
        true, predicted = labels > 0, (outputs > 0) & ~np.isnan(labels)
        return Counts(true.sum(axis=0), predicted.sum(axis=0), (true & predicted).sum(axis=0))

    def occurrences(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, tags = np.nonzero(labels > 0)
        return rows, np.zeros_like(tags) if self.metric == MICRO_F1 else tags

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        each = (labels * outputs - np.logaddexp(outputs, 0))[~np.isnan(labels)]
        return float(each.mean()) if each.size else 0.0

    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        from sklearn.neural_network import MLPClassifier

        if np.isnan(labels).any():
            fits = [list(_fit_known(features, column, inverse_penalties)) for column in labels.T]
            yield from ((each[:, :-1], each[:, -1]) for each in np.stack(fits, axis=1))
            return
        for inverse_penalty in inverse_penalties:
            # With no hidden layer this is one logistic regression for each tag, all fitted at once.
            fitted = MLPClassifier((), solver="lbfgs", alpha=1 / inverse_penalty, random_state=0).fit(features, labels)
            yield fitted.coefs_[0].T, fitted.intercepts_[0]


def _chance_of_all(outputs: np.ndarray, threshold: float) -> np.ndarray:
    """Give each image's probability that every tag is rightly given or withheld, as if tags were independent."""
    return sigmoid(np.where(outputs > logit(threshold), outputs, -outputs)).prod(axis=1)


def _fit_known(features: np.ndarray, flags: np.ndarray, inverse_penalties: Sequence[float]) -> Iterator[np.ndarray]:
    """Yield one tag's weights followed by its bias, for each penalty, from the images for which it is known."""
    from sklearn.linear_model import LogisticRegression

    features, flags = features[~np.isnan(flags)], flags[~np.isnan(flags)]
    regression = LogisticRegression(max_iter=200, warm_start=True)
    for inverse_penalty in inverse_penalties:
        if 0 < flags.sum() < len(flags):
            regression.set_params(C=inverse_penalty).fit(features, flags)
            yield np.append(regression.coef_, regression.intercept_)
        else:  # all that can be learnt is its share
            yield np.append(np.zeros(features.shape[1]), np.log((flags.sum() + 1) / ((1 - flags).sum() + 1)))


def joined_tags(labels: Sequence[Any]) -> Label:
    """The label of an image that has several rows. A tag stays unknown only if no row knows it."""
    unknown = set.intersection(*(set(MULTI_LABEL.unknown_in(label)) for label in labels))
    return _label((name for label in labels for name in MULTI_LABEL.names_in(label)), unknown)


def _label(present: Iterable[str], unknown: Iterable[str]) -> Label:
    return PartialTags(_tags(present), names) if (names := _tags(unknown)) else _tags(present)


def _tags(names: Iterable[object]) -> tuple[str, ...]:
    return tuple(sorted({text_of(name) for name in names} - {""}))


MULTI_LABEL = MultiLabel()
