"""The metrics that `--metric` names, and the counts behind precision, recall and F1."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Metric:
    """A measure by which trained models are chosen. Its task computes it."""

    name: str
    """As `--metric` and stored runs spell it."""
    label: str
    """As a reader sees it."""
    is_share: bool = True
    sign: int = 1
    """1 if higher is better, and -1 if lower is."""
    class_label: str = ""
    """For a mean over the classes, what one class's value is called."""

    def format(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.3g}"

    def format_lead(self, value: float, low: float, high: float) -> str:
        """Write a difference with its interval."""
        if self.is_share:
            return f"{100 * value:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
        return f"{value:+.3g} in {self.label} ({low:+.3g} to {high:+.3g})"


ACCURACY = Metric("accuracy", "accuracy")
BALANCED_ACCURACY = Metric("balanced-accuracy", "balanced accuracy")
MACRO_F1 = Metric("macro-f1", "macro-F1")
MICRO_F1 = Metric("micro-f1", "micro-F1")
MEAN_AVERAGE_PRECISION = Metric("map", "mean average precision", class_label="AP")
MEAN_IOU = Metric("miou", "mean IoU", class_label="IoU")
R2 = Metric("r2", "R²", is_share=False)
RMSE = Metric("rmse", "RMSE", is_share=False, sign=-1)
MAE = Metric("mae", "MAE", is_share=False, sign=-1)


class Counts(NamedTuple):
    """For each class or tag, how many images have it, how many were given it, and how many both."""

    true: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return self.correct / np.maximum(self.predicted, 1)

    @property
    def recall(self) -> np.ndarray:
        return self.correct / np.maximum(self.true, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.correct / np.maximum(self.true + self.predicted, 1)

    def macro(self, values: np.ndarray) -> float:
        """Average over the classes that some image has, so that every model is judged on the same ones."""
        return float(values[self.true > 0].mean()) if self.true.any() else 0.0
