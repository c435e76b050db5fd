"""What the tasks share whose head is one linear layer on pooled features."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kiteray.global_state import ignoring_warnings
from kiteray.tasks.base import Head, Task

INVERSE_PENALTIES = (3, 30, 300, 3000)  # for rows of unit length
LEAST_HEAD_IMAGES, HEAD_IMAGES_PER_CLASS, MOST_HEAD_IMAGES = 256, 6, 512


class LinearTask(Task):
    """A task whose head is one linear layer on pooled features. An image's outputs are that layer's."""

    has_linear_head = True
    shift: np.ndarray | None = None
    """Added to the outputs in the loss alone, which moves the head's decisions to where the metric wants them."""

    def fit_operations(self, images: int, width: int, outputs: int) -> float:
        return 1000 * images * width * outputs

    def first_head_images(self, outputs: int) -> int:
        classes = outputs if self.has_classes else 0  # the training images start with one of each
        return max(classes, min(max(LEAST_HEAD_IMAGES, HEAD_IMAGES_PER_CLASS * classes), MOST_HEAD_IMAGES))

    def stored_head(self, data: bytes | None, width: int, outputs: int) -> Head:
        return Head.from_bytes(data) if data else Head.untrained(np.zeros((1, width)), outputs)

    def prediction_columns(self, outputs: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        """Turn a saved model's outputs into the columns that `predict` writes, as lists or Arrow arrays."""
        return {"label": self.decode(outputs, names)}

    @abstractmethod
    def loss(self, outputs: Any, labels: Any) -> Any:
        """Give each image's training loss. All three are torch tensors."""

    @abstractmethod
    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the weight and the bias of a linear model for each penalty."""

    def fit_head(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        validation: np.ndarray,
        validation_labels: np.ndarray,
        joins_validation: bool = False,
    ) -> Head:
        """Fit a head to frozen features, at the penalty that does best on the validation rows.

        If it `joins_validation`, it is then fitted to those rows too.
        """
        blank, penalties = Head.untrained(features, 0), [each / features.shape[1] for each in INVERSE_PENALTIES]
        features, held_out = blank.standardise(features), blank.standardise(validation)

        def head_of(weight: np.ndarray, bias: np.ndarray, factor: float) -> Head:
            return blank._replace(
                weight=factor * weight, bias=factor * bias - (0 if self.shift is None else self.shift)
            )

        with ignoring_warnings("sklearn"):  # a fit that has not quite converged serves as well
            fits = list(self.fit_linear(features, labels, penalties))
            factors = [self.sharpening(held_out @ weight.T + bias, validation_labels) for weight, bias in fits]
            heads = [head_of(*fit, factor) for fit, factor in zip(fits, factors, strict=True)]
            best = int(np.argmin([self.risk(head.outputs(validation), validation_labels).value for head in heads]))
            if not joins_validation:
                return heads[best]
            joined = np.concatenate([features, held_out]), np.concatenate([labels, validation_labels])
            [fit] = self.fit_linear(*joined, [penalties[best]])
        return head_of(*fit, factors[best])

    def sharpening(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Give the factor by which outputs are best multiplied, where that changes no prediction."""
        return 1

    def shifted(self, outputs: Any) -> Any:
        """Add the `shift` to a torch tensor of outputs."""
        return outputs if self.shift is None else outputs + outputs.new_tensor(self.shift)
