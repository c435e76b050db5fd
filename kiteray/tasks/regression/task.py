"""Regression: each image has one number, or a fixed row of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kiteray.scores.intervals import Interval, bootstrap, robust_deviation, unseen_share
from kiteray.tables import Table
from kiteray.tasks.base import Encoding, Label, SaveMask
from kiteray.tasks.calibration import THRESHOLD
from kiteray.tasks.linear.task import LinearTask
from kiteray.tasks.metrics import MAE, R2, RMSE

RIDGE_FACTOR = 10  # least squares wants a stronger penalty than logistic regression
# The relative standard error of one image's worth of 1 − R², RMSE and MAE, with normal errors and with Laplace's.
RELATIVE_ERROR = {R2: (1.41, 2.24), RMSE: (0.71, 1.12), MAE: (0.76, 1.0)}
MOST_RELATIVE = 1.5  # past this, an error on the log scale no longer follows from the relative one


class Regression(LinearTask):
    name = "regression"
    metrics = (R2, RMSE, MAE)
    _deviation = np.ones(1)
    """Each column's, by which errors return to the labels' own units."""

    def adapt_to_metric(self, encoding: Encoding, training_labels: np.ndarray) -> None:
        if self.metric != R2:
            self._deviation = np.atleast_1d(encoding.deviation)

    def read_labels(self, table: Table) -> Sequence[Label | None]:
        table = table.unwrapped().spread(any_values=True) or table.unwrapped()
        table.require_no_lists()
        rows: Any = zip(*map(table.numbers, table.columns), strict=True)
        return [None if None in row else row for row in rows]

    def describe(self, names: int) -> str:
        return "with numeric labels"

    def sample_labels(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array(labels, dtype=float)

    def encoding(self, labels: Sequence[Any], columns: Sequence[str]) -> Encoding:
        values = self.sample_labels(labels)
        names = columns if len(columns) == values.shape[1] else map(str, range(values.shape[1]))
        return Encoding(list(names), values.mean(axis=0), np.where(np.ptp(values, axis=0), values.std(axis=0), 1))

    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        values = self.sample_labels(labels).reshape(-1, len(encoding.names))
        return ((values - encoding.mean) / encoding.deviation).astype(np.float32)

    def decode(self, outputs: np.ndarray, names: Sequence[str], threshold: float = THRESHOLD) -> list[Any]:
        return (outputs if len(names) > 1 else outputs[:, 0]).tolist()

    def plain(self, label: Any) -> Any:
        return list(label) if len(label) > 1 else label[0]

    def prediction_columns(
        self, paths: Sequence[str], predictions: Any, names: Sequence[str], threshold: float, save_mask: SaveMask
    ) -> tuple[dict[str, Any], Sequence[float | None]]:
        headings = [f"label_{name}" for name in names] if len(names) > 1 else ["label"]
        return {"path": paths} | dict(zip(headings, predictions.T, strict=True)), self.confidence(predictions)

    def badness(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square(outputs - labels).sum(axis=1)

    def soft_labels(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return labels

    def loss(self, outputs: Any, labels: Any) -> Any:
        errors = (outputs - labels).abs() if self.metric == MAE else (outputs - labels).square() / 2
        return (errors * outputs.new_tensor(self._deviation / self._deviation.mean())).sum(dim=1)

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Average the metric over the columns. R² leaves out those that do not vary."""
        errors = (outputs.astype(float) - labels) * self._deviation
        if self.metric == MAE:
            return float(np.abs(errors).mean())
        squared, varies = np.mean(errors**2, axis=0), np.ptp(labels, axis=0) > 0
        if self.metric == RMSE:
            return float(np.sqrt(squared).mean())
        return float(np.mean(1 - squared[varies] / labels[:, varies].var(axis=0))) if varies.any() else 0.0

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return float(-np.mean((outputs.astype(float) - labels) ** 2) / 2)

    def interval(self, outputs: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        """Give Student's interval for the logarithm of the error, which for R² is 1 − R².

        Its bad end allows at least for a kind of image that the test lacks, on which the model can only guess.
        """
        spread = bootstrap(self.resampled(outputs, labels), groups, robust_deviation)
        error, unseen = self._error(spread.value), unseen_share(spread.units)
        normal, laplace = np.square(RELATIVE_ERROR[self.metric]) / labels.size
        variance = max((spread.error / error) ** 2 if error else 0, normal)
        # A small test often lacks the largest errors, so the bad end allows for heavier tails than it shows.
        down, up = np.exp(spread.quantile * np.sqrt([variance, variance + laplace - normal]).clip(max=MOST_RELATIVE))
        power = 2 if self.metric == RMSE else 1
        with_unseen = ((1 - unseen) * error**power + unseen * self._deviation.mean() ** power) ** (1 / power)
        ends = sorted(self._error(float(each)) for each in (error / down, max(error * up, with_unseen)))
        return Interval(spread.value, *ends)

    def lead(self, outputs: np.ndarray, rival: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        """Give Student's interval, at least as wide as if only one model had to guess on a kind that the test lacks."""
        spread = bootstrap(self.resampled_lead(outputs, rival, labels), groups, robust_deviation)
        margin = max(spread.quantile * spread.error, unseen_share(spread.units) * float(self._deviation.mean()))
        return Interval(spread.value, spread.value - margin, spread.value + margin)

    def error_of(self, value: float) -> float:
        return 1 - value if self.metric == R2 else value / float(self._deviation.mean())

    def _error(self, value: float) -> float:
        """Turn the metric into an error, or back. That of guessing is about the labels' `_deviation`."""
        return 1 - value if self.metric == R2 else value

    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        from sklearn.linear_model import Ridge

        for inverse_penalty in inverse_penalties:
            fitted = Ridge(RIDGE_FACTOR / inverse_penalty).fit(features, labels)
            yield np.atleast_2d(fitted.coef_), np.atleast_1d(fitted.intercept_)


REGRESSION = Regression()
