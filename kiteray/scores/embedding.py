"""The full-network embedding's three forms, and the linear SVM that judges them."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from kiteray.errors import InputError
from kiteray.scores.signed_ks import signed_ks
from kiteray.scores.thresholds import ThresholdRegression, find_thresholds

EmbeddingForm = Literal["standardised", "discretised", "reduced"]

LOW_ACTIVATION, HIGH_ACTIVATION = -0.25, 0.15
BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class Statistics:
    """The training split's means, deviations and kept features, which turn any activations into an embedding."""

    form: EmbeddingForm
    mean: np.ndarray
    deviation: np.ndarray
    kept: np.ndarray
    note: str | None = None

    @classmethod
    def fit(
        cls,
        form: EmbeddingForm,
        training: np.ndarray,
        classes: np.ndarray | None = None,
        rule: str | ThresholdRegression = "regression",
        seed: int = 0,
    ) -> Self:
        """Fit the statistics. `training` is read a few columns at a time, so it may be a column-major memmap."""
        width = max(1, BLOCK_CELLS // len(training))
        blocks = [training[:, start : start + width] for start in range(0, training.shape[1], width)]
        mean = np.concatenate([block.mean(axis=0, dtype=np.float64) for block in blocks])
        deviation = np.concatenate([block.std(axis=0, dtype=np.float64) for block in blocks])
        if form != "reduced":
            return cls(form, mean, deviation, np.arange(len(mean)))
        assert classes is not None
        distance = signed_ks(training, classes)
        found = find_thresholds(rule, distance, training, classes, seed=seed)
        kept = np.flatnonzero(found.passed_by(distance).any(axis=0))
        if not kept.size:
            raise InputError("no feature passes the thresholds, so the reduced embedding would be empty")
        return cls(form, mean, deviation, kept, found.note)

    def apply(self, activations: np.ndarray) -> np.ndarray:
        """Turn activations into the embedding. A feature that was constant in training is 0 for every image."""
        scale = np.where(self.deviation > 0, self.deviation, np.inf)
        z = ((activations - self.mean) / scale)[:, self.kept]
        if self.form == "discretised":
            return (z > HIGH_ACTIVATION).astype(np.int8) - (z < LOW_ACTIVATION)
        return z.astype(np.float32)


def svm_accuracy(
    training: np.ndarray, classes: np.ndarray, held_out: np.ndarray, held_out_classes: np.ndarray
) -> float:
    from sklearn.svm import SVC

    # With far more features than images, the linear SVM is quickest to solve from the Gram matrix.
    training, held_out = training.astype(np.float32), held_out.astype(np.float32)
    # The seed changes no result, but without one scikit-learn draws from NumPy's global generator.
    model = SVC(kernel="precomputed", C=1, random_state=0).fit(training @ training.T, classes)
    return float(np.mean(model.predict(held_out @ training.T) == held_out_classes))
