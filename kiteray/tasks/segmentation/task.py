"""Segmentation: each pixel has one class, or is void."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kiteray.tasks.dense.task import REGIONS, DenseTask, Region, SaveMask, dealt_over_classes
from kiteray.tasks.dense_labels import Mask
from kiteray.tasks.metrics import MEAN_IOU, Counts
from kiteray.tasks.segmentation import mask_metrics

GRID = 256  # points are the centres of so many cells a side


class Segmentation(DenseTask):
    name = "segmentation"
    metrics = (MEAN_IOU,)
    amount_noun = "pixels"
    region_noun = "points"

    def head_class(self) -> Any:
        from kiteray.tasks.segmentation.head import MaskHead

        return MaskHead

    def describe(self, names: int) -> str:
        return f"with masks of {names:,} classes"

    def draw_regions(self, label: Mask, generator: np.random.Generator) -> Iterator[Region]:
        """Draw points, as evenly over the picture's classes as can be."""
        numbers = label.array((GRID, GRID)).ravel()
        for cell in dealt_over_classes(numbers, REGIONS, generator):
            x, y = (cell % GRID + 0.5) / GRID, (cell // GRID + 0.5) / GRID
            yield x, y, x, y, numbers[cell], 0

    def measure(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        counts = self.counts(outputs, labels)
        return counts.macro(mask_metrics.iou(counts))

    def log_likelihood(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return -mask_metrics.mean_loss(outputs)

    def resampled(self, outputs: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], float]:
        return mask_metrics.resampled_mean_iou(outputs)

    def counts(self, outputs: np.ndarray, labels: np.ndarray) -> Counts:
        return mask_metrics.total_counts(outputs)

    def by_class(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = mask_metrics.iou(self.counts(outputs, labels))
        return np.bincount(self.occurrences(outputs, labels)[1], minlength=len(values)), values

    def occurrences(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Go by the pixels that were compared, which a tiny object may not be among."""
        rows, classes = np.nonzero([mask_metrics.total_counts(row[None]).true for row in outputs])
        return rows, classes

    def decode(self, outputs: np.ndarray, names: Sequence[str]) -> list[Any]:
        return [_shares(mask_metrics.total_counts(row[None]).predicted, names) for row in outputs]

    def plain(self, label: Mask) -> dict[str, float]:
        numbers = label.array((mask_metrics.GRID, mask_metrics.GRID))
        return _shares(np.bincount(numbers[numbers >= 0]), label.classes)

    def prediction_columns(
        self, predictions: Iterable[tuple[str, Any]], names: Sequence[str], save_mask: SaveMask
    ) -> dict[str, Any]:
        """Give a row for each picture: its mask's file, its classes and their shares of it."""
        rows = [(path, save_mask(path, mask), _shares(np.bincount(mask.ravel()), names)) for path, mask in predictions]
        paths, files, shares = zip(*rows, strict=True)
        return {
            "path": list(paths),
            "mask": pa.array(files, pa.string()),
            "label": [list(each) for each in shares],
            "share": [list(each.values()) for each in shares],
        }


def _shares(pixels: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    return {name: round(float(own / pixels.sum()), 6) for name, own in zip(names, pixels, strict=False) if own}


SEGMENTATION = Segmentation()
