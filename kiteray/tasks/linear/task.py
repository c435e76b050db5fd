"""`LinearTask`, whose head is fitted to cached features and then trained with its network."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kiteray.global_state import ignoring_warnings
from kiteray.tasks.base import Task
from kiteray.tasks.linear.fitted import FittedHead

INVERSE_PENALTIES = (3, 30, 300, 3000)  # for rows of unit length
RETRAINING_INVERSE_PENALTY = 30  # no held-out images are left to choose one, and those from 3 to 300 did about as well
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

    def new_head(self, widths: Sequence[int], outputs: int, size: int) -> Any:
        from kiteray.tasks.linear.head import LinearHead

        return LinearHead(widths[0], outputs, self.loss)

    @abstractmethod
    def soft_labels(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Give encoded labels as the rows that a perfect model's `probabilities` or numbers would be."""

    def taught_labels(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn a teacher's outputs into encoded labels, and into soft ones, which `loss` takes too."""
        return outputs.astype(np.float32), outputs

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
    ) -> FittedHead:
        """Fit a head to frozen features, at the penalty that does best on the validation rows.

        If it `joins_validation`, it is then fitted to those rows too.
        """
        blank, penalties = FittedHead.untrained(features, 0), [each / features.shape[1] for each in INVERSE_PENALTIES]
        features, held_out = blank.standardise(features), blank.standardise(validation)

        def head_of(weight: np.ndarray, bias: np.ndarray, factor: float) -> FittedHead:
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

    def retrain_head(self, trained: FittedHead, features: np.ndarray, labels: np.ndarray) -> FittedHead:
        """Average a head that was trained with its network, and one that is fitted to that network's final features."""
        blank, shift = FittedHead.untrained(features, 0), 0 if self.shift is None else self.shift
        standardised = blank.standardise(features)
        with ignoring_warnings("sklearn"):
            [(weight, bias)] = self.fit_linear(standardised, labels, [RETRAINING_INVERSE_PENALTY / features.shape[1]])
        # The new one takes the trained head's sharpness, so that the two count equally.
        own, new = trained.outputs(features) + shift, standardised @ weight.T + bias
        factor = own.std(axis=1).mean() / (new.std(axis=1).mean() or 1)
        return blank._replace(
            weight=(trained.weight * blank.scale / trained.scale + factor * weight) / 2,
            bias=(trained.outputs(blank.centre) + factor * bias - shift) / 2,
        )

    def sharpening(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Give the factor by which outputs are best multiplied, where that changes no prediction."""
        return 1

    def shifted(self, outputs: Any) -> Any:
        """Add the `shift` to a torch tensor of outputs."""
        return outputs if self.shift is None else outputs + outputs.new_tensor(self.shift)
