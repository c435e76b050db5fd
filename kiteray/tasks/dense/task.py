"""What segmentation and detection share: a picture is scored by some regions of its feature maps."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kiteray.errors import InputError
from kiteray.keys import seed_of
from kiteray.scores.labels import REGION_COLUMNS, UNUSED
from kiteray.tables import Table
from kiteray.tasks.base import Encoding, Gains, Label, Task
from kiteray.tasks.dense_labels import DenseLabel, Size, label_from_json
from kiteray.tasks.tiles import Tile, choose_tile

REGIONS = 12  # of each picture
HEAD_IMAGES = 512  # a picture's maps take about 1.4 MB of disk
HEAD_EPOCHS, LEAST_HEAD_STEPS = 8, 100

Region = tuple[Any, ...]
"""A row of `Labels.values`: four corners, the class as the label numbers it, and an offset."""


class DenseTask(Task):
    """A task whose labels say where in a picture each class is."""

    label_noun = "class"
    reads_maps = True
    tries_flips = True
    risk_counts_loss = False  # it rises on held-out pictures while their predictions get better
    usual_output = "labelled"
    score_caveat = "For masks and boxes, the scores did no better than a fixed order of the models in tests."
    # A new head needs many steps, and each picture holds many answers.
    batches, least_steps, least_epochs, answers_per_image = (8, 8), 300, 40, 8
    head_seconds_a_pixel = 1.7e-7
    # A head on feature maps learns by steps under every recipe, and large pretraining showed no lead with one.
    gains = Gains(
        scale=0.4,
        fitted_head=(0.6, 0.05),
        new_head=((0.72, 0.1), (0.72, 0.1)),
        live_statistics=(0.85, 0.1),
        whole=(1, 0),
        small_pretraining=1,
        epochs=(24, 24),
    )

    def head_parameters(self, outputs: int) -> int:
        return 400_000 + 600 * outputs

    def head_steps(self, images: int, batch: int) -> int:
        return max(LEAST_HEAD_STEPS, HEAD_EPOCHS * images // batch)

    def first_head_images(self, outputs: int) -> int:
        return HEAD_IMAGES

    def choose_tile(self, labels: np.ndarray, side: float, picture: Size, aspect: float) -> Tile:
        return choose_tile(picture, aspect, side, 2 * self.least_side, self.uncut_extent(labels))

    def uncut_extent(self, labels: np.ndarray) -> np.ndarray:
        """Give the width and the height, as shares of a picture, of the large objects that a tile must show whole."""
        return np.zeros(2)

    def read_labels(self, table: Table) -> Sequence[Label | None]:
        raise InputError(
            f"{table.name} labels whole images; {self.name} needs a folder or an archive with masks, or with COCO, "
            "Pascal VOC or YOLO files"
        )

    def names_in(self, label: Any) -> Sequence[str]:
        return label.names

    def count_amounts(self, labelled: Iterable[tuple[Any, Size]]) -> dict[str, int]:
        counts = Counter[str]()
        for label, size in labelled:
            counts.update({label.classes[number]: count for number, count in label.amounts(size).items()})
        return dict(sorted(counts.items()))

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
        """There is one metric, and it needs nothing."""

    def encoding(self, labels: Sequence[Any], columns: Sequence[str]) -> Encoding:
        return Encoding(list(labels[0].classes) if labels else [])

    def encode(self, labels: Sequence[Any], encoding: Encoding) -> np.ndarray:
        """Keep the labels as they are, since each network reads them at its own size."""
        return np.array(labels, dtype=object)

    def occurrences(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = [(row, label.classes.index(name)) for row, label in enumerate(labels) for name in label.names]
        rows, classes = np.array(pairs, int).reshape(-1, 2).T
        return rows, classes

    def label_to_json(self, label: Any) -> Any:
        return label.to_json()

    def label_from_json(self, saved: Any, encoding: Encoding) -> Label:
        return label_from_json(saved, tuple(encoding.names))

    def worth_showing(self, outputs: np.ndarray, labels: np.ndarray, count: int) -> list[int]:
        """Few predictions are perfect, so the worst are followed by some from all along the rest."""
        worst, rest = np.split(np.argsort(-self.badness(outputs, labels), kind="stable"), [count // 2])
        spread = (each[len(each) // 2] for each in np.array_split(rest, count - count // 2) if len(each))
        return list(map(int, [*worst, *spread]))

    def predicted(self, predictions: Any, names: Sequence[str], threshold: float) -> list[Any]:
        return list(predictions)


def dealt_over_classes(numbers: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Choose up to `count` positions in `numbers` at random, one of each class in turn. Negative ones are left out."""
    classes = generator.permutation(np.flatnonzero(np.bincount(numbers[numbers >= 0])))[:count]
    members = (np.flatnonzero(numbers == number) for number in classes)
    queues = [generator.choice(own, min(count, len(own)), replace=False) for own in members]
    return np.array([queue[turn] for turn in range(count) for queue in queues if turn < len(queue)][:count], int)
