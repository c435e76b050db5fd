"""What segmentation and detection share: a picture is scored by some regions of its feature maps."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kiteray.errors import InputError
from kiteray.keys import seed_of
from kiteray.scores.labels import REGION_COLUMNS, UNUSED
from kiteray.tables import Table
from kiteray.tasks.base import Encoding, Label, Task
from kiteray.tasks.dense_labels import DenseLabel, Size

REGIONS = 12  # of each picture

Region = tuple[float, float, float, float, int, float]
"""A row of `Labels.values`, whose class is numbered as in the label."""


class DenseTask(Task):
    """A task whose labels say where in a picture each class is."""

    label_noun = "class"
    reads_maps = True

    def read_labels(self, table: Table) -> Sequence[Label | None]:
        raise InputError(
            f"{table.name} labels whole images; {self.name} needs a folder or an archive with masks, or with COCO, "
            "Pascal VOC or YOLO files"
        )

    def names_in(self, label: Any) -> Sequence[str]:
        return label.names

    def misfit(self, label: Any, size: Size) -> str | None:
        return label.misfit(size)

    def count_amounts(self, labelled: Iterable[tuple[Any, Size | None]]) -> dict[str, int]:
        counts = Counter[str]()
        for label, size in labelled:
            counts.update({label.classes[number]: count for number, count in label.amounts(label.size or size).items()})
        return dict(sorted(counts.items()))

    def why_too_few(self, labels: Collection[Any], least_images: int) -> str:
        return f"needs {least_images} or more readable images whose {self.amount_noun} differ in place or class"

    def sample_labels(self, labels: Sequence[DenseLabel]) -> np.ndarray:
        """Draw each picture's regions. They are seeded by its label alone, so that all samples share cached rows."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(n for each in labels for n in each.names))}
        values = np.zeros((len(labels), REGIONS, REGION_COLUMNS))
        values[..., 4] = UNUSED
        for rows, label in zip(values, labels, strict=True):
            drawn = self.draw_regions(label, np.random.default_rng(seed_of("regions", label.key)))
            for row, (*corners, number, offset) in zip(rows, drawn, strict=False):
                row[:] = *corners, numbers[label.classes[number]] if number >= 0 else number, offset
        return values.round(5)

    @abstractmethod
    def draw_regions(self, label: Any, generator: np.random.Generator) -> Iterable[Region]:
        """Draw a picture's regions, of which the first `REGIONS` are used."""

    def adapt_to_metric(self, encoding: Encoding, training_labels: np.ndarray) -> None:
        raise self._not_trained()

    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        raise self._not_trained()

    def decode(self, outputs: np.ndarray, names: Sequence[str]) -> list[Any]:
        raise self._not_trained()

    def loss(self, outputs: Any, labels: Any) -> Any:
        raise self._not_trained()

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        raise self._not_trained()

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        raise self._not_trained()

    def fit_linear(
        self, features: np.ndarray, labels: np.ndarray, inverse_penalties: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        raise self._not_trained()

    def _not_trained(self) -> InputError:
        return InputError(f"models are ranked for {self.name}, but not trained for it")


def dealt_over_classes(numbers: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Choose up to `count` positions in `numbers` at random, one of each class in turn. Negative ones are left out."""
    classes = generator.permutation(np.flatnonzero(np.bincount(numbers[numbers >= 0])))[:count]
    members = (np.flatnonzero(numbers == number) for number in classes)
    queues = [generator.choice(own, min(count, len(own)), replace=False) for own in members]
    return np.array([queue[turn] for turn in range(count) for queue in queues if turn < len(queue)][:count], int)
