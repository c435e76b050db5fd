"""Segmentation: each pixel has one class, or is void."""

from collections.abc import Iterator

import numpy as np

from kiteray.tasks.dense import REGIONS, DenseTask, Region, dealt_over_classes
from kiteray.tasks.dense_labels import Mask
from kiteray.tasks.metrics import Metric

GRID = 256  # points are the centres of so many cells a side
MEAN_IOU = Metric("miou", "mean IoU")


class Segmentation(DenseTask):
    name = "segmentation"
    metrics = (MEAN_IOU,)
    amount_noun = "pixels"
    region_noun = "points"

    def describe(self, names: int) -> str:
        return f"with masks of {names:,} classes"

    def draw_regions(self, label: Mask, generator: np.random.Generator) -> Iterator[Region]:
        """Draw points, as evenly over the picture's classes as can be."""
        numbers = label.array((GRID, GRID)).ravel()
        for cell in dealt_over_classes(numbers, REGIONS, generator):
            x, y = (cell % GRID + 0.5) / GRID, (cell // GRID + 0.5) / GRID
            yield x, y, x, y, numbers[cell], 0


SEGMENTATION = Segmentation()
