"""The interface of a kind of task: its labels, how they are sampled, its head, its loss and its metric."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kiteray.global_state import ignoring_warnings
from kiteray.scores.intervals import Interval, bootstrap
from kiteray.tables import Table

Label = str | tuple[str, ...] | tuple[float, ...]

INVERSE_PENALTIES = (3, 30, 300, 3000)  # for rows of unit length


class Metrics(NamedTuple):
    """How good some predictions are. Two compare by the task's metric, and then by likelihood."""

    value: float
    log_likelihood: float


DIVERGED = Metrics(-np.inf, -np.inf)


class Head(NamedTuple):
    """A linear layer on centred and scaled features."""

    weight: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    scale: float
    """One for all features: scaling each by itself would magnify any dead one that training wakes."""

    @classmethod
    def untrained(cls, features: np.ndarray, outputs: int) -> "Head":
        centre = features.mean(axis=0)
        scale = float((features - centre).std()) or 1.0
        return cls(np.zeros((outputs, len(centre))), np.zeros(outputs), centre, scale)

    def standardise(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) / self.scale

    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self.standardise(features) @ self.weight.T + self.bias


@dataclass(frozen=True)
class Encoding:
    """What a head's outputs stand for. Times `deviation` and plus `mean`, they are in the labels' own units."""

    names: list[str]
    mean: Any = 0.0
    deviation: Any = 1.0


class Task(ABC):
    """A kind of task. The defaults suit one whose images are sampled uniformly and labelled by a row of numbers."""

    name: str
    """As `--task` and stored runs spell it."""
    metric: str
    label_noun = "label"
    has_classes = False
    """Whether each image has exactly one class, which KS distances and the SVM of `embed` need."""
    least_per_stratum = 1

    @abstractmethod
    def read_labels(self, table: Table) -> Sequence[Label | None]:
        """Read each row's label, or None, from a table that holds only label columns."""

    def stratum(self, label: Label | None) -> Hashable:
        """Name the stratum of an image. Samples and held-out splits take their share of each."""
        return None

    def count_labels(self, labels: Collection[Any]) -> dict[str, int]:
        """Count the images that have each named label."""
        return dict(sorted(Counter(name for label in labels for name in self.names_in(label)).items()))

    def names_in(self, label: Any) -> Sequence[str]:
        """List the classes or tags that one image's label names."""
        return ()

    def label_warnings(self, named: Collection[Any], readable: Collection[Any]) -> list[str]:
        """Say what is odd about the labels of all images, `named`, and of the `readable` ones."""
        return []

    def why_too_few(self, labels: Collection[Any], least_images: int) -> str:
        """Finish the phrase "This target" for one that has only these distinct labels."""
        return f"needs {least_images} or more readable images whose labels differ"

    @abstractmethod
    def describe(self, names: int) -> str:
        """Finish the phrase "1,000 images" for a target with so many named labels."""

    @abstractmethod
    def sample_labels(self, labels: Sequence[Any]) -> np.ndarray:
        """Arrange a sample's labels for `Labels.of`, with any names in order of first appearance."""

    def encoding(self, labels: Sequence[Any], columns: Sequence[str]) -> Encoding:
        """Decide a head's outputs from the training labels, and from the names of the columns that held them."""
        return Encoding(list(self.count_labels(labels)))

    @abstractmethod
    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        """Turn labels into what `loss` and `measure` compare a head's outputs with."""

    @abstractmethod
    def decode(self, outputs: np.ndarray, names: Sequence[str]) -> list[Any]:
        """Turn a saved model's outputs into one prediction for each image."""

    @abstractmethod
    def loss(self, outputs: Any, labels: Any) -> Any:
        """Give each image's training loss. All three are torch tensors."""

    @abstractmethod
    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Compute the metric, of which 1 is perfect."""

    @abstractmethod
    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Compute the labels' mean log likelihood, up to a constant."""

    @abstractmethod
    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the weight and the bias of a linear model for each penalty."""

    def format(self, value: Any) -> str:
        """Write a value of the metric for a reader."""
        return f"{value:.1%}"

    def describe_result(self, value: Any) -> str:
        """Finish the phrase "Take this model, which" with its result on the test images."""
        return f"gets {self.format(value)} in {self.metric} on the test images"

    def evaluate(self, outputs: np.ndarray, labels: np.ndarray) -> Metrics:
        """Judge a head's outputs. Those of a network that diverged lose to any others."""
        if not np.isfinite(outputs).all():
            return DIVERGED
        return Metrics(self.measure(outputs, labels), self.log_likelihood(outputs, labels))

    def fit_head(
        self, features: np.ndarray, labels: np.ndarray, validation: np.ndarray, validation_labels: np.ndarray
    ) -> Head:
        """Fit a head to frozen features, at the penalty that does best on the validation rows."""
        blank, penalties = Head.untrained(features, 0), [each / features.shape[1] for each in INVERSE_PENALTIES]
        with ignoring_warnings("sklearn"):  # a fit that has not quite converged serves as well
            fits = self.fit_linear(blank.standardise(features), labels, penalties)
            heads = [blank._replace(weight=weight, bias=bias) for weight, bias in fits]
        return max(heads, key=lambda head: self.evaluate(head.outputs(validation), validation_labels))

    def interval(self, outputs: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        """Give the metric with its 90% interval."""
        return bootstrap(lambda rows: self.measure(outputs[rows], labels[rows]), groups)

    def lead(self, outputs: np.ndarray, rival: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> Interval:
        """Give the metric's lead over a rival's outputs on the same images, with its 90% interval."""
        return bootstrap(
            lambda rows: self.measure(outputs[rows], labels[rows]) - self.measure(rival[rows], labels[rows]), groups
        )
